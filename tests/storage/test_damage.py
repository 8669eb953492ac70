"""Spoiled files: a lone node refuses and names the file, and one with peers recovers from them."""

import asyncio
import os
import re
from contextlib import AsyncExitStack, suppress
from itertools import product

import pytest
from support import datadir, formats
from support.datadir import History, flipped, lone, numbered, records, segments, served, stored
from support.embedding import configs, leader_of, running
from support.waiting import until

from zabfast import DataDamaged, Node, Stopped

ENTRIES = numbered(40)
SMALL = {"snapshot_bytes": 4096}


async def fill(nodes, entries=ENTRIES):
    """Leaves each node with a snapshot and several segments."""
    await datadir.write_each(nodes[0], entries)
    await asyncio.gather(*(node.sync() for node in nodes))
    await asyncio.gather(*map(datadir.snapshot_written, nodes))


def snapshot(path):
    return path / datadir.header(path / "state")["snapshot"]


@pytest.fixture
async def path(tmp_path):
    async with Node(lone(tmp_path / "data", **SMALL), History()) as node:
        await fill([node])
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
    "oldest segment": lambda path: next(filter(records, segments(path))),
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


async def test_no_segment_can_go_missing_unnoticed(path):
    for file in segments(path):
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
            await fill([node], expected[-45:])

    async with running(others, History):
        await catch_up_and_write()
        for find, spoil in product(FILES.values(), (os.remove, rot)):
            spoil(find(path))
            kept = set(datadir.fingerprint(path).values())
            with suppress(FileNotFoundError):
                kept.remove((path / "state").read_bytes())
            await catch_up_and_write()
            assert {file.read_bytes() for file in path.glob("damaged-*")} == kept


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
