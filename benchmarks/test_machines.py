"""The kinds of machine and what surrounds them, on nodes in this process."""

import io
import json

import pytest
from prometheus_client import CollectorRegistry, generate_latest
from rig import large
from rig.machines import EachEntry, Typed
from support.embedding import blocking, configs
from support.replicated import call, entry, running

import zabfast
import zabfast.testing
from zabfast.metrics import NodeCollector

ROUNDS = 3

pytestmark = pytest.mark.benchmark(group="machines")


@pytest.fixture
def records():
    machine = running(large.Records)
    call(machine, large.Records.grow, 10_000)
    return machine


def test_snapshot_of_10k_records(benchmark, records):
    assert b"record 9999" in benchmark(records.snapshot)


def test_restore_of_10k_records(benchmark, records):
    snapshot, copy = records.snapshot(), running(large.Records)
    benchmark(lambda: copy.restore(io.BytesIO(snapshot)))
    assert copy.records == records.records


def test_decode_call(benchmark):
    logged = entry(running(Typed), Typed.add, b"entry")
    assert "entry" in repr(benchmark(zabfast.decode_call, Typed, logged))


def test_1k_entries_into_a_durable_machine(benchmark, tmp_path):
    transfers = [json.dumps(["bank", "ann", 1]).encode()] * 1000
    with blocking(configs(tmp_path, 1), lambda: large.ledger(tmp_path / "ledger")) as [node]:
        rounds = []
        benchmark.pedantic(lambda: rounds.append(node.propose_many(transfers)), rounds=ROUNDS)
        assert node.inspect(lambda ledger: ledger.balances()["ann"]) == 1000 * len(rounds)


def test_restart_that_replays_100k_entries(benchmark, tmp_path):
    def restart(entries=()):
        with blocking(config, EachEntry) as [node]:
            node.propose_many(entries) if entries else node.sync()
            return node.inspect(lambda machine: machine.count)

    config = configs(tmp_path, 1)
    restart([bytes(100)] * 100_000)
    assert benchmark.pedantic(restart, rounds=ROUNDS) == 100_000


def test_hand_over(benchmark, tmp_path):
    def hand_over():
        node.transfer_leadership(heir := node.wait_for(lambda it: it.ready).leader % 3 + 1)
        node.sync()
        return heir

    with blocking(configs(tmp_path)) as [node, *_]:
        assert benchmark.pedantic(hand_over, rounds=ROUNDS) == node.status().leader


def test_scrape_of_metrics(benchmark, tmp_path):
    with blocking(configs(tmp_path)) as [node, *_]:
        node.sync()
        registry = CollectorRegistry()
        registry.register(NodeCollector(node))
        assert b"zabfast_has_quorum 1" in benchmark(generate_latest, registry)


def test_ten_simulated_seconds_of_chaos(benchmark):
    async def scenario(cluster):
        await cluster[1].call(Typed.add, b"entry")
        await cluster.chaos(10)
        await cluster.settle()
        return await cluster[1].read(Typed.size)

    simulate = lambda: zabfast.testing.Cluster(Typed, seed=1).run(scenario)  # noqa: E731
    assert benchmark.pedantic(simulate, rounds=ROUNDS) == 1
