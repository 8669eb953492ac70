"""The rows of waits, timers and recipes."""

from functools import partial

from rig import contention
from rig.rows import Row, Trial, trial


def _locks(store: str, processes: int, threads: int = 1, one: bool = True) -> Trial:
    name = f"{store}, {processes} processes" + ("" if one else f" x {threads} threads")
    measure = partial(contention.locks, store=store, processes=processes, threads=threads, one=one)
    return Trial(name, measure, None if store == "zabfast" else store)


def _hand_offs(count: int) -> Row:
    title = f"Lock hand-offs, {count} processes"
    return Row(f"handoff{count}", title, _locks("zabfast", count), [_locks("kazoo", count)], 3)


def _queue(count: int, target: float | None) -> Row:
    measure, what = partial(contention.queue_tasks, count=count), f"queue, tasks x {count:,}"
    ours = Trial(f"zabfast {what}", partial(measure, store="zabfast"))
    theirs = Trial(f"valkey {what}", partial(measure, store="valkey"), "valkey")
    return Row(
        f"queue{count}", f"Put, take and acknowledge, {count:,} at a time", ours, [theirs], target
    )


def _watch(who: str) -> Row:
    measure = partial(contention.stamps, clients=who == "client")
    watched = Trial(f"watching {who}", partial(measure, watched=True))
    lone = Trial(f"a {who}'s lone write", partial(measure, watched=False))
    return Row("watch", f"A change reaches a {who} that watches", watched, [lone], 1.5, "p50_ms")


def _burdened(title: str, topics: bool) -> Row:
    options = {"waiters": 10_000, "timers": 1_000_000, "topics": topics}
    burdened = trial(f"waiters and timers, topics={topics}", contention.burdened, **options)
    bare = trial("no waiters or timers", contention.burdened, waiters=0, timers=0)
    return Row("burdened", title, burdened, [bare], 0.8)


KAZOO_AT_ITS_BEST = [_locks("kazoo", *shape, one=False) for shape in ((1, 32), (2, 32), (2, 256))]

ROWS = [
    _hand_offs(10),
    _hand_offs(100),
    Row(
        "uncontended",
        "Acquire and release, 1,000 tasks",
        trial("locks, tasks x 1,000", contention.lock_tasks, count=1000),
        KAZOO_AT_ITS_BEST,
        10,
    ),
    _watch("node"),
    _watch("client"),
    _queue(1000, 3),
    _queue(32, 3),
    _queue(1, None),
    _burdened("Writes beside 10,000 waiters and 1M timers", topics=False),
    _burdened("The same, waiters with topics", topics=True),
]
