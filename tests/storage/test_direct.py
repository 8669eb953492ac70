"""Every way of writing the log, on the real kernel."""

import errno
import fcntl
import os
import select
import shutil
import subprocess
from contextlib import closing, contextmanager
from pathlib import Path
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.datadir import History, lone, numbered, segments, served
from support.direct import needs_uring
from support.fuzzing import seeded

from zabfast import ConfigError, Node
from zabfast._driver import host
from zabfast._native.disk.record import FIRST_RECORD, RecordReader
from zabfast._native.disk.uring import Uring
from zabfast._native.disk.worker import Worker
from zabfast._native.wire.draft import Draft
from zabfast._native.wire.frame import DATA
from zabfast._storage import files
from zabfast._storage.files import DiskDirectory
from zabfast._storage.recovery import blank_state
from zabfast._storage.state import create_state, read_state, update_state

pytestmark = needs_uring

sizes = st.one_of(st.integers(0, 5000), st.sampled_from([3480, 3992, 70_000, 2_096_000]))


def written(directory, groups, open_direct, uring=None):
    """The file's bytes, which must hold every frame, and how many groups the loop submitted."""
    file, worker, submitted = directory.open("log", create=True), Worker(uring), 0
    file.truncate(0)
    file.write(0, b"head".ljust(4096, b"\0"))
    worker.appender.switch(file, 7, b"head", open_direct("log"))
    frames, random = [], Random(0)
    for group in groups:
        for size in group:
            frames.append(Draft().extend([random.randbytes(size)]).seal(DATA, 0, 0, 0))
            worker.append(frames[-1])
        worker.flush()
        worker.step()
        worker.reap()
        while not worker.idle:
            submitted += bool(select.select([uring.fd], [], [], 60)[0])
            worker.reap()
    assert [it.wire for it in RecordReader(file, 7, FIRST_RECORD)] == [it.wire for it in frames]
    worker.appender.close()
    return Path(directory.path, "log").read_bytes(), submitted


def test_every_way_leaves_the_same_bytes(tmp_path):
    taken = []

    @seeded(40)
    @given(st.lists(st.lists(sizes, min_size=1, max_size=3), min_size=1, max_size=12))
    def check(groups):
        by_loop, count = written(directory, groups, directory.open_direct, uring)
        assert by_loop == written(directory, groups, directory.open_direct)[0]
        assert by_loop == written(directory, groups, lambda name: None)[0]
        taken.append(count)

    with closing(DiskDirectory(tmp_path)) as directory, closing(Uring()) as uring:
        check()
    assert sum(taken)


@pytest.mark.skipif(not shutil.which("fincore"), reason="fincore is not installed")
async def test_writing_and_reading_a_long_log_leave_little_of_it_in_the_cache(tmp_path):
    async with Node(lone(tmp_path)) as node:
        for _ in range(30):
            await node.propose(bytes(1 << 20))
    async with Node(lone(tmp_path)) as node:
        assert len(await anext(aiter(node.subscribe()))) == 1
    command = ["fincore", "--bytes", "--noheadings", "--output=RES", *segments(tmp_path)]
    assert sum(map(int, subprocess.check_output(command).split())) < 20 << 20


def test_a_direct_write_that_is_refused_goes_through_the_cache(tmp_path):
    # This file answers EINVAL to all but a number, as a device does to blocks of the wrong size.
    with closing(DiskDirectory(tmp_path)) as directory, open("/proc/self/clear_refs", "wb") as bad:
        assert written(directory, [[10], [5000]], lambda name: bad)


def test_a_direct_write_that_fails_is_not_made_good_by_the_cache(tmp_path):
    with (
        closing(DiskDirectory(tmp_path)) as directory,
        open("/dev/full", "wb") as full,
        pytest.raises(OSError, match="No space left"),
    ):
        written(directory, [[10]], lambda name: full)


@pytest.mark.parametrize("refusal", [errno.EINVAL, errno.EOPNOTSUPP])
def test_the_state_goes_through_the_cache_if_it_must(tmp_path, monkeypatch, refusal):
    def refuse_direct(fd, data, offset, pwrite=os.pwrite):
        if fcntl.fcntl(fd, fcntl.F_GETFL) & os.O_DIRECT:
            raise OSError(refusal, os.strerror(refusal))
        return pwrite(fd, data, offset)

    monkeypatch.setattr(os, "pwrite", refuse_direct)
    with closing(DiskDirectory(tmp_path)) as directory:
        create_state(directory, blank_state(1, Random(1)))
        update_state(directory, later := blank_state(1, Random(2)))
        assert read_state(directory) == later


def test_a_signal_that_comes_after_its_write_was_reaped_is_cleared():
    with closing(Uring()) as uring:
        os.eventfd_write(uring.fd, 1)
        Worker(uring).reap()
        assert select.select([uring.fd], [], [], 0)[0] == []


@contextmanager
def mounted(image, path):
    """Gives the file in which the kernel counts what the device has done."""
    path.mkdir()
    if subprocess.run(["mount", "-o", "loop", image, path], capture_output=True).returncode:
        pytest.skip("cannot mount a loop device")
    try:
        device = path.stat().st_dev
        yield Path(f"/sys/dev/block/{os.major(device)}:{os.minor(device)}/stat")
    finally:
        subprocess.run(["umount", path], check=True)


needs_mkfs = pytest.mark.skipif(not shutil.which("mkfs.ext4"), reason="mkfs.ext4 is not installed")


def formatted(image):
    subprocess.run(["mkfs.ext4", "-qF", "-b4096", image, "16M"], check=True, capture_output=True)
    return image


def flushes(counters):
    return int(counters.read_text().split()[15])


@needs_mkfs
@pytest.mark.parametrize("uring", [Uring, lambda: None], ids=["loop", "thread"])
async def test_each_write_flushes_the_device_and_survives_a_power_cut(tmp_path, monkeypatch, uring):
    """A copy of a mounted device lacks whatever is only in the cache."""
    monkeypatch.setattr(host, "_open_uring", uring)
    image, cut, entries = formatted(tmp_path / "image"), tmp_path / "cut", numbered(300, 700)
    with mounted(image, tmp_path / "live") as counters:
        async with Node(lone(tmp_path / "live/data"), History()) as node:
            for entry in entries:
                before = flushes(counters)
                await node.propose(entry)
                assert flushes(counters) > before
            shutil.copy(image, cut)
    with mounted(cut, tmp_path / "after"):
        assert await served(tmp_path / "after/data") == entries


@needs_mkfs
def test_each_copy_of_the_state_flushes_the_device(tmp_path):
    with mounted(formatted(tmp_path / "image"), tmp_path / "live") as counters:
        with closing(DiskDirectory(tmp_path / "live/data")) as directory:
            create_state(directory, blank_state(1, Random(1)))
            before, later = flushes(counters), blank_state(1, Random(2))
            update_state(directory, later)
            assert flushes(counters) >= before + 2
            assert read_state(directory) == later
        shutil.copy(tmp_path / "image", tmp_path / "cut")
    with (
        mounted(tmp_path / "cut", tmp_path / "after"),
        closing(DiskDirectory(tmp_path / "after/data")) as directory,
    ):
        assert read_state(directory) == later


async def test_a_start_waits_for_a_write_that_outlives_its_process(tmp_path, monkeypatch):
    """Such a write holds the lock that its process had on the file."""
    async with Node(lone(tmp_path), History()) as node:
        await node.propose(b"entry")
        with segments(tmp_path)[-1].open() as file, pytest.raises(BlockingIOError):
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    with segments(tmp_path)[-1].open() as file:
        fcntl.flock(file, fcntl.LOCK_SH)
        monkeypatch.setattr(files, "_DIRECT_SECONDS", 0.01)
        with pytest.raises(ConfigError, match="has a write under way"):
            await served(tmp_path)
        monkeypatch.setattr(files, "_DIRECT_SECONDS", 60)
        monkeypatch.setattr(files.time, "sleep", lambda _: file.close())
        assert await served(tmp_path) == [b"entry"]


async def test_a_forked_child_keeps_no_part_of_the_ring(tmp_path):
    """If it did, a write of its dead parent's would keep the log locked."""

    def traces():
        links = [os.path.realpath(each) for each in Path("/proc/self/fd").iterdir()]
        text = "".join([*links, Path("/proc/self/maps").read_text()])
        return text.count("io_uring")

    before = traces()  # the event loop may have a ring of its own
    async with Node(lone(tmp_path), History()):
        assert traces() > before
        if not (pid := os.fork()):
            os._exit(traces() > before)
        assert os.waitpid(pid, 0)[1] == 0
