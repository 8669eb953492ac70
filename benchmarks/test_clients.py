"""Each call of `Client` and `BlockingClient`, from this process to three voters in three others."""

import asyncio
from itertools import islice

import pytest
import uvloop
from rig.cluster import Cluster
from rig.machines import EachEntry, Setup, Typed

import zabfast

ENTRY = bytes(100)
ROUNDS = 5
# name: the machine, one call, and the entries that it writes
CALLS = {
    "propose": (EachEntry, lambda client: client.propose(ENTRY), 1),
    "propose_many-of-100": (EachEntry, lambda client: client.propose_many([ENTRY] * 100), 100),
    "call": (Typed, lambda client: client.call(Typed.add, ENTRY), 1),
    "read": (Typed, lambda client: client.read(Typed.size), 0),
    "sync": (EachEntry, lambda client: client.sync(), 0),
}
calls = pytest.mark.parametrize(("machine", "call", "entries"), CALLS.values(), ids=[*CALLS])


def connect(cls, cluster, machine=None):
    return cls([cluster.address(id) for id in cluster.ids], Typed if machine is Typed else None)


@calls
@pytest.mark.benchmark(group="Client, 1,000 calls at once")
def test_client(benchmark, tmp_path, machine, call, entries):
    async def burst():
        rounds.append(await asyncio.gather(*(call(client) for _ in range(1000))))

    with (
        Cluster(tmp_path, Setup(machine)) as cluster,
        asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner,
    ):
        client, rounds = connect(zabfast.Client, cluster, machine), []
        runner.run(client.start())
        benchmark.pedantic(lambda: runner.run(burst()), rounds=ROUNDS, warmup_rounds=1)
        runner.run(client.close())
        assert cluster.settle() == len(rounds) * 1000 * entries


@calls
@pytest.mark.benchmark(group="BlockingClient, one call")
def test_blocking_client(benchmark, tmp_path, machine, call, entries):
    with (
        Cluster(tmp_path, Setup(machine)) as cluster,
        connect(zabfast.BlockingClient, cluster, machine) as client,
    ):
        results = []
        benchmark.pedantic(lambda: results.append(call(client)), rounds=200, warmup_rounds=10)
        assert cluster.settle() == len(results) * entries


@pytest.mark.benchmark(group="clients")
def test_connect_call_and_close(benchmark, tmp_path):
    def visit():
        with connect(zabfast.BlockingClient, cluster, Typed) as client:
            client.call(Typed.add, ENTRY)
            return client.read(Typed.size)

    with Cluster(tmp_path, Setup(Typed)) as cluster:
        assert benchmark.pedantic(visit, rounds=ROUNDS) == cluster.settle()


@pytest.mark.benchmark(group="clients")
def test_subscribe_100k(benchmark, tmp_path):
    with (
        Cluster(tmp_path, Setup(machine=None)) as cluster,
        connect(zabfast.BlockingClient, cluster) as client,
    ):
        for _ in range(10):
            client.propose_many([ENTRY] * 10_000)
        read = lambda: sum(map(len, islice(client.subscribe(), 10)))  # noqa: E731
        assert benchmark.pedantic(read, rounds=ROUNDS) == 100_000
