"""The rows that nothing was tuned for.

A pair is one size and ten times that size. The first is set against a peer or the plain case, and
the second against the first. Rates are of units of work, so a ratio near 1 means linear cost.
"""

import asyncio
import random
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from rig import arrays, coordination, engine, jobs, targets
from rig.engine import BATCHES, rate
from rig.figures import Bench, Figures
from rig.machines import Setup, Typed
from rig.rows import Row, Trial, peer, trial
from rig.targets import BULK, LONE, MILLION, SYNC, TASKS, both, with_secret


def pair(
    name: str,
    title: str,
    size: int,
    measure: Callable[[int], Callable[..., Figures]],
    versus: Sequence[Trial] = (),
    figure: str = "per_s",
) -> list[Row]:
    small, large = (Trial(f"{name}, {each:,}", measure(each)) for each in (size, 10 * size))
    return [
        Row(name, title.format(size), small, versus, figure=figure),
        Row(name, title.format(10 * size), large, [small], figure=figure),
    ]


def server_pair(name: str, title: str, size: int, measure: Callable[..., Figures]) -> list[Row]:
    _, zookeeper = both(f"{name}, {size:,}", measure, count=size)
    return pair(name, title, size, lambda n: partial(measure, server="zabfast", count=n), zookeeper)


def variant(
    name: str, title: str, measure: Callable[..., Figures] = rate, **options: Any
) -> list[Row]:
    """Bulk writes, and one write at a time, in a cluster that differs from the plain one."""
    bulk = trial(f"{name}, bulk", measure, load=arrays.bulk, setup=BATCHES, **options)
    lone = trial(f"{name}, lone", measure, load=targets.ONE_AT_A_TIME, **options)
    return [
        Row(name, f"{title}, bulk", bulk, [BULK]),
        Row(name, f"{title}, one at a time", lone, [LONE], figure="p50_ms"),
    ]


def _mixed(largest: int) -> Callable[..., Figures]:
    """Lists of 500 entries, whose sizes are spread evenly over the powers of two."""
    chance = random.Random(0)
    sizes = [round(largest ** chance.random()) for _ in range(500)]
    load = partial(jobs.propose_lists, sizes=sizes, tasks=4)
    mean = sum(sizes) / len(sizes)
    return partial(engine.bandwidth, size=mean, load=load, setup=Setup(arrays.Ragged))


def _large(kib: int) -> Callable[..., Figures]:
    load = partial(jobs.propose, tasks=4, size=kib << 10)
    return partial(engine.bandwidth, size=kib << 10, load=load)


def _delayed(ms: int) -> Callable[..., Figures]:
    return partial(rate, load=jobs.propose, delay=ms / 1e3)


def _rejoin(entries: int, missed: bool) -> Callable[..., Figures]:
    settings = {"snapshot_bytes": 128 * entries}
    return partial(engine.rejoin, entries=entries, missed=missed, settings=settings)


def _connections(bench: Bench, server: str, count: int) -> Figures:
    return coordination.load(bench, server, f"set:{count}:1")


def _multis(count: int) -> Trial:
    return targets.loaded(f"multi{count}:32:1")[0]


_STOCK = partial(Setup, loop=asyncio.SelectorEventLoop)
_STOCK_BULK = trial("asyncio, bulk", rate, load=arrays.bulk, setup=_STOCK(arrays.EachBatch))
_STOCK_TASKS = trial("asyncio, tasks", rate, load=jobs.propose, setup=_STOCK())
_READ = trial("read", rate, load=jobs.read, setup=Setup(Typed))
_TREE = trial("server, 100,000 znodes", coordination.large_tree, znodes=100_000)


def _snapshot(megabytes: int) -> Callable[..., Figures]:
    return partial(engine.large_snapshot, megabytes=megabytes)


ROWS = [
    Row("hashicorp", "await propose(), 1,000 tasks", TASKS, peer("hashicorp", 1000, 5000)),
    Row("libraft", "propose_many, 20,000 in flight", BULK, targets.LIBRAFT),
    *pair("mixed", "Lists of entries of 1 to {:,} B", 4000, _mixed, figure="mb_per_s"),
    *pair("large", "Entries of {:,} KiB, 4 in flight", 1024, _large, figure="mb_per_s"),
    Row("read", "node.read, 1,000 tasks", _READ, [SYNC]),
    *variant("voters", "5 voters", voters=5),
    *variant("tls", "TLS", engine.rate_with_tls),
    with_secret("1,000 tasks", load=jobs.propose),
    with_secret("one at a time", load=targets.ONE_AT_A_TIME),
    Row("asyncio", "The stock asyncio loop, bulk", _STOCK_BULK, [BULK]),
    Row("asyncio", "The stock asyncio loop, 1,000 tasks", _STOCK_TASKS, [TASKS]),
    *pair("delay", "{} ms each way, 1,000 tasks", 2, _delayed, [TASKS]),
    *pair(
        "laggard",
        "Bulk, one follower takes {} µs an entry",
        1,
        lambda n: partial(engine.rate_with_laggard, seconds_an_entry=n / 1e6),
        [BULK],
    ),
    *pair("replays", "Replay of {:,} entries", 600_000, partial(_rejoin, missed=False)),
    *pair("catchups", "Catch-up of {:,} entries", 600_000, partial(_rejoin, missed=True)),
    *pair("snapshot", "Catch-up by a {:,} MB snapshot", 100, _snapshot, figure="mb_per_s"),
    *pair("snapshot", "Longest write in a {:,} MB snapshot", 100, _snapshot, figure="pause_ms"),
    *server_pair("connections", "Server set:{}:1", 500, _connections),
    *server_pair(
        "watches", "{:,} watches fire", 10_000, partial(coordination.ephemerals, watched=True)
    ),
    *server_pair("children", "Names listed, of {:,} children", 10_000, coordination.children),
    Row("multis", "Server multi1000:32:1, writes", _multis(1000), [_multis(100)]),
    *server_pair("ephemerals", "Closing with {:,} ephemerals", 10_000, coordination.ephemerals),
    *server_pair("locks", "Lock hand-offs, {:,} contenders", 10, coordination.locks),
    Row("tree", "Creating 1M znodes", MILLION, [_TREE]),
]
