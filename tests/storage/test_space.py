"""Disk use stays level, and snapshots cost no more than the writes that cause them."""

import os
from contextlib import suppress

import pytest
from support.datadir import lone, snapshot_written

from zabfast import Node, StateMachine

INTERVAL = 1 << 17
ENTRY = bytes(8000)


class Ballast(StateMachine):
    def __init__(self, size=0):
        self.size, self.count, self.snapshots = size, 0, 0

    def apply(self, zxid, data):
        self.count += 1

    def snapshot(self):
        self.snapshots += 1
        return b"%20d" % self.count + bytes(self.size)

    def restore(self, source):
        self.count = int(source.read(20))


def disk_use(path):
    total = 0
    for file in os.scandir(path):
        with suppress(FileNotFoundError):
            total += file.stat().st_size
    return total


async def write(node, count, after_each=None):
    """Gives the peak of disk use."""
    peak = 0
    for _ in range(count):
        zxid = await node.propose(ENTRY)
        if after_each:
            await after_each(zxid)
        await snapshot_written(node)
        peak = max(peak, disk_use(node.config.data_dir))
    return peak


@pytest.mark.parametrize("state", [0, INTERVAL, 8 * INTERVAL])
async def test_disk_use_and_snapshot_cost_are_in_proportion(tmp_path, state):
    count, interval = 1000, max(state, INTERVAL)
    async with Node(lone(tmp_path, snapshot_bytes=INTERVAL), Ballast(state)) as node:
        peak = await write(node, count)
    written = count * len(ENTRY)
    assert 0.8 * written / interval < node.machine.snapshots < 1.02 * written / interval + 1
    # An interval of log and a few more segments, each up to twice its share, and two snapshots.
    assert peak < 2 * (interval + 7 * INTERVAL // 2) + 2 * state + 100_000 < written
    async with Node(node.config, Ballast()) as restarted:
        await restarted.sync()
        assert restarted.machine.count == count


async def test_in_a_steady_state_segments_are_recycled_and_not_made(tmp_path, monkeypatch):
    made, real = [], os.open

    def note_new_files(path, *args, **options):
        if not os.path.exists(path):
            made.append(os.path.basename(path).split("-")[0])
        return real(path, *args, **options)

    async with Node(lone(tmp_path, snapshot_bytes=INTERVAL), Ballast()) as node:
        await write(node, 200)
        monkeypatch.setattr(os, "open", note_new_files)
        await write(node, 200)
    assert set(made) == {"snapshot"}


async def test_a_plain_log_that_is_trimmed_stays_level(tmp_path):
    async with Node(lone(tmp_path, snapshot_bytes=INTERVAL)) as node:
        assert await write(node, 400, node.trim) < 12 * INTERVAL


async def test_restarts_do_not_put_off_the_snapshot_for_ever(tmp_path):
    for _ in range(40):
        async with Node(lone(tmp_path, snapshot_bytes=INTERVAL), Ballast()) as node:
            peak = await write(node, 8)
    assert node.machine.count == 320
    assert peak < 10 * INTERVAL


async def test_a_start_clears_away_what_a_crash_left_and_nothing_else(tmp_path):
    async with Node(lone(tmp_path), Ballast()) as node:
        await write(node, 1)
    for name in ("snapshot-0000000100000001-ab", "log-0000000003", "state.new", "myid"):
        (tmp_path / name).write_bytes(b"x" * 100_000)
    async with Node(lone(tmp_path), Ballast()) as node:
        await write(node, 1)
    assert node.machine.count == 2
    assert sorted(os.listdir(tmp_path)) == [*(f"log-000000000{n}" for n in "123"), "myid", "state"]
    assert (tmp_path / "log-0000000003").stat().st_size < 100_000
