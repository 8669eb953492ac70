"""A node's figures for Prometheus. They are read when scraped, and cost nothing in between."""

import asyncio
import threading
from collections.abc import Iterable, Iterator, Mapping
from itertools import accumulate
from typing import Protocol

from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector

from zabfast._identity import Disk
from zabfast._native.wire.zxid import counter_of, epoch_of
from zabfast._protocol.messages import Role
from zabfast.node import Node
from zabfast.status import Distribution, Stats, Status

_PREFIX = "zabfast_"
_SCRAPE_SECONDS = 10


class _Source(Protocol):
    def status(self) -> Status: ...
    def stats(self) -> Stats: ...


class NodeCollector(Collector):
    """`REGISTRY.register(NodeCollector(node))`, for a `Node` or a `BlockingNode`.

    For a `Node`, make it on the node's loop. Scrapes from other threads are handed to that loop.
    """

    def __init__(self, node: _Source) -> None:
        self._node, self._thread = node, threading.current_thread()
        self._loop = asyncio.get_running_loop() if isinstance(node, Node) else None

    def describe(self) -> Iterable[Metric]:
        return []  # or registering would collect, and the node may not have started

    def collect(self) -> Iterable[Metric]:
        loop = self._loop
        if loop is None or not loop.is_running() or threading.current_thread() is self._thread:
            return self._read()

        async def read() -> list[Metric]:
            return self._read()

        return asyncio.run_coroutine_threadsafe(read(), loop).result(_SCRAPE_SECONDS)

    def _read(self) -> list[Metric]:
        return [*_of_status(self._node.status()), *_of_stats(self._node.stats())]


def _of_status(status: Status) -> Iterator[Metric]:
    for name, meaning, value in [
        ("has_quorum", "1 while in step with an established leader.", status.leader is not None),
        ("ready", "1 while writes can commit through this node.", status.ready),
        ("tolerance", "How many more voters could fail.", status.tolerance),
        ("problem", "1 while the status names a problem.", status.problem is not None),
        ("epoch", "The epoch of the latest leader that this node synced with.", status.epoch),
        ("voters", "Voters in the cluster.", len(status.voters)),
        ("observers", "Observers in the cluster.", len(status.observers)),
        ("backlog_bytes", "Bytes held for this node's unfinished calls.", status.backlog),
    ]:
        yield GaugeMetricFamily(_PREFIX + name, meaning, value)

    roles = {role.value: role is status.role for role in Role}
    yield _gauges("role", "1 for this node's role.", "role", roles)
    disks = {disk.value: disk is status.disk for disk in Disk}
    yield _gauges("disk", "1 for the condition of this node's disk.", "condition", disks)
    if status.clock_skew is not None:
        meaning = "How far this host's clock is ahead of replicated time."
        yield GaugeMetricFamily(_PREFIX + "clock_skew_seconds", meaning, status.clock_skew)
    # A whole zxid would lose its low bits in a float.
    zxids = {"logged": status.logged, "committed": status.committed, "applied": status.applied}
    for half, of in [("epoch", epoch_of), ("counter", counter_of)]:
        values = {stage: of(zxid) for stage, zxid in zxids.items()}
        yield _gauges(f"position_{half}", f"The {half} of the last zxid.", "stage", values)

    peers = {str(id): peer for id, peer in status.peers.items()}
    connected = {id: peer.connected for id, peer in peers.items()}
    lags = {id: peer.lag for id, peer in peers.items() if peer.lag is not None}
    yield _gauges("peer_connected", "1 while there is a link to the peer.", "peer", connected)
    yield _gauges("peer_lag_entries", "Entries that the peer has yet to apply.", "peer", lags)
    ready = {id: peer.ready for id, peer in peers.items()}
    sound = {id: peer.disk is Disk.SOUND for id, peer in peers.items() if peer.disk}
    yield _gauges("peer_ready", "1 while the peer is in step, and can write.", "peer", ready)
    yield _gauges("peer_disk_sound", "0 while the peer says that it cannot write.", "peer", sound)


def _of_stats(stats: Stats) -> Iterator[Metric]:
    for name, meaning, value in [
        ("elections", "Times that this node has looked for a leader.", stats.elections),
        ("snapshots_taken", "Snapshots written of this node's state.", stats.snapshots_taken),
        ("snapshots_restored", "Snapshots loaded.", stats.snapshots_restored),
        ("drifts", "Times that this replica found its own state to be wrong.", stats.drifts),
        ("repairs", "Times that it took another replica's state.", stats.repairs),
    ]:
        yield CounterMetricFamily(_PREFIX + name, meaning, value)
    yield GaugeMetricFamily(_PREFIX + "clients", "Clients connected to this node.", stats.clients)
    yield GaugeMetricFamily(
        _PREFIX + "client_sessions", "Clients' sessions in the cluster.", stats.client_sessions
    )
    yield _histogram("batch_entries", "Entries in each applied batch.", stats.batch_entries, 1)
    yield _histogram("fsync_seconds", "Each sync of the log.", stats.fsync_microseconds, 1e6)
    yield _histogram(
        "commit_seconds",
        "From sending a batch of this node's calls until it is applied here.",
        stats.commit_microseconds,
        1e6,
    )


def _gauges(name: str, meaning: str, label: str, values: Mapping[str, int]) -> Metric:
    family = GaugeMetricFamily(_PREFIX + name, meaning, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family


def _histogram(name: str, meaning: str, seen: Distribution, per_unit: float) -> Metric:
    bounds = [str(2**power / per_unit) for power in range(len(seen.counts) - 1)] + ["+Inf"]
    buckets = list(zip(bounds, accumulate(seen.counts), strict=True))
    return HistogramMetricFamily(_PREFIX + name, meaning, buckets, seen.total / per_unit)
