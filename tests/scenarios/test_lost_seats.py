"""Old copies of a directory that has since been replaced or removed, and false charges of that."""

import asyncio
from unittest.mock import patch

import pytest
from support.checked import twin_of
from support.schedules import (
    attempt,
    crash,
    cut,
    grow,
    require_exposed,
    require_held_back,
    scenario,
    stall_first_greeting,
    start,
)

from zabfast._protocol import seats, witness


async def replace_disk(c, id):
    """And give the others time to see a write on the new one."""
    c.wipe(id)
    await c.start(id)
    await c.until(lambda: c.membership.pins.get(id) == c.identity(id).directory)
    await c.write(id)
    await asyncio.sleep(1)


@pytest.mark.parametrize("witnesses", [(2, 3), (2,)])
@pytest.mark.parametrize("replacements", [0, 1, 3])
@scenario(voters=1)
async def test_an_old_copy_of_a_lone_voter_does_not_lead_after_a_stop(c, replacements, witnesses):
    old = c.copy_disk(1)
    await grow(c, 2, 3)
    with patch.object(seats, "_MAX_DROPPED", 2):  # so that the third takes it off that list
        for _ in range(replacements):
            await replace_disk(c, 1)
    await c.write(1)
    await asyncio.sleep(6)
    crash(c, 1, 2, 3)
    c.put_disk(1, old)
    await start(c, *witnesses, 1)
    await require_exposed(c, 1)


@scenario(voters=1)
async def test_an_old_copy_that_its_successor_keeps_from_every_link_does_not_lead(c):
    old = c.copy_disk(1)
    await grow(c, 2, 3)
    await replace_disk(c, 1)
    await asyncio.sleep(1)
    await c.start_twin(1, old)
    await require_exposed(c, twin_of(1))
    c.kill(twin_of(1))


@scenario(voters=1)
async def test_an_old_copy_of_a_removed_voter_does_not_lead(c):
    old = c.copy_disk(1)
    await grow(c, 2, 3)
    await asyncio.sleep(1)
    await c[2].remove(1)
    await c.write(2)
    await asyncio.sleep(6)
    crash(c, 1, 2, 3)
    c.put_disk(1, old)
    c.lists[1] = [1, 2, 3]
    await start(c, 2, 1)
    await require_exposed(c, 1)


@pytest.mark.parametrize("replaced", [False, True])
@scenario
async def test_two_old_copies_do_not_outvote_their_witness(c, replaced):
    old = {id: c.copy_disk(id) for id in (1, 2)}
    for id in old if replaced else ():
        await replace_disk(c, id)
    await c.write(3)
    await asyncio.sleep(6)
    sound = c.copy_disk(1)
    for id, disk in old.items():
        c.put_disk(id, disk)
    await asyncio.sleep(1)
    await start(c, 1, 2)
    await require_exposed(c, 1)
    crash(c, 1, 2, 3)  # half of the disks are lost, so only an operator can go on from here
    c.put_disk(1, sound)
    await start(c, 1, 3)
    await c[3].sync()


async def replace_3_behind_the_back_of_2(c):
    """Gives a copy of node 3 from before its pin. Node 2 stops, knowing only of that pin."""
    old = c.copy_disk(3)
    await c[1].promote(3)
    await c.settle()
    crash(c, 2)
    await grow(c, 4, 5)
    await replace_disk(c, 3)
    await asyncio.sleep(6)
    return old


@scenario(voters=2, observers=1)
async def test_a_copy_from_before_its_pin_does_not_elect_a_node_that_missed_its_drop(c):
    old = await replace_3_behind_the_back_of_2(c)
    crash(c, 1, 3, 4, 5)
    c.put_disk(3, old)
    await start(c, 1, 2, 3)
    await require_held_back(c, 2)


@scenario(voters=2, observers=1)
async def test_a_copy_from_before_its_pin_elects_nobody_after_its_id_is_removed(c):
    old = await replace_3_behind_the_back_of_2(c)
    await c[1].remove(3)
    await c.write(1)
    await asyncio.sleep(6)
    crash(c, 1, 3, 4, 5)
    c.put_disk(3, old)
    c.lists[3] = [1, 2, 3]
    await start(c, 1, 3)
    await asyncio.sleep(2)
    assert 1 in c.context(3).heard
    await c.start(2)
    await require_held_back(c, 2)


@scenario(voters=2, observers=1)
async def test_a_copy_elects_nobody_while_its_successor_holds_the_links(c):
    old = await replace_3_behind_the_back_of_2(c)
    await c.start_twin(3, old)
    await asyncio.sleep(2)
    assert "another process" in c[twin_of(3)].status().problem
    cut(c, 2, 1, 3, 4, 5)
    await c.start(2)
    await require_held_back(c, 2)
    c.kill(twin_of(3))
    c.heal()


@scenario
async def test_a_witness_that_is_behind_remembers_the_successor_that_it_met(c):
    await asyncio.sleep(6)
    old = c.copy_disk(2)
    crash(c, 3)
    await grow(c, 4, 5)
    await replace_disk(c, 2)
    crash(c, 1, 4, 5)
    await c.start(3)
    await asyncio.sleep(10)
    assert c.context(3).heard[2].durable.applied >= c.acknowledged
    c.put_disk(2, old)
    await c.start(2)
    await require_exposed(c, 3)
    await start(c, 1, 4, 5)


@pytest.mark.parametrize("meets_successor", [False, True])
@scenario(voters=2, observers=1)
async def test_meeting_a_successor_does_not_hide_a_copy_from_before_its_pin(c, meets_successor):
    old = c.copy_disk(3)
    await c[1].promote(3)
    await c.write(1)
    await asyncio.sleep(6)
    crash(c, 2)
    await grow(c, 4, 5)
    await replace_disk(c, 3)
    crash(c, 1, 4, 5)
    if meets_successor:
        await c.start(2)
        await asyncio.sleep(6)
        assert c.context(2).witness.sightings[3].applied >= c.acknowledged
        crash(c, 2)
    c.put_disk(3, old)
    await start(c, 2, 3)
    await (require_held_back if meets_successor else require_exposed)(c, 2)
    await start(c, 1, 4, 5)


@scenario(voters=1)
async def test_a_witness_that_has_applied_a_removal_holds_back_a_copy_that_it_never_met(c):
    old = c.copy_disk(1)
    await grow(c, 2, 3)
    await c[2].remove(1)
    crash(c, 1)
    await c[2].add_observer(4, await c.add(4))
    await c[2].promote(4)
    await c.write(4)
    await asyncio.sleep(6)
    crash(c, 2, 3)
    c.put_disk(1, old)
    assert c.identity(1).directory in c.store(4).applied.membership.dropped
    c.lists[1] = [1, 2, 3, 4]
    await c.start(1)
    await require_held_back(c, 1)
    crash(c, 1)
    await start(c, 2, 3)


@pytest.mark.parametrize("restarts", [False, True])
@scenario(voters=2, observers=1)
async def test_a_witness_whose_log_ends_at_the_pin_holds_back_a_copy_from_before_it(c, restarts):
    old = c.copy_disk(3)
    await c[1].promote(3)
    await asyncio.sleep(6)
    if restarts:
        crash(c, 2)
    c.partition([2])
    await grow(c, 4, 5)
    await replace_disk(c, 3)
    crash(c, 1, 4, 5)
    c.heal()
    await start(c, *[2] * restarts)
    await asyncio.sleep(6)
    assert c.context(2).witness.sightings[3].applied >= c.acknowledged
    c.put_disk(3, old)
    await c.start(3)
    await require_held_back(c, 2)
    await start(c, 1, 4, 5)


@pytest.mark.parametrize("relinks", [True, False])
@scenario(voters=3, observers=1)
async def test_a_witness_tells_of_a_commit_that_it_learns_while_linked(c, relinks):
    await asyncio.sleep(1)
    crash(c, 2, 4)
    old = c.copy_disk(3)
    await grow(c, 5, 6)
    await replace_disk(c, 3)
    c.put_disk(3, old)
    c.partition([3, 4])
    await start(c, 3, 4)
    await c.until(lambda: 4 in c.context(3).heard)
    c.heal()
    cut(c, 3, 1, 5, 6)
    cut(c, 2, 1, 4, 5, 6)
    await c[4].sync()
    if relinks:
        c.network.reset(3)
    await asyncio.sleep(10)
    assert 4 in c.context(3).heard
    assert c.identity(3).directory in c.store(4).applied.membership.dropped
    await c.start(2)
    await require_held_back(c, 2)
    c.heal()


@scenario(voters=5)
async def test_a_drop_that_never_commits_costs_a_voter_nothing(c):
    crash(c, 5)
    c.partition([1])
    await attempt(c[1].remove(5, timeout=0.1))
    assert c.identity(5).directory in c.store(1).tail.membership.dropped
    c.partition([1, 5])
    await c.start(5)
    await asyncio.sleep(3)
    c.heal()
    await c.settle()
    assert c[5].status().votes and not c.reached["old copy"]


async def leave_1_with_a_dead_pin(c):
    """Node 1 alone pins node 6, and then meets only its stand-in. Gives 6's first id and disk."""
    c.partition([1])
    await attempt(c[1].promote(6, timeout=0.1))
    directory, first = c.identity(6).directory, c.copy_disk(6)
    assert c.store(1).tail.membership.pins[6] == directory
    crash(c, 1)
    c.heal()
    c.wipe(6)  # as if its volume had not been mounted
    await c.start(6)
    await c[6].sync()
    await c[2].promote(6)
    await c.write(6)
    cut(c, 1, 2, 3, 4, 5)
    await c.start(1)
    await asyncio.sleep(3)
    return directory, first


@pytest.mark.parametrize("logs_its_pin", [True, False])
@scenario(voters=5, observers=1)
async def test_a_pin_that_never_committed_is_no_ground_for_a_charge(c, logs_its_pin):
    directory, first = await leave_1_with_a_dead_pin(c)
    crash(c, 1)
    c.heal()
    c.put_disk(6, first)
    if not logs_its_pin:
        c.on("membership change", lambda _, new: new.pins.get(6) == directory and c.partition([6]))
    await c.start(6)
    await c.until(lambda: c.membership.pins.get(6) == directory)
    await asyncio.sleep(0.5)
    assert (c.store(6).tail.membership.pins.get(6) == directory) == logs_its_pin
    assert not c.reached["old copy"]
    crash(c, 2, 3, 5, 6)
    c.heal()
    await start(c, 6, 1)
    await asyncio.sleep(1)
    await c.start(3)
    written = await attempt(c.write(3, timeout=30))
    assert (bool(written), c.identity(6).fault) == (True, None)
    await start(c, 2, 5)


@pytest.mark.parametrize("slow", [False, True])
@scenario
async def test_a_witness_tells_of_a_successor_that_it_met_during_a_slow_handshake(c, slow):
    await asyncio.sleep(6)
    old, twin = c.copy_disk(2), twin_of(2)
    crash(c, 3)
    await grow(c, 4, 5)
    await replace_disk(c, 2)
    await c.write(2)
    crash(c, 1, 2, 4, 5)
    await c.start(3)

    if slow:
        greeted = stall_first_greeting(c, 3, 2, twin, 0.8)
        await c.start_twin(2, old)
        await c.until(lambda: greeted)
    await c.start(2)
    seen, successor = c.context(3).witness.sightings, c.identity(2).directory
    await c.until(lambda: seen[2].directory == successor)
    await asyncio.sleep(0.3)
    assert seen[2].applied > c.store(3).tail.zxid
    crash(c, 2)
    if not slow:
        await c.start_twin(2, old)
    await require_exposed(c, 3)
    c.kill(twin)
    await start(c, 1, 2, 4, 5)


@pytest.mark.parametrize("slow", [False, True])
@scenario(voters=5, observers=1)
async def test_a_verdict_on_an_outdated_greeting_does_not_charge_a_voter(c, slow):
    directory, first = await leave_1_with_a_dead_pin(c)
    c.put_disk(6, first)
    if slow:
        stall_first_greeting(c, 1, 6, 1, 1.6)
    else:
        cut(c, 1, 6)
    await c.start(6)
    await c.until(lambda: c.membership.pins.get(6) == directory, 5)
    assert not c.reached["old copy"], "charged before its pin"
    await asyncio.sleep(0.1)
    c.heal()
    await asyncio.sleep(3)
    assert not c.reached["old copy"], "charged after its pin"


@scenario
async def test_a_successor_that_was_not_yet_cleared_still_tells_what_is_committed(c):
    await asyncio.sleep(2)
    old = c.copy_disk(2)
    crash(c, 3)
    await grow(c, 4, 5)
    await replace_disk(c, 2)
    await c.write(2)
    crash(c, 1, 2, 4, 5)
    cut(c, 2, 1)  # so that its clearance takes a timeout
    await start(c, 3, 2)
    await asyncio.sleep(0.8)
    c.put_disk(2, old)
    c.heal()
    await c.start(2)
    await require_held_back(c, 3)
    await start(c, 1, 4, 5)


@scenario(seeds=1)
async def test_a_witness_remembers_only_so_many_former_members(c):
    with patch.object(witness, "MAX_FORMER_MEMBERS", 2):
        for id in range(4, 9):
            await grow(c, id)
            await asyncio.sleep(0.3)
            await c[1].remove(id)
        await asyncio.sleep(1)
    assert c.identity(1).sightings.keys() == {2, 3, 7, 8}
