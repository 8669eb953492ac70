"""Locks, watches and queues: of zabfast, of kazoo on ZooKeeper, and of one Valkey that syncs."""

import contextlib
import multiprocessing
import time
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import uvloop

import zabfast
from rig import jobs, recipe_jobs, remote, servers
from rig.cluster import Cluster
from rig.figures import Bench, Figures, percentiles, require
from rig.machines import Setup
from rig.recipe_jobs import Watched, cycle_job, hold
from zabfast.recipes import Lock, Queue

_WARMUP_SECONDS = 0.5
_JIT_WARMUP_SECONDS = 10  # the first time that ZooKeeper serves each load


@contextlib.contextmanager
def _cluster(bench: Bench) -> Iterator[Cluster]:
    with bench.scratch() as root, Cluster(root, Setup(Watched)) as cluster:
        yield cluster


@contextlib.contextmanager
def _lock_service(bench: Bench, store: str) -> Iterator[str]:
    """The leader's address, which serves either kind of client best."""
    if store == "zabfast":
        with _cluster(bench) as cluster:
            yield cluster.address(cluster.roles()[0])
    else:
        with servers.ready(bench, "zookeeper") as ensemble:
            yield f"127.0.0.1:{ensemble.ports[ensemble.leader()]}"


@contextlib.contextmanager
def _locks(store: str, address: str) -> Iterator[Callable[[str], Any]]:
    if store == "zabfast":
        with zabfast.BlockingClient(address, Watched) as client:
            yield partial(Lock, client)
        return
    from kazoo.client import KazooClient

    kazoo = KazooClient(address, timeout=30)
    kazoo.start(jobs.PATIENCE)
    yield lambda name: kazoo.Lock(f"/locks/{name}")
    kazoo.stop()


def locks(bench: Bench, store: str, processes: int, threads: int = 1, one: bool = True) -> Figures:
    """Holds a second. Every thread wants the `one` lock, or else a lock of its own."""
    is_cold = store == "kazoo" and f"kazoo {one}" not in bench.kept
    warmup = bench.kept[f"{store} {one}"] = _JIT_WARMUP_SECONDS if is_cold else _WARMUP_SECONDS
    context, name = multiprocessing.get_context("fork"), uuid.uuid4().hex
    barrier, results = context.Barrier(processes), context.Queue()
    inside = context.RawValue("q", 0)  # counts holds with no lock but the one that is measured

    def contend(lock: Any, start: float) -> tuple[int, list[float]]:
        holds, latencies = 0, []
        while (began := time.monotonic()) < start + bench.seconds:
            with lock:
                inside.value += 1
            holds += 1
            if start <= (ended := time.monotonic()) < start + bench.seconds:
                latencies.append(ended - began)
        return holds, latencies

    def run(address: str) -> None:
        with _locks(store, address) as make, ThreadPoolExecutor(threads) as pool:
            mine = [make(name if one else uuid.uuid4().hex) for _ in range(threads)]
            barrier.wait()
            start = time.monotonic() + warmup
            results.put(list(pool.map(partial(contend, start=start), mine)))

    with _lock_service(bench, store) as address, contextlib.ExitStack() as stack:
        for _ in range(processes):
            (child := context.Process(target=run, args=(address,))).start()
            stack.callback(child.join)
            stack.callback(child.kill)
        outcomes = [each for _ in range(processes) for each in results.get(timeout=jobs.PATIENCE)]
    require(not one or inside.value == sum(holds for holds, _ in outcomes), "two held the lock")
    latencies = [each for _, some in outcomes for each in some]
    return {"per_s": len(latencies) / bench.seconds, **percentiles(latencies)}


def lock_tasks(bench: Bench, count: int) -> Figures:
    """Each task of one client acquires and releases a lock of its own."""

    async def load(address: str) -> Figures:
        async with zabfast.Client(address, Watched) as client:
            calls = [partial(hold, Lock(client, str(number))) for number in range(count)]
            return (await remote.sustain(calls, bench.seconds))[0]

    with _lock_service(bench, "zabfast") as address:
        return uvloop.run(load(address))


@contextlib.asynccontextmanager
async def _queue(store: str, address: str) -> AsyncIterator[Callable[[], Awaitable[None]]]:
    """Gives a function that puts a job, takes one and acknowledges that."""
    if store == "zabfast":
        async with zabfast.Client(address, Watched) as client:
            queue = Queue(client, "jobs")
            yield partial(cycle_job, queue)
            require(await queue.size() == (0, 0), "jobs are left")
        return
    import glide

    async with remote.valkey_client(address) as valkey:
        await valkey.xgroup_create("jobs", "all", "$", glide.StreamGroupOptions(make_stream=True))
        one = glide.StreamReadGroupOptions(count=1)

        async def theirs() -> None:
            await valkey.xadd("jobs", [("item", jobs.ENTRY)])
            taken = await valkey.xreadgroup({"jobs": ">"}, "all", "me", one)
            require(await valkey.xack("jobs", "all", [*taken[b"jobs"]]) == 1, "a job went astray")

        yield theirs


def queue_tasks(bench: Bench, store: str, count: int) -> Figures:
    async def load(address: str) -> Figures:
        async with _queue(store, address) as cycle:
            return (await remote.sustain([cycle] * count, bench.seconds))[0]

    if store == "zabfast":
        with _lock_service(bench, store) as address:
            return uvloop.run(load(address))
    with remote.serving(bench, store) as (address, _):
        return uvloop.run(load(address))


def _as_client(address: str, work: Callable[[Any], Awaitable[list[float]]]) -> list[float]:
    async def run() -> list[float]:
        async with zabfast.Client(address, Watched) as client:
            return await work(client)

    return uvloop.run(run())


def stamps(bench: Bench, clients: bool, watched: bool) -> Figures:
    """From a lone write's call until a watcher in another process has it, or else until its result.

    The writer is the leader, or a client of it. The watcher is a follower, or a client of that.
    """
    write = partial(recipe_jobs.write_stamps, seconds=bench.seconds)
    with _cluster(bench) as cluster, multiprocessing.get_context("fork").Pool(1) as pool:
        leader, follower, _ = cluster.roles()
        if watched and clients:
            delays = pool.apply_async(
                _as_client, (cluster.address(follower), recipe_jobs.watch_stamps)
            ).get
        elif watched:
            delays = (
                ThreadPoolExecutor(1).submit(cluster.run, follower, recipe_jobs.watch_stamps).result
            )
        took = _as_client(cluster.address(leader), write) if clients else cluster.run(leader, write)
        seen = delays(jobs.PATIENCE) if watched else took
        require(len(seen) > 0.9 * len(took), "the watcher missed too many writes")
    return percentiles(seen)


def burdened(bench: Bench, waiters: int, timers: int, topics: bool = False) -> Figures:
    """1,000 tasks call an unrelated command on the leader, which has all the waiters too."""
    with _cluster(bench) as cluster:
        leader = cluster.roles()[0]
        cluster.run(leader, recipe_jobs.burden, waiters=waiters, timers=timers, topics=topics)
        figures = cluster.sustain(leader, jobs.call, bench.seconds)
        require(cluster.run(leader, recipe_jobs.count_waiting) == waiters, "a waiter gave up")
        return figures
