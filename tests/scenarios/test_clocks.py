"""Replicated time follows a majority of the clocks, and always runs at the true rate."""

import asyncio

import pytest
from support.nemesis.hosts import YEAR
from support.schedules import crash, scenario, start

from zabfast.testing._process import EPOCH_SECONDS, MAX_SKEW_SECONDS


async def error(c, id):
    """Of the time that a write gets, beyond what the clocks differ by anyway."""
    await c.write(id)
    off = c[id].machine.time - EPOCH_SECONDS - c.now
    return 0 if -0.1 < off < MAX_SKEW_SECONDS + 0.1 else off


async def stamp(c, id):
    await c.write(id)
    return c[id].machine.time


@pytest.mark.parametrize("jump", [YEAR, -YEAR, -2 * EPOCH_SECONDS])
@pytest.mark.parametrize("id", [1, 2])
@scenario(seeds=1)
async def test_one_wrong_clock_moves_nothing_and_is_reported(c, id, jump):
    c.disk(id).clock_error = jump
    await asyncio.sleep(100)
    assert await error(c, 1) == 0
    own, seen = c[id].status(), c[3].status().peers[id]
    assert own.clock_skew == pytest.approx(jump, abs=3)
    assert seen.clock_skew == pytest.approx(jump, abs=3)
    assert "this host's clock is" in own.problem and own.ready
    assert f"days {'ahead of' if jump > 0 else 'behind'} replicated time" in seen.problem
    c.disk(id).clock_error = 0
    await asyncio.sleep(1)
    assert c[id].status().problem is c[3].status().peers[id].problem is None


@scenario
async def test_a_wrong_clock_does_not_set_the_time_after_a_full_stop(c):
    crash(c, 1, 2, 3)
    c.disk(2).clock_error = YEAR
    await asyncio.sleep(500)
    await start(c, 1, 2)
    assert await error(c, 2) == 0


@scenario
async def test_time_that_began_behind_catches_up_once_a_majority_is_right(c):
    crash(c, 1, 2, 3)
    c.disk(2).clock_error = -YEAR
    await asyncio.sleep(500)
    await start(c, 1, 2)
    assert await error(c, 2) < -400
    await c.start(3)
    await asyncio.sleep(70)
    assert await error(c, 2) == 0


@scenario(voters=1)
async def test_a_short_jump_of_a_lone_voters_clock_leaves_no_trace(c):
    for c.disk(1).clock_error in (YEAR, 0, YEAR, 0):
        await asyncio.sleep(40)
        assert await error(c, 1) == 0


@scenario(voters=1)
async def test_after_a_start_under_a_wrong_clock_time_runs_on(c):
    for c.disk(1).clock_error in (YEAR, 0):
        crash(c, 1)
        await c.start(1)
        before = await stamp(c, 1)
    await asyncio.sleep(10)
    assert await stamp(c, 1) - before == pytest.approx(10, abs=0.05)
    assert "365 days behind replicated time" in c[1].status().problem


@pytest.mark.parametrize("jump", [0, YEAR])
@scenario
async def test_a_change_of_leader_neither_loses_nor_gains_time(c, jump):
    for error in (jump, 0):
        for id in c.members:
            c.disk(id).clock_error = error
        await asyncio.sleep(70)
    before, began = await stamp(c, 2), c.now
    assert before > EPOCH_SECONDS + jump
    await asyncio.sleep(20)
    assert c[3].now() - before == pytest.approx(20, abs=0.05)
    crash(c, 1)
    assert await stamp(c, 2) - before == pytest.approx(c.now - began, abs=0.05)


@scenario
async def test_a_leader_that_has_just_started_takes_the_time_from_a_voter_that_has_it(c):
    c.disk(2).clock_error = -YEAR
    await asyncio.sleep(100)
    crash(c, 1, 3)
    await c.start(3)
    assert await c.leader() == 3
    before = c[2].now()
    assert await stamp(c, 2) == pytest.approx(before, abs=2 * MAX_SKEW_SECONDS)


@scenario(voters=1, seeds=1)
async def test_a_small_lead_over_the_clocks_is_given_back_slowly(c):
    c.disk(1).clock_error = -0.3
    await asyncio.sleep(100)
    assert -0.3 <= c[1].status().clock_skew < -0.1
    await asyncio.sleep(600)
    assert c[1].status().clock_skew == 0
