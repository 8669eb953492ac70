"""What a node makes of rot, given what it had time to write down before it died."""

import asyncio

import pytest
from support.schedules import crash, scenario

from zabfast import Config, DataDamaged
from zabfast.testing._process import address_of


def rot_last_write(c, id):
    c.lost_disks.add(id)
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
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(c, "_config", lambda id: Config(1, "node-1", {1: address_of(1)}))
        await c.start(1)
    await c[1].sync()
    assert c[1].machine.count == 1


@scenario(voters=2)
async def test_the_last_voter_refuses_whatever_its_config_lists(c):
    outdated = c[1].config
    await c[1].remove(2)
    await asyncio.sleep(1)
    crash(c, 1)
    mend = rot_last_write(c, 1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(c, "_config", lambda id: outdated)
        with pytest.raises(DataDamaged, match="No other voter"):
            await c.start(1)
    mend()
