"""Drafts, frames and batches, against the model of the format."""

import asyncio
from itertools import accumulate

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import formats
from support.fuzzing import entries, seeded, uniform_entries, unsigned

from zabfast import MAX_ENTRY_BYTES, Batch, NotCommitted
from zabfast._native.callers.gate import Gate, Intake
from zabfast._native.wire.draft import Draft
from zabfast._native.wire.frame import DATA
from zabfast._native.wire.inbox import Inbox


def sealed(entries):
    return Draft().extend(entries).seal(DATA, 0, 0, 0)


class Collector:
    def __init__(self):
        gate = Gate(asyncio.get_running_loop(), 1 << 40, 1, self.end_draft, AssertionError)
        self._intake, self.frames = Intake(gate, self.end_draft), []
        self._intake.calls_per_frame = 1000
        self.propose, self.propose_many = self._intake.propose, self._intake.propose_many

    def end_draft(self):
        draft, calls, _ = self._intake.take()
        if calls:
            self.frames.append(draft.seal(DATA, 0, 0, 0))


@seeded(150)
@given(st.lists(entries, min_size=1, max_size=3), unsigned(32), unsigned(64), unsigned(64))
def test_a_draft_seals_to_the_documented_bytes_each_time_it_is_used(lists, origin, run, sequence):
    draft = Draft()
    frames = [draft.extend(each).seal(DATA, origin, run, sequence) for each in lists]
    assert [frame.wire for frame in frames] == [
        formats.frame(each, origin=origin, session=run, sequence=sequence) for each in lists
    ]


@seeded(100)
@given(entries, st.lists(st.tuples(*[unsigned(63)] * 4), min_size=1, max_size=3))
def test_stamping_again_leaves_the_earlier_bytes_alone(entries, stamps):
    frame = sealed(entries)
    stamped = [frame.stamp(*stamp) for stamp in stamps]
    for each, (first, previous, leader_commit, time) in zip(stamped, stamps, strict=True):
        model = formats.frame(
            entries, first=first, previous=previous, leader_commit=leader_commit, time=time
        )
        assert each.wire == model
        assert (each.first, each.previous, each.leader_commit, each.time) == (
            first,
            previous,
            leader_commit,
            time,
        )


@seeded(150)
@given(entries)
def test_a_batch_is_its_entries(entries):
    batch, count = Batch(sealed(entries).stamp(7, 6, 0, 1_500_000), True), len(entries)
    assert list(batch) == entries
    assert [batch[index] for index in range(-count, count)] == entries * 2
    assert (len(batch), batch.zxids, batch.time) == (count, range(7, 7 + count), 1.5)
    assert batch.data == b"".join(entries)
    assert batch.data.readonly
    assert list(batch.ends) == list(accumulate(map(len, entries)))
    for index in (count, -count - 1, 2**32, -(2**63)):
        with pytest.raises(IndexError):
            batch[index]


@seeded(100)
@given(uniform_entries, st.sampled_from(["u1", "<u2", ">u4", "S3"]))
def test_a_view_shows_the_entries_after_its_batch_has_gone(entries, dtype):
    if len(entries[0]) % np.dtype(dtype).itemsize:
        with pytest.raises(ValueError, match="are not made of"):
            Batch(sealed(entries), False).view(dtype)
    else:
        view = Batch(sealed(entries), False).view(dtype)
        assert [view[row : row + 1].tobytes() for row in range(len(view))] == entries
        assert not view.flags.writeable


def test_a_large_frame_s_memory_is_not_used_again_while_something_reads_it():
    def received(entry):
        inbox, wire = Inbox(), memoryview(Draft().extend([entry]).seal(DATA, 0, 0, 0).wire)
        inbox.trust()
        while (frame := inbox.take()) is None:
            space = inbox.space()
            count = min(len(space), len(wire))
            space[:count], wire = wire[:count], wire[count:]
            del space
            inbox.filled(count)
        return frame

    entries = [bytes([number]) * 200_000 for number in range(10)]
    assert [received(entry).data for entry in entries] == entries
    assert [bytes(received(entry).data) for entry in entries] == entries


def test_ragged_entries_have_no_view():
    with pytest.raises(ValueError, match="differ in size"):
        Batch(sealed([b"a", b"bc"]), False).view("u1")


def test_a_draft_refuses_too_much_and_keeps_what_it_had():
    draft = Draft().extend([b"a"])
    with pytest.raises(OverflowError):
        draft.extend([bytes(MAX_ENTRY_BYTES)])
    assert list(Batch(draft.seal(DATA, 0, 0, 0), False)) == [b"a"]
    with pytest.raises(ValueError, match="needs an entry"):
        draft.seal(DATA, 0, 0, 0)


@seeded(100)
@given(st.lists(st.tuples(st.sampled_from(["one", "list", "rows", "strided"]), uniform_entries)))
async def test_calls_of_every_kind_share_a_frame_in_order(calls):
    intake, expected = Collector(), []
    for kind, items in calls:
        rows = np.array([list(entry) for entry in items], "u1")
        if kind == "one":
            intake.propose(bytearray(items[0]))
        else:
            intake.propose_many({"list": items, "rows": rows, "strided": rows[::-2]}[kind])
        expected += {"one": items[:1], "strided": items[::-2]}.get(kind, items)
    intake.end_draft()
    assert [frame.wire for frame in intake.frames] == ([formats.frame(expected)] if calls else [])


async def test_the_largest_calls_get_frames_of_their_own_and_larger_ones_leave_no_trace():
    intake = Collector()
    intake.propose(b"small")
    intake.propose(bytes(MAX_ENTRY_BYTES))
    intake.propose(b"small")
    for too_large in (np.zeros((2**24 + 1, 0)), np.broadcast_to(0, (2**20, 2**20))):
        with pytest.raises(NotCommitted, match="over the limit"):
            intake.propose_many(too_large)
    with pytest.raises(TypeError):
        intake.propose_many([b"fine", "not bytes"])
    intake.propose_many(np.zeros((2**24, 0)))
    intake.end_draft()
    shapes = [(frame.count, len(frame.data)) for frame in intake.frames]
    assert shapes == [(1, 5), (1, MAX_ENTRY_BYTES), (1, 5), (2**24, 0)]
