"""`zabfast serve` processes, as an operator changes and inspects them."""

import contextlib
import json
import resource
import signal
import subprocess
import sys

import pytest
from support.ensemble import Ensemble, free_ports
from support.waiting import until, wait_for
from support.zkwire import OPEN_ACL, Connection, request

from zabfast import Config
from zabfast.zookeeper import Server, ServerConfig
from zabfast.zookeeper.config.members import Member

RECONFIG = {
    "reconfigEnabled": "true",
    "DigestAuthenticationProvider.superDigest": "super:D/InIHSb7yEEbrWz8b9l71RjZJU=",
}


def zabfast(*arguments):
    command = [sys.executable, "-P", "-m", "zabfast", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=60)


def connect(ensemble, id):
    return contextlib.closing(Connection(ensemble.ports[id]))


def server_lines(client):
    client.call("sync", "/")
    return client.call("getData", "/zookeeper/config", False).values[0].decode().split("\n")[:-1]


def add_newcomer(ensemble, id):
    """Start a server that no other file lists. Gives its line, with {} for its role."""
    ensemble.ports[id], peer, election = free_ports(3)
    line = f"server.{id}=127.0.0.1:{peer}:{election}:{{}};127.0.0.1:{ensemble.ports[id]}"
    (data_dir := ensemble.root / str(id)).mkdir()
    (data_dir / "myid").write_text(str(id))
    own = [f"dataDir={data_dir}", f"clientPort={ensemble.ports[id]}", "zabfast.join=true"]
    text = (ensemble.root / "1.cfg").read_text() + "\n".join([*own, line.format("observer")])
    (ensemble.root / f"{id}.cfg").write_text(text)
    ensemble.start(id)
    return line


def test_reconfig_replaces_a_voter(tmp_path):
    with Ensemble(tmp_path, settings=RECONFIG) as ensemble:
        leaving = ensemble.leader()
        with connect(ensemble, leaving % 3 + 1) as client:
            before = wait_for(lambda: server_lines(client), "the first lines")
            joining = add_newcomer(ensemble, 4).format("participant")
            assert client.call("reconfig", joining, None, None, -1).error == -102
            client.call("auth", 0, "digest", b"super:test")
            version = client.call("exists", "/zookeeper/config", False).values[0].mzxid
            for change, error in [
                ((joining, None, None, version + 1), -103),
                (("nonsense", None, None, -1), -8),
                ((None, "1,2,3", None, -1), -8),
                ((before[0].replace("participant", "observer"), None, None, -1), -8),
                (("server.1=127.0.0.1:1:2;3", None, None, -1), -8),
            ]:
                assert client.call("reconfig", *change).error == error
            assert server_lines(client) == before

            absent = "server.9=127.0.0.1:{}:{}:participant;{}".format(*free_ports(3))
            assert client.call("reconfig", absent, None, None, -1).error == -13
            assert ":observer;" in server_lines(client)[-1]
            version = client.call("reconfig", None, "9", None, -1).values[1].mzxid

            data, _ = client.call("reconfig", joining, str(leaving), None, version).values
            expected = [line for line in before if f"server.{leaving}=" not in line] + [joining]
            assert data.decode().split("\n")[:-1] == expected
            assert client.call("reconfig", None, "4", None, version).error == -103
            assert client.call("reconfig", None, None, ",".join(expected), -1).error == 0

        ensemble.processes.pop(leaving).wait(60)
        ensemble.stop(leaving % 3 + 1)  # the newcomer's vote is now needed
        ensemble.leader()
        with connect(ensemble, 4) as client:
            assert server_lines(client) == expected


def test_a_newcomer_publishes_its_own_client_address(tmp_path):
    with Ensemble(tmp_path) as ensemble, connect(ensemble, 1) as client:
        line = add_newcomer(ensemble, 4).format("observer")
        address = line.partition("=")[2].rsplit(":", 3)[0]
        assert zabfast("members", "add", tmp_path / "1.cfg", 4, address).returncode == 0
        wait_for(lambda: line in server_lines(client), "the newcomer's whole line")


async def test_a_wildcard_in_each_servers_own_line_is_filled_in_by_the_others(tmp_path):
    ports = dict(enumerate(free_ports(3), 1))
    async with contextlib.AsyncExitStack() as running:
        for own in ports:
            members = {
                id: Member("0.0.0.0" if id == own else "127.0.0.1", port, False, 1, ("", id))
                for id, port in ports.items()
            }
            voters = {id: member.address for id, member in members.items()}
            # With `listen`, the wildcard is never bound.
            node = Config(own, tmp_path / str(own), voters, listen=f"127.0.0.1:{ports[own]}")
            config = ServerConfig(node, ("127.0.0.1", 0), tick_ms=500, members=members)
            server = await running.enter_async_context(Server(config))
        expected = "".join(
            f"server.{id}=127.0.0.1:{port}:1:participant;0.0.0.0:{id}\n"
            for id, port in ports.items()
        )
        await until(lambda: server.node.machine.state.servers.decode() == expected, "whole lines")


@pytest.mark.parametrize("size", [1, 2])
def test_commands_take_a_zoo_cfg(tmp_path, size):
    (tmp_path / "secret").write_text("open sesame")
    settings, zoo_cfg = {"zabfast.secretFile": tmp_path / "secret"}, tmp_path / "1.cfg"
    with Ensemble(tmp_path, size, settings=settings) as ensemble, connect(ensemble, 1) as client:
        client.call("create", "/a", b"\x1b", [(5, "world", "anyone")], 1)
        client.call(
            "multi", request("delete", "/\x1b", 3), request("create", "/b", None, OPEN_ACL, 0)
        )
        assert "is sound: server 1" in zabfast("serve", "--check", zoo_cfg).stdout
        assert json.loads(zabfast("status", zoo_cfg, "--json").stdout)["id"] == 1
        assert "Version 1 of the machine is in force" in zabfast("status", zoo_cfg).stdout
        assert zabfast("backup", zoo_cfg, tmp_path / "backup").returncode == 0
        ensemble.stop(1, signal.SIGTERM)

    session = f"session='{client.session:#x}'"
    text = zabfast("dump", zoo_cfg).stdout
    assert text == zabfast("dump", tmp_path / "1").stdout
    assert f"createSession {session} timeout=30000\n" in text
    fields = "path='/a' data=b'\\x1b' acl=['world:anyone:cr'] flags=1"
    assert f"create {session} client='127.0.0.1' {fields}\n" in text
    assert "\x1b" not in text
    rows = map(json.loads, zabfast("dump", zoo_cfg, "--json").stdout.splitlines())
    (multi,) = (row["operation"] for row in rows if "steps" in row.get("operation", ()))
    assert multi["steps"][0] == {"op": "delete", "path": "/\x1b", "version": 3}


def test_check_names_a_fault_and_makes_nothing(tmp_path):
    zoo_cfg = tmp_path / "zoo.cfg"
    zoo_cfg.write_text(f"dataDir={tmp_path}/data\nclientPort=2181\ninitLimit=5\n")
    assert "initLimit" in zabfast("serve", "--check", zoo_cfg).stderr
    assert zabfast("serve", "--check", "--log-level", "ERROR", zoo_cfg).stderr == ""
    assert "no server has run" in zabfast("status", zoo_cfg).stderr
    zoo_cfg.write_text(zoo_cfg.read_text() + "tickTime=2s")
    checked = zabfast("serve", "--check", zoo_cfg)
    assert (checked.returncode, "tickTime must be" in checked.stderr) == (1, True)
    assert not (tmp_path / "data").exists()


def test_clients_cannot_take_the_descriptors_that_the_log_needs(tmp_path):
    with (
        Ensemble(tmp_path, 1, settings={"zabfast.snapshotBytes": 1024}) as ensemble,
        connect(ensemble, 1) as writer,
        contextlib.ExitStack() as crowd,
    ):
        resource.prlimit(ensemble.processes[1].pid, resource.RLIMIT_NOFILE, (100, 100))
        with pytest.raises(ConnectionError):
            for _ in range(100):
                crowd.enter_context(connect(ensemble, 1))
        for _ in range(50):  # enough for several snapshots
            assert writer.call("setData", "/", bytes(2000), -1).error == 0
    assert "their limit (ulimit -n) is 100" in (tmp_path / "1.log").read_text()
