"""A cluster that has been upgraded in part, and so has no pins yet."""

import asyncio
from unittest.mock import patch

import msgspec
import pytest
from support.checked import twin_of
from support.schedules import attempt, crash, cut, require_held_back, scenario, start, start_over

from zabfast import NotCommitted
from zabfast._driver.links import PeerLinks
from zabfast._identity import Identity
from zabfast._membership import NO_DIRECTORY, Membership
from zabfast._protocol import seats, wire1
from zabfast._protocol.messages import Notification
from zabfast._storage.state import State, create_state, read_state
from zabfast.recipes import Coordination


def no_activation():
    return patch.object(seats, "activate", lambda current, nodes: current)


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
    with no_activation():  # an old observer is left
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
    with no_activation():
        await start_at_format_1(c)
        await c.settle()
        for caller in (c[1], c[2], await c.client(Coordination)):
            with pytest.raises(NotCommitted, match="sessions need every member to be upgraded"):
                await caller.open_session()
    crash(c, *c.members)
    await start(c, *c.members)
    await c.until(lambda: c.store(1).applied.membership.format > 1)
    assert not (await c[1].open_session()).lost


async def write_at_format_1(c):
    await start_at_format_1(c)
    await c[1].transfer_leadership(1)
    await c.write(1)
    await asyncio.sleep(1)


@scenario(leader=None, seeds=6)
async def test_clones_from_before_the_upgrade_do_not_both_vote(c):
    with no_activation():
        await write_at_format_1(c)
        crash(c, 1, 2, 3)
        for id in 1, 2, 3:
            as_before_its_upgrade(c, id)
        cut(c, 1, 3)
        await start(c, 1, 3)
        await asyncio.sleep(3)
        twin, copy, on_halt = twin_of(2), c.copy_disk(2), c._on_halt
        c._on_halt = lambda host, error: on_halt(twin if host == 2 else host, error)
        c.pause(3, 0.03)
        await c.start(2)
        await c.until(lambda: 2 in c.context(1).heard)
        c.pause(2, 0.08)
        await c.start_twin(2, copy)
        await asyncio.sleep(0.5)
        await asyncio.gather(*(attempt(c.write(id, timeout=5)) for id in (1, 3)))
        assert any(c.identity(host).fault for host in (2, twin))
        crash(c, twin, 2)
        c.wipe(2)
    c.heal()
    await c.start(2)


@scenario(leader=None)
async def test_a_blank_twin_does_not_cost_a_voter_its_vote(c):
    with no_activation():
        await write_at_format_1(c)
        c.partition([3])
        await asyncio.sleep(2)
        await c.write(1)
        await (await c.start_twin(3)).sync()
        c.network.reset(twin_of(3))
        await asyncio.sleep(1)
        crash(c, twin_of(3))
        c.heal()
        await asyncio.sleep(5)
        crash(c, 1)
        await c.write(2, timeout=30)
    await c.start(1)


@scenario(leader=None)
async def test_what_the_older_release_has_applied_is_known_to_be_committed(c):
    send = PeerLinks.send

    def as_release_0_1(me, to, message):
        is_old = (me.id, to) == (2, 3) and isinstance(message, Notification)
        send(me, to, wire1.downgrade(message) if is_old else message)

    with no_activation():
        await write_at_format_1(c)
        old = c.copy_disk(2)
        with patch.object(PeerLinks, "send", as_release_0_1):
            cut(c, 1, 3)
            await c.write(1)
            await asyncio.sleep(3)
            crash(c, 1, 2)
        c.heal()
        c.put_disk(2, old)
        await c.start(2)
        await require_held_back(c, 3)
    await c.start(1)
