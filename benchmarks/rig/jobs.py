"""What runs inside a replica: loads, and looks at its state."""

import asyncio
import os
import signal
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


async def closed_loop(call: Callable[[], Awaitable[Any]], count: int, tasks: int) -> list[float]:
    """Make `count` calls from `tasks` tasks, each awaiting one at a time. Gives latencies."""
    turns, latencies = repeat(None, count), []

    async def timed() -> None:
        for _ in turns:
            began = monotonic()
            await call()
            latencies.append(monotonic() - began)

    async def untimed() -> None:
        for _ in turns:
            await call()

    step = SAMPLING if tasks >= SAMPLING else 1
    await asyncio.gather(*(untimed() if task % step else timed() for task in range(tasks)))
    return latencies


async def propose(node: Node, count: int, tasks: int = 1000, size: int = len(ENTRY)) -> Done:
    return Done(count, await closed_loop(partial(node.propose, b"x" * size), count, tasks))


async def propose_lists(node: Node, count: int, sizes: list[int], tasks: int) -> Done:
    entries = [b"x" * size for size in sizes]
    latencies = await closed_loop(partial(node.propose_many, entries), count, tasks)
    return Done(count * len(entries), latencies)


async def call(node: Node, count: int, tasks: int = 1000) -> Done:
    return Done(count, await closed_loop(partial(node.call, Typed.add, ENTRY), count, tasks))


async def read(node: Node, count: int, tasks: int = 1000) -> Done:
    return Done(0, await closed_loop(partial(node.read, Typed.size), count, tasks))


async def sync(node: Node, count: int, tasks: int = 1000) -> Done:
    return Done(0, await closed_loop(node.sync, count, tasks))


def submit(node: Any, count: int, window: int = 1000) -> Done:
    """One thread keeps `window` futures of a `BlockingNode` in flight, and reads every result."""
    pending, latencies = deque(), []
    step = SAMPLING if window >= SAMPLING else 1

    def finish() -> None:
        future, began = pending.popleft()
        future.result()
        if began:
            latencies.append(monotonic() - began)

    for index in range(count):
        if index >= window:
            finish()
        began = 0 if index % step else monotonic()
        pending.append((node.submit(ENTRY), began))
    while pending:
        finish()
    return Done(count, latencies)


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


async def write_until_snapshot(node: Node) -> list[float]:
    """The latencies of one write at a time, until this node has finished a snapshot."""
    latencies = []
    async with asyncio.timeout(PATIENCE):
        while not node.stats().snapshots_taken:
            latencies += (await propose(node, 10, tasks=1)).latencies
    return latencies
