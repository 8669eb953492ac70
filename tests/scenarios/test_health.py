"""Whenever writes cannot commit, or the next failure would stop them, the status says why."""

import asyncio
import math

import pytest
from support.schedules import attempt, crash, cut, scenario, start, undisturbed

from zabfast import NotCommitted, OutcomeUnknown, Replicated, Stopped, command
from zabfast._protocol.follower import Follower
from zabfast._storage.snapshot import SnapshotReader
from zabfast.errors import OutOfDescriptors
from zabfast.testing import Cluster


def summary(c, id):
    status = c[id].status()
    return status.ready, status.tolerance, status.problem


@pytest.mark.parametrize("voters", [1, 2, 3, 5])
def test_a_whole_cluster_has_no_problem_however_small(voters):
    @scenario(voters=voters, observers=1, seeds=1)
    async def check(c):
        await asyncio.sleep(3)
        for id in c.members:
            assert summary(c, id) == (True, (voters - 1) // 2, None)
            assert all(peer.ready for peer in c[id].status().peers.values())

    check()


@scenario(voters=5)
async def test_the_last_failure_that_can_be_borne_is_a_problem_but_leaves_the_node_ready(c):
    crash(c, 5)
    await asyncio.sleep(1)
    assert summary(c, 2) == (True, 1, None)
    crash(c, 4)
    await asyncio.sleep(1)
    problem = "the next failure would stop writes (4: connection refused, 5: connection refused)"
    assert summary(c, 1) == summary(c, 2) == (True, 0, problem)
    crash(c, 3)
    await asyncio.sleep(1)
    assert summary(c, 2)[:2] == (False, 0)


@scenario
async def test_one_problem_hides_no_other(c):
    crash(c, 3)
    c.disk(2).clock_error = 100
    await asyncio.sleep(1)
    first, second = c[2].status().problem.split("; ")
    assert first.startswith("the next failure") and second.startswith("this host's clock")


@scenario
async def test_followers_that_cannot_reach_each_other_could_not_replace_their_leader(c):
    cut(c, 2, 3)
    await asyncio.sleep(3)
    assert summary(c, 2)[:2] == (True, 0)
    assert c[2].status().problem.startswith("the next failure would stop writes (3: ")


@scenario
async def test_a_node_is_ready_only_once_it_has_caught_up_and_votes(c):
    c.wipe(3)
    for _ in range(20):
        await c.write(1)
    status = (await c.start(3)).status()
    while not status.ready:
        assert status.problem
        status = await c[3].changed()
    assert status.votes and c[3].machine.count == len(c.writes)


@scenario
async def test_a_stalled_follower_shows_on_every_node(c):
    c.disk(3).stalled_until = math.inf
    await c.write(1)
    await asyncio.sleep(2)
    problem = "the next failure would stop writes (3: its disk has stalled)"
    assert summary(c, 1) == summary(c, 2) == (True, 0, problem)
    assert summary(c, 3) == (False, 0, "this node's disk has stalled")
    c.disk(3).stalled_until = 0
    await asyncio.sleep(1)
    assert summary(c, 1) == summary(c, 3) == (True, 1, None)


@pytest.mark.parametrize("seconds", [1.8, 10])
@scenario
async def test_a_write_that_stalled_followers_hold_up_names_them(c, seconds):
    c.disk(2).stalled_until = c.disk(3).stalled_until = c.now + 11
    with pytest.raises(OutcomeUnknown, match="2: its disk has stalled, 3: its disk has stalled"):
        await c.write(1, timeout=seconds)
    assert not any(c[id].status().ready for id in c.members)


@scenario(voters=1)
async def test_a_lone_voter_tells_of_its_own_stall(c):
    c.disk(1).stalled_until = c.now + 5
    with pytest.raises(OutcomeUnknown, match="this node's disk has stalled"):
        await c.write(1, timeout=2)
    assert not c[1].status().ready


class Tally(Replicated):
    count: int = 0

    @command
    def add(self) -> None:
        self.count += 1


def test_closing_on_a_stalled_disk_waits_for_no_snapshot():
    async def check(c):
        await c[1].call(Tally.add)
        c._disks[1].stalled_until = asyncio.get_running_loop().time() + 30
        await attempt(c[1].call(Tally.add, timeout=2))
        await asyncio.wait_for(c[1].close(), 5)

    Cluster(Tally, voters=1).run(check)


@scenario(voters=1, snapshot_bytes=1024)
async def test_without_descriptors_writes_wait_and_then_go_on(c):
    c.process(1).directory.has_descriptors = False
    with undisturbed(c, 1):
        while await attempt(c.write(1, size=600, timeout=2)):
            pass
        assert summary(c, 1) == (False, 0, "this node's process has no file descriptor left")
        c.process(1).directory.has_descriptors = True
        await c.write(1)


@pytest.mark.parametrize("size", [0, 600], ids=["TRUNC", "SNAP"])
@scenario(snapshot_bytes=2048)
async def test_a_follower_rides_out_a_lack_of_descriptors_on_its_loop(c, size):
    c.partition([1])
    c.write(1)
    await asyncio.sleep(0.1)
    crash(c, 1)
    for _ in range(10 if size else 1):
        await c.write(2, size=size)
    await c.start(1)
    directory = c.process(1).directory

    def starve():
        if not c.reached["starved"]:
            c.reached["starved"], directory.has_descriptors = 1, False

    if size:  # once the snapshot is in place, and before the machine has read it
        c.before(SnapshotReader, "__init__", lambda _, at, name: at is directory and starve())
    else:
        c.before(Follower, "_match", lambda role, _: role is c.role(1) and starve())
    c.heal()
    await asyncio.sleep(2)
    assert c.reached["starved"] and not c[1].status().ready
    directory.has_descriptors = True
    await c[1].sync()


@scenario(voters=5, observers=1, snapshot_bytes=2048)
async def test_a_truncation_forgets_nothing_of_a_snapshot_that_could_not_yet_be_opened(c):
    crash(c, 3)
    await c[1].remove(6)
    for _ in range(10):
        written = await c.write(1, size=600)
    c.partition([3])
    await c.start(3)
    starved = [c.process(3).directory]

    def lose_the_race(_, directory, name):
        if directory in starved:
            raise OutOfDescriptors

    c.before(SnapshotReader, "__init__", lose_the_race)
    c.heal()
    await c.until(lambda: c.role(3).serving)
    c.partition([1, 3])
    c.write(1)
    await c.until(lambda: c.store(3).durable > written)
    crash(c, 1)
    await c.write(2)
    c.heal()
    await asyncio.sleep(2)
    starved.clear()
    await c[3].sync()
    assert c.reached["SNAP"] == 1 and c.reached["TRUNC"]
    assert c.store(3).tail == c.store(2).tail


@scenario(voters=1, snapshot_bytes=1024)
async def test_a_spare_segment_that_could_not_be_opened_serves_later(c):
    for size in range(100, 700, 100):
        for _ in range(5):
            await c.write(1, size=size)
        await asyncio.sleep(0.1)
        directory = c.process(1).directory
        directory.has_descriptors = False
        while await attempt(c.write(1, size=600, timeout=0.5)):
            pass
        directory.has_descriptors = True
        await c.write(1)


@scenario
async def test_a_log_that_has_been_deleted_makes_no_quorum(c):
    crash(c, 3)
    c.delete_directory(2)
    assert await attempt(c.write(1, timeout=2)) is None
    c.kill(2)
    await start(c, 2, 3)


@scenario
async def test_an_idle_node_finds_that_its_directory_is_gone(c):
    await asyncio.sleep(1)
    c.delete_directory(3)
    with pytest.raises(Stopped, match="has been deleted"):
        await asyncio.wait_for(c[3].wait_stopped(), 1.5)


@scenario(machine=None, snapshot_bytes=4096)
async def test_on_full_volumes_writes_wait_and_a_trim_passes_them(c):
    for _ in range(10):
        last = await c.write(1, size=20_000)
    await asyncio.sleep(0.5)
    for id in c.members:
        c.disk(id).capacity = c.disk(id).used + 30_000
    await asyncio.sleep(2)
    with pytest.raises(NotCommitted, match=r"wait for room \(1: .* 3: its volume is full\): trim"):
        await c.write(2, size=50_000, timeout=1)
    assert not c[2].status().ready
    waiting = c.write(2, size=50_000)
    await c[2].trim(last)
    await waiting


@scenario(machine=None, voters=1, snapshot_bytes=4096, backlog_bytes=100_000)
async def test_waiting_writes_that_fill_the_backlog_keep_out_all_trims_but_one(c):
    for _ in range(10):
        last = await c.write(1, size=30_000)
    c.disk(1).capacity = c.disk(1).used + 30_000
    await asyncio.sleep(2)
    waiting = c.write(1, size=100_000)
    first, second = await asyncio.gather(c[1].trim(last), c[1].trim(last), return_exceptions=True)
    assert first is None and "the backlog is full" in str(second)
    await waiting


@scenario(machine=None, observers=1, snapshot_bytes=4096)
async def test_the_write_that_filled_the_volumes_is_not_resent_before_a_trim(c):
    for _ in range(10):
        last = await c.write(1, size=20_000)
    await c.settle()
    for id in c.voters:
        c.disk(id).capacity = c.disk(id).used + 30_000
    waiting = c.write(4, size=100_000)
    await c.until(lambda: c.running == [4])
    await start(c, *c.voters)
    await asyncio.sleep(2)
    await c[1].trim(last)
    await waiting


@scenario(machine=None, snapshot_bytes=4096)
async def test_one_full_volume_of_three_holds_up_nobody(c):
    c.disk(3).capacity = c.disk(3).used + 30_000
    await asyncio.sleep(2)
    assert summary(c, 1) == (True, 0, "the next failure would stop writes (3: its volume is full)")
    await c.write(1, timeout=1)


@scenario(machine=None, voters=1, snapshot_bytes=4096)
async def test_restarts_that_write_and_do_not_trim_leave_room_for_one_that_does(c):
    c.disk(1).capacity = c.disk(1).used + 300_000
    for _ in range(4):
        while await attempt(c.write(1, size=20_000, timeout=1)):
            pass
        crash(c, 1)
        await start(c, 1)
    await c[1].trim(await c[1].sync())
    await c.write(1, size=20_000, timeout=1)
