"""A commit that a peer has told of is never undone, even by an old copy that nobody has caught."""

import asyncio
from unittest.mock import patch

import pytest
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
