"""A wiped or damaged disk has forgotten its promises, and must never count as if it had not."""

import asyncio
from itertools import permutations
from unittest.mock import patch

import pytest
from support.checked import Digest
from support.schedules import (
    attempt,
    crash,
    cut,
    damage_last_write,
    dropping,
    grow,
    losing_frames,
    scenario,
    start,
    stays_leaderless,
)

import zabfast
from zabfast import DataDamaged
from zabfast._admin import seed
from zabfast._protocol.messages import NewLeader
from zabfast._storage.recovery import blank_state
from zabfast._storage.state import create_state


@scenario(seconds=60)
async def test_a_wiped_voter_is_dropped_and_then_seated_in_two_steps(c):
    old, steps = c.identity(3).directory, []
    c.on("membership change", lambda _, each: steps.append((each.pins.get(3), list(each.vacant))))
    c.wipe(3)
    await c.settle()
    assert steps == [(None, [3]), (c.identity(3).directory, [])]
    assert c.membership.dropped == (old,)
    crash(c, 1)
    await c.write(3)


@scenario(voters=5)
async def test_five_voters_with_one_dead_and_one_wiped_heal_unaided(c):
    crash(c, 5)
    c.wipe(1)
    await c.start(1)
    await c.until(lambda: c[1].status().votes)
    crash(c, 2)
    await c.write(1)


@scenario
async def test_a_later_leader_fills_a_seat_that_was_left_vacant(c):
    c.on("membership change", lambda id, new: new.vacant and c.network.loop.call_soon(c.kill, 3))
    c.wipe(3)
    await c.start(3)
    await c.until(lambda: c[2].status().vacant == (3,))
    await c[1].transfer_leadership(2)
    await c.start(3)
    await c.until(lambda: c[3].status().votes)


@scenario
async def test_an_uncommitted_removal_does_not_let_a_wiped_node_elect(c):
    c.partition([1])
    removal = asyncio.create_task(attempt(c[1].remove(3)))
    await c.until(lambda: 3 not in c[1].status().voters and c.store(1).idle)
    crash(c, 1)
    c.heal()
    await removal
    written = await c.write(2)
    crash(c, 3)
    c.wipe(2)
    await start(c, 1, 2)
    assert await stays_leaderless(c)
    await c.start(3)
    await asyncio.sleep(3)
    assert c[3].status().logged >= written
    await recover(c, 3)  # node 1's log names a majority that node 2's disk was part of


async def recover(c, survivor):
    """What the status tells an operator to do."""
    for host in c.hosts:
        c.kill(host)
    logged = c[survivor].status().logged
    seed.recover(c.directory(survivor), None, c.random)
    for host in set(c.hosts) - {survivor}:
        c.wipe(host)
    c.begin_era(survivor, [frame for frame in c.history() if frame.last <= logged])


@pytest.mark.parametrize("order", list(permutations([1, 2, 3, 4])), ids=str)
@scenario(voters=5, seeds=1)
async def test_a_seed_founds_with_just_enough_vouched_voters_in_any_order(c, order):
    written = await c.write(1)
    await recover(c, 1)
    for id in 2, 3:
        create_state(c.directory(id), blank_state(None, c.random))
        seed.vouch_for(c.directory(id))
    for id in order:
        await c.start(id)
        await asyncio.sleep(1)
    assert await c[2].sync() >= written


@scenario(snapshot_bytes=2048, seeds=5)
async def test_a_sync_that_is_cut_short_does_not_let_a_wiped_node_elect(c):
    crash(c, 3)
    await c[1].remove(3)
    await c[1].add_observer(4, await c.add(4))
    await c.settle()
    await c[1].promote(4)
    crash(c, 2)
    for _ in range(8):
        written = await c.write(1, size=1500)
    c.wipe(1)
    c.on("SNAP", lambda id, _: c.reached["cut"] or (c.reached.update(["cut"]), crash(c, 4)))
    await start(c, 1, 2)
    await c.until(lambda: c.reached["cut"])
    assert await attempt(c[2].sync(5)) in (None, written)
    await c.start(4)
    assert await c[1].sync() >= written


@scenario(voters=5, timeout=30)
async def test_a_promise_that_a_wiped_node_has_forgotten_commits_nothing(c):
    """Node 5 holds node 3's promise, while the old leader would count the new node 3's acks."""
    cut(c, 1, 3, 4, 5)
    cut(c, 2, 3, 4, 5)
    epoch = c[1].status().epoch
    for socket in list(c.network.sockets):  # 3, 4 and 5 see the leader's link break; it does not
        if socket.other.process.id == 1 and socket.process.id in (3, 4, 5):
            socket.reset()
    while c.role(4).leader != 5:
        await asyncio.sleep(0.00002)
    c.block(5, 4)
    await c.until(lambda: c.identity(3).accepted_epoch > epoch)
    c.cut_power(3)
    c.wipe(3)
    apart = {pair for a in (1, 2) for b in (4, 5) for pair in ((a, b), (b, a))}
    c.network.set_blocked({(5, 4), (3, 5), (5, 3)} | apart)
    await c.start(3)
    assert await attempt(c.write(1, timeout=10)) is None


@scenario
async def test_outdated_configs_do_not_let_wiped_nodes_elect_one_that_missed_the_growth(c):
    crash(c, 3)
    await grow(c, 4, 5)
    written = await c.write(1)
    await c[4].sync()
    crash(c, 4, 5)
    c.lists = {id: [1, 2, 3] for id in (1, 2, 3)}
    c.wipe(1)
    c.wipe(2)
    await start(c, 3, 1, 2)
    assert await stays_leaderless(c)
    await start(c, 4, 5)
    assert await c[3].sync() >= written


@pytest.mark.parametrize("frames", [0, 1])
@scenario(voters=1)
async def test_a_wiped_founder_does_not_lead_by_the_membership_that_it_is_replaying(c, frames):
    await grow(c, 2, 3)
    c.wipe(1)
    await c.write(2)
    seen = []

    with losing_frames(1, lambda frame: seen.append(frame) or len(seen) > frames):
        await c.start(1)
        await c.until(lambda: len(seen) > frames)
        c.partition([1])
        c.network.reset(1)
        await asyncio.sleep(3)
    assert sorted(c[1].status().voters) == [1]
    assert c[1].status().leader is None


@scenario(observers=1)
async def test_a_lost_majority_waits_for_an_operator_and_no_old_node_rejoins(c):
    crash(c, 1)
    await c.write(2)
    await c[4].sync()
    crash(c, 4)
    observer = c.copy_disk(4)
    c.wipe(2)
    c.wipe(3)
    await start(c, 1, 2, 3)
    assert await stays_leaderless(c)
    assert all("zabfast recover DIR" in c[id].status().problem for id in (1, 2, 3))

    await recover(c, 1)
    await start(c, 3, 1, 2)
    assert await c.write(2) >> 32 > seed.EPOCH_LEAP
    c.put_disk(4, observer)
    await c.start(4)
    assert await attempt(c[4].sync(3)) is None
    assert "another cluster" in c[4].status().problem
    c.wipe(4)


def test_a_seed_replays_its_history_at_the_version_that_it_began_with():
    @scenario(voters=2, seeds=1)
    async def play(c):
        await recover(c, 1)
        await c.settle()
        assert c[1].machine.crc == c[2].machine.crc

    with patch.object(Digest, "machine_version", 2):
        play()


@scenario
async def test_a_damaged_node_helps_to_elect_nobody_and_then_recovers(c):
    crash(c, 3)
    committed = await c.write(1)
    crash(c, 1, 2)
    c.rotten.add(2)
    c.disk(2).change_entries({"state": None})
    await start(c, 2, 3)
    assert await stays_leaderless(c)
    assert "2: its data was damaged" in c[3].status().problem
    await c.start(1)
    assert await c[2].sync() >= committed
    assert any(name.startswith("damaged-") for name in c.disk(2).entries)


class Counter(zabfast.Replicated):
    count: int = 0

    @zabfast.command
    def add(self) -> None:
        self.count += 1

    @zabfast.query
    def get(self) -> int:
        return self.count


def test_a_blank_node_gives_no_stale_read_before_its_first_sync():
    async def play(c):
        await c[1].call(Counter.add)
        c.wipe(3)
        c.partition([3])
        await c.start(3)
        with pytest.raises(zabfast.OutcomeUnknown, match="no quorum"):
            await c[3].read(Counter.get, stale=True)
        await c.settle()
        c.partition([3])
        assert await c[3].read(Counter.get, stale=True) == 1

    zabfast.testing.Cluster(Counter).run(play)


@scenario(voters=2)
async def test_a_voter_that_has_just_become_the_only_one_refuses_damage(c):
    await c[1].remove(2)
    await c.write(1)
    await c[1].propose(b"so that the write is not the last")
    crash(c, 1, 2)
    sound = c.copy_disk(1)
    damage_last_write(c, 1)
    with pytest.raises(DataDamaged):
        await c.start(1)
    c.put_disk(1, sound)


@scenario(voters=1)
async def test_a_first_founder_that_is_damaged_as_it_rejoins_recovers_from_its_peers(c):
    await grow(c, 2, 3)
    await c[2].transfer_leadership(2)
    c.lists[1] = [1, 2, 3]
    c.wipe(1)
    with losing_frames(1, lambda frame: True), dropping(NewLeader):
        await c.start(1)
        await c.until(lambda: c.store(1).durable_identity.cluster)
        crash(c, 1)
    for name, inode in list(c.disk(1).entries.items()):
        if name.startswith("log"):
            c.rot(1, inode, 10)
    await c.start(1)
    assert await c[1].sync() >= c.acknowledged and c.reached["damage"]
