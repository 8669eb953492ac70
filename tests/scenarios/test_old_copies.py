"""A directory that has gone back in time looks sound to itself. Only a peer can tell it."""

import asyncio

import pytest
from support.checked import twin_of
from support.schedules import (
    attempt,
    beyond_loopback,
    copy_2_in_mid_sync,
    crash,
    cut,
    delaying,
    grow,
    require_exposed,
    scenario,
    stall_first_greeting,
    start,
    stays_leaderless,
)

from zabfast._identity import Fault
from zabfast._protocol.messages import AckEpoch, NewLeader


async def new_epoch(c):
    await c[1].transfer_leadership(3)
    await c[1].transfer_leadership(1)


async def new_start(c):
    crash(c, 2)
    await c.start(2)


async def new_entry(c):
    await c.write(1)


@pytest.mark.parametrize("since", [new_epoch, new_start, new_entry])
@pytest.mark.parametrize("witness_restarts", [False, True])
@scenario
async def test_an_old_copy_does_not_vote_once_a_witness_has_seen_more(c, since, witness_restarts):
    await asyncio.sleep(1)
    old, directory = c.copy_disk(2), c.identity(2).directory
    await since(c)
    await c.settle()
    await asyncio.sleep(6)
    c.partition([3])
    written = await c.write(1)
    crash(c, 1, 2, *[3] * witness_restarts)
    c.heal()
    c.put_disk(2, old)
    await start(c, 2, *[3] * witness_restarts)
    assert await stays_leaderless(c)
    assert "old copy" in c[2].status().problem and "old copy" in c[3].status().problem
    assert (c.identity(2).directory, c.identity(2).fault) == (directory, Fault.OUTDATED)

    await c.start(1)
    await c.until(lambda: c[2].status().votes)
    assert c.identity(2).directory != directory
    assert await c[2].sync() >= written


@scenario(voters=1)
async def test_an_old_copy_of_a_lone_voter_waits_for_those_that_its_config_lists(c):
    old = c.copy_disk(1)
    await grow(c, 2, 3)
    written = await c.write(1)
    await asyncio.sleep(1)
    c.put_disk(1, old)
    c.lists[1], leaders = [1, 2, 3], []
    c.network.delay = lambda: 0.02  # its own disk is quicker than any witness
    c.on("established", lambda host, _: leaders.append(host))
    await c.start(1)
    assert await c[1].sync() >= written and 1 not in leaders


@scenario(voters=5)
async def test_an_old_copy_waits_for_a_slow_witness_before_it_votes(c):
    crash(c, 4, 5)
    old = c.copy_disk(2)
    await c.write(1)
    await asyncio.sleep(1)
    crash(c, 1, 2)
    c.put_disk(2, old)
    c.partition([3])
    c.network.loop.call_later(0.5, c.heal)
    await start(c, 2, 4, 5)
    await asyncio.sleep(0.4)
    assert c.reached["leader"] == 0
    assert await c[4].sync() >= c.acknowledged


@scenario(seeds=1)
async def test_a_node_that_has_restarted_often_since_a_peer_saw_it_is_no_old_copy(c):
    await asyncio.sleep(1)
    crash(c, 3)
    for _ in range(40):
        crash(c, 2)
        await c.start(2)
    await c.settle()
    assert not c.reached["old copy"]


@pytest.mark.parametrize("damaged", [False, True])
@scenario
async def test_a_copy_that_awaited_repair_does_not_back_a_deposed_leader(c, damaged):
    old = c.copy_disk(2)
    if damaged:
        crash(c, 2)
        files = c.disk(2).durable_entries
        c.rot(2, next(files[name] for name in sorted(files) if "log" in name), 10)
        c.partition([2])
        await c.start(2)
        assert c.identity(2).fault is Fault.DAMAGED
        old = c.copy_disk(2)
        c.heal()
        await c.until(lambda: c.membership.pins.get(2) == c.identity(2).directory)
        await c.settle()
    assert await c.leader() == 1
    c.pause(1, 5)
    c.partition([1])
    await asyncio.sleep(3)
    await c.write(3)
    await asyncio.sleep(1)
    c.put_disk(2, old)
    await c.start(2)
    await asyncio.sleep(0.9)
    assert 3 in c.context(2).heard
    c.network.reset(2)
    c.heal()
    cut(c, 1, 3)
    await asyncio.sleep(0.11)
    await require_exposed(c, 1)
    c.heal()


@scenario
async def test_a_witness_that_crashes_soon_after_still_exposes_an_old_copy(c):
    await asyncio.sleep(6)
    old = c.copy_disk(2)
    seen = await c.write(1)
    await c.until(lambda: c.context(3).witness.sightings[2].applied >= seen)
    await asyncio.sleep(1)
    c.partition([3])
    await c.write(1)
    crash(c, 1, 2, 3)
    c.heal()
    c.put_disk(2, old)
    await start(c, 2, 3)
    await require_exposed(c, 3)
    await c.start(1)


@scenario(voters=1)
async def test_an_old_copy_that_lists_only_itself_gives_other_machines_time_to_dial(c):
    old = c.copy_disk(1)
    await grow(c, 2, 3)
    await c.write(1)
    crash(c, 1)
    await asyncio.sleep(10)
    c.put_disk(1, old)
    c.lists[1] = [1]
    with beyond_loopback():
        await c.start(1)
    await require_exposed(c, 1)


@scenario
async def test_a_witness_tells_what_it_has_seen_during_a_slow_handshake(c):
    await asyncio.sleep(1)
    twin = twin_of(2)
    greeted = stall_first_greeting(c, 3, 2, twin, 0.8)
    cut(c, twin, 1)
    await c.start_twin(2, c.copy_disk(2))
    await c.until(lambda: greeted)
    seen = await c.write(1)
    await c.until(lambda: c.context(3).witness.sightings[2].applied >= seen)
    cut(c, 3, 1)
    await c.write(1)
    crash(c, 1, 2)
    await require_exposed(c, 3)
    c.kill(twin)
    c.heal()
    await start(c, 1, 2)


@scenario(voters=1, observers=2)
async def test_an_old_copy_of_a_lone_voter_waits_for_its_observers(c):
    old = c.copy_disk(1)
    for id in 2, 3:
        await c[1].promote(id)
    await c.write(1)
    await asyncio.sleep(1)
    c.put_disk(1, old)
    c.lists[1] = [1]  # its log has both witnesses' addresses
    c.network.delay = lambda: 0.02
    await c.start(1)
    await require_exposed(c, 1)


@scenario
async def test_a_copy_from_the_middle_of_a_sync_is_exposed(c):
    old, entry = await copy_2_in_mid_sync(c)
    cut(c, 1, 3)
    await c.start(3)
    await asyncio.sleep(10)
    assert c.context(3).witness.sightings[2].applied >= c.acknowledged == entry
    crash(c, 1)
    c.put_disk(2, old)
    await c.start(2)
    assert await stays_leaderless(c) and c.reached["old copy"]
    c.heal()
    await c.start(1)


@pytest.mark.parametrize("slow", [False, True])
@scenario
async def test_a_witness_tells_of_a_start_that_it_saw_during_a_slow_handshake(c, slow):
    await asyncio.sleep(1)
    twin, old = twin_of(2), c.copy_disk(2)
    crash(c, 2)
    cut(c, twin, 1)
    if slow:
        greeted = stall_first_greeting(c, 3, 2, twin, 0.8)
        await c.start_twin(2, old)
        await c.until(lambda: greeted)
    await c.start(2)
    latest = c.identity(2).starts[-1]
    await c.until(lambda: c.context(3).witness.sightings[2].start == latest)
    cut(c, 3, 1, 2)
    await c.write(1)
    crash(c, 1, 2)
    c.network.reset(1, 3)
    if not slow:
        await c.start_twin(2, old)
    await require_exposed(c, 3)
    c.kill(twin)
    c.heal()
    await start(c, 1, 2)


async def commit_unheard(c):
    """Node 4 sees node 2 log a write, but never hears that it has committed. Nodes 1 to 3 stop."""
    crash(c, 5)
    cut(c, 1, 4)
    c.block(2, 1)
    c.block(3, 1)
    write = c.write(1)
    await c.until(lambda: c.store(2).durable == c.store(1).tail.zxid > c.store(1).applied.zxid)
    await asyncio.sleep(0.3)
    cut(c, 4, 2, 3)
    c.network.set_blocked(c.network.blocked - {(2, 1), (3, 1)})
    await write
    crash(c, 1, 2, 3)
    c.heal()


@scenario(voters=5)
async def test_a_copy_is_exposed_by_an_entry_that_it_had_logged_and_not_yet_applied(c):
    await asyncio.sleep(1)
    old = c.copy_disk(2)
    await commit_unheard(c)
    c.put_disk(2, old)
    await start(c, 2, 5)
    await require_exposed(c, 4)
    await start(c, 1, 3)


@scenario(voters=5)
async def test_a_witness_exposes_a_copy_that_it_has_no_link_to_through_their_candidate(c):
    await asyncio.sleep(1)
    old = c.copy_disk(2)
    await commit_unheard(c)
    cut(c, 2, 4)
    c.put_disk(2, old)
    await start(c, 2, 5)
    await require_exposed(c, 5)
    await start(c, 1, 3)


@scenario(voters=5)
async def test_a_follower_tells_its_slow_leader_of_a_promise_that_it_has_seen_since(c):
    await asyncio.sleep(2)
    old, first = c.copy_disk(2), c.identity(1).current_epoch
    cut(c, 1, 2, 3, 5)
    cut(c, 4, 3, 5)

    async def slow_down_1():
        for _ in range(4):
            c.pause(1, 0.75)
            await asyncio.sleep(0.76)

    slow = asyncio.ensure_future(slow_down_1())
    with delaying(c, NewLeader, 0.25):
        await c.until(lambda: c.context(4).witness.sightings[2].accepted_epoch > first)
        cut(c, 4, 2)
    await c.write(3)
    c.put_disk(2, old)
    c.network.reset(2)
    cut(c, 2, 3, 5)
    c.network.set_blocked(c.network.blocked - {(1, 2), (2, 1)})
    await c.start(2)
    await require_exposed(c, 1)
    await slow


@scenario
async def test_a_witness_that_saw_an_entry_arrive_in_a_sync_exposes_a_copy(c):
    await asyncio.sleep(2)
    first, before = c.identity(2).current_epoch, c.store(2).tail.zxid
    c.partition([1])
    write = c.write(1)
    crash(c, 3)
    await asyncio.sleep(5)  # node 1 has logged it alone, and stepped down
    with delaying(c, AckEpoch, 0.1), delaying(c, NewLeader, 0.6):
        c.heal()
        cut(c, 1, 3)
        await c.until(lambda: c.identity(2).accepted_epoch > first)
        old = c.copy_disk(2)
        await c.until(lambda: c.store(2).durable > before)
        await c.start(3)
        await c.until(lambda: c.context(3).witness.sightings[2].logged > before)
        cut(c, 2, 3)
        await write
    crash(c, 1, 2)
    c.heal()
    c.put_disk(2, old)
    await c.start(2)
    await require_exposed(c, 3)
    await c.start(1)


@scenario(voters=5)
async def test_a_node_whose_log_was_truncated_since_a_peer_saw_it_is_no_old_copy(c):
    c.partition([1, 2])
    await attempt(c.write(1, timeout=0.5))
    lost = c.context(1).witness.sightings[2].logged
    await asyncio.sleep(3)
    crash(c, 1)
    c.heal()
    await c.until(lambda: c.reached["TRUNC"] and c.store(2).idle)
    assert c.store(2).tail.zxid < lost
    crash(c, 2)
    await start(c, 1, 2)
    await c.settle()
    assert not c.reached["old copy"]


@scenario
async def test_a_copy_from_before_its_directory_joined_is_exposed_by_its_own_pin(c):
    c.wipe(2)
    c.partition([2])
    await c.start(2)
    await asyncio.sleep(0.1)
    old = c.copy_disk(2)
    c.heal()
    cut(c, 2, 3)  # so node 3 is no witness
    await c.until(lambda: c.store(3).tail.membership.pins.get(2) == c.identity(2).directory)
    await c.until(lambda: c.store(3).idle)
    crash(c, 3)
    await c.write(1)
    crash(c, 1, 2)
    c.heal()
    c.put_disk(2, old)
    await start(c, 2, 3)
    await require_exposed(c, 3)
    await c.start(1)
