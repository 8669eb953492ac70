"""A failed write or sync stops the node, which then starts unaided with all it acknowledged."""

import asyncio
import errno
import itertools
import os
import resource
import subprocess
import sys
from pathlib import Path

import pytest
from support.apart import in_a_process, private_mounts
from support.datadir import History, lone, numbered, served, snapshot_written

from zabfast import Node, OutcomeUnknown, Stopped, ZabError
from zabfast._native import platform

SYNCS = ["fdatasync", "fsync"] if platform.LINUX else ["fsync"]


async def write_until_stopped(path, entries, **options):
    """Gives how many were acknowledged, and why the node stopped, if it did."""
    count = 0
    try:
        async with Node(lone(path, **options), History()) as node:
            for entry in entries:
                await node.propose(entry)
                count += 1
                await snapshot_written(node)
        await node.wait_stopped()
    except ZabError as error:
        return count, str(error)
    return count, None


async def check_restart(path, entries, count, **options):
    assert await served(path, **options) in (entries[:count], entries[: count + 1])


@pytest.mark.parametrize(
    ("device", "error", "size"),
    [
        ("/dev/full", "No space left", 4),
        ("/dev/full", "No space left", 1 << 20),
        ("/dev/null", "Invalid argument", 1 << 20),
    ],
    ids=["direct write", "write", "fdatasync"],
)
async def test_a_failure_in_the_log_is_never_acknowledged(tmp_path, device, error, size):
    async with Node(lone(tmp_path), History()) as node:
        await node.propose(b"before")
        appender = node._replica._workers.journal.appender
        with open(device, "wb") as broken:
            for file in filter(None, (appender.file, appender.direct)):
                os.dup2(broken.fileno(), file.fileno(), False)
        with pytest.raises(OutcomeUnknown, match=f"{error}.*log-0000000002"):
            await node.propose(bytes(size))
        with pytest.raises(Stopped, match=error):
            await node.wait_stopped()
        with pytest.raises(Stopped, match=error):
            node.propose(b"after")
        assert node.machine.entries == [b"before"]
    assert await served(tmp_path) == [b"before"]


@pytest.mark.parametrize("call", ["pwrite", *SYNCS, "rename", "unlink"])
async def test_any_one_failure_in_any_other_file_stops_the_node(tmp_path, monkeypatch, call):
    entries, real = numbered(5, 1000), getattr(os, call)
    # A block is two writes, and an odd step meets both kinds.
    for doomed in itertools.count(0, 5 if call == "pwrite" else 1):
        calls, path = itertools.count(), tmp_path / str(doomed)

        def fail_once(*args, calls=calls, doomed=doomed):
            if next(calls) == doomed:
                raise OSError(errno.EIO, "the planted failure")
            return real(*args)

        with monkeypatch.context() as patch:
            patch.setattr(os, call, fail_once)
            count, reason = await write_until_stopped(path, entries, snapshot_bytes=1024)
        await check_restart(path, entries, count)
        if count == len(entries):  # any later failure races with the close
            break
        assert "the planted failure" in reason
    assert doomed > 0


async def outgrow_the_file_size_limit(path):
    entries = numbered(100, 5000)
    resource.setrlimit(resource.RLIMIT_FSIZE, (200_001, resource.RLIM_INFINITY))
    count, reason = await write_until_stopped(path, entries)
    assert 0 < count < len(entries)
    assert "File too large" in reason
    resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    await check_restart(path, entries, count)


async def fill_the_disk(root):
    """At many levels, so that each kind of file gets to be the one that does not fit."""
    entries, culprits = numbered(200, 3000), set()
    for free in range(0, 400_000, 20_480):
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=2m", "tmpfs", root], check=True)
        path, ballast = root / "data", root / "ballast"
        ballast.write_bytes(bytes((2 << 20) - free))
        count, reason = await write_until_stopped(path, entries, snapshot_bytes=20_000)
        assert "No space left" in reason
        culprits.update(kind for kind in ("state", "log", "snapshot") if f"data/{kind}" in reason)
        ballast.unlink()
        await check_restart(path, entries, count)
    assert culprits == {"state", "log", "snapshot"}


def test_a_write_that_only_partly_fits(tmp_path):
    in_a_process(outgrow_the_file_size_limit, tmp_path)


def test_a_full_disk(tmp_path):
    in_a_process(fill_the_disk, tmp_path, private_mounts(tmp_path))


if __name__ == "__main__":
    asyncio.run(globals()[sys.argv[1]](Path(sys.argv[2])))
