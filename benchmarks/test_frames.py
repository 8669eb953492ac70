"""Encoding a frame, checking it as it comes off a socket, and reading its entries."""

import numpy as np
import pytest

from zabfast import Batch
from zabfast._native.wire.draft import Draft
from zabfast._native.wire.frame import DATA
from zabfast._native.wire.inbox import Inbox

SHAPES = {
    "1 x 100 B": [bytes(100)],
    "1,000 x 100 B": [bytes(100)] * 1000,
    "1,000 mixed": [bytes(index % 200) for index in range(1000)],
    "1 x 1 MiB": [bytes(1 << 20)],
}
shapes = pytest.mark.parametrize("entries", SHAPES.values(), ids=list(SHAPES))


def encode(entries):
    return Draft().extend(entries).seal(DATA, 1, 1, 1).stamp(1 << 32 | 1, 0, 0, 0)


def receive(inbox, wire):
    while wire:
        space = memoryview(inbox.space())
        size = min(len(space), len(wire))
        space[:size], wire = wire[:size], wire[size:]
        inbox.filled(size)
        frame = inbox.take()
    return frame


@shapes
@pytest.mark.benchmark(group="encode a frame")
def test_encode(benchmark, entries):
    assert list(Batch(benchmark(encode, entries), False)) == entries


@shapes
@pytest.mark.benchmark(group="check a frame")
def test_check(benchmark, entries):
    inbox = Inbox()
    inbox.trust()
    frame = benchmark(receive, inbox, memoryview(encode(entries).wire))
    assert list(Batch(frame, False)) == entries


@shapes
@pytest.mark.benchmark(group="read a batch")
def test_iterate(benchmark, entries):
    assert benchmark(list, Batch(encode(entries), False)) == entries


@pytest.mark.benchmark(group="read a batch")
def test_view(benchmark):
    batch = Batch(encode(SHAPES["1,000 x 100 B"]), False)
    assert benchmark(batch.view, np.uint32).shape == (1000, 25)
