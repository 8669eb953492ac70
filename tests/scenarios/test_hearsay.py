"""A commit that a peer has told of is never undone, even by an old copy that nobody has caught."""

import asyncio
from unittest.mock import patch

import pytest
from support.checked import twin_of
from support.schedules import (
    attempt,
    crash,
    cut,
    damage_last_write,
    dropping,
    require_held_back,
    scenario,
    start,
)

from zabfast._driver.links import PeerLinks
from zabfast._identity import Fault
from zabfast._protocol.messages import FollowerInfo


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("damaged", [False, True])
@scenario(voters=5)
async def test_nobody_elects_a_log_that_lacks_what_a_peer_calls_committed(c, restarts, damaged):
    crash(c, 4, 5)
    old = c.copy_disk(2)
    await c.write(1)
    await asyncio.sleep(1)
    crash(c, 1, 2, 3)
    if damaged:
        damage_last_write(c, 3)
    await start(c, 3, 4)
    await asyncio.sleep(2)
    crash(c, 3, *[4] * restarts)
    c.put_disk(2, old)
    await start(c, 2, 5, *[4] * restarts)
    await require_held_back(c, 5)
    assert "is committed, and no node here holds it" in c[5].status().problem
    await start(c, 1, 3)


@scenario
async def test_a_copy_learns_from_the_leader_of_a_write_that_no_heartbeat_showed(c):
    await asyncio.sleep(1)
    old = c.copy_disk(2)
    crash(c, 3)
    await c.write(1)
    crash(c, 2)
    await asyncio.sleep(5)
    c.put_disk(2, old)
    with dropping(FollowerInfo):  # so that it hears the leader, and never catches up
        await c.start(2)
        await c.until(lambda: 1 in c.context(2).heard)
        crash(c, 1)
    await c.start(3)
    await require_held_back(c, 3)


@scenario
async def test_a_voter_is_believed_by_a_node_that_alone_has_logged_its_removal(c):
    await asyncio.sleep(1)
    old = c.copy_disk(2)
    c.partition([1])
    await attempt(c[1].remove(3, timeout=0.1))
    crash(c, 1)
    await c.write(2)
    c.heal()
    cut(c, 1, 2)
    await c[2].transfer_leadership(2)
    await c.start(1)
    await asyncio.sleep(3)
    crash(c, 2, 3)
    c.heal()
    c.put_disk(2, old)
    await c.start(2)
    await require_held_back(c, 1)
    await c.start(3)


@scenario
async def test_the_last_holder_of_a_write_keeps_it_from_a_leader_that_a_copy_elected(c):
    """Nobody could stop that election, but this disk is left to recover from."""
    await asyncio.sleep(1)
    crash(c, 3)
    old = c.copy_disk(2)
    written = await c.write(1)
    await asyncio.sleep(2)
    crash(c, 1, 2)
    disks = {id: c.copy_disk(id) for id in (1, 2, 3)}
    with patch.object(c, "_fail"):
        c.put_disk(2, old)
        await start(c, 2, 3)
        await c[3].sync()
        cut(c, 1, 2)
        await c.start(1)
        await asyncio.sleep(3)
        assert c.store(1).tail.zxid >= written and not c.reached["TRUNC"]
    for id, disk in disks.items():
        c.put_disk(id, disk)
    c.begin_era(1, c.history())


@scenario
async def test_an_old_copy_passes_on_the_commit_that_its_witness_told_it(c):
    await asyncio.sleep(2)
    old, again = c.copy_disk(2), c.copy_disk(2)
    c.partition([3])
    await c.write(1)
    await asyncio.sleep(2)
    c.heal()
    cut(c, 1, 3)
    c.put_disk(2, old)
    await c.start(2)
    await c.until(lambda: c.identity(2).fault is Fault.OUTDATED)
    await asyncio.sleep(0.3)
    crash(c, 1)
    c.put_disk(2, again)
    await c.start(2)
    await require_held_back(c, 3)


@scenario(voters=5)
async def test_a_follower_that_hears_of_a_later_epoch_stops_backing_its_leader(c):
    """Nodes 3 and 5 have elected a leader with a clone of node 2."""
    await asyncio.sleep(1)
    twin, first, copy = twin_of(2), c.identity(1).current_epoch, c.copy_disk(2)
    cut(c, 3, 1, 2, 4)
    cut(c, 5, 1, 2)
    cut(c, twin, 1, 4)
    await c.start_twin(2, copy)
    await c.until(lambda: c.context(4).heard[5].current_epoch > first)
    await asyncio.sleep(0.05)
    assert c.role(4).leader != 1 or c.identity(1).accepted_epoch > first
    crash(c, twin, 2)
    c.wipe(2)


@scenario
async def test_a_commit_in_another_cluster_than_the_one_that_was_named_is_ignored(c):
    """A node with no history may leave its cluster between its greeting and its verdict."""
    with patch.object(PeerLinks, "committed", lambda _: (7, 2**60)):
        c.network.reset(1)
        await c.write(2)
    assert all(c.context(id).witness.committed < 2**60 for id in c.members)
