"""The machines and jobs that use NumPy. Replicas without them do not pay for its import."""

import os
import time
from collections.abc import Iterator
from functools import partial
from itertools import chain, repeat
from typing import BinaryIO

import numpy as np

import zabfast
from rig.figures import require
from rig.jobs import Done, Node, closed_loop
from rig.machines import Tally

WINDOW = 20_000
CALLERS = 4
"""The entries in flight are split evenly between this many calls of `propose_many`."""

_MIB = 1 << 20


class EachBatch(Tally):
    """Reads the first word of every entry, as libraft's driver does."""

    accepts_clients = True

    def apply_batch(self, batch: zabfast.Batch) -> None:
        self.count += len(batch)
        self.total += int(batch.view(np.uint32)[:, :1].sum(dtype=np.uint32))


class Ragged(Tally):
    """Reads the last byte of every entry, whatever its size."""

    def apply_batch(self, batch: zabfast.Batch) -> None:
        self.count += len(batch)
        self.total += int(np.asarray(batch.data)[np.asarray(batch.ends) - 1].sum())


class Hindered(EachBatch):
    """Blocks its loop for `seconds` an entry, once `hinder` has set that."""

    seconds = 0.0

    def apply_batch(self, batch: zabfast.Batch) -> None:
        super().apply_batch(batch)
        if self.seconds:
            time.sleep(self.seconds * len(batch))


class Heavy(EachBatch):
    """Its snapshots stream `megabytes` more, which it does not keep in memory."""

    def __init__(self, megabytes: int) -> None:
        super().__init__()
        self._size = megabytes * 10**6 // _MIB

    def snapshot(self) -> Iterator[bytes]:
        return chain([super().snapshot()], repeat(os.urandom(_MIB), self._size))

    def restore(self, source: BinaryIO) -> None:
        super().restore(source)
        size = sum(map(len, iter(partial(source.read, _MIB), b"")))
        require(size == self._size * _MIB, "the snapshot changed size")


def hinder(node: Node, seconds: float) -> None:
    node.machine.seconds = seconds


async def bulk(
    node: Node, laps: int, size: int = 100, window: int = WINDOW, callers: int = CALLERS
) -> Done:
    """`propose_many` with `window` entries in flight, which is what a lap writes."""
    rows = np.full((window // callers, size), ord("x"), np.uint8)
    return await closed_loop(partial(node.propose_many, rows), laps, callers, len(rows))


async def subscribe(node: Node, entries: int) -> tuple[int, float]:
    """Read the log from its start until `entries`. Gives the count read and the seconds taken."""
    reader, began = EachBatch(), time.monotonic()
    async for batch in node.subscribe():
        reader.apply_batch(batch)
        if reader.count >= entries:
            break
    return reader.count, time.monotonic() - began


async def exhaust_counter(node: Node) -> None:
    """Empty entries use up an epoch's 2**32 zxids in 256 calls."""
    for _ in range(256):
        await node.propose_many(np.empty((1 << 24, 0), np.uint8))
