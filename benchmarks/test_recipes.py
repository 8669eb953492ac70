"""Recipes, waits and timers, on the leader of three voters in three processes."""

from functools import partial

import pytest
from rig import recipe_jobs
from rig.cluster import Cluster
from rig.machines import Setup

CASES = {
    "acquire-and-release-10k": partial(recipe_jobs.hold_locks, laps=10, tasks=1000, locks=1000),
    "hand-off-500": partial(recipe_jobs.hold_locks, laps=50, tasks=10, locks=1),
    "put-take-ack-20k": partial(recipe_jobs.cycle_jobs, laps=20, tasks=1000),
    "set-and-fire-50k-timers": partial(recipe_jobs.fire_timers, count=50_000),
    "wake-one-of-10k-waiters-200": partial(recipe_jobs.wake_waiters, idle=10_000, woken=200),
}

pytestmark = pytest.mark.benchmark(group="recipes")


@pytest.mark.parametrize("load", CASES.values(), ids=[*CASES])
def test_recipe(benchmark, tmp_path, load):
    with Cluster(tmp_path, Setup(recipe_jobs.Watched)) as cluster:
        run = partial(cluster.run, cluster.roles()[0], load)
        benchmark.extra_info["per_s"] = benchmark.pedantic(run, rounds=3, warmup_rounds=1)
