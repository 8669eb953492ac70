"""What a node makes of rot, given what it had time to write down before it died."""

import asyncio
from contextlib import suppress

import pytest
from support.schedules import crash, log_alone, scenario, start, stays_leaderless

from zabfast import ConfigError, DataDamaged, Stopped


def rot_last_write(c, id):
    c.rotten.add(id)
    entry = c.writes[-1].entries[0]
    [inode] = [each for each in c.disk(id).entries.values() if entry in each.durable]
    offset = inode.durable.index(entry)

    def flip():
        inode.durable[offset] ^= 1
        inode.evict()

    flip()
    return flip


@scenario
async def test_rot_in_the_last_write_of_an_idle_log_is_no_tear(c):
    await asyncio.sleep(1)
    crash(c, 2)
    rot_last_write(c, 2)
    await c.start(2)
    assert c.reached["damage"] == 1


@scenario(voters=1)
async def test_a_founder_recovers_from_peers_that_its_config_never_listed(c):
    for id in (2, 3):
        await c[1].add_observer(id, await c.add(id))
        await c[1].promote(id)
    await asyncio.sleep(1)
    crash(c, 1)
    rot_last_write(c, 1)
    c.lists[1] = [1]
    await c.start(1)
    await c[1].sync()
    assert c[1].machine.count == len(c.writes)


@scenario(voters=2)
async def test_the_last_voter_refuses_whatever_its_config_lists(c):
    c.lists[1] = [1, 2]
    await c[1].remove(2)
    await asyncio.sleep(1)
    crash(c, 1)
    mend = rot_last_write(c, 1)
    with pytest.raises(DataDamaged, match="No other voter"):
        await c.start(1)
    mend()


@scenario
async def test_two_voters_with_rot_in_different_entries_do_not_elect_the_one_that_lags(c):
    crash(c, 3)
    written = await c.write(1)
    await asyncio.sleep(1)
    crash(c, 1, 2)
    sound = c.copy_disk(1)
    for id, write in ((1, c.writes[0]), (2, c.writes[1])):
        [inode] = [each for each in c.disk(id).entries.values() if write.entries[0] in each.durable]
        c.rot(id, inode, inode.durable.index(write.entries[0]))
    await start(c, 1, 2, 3)
    assert await stays_leaderless(c)
    assert "zabfast recover" in c[3].status().problem
    c.put_disk(1, sound)
    await c.start(1)
    assert await c[3].sync() >= written


@pytest.mark.parametrize("step", range(14))
@scenario(seeds=1)
async def test_a_power_cut_while_damage_is_set_aside_deletes_nothing(c, step):
    await asyncio.sleep(1)
    crash(c, 2)
    rot_last_write(c, 2)
    old, files = (
        c.identity(2).directory,
        [e.durable for n, e in c.disk(2).entries.items() if "log" in n],
    )
    c.disk(2).set_trap(step, lambda: c.cut_power(2))
    with suppress(ConfigError, Stopped):
        await c.start(2)
    c.disk(2).set_trap(0, None)
    c.cut_power(2)
    await c.settle()
    assert c.identity(2).directory != old
    kept = [each.durable for name, each in c.disk(2).entries.items() if name.startswith("damaged-")]
    assert sorted(kept) == sorted(files)


@scenario
async def test_a_segment_of_another_node_is_not_taken_for_ones_own(c):
    crash(c, 2)
    newest = max(name for name in c.disk(2).entries if name.startswith("log"))
    c.disk(2).change_entries({newest: c.copy_disk(3).entries[newest]})
    c.rotten.add(2)
    await c.start(2)
    assert c.reached["damage"] == 1


@pytest.mark.parametrize("first", range(12))
@scenario(voters=1, seeds=1)
async def test_kills_in_two_starts_running_leave_the_state_readable(c, first):
    for second in range(12):
        for step in (first, second):
            c.kill(1)
            c.disk(1).set_trap(step, lambda: c.kill(1))
            with suppress(ConfigError, Stopped):
                await c.start(1)
            c.disk(1).set_trap(0, None)
        c.kill(1)
        await c.start(1)
        await c[1].sync()


@scenario(voters=1, seeds=12)
async def test_a_kill_and_then_a_power_cut_in_the_next_start_leave_the_state_readable(c):
    """The first start leaves copy 0 unsynced, so one sync of the second covers both copies."""
    for first in range(3, 8):
        for second in range(3, 8):
            for step, fault in ((first, c.kill), (second, c.cut_power)):
                c.kill(1)
                c.disk(1).set_trap(step, lambda fault=fault: fault(1))
                with suppress(ConfigError, Stopped):
                    await c.start(1)
                c.disk(1).set_trap(0, None)
            c.kill(1)
            await c.start(1)
            await c[1].sync()


@scenario(snapshot_bytes=1 << 16)
async def test_covered_rot_does_not_bring_back_the_truncated_entry_behind_it(c):
    await c.write(1, size=60_000)
    covered = await c.write(1, size=6000)  # in a new segment, with room for the next
    entry = c.writes[-1].entries[0][:16]
    await c.until(lambda: c.store(1).snapshot_zxid == covered)
    await log_alone(c, 1)
    await c.write(2)
    await c.settle()
    assert c.reached["TRUNC"]
    crash(c, 1)
    [inode] = [each for each in c.disk(1).entries.values() if entry in each.durable]
    c.rot(1, inode, inode.durable.index(entry))
    await c.start(1)
    assert not c.reached["damage"]


@scenario(seconds=10)
async def test_rot_that_no_snapshot_covers_is_not_forgiven(c):
    await c.write(1, size=100)
    entry = c.writes[-1].entries[0]
    await c.write(1)
    await c.settle()
    crash(c, 2)
    await c.start(2)  # so that a sound segment follows the one that rots
    await c.write(2)
    crash(c, 2)
    [inode] = [each for each in c.disk(2).entries.values() if entry in each.durable]
    c.rot(2, inode, inode.durable.index(entry))
    await c.start(2)
    assert c.reached["damage"] == 1
