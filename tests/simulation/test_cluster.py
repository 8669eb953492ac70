"""`zabfast.testing.Cluster`, as its users meet it."""

import asyncio
import itertools
import time
from contextlib import suppress

import pytest

import zabfast
from zabfast.testing import Cluster, Divergence


class Sum(zabfast.StateMachine):
    def __init__(self):
        self.total = 0

    def apply(self, zxid, data):
        self.total += int(data)
        return self.total

    def snapshot(self):
        return b"%d" % self.total

    def restore(self, source):
        self.total = int(source.read())


async def add_some(cluster):
    for _ in range(50):
        await cluster[1].propose(b"1")


def test_a_sound_machine_survives_chaos_and_a_seed_replays():
    async def scenario(cluster):
        chaos, results = asyncio.create_task(cluster.chaos(10)), []
        while not chaos.done():
            with suppress(zabfast.ZabError):
                results.append(await cluster[cluster.random.randint(1, 3)].propose(b"1", 1))
            await asyncio.sleep(0.05)
        await chaos
        return results

    first, again, other = (Cluster(Sum, seed=seed).run(scenario) for seed in (1, 1, 2))
    assert first == again != other
    assert first == sorted(set(first)) and len(first) > 5


def test_time_is_virtual():
    async def scenario(cluster):
        await asyncio.sleep(300)
        return asyncio.get_running_loop().time()

    assert Cluster(Sum, voters=1).run(scenario) == pytest.approx(300)


def test_a_scenario_that_never_ends_is_stopped():
    with pytest.raises(TimeoutError, match="after 5 virtual seconds"):
        Cluster(Sum).run(lambda cluster: asyncio.Event().wait(), seconds=5)


@pytest.mark.parametrize("source", [time.time_ns, itertools.count().__next__])
def test_it_reports_an_apply_that_is_not_deterministic(source):
    class Unstable(Sum):
        def apply(self, zxid, data):
            self.total += source()

    with pytest.raises(Divergence, match="apply is not deterministic") as caught:
        Cluster(Unstable, seed=7).run(add_some)
    assert "seed=7" in caught.value.__notes__[0]


def test_it_reports_a_snapshot_that_leaves_something_out():
    class Forgetful(Sum):
        largest = 0

        def apply(self, zxid, data):
            self.largest = max(self.largest, int(data))
            return super().apply(zxid, data)

    with pytest.raises(Divergence, match=r"does not restore the same state: attribute 'largest'"):
        Cluster(Forgetful).run(add_some)
    Cluster(Forgetful, state=lambda machine: machine.total).run(add_some)


def test_it_reports_state_changed_behind_the_log():
    async def scenario(cluster):
        await add_some(cluster)
        cluster[2].machine.total += 1

    with pytest.raises(Divergence, match="node 2 has diverged"):
        Cluster(Sum).run(scenario)


def test_it_reports_a_node_that_halts():
    class Fragile(Sum):
        fatal = (ValueError,)

    async def scenario(cluster):
        with suppress(zabfast.OutcomeUnknown):
            await cluster[1].propose(b"not a number")

    with pytest.raises(zabfast.Stopped, match="ValueError"):
        Cluster(Fragile).run(scenario)
