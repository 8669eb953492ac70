"""Two processes with one id, wrong addresses, and nodes of other clusters."""

import asyncio

import pytest
from support.checked import foreigner_as, twin_of
from support.schedules import (
    attempt,
    copy_2_in_mid_sync,
    crash,
    cut,
    require_exposed,
    scenario,
    start,
    undisturbed,
)

from zabfast import OutcomeUnknown, Stopped
from zabfast._admin import seed
from zabfast._driver.links import PeerLinks
from zabfast._identity import Fault


@pytest.mark.parametrize("id", [1, 3])
@scenario
async def test_a_blank_twin_is_refused_while_the_first_lives(c, id):
    with undisturbed(c, 1, 2, 3):
        twin = await c.start_twin(id)
        await asyncio.sleep(5)
        await c.write(id)
    assert f"another process is running as node {id}" in twin.status().problem
    assert twin.status().logged == 0
    c.kill(twin_of(id))


@scenario
async def test_blank_nodes_do_not_found_with_the_blank_twin_of_the_last_survivor(c):
    await c.write(2)
    c.kill(1)
    c.kill(2)
    c.wipe(3)
    await c.start(3)
    await c.start_twin(2)
    await asyncio.sleep(1)
    await c.start(2)
    await asyncio.sleep(2)
    kept = c.disk(1)
    c.wipe(1)
    c.block(1, 2)  # so only node 3 can tell
    c.block(2, 1)
    await c.start(1)
    await asyncio.sleep(10)
    assert not any(c.identity(host).cluster for host in (1, 3, twin_of(2)))
    c.kill(twin_of(2))
    c.put_disk(1, kept)


@pytest.mark.parametrize("id", [1, 3])
@scenario
async def test_a_clone_halts_and_the_original_keeps_its_vote(c, id):
    with undisturbed(c, 1, 2, 3):
        clone = await c.start_twin(id, c.copy_disk(id))
        with pytest.raises(Stopped, match="running on a copy of its directory"):
            await clone.wait_stopped()
        await asyncio.sleep(3)
    crash(c, id)
    await c.settle()
    assert not c.reached["old copy"]


@scenario
async def test_a_clone_is_known_by_the_directory_id_that_the_original_has_now(c):
    await asyncio.sleep(1)
    old = c.copy_disk(3)
    await c.write(3)
    await asyncio.sleep(1)
    c.put_disk(3, old)
    await c.settle()  # by which it takes a new id, on links that it keeps
    clone = await c.start_twin(3, c.copy_disk(3))
    with pytest.raises(Stopped, match="running on a copy of its directory"):
        await asyncio.wait_for(clone.wait_stopped(), 5)


@scenario
async def test_a_node_that_is_back_after_a_power_cut_is_no_twin(c):
    c.cut_power(3)  # so its peers still hold links to it
    await c.start(3)
    await c[3].sync(2)
    assert c[3].status().votes


@scenario
async def test_a_twin_that_takes_the_seat_leaves_the_first_no_vote(c):
    c.partition([3])
    await asyncio.sleep(2)
    twin = await c.start_twin(3)
    await c.until(lambda: twin.status().votes)
    c.partition([1, 3], [2, twin_of(3)])
    c.network.reset(1)
    left, right = await asyncio.gather(attempt(c.write(1, timeout=5)), attempt(c.write(2)))
    assert left is None and right
    c.kill(twin_of(3))
    await c.settle()
    assert c.reached["renewal"] == 1


@scenario(seeds=6, seconds=60)
async def test_twins_that_take_turns_apply_each_write_once_and_in_order(c):
    """Each closes the other's session, while that has frames under way."""
    await c.start_twin(3)
    for cut_off in (3, twin_of(3)) * 3:
        c.partition([cut_off])
        c.network.reset(cut_off)
        for _ in range(5):
            c.write(3)
            c.write(twin_of(3))
            await asyncio.sleep(c.random.random() * 0.3)
    c.write(3)
    c.kill(twin_of(3))
    c.heal()
    await c.write(3)


@scenario
async def test_a_frame_of_a_session_that_a_twin_has_closed_is_dropped(c):
    """A node whose machine lags sends such a frame again, before it has seen it applied."""
    [first] = [frame for frame in c.history() if frame.origin == 3]
    c.partition([3])
    await c.start_twin(3)
    await c.write(twin_of(3))
    logged = c[1].status().logged
    c.inject(1, "on_frame", 3, first)
    assert c[1].status().logged == logged
    c.kill(twin_of(3))


@scenario(snapshot_bytes=1024)
async def test_a_write_whose_session_ended_inside_a_snapshot_has_an_unknown_outcome(c):
    c.partition([3])
    write = c.write(3)
    await asyncio.sleep(2)
    await c.start_twin(3)
    for _ in range(30):
        await c.write(twin_of(3), size=300)
    c.kill(twin_of(3))
    c.heal()
    with pytest.raises(OutcomeUnknown, match="another process took over"):
        await write
    await c.write(3)


@scenario
async def test_a_stale_address_breaks_no_live_link(c):
    await c[1].transfer_leadership(2)
    crash(c, 1)
    c.network.misroutes[1] = 2
    with undisturbed(c, 2, 3):
        await asyncio.sleep(8)
    assert "node-1:1 is node 2" in c[3].status().peers[1].problem
    c.network.misroutes.clear()


@scenario
async def test_a_node_of_another_cluster_neither_joins_nor_disturbs(c):
    host = foreigner_as(1)
    c.put_disk(host, c.copy_disk(1))
    seed.recover(c.directory(host), None, c.random)
    crash(c, 3)
    with undisturbed(c, 1, 2):
        foreigner = await c.start(host)
        for _ in range(20):
            await c.write(2, timeout=0.1)
            await asyncio.sleep(0.3)
    assert "2: it belongs to another cluster" in foreigner.status().problem
    c.kill(host)


@scenario
async def test_an_old_copy_that_holds_the_link_does_not_cost_the_original_its_vote(c):
    old = c.copy_disk(3)
    await c.write(1)
    await asyncio.sleep(1)
    crash(c, 1, 3)
    await c.start_twin(3, old)
    await c.until(lambda: c.reached["old copy"])
    await asyncio.sleep(1)
    await c.start(3)
    await asyncio.sleep(3)
    assert c.identity(3).fault is not Fault.OUTDATED
    c.kill(twin_of(3))
    await c.write(2, timeout=10)


async def require_a_lost_vote(c):
    """Then node 2 starts blank, as its seat may be with either."""
    assert any(c.identity(host).fault is Fault.OUTDATED for host in (2, twin_of(2)))
    crash(c, twin_of(2), 2)
    c.wipe(2)
    c.heal()
    await c.start(2)


@pytest.mark.parametrize("each_gets_a_peer", [False, True])
@scenario(seeds=12)
async def test_clones_that_start_together_do_not_both_vote(c, each_gets_a_peer):
    await asyncio.sleep(1)
    crash(c, 2)
    cut(c, 1, 3)
    await asyncio.sleep(3)
    copy, on_halt = c.copy_disk(2), c._on_halt
    # Nothing tells which of the two is the copy, so either may halt.
    c._on_halt = lambda host, error: on_halt(twin_of(2) if host == 2 else host, error)
    c.pause(3, 0.03 * each_gets_a_peer)
    await c.start(2)
    if each_gets_a_peer:
        await c.until(lambda: 2 in c.context(1).heard)
        c.pause(2, 0.08)
    await c.start_twin(2, copy)
    await asyncio.sleep(0.5)
    await asyncio.gather(*(attempt(c.write(id, timeout=5)) for id in (1, 3)))
    await require_a_lost_vote(c)


@scenario
async def test_a_clone_that_gets_a_link_first_does_not_vote_beside_its_original(c):
    await asyncio.sleep(1)
    twin = twin_of(2)
    cut(c, 1, 3, twin)
    c.pause(2, 0.1)
    c.network.reset(2, 3)
    await c.start_twin(2, c.copy_disk(2))
    await c.until(lambda: 2 in c.context(3).heard)
    await c.write(1)
    await asyncio.sleep(1.5)
    await attempt(c.read(3, 5))
    assert c.identity(2).fault is None
    await require_a_lost_vote(c)


@pytest.mark.parametrize("copy_is_first", [False, True])
@scenario
async def test_an_old_copy_does_not_oust_an_original_whose_log_goes_further(c, copy_is_first):
    """Node 3 meets both, and only the original holds the write."""
    await asyncio.sleep(1)
    twin, old = twin_of(2), c.copy_disk(2)
    crash(c, 3, 2)
    await c.start(2)
    written = await c.write(1)
    crash(c, 1, 2)
    cut(c, 1, 2, 3, twin)  # its machine is off, so clearance takes a timeout
    await c.start(3)
    await (c.start_twin(2, old) if copy_is_first else c.start(2))
    await c.until(lambda: 2 in c.context(3).heard)
    await (c.start(2) if copy_is_first else c.start_twin(2, old))
    await asyncio.sleep(3)
    assert await c.read(3, 5) >= written
    assert c.identity(2).fault is None
    c.kill(twin)
    c.heal()
    await start(c, 1)


@scenario
async def test_an_old_copy_does_not_halt_an_original_that_is_serving(c):
    await asyncio.sleep(1)
    twin, old = twin_of(2), c.copy_disk(2)
    crash(c, 3, 2)
    await c.start(2)
    await c.write(2)
    await asyncio.sleep(3)
    cut(c, twin, 1)
    c.pause(2, 0.2)
    await c.start(3)
    await c.start_twin(2, old)
    await asyncio.sleep(0.7)
    c.kill(twin)
    assert c.identity(2).fault is None
    c.heal()


@pytest.mark.parametrize("with_copy", [False, True])
@scenario
async def test_a_copy_with_an_equal_log_does_not_oust_an_original_of_a_later_epoch(c, with_copy):
    """Node 3 meets both. Only the original has the currentEpoch that committed the write."""
    twin = twin_of(2)
    old, entry = await copy_2_in_mid_sync(c)
    crash(c, 2)
    await c.start(2)  # so that the copy's next start has the lower count
    crash(c, 1, 2)
    cut(c, 1, 2, 3, twin)  # its machine is off, so clearance takes a timeout
    await start(c, 3, 2)
    await c.until(lambda: 2 in c.context(3).heard)
    assert c.context(3).heard[2].current_epoch > c.identity(3).current_epoch
    on_halt = c._on_halt
    c._on_halt = lambda host, error: on_halt(twin if host == 2 else host, error)
    if with_copy:
        await c.start_twin(2, old)
    await asyncio.sleep(3)
    assert await c.read(3, 5) >= entry
    assert c.identity(2).fault is None
    c.kill(twin)
    c.heal()
    await c.start(1)


@pytest.mark.parametrize("copy_is_down", [False, True])
@scenario(voters=5)
async def test_a_copy_that_was_cleared_loses_its_vote_once_the_original_shows_more(c, copy_is_down):
    """Node 4 knew no better when it met the copy, but does before the copy has a quorum."""
    await asyncio.sleep(1)
    twin, old, on_halt = twin_of(2), c.copy_disk(2), c._on_halt
    c._on_halt = lambda host, error: on_halt(twin if host == 2 else host, error)
    crash(c, 4, 5)
    await c.write(1)
    crash(c, 1, 2, 3)
    await c.start(4)
    await c.start_twin(2, old)
    await c.until(lambda: 2 in c.context(4).witness.sightings and c.context(twin).clearance.cleared)
    await asyncio.sleep(1)
    if copy_is_down:
        crash(c, twin)
    await c.start(2)
    await asyncio.sleep(1)
    crash(c, 2, 4)
    await start(c, 4, 5, *[twin] * copy_is_down)
    await require_exposed(c, 4)
    assert c.identity(twin).fault is Fault.OUTDATED
    c.kill(twin)
    await start(c, 1, 2, 3)


@scenario(observers=1)
async def test_a_late_testimony_from_the_cluster_before_a_recovery_is_ignored(c):
    await asyncio.sleep(1)
    stray, logged = foreigner_as(4), c[1].status().logged
    crash(c, 1, 2, 3, 4)
    c.put_disk(stray, c.copy_disk(4))
    seed.recover(c.directory(1), None, c.random)
    for host in 2, 3, 4:
        c.wipe(host)
    c.begin_era(1, [frame for frame in c.history() if frame.last <= logged])
    c.before(PeerLinks, "on_link_up", lambda me, to: me.id == 4 and c.block(stray, to))
    await start(c, 2, 3)
    c.lists[stray] = [1, 2, 3]
    await c.start(stray)
    await asyncio.sleep(0.1)
    await c.start(1)
    await asyncio.sleep(0.4)
    c.heal()
    await asyncio.sleep(1)
    c.kill(stray)
    await c.write(1, timeout=60)
    assert not c.reached["old copy"]
