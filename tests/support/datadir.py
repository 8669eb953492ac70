"""Data directories on the real file system: making them, spoiling them and reading them back."""

import asyncio
import shutil
from contextlib import closing, contextmanager

import msgspec
from support import formats

from zabfast import Batch, Config, Node, StateMachine
from zabfast._storage import recovery, state
from zabfast._storage.files import DiskDirectory
from zabfast._storage.snapshot import SnapshotReader


class History(StateMachine):
    """Its state is every entry so far, so any loss, repeat or change shows."""

    def __init__(self):
        self.entries = []

    def apply(self, zxid, data):
        self.entries.append(data)

    def snapshot(self):
        return msgspec.msgpack.encode(self.entries)

    def restore(self, source):
        self.entries = msgspec.msgpack.decode(source.read())


def lone(path, **options):
    return Config(1, path, {1: "127.0.0.1:0"}, call_timeout=60, timeout=30, **options)


def numbered(count, size=20, start=0):
    return [(b"%d." % number * size)[:size] for number in range(start, start + count)]


async def write_each(node, entries):
    """One entry a sync."""
    for entry in entries:
        await node.propose(entry)


async def snapshot_written(node):
    """Waits out any snapshot under way, so that the files do not depend on the disk's pace."""
    replica = node._replica
    while not replica.stopped and (replica._snapshotter.is_writing or not replica._store.idle):
        await asyncio.sleep(0.001)


async def kill_image(path, entries, **options):
    """Leave at `path` what a kill would, once all of `entries` have been acknowledged."""
    running = path.with_name(f"{path.name}-running")
    async with Node(lone(running, **options), History()) as node:
        await write_each(node, entries)
        shutil.copytree(running, path)
    return path


async def served(path, **options):
    """What a node that starts on the directory holds."""
    async with Node(lone(path, **options), History()) as node:
        await node.sync()
        return node.machine.entries


def stored(path):
    """The same by recovery's own checks, quickly and without changing the directory."""
    with closing(DiskDirectory(path)) as directory:
        known = state.read_state(directory)
        start = recovery.examine(directory, known, known.identity.founders).start
        machine = History()
        if known.snapshot:
            machine.restore(SnapshotReader(directory, known.snapshot).stream(lambda: None))
        for frame in recovery.scan_log(directory, known, []):
            if frame.last > start.zxid and frame.kind == formats.DATA:
                machine.entries += Batch(frame, False)
        return machine.entries


def header(file):
    return msgspec.msgpack.decode(formats.block_at(file.read_bytes()))


def segments(path):
    """Those that count, oldest first."""
    known = header(path / "state")
    numbers = range(known["oldest_segment"], known["newest_segment"] + 1)
    return [path / f"log-{number:010}" for number in numbers]


def records(segment):
    return formats.places(segment.read_bytes(), header(segment)["salt"])


def fingerprint(path):
    return {file.name: file.read_bytes() for file in path.iterdir()}


def overwrite(file, offset, data):
    with file.open("r+b") as opened:
        opened.seek(offset)
        opened.write(data)


def flip(file, offset):
    overwrite(file, offset, bytes([file.read_bytes()[offset] ^ 1 << offset % 8]))


@contextmanager
def flipped(file, offset):
    flip(file, offset)
    yield
    flip(file, offset)
