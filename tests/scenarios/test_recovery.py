"""Schedules that have broken Zab implementations during discovery and synchronisation."""

import asyncio
import errno
import math

import pytest
from support.schedules import (
    Puppet,
    attempt,
    crash,
    dropping,
    log_alone,
    record_messages,
    scenario,
    stays_leaderless,
    undisturbed,
)

from zabfast import Stopped
from zabfast._driver.links import PeerLinks
from zabfast._protocol import messages as m


@scenario
async def test_a_later_epoch_beats_a_longer_log(c):
    lone = await log_alone(c, 1)
    await c[2].sync()
    crash(c, 3)
    await c.start(1)
    await c[1].sync()
    assert await c.leader() == 2
    assert c.reached["TRUNC"] == 1
    assert lone not in c.applied_entries()


@scenario
async def test_truncation_is_exact_and_is_followed_by_the_diff(c):
    shared = c[1].status().logged
    lone = await log_alone(c, 1)
    later = await c.write(2)
    sent = record_messages(c)
    await c.start(1)
    assert await c[1].sync() == later
    assert [each for _, to, each in sent if isinstance(each, m.Trunc | m.Diff)] == [m.Trunc(shared)]
    assert lone not in c.applied_entries()


async def become_candidate(c):
    """Node 1 stands, backed only by a puppet for node 2, and has sent it LEADERINFO."""
    crash(c, 2, 3)
    await c.until(lambda: c.context(1).notification().drained)
    await asyncio.sleep(0.1)
    sent, voter = record_messages(c), Puppet(c, 2, to=1)
    before = c.context(1).notification()
    voter.vote_for_it(logged=before.logged - 1)
    voter.say(m.FollowerInfo(7, before.accepted_epoch))
    await c.until(lambda: any(isinstance(each, m.LeaderInfo) for *_, each in sent))
    return voter, before, sent


@pytest.mark.parametrize("fresh", [True, False])
@scenario
async def test_a_promise_already_given_to_a_rival_makes_no_quorum(c, fresh):
    voter, before, sent = await become_candidate(c)
    voter.say(m.AckEpoch(fresh, before.current_epoch, before.logged))
    await asyncio.sleep(0.1)
    assert any(isinstance(each, m.NewLeader) for *_, each in sent) == fresh
    voter.leave()


@scenario
async def test_a_candidate_elected_on_stale_votes_abdicates(c):
    voter, before, sent = await become_candidate(c)
    candidacy = c.role(1)
    voter.say(m.AckEpoch(True, before.current_epoch, before.logged + 1))
    assert c.role(1) is not candidacy
    assert not any(isinstance(each, m.Trunc | m.Diff) for *_, each in sent)
    voter.leave()


@pytest.mark.parametrize("step", range(32))
@scenario(seeds=2)
async def test_a_power_cut_at_any_step_of_a_sync_loses_nothing(c, step):
    crash(c, 3)
    committed = await c.write(1)
    crash(c, 1)
    c.disk(3).set_trap(0, None)
    await c.start(3)
    c.disk(3).set_trap(step, lambda: c.cut_power(3))
    await asyncio.sleep(0.2)
    c.disk(3).set_trap(0, None)
    c.cut_power(3)
    crash(c, 2)
    await c.start(1)
    await c.start(3)
    assert await c[3].sync() >= committed


@scenario
async def test_an_entry_committed_by_a_sync_survives_a_power_cut(c):
    lone = await log_alone(c, 1)
    crash(c, 2, 3)
    await c.start(1)
    await c.start(2)
    await c.until(lambda: lone in c.applied_entries())
    c.cut_power(1)
    c.cut_power(2)
    await c.start(2)
    await c.start(3)
    await c[3].sync()
    assert c[3].machine.count == len(c.applied_entries())


@scenario
async def test_a_promise_to_a_candidate_that_loses_its_own_counts_for_nobody(c):
    written, epoch = await c.write(1), c[1].status().epoch
    await c.settle()
    await c.until(lambda: c.store(3).idle)
    c.disk(3).stalled_until = c.now + 1000
    crash(c, 1)
    await c.until(lambda: c.identity(2).accepted_epoch > epoch)
    c.cut_power(3)
    assert c.identity(3).accepted_epoch == epoch and not c.reached["established"]
    c.disk(3).stalled_until = 0
    await c.start(3)
    assert await c[3].sync() >= written and c[3].status().epoch > epoch + 1


@scenario
async def test_acks_do_not_count_before_ack_newleader(c):
    crash(c, 3)
    c.disk(2).stalled_until = c.now + 5
    write = c.write(1)
    with dropping(m.AckNewLeader):
        await c.start(3)
        await c.until(lambda: c.store(3).durable == c[1].status().logged)
        await asyncio.sleep(0.5)
        assert c.role(1)._learners[3].acked == c[1].status().logged
        assert not write.done()
    c.network.reset(3)
    await write
    assert c.now < c.disk(2).stalled_until


@scenario
async def test_an_entry_that_commits_around_newleader_is_applied_once(c):
    crash(c, 3)
    c.before(PeerLinks, "send", lambda _, __, sent: isinstance(sent, m.Diff) and c.write(1))
    c.on("NEWLEADER", lambda *_: c.write(1))
    await c.start(3)
    await c[3].sync()
    await c.settle()
    assert c[3].machine.count == len(c.writes) >= 5


@scenario
async def test_a_node_drains_its_disk_before_it_votes(c):
    c.disk(2).stalled_until = c.now + 3
    await c.write(1)
    sent = record_messages(c)
    crash(c, 1)
    await c.leader()
    await c[2].sync()
    assert c.now > c.disk(2).stalled_until
    first_vote = next(each for by, _, each in sent if by == 2 and getattr(each, "drained", False))
    assert first_vote.logged == c.acknowledged


@scenario(snapshot_bytes=1024)
async def test_a_restart_neither_applies_nor_snapshots_an_uncommitted_entry(c):
    for _ in range(10):
        await c.write(1, size=300)
    lone = await log_alone(c, 1)
    c.partition([1])
    await c.start(1)
    await c.write(2)
    assert c[1].stats().snapshots_taken + c[1].stats().snapshots_restored > 0
    await c.settle()
    assert lone not in c.applied_entries()


@pytest.mark.parametrize("cut", ["link", "power"])
@pytest.mark.parametrize("step", range(0, 44, 2))
@scenario(seeds=1, snapshot_bytes=1024)
async def test_a_snapshot_is_installed_wholly_or_not_at_all(c, step, cut):
    old = c[3].status().logged
    crash(c, 3)
    for _ in range(20):
        await c.write(1, size=300)
    await asyncio.sleep(0.1)
    snapshot = c.store(1).snapshot_zxid
    await c.start(3)
    c.write(1)
    c.disk(3).set_trap(step, lambda: c.network.reset(3) if cut == "link" else c.cut_power(3))
    await asyncio.sleep(0.2)
    c.disk(3).set_trap(0, None)
    c.cut_power(3)
    c.partition([3])
    status = (await c.start(3)).status()
    assert status.logged == old or status.applied >= snapshot > old


@scenario
async def test_a_node_that_caught_up_leaves_no_hole_when_it_leads(c):
    crash(c, 3)
    c.disk(2).stalled_until = c.now + 0.2
    c.network.reset(2)
    await asyncio.gather(*(c.write(1, count=2) for _ in range(3)))
    await c[2].sync()
    crash(c, 1)
    await c.start(3)
    await c[3].sync()
    assert await c.leader() == 2
    assert c[3].machine.count == len(c.applied_entries()) == 9


@scenario
async def test_a_wiped_node_cannot_help_to_elect(c):
    crash(c, 3)
    committed = await c.write(1)
    crash(c, 1)
    c.wipe(2)
    await c.start(2)
    await c.start(3)
    assert await stays_leaderless(c)
    assert "disk is new" in c[3].status().problem
    assert "zabfast recover" in c[2].status().problem
    await c.start(1)
    assert await c[2].sync() >= committed
    assert c[2].machine.count == len(c.writes)


@scenario(leader=None)
async def test_a_wiped_node_cannot_found_a_cluster_with_one_that_has_no_entries_yet(c):
    await c.settle()
    await c[1].transfer_leadership(1)
    await c.settle()
    crash(c, 3)
    await c.write(1)
    crash(c, 1)
    c.wipe(2)
    await c.start(2)
    await c.start(3)
    assert await stays_leaderless(c)


@scenario
async def test_a_node_whose_sync_fails_stops_and_rejoins_without_a_hole(c):
    def fail():
        raise OSError(errno.EIO, "Input/output error")

    c.disk(1).set_trap(2, fail)  # the record's two parts, then the sync
    c.write(1)
    with pytest.raises(Stopped, match="Input/output error"):
        await c[1].wait_stopped()
    await c.write(2)
    await c.settle()
    assert c[1].machine.count == len(c.applied_entries()) == 5


@scenario(leader=3)
async def test_a_restarted_follower_rejoins_without_an_election(c):
    await c[1].transfer_leadership(2)  # so that the nodes have been through unlike elections
    crash(c, 1)
    await c[3].transfer_leadership(3)
    epoch = c[3].status().epoch
    await c.start(1)
    await c[1].sync()
    assert (c[1].status().leader, c[1].status().epoch) == (3, epoch)


@scenario
async def test_a_higher_promise_moves_the_cluster_to_a_higher_epoch(c):
    c.partition([3])
    await c.until(lambda: c[3].status().leader is None)
    promised = c[1].status().epoch + 5
    c.context(3).history.promise(promised)
    c.heal()
    await c[3].sync()
    assert c[3].status().epoch > promised


@scenario(leader=3)
async def test_a_node_that_can_send_but_not_receive_blocks_no_election(c):
    c.block(1, 3)
    c.block(2, 3)
    c.write(3)  # which gives it the best vote
    await c.until(lambda: c[1].status().leader == 2)
    await c.write(1)


@scenario
async def test_a_leader_that_dies_in_mid_change_leaves_one_membership(c):
    await c[1].add_observer(4, await c.add(4))
    await c[4].sync()
    c.on("membership change", lambda id, _: id == 1 and c.network.loop.call_soon(c.cut_power, 1))
    await c[2].promote(4)
    assert sorted(c[2].status().voters) == [1, 2, 3, 4]


@scenario
async def test_disks_that_are_slower_than_the_timeout_allows_still_elect(c):
    for id in (2, 3):
        c.process(id).disk_delay = lambda: 0.7
    crash(c, 1)
    await c.write(2, timeout=30)


@scenario(voters=5, seeds=6)
async def test_votes_that_cross_on_the_wire_do_not_keep_an_election_going(c):
    """With a bare majority, each candidate that gives up makes backers waver under the next."""
    crash(c, 4, 5)
    c.network.max_delay = 0.0002
    for _ in range(5):
        for id in (1, 2, 3):
            c.cut_power(id)
        for id in (1, 2, 3):
            await c.start(id)
        await c[1].sync()
        assert sum(c[id].stats().elections for id in (1, 2, 3)) < 20


@scenario
async def test_a_leader_whose_disk_stalls_in_a_hand_over_does_not_name_a_successor_for_ever(c):
    c.disk(1).stalled_until = math.inf
    c.pause(2, 0.7)
    c.write(1)
    await asyncio.sleep(0.01)
    await attempt(c[1].transfer_leadership(2, timeout=2))
    assert await attempt(c.write(3, timeout=30))
    c.disk(1).stalled_until = 0


@scenario(voters=5)
async def test_a_voter_that_is_first_heard_after_the_timeout_unseats_nobody(c):
    crash(c, 1)
    c.partition([4], [5])
    await c.start(1)
    await c[1].transfer_leadership(1)
    await asyncio.sleep(3)
    with undisturbed(c, 1, 2, 3):
        c.partition([5])
        await asyncio.sleep(3)
