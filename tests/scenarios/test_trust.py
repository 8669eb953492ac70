"""Whose word counts: blank, wiped, damaged and foreign disks, and the founding of a cluster."""

import asyncio
import dataclasses
from unittest.mock import patch

import pytest
from support.schedules import crash, grow, scenario, stays_leaderless

from zabfast._protocol.follower import Follower
from zabfast._storage.state import State, create_state
from zabfast.testing._disk import SimulatedDirectory
from zabfast.testing._process import address_of


async def start_over(c, *ids):
    """Go back to before the cluster was founded, with only these nodes running."""
    for id in c.members:
        c.wipe(id)
    for id in ids:
        await c.start(id)


def plant_state(c, id, **fields):
    """Replace the node's disk with one that holds this state and no entries."""
    c.wipe(id)
    create_state(SimulatedDirectory(c.disk(id), ""), State(node=id, **fields))


@pytest.mark.parametrize("frames", [0, 1])
@scenario(voters=1)
async def test_a_wiped_founder_does_not_lead_by_the_membership_that_it_is_replaying(c, frames):
    await grow(c, 2, 3)
    c.wipe(1)
    await c.write(2)
    on_frame, seen = Follower.on_frame, []

    def cut_off(me, sender, frame):
        seen.append(frame)
        if len(seen) <= frames:
            on_frame(me, sender, frame)

    with patch.object(Follower, "on_frame", cut_off):
        await c.start(1)
        await c.until(lambda: len(seen) > frames)
        c.partition([1])
        c.network.reset(1)
        await asyncio.sleep(3)
    assert sorted(c[1].status().voters) == [1]
    assert c[1].status().leader is None


@scenario
async def test_wiped_voters_do_not_elect_one_that_missed_the_clusters_growth(c):
    crash(c, 3)
    await grow(c, 4, 5)
    committed = await c.write(1)
    crash(c, 4, 5)
    for id in (1, 2):
        c.wipe(id)
    for id in (1, 2, 3):
        await c.start(id)
    assert await stays_leaderless(c)
    await c.settle()
    assert await c[3].sync() == committed


@scenario
async def test_with_every_voter_present_the_one_disk_that_is_left_wins(c):
    committed = await c.write(1)
    await c.settle()
    crash(c, 1)
    for id in (2, 3):
        c.wipe(id)
    await c.start(1)
    await c.start(2)
    assert await stays_leaderless(c)
    await c.start(3)
    assert await c[3].sync() == committed
    assert c.reached["unanimous election"]


@scenario
async def test_a_wiped_node_counts_only_once_it_has_met_every_other_voter(c):
    c.block(2, 3)
    c.wipe(3)
    await c.start(3)
    await c[3].sync()
    assert "waits until it has met voters [2]" in c[3].status().problem
    c.disk(2).stalled_until = c.now + 5
    write = c.write(1)
    await asyncio.sleep(1)
    assert not write.done()
    c.heal()
    await write
    assert c.now < c.disk(2).stalled_until


@scenario
async def test_a_damaged_node_helps_to_elect_nobody_and_then_recovers(c):
    crash(c, 3)
    committed = await c.write(1)
    crash(c, 1, 2)
    c.lost_disks.add(2)
    c.disk(2).change_entries({"state": None})
    await c.start(2)
    await c.start(3)
    assert await stays_leaderless(c)
    assert "2: its data was damaged" in c[3].status().problem
    await c.start(1)
    assert await c[2].sync() == committed
    assert any(name.startswith("damaged-") for name in c.disk(2).entries)


@pytest.mark.parametrize("step", range(16))
@scenario(leader=None, seeds=2)
async def test_two_founders_get_over_a_power_cut_at_any_step(c, step):
    await start_over(c, 1, 2)
    await c.until(lambda: c.replica(2).store.idle)
    c.disk(2).set_trap(step, lambda: c.cut_power(2))
    await asyncio.sleep(0.1)
    c.disk(2).set_trap(0, None)
    c.cut_power(2)
    await c.start(2)
    await asyncio.sleep(2)
    await c.write(1, timeout=5)


@scenario(leader=None)
async def test_a_founder_stays_trusted_when_the_founding_is_done_again(c):
    await start_over(c)
    founders = c.replica(1).store.tail.membership
    plant_state(c, 1, cluster=7, founders=founders, accepted_epoch=1, trusted=True)
    plant_state(c, 2, accepted_epoch=1, trusted=True)  # it chose that id, then lost power
    await c.start(1)
    await c.start(2)
    await asyncio.sleep(3)
    await c.write(1, timeout=5)


@scenario(leader=None)
async def test_founders_with_different_voters_found_nothing(c):
    config = c._config

    def differing(id):
        voters = {each: address_of(each) for each in ((1, 2, 3) if id == 1 else (1, 2, 4))}
        return dataclasses.replace(config(id), voters=voters)

    with patch.object(c, "_config", differing):
        await start_over(c, 1, 2)
    assert await stays_leaderless(c)
    assert "its voters are [1, 2, 4], which differ" in c[1].status().problem
    await c.start(3)
    await c[2].sync()
    assert sorted(c[2].status().voters) == [1, 2, 3]


@scenario
async def test_a_node_of_another_cluster_neither_joins_nor_disturbs(c):
    before, epoch = c[3].status().logged, c[1].status().epoch
    c.partition([3])
    await c.until(lambda: c[3].status().leader is None)
    c.replica(3).store.save(cluster=7, accepted_epoch=epoch + 5, current_epoch=epoch + 5)
    c.network.reset(3)
    c.heal()
    await c.write(1)
    await asyncio.sleep(3)
    assert (c[3].status().logged, c[1].status().epoch) == (before, epoch)
    assert "1: it belongs to another cluster" in c[3].status().problem
    assert c[1].status().peers[3].problem == "it belongs to another cluster"
    c.wipe(3)


@pytest.mark.parametrize("all_at_once", [False, True])
@scenario(leader=None)
async def test_an_empty_disk_of_another_cluster_counts_as_a_wiped_one(c, all_at_once):
    await c.settle()
    founders = c.replica(3).store.state.founders
    crash(c, 2)
    committed = await c.write(1)
    crash(c, 1)
    plant_state(c, 3, cluster=7, founders=founders, accepted_epoch=9, current_epoch=9, trusted=True)
    await c.start(2)
    await c.start(3)
    assert all_at_once or await stays_leaderless(c)
    await c.start(1)
    assert await c[3].sync() == committed
