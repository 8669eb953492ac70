"""Ensembles of zabfast's server or of ZooKeeper, and the load client."""

import contextlib
import os
import shutil
import signal
import tempfile
from collections.abc import Iterator
from pathlib import Path

from support.ensemble import SERVERS, Ensemble

from rig import drivers, processes
from rig.figures import Bench, Figures, NotInstalled

_JAR = Path("/usr/share/java/zookeeper.jar")
# For few cores: about 1.6 times the writes and twice the reads of its defaults. It still fsyncs.
_TUNING = """
    commitProcessor.numWorkerThreads=0 commitProcessor.maxCommitBatchSize=1000
    nio.numWorkerThreads=0 digest.enabled=false snapCount=2000000 learner.asyncSending=true
    globalOutstandingLimit=10000
    metricsProvider.className=org.apache.zookeeper.metrics.impl.NullMetricsProvider
"""
_ZOOKEEPER = [
    *("java", "-XX:+UseParallelGC", "-Xmx1g", "-Xms1g", "-cp", _JAR),
    *(f"-Dzookeeper.{setting}" for setting in _TUNING.split()),
    "org.apache.zookeeper.server.quorum.QuorumPeerMain",
]
_JIT_WARMUP_SECONDS = {"set": 18, "get": 6}


class Servers(Ensemble):
    """ZooKeeper is tuned. zabfast has its defaults, and may run under a profiler."""

    def __init__(self, root: Path, server: str) -> None:
        if server == "zookeeper" and not (_JAR.exists() and shutil.which("java")):
            raise NotInstalled("apt-get install zookeeper")
        super().__init__(root, server=server)
        self._server = server

    def __exit__(self, error_type: type | None, *error: object) -> None:
        with contextlib.ExitStack() as finish:
            finish.callback(super().__exit__, error_type, *error)
            for id in [] if error_type else list(self.processes):
                self.stop(id, signal.SIGTERM)  # a clean exit lets a profiler write its output

    def start(self, id: int) -> None:
        ours = self._server == "zabfast"
        self.command = processes.prefix(id) + SERVERS["zabfast"] if ours else _ZOOKEEPER
        super().start(id)

    def pid(self, id: int) -> int:
        return processes.innermost(self.processes[id].pid)

    def stop(self, id: int, how: int = signal.SIGKILL) -> int:
        if self.processes[id].poll() is None:
            os.kill(self.pid(id), how)
        return super().stop(id, 0)  # signal 0 does nothing, so this only waits

    def roles(self) -> list[int]:
        """The leader's id, then the others'."""
        leader = self.leader()
        return sorted(self.processes, key=lambda id: (id != leader, id))


@contextlib.contextmanager
def fresh(bench: Bench, server: str = "zabfast") -> Iterator[Servers]:
    with bench.scratch() as root, Servers(root, server) as servers:
        yield servers


@contextlib.contextmanager
def ready(bench: Bench, server: str) -> Iterator[Servers]:
    """A new zabfast ensemble, or the one ZooKeeper ensemble whose JIT compiler has settled."""
    if server == "zabfast":
        with fresh(bench) as servers:
            yield servers
        return
    if server not in bench.kept:
        root = Path(tempfile.mkdtemp(dir=bench.root))
        servers = bench.cleanup.enter_context(Servers(root, server))
        for operation, seconds in _JIT_WARMUP_SECONDS.items():
            zkload(bench, servers, f"{operation}:32:32", seconds)
        bench.kept[server] = servers
    yield bench.kept[server]


def zkload(bench: Bench, servers: Servers, load: str, amount: float) -> Figures:
    """A load is `operation:connections:requests in flight on each`. The first is to the leader."""
    operation, connections, window = load.split(":")
    ports = [servers.ports[id] for id in servers.roles()]
    return drivers.run(bench, "zkload", operation, 100, connections, window, amount, *ports)
