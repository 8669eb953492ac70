"""Schedules around an established leader: counters, reads, forwarding and slow parts."""

import asyncio

import numpy as np
import pytest
from support.schedules import crash, scenario

from zabfast import OutcomeUnknown, ResultLost, Role
from zabfast._native.wire.zxid import counter_of, epoch_of
from zabfast._protocol.follower import Follower
from zabfast.testing import Cluster


@pytest.mark.parametrize("origin", [1, 2])
def test_the_counter_runs_out_into_a_new_epoch_with_no_carry(origin):
    async def play(c):
        await c[1].transfer_leadership(1)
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
    await c.until(lambda: c.replica(3).store.durable > before)
    c.block(2, 1)
    for _ in "bc":
        calls.append(c.write(2))
        await asyncio.sleep(0.001)
    crash(c, 1)
    calls.append(c.write(2))
    await asyncio.gather(*calls)
    assert c.applied_entries()[1:] == [write.entries[0] for write in c.writes[1:]]


@scenario
async def test_a_follower_refuses_a_gap(c):
    on_frame, lost = Follower.on_frame, []

    def lose_one(me, sender, frame):
        if me.peer.id == 2 and not lost:
            lost.append(frame)
        else:
            on_frame(me, sender, frame)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Follower, "on_frame", lose_one)
        link = c.replica(2).mesh.links[1]
        await c.write(1)
        await c.write(1)
        await c.until(lambda: link.closed)
    assert "does not follow" in link.closed
    await c[2].sync()
    assert c[2].machine.count == 3


@scenario(snapshot_bytes=1024)
async def test_a_write_that_a_snapshot_swallows_says_so(c):
    c.block(1, 3)
    swallowed = c.write(3)
    await c.until(lambda: 3 not in c.replica(1).peer.heard)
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
    await c.write(2)
    assert c.now - began < 3 * c[1].config.timeout
    assert await c.leader() != 1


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
    stalled = c.replica(3).store._bulk
    resume, stalled.on_submit = stalled.on_submit, None
    while not c.replica(3).applier.snapshotter._writer:
        await c.write(1, size=300)
    c.partition([3])
    await c.until(lambda: 3 not in c.replica(1).peer.heard)
    for _ in range(30):
        await c.write(1, size=300)
    c.network.reset(3)
    c.heal()
    await c.until(lambda: getattr(c.replica(3).peer.conduct, "_snapshot", None))
    stalled.on_submit = resume
    resume()
    await c[3].sync()
    await asyncio.sleep(0.1)
    assert c.reached["SNAP"] == 1
    snapshots = [name for name in c.disk(3).entries if name.startswith("snapshot")]
    assert snapshots == [c.replica(3).store.state.snapshot]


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
