"""Every disk on a config's list is blank, but a member of the cluster reaches them in time."""

import asyncio

import pytest
from support.schedules import (
    beyond_loopback,
    crash,
    cut,
    damage_last_write,
    dropping,
    grow,
    put_to_the_test,
    scenario,
    start,
    start_over,
    stays_leaderless,
)

from zabfast._admin.seed import recover, vouch_for
from zabfast._driver.links import PeerLinks
from zabfast._protocol.messages import AckEpoch, FollowerInfo, LeaderInfo


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("damaged", [False, True])
@scenario(voters=1)
async def test_a_wiped_node_that_a_member_has_reached_never_founds(c, restarts, damaged):
    await grow(c, 2, 3, 4, 5)
    await c.write(1)
    await asyncio.sleep(1)
    crash(c, 2, 3, 4, 5)
    c.wipe(1)
    c.lists[1] = [1]
    if damaged:
        damage_last_write(c, 2)
    await c.start(2)
    with beyond_loopback():
        await c.start(1)
    await asyncio.sleep(3)
    crash(c, 2, *[1] * restarts)
    await start(c, *[1] * restarts)
    assert await stays_leaderless(c) and not c.reached["founding"]
    assert "A cluster has reached this node before" in c[1].status().problem


@scenario
async def test_only_a_word_given_since_they_met_a_cluster_lets_wiped_nodes_found(c):
    crash(c, 1, 2, 3)
    c.partition([1], [2], [3])
    for id in 1, 2:
        c.wipe(id)
        await c.start(id)
        vouch_for(c.directory(id))
    await c.start(3)
    c.heal()
    cut(c, 1, 2)
    await c.until(lambda: c.identity(1).reached_by and c.identity(2).reached_by)
    await asyncio.sleep(0.1)
    crash(c, 3)
    c.heal()
    assert await stays_leaderless(c) and not c.reached["founding"]
    c.begin_era(1, [])
    c.wipe(3)
    for id in 1, 2:
        vouch_for(c.directory(id))
    await c.write(1)


async def wipe_the_first_two(c, *newcomers):
    """The cluster grows and stops, and their configs still list only each other."""
    await grow(c, *newcomers)
    await c.write(1)
    await asyncio.sleep(1)
    crash(c, *c.running)
    for id in 1, 2:
        c.wipe(id)
        c.lists[id] = [1, 2]


def tear_and_cut_off(c):
    damage_last_write(c, 3)
    cut(c, 2, 3)


def lose_the_state_file(c):
    c.rotten.add(3)
    c.disk(3).change_entries({"state": None})


@pytest.mark.parametrize("damage", [tear_and_cut_off, lose_the_state_file])
@scenario(voters=2)
async def test_a_damaged_member_is_no_seed_and_still_bars_a_founding(c, damage):
    await wipe_the_first_two(c, 3, 4, 5, 6, 7)
    damage(c)
    await start(c, 1, 3)
    await c.until(lambda: 3 in c.context(1).heard)
    await c.start(2)
    assert await put_to_the_test(c, 2) == [None, None]
    c.lists.clear()


@scenario(voters=2)
async def test_a_founding_is_not_finished_by_a_blank_node_that_has_met_a_member(c):
    await wipe_the_first_two(c, 3, 4, 5)
    with dropping(LeaderInfo):
        await start(c, 1, 2)
        await c.until(lambda: c.identity(2).cluster)  # it has drawn pins
        crash(c, 1, 2)
    await start(c, 1, 3)
    await asyncio.sleep(3)
    crash(c, 3)
    await c.start(2)
    assert await put_to_the_test(c, 2) == [None, None]
    c.wipe(2)


@scenario(voters=2)
async def test_an_old_copy_of_a_seed_is_no_fresh_word(c):
    crash(c, 1, 2)
    recover(c.directory(1), None, c.random)
    c.wipe(2)
    c.begin_era(1, c.history())
    old = c.copy_disk(1)
    await c.settle()
    await wipe_the_first_two(c, 3, 4, 5)
    await start(c, 2, 3)
    await asyncio.sleep(3)
    crash(c, 3)
    c.put_disk(1, old)
    await c.start(1)
    assert await put_to_the_test(c, 1) == [None, None]


@scenario(voters=2)
async def test_a_node_that_is_reached_as_it_follows_a_founder_gives_no_promise(c):
    await wipe_the_first_two(c, 3, 4, 5)
    paused = []

    def pause(me, to, message):
        if isinstance(message, FollowerInfo) and me.id == 1 and not paused:
            paused.append(c.pause(2, 0.9))

    c.before(PeerLinks, "send", pause)
    cut(c, 2, 3)
    await start(c, 1, 2)
    await c.until(lambda: paused)
    await c.start(3)
    assert await put_to_the_test(c, 1) == [None, None]
    c.wipe(2)


@scenario(voters=1)
async def test_a_member_that_is_still_in_its_first_sync_bars_a_founding(c):
    await grow(c, 2, 3)
    with dropping(AckEpoch):
        await c[1].add_observer(4, await c.add(4))
        await c.until(lambda: c.identity(4).cluster)
        crash(c, 1, 2, 3)
    c.wipe(1)
    c.lists[1] = [1]
    with beyond_loopback():
        await c.start(1)
    await asyncio.sleep(3)
    crash(c, 4)
    assert await put_to_the_test(c, 1) == [None, None]


@scenario(voters=2)
async def test_a_founder_whose_seed_is_wiped_does_not_found_an_empty_cluster(c):
    crash(c, 1, 2)
    recover(c.directory(1), None, c.random)
    c.wipe(2)
    c.begin_era(1, c.history())
    with dropping(AckEpoch):
        await start(c, 1, 2)
        await c.until(lambda: c.identity(2).cluster)
        crash(c, 1)
    kept = c.copy_disk(1)
    c.wipe(1)
    await c.start(1)
    assert await put_to_the_test(c, 2) == [None, None] and c.reached["failed founding"]
    c.put_disk(1, kept)
    recover(c.directory(1), None, c.random)
    c.begin_era(1, c.history())


@scenario(leader=None)
async def test_a_blank_founder_that_a_damaged_one_has_reached_says_what_it_needs(c):
    with dropping(LeaderInfo, bound_for=1):
        await start_over(c, 1, 2, 3)
        await c.until(lambda: c.identity(2).cluster)
        crash(c, 1, 2, 3)
    c.rotten.add(2)
    c.disk(2).change_entries(dict.fromkeys(n for n in c.disk(2).entries if n.startswith("log-")))
    await start(c, 1, 2)
    await c.until(lambda: c.identity(1).reached_by)  # for all it knows, node 2 had writes
    crash(c, 2)
    c.wipe(2)
    await start(c, 2, 3)
    assert await stays_leaderless(c)
    assert "run `zabfast init DIR` here" in c[1].status().problem
    vouch_for(c.directory(1))
    await c.write(2)
