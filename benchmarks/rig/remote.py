"""What a process gets as a client: of zabfast, of one Valkey that syncs, and of three etcds."""

import asyncio
import contextlib
import importlib.util
import multiprocessing
import shutil
import socket
import statistics
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import uvloop
from support.child import Child, free_ports
from support.waiting import wait_for

import zabfast
from rig import arrays, jobs, processes
from rig.cluster import Cluster
from rig.figures import Bench, Figures, NotInstalled, percentiles, require
from rig.machines import Setup, Stored

_WARMUP_SECONDS = 0.5
_JOINING = 50  # clients at a time
_NEEDS = {
    "valkey": ("valkey-server", ("glide", "redis"), "valkey-glide redis"),
    "etcd": ("etcd", ("aetcd",), "aetcd"),
}

Write = Callable[[bytes, bytes], Any]


@contextlib.contextmanager
def _zabfast(root: Path) -> Iterator[tuple[str, Callable[[int], None]]]:
    with Cluster(root, Setup(Stored)) as cluster:

        def check(calls: int) -> None:
            require((applied := cluster.settle()) == calls, f"{applied} calls applied of {calls}")

        yield cluster.address(cluster.roles()[0]), check


@contextlib.contextmanager
def _peer(store: str, root: Path) -> Iterator[tuple[str, Callable[[int], None]]]:
    program, modules, packages = _NEEDS[store]
    if not shutil.which(program) or not all(map(importlib.util.find_spec, modules)):
        raise NotInstalled(
            f"put {program} on PATH (conda-forge has it), and pip install {packages}"
        )
    ports = free_ports(6)
    urls = [f"http://127.0.0.1:{port}" for port in ports]
    members = ",".join(f"n{n}={urls[3 + n]}" for n in range(3))
    etcd = [
        f"--name n{n} --data-dir {n} --initial-cluster {members}"
        f" --listen-client-urls {urls[n]} --advertise-client-urls {urls[n]}"
        f" --listen-peer-urls {urls[3 + n]} --initial-advertise-peer-urls {urls[3 + n]}"
        for n in range(3)
    ]
    valkey = [f"--bind 127.0.0.1 --port {ports[0]} --appendonly yes --appendfsync always"]
    with contextlib.ExitStack() as stack:
        for n, options in enumerate(etcd if store == "etcd" else valkey):
            server = Child([program, *options.split()], root / f"{n}.log", cwd=root)
            stack.enter_context(server)
            stack.callback(server.kill)
        port = wait_for(partial(_etcd_leader if store == "etcd" else _listening, ports), store)
        yield f"127.0.0.1:{port}", lambda calls: None


def _listening(ports: list[int]) -> int | None:
    with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", ports[0])):
        return ports[0]
    return None


def _etcd_leader(ports: list[int]) -> int | None:
    """Its clients get the leader, as zabfast's do."""
    from urllib.request import ProxyHandler, build_opener

    for port in ports[:3]:
        url = f"http://127.0.0.1:{port}/metrics"
        with contextlib.suppress(OSError), build_opener(ProxyHandler({})).open(url) as page:
            if b"\netcd_server_is_leader 1" in page.read():
                return port
    return None


@contextlib.contextmanager
def serving(bench: Bench, store: str) -> Iterator[tuple[str, Callable[[int], None]]]:
    """The address to use, and a check that so many calls were applied."""
    with (
        bench.scratch() as root,
        _zabfast(root) if store == "zabfast" else _peer(store, root) as it,
    ):
        yield it


@contextlib.asynccontextmanager
async def valkey_client(address: str) -> AsyncIterator[Any]:
    import glide

    host, port = address.split(":")
    settings = glide.GlideClientConfiguration(
        [glide.NodeAddress(host, int(port))], request_timeout=10_000, inflight_requests_limit=2000
    )
    valkey = await glide.GlideClient.create(settings)
    yield valkey
    await valkey.close()


@contextlib.asynccontextmanager
async def _connected(store: str, address: str) -> AsyncIterator[Write]:
    host, port = address.split(":")
    if store == "zabfast":
        async with zabfast.Client(address, Stored) as client:
            yield partial(client.call, Stored.put)
    elif store == "valkey":
        async with valkey_client(address) as valkey:
            yield valkey.set
    else:
        import aetcd

        async with aetcd.Client(host, int(port)) as etcd:
            yield etcd.put


async def sustain(calls: list[Callable[[], Awaitable[Any]]], seconds: float) -> tuple[Figures, int]:
    """A task for each of `calls` awaits it again and again. Gives how many there were in all."""
    done, running, latencies = 0, True, []

    async def repeat(call: Callable[[], Awaitable[Any]], timed: bool) -> None:
        nonlocal done
        while running:
            began = timed and time.monotonic()
            await call()
            done += 1
            if timed:
                latencies.append(time.monotonic() - began)

    everyone = asyncio.gather(*(repeat(it, n % jobs.SAMPLING == 0) for n, it in enumerate(calls)))
    await asyncio.sleep(_WARMUP_SECONDS)
    before, first, began = done, len(latencies), time.monotonic()
    await asyncio.sleep(seconds)
    rate, running = (done - before) / (time.monotonic() - began), False
    await everyone
    return {"per_s": rate, **percentiles(latencies[first:])}, done


def tasks(bench: Bench, store: str, count: int) -> Figures:
    async def load(address: str) -> tuple[Figures, int]:
        async with _connected(store, address) as write:
            calls = [partial(write, b"k%d" % n, jobs.ENTRY) for n in range(count)]
            return await sustain(calls, bench.seconds)

    with serving(bench, store) as (address, check):
        figures, calls = uvloop.run(load(address))
        check(calls)
        return figures


def _block(store: str, address: str, seconds: float, barrier: Any, results: Any) -> None:
    with contextlib.ExitStack() as stack:
        if store == "zabfast":
            write = partial(
                stack.enter_context(zabfast.BlockingClient(address, Stored)).call, Stored.put
            )
        else:
            import redis

            write = stack.enter_context(redis.Redis(*address.split(":"))).set
        key, latencies = b"k%d" % barrier.wait(), []
        start = (began := time.monotonic()) + _WARMUP_SECONDS
        for calls in count(1):  # noqa: B007
            write(key, jobs.ENTRY)
            ended = time.monotonic()
            if ended > start + seconds:
                break
            if ended > start:
                latencies.append(ended - began)
            began = ended
    results.put((calls, latencies))


def blocking(bench: Bench, store: str, count: int) -> Figures:
    """That many processes, with one call at a time each."""
    context = multiprocessing.get_context("spawn")
    barrier, results = context.Barrier(count), context.Queue()
    with serving(bench, store) as (address, check), contextlib.ExitStack() as stack:
        for _ in range(count):
            caller = context.Process(
                target=_block, args=(store, address, bench.seconds, barrier, results)
            )
            caller.start()
            stack.callback(caller.join)
            stack.callback(caller.kill)
        outcomes = [results.get(timeout=jobs.PATIENCE) for _ in range(count)]
        check(sum(calls for calls, _ in outcomes))
    latencies = [each for _, some in outcomes for each in some]
    return {"per_s": len(latencies) / bench.seconds, **percentiles(latencies)}


def bulk(bench: Bench) -> Figures:
    """The same load as a member's `arrays.bulk`."""
    rows = np.full((arrays.WINDOW // arrays.CALLERS, len(jobs.ENTRY)), ord("x"), np.uint8)

    async def load(address: str) -> tuple[Figures, int]:
        async with zabfast.Client(address) as client:
            calls = [partial(client.propose_many, rows)] * arrays.CALLERS
            return await sustain(calls, bench.seconds)

    with bench.scratch() as root, Cluster(root, Setup(arrays.EachBatch)) as cluster:
        figures, calls = uvloop.run(load(cluster.address(cluster.roles()[0])))
        require(cluster.settle() == calls * len(rows), "entries are missing")
        return figures | {"per_s": figures["per_s"] * len(rows)}


def first_call(bench: Bench) -> Figures:
    """From making a client until its first result, by way of each member in turn."""
    with bench.scratch() as root, Cluster(root, Setup(Stored)) as cluster:
        took = []
        for id in [*cluster.ids] * 7:
            began = time.monotonic()
            with zabfast.BlockingClient(cluster.address(id), Stored) as client:
                client.call(Stored.put, b"k", jobs.ENTRY)
                took.append(time.monotonic() - began)
        return {"call_ms": statistics.median(took) * 1e3, "slowest_ms": max(took) * 1e3}


def idle(bench: Bench, count: int) -> Figures:
    """All on the leader, each with a session. It watches a whole round of keepalives."""

    async def crowd(cluster: Cluster, address: str) -> Figures:
        async with contextlib.AsyncExitStack() as stack:

            async def join() -> None:
                client = await stack.enter_async_context(zabfast.Client(address, Stored))
                await client.call(Stored.put, b"k", jobs.ENTRY)

            for joined in range(0, count, _JOINING):
                await asyncio.gather(*(join() for _ in range(min(_JOINING, count - joined))))
            pids = [cluster.pid(id) for id in cluster.ids]
            return await asyncio.to_thread(processes.footprint, pids, max(bench.seconds, 10))

    with bench.scratch() as root, Cluster(root, Setup(Stored)) as cluster:
        return uvloop.run(crowd(cluster, cluster.address(cluster.roles()[0])))
