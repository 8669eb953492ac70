"""Migrations from a real ZooKeeper. Run by name: `pytest tests/compat/migration.py`.

SEEDS=N runs N workloads of each kind. old_ensemble.py says how to choose another release.
"""

import contextlib
import hashlib
import json
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from compat.clients import CLASSPATH, shell  # noqa: F401
from compat.old_ensemble import OldEnsemble, connect, fill, loads
from compat.pair import SETTINGS, SUPER
from kazoo.client import KazooClient
from kazoo.retry import KazooRetry
from support.ensemble import JAVA, Ensemble
from support.waiting import wait_for
from support.zkwire import OPEN_ACL, Connection

MANUAL = Path(__file__).parents[2] / "docs" / "zookeeper.md"
pytestmark = pytest.mark.timeout(400)


def zabfast(*arguments):
    command = [sys.executable, "-P", "-m", "zabfast", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True)
    print(done.stdout[-3000:], done.stderr)
    assert done.returncode == 0
    return done


def contents(directories):
    files = (path for directory in directories for path in directory.rglob("*") if path.is_file())
    return {path: hashlib.sha1(path.read_bytes()).digest() for path in files}


def resumes(port, old):
    with contextlib.closing(Connection(port, 600_000, old.session, old.password, old.zxid)) as new:
        return new.session == old.session


@pytest.mark.parametrize("seed", range(int(os.environ.get("SEEDS", 1))))
@pytest.mark.parametrize(("size", "compression"), [(1, "gz"), (1, "snappy"), (1, ""), (3, "")])
def test_a_zookeeper_killed_while_snapshotting(tmp_path, size, compression, seed):
    settings = {"snapCount": 2000, "snapshot.compression.method": compression}
    old = OldEnsemble(tmp_path / "old", size, settings)
    if compression and old.release < 6:
        pytest.skip("this release does not compress")
    with old:
        fill(old.ports[old.leader()], 10_000)
        if size > 1:  # one source is then out of date, and the log spans two epochs
            for port in old.ports.values():
                with contextlib.closing(connect(port)) as connection:
                    connection.call("closeSession")
            old.stop(old.leader())
        leader = old.leader()
        writers = loads(old, f"{size}/{compression}/{seed}")
        unfinished = old.kill_while_snapshotting(leader)
    for writer in writers:
        writer.thread.join()

    new = Ensemble(tmp_path / "new", 1, settings=SETTINGS)
    before = contents(old.data_dirs)
    done = zabfast("import", *old.data_dirs, new.root / "1.cfg", "--json")
    report = json.loads(done.stdout)
    assert contents(old.data_dirs) == before
    assert report["zxid"] >= max(writer.acknowledged for writer in writers) > 0
    assert report["digest_matches"] == (old.release >= 6 or None)
    assert (f"Skipped {unfinished}" in done.stderr) == unfinished.is_relative_to(report["source"])

    # ZooKeeper has faults of its own in reading a fuzzy snapshot, so it replays its whole log.
    oracle = OldEnsemble(tmp_path / "oracle", 1)
    (folder := oracle.data_dirs[0] / "version-2").mkdir()
    for pattern in ("log.*", "snapshot.0", "snapshot.0.*"):
        for path in Path(report["source"], "version-2").glob(pattern):
            shutil.copy(path, folder)
    (tmp_path / "super").write_text(SUPER)
    with oracle, new:
        compared = zabfast("compare", oracle.hosts, new.hosts, "--digest-file", tmp_path / "super")
        assert f"equal: {report['znodes'] - 1:,} znodes" in compared.stdout
        abandoned = [each for writer in writers for each in writer.abandoned]
        closed = [each for writer in writers for each in writer.closed]
        assert {resumes(new.ports[1], each) for each in abandoned} == {True}
        assert {resumes(new.ports[1], each) for each in closed} == {False}


class Manual:
    """Runs the commands of the procedure in their order, with this test's paths and ports."""

    def __init__(self):
        section = MANUAL.read_text().partition("\n## Migrating")[2].partition("\n## ")[0]
        self.commands = re.findall(r"^ *zabfast ((?:import|compare) .*)", section, re.MULTILINE)

    def follow(self, places):
        words = self.commands.pop(0).split()
        assert set(places) <= set(words)
        return zabfast(*(places.get(word, word) for word in words))


def successor(old, root):
    """The old ensemble's zoo.cfg files, with a new dataDir."""
    new = Ensemble(root, len(old.ids))
    new.ports, new.peer_ports = old.ports, old.peer_ports
    for id in old.ids:
        settings = (old.root / f"{id}.cfg").read_text()
        (root / f"{id}.cfg").write_text(settings.replace(str(old.root), str(root)))
    return new


def rehearse(manual, data_dir, root):
    copy, trial = OldEnsemble(root / "copy", 1), Ensemble(root / "trial", 1, settings=SETTINGS)
    shutil.copytree(data_dir / "version-2", copy.data_dirs[0] / "version-2")
    with copy:
        copy.stop(1, signal.SIGTERM)
    manual.follow({"copy": copy.data_dirs[0], "trial.cfg": trial.root / "1.cfg"})
    (root / "super").write_text(SUPER)
    with copy, trial:
        addresses = {"localhost:2191": copy.hosts, "localhost:2192": trial.hosts}
        manual.follow(addresses | {"superuser": root / "super"})


@contextlib.contextmanager
def kazoo(hosts):
    retry = KazooRetry(max_tries=-1, max_delay=0.5)
    client = KazooClient(hosts, timeout=120, connection_retry=retry)
    client.start(60)
    try:
        yield client
    finally:
        client.stop()
        client.close()


def test_the_procedure_keeps_sessions_and_locks_and_has_a_way_back(tmp_path, shell):  # noqa: F811
    manual = Manual()
    with OldEnsemble(tmp_path / "old", 3) as old:
        old.stop(first := old.leader())  # clients will have seen an epoch above the first
        old.leader()
        old.start(first)
        old.leader()
        with kazoo(old.hosts) as holder, kazoo(old.hosts) as rival:
            curator = shell(
                *JAVA, "-cp", CLASSPATH, Path(__file__).with_name("Holder.java"), old.hosts
            )
            curator.expect("holding")
            lock = holder.Lock("/kazoo")
            assert lock.acquire()
            holder.delete(holder.create("/queue/", sequence=True, makepath=True))
            session, states, events = holder.client_id, [], []
            holder.add_listener(states.append)
            rehearse(manual, old.data_dirs[0], tmp_path)

            new = successor(old, tmp_path / "new")
            old.stop_all(signal.SIGTERM)
            before = contents(old.data_dirs)
            copies = {f"zoo{id}": old.root / str(id) for id in old.ids}
            manual.follow(copies | {"/etc/zabfast/zoo.cfg": new.root / "1.cfg"})
            assert not manual.commands
            with new:
                wait_for(lambda: holder.connected and rival.connected, "kazoo to reconnect")
                assert holder.client_id == session
                assert "SUSPENDED" in states and "LOST" not in states
                assert not rival.Lock("/kazoo").acquire(blocking=False)
                assert (
                    rival.exists(f"/kazoo/{lock.node}", events.append).owner_session_id
                    == session[0]
                )
                assert holder.create("/queue/", sequence=True) == "/queue/0000000001"
                lock.release()
                wait_for(lambda: events, "the rival to hear of the release")
                assert rival.Lock("/kazoo").acquire(blocking=False)
                curator.say("", "kept, and passed on")
                holder.stop()
                rival.stop()

        assert contents(old.data_dirs) == before
        for id in old.ids:
            old.start(id)
        with contextlib.closing(connect(old.ports[old.leader()])) as back:
            assert back.call("getChildren", "/queue", False).values == ([],)
            assert back.call("create", "/queue/", b"", OPEN_ACL, 2).values == ("/queue/0000000001",)
