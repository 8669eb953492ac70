"""`zabfast import` and `zabfast compare`, as processes."""

import contextlib
import json
import os
import pty
import socket
import subprocess
import sys
import threading

import pytest
import trustme
from support.ensemble import Ensemble, free_ports
from support.zkfiles import SESSION, ZooKeeper
from support.zkwire import OPEN_ACL, Connection

from zabfast.zookeeper.migration.passwords import password_of

ZABFAST = [sys.executable, "-P", "-m", "zabfast"]


def zabfast(*arguments, status=0):
    done = subprocess.run([*ZABFAST, *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr
    return done


def old_zookeeper(root, release=8, epoch=5):
    zookeeper = ZooKeeper(root, release, epoch)
    zookeeper.open_session(timeout=600_000)
    zookeeper.snapshot()
    zookeeper.commit(zookeeper.create("/lock", owner=SESSION))
    zookeeper.commit(zookeeper.create("/a", b"data"))
    return zookeeper


@pytest.mark.parametrize(("size", "epoch"), [(1, 0), (3, 5)])
def test_one_import_seeds_an_ensemble_above_the_old_epoch(tmp_path, size, epoch):
    old, new = old_zookeeper(tmp_path / "old", epoch=epoch), Ensemble(tmp_path / "new", size)
    done = zabfast("import", old.data_dir, new.root / "1.cfg")
    assert "Imported 6 znodes and 1 sessions" in done.stdout
    assert ("no majority" in done.stderr) == (size == 3)
    with new:
        for port in new.ports.values():
            hello = port, 30_000, SESSION, password_of(SESSION), old.zxid
            with contextlib.closing(Connection(*hello)) as client:
                assert client.call("exists", "/lock", False).values == (old.seen("/lock")[2],)
                (stat,) = client.call("setData", "/a", b"", -1).values
                assert stat.mzxid >> 32 > epoch
    again = zabfast("import", old.data_dir, new.root / "1.cfg", status=1)
    assert "holds data" in again.stderr


def test_damage_leaves_nothing_written(tmp_path):
    old, new = old_zookeeper(tmp_path / "old"), Ensemble(tmp_path / "new", 1)
    old.log.write_bytes(old.log.read_bytes().replace(b"/lock", b"/luck"))
    done = zabfast("import", old.data_dir, new.root / "1.cfg", status=1)
    assert f"{old.log} is damaged at offset" in done.stderr
    assert os.listdir(new.root / "1") == ["myid"]


def test_mistaken_arguments_are_explained(tmp_path):
    old, zoo_cfg = old_zookeeper(tmp_path / "old"), Ensemble(tmp_path / "new", 1).root / "1.cfg"
    assert "lacks version-2" in zabfast("import", tmp_path, zoo_cfg, status=1).stderr
    twice = old.data_dir, old.data_dir, zoo_cfg, "--data-log-dir", old.data_dir
    assert "once for each" in zabfast("import", *twice, status=2).stderr
    with old.log.open("ab"):
        assert "stop ZooKeeper" in zabfast("import", old.data_dir, zoo_cfg, status=1).stderr
    observer = Ensemble(tmp_path / "observed", 2, observers=1).root / "2.cfg"
    assert "is an observer" in zabfast("import", old.data_dir, observer, status=1).stderr
    zoo_cfg.write_text(f"dataDir={old.data_dir}\nclientPort=2181\n")
    assert "zabfast import" in zabfast("import", old.data_dir, zoo_cfg, status=1).stderr


def test_progress_shows_on_a_terminal(tmp_path):
    old, new = old_zookeeper(tmp_path / "old"), Ensemble(tmp_path / "new", 1)
    screen, terminal = pty.openpty()
    command = [*ZABFAST, "import", old.data_dir, new.root / "1.cfg"]
    shown = b""
    with subprocess.Popen(command, stderr=terminal, env=os.environ | {"TERM": "xterm"}):
        os.close(terminal)
        with open(screen, "rb", buffering=0) as output, contextlib.suppress(OSError):
            while chunk := output.read(4096):
                shown += chunk
    assert b"Reading" in shown and b"Writing" in shown


@contextlib.contextmanager
def serving(zookeeper, settings=None):
    new = Ensemble(zookeeper.data_dir.with_suffix(".new"), 1, settings=settings)
    zabfast("import", zookeeper.data_dir, new.root / "1.cfg")
    with new:
        yield new.hosts


def test_compare_names_each_difference(tmp_path):
    one, other = old_zookeeper(tmp_path / "one", release=4), old_zookeeper(tmp_path / "other")
    for zookeeper in (one, other):
        zookeeper.commit(zookeeper.create("/wide"))
        for number in range(300):
            zookeeper.commit(zookeeper.create(f"/wide/{number}"))
    one.commit(one.create("/wide/299/extra"))
    one.commit(one.set_data("/wide/0", None))
    other.commit(other.set_acl("/a", [*OPEN_ACL, (3, "ip", "10.0.0.1")]))
    other.commit(other.set_data("/wide/0", b""))
    with serving(one) as first, serving(other) as second:
        assert zabfast("compare", first, first).stdout == "The trees are equal: 307 znodes.\n"
        lines = zabfast("compare", first, second, status=1).stdout.splitlines()
        as_json = zabfast("compare", first, second, "--json", status=1).stdout.splitlines()
    *differences, summary = map(json.loads, as_json)
    assert summary == {"compared": 307, "unequal": 4}
    assert sorted((each["path"], each["field"]) for each in differences) == [
        *[("/a", field) for field in ("acl", "aversion")],
        ("/wide/0", "data"),
        *[("/wide/299", field) for field in ("cversion", "numChildren", "pzxid")],
        ("/wide/299/extra", "exists"),
    ]
    assert f"/wide/0: data is None on {first}, and b'' on {second}" in lines
    assert f"/wide/299/extra: missing from {second}" in lines
    assert "'ip:10.0.0.1:rw'" in lines[0]


def test_compare_does_not_call_equal_what_it_cannot_read(tmp_path):
    old = old_zookeeper(tmp_path / "old")
    old.commit(old.set_acl("/a", [(31, "digest", "ann:RYbu6l5aZwqon8VWmkcGvezdzfc=")]))
    (tmp_path / "logins").write_bytes(b"bob:other\r\n\r\nann:pw\r\n")
    with serving(old) as server:
        assert "/a: its ACL forbids" in zabfast("compare", server, server, status=1).stdout
        zabfast("compare", server, server, "--digest-file", tmp_path / "logins")


def test_compare_over_tls(tmp_path):
    authority, (port,) = trustme.CA(), free_ports(1)
    ca, cert = tmp_path / "ca.pem", tmp_path / "cert.pem"
    authority.cert_pem.write_to_path(ca)
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(cert)
    settings = {"secureClientPort": port, "secureClientPortAddress": "127.0.0.1"}
    settings |= {"ssl.keyStore.location": cert, "ssl.trustStore.location": ca}
    with serving(old_zookeeper(tmp_path / "old"), settings):
        both = [f"127.0.0.1:{port}"] * 2
        zabfast("compare", *both, "--ca", ca, "--cert", cert)
        assert "cannot read the tree" in zabfast("compare", *both, "--ca", ca, status=1).stderr


@pytest.mark.parametrize(
    ("answer", "why"),
    [
        (b"", "it closed the connection"),
        (b"HTTP/1.1 400 Bad Request\r\n\r\n", "it does not speak ZooKeeper's protocol"),
        (b"\0\0\0\1a" * 2, ""),
    ],
)
def test_compare_names_a_server_that_answers_nonsense(answer, why):
    def serve():
        with listener.accept()[0] as connection, contextlib.suppress(OSError):
            connection.sendall(answer)
            connection.shutdown(socket.SHUT_WR)
            while connection.recv(4096):
                pass

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        address = f"127.0.0.1:{listener.getsockname()[1]}"
        done = zabfast("compare", address, address, status=1)
    assert f"cannot read the tree of {address}: {why}" in done.stderr
