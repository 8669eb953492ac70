"""From proposal to commit: a ring and cumulative acks, against ZooKeeper's dict of ack sets.

Both see the same frames, and the same acks: one for each frame from each voter.
"""

import pytest

from zabfast._native.broadcast.quorum import Quorum, majority
from zabfast._native.broadcast.ring import Ring
from zabfast._native.wire.draft import Draft
from zabfast._native.wire.frame import DATA

BASE = 1 << 32
VOTERS = (1, 2, 3)


def proposals(count):
    frames = [Draft().extend([bytes(100)]).seal(DATA, 1, 1, index) for index in range(count)]
    return [frame.stamp(zxid + 1, zxid, BASE, 0) for zxid, frame in enumerate(frames, BASE)]


def with_ring(frames, acks):
    ring, quorum, committed = Ring(BASE), Quorum(VOTERS), []
    for frame in frames:
        ring.push(frame)
    through = BASE
    for voter, zxid in acks:
        if (reached := quorum.mark(voter, zxid)) > through:
            committed += ring.read(through, reached, 1 << 30)
            ring.release(through := reached, 0)
    return committed


def with_dict(frames, acks):
    pending, needed, committed = {}, majority(len(VOTERS)), []
    for frame in frames:
        pending[frame.last] = frame, set()
    head = BASE + 1
    for voter, zxid in acks:
        if zxid in pending:
            pending[zxid][1].add(voter)
            while head in pending and len(pending[head][1]) >= needed:
                committed.append(pending.pop(head)[0])
                head += 1
    return committed


@pytest.mark.parametrize("track", [with_ring, with_dict], ids=["ring", "dict"])
@pytest.mark.parametrize("pending", [100, 10_000])
def test_an_ack_for_every_frame(benchmark, pending, track):
    frames = proposals(pending)
    acks = [(voter, frame.last) for frame in frames for voter in VOTERS]
    benchmark.group = f"commit {pending:,} proposals"
    assert benchmark(track, frames, acks) == frames


@pytest.mark.parametrize("pending", [100, 10_000])
def test_ring_with_an_ack_for_every_ten_frames(benchmark, pending):
    """Only watermarks allow this, and it is what a voter does after a group fsync."""
    frames = proposals(pending)
    acks = [(voter, frame.last) for frame in frames[9::10] for voter in VOTERS]
    benchmark.group = f"commit {pending:,} proposals"
    assert benchmark(with_ring, frames, acks) == frames


@pytest.mark.parametrize("pending", [100, 10_000])
def test_ring_lookup(benchmark, pending):
    frames, ring = proposals(pending), Ring(BASE)
    for frame in frames:
        ring.push(frame)
    wanted = frames[pending // 3]
    benchmark.group = "find a proposal"
    assert benchmark(ring.read, wanted.previous, wanted.last, 1) == [wanted]
