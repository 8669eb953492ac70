"""A real ZooKeeper to migrate from, and a seeded load to put on it.

ZOOKEEPER_CLASSPATH and ZOOKEEPER_MAIN choose a release other than Debian's.
"""

import contextlib
import itertools
import os
import random
import re
import signal
import threading
from pathlib import Path

from compat.pair import SETTINGS, SUPER, digest
from support.ensemble import Ensemble
from support.waiting import wait_for
from support.zkwire import OPEN_ACL, Connection, Request, request

TOPS = [f"/{number}" for number in range(16)]
ACLS = [
    *[OPEN_ACL] * 4,
    [(31, "auth", "")],
    [(1, "world", "anyone"), (31, "ip", "127.0.0.0/8")],
    [(31, "digest", digest("ann:pw")), (1, "digest", digest("bob:pw"))],
]


class OldEnsemble(Ensemble):
    def __init__(self, root, size, settings=None):
        super().__init__(
            root, size, "zookeeper", SETTINGS | {"preAllocSize": 1024} | (settings or {})
        )
        at = self.command.index("-cp") + 1
        jars = os.environ.get("ZOOKEEPER_CLASSPATH", self.command[at])
        self.command[at] = f"{jars}:/usr/share/java/snappy-java.jar"
        self.command[at + 1] = os.environ.get("ZOOKEEPER_MAIN", self.command[at + 1])
        self.release = int((re.search(r"zookeeper-3\.(\d)", jars) or [0, 8])[1])
        for path in self.root.glob("*.cfg") if self.release == 4 else ():
            path.write_text(re.sub(";.*", "", path.read_text()))

    @property
    def data_dirs(self):
        return [self.root / str(id) for id in self.ids]

    def stop_all(self, how=signal.SIGKILL):
        for id in list(self.processes):
            self.stop(id, how)

    def kill_while_snapshotting(self, id):
        """Once two snapshots have been taken under load. Gives the one that is cut short."""
        folder = self.root / str(id) / "version-2"
        known = set(folder.glob("snapshot.*"))
        wait_for(lambda: len(set(folder.glob("snapshot.*")) - known) >= 3, "three snapshots")

        def caught():
            with self.paused(id):
                newest = max(folder.glob("snapshot.*"), key=lambda path: path.stat().st_mtime_ns)
                wait_for(lambda: self._is_paused(id), "the server to pause")
                largest = max(path.stat().st_size for path in folder.glob("snapshot.*"))
                if not 0 < newest.stat().st_size < 0.9 * largest:
                    return None
                for process in self.processes.values():
                    process.kill()
                return newest

        newest = wait_for(caught, "a snapshot to be under way")
        self.stop_all()
        return newest

    def _is_paused(self, id):
        threads = Path(f"/proc/{self.processes[id].pid}/task").glob("*/stat")
        with contextlib.suppress(OSError):  # a thread has just ended
            return all(") T " in thread.read_text() for thread in threads)


def connect(port):
    connection = Connection(port, 600_000)
    connection.call("auth", 0, "digest", b"ann:pw")
    return connection


def fill(port, count):
    """Enough znodes that a snapshot takes a while, and a quota on some of them."""
    chance, quota = random.Random(0), f"/zookeeper/quota{TOPS[0]}"
    nodes = [(top, b"") for top in TOPS]
    nodes += [(quota, b""), (f"{quota}/zookeeper_limits", b"count=1000000,bytes=-1")]
    nodes += [(f"{quota}/zookeeper_stats", b"count=0,bytes=0")]
    nodes += [(f"{TOPS[n % len(TOPS)]}/filler{n}", chance.randbytes(300)) for n in range(count)]
    with contextlib.closing(connect(port)) as connection:
        connection.call("auth", 0, "digest", SUPER.encode())
        for start in range(0, len(nodes), 200):
            creates = [request("create", *node, OPEN_ACL, 0) for node in nodes[start:][:200]]
            assert all(not step.error for step in connection.call("multi", *creates).values)
        connection.call("closeSession")


class Load(random.Random):
    """Writes from a thread until its server dies, in sessions that it closes or abandons."""

    def __init__(self, port, seed, release):
        super().__init__(seed)
        self.port, self.release = port, release
        self.abandoned, self.closed = [], []
        self.acknowledged = 0  # the highest zxid in a reply
        self.thread = threading.Thread(target=self._run, daemon=True)
        self.thread.start()

    def _run(self):
        with contextlib.suppress(OSError):
            while True:
                with contextlib.closing(connect(self.port)) as connection:
                    for _ in range(self.randint(1, 10)):
                        for _ in connection.pipeline([self._request() for _ in range(30)]):
                            self.acknowledged = max(self.acknowledged, connection.zxid)
                    if len(self.closed) < 4 * len(self.abandoned):
                        connection.call("closeSession")
                        self.closed.append(connection)
                    else:
                        self.abandoned.append(connection)

    def _request(self, in_multi=False):
        names = self.choices(["a", "b", "é"], k=self.choice([1, 1, 2, 3]))
        path = "/".join([self.choice(TOPS), *names])
        data = self.choice([None, b"", self.randbytes(self.randrange(200))])
        acl = self.choice([*ACLS, [*OPEN_ACL, (1, "ip", f"10.0.{self.randrange(256)}.0/24")]])
        flags = self.choice([0] * 12 + [1] * 6 + [2, 3])
        choices = [request("create", path, data, acl, flags), request("setData", path, data, -1)]
        choices += [request("delete", path, -1)] * 2
        if in_multi:
            return self.choice([*choices, request("check", path, -1)])
        steps = [self._request(in_multi=True) for _ in range(self.randint(1, 3))]
        choices += [request("setACL", path, acl, -1), Request("multi", steps)]
        if self.release > 4:
            newer = [request("create2", path, data, acl, flags)] * 2
            newer += [request("createContainer", path, data, acl, 4)]
            choices.append(self.choice([*newer, request("createTTL", path, data, acl, 5, 10**9)]))
        return self.choice(choices)


def loads(ensemble, seed, count=3):
    ports = itertools.cycle(ensemble.ports[id] for id in ensemble.processes)
    return [Load(next(ports), f"{seed}/{each}", ensemble.release) for each in range(count)]
