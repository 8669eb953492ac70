"""State machines whose state shows whether any entry was lost, repeated or moved."""

import itertools
import pickle
import time
from array import array

import msgspec
import numpy
import xxhash

import zabfast

ROW_WORDS = 13  # a writer, its count of earlier rows, and padding: 104 bytes


class Streams(zabfast.StateMachine):
    """Takes numbered rows from each writer, in constant space. One out of place halts the node.

    Each snapshot carries `ballast` MiB besides. The delays are seconds for a batch, and for a MiB.
    """

    def __init__(self, ballast=0, apply_delay=0, snapshot_delay=0):
        self.ballast, self.apply_delay, self.snapshot_delay = ballast, apply_delay, snapshot_delay
        self.counts = {}
        self.digest = self.batches = 0

    def apply_batch(self, batch):
        rows = batch.view(numpy.uint64)
        writer = int(rows[0, 0])
        first = self.counts.get(writer, 0)
        if not numpy.array_equal(rows[:, 1], numpy.arange(first, first + len(rows))):
            raise AssertionError(f"writer {writer} was due to send row {first}, not {rows[:, 1]}")
        self.counts[writer] = first + len(rows)
        self.digest = xxhash.xxh3_64_intdigest(batch.data, self.digest ^ batch.zxids[0])
        self.batches += 1
        if self.apply_delay:
            time.sleep(self.apply_delay)

    def state(self):
        return self.counts, self.digest

    def snapshot(self):
        header = pickle.dumps((*self.state(), self.ballast))
        return itertools.chain([header], self._ballast(self.ballast))

    def restore(self, source):
        self.counts, self.digest, ballast = pickle.load(source)
        assert sum(map(len, iter(lambda: source.read(1 << 20), b""))) == ballast << 20

    def _ballast(self, size):
        for _ in range(size):
            time.sleep(self.snapshot_delay)
            yield bytes(1 << 20)


class ComparedStreams(Streams):
    def state_digest(self):
        return repr(self.state()).encode()


class Sequence(zabfast.StateMachine):
    """A list of numbers. An entry appends the one in its first 8 bytes, and gives the length."""

    def __init__(self):
        self.values = array("Q")

    def apply(self, zxid, data):
        self.values.frombytes(data[:8])
        return len(self.values)

    def end(self):
        """The length, and the last value."""
        return len(self.values), self.values[-1] if self.values else None

    def state(self):
        return self.values

    def snapshot(self):
        return self.values.tobytes()

    def restore(self, source):
        self.values = array("Q", source.read())


class Record(zabfast.StateMachine):
    """Keeps every entry as text, and answers each with its zxid."""

    def __init__(self):
        self.entries = []

    def apply(self, zxid, data):
        self.entries.append(data.decode())
        return zxid

    def snapshot(self):
        return msgspec.msgpack.encode(self.entries)

    def restore(self, source):
        self.entries = msgspec.msgpack.decode(source.read())
