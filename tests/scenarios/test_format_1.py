"""A cluster that has been upgraded in part, and so has no pins yet."""

import asyncio
from unittest.mock import patch

import msgspec
import pytest
from support.schedules import attempt, crash, scenario, start, start_over

from zabfast import NotCommitted
from zabfast._identity import Identity
from zabfast._membership import NO_DIRECTORY, Membership
from zabfast._protocol import seats
from zabfast._storage.state import State, create_state, read_state
from zabfast.recipes import Coordination


async def start_at_format_1(c):
    """As the directories of a6f6d81 are once migrated."""
    await start_over(c)
    c._check_durable = lambda frame: None  # it goes by pins
    founders = Membership(c.membership.voters, {})
    for id in c.members:
        identity = Identity(
            node=id, directory=NO_DIRECTORY, cluster=7, founders=founders, format_1_voter=True
        )
        create_state(c.directory(id), State(identity=identity, lineage=0))
    await start(c, *c.members)


def as_before_its_upgrade(c, id):
    """Format 1 stores no directory id, starts or sightings."""
    state = read_state(c.directory(id))
    kept = {"directory": NO_DIRECTORY, "starts": (), "sightings": {}, "introduced": {}}
    identity = Identity(**vars(state.identity) | kept)
    create_state(c.directory(id), msgspec.structs.replace(state, identity=identity))


@scenario(leader=None)
async def test_a_copy_from_before_the_upgrade_is_caught_by_a_witness(c):
    with patch.object(seats, "activate", lambda current, nodes: current):  # an old observer is left
        await start_at_format_1(c)
        await c[1].transfer_leadership(1)
        await c.write(1)
        await c.settle()
        old = c.copy_disk(2)
        await c[1].transfer_leadership(3)
        await c[1].transfer_leadership(1)
        await c.write(1)
        await asyncio.sleep(6)
        c.partition([3])
        written = await c.write(1)
        crash(c, 1, 2)
        c.heal()
        c.put_disk(2, old)
        as_before_its_upgrade(c, 2)
        await c.start(2)
        assert await attempt(c[3].sync(5)) in (None, written)
    await c.start(1)


@scenario(leader=None, machine=Coordination)
async def test_no_session_is_opened_until_every_member_is_upgraded(c):
    with patch.object(seats, "activate", lambda current, nodes: current):
        await start_at_format_1(c)
        await c.settle()
        for caller in (c[1], c[2], await c.client(Coordination)):
            with pytest.raises(NotCommitted, match="sessions need every member to be upgraded"):
                await caller.open_session()
    crash(c, *c.members)
    await start(c, *c.members)
    await c.until(lambda: c.store(1).applied.membership.format > 1)
    assert not (await c[1].open_session()).lost
