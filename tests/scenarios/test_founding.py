"""How a cluster begins, and how it does not."""

import asyncio
from ipaddress import IPv4Address

import pytest
from support.checked import foreigner_as, twin_of
from support.schedules import (
    crash,
    cut,
    dropping,
    grow,
    scenario,
    start,
    start_over,
    stays_leaderless,
    undisturbed,
)

from zabfast import Stopped
from zabfast._admin.seed import vouch_for
from zabfast._protocol.messages import NewLeader
from zabfast._storage import initialize
from zabfast._storage.recovery import blank_state
from zabfast._storage.state import create_state
from zabfast.testing._process import address_of


@scenario(leader=None)
async def test_founding_waits_for_every_listed_voter_and_says_so(c):
    await start_over(c, 1, 2)
    assert await stays_leaderless(c)
    assert "(3: connection refused)" in c[1].status().problem
    assert "`zabfast init DIR`" in c[1].status().problem
    await c.start(3)
    await c.write(1)
    crash(c, 1)
    await c.write(2)  # so the cluster survives the loss of a voter from its first write on


@scenario
async def test_two_wiped_nodes_found_nothing_while_the_survivor_is_down(c):
    crash(c, 1)
    disks = {id: c.copy_disk(id) for id in (2, 3)}
    c.wipe(2)
    c.wipe(3)
    await start(c, 2, 3)
    assert await stays_leaderless(c)
    for id, disk in disks.items():
        c.put_disk(id, disk)


@pytest.mark.parametrize("vouched", [(1,), (1, 2)])
@scenario(leader=None)
async def test_a_majority_founds_only_if_each_of_it_has_an_operators_word(c, vouched):
    await start_over(c, 1, 2)
    for id in vouched:
        vouch_for(c.directory(id))
    if len(vouched) == 1:
        assert await stays_leaderless(c)
        return
    await c.write(1)
    assert not any(initialize.NAME in c.disk(id).durable_entries for id in vouched)
    await c.start(3)
    await c.until(lambda: c[3].status().votes)
    crash(c, 1)
    await c.write(3)


@scenario(leader=None)
async def test_a_copy_of_the_operators_word_means_nothing_in_another_directory(c):
    await start_over(c, 1, 2)
    crash(c, 2)
    vouch_for(c.directory(1))
    c.disk(2).change_entries({initialize.NAME: c.disk(1).entries[initialize.NAME]})
    await c.start(2)
    assert await stays_leaderless(c)


@pytest.mark.parametrize("id", [1, 3])
@pytest.mark.parametrize("step", range(0, 36, 2))
@pytest.mark.parametrize("wiped", [False, True])
@scenario(leader=None, seeds=1)
async def test_founders_get_over_a_power_cut_or_a_wipe_at_any_step(c, id, step, wiped):
    await start_over(c, 1, 2, 3)
    c.disk(id).set_trap(step, lambda: c.cut_power(id))
    await asyncio.sleep(0.1)
    c.disk(id).set_trap(0, None)
    c.cut_power(id)
    if wiped:
        c.wipe(id)
    await c.start(id)
    await c.write(2, timeout=10)


@scenario(leader=None)
async def test_founders_with_different_voters_found_nothing(c):
    c.lists[3] = [1, 3, 4]
    await start_over(c, 1, 2, 3)
    assert await stays_leaderless(c)
    assert "its voters are [1, 3, 4], which differ" in c[1].status().problem
    del c.lists[3]
    crash(c, 3)
    await c.start(3)
    await c.write(2)


@scenario(leader=None, seeds=8)
async def test_twins_that_are_both_blank_found_one_cluster_at_most(c):
    """Node 3 draws the pins and is cut off. Its twin then tries with the same two others."""
    await start_over(c, 1, 2, 3)
    await c.until(lambda: c.reached["founding"])
    await asyncio.sleep(c.random.random() * 0.006)
    c.partition([3])
    c.network.reset(3)
    await c.start_twin(3)
    await asyncio.sleep(c.random.random() * 0.03)
    c.partition([1, 3], [2, twin_of(3)])
    c.network.reset(1)
    await asyncio.sleep(5)
    assert len({c.identity(host).cluster for host in c.running if c[host].status().leader}) <= 1
    c.kill(twin_of(3))


@scenario(leader=None)
async def test_rival_foundings_start_over(c):
    """All have the operator's word. Node 2 draws pins, but the others found without it."""
    await start_over(c)
    cut(c, 3, 1, 2)
    await start(c, 1, 2, 3)
    for id in (1, 2, 3):
        vouch_for(c.directory(id))
    c.on("founding", lambda id, _: id == 2 and (c.partition([2]), c.network.reset(2)))
    await c.write(1)
    c.heal()
    await c.until(lambda: c[2].status().leader and c[2].status().votes)
    assert c.reached["failed founding"] == 1


@scenario(voters=1, secret="shared")
async def test_a_wiped_node_whose_config_lists_only_itself_waits_to_be_dialled(c):
    await grow(c, 2, 3)
    c.network.subnet = IPv4Address("10.0.0.0")  # beyond loopback, as far as the nodes can tell
    c.wipe(1)
    await asyncio.sleep(5)
    c.lists[1] = [1]
    await c.start(1)
    await c.until(lambda: c[1].status().votes)
    assert not c.reached["founding"]


@scenario(voters=1)
async def test_a_lone_founder_halts_for_good_when_another_cluster_names_it(c):
    await grow(c, 2, 3)
    c.wipe(1)
    c.partition([1])
    c.lists[1] = [1]
    c.ignored.add(1)
    await (await c.start(1)).sync()
    c.heal()
    with pytest.raises(Stopped, match="another cluster has it as a member"):
        await c[1].wait_stopped()
    with pytest.raises(Stopped, match="zabfast recover"):
        await c.start(1)
    c.wipe(1)
    del c.lists[1]
    await c.start(1)
    c.ignored.clear()


@scenario(leader=None)
async def test_copies_of_one_initialized_directory_are_different_replicas(c):
    """As when `zabfast init` is run in the image from which every machine is made."""
    await start_over(c)
    create_state(c.directory(1), blank_state(None, c.random))
    vouch_for(c.directory(1))
    c.put_disk(2, c.copy_disk(1))
    await start(c, 1, 2)
    await c.write(1)
    assert c.identity(1).directory != c.identity(2).directory
    await c.start(3)


@scenario(leader=None)
async def test_a_first_start_does_not_make_up_an_operator_s_word(c):
    await start_over(c)
    for id in 1, 2:
        create_state(c.directory(id), blank_state(None, c.random))
    await start(c, 1, 2)
    assert await stays_leaderless(c)
    await c.start(3)


async def found_without_syncing_1(c):
    """Node 1 loses power between its promise and its currentEpoch. The others finish."""
    await start_over(c)
    with dropping(NewLeader):
        await start(c, 1, 2, 3)
        await c.until(lambda: any(c.identity(id).current_epoch for id in (2, 3)))
        c.cut_power(1)
    c.network.reset(2)
    await c.write(2, timeout=20)
    assert c.identity(1).cluster and not c.identity(1).current_epoch


@scenario(leader=None)
async def test_a_founder_that_never_synced_does_not_start_over_once_two_disks_are_lost(c):
    await found_without_syncing_1(c)
    disks = {id: c.copy_disk(id) for id in (2, 3)}
    c.wipe(2)
    c.wipe(3)
    await start(c, 1, 2, 3)
    assert await stays_leaderless(c) and not c.reached["failed founding"]
    for id, disk in disks.items():
        c.put_disk(id, disk)


@scenario(leader=None)
async def test_a_founder_that_never_synced_keeps_its_seat_in_a_cluster_that_has_grown(c):
    await found_without_syncing_1(c)
    for id in 4, 5:
        await c[2].add_observer(id, await c.add(id))
        await c[2].promote(id)
        await c[id].sync()
    await c[4].sync()
    crash(c, 4, 5)
    c.wipe(2)
    c.wipe(3)
    await start(c, 1, 2, 3)
    await asyncio.sleep(3)
    await start(c, 4, 5)
    await c.write(4, timeout=60)


@scenario(leader=None)
async def test_a_foreigner_does_not_cost_a_founder_that_never_synced_its_vote(c):
    await found_without_syncing_1(c)
    crash(c, 3)
    stray = foreigner_as(9)
    c.lists[stray] = [9]
    await (await c.start(stray)).add_observer(1, address_of(1))
    cut(c, 1, 2)
    await c.start(1)
    await c.until(lambda: "another cluster" in (c[stray].status().peers[1].problem or ""))
    crash(c, stray)
    c.heal()
    await c.write(2, timeout=60)


@scenario(voters=1, observers=2)
async def test_a_lone_founder_that_has_promoted_its_observers_is_no_usurper(c):
    for id in 2, 3:
        await c[1].promote(id)
    stray = foreigner_as(9)
    c.lists[stray] = [9]
    with undisturbed(c, 1, 2, 3):
        await (await c.start(stray)).add_observer(1, address_of(1))
        await c.until(lambda: "another cluster" in (c[stray].status().peers[1].problem or ""))
        await c.write(1)
    crash(c, stray)
