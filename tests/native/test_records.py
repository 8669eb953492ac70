"""The worker and appender write the documented records, and the reader takes nothing else."""

import errno
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import formats
from support.formats import FIRST_RECORD, MemoryFile
from support.fuzzing import entries, mutate, seeded, unsigned

from zabfast._native.disk.record import RecordReader
from zabfast._native.disk.worker import Worker
from zabfast._native.wire.draft import Draft
from zabfast._native.wire.frame import DATA
from zabfast._storage.files import DiskFile

SALT = 0x5EED
groups = st.lists(st.lists(entries, min_size=1, max_size=3), min_size=1, max_size=4)


def append(file, groups, salt=SALT):
    """Each group is a list of frames' entries, and shares a sync."""
    worker = Worker()
    worker.appender.switch(file, salt)
    for group in groups:
        for each in group:
            worker.append(Draft().extend(each).seal(DATA, 0, 0, 0))
        worker.flush()
        worker.step()
        worker.reap()
    return file


def read(file, salt=SALT):
    reader = RecordReader(file, salt, FIRST_RECORD)
    return [frame.wire for frame in reader], reader.was_synced()


def frames_of(groups):
    return [formats.frame(each) for group in groups for each in group]


@seeded(80)
@given(groups, unsigned(63))
def test_records_are_written_as_documented_and_read_back(groups, salt):
    file, expected = append(MemoryFile(), groups, salt), bytes(FIRST_RECORD)
    for group in groups:
        synced = len(expected)
        for each in group:
            expected += formats.record(formats.frame(each), salt, len(expected), synced)
    assert file.data[FIRST_RECORD:].rstrip(b"\0") == expected[FIRST_RECORD:].rstrip(b"\0")
    assert read(file, salt) == (frames_of(groups), False)


def test_a_real_file_takes_groups_beyond_one_write_and_frames_beyond_one_read(tmp_path):
    random = Random(0)
    sizes = [[random.randrange(300) for _ in range(count)] for count in (255, 256, 257, 700)]
    sizes.append([*range(65_400, 65_560, 8), 1 << 20])
    groups = [[[random.randbytes(size)] for size in group] for group in sizes]
    file = append(DiskFile(str(tmp_path / "log"), True, set()), groups)
    assert read(file) == (frames_of(groups), False)
    file.close()


@seeded(60)
@given(groups, st.integers(0, 3))
def test_leftovers_of_a_recycled_file_never_pass(groups, kept):
    file = append(append(MemoryFile(), groups, SALT + 1), groups[:kept])
    assert read(file) == (frames_of(groups[:kept]), False)


@seeded(150)
@given(groups, st.integers(0, 2**32))
def test_a_hole_counts_as_damage_exactly_if_a_later_group_shows_it_was_synced(groups, seed):
    file, random = append(MemoryFile(), groups), Random(seed)
    places = formats.places(file.data, SALT)
    index = random.randrange(len(places))
    file.data[random.randrange(places[index].start, places[index].end)] ^= 1 << random.randrange(8)
    assert read(file) == (frames_of(groups)[:index], index < len(places) - len(groups[-1]))


def test_a_mangled_file_gives_a_prefix_of_its_frames():
    groups = [[[b"a", b"bc"], [b"def"]], [[b""]], [[b"g" * 100] * 3]]
    whole, frames, random = append(MemoryFile(), groups).data, frames_of(groups), Random(0)
    whole = whole[FIRST_RECORD : formats.places(whole, SALT)[-1].end]
    lengths = set()
    for _ in range(3000):
        taken, _ = read(MemoryFile(bytes(FIRST_RECORD) + mutate(whole, random)))
        assert taken == frames[: len(taken)]
        lengths.add(len(taken))
    assert lengths == {0, 1, 2, 3, 4}


@pytest.mark.parametrize(
    "fields",
    [{"size": 0}, {"size": 2**32 - 8}, {"count": 0}, {"count": 2**24}, {"ends": [9, 3]}],
    ids=str,
)
def test_a_well_sealed_record_of_a_hostile_frame_is_not_read(fields):
    record = formats.record(formats.frame([b"a", b"bc"], **fields), SALT, FIRST_RECORD, 0)
    assert read(MemoryFile(bytes(FIRST_RECORD) + record + bytes(100))) == ([], False)


def test_after_a_failed_sync_nothing_is_reported_done_and_nothing_more_is_tried():
    class Failing(MemoryFile):
        def sync(self):
            done.append("sync")
            raise OSError(errno.EIO, "no good")

    worker, done = Worker(), []
    worker.appender.switch(Failing(), SALT)
    worker.run(lambda: done.append("job"), lambda: done.append("then"))
    for _ in range(2):
        worker.append(Draft().extend([b"a"]).seal(DATA, 0, 0, 0).stamp(1, 0, 0, 0))
        worker.run(lambda: done.append("late job"), lambda: done.append("late then"))
        worker.step()
        with pytest.raises(OSError, match="no good"):
            worker.reap()
    assert (done, worker.durable) == (["job", "sync", "then"], 0)
