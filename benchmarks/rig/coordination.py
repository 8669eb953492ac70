"""Measurements through ZooKeeper's client protocol. `server` is "zabfast" or "zookeeper"."""

import contextlib
import itertools
import os
import signal
import statistics
import time
import uuid
from collections import deque
from collections.abc import Callable, Iterator

from support.zkwire import request

from rig import processes
from rig.engine import DISTURBANCES
from rig.figures import Bench, Figures, percentiles, require
from rig.replica import PATIENCE
from rig.servers import Servers, fresh, ready, zkload
from rig.sessions import EPHEMERAL, EPHEMERAL_SEQUENTIAL, Session, create, encode


def load(bench: Bench, server: str, shape: str) -> Figures:
    with ready(bench, server) as servers:
        return zkload(bench, servers, shape, bench.seconds)


def idle(bench: Bench) -> Figures:
    with fresh(bench) as servers:
        return processes.footprint([servers.pid(id) for id in servers.ids], bench.seconds)


def failover(bench: Bench, server: str) -> Figures:
    """From SIGKILL until a follower's client, which reconnects at once if cut off, has written."""
    waits = []
    with fresh(bench, server) as servers:
        for turn in range(DISTURBANCES):
            leader, *followers = servers.roles()
            waits.append(_write_across_kill(servers, leader, servers.ports[followers[turn % 2]]))
            servers.stop(leader)
            servers.start(leader)
        servers.leader()
    return {"pause_ms": statistics.median(waits) * 1e3, **percentiles(waits)}


def _write_across_kill(servers: Servers, leader: int, port: int) -> float:
    write = request("setData", "/", b"x" * 100, -1)
    with Session(port) as first:
        for _ in range(100):
            first.ask(write)
        pid, began = servers.pid(leader), time.monotonic()
        os.kill(pid, signal.SIGKILL)
        with contextlib.suppress(OSError):
            first.ask(write)
            return time.monotonic() - began
    while time.monotonic() < began + PATIENCE:
        resumed = {"session": first.session, "password": first.password}
        with contextlib.suppress(OSError), Session(port, **resumed) as again:
            again.ask(write)
            return time.monotonic() - began
        time.sleep(0.002)
    raise TimeoutError("no write succeeded after the leader was killed")


def large_tree(bench: Bench, znodes: int) -> Figures:
    """Peak memory, the longest write while all snapshot the tree, and a follower's restart."""
    with fresh(bench) as servers:
        filled = zkload(bench, servers, "fill:32:32", znodes)
        waits = _write_until_snapshots(servers)
        memory = max(processes.peak_mb(servers.pid(id)) for id in servers.ids)
        servers.stop(follower := servers.roles()[1])
        began = time.monotonic()
        servers.start(follower)
        servers.leader()
        restart = time.monotonic() - began
        require(int(_status(servers, follower, "Node count")) > znodes, "znodes are missing")
    return {
        "per_s": filled["per_s"],
        "resident_mb": memory,
        "pause_ms": max(waits) * 1e3,
        "restart_s": restart,
    }


def _status(servers: Servers, id: int, field: str) -> str:
    return servers.ask(id, "srvr").partition(f"\n{field}: ")[2].split()[0]


def _write_until_snapshots(servers: Servers) -> list[float]:
    """Each write goes to the next server, so that a pause on any of them is seen."""
    start = int(_status(servers, servers.leader(), "Zxid"), 16)

    def finished(id: int) -> bool:
        """A snapshot's file is named by its zxid, and removed once the next one is complete."""
        files = (servers.root / str(id)).rglob("snapshot-*")
        return min((int(file.name.split("-")[1], 16) for file in files), default=0) > start

    write, waits = encode(request("setData", "/", bytes(1 << 15), -1)), []
    deadline = time.monotonic() + PATIENCE
    with contextlib.ExitStack() as stack:
        sessions = [stack.enter_context(Session(port)) for port in servers.ports.values()]
        while not all(map(finished, servers.ids)):
            require(time.monotonic() < deadline, "the servers took no snapshot")
            for session in sessions * 30:
                began = time.monotonic()
                session.send(write)
                session.reply()
                waits.append(time.monotonic() - began)
    return waits


@contextlib.contextmanager
def _clients(bench: Bench, server: str, count: int) -> Iterator[tuple[str, list[Session]]]:
    """A new znode to work under, and sessions that go round the servers from the leader on."""
    with ready(bench, server) as servers, contextlib.ExitStack() as stack:
        ports = itertools.cycle([servers.ports[id] for id in servers.roles()])
        sessions = [stack.enter_context(Session(next(ports))) for _ in range(count)]
        sessions[0].ask(create(home := f"/{uuid.uuid4().hex[:8]}"))
        yield home, sessions


def _repeat(bench: Bench, step: Callable[[], object], work: int) -> Figures:
    """`step` does `work` units. Its first half second is a warm-up."""
    for seconds in 0.5, bench.seconds:
        times = [time.monotonic()]
        while times[-1] < times[0] + seconds:
            step()
            times.append(time.monotonic())
    latencies = [end - began for began, end in itertools.pairwise(times)]
    return {"per_s": work / statistics.fmean(latencies), **percentiles(latencies)}


def _once(step: Callable[[], object], work: int) -> Figures:
    began = time.monotonic()
    step()
    seconds = time.monotonic() - began
    return {"per_s": work / seconds, "p50_ms": seconds * 1e3}


def children(bench: Bench, server: str, count: int) -> Figures:
    """Names listed a second by getChildren."""
    with _clients(bench, server, 1) as (home, [session]):
        session.ask_all(create(f"{home}/{index}", EPHEMERAL) for index in range(count))

        def list_them() -> None:
            names = session.ask(request("getChildren", home, False))
            require(int.from_bytes(names[:4]) == count, "children are missing")

        figures = _repeat(bench, list_them, count)
        session.ask(request("closeSession"))
        return figures


def ephemerals(bench: Bench, server: str, count: int, watched: bool = False) -> Figures:
    """Ephemerals removed a second as their session closes, each firing a watch if `watched`."""
    with _clients(bench, server, 2) as (home, [owner, other]):
        paths = [f"{home}/{index}" for index in range(count)]
        owner.ask_all(create(path, EPHEMERAL) for path in paths)
        other.ask(request("sync", home))
        other.ask_all(request("exists", path, True) for path in paths if watched)

        def close() -> None:
            owner.ask(request("closeSession"))
            for _ in paths if watched else ():
                other.event()
            other.ask(request("delete", home, -1))  # refused while any child is left

        return _once(close, count)


def locks(bench: Bench, server: str, count: int) -> Figures:
    """Hand-offs a second of the usual lock recipe, with `count` contenders."""
    with _clients(bench, server, count) as (home, sessions):
        queue: deque[tuple[Session, str]] = deque()
        listing = request("getChildren", home, False)

        def contend(session: Session) -> None:
            own = session.ask(create(f"{home}/lock-", EPHEMERAL_SEQUENTIAL))[4:].decode()
            session.ask(listing)
            if queue:
                session.ask(request("exists", queue[-1][1], True))
            queue.append((session, own))

        def hand_off() -> None:
            holder, own = queue.popleft()
            holder.ask(request("delete", own, -1))
            heir = queue[0][0]
            heir.event()
            heir.ask(listing)
            contend(holder)

        for session in sessions:
            contend(session)
        return _repeat(bench, hand_off, 1)
