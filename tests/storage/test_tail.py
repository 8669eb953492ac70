"""The end of the log: a torn write is dropped, and anything worse is refused."""

import errno
import os
import re
import shutil

import pytest
from support import datadir
from support.datadir import History, kill_image, lone, numbered, records, segments, served, stored

from zabfast import ConfigError, DataDamaged, Node

ENTRIES = numbered(6)


@pytest.fixture
async def killed(tmp_path):
    return await kill_image(tmp_path / "data", ENTRIES)


def refusal(file):
    return pytest.raises(DataDamaged, match=rf"{re.escape(str(file))} is damaged at offset \d+")


async def test_a_log_cut_at_any_byte_is_refused(killed):
    log = segments(killed)[-1]
    for size in reversed(range(records(log)[-1].end)):
        os.truncate(log, size)
        with refusal(log):
            stored(killed)


async def test_a_cut_among_writes_that_each_grew_the_file_is_refused(tmp_path):
    path = await kill_image(tmp_path / "data", numbered(4, 200_000))
    log = segments(path)[-1]
    for record in reversed(records(log)[:-1]):
        for size in (record.end - 1, record.start + 200, record.start + 1, record.start):
            os.truncate(log, size)
            with refusal(log):
                stored(path)


@pytest.mark.parametrize("arrived", ["its start", "its end"])
async def test_a_write_torn_at_any_byte_is_dropped(killed, arrived):
    log = segments(killed)[-1]
    last, whole = records(log)[-1], log.read_bytes()
    for tear in range(last.start, last.end):
        start, end = (tear, last.end) if arrived == "its start" else (last.start, tear + 1)
        datadir.overwrite(log, 0, whole)
        datadir.overwrite(log, start, bytes(end - start))
        assert stored(killed) == (ENTRIES[:-1] if any(whole[start:end]) else ENTRIES)


async def test_what_follows_a_tear_never_comes_back(killed):
    log = segments(killed)[-1]
    with datadir.flipped(log, records(log)[-1].end - 1):
        async with Node(lone(killed), History()) as node:
            await node.propose(b"after the tear")
    assert await served(killed) == [*ENTRIES[:-1], b"after the tear"]


async def test_rot_before_the_last_write_is_refused_at_its_record(killed):
    log = segments(killed)[-1]
    for record in records(log)[:-1]:
        for offset in range(record.start, record.end):
            expected = pytest.raises(DataDamaged, match=f"at offset {record.start}:")
            with datadir.flipped(log, offset), expected:
                stored(killed)


async def test_after_a_clean_stop_rot_in_the_last_write_is_refused_too(tmp_path):
    async with Node(lone(tmp_path), History()) as node:
        await datadir.write_each(node, ENTRIES)
    log = segments(tmp_path)[-1]
    last = records(log)[-1]
    for offset in range(last.start, last.end):
        with datadir.flipped(log, offset), refusal(log):
            stored(tmp_path)


async def test_an_unreadable_sector_is_not_taken_for_the_end_of_the_log(tmp_path, monkeypatch):
    entries = numbered(80, 32)  # so that a header straddles the start of the bad page
    path = await kill_image(tmp_path / "data", entries)
    log = segments(path)[-1]
    bad, preadv = range(4096, 8192), os.preadv

    def read_up_to_the_bad_page(fd, buffers, offset):
        """As Linux does: an error only if not even the first byte can be read."""
        if os.fstat(fd).st_ino != log.stat().st_ino or offset >= bad.stop:
            return preadv(fd, buffers, offset)
        if offset in bad:
            raise OSError(errno.EIO, os.strerror(errno.EIO))
        return preadv(fd, [memoryview(buffers[0])[: bad.start - offset]], offset)

    with monkeypatch.context() as patch:
        patch.setattr(os, "preadv", read_up_to_the_bad_page)
        with pytest.raises(ConfigError, match=f"Input/output error at offset 4096.*{log.name}"):
            await served(path)
    assert await served(path) == entries


@pytest.mark.parametrize("restarts", [1, 2, 3])
async def test_a_state_file_from_the_past_does_not_cost_the_newer_log(killed, tmp_path, restarts):
    shutil.copy(killed / "state", tmp_path)
    for _ in range(restarts - 1):
        await served(killed)
    async with Node(lone(killed), History()) as node:
        await node.propose(b"newer")
    shutil.copy(tmp_path / "state", killed)
    before = datadir.fingerprint(killed)
    with pytest.raises(DataDamaged, match="state is older than log-"):
        await served(killed)
    assert datadir.fingerprint(killed) == before
