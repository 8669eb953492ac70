"""A real host: descriptors run out, a directory is deleted, a volume fills, a disk hangs."""

import asyncio
import os
import resource
import shutil
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

import pytest
from support.apart import in_a_process, private_mounts
from support.datadir import History, fingerprint, lone, numbered, served, snapshot_written
from support.waiting import until

from zabfast import Config, ConfigError, Node, OutcomeUnknown, Stopped, ZabError
from zabfast._driver import host
from zabfast._storage import files


def take_every_descriptor(held):
    with suppress(OSError):
        while True:
            held.append(os.open(os.devnull, os.O_RDONLY))


async def write_at_the_limit(path):
    """Through many segments and snapshots, while every descriptor that comes free is taken."""
    entries, held = numbered(60, 1000), []
    resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))
    async with Node(lone(path, snapshot_bytes=2048), History()) as node:
        for entry in entries:
            await snapshot_written(node)
            take_every_descriptor(held)
            await node.propose(entry)
        assert node.stats().snapshots_taken > 3
    for fd in held:
        os.close(fd)
    assert await served(path) == entries


async def wait_for_a_descriptor(path):
    files._SPARE_DESCRIPTORS, held = 0, []
    resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))
    config = Config(1, path, {1: "127.0.0.1:0"}, timeout=0.1, snapshot_bytes=1024)
    async with Node(config, History()) as node:
        await node.propose(bytes(1000))
        await snapshot_written(node)
        take_every_descriptor(held)
        write = node.propose(b"needs a new segment")
        await until(lambda: "no file descriptor" in str(node.status().problem), "the diagnosis")
        assert not write.done()
        for fd in held:
            os.close(fd)
        await write


async def fill_and_trim(root):
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=3m", "tmpfs", root], check=True)
    config = Config(1, root, {1: "127.0.0.1:0"}, snapshot_bytes=1 << 19)
    async with Node(config) as node:
        with suppress(ZabError):
            while True:
                last = await node.propose(bytes(100_000), timeout=2)
    with suppress(OSError), open(root / "another program's", "wb", buffering=0) as file:
        while file.write(bytes(4096)):
            pass
    async with Node(config) as node:
        assert await node.sync() >= last
        assert "volume is full" in node.status().problem
        await node.trim(last)
        for _ in range(10):
            await node.propose(bytes(100_000))
        assert node.status().problem is None


@pytest.mark.parametrize("scenario", [write_at_the_limit, wait_for_a_descriptor])
def test_the_limit_on_descriptors_halts_nothing(tmp_path, scenario):
    in_a_process(scenario, tmp_path)


def test_a_log_that_has_filled_its_volume_starts_and_can_be_trimmed(tmp_path):
    in_a_process(fill_and_trim, tmp_path, private_mounts(tmp_path))


async def test_a_node_whose_directory_is_deleted_acknowledges_nothing_more(tmp_path):
    async with Node(lone(tmp_path / "data"), History()) as node:
        await node.propose(b"kept")
        shutil.rmtree(tmp_path / "data")
        with pytest.raises(OutcomeUnknown, match="has been deleted"):
            await node.propose(b"lost")


async def test_an_idle_node_finds_that_its_files_are_gone(tmp_path):
    async with Node(Config(1, tmp_path, {1: "127.0.0.1:0"}, timeout=0.1), History()) as node:
        await node.sync()
        (tmp_path / "state").unlink()
        with pytest.raises(Stopped, match="state"):
            await node.wait_stopped()


async def test_a_directory_that_takes_the_place_of_its_own_is_left_alone(tmp_path):
    path = tmp_path / "data"
    async with Node(lone(path), History()) as old:
        await old.propose(b"old")
        path.rename(tmp_path / "moved")
        assert await served(path) == []
        before = fingerprint(path)
    with pytest.raises(Stopped, match="deleted or moved"):
        await old.wait_stopped()
    assert fingerprint(path) == before


async def test_close_returns_from_a_hung_disk_and_the_lock_outlasts_the_write(
    tmp_path, monkeypatch
):
    config = Config(1, tmp_path, {1: "127.0.0.1:0"}, timeout=0.1)
    answers, real = threading.Event(), os.pwrite
    monkeypatch.setattr(host, "_STALL_SECONDS", 0.1)
    try:
        async with Node(config, History()) as node:
            await node.sync()
            monkeypatch.setattr(os, "pwrite", lambda *args: answers.wait() and real(*args))
            await node.propose(b"kept")
            await until(lambda: node.status().disk == "stalled", "the diagnosis")
        with pytest.raises(ConfigError, match="in use"):
            await served(tmp_path)
    finally:
        answers.set()
    await until(lambda: "zabfast-release" not in [each.name for each in threading.enumerate()])
    assert await served(tmp_path) == [b"kept"]


async def test_a_large_snapshot_is_not_left_in_the_page_cache(tmp_path, monkeypatch):
    evicted = []
    monkeypatch.setattr("zabfast._storage.snapshot._CACHED_BYTES", 3 << 20)
    monkeypatch.setattr(files.DiskFile, "evict", lambda file: evicted.append(file.size() >> 20))
    async with Node(lone(tmp_path, snapshot_bytes=1 << 20), History()) as node:
        await node.propose_many([bytes(1 << 19)] * 14)
        await snapshot_written(node)
    assert evicted == [4, 6]


if __name__ == "__main__":
    asyncio.run(globals()[sys.argv[1]](Path(sys.argv[2])))
