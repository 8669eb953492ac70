"""Spoiled files: a lone node refuses and names the file, and one with peers recovers from them.

Either goes on by itself if its snapshot covers the damage.
"""

import asyncio
import os
import re
import shutil
from contextlib import AsyncExitStack, closing
from dataclasses import replace
from itertools import product

import pytest
from support import datadir, formats
from support.datadir import History, flipped, lone, numbered, records, segments, served, stored
from support.embedding import configs, leader_of, running
from support.waiting import until

from zabfast import Compacted, DataDamaged, Node, Stopped
from zabfast._storage import set_aside
from zabfast._storage.files import DiskDirectory

ENTRIES = numbered(46)
SMALL = {"snapshot_bytes": 4096}


async def fill(nodes, entries=ENTRIES):
    """Leaves each node with a snapshot and several segments."""
    await datadir.write_each(nodes[0], entries)
    await asyncio.gather(*(node.sync() for node in nodes))
    await asyncio.gather(*map(datadir.snapshot_written, nodes))


async def add_two_segments(config, entries):
    """Which no snapshot covers."""
    for part in entries[:3], entries[3:]:
        async with Node(replace(config, snapshot_bytes=1 << 20), History()) as node:
            await datadir.write_each(node, part)


def snapshot(path):
    return path / datadir.header(path / "state")["snapshot"]


@pytest.fixture
async def path(tmp_path):
    async with Node(lone(tmp_path / "data", **SMALL), History()) as node:
        await fill([node], ENTRIES[:-6])
    await add_two_segments(node.config, ENTRIES[-6:])
    assert stored(tmp_path / "data") == ENTRIES
    return tmp_path / "data"


def refused_offset(path, file):
    with pytest.raises(DataDamaged, match=f"{re.escape(str(file))} is damaged") as error:
        stored(path)
    return int(re.search(r"at offset (\d+)", str(error.value))[1])


def test_every_byte_of_a_snapshot_is_checked(path):
    file = snapshot(path)
    for offset in range(file.stat().st_size):
        with flipped(file, offset):
            assert refused_offset(path, file) <= offset


def test_every_byte_of_a_closed_segment_is_checked_or_unused(path):
    file = segments(path)[-2]
    header_end = 12 + len(formats.block_at(file.read_bytes()))
    for start, end in [(0, header_end), *((each.start, each.end) for each in records(file))]:
        for offset in range(start, end):
            with flipped(file, offset):
                assert refused_offset(path, file) == start
    for offset in (header_end, formats.FIRST_RECORD - 1, records(file)[-1].end):
        with flipped(file, offset):
            assert stored(path) == ENTRIES


def test_either_copy_of_the_state_is_enough(path):
    file = path / "state"
    for offset in range(12 + len(formats.block_at(file.read_bytes()))):
        with flipped(file, offset):
            assert stored(path) == ENTRIES
            with flipped(file, formats.SECOND_STATE + offset):
                refused_offset(path, file)
        with flipped(file, formats.SECOND_STATE + offset):
            assert stored(path) == ENTRIES


async def test_a_start_mends_a_bad_copy_of_the_state(path):
    datadir.flip(path / "state", 20)
    assert await served(path) == ENTRIES
    datadir.flip(path / "state", formats.SECOND_STATE + 20)
    assert await served(path) == ENTRIES


def rot(file):
    datadir.flip(file, formats.FIRST_RECORD + 110 if file.name.startswith("log") else 30)
    if file.name == "state":
        datadir.flip(file, formats.SECOND_STATE + 30)


def halve(file):
    os.truncate(file, 30 if file.name == "state" else min(file.stat().st_size // 2, 600))


def misplace(file):
    """Another segment's bytes land here."""
    other = next(each for each in segments(file.parent) if each != file)
    file.write_bytes(other.read_bytes())


FILES = {
    "state": lambda path: path / "state",
    "snapshot": snapshot,
    "closed segment": lambda path: segments(path)[-2],
    "newest segment": lambda path: segments(path)[-1],
}


@pytest.mark.parametrize("spoil", [os.remove, rot, halve, misplace])
@pytest.mark.parametrize("which", FILES)
async def test_a_lone_node_refuses_to_start_and_changes_nothing(path, which, spoil):
    file = FILES[which](path)
    spoil(file)
    before = datadir.fingerprint(path)
    with pytest.raises(DataDamaged, match=rf"{file.name} is (missing|damaged at offset \d+)"):
        await served(path)
    assert datadir.fingerprint(path) == before


def covered(path):
    """Each record that the snapshot covers, with its segment."""
    end = datadir.header(snapshot(path))["ledger"]["zxid"]
    return [
        (file, record)
        for file in segments(path)
        for index, record in enumerate(records(file), 1)
        if datadir.header(file)["base"] + index <= end
    ]


def needed(path):
    """The segments that hold anything beyond the snapshot."""
    end = datadir.header(snapshot(path))["ledger"]["zxid"]
    first = max(i for i, file in enumerate(segments(path)) if datadir.header(file)["base"] <= end)
    return segments(path)[first:]


async def test_rot_in_any_record_that_the_snapshot_covers_does_not_stop_a_lone_node(path):
    places = covered(path)
    assert {file in needed(path) for file, _ in places} == {True, False}
    for number, (file, record) in enumerate(places):
        copy = shutil.copytree(path, path.with_name(str(number)))
        datadir.flip(copy / file.name, (record.start, record.start + 110)[number % 2])
        for _ in range(2):
            assert await served(copy) == ENTRIES
        assert not list(copy.glob("damaged-*"))


@pytest.mark.parametrize("spoil", [os.remove, halve, misplace])
async def test_nor_does_the_loss_of_a_segment_that_it_covers(path, spoil):
    file, _ = covered(path)[0]
    assert file not in needed(path)
    spoil(file)
    assert await served(path) == ENTRIES
    assert stored(path) == ENTRIES  # by which nothing is forgiven


async def test_damage_that_reaches_one_entry_beyond_the_snapshot_is_refused(path):
    file, last = covered(path)[-1]
    datadir.overwrite(file, last.start, bytes(last.end - last.start + 8))
    with pytest.raises(DataDamaged, match=f"damaged at offset {last.start}"):
        await served(path)


async def test_covered_rot_that_a_subscriber_meets_only_ends_the_subscription(path):
    async with Node(lone(path, **SMALL), History()) as node:
        await node.sync()
        file, record = covered(path)[-1]
        datadir.flip(file, record.start)
        with pytest.raises(Compacted) as error:
            async for _ in node.subscribe(datadir.header(file)["base"]):
                pass
        rest = await anext(node.subscribe(error.value.oldest))
        assert rest[0] == ENTRIES[(error.value.oldest & 0xFFFF) - 1]  # a session came first
        await node.propose(b"it goes on")


async def test_no_segment_that_is_needed_can_go_missing_unnoticed(path):
    for file in needed(path):
        file.rename(path / "elsewhere")
        with pytest.raises(DataDamaged, match=f"{file.name} is missing"):
            await served(path)
        (path / "elsewhere").rename(file)
    assert await served(path) == ENTRIES


async def test_a_node_with_peers_recovers_from_each_kind_of_damage_in_turn(tmp_path):
    config, *others = configs(tmp_path, **SMALL)
    path, expected = config.data_dir, []

    async def catch_up_and_write():
        async with Node(config, History()) as node:
            await node.sync()
            assert node.machine.entries == expected
            expected.extend(numbered(45, size=4, start=len(expected)))
            await fill([node], expected[-45:-6])
            await until(lambda: len(sets_aside(path)) <= 2, "the oldest set to go")
        await add_two_segments(config, expected[-6:])

    async with running(others, History):
        await catch_up_and_write()
        for find, spoil in product(FILES.values(), (os.remove, rot)):
            spoil(find(path))
            history = {file.read_bytes() for file in path.glob("[ls][on]*")}
            await catch_up_and_write()
            latest = path.glob(f"damaged-{max(sets_aside(path))}-*")
            assert {file.read_bytes() for file in latest} == history
    assert sets_aside(path) == {7, 8}


def sets_aside(path):
    return {int(file.name.split("-")[1]) for file in path.glob("damaged-*")}


async def test_nothing_that_was_set_aside_goes_until_the_node_is_whole(tmp_path):
    members = configs(tmp_path)
    async with running(members, History) as nodes:
        await nodes[0].propose(b"one")
        await nodes[0].sync()
    path = members[0].data_dir
    for _ in range(4):
        os.truncate(segments(path)[-1], 600)
        async with Node(replace(members[0], timeout=0.01), History()):
            await asyncio.sleep(0.05)
    assert sets_aside(path) == {1, 2, 3, 4}
    with closing(DiskDirectory(path)) as directory:
        set_aside.prune(directory, cluster=1)  # as if it had joined another since
    assert sets_aside(path) == {1, 2, 3, 4}
    async with running(members, History):
        await until(lambda: 1 not in sets_aside(path), "the oldest set to go")


async def test_a_damaged_node_and_a_stale_one_wait_for_the_one_that_has_the_writes(tmp_path):
    members = configs(tmp_path)
    async with running(members[:2], History) as (first, second):
        async with Node(members[2], History()) as third:
            await third.propose(b"on all three")
            nodes = first, second, third
            await until(lambda: not any(each.status().problem for each in nodes), "all to count")
        await first.propose(b"on two")
    rot(segments(members[1].data_dir)[-1])

    async with AsyncExitStack() as stack:
        second, third = await stack.enter_async_context(running(members[1:], History))
        barrier = third.sync()
        await until(lambda: "damaged" in third.status().problem, "the diagnosis")
        await asyncio.wait([barrier], timeout=0.3)
        assert not barrier.done()
        await stack.enter_async_context(Node(members[0], History()))
        await asyncio.gather(barrier, second.sync())
        assert second.machine.entries == third.machine.entries == [b"on all three", b"on two"]


async def test_rot_that_a_subscriber_meets_halts_the_node(tmp_path):
    async with Node(lone(tmp_path, **SMALL)) as node:
        await datadir.write_each(node, ENTRIES)
        file = segments(tmp_path)[2]
        rot(file)
        seen = []
        with pytest.raises(Stopped, match=f"{file.name} is damaged at offset 512"):
            async for batch in node.subscribe():
                seen += batch
    assert (
        seen == ENTRIES[: sum(len(records(each)) for each in segments(tmp_path)[:2]) - 1]
    )  # a session


async def test_a_leader_halts_rather_than_send_a_rotten_snapshot(tmp_path):
    members = configs(tmp_path, **SMALL)
    async with running(members[:2], History) as nodes:
        async with Node(members[2], History()) as late:
            await until(lambda: late.status().problem is None, "its vote to count")
        await fill(nodes)
        leader = await leader_of(nodes)
        file = snapshot(leader.config.data_dir)
        datadir.flip(file, file.stat().st_size - 20)

        async with Node(members[2], History()) as late:
            with pytest.raises(Stopped, match=f"{file.name} is damaged at offset"):
                await leader.wait_stopped()
            await late.sync()
            assert late.machine.entries == ENTRIES
            async with Node(leader.config, History()) as healed:
                await healed.sync()
                assert healed.machine.entries == ENTRIES
