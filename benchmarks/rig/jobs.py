"""What runs inside a replica: loads, and looks at its state."""

import asyncio
import os
import signal
import threading
from collections import deque
from collections.abc import Awaitable, Callable
from functools import partial
from itertools import repeat
from time import monotonic
from typing import Any, NamedTuple

import zabfast
from rig.machines import Typed
from rig.replica import PATIENCE, outcome

ENTRY = b"x" * 100
SAMPLING = 64
"""With this many calls in flight or more, one in this many is timed, as in libraft's driver."""

Node = zabfast.Node[Any]


class Done(NamedTuple):
    """What a load gives back. A load is a function of the node and of a number of laps."""

    began: float
    calls: int
    entries: int
    latencies: list[float]


def status(node: Node) -> zabfast.Status:
    return node.status()


def stats(node: Node) -> zabfast.Stats:
    return node.stats()


async def tally(node: Any) -> tuple[int, int]:
    """The machine's count and sum once it is up to date. A plain log has only its zxid."""
    zxid = await outcome(node.sync(PATIENCE))
    machine = node.machine if isinstance(node, zabfast.Node) else node.inspect(lambda it: it)
    return (machine.count, machine.total) if machine else (zxid, 0)


async def closed_loop(
    call: Callable[[], Awaitable[Any]], laps: int, tasks: int, entries: int = 1
) -> Done:
    """Each task awaits one call at a time, `laps` times on average. A call writes `entries`."""
    turns, latencies = repeat(None, laps * tasks), []
    start = asyncio.get_running_loop().create_future()

    async def timed() -> None:
        await start
        for _ in turns:
            began = monotonic()
            await call()
            latencies.append(monotonic() - began)

    async def untimed() -> None:
        await start
        for _ in turns:
            await call()

    step = SAMPLING if tasks >= SAMPLING else 1
    everyone = asyncio.gather(*(untimed() if task % step else timed() for task in range(tasks)))
    await asyncio.sleep(0)  # making the tasks is not part of the work
    start.set_result(monotonic())
    await everyone
    return Done(start.result(), laps * tasks, laps * tasks * entries, latencies)


async def propose(node: Node, laps: int, tasks: int = 1000, size: int = len(ENTRY)) -> Done:
    return await closed_loop(partial(node.propose, b"x" * size), laps, tasks)


async def pipeline(node: Node, laps: int, window: int = 20_000, callers: int = 4) -> Done:
    """A `propose` for each entry, but no task: each caller waits for the last of its share."""
    propose, share = node.propose, range(window // callers)

    def burst() -> Awaitable[Any]:
        for _ in share:
            last = propose(ENTRY)
        return last

    return await closed_loop(burst, laps, callers, len(share))


async def arrivals(node: Node, laps: int, per_s: float) -> Done:
    """An open loop: entries fall due at a steady rate, and each is timed from when it was due.

    It goes on past `laps` entries until a snapshot and a checkpoint have begun and ended.
    """
    store, propose, latencies = node._replica._store, node.propose, []
    begun, taken = node.status().applied, node.stats().snapshots_taken

    def has_seen_both() -> bool:
        # The first snapshot to end may have begun before this load.
        return store.applied.judged > begun and node.stats().snapshots_taken >= taken + 2

    def note(due: float, _: object) -> None:
        latencies.append(monotonic() - due)

    start, sent, group = monotonic(), 0, range(SAMPLING - 1)
    while sent < laps or not has_seen_both():
        await asyncio.sleep(0.001)
        # Whole groups, each timed by its first entry, which has waited longest.
        for _ in range(int((monotonic() - start) * per_s - sent) // SAMPLING):
            propose(ENTRY).add_done_callback(partial(note, start + sent / per_s))
            for _ in group:
                propose(ENTRY)
            sent += SAMPLING
    await propose(ENTRY)
    return Done(start, sent + 1, sent + 1, latencies)


async def propose_lists(node: Node, laps: int, sizes: list[int], tasks: int) -> Done:
    entries = [b"x" * size for size in sizes]
    return await closed_loop(partial(node.propose_many, entries), laps, tasks, len(entries))


async def call(node: Node, laps: int, tasks: int = 1000) -> Done:
    return await closed_loop(partial(node.call, Typed.add, ENTRY), laps, tasks)


async def read(node: Node, laps: int, tasks: int = 1000) -> Done:
    return await closed_loop(partial(node.read, Typed.size), laps, tasks, entries=0)


async def sync(node: Node, laps: int, tasks: int = 1000) -> Done:
    return await closed_loop(node.sync, laps, tasks, entries=0)


def submit(node: zabfast.BlockingNode[Any], laps: int, window: int = 1000) -> Done:
    """One thread keeps `window` futures in flight, and reads every result."""
    pending, latencies, count = deque(), [], laps * window
    step = SAMPLING if window >= SAMPLING else 1

    def finish() -> None:
        future, began = pending.popleft()
        future.result()
        if began:
            latencies.append(monotonic() - began)

    start = monotonic()
    for index in range(count):
        if index >= window:
            finish()
        began = 0 if index % step else monotonic()
        pending.append((node.submit(ENTRY), began))
    while pending:
        finish()
    return Done(start, count, count, latencies)


async def pause(node: Node, disturb: Callable[[Node], Awaitable[object]]) -> float:
    """Write one entry at a time while `disturb` causes a new epoch. Gives the longest wait.

    The ten writes on each side of the change count, so a write that the old leader took and the
    new one finished is among them.
    """
    waits: deque[float] = deque(maxlen=20)

    async def write() -> int:
        began = monotonic()
        zxids = await node.propose_many([ENTRY])
        waits.append(monotonic() - began)
        return zxids[0] >> 32

    for _ in range(100):
        epoch = await write()
    async with asyncio.timeout(PATIENCE), asyncio.TaskGroup() as group:
        group.create_task(disturb(node))
        while await write() == epoch:
            pass
        for _ in range(10):
            await write()
    return max(waits)


async def kill(node: Node, pid: int) -> None:
    os.kill(pid, signal.SIGKILL)


async def transfer(node: Node, to: int) -> None:
    await node.transfer_leadership(to)


async def write_until_snapshots(node: Node, count: int) -> list[float]:
    """Latencies of one write at a time, until this node has finished `count` snapshots."""
    latencies = []
    async with asyncio.timeout(PATIENCE):
        while node.stats().snapshots_taken < count:
            latencies += (await propose(node, 10, tasks=1)).latencies
    return latencies


async def keep_threads_busy(node: Node, count: int) -> None:
    """Start threads that run Python code for as long as the process lives."""

    # `start` waits for its thread. Behind spinning ones, that blocked the loop for over a timeout.
    all_started = threading.Event()

    def spin() -> None:
        all_started.wait()
        while True:
            pass

    for _ in range(count):
        threading.Thread(target=spin, daemon=True).start()
    all_started.set()
    await asyncio.sleep(1)  # for the node to notice them
