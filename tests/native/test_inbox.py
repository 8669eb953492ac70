import tracemalloc
from contextlib import suppress
from itertools import cycle

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import formats
from support.fuzzing import entries, seeded, unsigned

from zabfast import Batch, ProtocolError
from zabfast._native.wire.inbox import Inbox, pack


def feed(stream, steps=(1 << 20,), trusted=True):
    """Yields the packets as `stream` arrives in pieces."""
    inbox, rest, steps = Inbox(), memoryview(stream), cycle(steps)
    if trusted:
        inbox.trust()
    while rest:
        space = inbox.space()
        count = min(len(space), len(rest), next(steps))
        assert count > 0
        space[:count], rest = rest[:count], rest[count:]
        inbox.filled(count)
        yield from iter(inbox.take, None)


def as_sent(packet):
    return pack(packet) if isinstance(packet, bytes) else packet.wire


large = st.integers(65_400, 65_600).map(lambda size: b"x" * size)
packets = st.one_of(
    (st.binary(max_size=30) | large).map(formats.message),
    (entries | st.tuples(large)).map(formats.frame),
)
steps = st.lists(st.integers(1, 120), max_size=6).map(lambda steps: [*steps, 70_000])


@seeded(150)
@given(st.lists(packets, max_size=6), steps)
def test_packets_come_out_whole_however_the_stream_is_cut(packets, steps):
    assert [as_sent(packet) for packet in feed(b"".join(packets), steps)] == packets


def test_no_flipped_bit_gets_through():
    packets = [formats.frame([b"a", b"bc"]), formats.message(b"hello"), formats.frame([b"d"])]
    stream = b"".join(packets)
    for bit in range(8 * len(stream)):
        spoiled, taken = bytearray(stream), []
        spoiled[bit // 8] ^= 1 << bit % 8
        with suppress(ProtocolError):
            taken.extend(map(as_sent, feed(spoiled, [7])))
        assert taken == packets[: len(taken)]
        assert sum(map(len, taken)) <= bit // 8


near = st.integers(0, 130) | unsigned(32)
hostile_fields = st.lists(
    st.tuples(st.sampled_from(["kind", "size", "count", "payload", "stride"]), near)
    | st.tuples(st.sampled_from(["first", "session", "sequence"]), unsigned(64)),
    max_size=3,
).map(dict)


@seeded(600)
@given(entries, hostile_fields, st.dictionaries(st.integers(0, 7), near, max_size=2))
def test_a_frame_with_right_checksums_and_hostile_fields_is_refused_or_sound(entries, fields, ends):
    table = [ends.get(i, len(b"".join(entries[: i + 1]))) for i in range(len(entries))]
    taken = []
    with suppress(ProtocolError):
        taken.extend(feed(formats.frame(entries, ends=table, **fields)))
    assert taken or fields or ends
    for frame in taken:
        if not isinstance(frame, bytes):
            batch = Batch(frame, False)
            assert formats.DATA <= frame.kind <= formats.ALARM
            assert max(frame.first, frame.session, frame.sequence) < 2**63
            assert len(batch.data) <= frame.size - formats.HEADER_BYTES
            assert b"".join(batch) == batch.data if batch.data else batch[-1] == b""


@pytest.mark.parametrize("zxid", [b"", b"\1" * 7, b"\1" * 9, (2**63).to_bytes(8, "little")])
def test_a_trim_that_no_snapshot_could_record_is_refused(zxid):
    with pytest.raises(ProtocolError, match="does not hold a zxid"):
        list(feed(formats.frame([zxid], kind=formats.TRIM)))


@pytest.mark.parametrize(
    ("stream", "trusted"),
    [
        (formats.message(b"", size=513), False),
        (formats.frame([b"sound"]), False),
        (formats.message(b"", size=15), True),
        (formats.message(b"", size=2**21 + 1), True),
        (formats.message(b"", size=2**32 - 1), True),
        (formats.frame([b"a"], size=2**32 - 8), True),
        (formats.frame([b"a"], size=2**24 + 96, payload=2**24 + 8, stride=2**24 + 8), True),
        (formats.frame([b"a", b""], size=2**32 - 8, count=2**30 - 26), True),
        (formats.frame([b""], count=2**16, stride=2**16), True),
        (formats.frame([bytes(2**20)])[:20] + bytes(100), True),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else None,
)
def test_a_bad_length_is_refused_before_anything_is_allocated_for_it(stream, trusted):
    tracemalloc.start()
    try:
        with pytest.raises(ProtocolError):
            list(feed(stream, trusted=trusted))
        assert tracemalloc.get_traced_memory()[1] < (200_000 if trusted else 20_000)
    finally:
        tracemalloc.stop()


def test_more_cannot_be_reported_than_there_was_space_for():
    inbox = Inbox()
    with pytest.raises(ValueError, match="more bytes"):
        inbox.filled(len(inbox.space()) + 1)
