"""Changes of members and of leader, among nodes that lag, die or want different things."""

import asyncio
from itertools import permutations
from unittest.mock import patch

import pytest
from support.checked import Digest
from support.schedules import crash, cut, grow, scenario, start, stays_leaderless

from zabfast import NotCommitted, Role, Stopped


@scenario(observers=1)
async def test_a_write_that_a_departing_node_sends_again_is_applied_once(c):
    c.disk(2).stalled_until = c.disk(3).stalled_until = c.now + 0.8
    c.write(4)
    await asyncio.sleep(0.05)
    removal = asyncio.create_task(c[1].remove(4))
    await asyncio.sleep(0.05)
    c.network.reset(4)
    await removal
    await c.write(1)
    assert c.applied_entries() == [write.entries[0] for write in c.writes]


@scenario
async def test_a_newcomer_that_syncs_before_its_admission_commits_can_be_promoted(c):
    c.disk(2).stalled_until = c.disk(3).stalled_until = c.now + 0.8
    admission = asyncio.create_task(c[1].add_observer(4, await c.add(4)))
    await c[4].sync()
    assert not admission.done()
    await admission
    await c[1].promote(4)
    assert sorted(c[1].status().voters) == [1, 2, 3, 4]


@scenario
async def test_two_nodes_that_each_want_the_other_to_lead_are_both_answered(c):
    elected = c.reached["leader"]
    await asyncio.gather(c[2].transfer_leadership(3, 2), c[3].transfer_leadership(2, 2))
    assert c.reached["leader"] - elected <= 3


@scenario(voters=5)
async def test_two_nodes_that_remove_themselves_do_not_pass_the_lead_to_and_fro(c):
    elected = c.reached["leader"]
    await asyncio.gather(c[1].remove(1, 2), c[2].remove(2, 2))
    assert c.reached["leader"] - elected <= 3
    assert c.voters == [3, 4, 5]


@scenario
async def test_a_removed_node_that_returns_stops_and_disturbs_nobody(c):
    crash(c, 3)
    await c[1].remove(3)
    epoch, c.lists[3] = c[1].status().epoch, [1, 2, 3]
    node = await c.start(3)
    with pytest.raises(Stopped, match="removed from the cluster"):
        await node.wait_stopped()
    assert c[1].status().epoch == epoch
    with pytest.raises(Stopped, match="zabfast members add"):
        await c.start(3)


@scenario(observers=1)
async def test_a_refused_change_says_why_and_changes_nothing(c):
    await c[1].add_observer(5, "node-5:1")
    await c[1].remove(5)
    crash(c, 3, 4)
    await c.until(lambda: c.context(1).heard.keys() == {2})
    before = c[1].status().logged
    for change, arguments, reason in (
        (c[2].remove, (2,), "would leave no quorum: 1 of 2"),
        (c[2].remove, (9,), "not a member"),
        (c[2].promote, (4,), "not in step"),
        (c[2].transfer_leadership, (3,), "not in step"),
        (c[2].transfer_leadership, (4,), "not a voter"),
        (c[2].promote, (5,), "not a member"),
        (c[2].add_observer, (6, "node-1:1"), "another member has the address"),
        (c[2].add_observer, (4, "node-6:1"), "already a member"),
    ):
        with pytest.raises(NotCommitted, match=reason):
            await change(*arguments)
    assert c[1].status().logged == before


@scenario(observers=1)
async def test_a_voter_that_lags_behind_its_own_promotion_helps_to_elect(c):
    await c.until(lambda: c[4].status().leader == 1)
    c.block(1, 4)
    await c[1].promote(4)
    committed = await c.write(1)
    assert 4 in c[4].status().observers
    crash(c, 1)
    assert await c[4].sync() == committed
    assert c[4].status().role is Role.FOLLOWING


@scenario
async def test_a_voter_that_missed_two_changes_makes_no_quorum_of_the_old_voters(c):
    crash(c, 3)
    await grow(c, 4, 5)
    crash(c, 2)
    await c.write(1)
    c.partition([2, 3])
    await c.start(2)
    await c.start(3)
    await asyncio.sleep(3)
    assert c[2].status().leader is c[3].status().leader is None


@scenario(observers=1)
async def test_a_promotion_that_only_two_nodes_logged_is_rolled_back(c):
    await c.until(lambda: c[4].status().leader == 1)
    c.partition([1, 4])
    promotion = asyncio.create_task(c[1].promote(4))
    await c.until(lambda: 4 in c[4].status().voters)
    promotion.cancel()
    await c.write(2)
    await c.settle()
    assert all(sorted(c[id].status().voters) == [1, 2, 3] for id in (1, 2, 3, 4))


@scenario
async def test_a_dead_voter_is_replaced_and_the_newcomer_counts(c):
    crash(c, 3)
    await grow(c, 4)
    await c[1].remove(3)
    crash(c, 1)
    await c.write(4)
    crash(c, 4)
    assert await stays_leaderless(c)


@pytest.mark.parametrize("order", list(permutations((1, 2, 3))))
@scenario(voters=1, seeds=1)
async def test_one_voter_grows_to_three_by_its_list_in_any_order(c, order):
    crash(c, 1)
    for id in order:
        c.lists[id] = [1, 2, 3]
        await c.start(id)
        await asyncio.sleep(2)
    assert all(c[id].status().votes and c[id].machine.count == 1 for id in order)
    assert [c[id].status().problem for id in order] == [None] * 3
    crash(c, 1)
    await c.write(2)


@pytest.mark.parametrize("order", [(4, 5, 1, 2, 3), (1, 2, 3, 4, 5), (3, 5, 2, 4, 1)])
@scenario(seeds=1)
async def test_three_voters_grow_to_five_by_their_list(c, order):
    for id in order:
        c.lists[id] = [1, 2, 3, 4, 5]
        c.kill(id)
        await c.start(id)
        await asyncio.sleep(1)
        await c.write(id if id < 4 else 1)
    assert all(c[id].status().votes for id in order)
    crash(c, 1, 2)
    await c.write(5)


@scenario
async def test_a_removed_id_returns_only_when_it_is_added_and_replays_its_own_removal(c):
    await c[1].remove(3)
    await c.write(1)
    c.wipe(3)
    c.lists[3] = [1, 2, 3]
    await c.start(3)
    await asyncio.sleep(3)
    assert "returns only by `zabfast members add`" in c[3].status().problem
    await c[1].add_observer(3, "node-3:1")
    await c[1].promote(3)
    crash(c, 1)
    await c.write(3)


@scenario
async def test_a_config_that_differs_from_the_membership_is_a_problem(c):
    await grow(c, 4)
    assert "lists voters [1, 2, 3] and observers [], but" in c[2].status().problem
    crash(c, 2)
    await start(c, 2)
    await c[2].sync()
    assert c[2].status().problem is None


@scenario(observers=1)
async def test_a_version_is_activated_once_every_member_can_run_it(c):
    with patch.object(Digest, "machine_version", 2):
        for id in (1, 2, 3, 4):
            assert c[1].status().version == 0
            crash(c, id)
            await c.start(id)
            await c.write(id)
        await c.settle()
        assert [c[id].machine.active_version for id in c.members] == [2] * 4
    crash(c, 4)
    with pytest.raises(Stopped, match="runs version 2 of Digest, and this code has version 0"):
        await c.start(4)
    c.patches.enter_context(patch.object(Digest, "machine_version", 2))


@scenario
async def test_a_newcomer_whose_seat_was_lost_with_the_leader_is_seated_by_the_next(c):
    c.lists = {id: [1, 2, 3, 4] for id in (1, 2, 3, 4)}
    for id in (1, 2, 3):
        crash(c, id)
        await c.start(id)
    await c[1].transfer_leadership(1)
    await c.settle()
    cut(c, 1, 2, 3)
    await c.start(4)
    await c.until(lambda: 4 in c[1].status().vacant)
    await asyncio.sleep(0.1)
    crash(c, 1)
    c.heal()
    await c.write(2)
    await c.start(1)
    await c.until(lambda: c[4].status().votes)
