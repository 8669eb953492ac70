"""Each interface, on three voters in three processes with default settings.

A round ends when all three have applied it. `extra_info` holds the rate and the latencies.
"""

import statistics
from functools import partial

import pytest
from rig import arrays, engine, jobs
from rig.cluster import Cluster
from rig.engine import BATCHES, FOLLOWER, LEADER
from rig.machines import Setup, Typed

import zabfast

ROUNDS = 3
BLOCKING = Setup(node=zabfast.BlockingNode)
# name: what the replicas run, the load, where it runs, laps in a round, entries in a round
CASES = {
    "propose-100k": (Setup(), jobs.propose, LEADER, 100, 100_000),
    "propose-on-a-follower-100k": (Setup(), jobs.propose, FOLLOWER, 100, 100_000),
    "propose-one-at-a-time-200": (Setup(), partial(jobs.propose, tasks=1), LEADER, 200, 200),
    "propose_many-1M": (BATCHES, arrays.bulk, LEADER, 10**6 // arrays.WINDOW, 10**6),
    "call-100k": (Setup(Typed), jobs.call, LEADER, 100, 100_000),
    "read-100k": (Setup(Typed), jobs.read, FOLLOWER, 100, 0),
    "sync-100k": (Setup(), jobs.sync, FOLLOWER, 100, 0),
    "blocking-submit-20k": (BLOCKING, jobs.submit, LEADER, 20, 20_000),
    "blocking-one-at-a-time-200": (BLOCKING, partial(jobs.submit, window=1), LEADER, 200, 200),
}

pytestmark = pytest.mark.benchmark(group="three processes")


@pytest.mark.parametrize(("setup", "load", "on", "laps", "entries"), CASES.values(), ids=[*CASES])
def test_interface(benchmark, tmp_path, setup, load, on, laps, entries):
    with Cluster(tmp_path, setup) as cluster:
        id, rounds = cluster.roles()[on], []
        benchmark.pedantic(
            lambda: rounds.append(cluster.complete(id, load, laps)), rounds=ROUNDS, warmup_rounds=1
        )
        assert cluster.settle() == len(rounds) * entries
    for key in "per_s", "p50_ms", "p99_ms":
        benchmark.extra_info[key] = statistics.median(each[key] for each in rounds[-ROUNDS:])


@pytest.mark.parametrize("threads", [1, 4])
def test_one_at_a_time_on_a_follower_with_busy_threads_in_the_leader(benchmark, tmp_path, threads):
    with Cluster(tmp_path) as cluster:
        leader, follower, _ = cluster.roles()
        cluster.run(leader, jobs.keep_threads_busy, count=threads)
        write = partial(cluster.complete, follower, partial(jobs.propose, tasks=1), 50)
        benchmark.extra_info.update(benchmark.pedantic(write, rounds=ROUNDS))
        assert cluster.roles()[LEADER] == leader


def test_subscribe_1M(benchmark, tmp_path):
    with Cluster(tmp_path, Setup(machine=None)) as cluster:
        engine.fill(cluster, 10**6)
        read = partial(cluster.run, cluster.roles()[FOLLOWER], arrays.subscribe, entries=10**6)
        count, _ = benchmark.pedantic(read, rounds=ROUNDS)
    assert count >= 10**6
