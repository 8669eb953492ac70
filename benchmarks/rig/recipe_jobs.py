"""A machine with recipes, waits and timers, and loads that run inside a replica of it."""

import asyncio
from itertools import cycle
from time import monotonic
from typing import Any

import zabfast
from rig import jobs
from rig.figures import require
from rig.machines import Typed
from zabfast.recipes import Coordination, Lock, Queue

_TIMERS_PER_CALL = 10_000
_PAUSE_SECONDS = 0.001  # between lone writes, so that a watcher has asked again


class Watched(Coordination, Typed):
    stamp: float = 0
    marks: dict[int, bool] = {}  # noqa: RUF012

    @zabfast.command
    def set_stamp(self, stamp: float) -> None:
        self.stamp = stamp

    @zabfast.command
    def set_timers(self, count: int, seconds: float) -> None:
        for _ in range(count):
            self.after(seconds, Watched.add, jobs.ENTRY[:8])

    @zabfast.command
    def mark(self, key: int, value: bool) -> None:
        self.marks[key] = value
        self.notify(key)

    @zabfast.query
    def get_stamp(self) -> float:
        return self.stamp

    @zabfast.query
    def is_marked(self, key: int, by_topic: bool) -> bool:
        if by_topic:
            self.depends_on(key)
        return self.marks.get(key, False)


async def hold(lock: Lock[Any]) -> None:
    async with lock:
        pass


async def cycle_job(queue: Queue[Any]) -> None:
    await queue.put(jobs.ENTRY)
    job = await queue.take()
    require(job.item == jobs.ENTRY and await job.ack(), "a job went astray")


async def set_timers(node: jobs.Node, count: int, seconds: float) -> None:
    for _ in range(count // _TIMERS_PER_CALL):
        await node.call(Watched.set_timers, _TIMERS_PER_CALL, seconds)


async def start_waiters(node: jobs.Node, count: int, by_topic: bool) -> list[asyncio.Task[bool]]:
    waits = [node.wait_until(Watched.is_marked, key, by_topic) for key in range(count)]
    tasks = list(map(asyncio.create_task, waits))
    await asyncio.sleep(0)
    await node.sync()
    return tasks


async def write_stamps(caller: zabfast.Caller[Watched], seconds: float) -> list[float]:
    latencies, end = [], monotonic() + seconds
    while (began := monotonic()) < end:
        await caller.call(Watched.set_stamp, began)
        latencies.append(monotonic() - began)
        await asyncio.sleep(_PAUSE_SECONDS)
    await caller.call(Watched.set_stamp, -1)
    return latencies


async def watch_stamps(caller: zabfast.Caller[Watched]) -> list[float]:
    delays = []
    async for stamp in caller.watch(Watched.get_stamp):
        if stamp < 0:
            break
        delays.append(monotonic() - stamp)
    return delays[1:]


async def burden(node: jobs.Node, waiters: int, timers: int, topics: bool) -> None:
    await set_timers(node, timers, 3600)
    vars(node)["waits"] = await start_waiters(node, waiters, topics)


def count_waiting(node: jobs.Node) -> int:
    return sum(task.cancel() for task in vars(node)["waits"])


# Each of these gives its rate.


async def hold_locks(node: jobs.Node, laps: int, tasks: int, locks: int) -> float:
    turns = cycle([Lock(node, str(number)) for number in range(locks)])
    return _rate(await jobs.closed_loop(lambda: hold(next(turns)), laps, tasks))


async def cycle_jobs(node: jobs.Node, laps: int, tasks: int) -> float:
    queue = Queue(node, "jobs")
    return _rate(await jobs.closed_loop(lambda: cycle_job(queue), laps, tasks))


async def fire_timers(node: jobs.Node, count: int) -> float:
    began, goal = monotonic(), await node.read(Watched.size) + count
    await set_timers(node, count, 0)
    async for size in node.watch(Watched.size):
        if size == goal:
            break
    return count / (monotonic() - began)


async def wake_waiters(node: jobs.Node, idle: int, woken: int) -> float:
    await asyncio.gather(*(node.call(Watched.mark, key, False) for key in range(woken)))
    waiters, began = await start_waiters(node, idle, by_topic=True), monotonic()
    for key in range(woken):
        await asyncio.gather(node.call(Watched.mark, key, True), waiters[key])
    seconds = monotonic() - began
    require(sum(each.cancel() for each in waiters) == idle - woken, "too many waiters woke")
    return woken / seconds


def _rate(done: jobs.Done) -> float:
    return done.calls / (monotonic() - done.began)
