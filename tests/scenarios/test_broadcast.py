"""Schedules around an established leader: counters, reads, forwarding and slow parts."""

import asyncio
import math

import numpy as np
import pytest
from support.schedules import (
    crash,
    cut,
    losing_frames,
    record_messages,
    scenario,
    start,
    undisturbed,
)

from zabfast import Compacted, OutcomeUnknown, ResultLost, Role
from zabfast._native.wire.zxid import counter_of, epoch_of
from zabfast._protocol import learner_handler
from zabfast._protocol.messages import Snap
from zabfast._storage import store
from zabfast.testing import Cluster


@pytest.mark.parametrize("origin", [1, 2])
def test_the_counter_runs_out_into_a_new_epoch_with_no_carry(origin):
    async def play(c):
        await c[1].transfer_leadership(1)
        await c[2].propose(b"")  # so that its session is open
        last = (await c[1].propose_many([b""]))[-1]
        while left := 0xFFFFFFFD - counter_of(last):
            last = (await c[1].propose_many(np.empty((min(left, 1 << 24), 0))))[-1]
        calls = []
        for _ in range(5):
            calls.append(c[origin].propose(b"x"))
            await asyncio.sleep(0)
        zxids = await asyncio.gather(*calls)
        assert [counter_of(zxid) for zxid in zxids] == [0xFFFFFFFE, 0xFFFFFFFF, 1, 2, 3]
        assert epoch_of(zxids[1]) == epoch_of(last) < epoch_of(zxids[2])

    Cluster().run(play)


@scenario
async def test_a_deposed_leader_passes_no_barrier(c):
    c.pause(1, 3)
    c.partition([1])
    await c.write(2)
    await c.until(lambda: c.now > c.process(1).paused_until)
    assert c[1].status().role is Role.LEADING
    with pytest.raises(OutcomeUnknown, match="no quorum: 1 of 3 voters reachable"):
        await c.read(1, timeout=3)


@scenario
async def test_forwarded_writes_apply_once_each_and_in_order_across_a_failover(c):
    c.block(1, 2)
    before = c[3].status().logged
    calls = [c.write(2)]
    await c.until(lambda: c.store(3).durable > before)
    c.block(2, 1)
    for _ in "bc":
        calls.append(c.write(2))
        await asyncio.sleep(0.001)
    crash(c, 1)
    calls.append(c.write(2))
    await asyncio.gather(*calls)
    assert c.applied_entries() == [write.entries[0] for write in c.writes]


@scenario
async def test_a_follower_refuses_a_gap(c):
    losses = []
    with losing_frames(2, lambda frame: losses and losses.pop()):
        c.network.reset(2)
        await c[2].sync()
        losses.append(True)
        link = c.links(2)[1]
        await c.write(1)
        await c.write(1)
        await c.until(lambda: link.closed)
    assert "does not follow" in link.closed
    await c[2].sync()
    assert c[2].machine.count == 5


@scenario(snapshot_bytes=1024, seconds=60)
async def test_a_write_that_a_snapshot_swallows_says_so(c):
    c.block(1, 3)
    swallowed = c.write(3)
    await c.until(lambda: 3 not in c.context(1).heard)
    for _ in range(30):
        await c.write(1, size=300)
    c.network.reset(3)
    c.heal()
    with pytest.raises(ResultLost):
        await swallowed


@scenario
async def test_a_leader_whose_disk_stalls_steps_down(c):
    began = c.now
    c.disk(1).stalled_until = began + 30
    await c.write(1)
    await c.write(2)
    assert c.now - began < 0.05  # the others' disks are a quorum
    await c.until(lambda: c[2].status().leader not in (None, 1))
    assert c.now - began < 3 * c[1].config.timeout


@scenario
async def test_commits_run_only_so_far_ahead_of_the_leaders_disk(c):
    c.disk(1).stalled_until = c.now + 1
    writes = [c.write(1, size=1 << 20) for _ in range(12)]
    await asyncio.sleep(0.9)
    assert not writes[-1].done()
    await asyncio.gather(*writes)
    assert not c.reached["established"]


@pytest.mark.parametrize(("writes", "is_cached"), [(12, True), (24, False)])
@scenario(snapshot_bytes=1 << 16)
async def test_a_follower_a_little_behind_is_fed_from_memory(c, monkeypatch, writes, is_cached):
    """The ring has 16 KiB here, and 64 KiB for frames that are yet to be sent."""
    monkeypatch.setattr(learner_handler, "WINDOW_BYTES", 2000)
    c.disk(3).stalled_until = c.now + 0.5
    for _ in range(writes):
        await c.write(1, size=4000)
    assert c.reached["full window"]
    assert (c.store(1).cached_after <= c.store(3).tail.zxid) is is_cached
    await c[3].sync()
    await c.until(lambda: len(c.store(1).ring) <= 5)


@scenario
async def test_a_followers_write_takes_one_round_trip(c):
    c.network.delay = lambda: 0.02
    began = c.now
    await c.write(2)
    assert 0.04 < c.now - began < 0.05


@scenario
async def test_a_read_sees_a_write_that_only_its_follower_knows_to_be_committed(c):
    c.disk(3).stalled_until = c.now + 0.5
    c.on("proposal", lambda *_: c.block(2, 1))
    logged, write = c[1].status().logged, c.write(2)
    await write
    assert c[1].status().committed == logged
    assert await c.read(1) == write.result()


@scenario
async def test_a_node_that_applied_ahead_of_its_disk_is_no_old_copy_after_a_power_cut(c):
    directory, c.disk(1).stalled_until = c.identity(1).directory, c.now + 0.9
    await c.write(1)
    await asyncio.sleep(0.5)  # for its heartbeats to tell the others
    c.cut_power(1)
    await c.start(1)
    await asyncio.sleep(3)
    assert c.identity(1).directory == directory


@scenario(snapshot_bytes=4096)
async def test_a_subscriber_reads_what_has_yet_to_reach_the_disk(c):
    after, c.disk(1).stalled_until = c[1].status().applied, c.now + 0.9
    for _ in range(4):
        await c.write(1, size=400)
    assert len(await anext(c[1].subscribe(after))) == 1
    assert c.now < c.disk(1).stalled_until


@pytest.mark.parametrize("stalled", [(1, 3), (2, 3)])
@scenario
async def test_a_follower_commits_nothing_that_only_one_disk_has(c, stalled):
    for id in stalled:
        c.disk(id).stalled_until = c.now + 0.5
    await c.write(2)
    assert c.now > c.disk(3).stalled_until


@scenario(seeds=6)
async def test_a_write_counts_for_nothing_if_its_file_is_deleted_meanwhile(c):
    crash(c, 3)
    c.disk(2).stalled_until = c.now + 0.1
    write = c.write(1)
    await c.until(lambda: not c.store(2).idle)
    c.delete_directory(2)
    await asyncio.sleep(0.5)
    assert not write.done()
    await c.start(3)
    await write


@scenario(voters=5)
async def test_two_disks_of_five_commit_nothing(c):
    for id in 3, 4, 5:
        c.disk(id).stalled_until = c.now + 0.5
    await c.write(2)
    assert c.now > c.disk(3).stalled_until


@scenario(voters=5)
async def test_a_leader_whose_quorum_cannot_commit_steps_down(c):
    c.disk(2).stalled_until = c.now + 1000
    cut(c, 1, 4, 5)
    await c.write(3, timeout=10)
    assert c.reached["stalled leader"] == 1
    c.disk(2).stalled_until = 0


@scenario(voters=5)
async def test_a_majority_that_is_linked_only_through_a_lagging_hub_says_why_it_waits(c):
    """Writes need a majority that is fully linked. Short of that, nothing is lost."""
    crash(c, 2)
    written = await c.write(1)
    await asyncio.sleep(0.1)
    cut(c, 3, 4, 5)
    cut(c, 4, 5)
    crash(c, 1)
    await c.start(2)
    await asyncio.sleep(5)
    assert c[3].status().problem.startswith("no quorum: 2 of 5 voters reachable")
    c.network.set_blocked(c.network.blocked - {(3, 4), (4, 3)})
    assert await c[2].sync() == written


@pytest.mark.parametrize("snapshot_bytes", [1024, 1 << 20], ids=["SNAP", "DIFF"])
def test_a_disk_that_is_slow_to_read_holds_up_only_its_readers(snapshot_bytes):
    @scenario(snapshot_bytes=snapshot_bytes, seeds=1)
    async def play(c):
        crash(c, 3)
        for _ in range(20):
            await c.write(1, size=300)
        crash(c, 1, 2)
        await start(c, 1, 2)
        await c.write(1)
        stalled = [c.process(id).workers[2] for id in (1, 2)]  # which read
        resumers = [worker.on_submit for worker in stalled]
        for worker in stalled:
            worker.on_submit = None
        with undisturbed(c, 1, 2):
            caught_up = (await c.start(3)).sync(math.inf)
            await asyncio.sleep(5)
            await c.write(2)
        assert not caught_up.done()
        for worker, resume in zip(stalled, resumers, strict=True):
            worker.on_submit = resume
            resume()
        await caught_up

    play()


@scenario(observers=2)
async def test_observers_never_count_and_see_only_what_is_committed(c):
    c.disk(2).stalled_until = c.disk(3).stalled_until = c.now + 2
    committed, write = c.acknowledged, c.write(4)
    await asyncio.sleep(1)
    assert not write.done()
    assert c[4].status().logged == c[5].status().logged == committed < c[1].status().logged
    await write
    assert c[4].status().role is Role.OBSERVING


@scenario(snapshot_bytes=1024)
async def test_a_received_snapshot_beats_a_local_one_that_is_under_way(c):
    stalled = c.process(3).workers[1]  # which writes snapshots
    resume, stalled.on_submit = stalled.on_submit, None
    while stalled.idle:
        await c.write(1, size=300)
    c.partition([3])
    await c.until(lambda: 3 not in c.context(1).heard)
    for _ in range(30):
        await c.write(1, size=300)
    sent = record_messages(c)
    c.network.reset(3)
    c.heal()
    await c.until(lambda: any(isinstance(each, Snap) for *_, each in sent))
    await asyncio.sleep(0.05)
    stalled.on_submit = resume
    resume()
    await c[3].sync()
    await asyncio.sleep(0.1)
    assert c.reached["SNAP"] == 1
    snapshots = [name for name in c.disk(3).entries if name.startswith("snapshot")]
    assert [name.split("-")[1] for name in snapshots] == [f"{c.store(3).snapshot_zxid:016x}"]


@scenario(voters=5, seeds=10)
async def test_simultaneous_power_cuts_and_restarts_agree(c):
    for _ in range(5):
        for id in c.members:
            c.write(id)
        await asyncio.sleep(c.random.random() * 0.005)
        for id in c.members:
            c.cut_power(id)
        await c.settle()
        assert len({c[id].machine.crc for id in c.members}) == 1


@scenario(snapshot_bytes=1024)
async def test_a_read_that_compaction_overtakes_is_not_believed(c):
    """The segment that a subscriber's read was planned for is recycled before the read runs."""
    for _ in range(4):
        await c.write(1, size=300)
    reading = c.process(1).workers[2]
    resume, reading.on_submit = reading.on_submit, None
    assert c.store(1).base < c.store(1).cached_after
    first = asyncio.ensure_future(anext(c[1].subscribe(c.store(1).base)))
    await c.until(lambda: not reading.idle)
    for _ in range(40):
        await c.write(1, size=300)
    await asyncio.sleep(1)
    c.before(store.log, "error", lambda *_: c.require(False, "a recycled file passes for damage"))
    reading.on_submit = resume
    resume()
    with pytest.raises(Compacted):
        await first
