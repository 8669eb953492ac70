"""The parsers above the native ones, fed bytes whose checksums are right and whose sense is not."""

import asyncio
import tracemalloc
from collections import Counter
from contextlib import closing
from random import Random
from types import SimpleNamespace

import msgspec
import pytest
from msgspec.msgpack import encode
from support import formats
from support.formats import MemoryFile
from support.fuzzing import mutate
from xxhash import xxh3_128_digest

from zabfast import ConfigError, DataDamaged, ProtocolError
from zabfast._admin import archive
from zabfast._admin import messages as admin
from zabfast._admin.manifest import Manifest
from zabfast._admin.meter import Meter
from zabfast._driver.links import decode
from zabfast._identity import Identity, Introduction, Sighting, Start
from zabfast._membership import Membership
from zabfast._native.wire.draft import Draft
from zabfast._native.wire.inbox import pack
from zabfast._net.credentials import Credentials, FarEnd, Purpose
from zabfast._net.handshake import Hello, Proof, Refusal, answer
from zabfast._net.link import Link
from zabfast._protocol import messages as m
from zabfast._protocol import wire1
from zabfast._storage.blocks import MAX_BLOCK_BYTES, read_block
from zabfast._storage.segment import Segment
from zabfast._storage.snapshot import SnapshotHeader, SnapshotReader
from zabfast._storage.state import State, read_state
from zabfast._summary import LogSummary, Opening

MEMBERS = Membership({1: "a:1", 2: "b:2"}, {3: "c:3"}, (4, 5), {1: 7, 2: 8}, format=2)
OLD_NEWS = wire1.Notification(m.Role.LEADING, 1, 2, 3, 4, 5, 6, True, False, False, MEMBERS)
SIGHTING = Sighting(7, Start(1, 2), 3, 4)
INTRODUCTION = Introduction(1, SIGHTING, 1, True, SIGHTING)
SUMMARY = LogSummary(MEMBERS, 9, 8, 7, 6, {5: Opening(1, 2)}, {5: 3}, {1: (2, 3)})
IDENTITY = Identity(node=1, directory=7, founders=MEMBERS, sightings={2: SIGHTING})
MANIFEST = Manifest(
    cluster=1, node=1, taken=0, synced=True, epoch=1, start=SUMMARY, stateless=False, end=12, size=0
)


class OneFile:
    """A directory in which every name is this file."""

    path = "memory"

    def __init__(self, data):
        self.open = lambda name: MemoryFile(data)


@pytest.fixture(autouse=True)
def little_memory():
    """No length in the input may be believed before it is checked."""
    tracemalloc.start()
    yield
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * MAX_BLOCK_BYTES


def fuzz(parse, sample, refusals, rounds=600):
    random, outcomes = Random(0), Counter()
    parse(sample)
    for _ in range(rounds):
        try:
            parse(mutate(sample, random))
        except refusals:
            outcomes["refused"] += 1
        else:
            outcomes["taken"] += 1
    assert outcomes["refused"] > outcomes["taken"] > 0


@pytest.mark.parametrize(
    "message",
    [
        OLD_NEWS,
        wire1.upgrade(OLD_NEWS),
        m.LeaderInfo(1, 2, 3, MEMBERS),
        m.OpenSession(Opening(1, 2**62)),
        m.Snap(SUMMARY, False),
        m.SnapChunk(b"chunk"),
        m.Probe(1 << 32),
        m.Change(1, m.Action.ADD_OBSERVER, 2, "d:4"),
        m.Changed(1, 2, "refused"),
    ],
    ids=lambda message: type(message).__name__,
)
def test_messages(message):
    def parse(data):
        decoded = decode(data)
        assert decode(encode(decoded)) == decoded

    assert decode(encode(message)) == message
    fuzz(parse, encode(message), ProtocolError)


@pytest.mark.parametrize(
    ("message", "decoder"),
    [
        (admin.Change(m.Action.REMOVE, 2, "an address", 1.5), admin.REQUESTS),
        (admin.Begin(MANIFEST), admin.REPLIES),
    ],
    ids=["request", "reply"],
)
def test_commands(message, decoder):
    fuzz(lambda data: admin.decode(data, decoder), encode(message), ProtocolError)


def test_a_membership_frame_is_recorded_whole_or_not_at_all():
    def parse(data):
        summary = SUMMARY.copy()
        try:
            summary.record(Draft().extend([data]).seal(formats.MEMBERSHIP, 0, 0, 0))
        except ProtocolError:
            assert summary == SUMMARY
            raise
        assert msgspec.msgpack.decode(encode(summary), type=LogSummary) == summary

    fuzz(parse, encode(MEMBERS), ProtocolError)


def read_snapshot(directory):
    with closing(SnapshotReader(directory, "snapshot")) as reader:
        return reader.stream(lambda: None).read()


@pytest.mark.parametrize(
    ("read", "header"),
    [
        (read_state, State(identity=IDENTITY, lineage=7, snapshot="snapshot-1-1", logged=9)),
        (read_snapshot, SnapshotHeader(cluster=1, summary=SUMMARY, stateless=False)),
        (
            lambda directory: Segment.load(directory, 1, None).has_records(),
            {"format": 1, "number": 1, "base": 1 << 32, "salt": 2**62},
        ),
    ],
    ids=["state", "snapshot", "segment"],
)
def test_file_headers(read, header):
    def parse(data):
        read(OneFile(formats.blocks(data, b"")))

    fuzz(parse, encode(header), (DataDamaged, ConfigError), rounds=1500)


def test_a_snapshot_gives_all_its_bytes_or_an_error():
    header = SnapshotHeader(cluster=1, summary=SUMMARY, stateless=False)
    whole = formats.blocks(encode(header), b"first, ", b"second", b"")

    def parse(data):
        assert read_snapshot(OneFile(data)) == b"first, second"

    fuzz(parse, whole, DataDamaged)
    for size in range(len(whole)):
        with pytest.raises(DataDamaged):
            parse(whole[:size])


def test_a_backup_gives_all_its_frames_or_an_error(tmp_path):
    frames = [formats.frame([b"a", b"bc"], first=10, previous=9)]
    frames.append(formats.frame([b"d"], first=12, previous=11))

    def parse(log):
        parts = encode(MANIFEST), log, b"", b"state", b"", xxh3_128_digest(log + b"state")
        (tmp_path / "backup").write_bytes(formats.blocks(*parts))
        with closing(archive.Reader(tmp_path / "backup", Meter())) as reader:
            assert [getattr(part, "wire", part) for part in reader] == [*frames, b"state"]

    fuzz(parse, b"".join(frames), DataDamaged)


@pytest.mark.parametrize(
    "block",
    [
        formats.block(b"data", length=2**32 - 1),
        formats.block(b"data", length=5),
        formats.block(b"moved", offset=8),
        formats.block(bytes(MAX_BLOCK_BYTES + 1)),
        bytes(100),
    ],
    ids=["huge length", "long length", "moved", "too large", "zeros"],
)
def test_bad_blocks(block):
    with pytest.raises(DataDamaged, match="memory is damaged at offset 0"):
        read_block(MemoryFile(block), 0)


class Script(asyncio.Transport):
    """Gives a link these bytes when it asks, and then ends the connection."""

    def __init__(self, data):
        super().__init__()
        self.link, self.unread, self.written = Link(), data, []
        self.write, self.is_closing = self.written.append, bool
        self.abort = self.pause_reading = self.set_write_buffer_limits = lambda **_: None
        self.link.connection_made(self)

    def resume_reading(self):
        space = self.link.get_buffer(-1)
        part, self.unread = self.unread[: len(space)], self.unread[len(space) :]
        space[: len(part)] = part
        if part:
            self.link.buffer_updated(len(part))
        else:
            self.link.connection_lost(None)


async def test_a_stranger_fails_the_handshake_within_a_few_bytes_whatever_it_says():
    hello, proof = Hello((1, 2), Purpose.PEER, 2, 3, bytes(16), INTRODUCTION), Proof(bytes(32))
    speaker = SimpleNamespace(
        id=1, token=1, oldest_wire=lambda: 1, introduce=lambda _: INTRODUCTION
    )
    credentials, far = Credentials("secret", None), FarEnd(True, bool)
    random, reasons = Random(0), set()
    for _ in range(1000):
        said = [encode(hello), encode(random.choice([proof, proof, hello, Refusal("\x1b[2J")]))]
        index = random.randrange(2)
        said[index] = mutate(said[index], random)
        stream = b"".join(map(pack, said))
        script = Script((mutate(stream, random) if random.random() < 0.2 else stream) + bytes(5000))
        before = len(script.unread)
        with pytest.raises(ProtocolError) as refusal:
            await script.link.run(answer(script.link.channel, credentials, far, speaker))
        assert before - len(script.unread) <= 3 * 512
        assert not any(b"Proof" in packet for packet in script.written)
        assert str(refusal.value).isprintable()
        reasons.add(" ".join(str(refusal.value).split()[:2]))
    assert reasons >= {"the secrets", "it does", "its handshake", "a message"}
