"""What a crash leaves is forgiven. Any other damage or gap stops the import."""

import re

import pytest
from support.importing import assert_imports_exactly, history_of
from support.zkfiles import PACKERS, Workload, ZooKeeper, record
from support.zkwire import pack

from zabfast import DataDamaged


def worked(tmp_path, release=8, count=12):
    zookeeper = ZooKeeper(tmp_path, release)
    Workload(zookeeper, 1).run(count)
    return zookeeper


def flipped(data, at, bit):
    return data[:at] + bytes([data[at] ^ 1 << bit]) + data[at + 1 :]


@pytest.mark.parametrize("padding", [0, 300])
def test_a_last_record_torn_at_any_byte_is_dropped(tmp_path, padding):
    zookeeper = worked(tmp_path)
    start, size = zookeeper.commit(zookeeper.create("/torn", b"BBB"))
    whole = zookeeper.log.read_bytes()
    for kept in range(size):
        zookeeper.log.write_bytes(whole[: start + kept] + bytes(padding))
        history = history_of(zookeeper)
        assert (history.last_zxid, history.digest_matches) == (zookeeper.zxid - 1, True)
        warned = f"Dropped the torn last record of {zookeeper.log}, at offset {start}."
        assert (warned in history.warnings) == any(whole[start : start + kept])


@pytest.mark.parametrize("kept", [0, 7, 16, 30])
async def test_a_log_torn_before_a_restart_is_followed_by_the_next(tmp_path, kept):
    zookeeper = worked(tmp_path)
    zookeeper.roll()
    torn = b"ZKLG" + pack("iq", 2, 0) + record(bytes(range(50)))
    (zookeeper.folder / f"log.{zookeeper.next_zxid:x}").write_bytes(torn[:kept])
    await assert_imports_exactly(zookeeper)
    zookeeper.elect(2)
    Workload(zookeeper, 2).run(5)
    await assert_imports_exactly(zookeeper)


@pytest.mark.parametrize("padding", [0, 5000])
def test_every_flipped_bit_of_a_log_is_found_in_its_record(tmp_path, padding):
    zookeeper = ZooKeeper(tmp_path, release=5)
    records = [zookeeper.commit(zookeeper.create(path)) for path in ("/a", "/b")]
    log, whole = zookeeper.log, zookeeper.log.read_bytes() + bytes(padding)
    for start, size in records:
        for at in range(start, start + size):
            for bit in range(8):
                log.write_bytes(flipped(whole, at, bit))
                with pytest.raises(DataDamaged, match=f"{log} is damaged at offset {start}: "):
                    history_of(zookeeper)


def test_a_hole_in_a_log_is_not_its_end(tmp_path):
    zookeeper = worked(tmp_path, release=5)
    start, size = zookeeper.commit(zookeeper.create("/lost"))
    zookeeper.commit(zookeeper.create("/after"))
    whole = zookeeper.log.read_bytes()
    for kept in (0, 20):
        hole = bytes(size - kept + 3_000_000)
        zookeeper.log.write_bytes(whole[: start + kept] + hole + whole[start + size :])
        with pytest.raises(DataDamaged, match=f"damaged at offset {start}: "):
            history_of(zookeeper)


def test_every_flipped_byte_of_a_snapshot_is_found(tmp_path):
    zookeeper = worked(tmp_path, release=9)
    snapshot = zookeeper.snapshot()
    whole = snapshot.read_bytes()
    for at in range(len(whole)):
        snapshot.write_bytes(flipped(whole, at, at % 8))
        with pytest.raises(DataDamaged, match=rf"{snapshot} is damaged at offset \d+: "):
            history_of(zookeeper)


@pytest.mark.parametrize("suffix", [".gz", ".snappy"])
def test_damage_to_a_compressed_snapshot_is_found(tmp_path, suffix):
    zookeeper = worked(tmp_path, count=40)
    snapshot = zookeeper.snapshot(suffix=suffix)
    whole = snapshot.read_bytes()
    for at in (0, len(whole) // 2):
        snapshot.write_bytes(whole[:at] + b"\xff" * 4 + whole[at + 4 :])
        with pytest.raises(DataDamaged, match=rf"{snapshot}.* is damaged at .*offset \d+: "):
            history_of(zookeeper)


@pytest.mark.parametrize("suffix", PACKERS)
def test_a_snapshot_cut_at_any_byte_gives_way_to_the_one_before(tmp_path, suffix):
    zookeeper = worked(tmp_path, release=9)
    snapshot = zookeeper.snapshot(suffix=suffix)
    zookeeper.commit(zookeeper.create("/later"))
    whole, skipped = snapshot.read_bytes(), 0
    for kept in range(len(whole)):
        snapshot.write_bytes(whole[:kept])
        history = history_of(zookeeper)
        assert (history.last_zxid, history.digest_matches) == (zookeeper.zxid, True)
        skipped += f"Skipped {snapshot}" in history.warnings[0]
    assert skipped > len(whole) * 0.9  # with only a trailer gone, the tree is whole


async def test_an_unfinished_snapshot_may_have_a_finished_twin(tmp_path):
    zookeeper = worked(tmp_path)
    zookeeper.snapshot()
    zookeeper.snapshot(suffix=".gz").write_bytes(b"")
    await assert_imports_exactly(zookeeper)


def three_logs(tmp_path, release):
    zookeeper, logs = ZooKeeper(tmp_path, release), []
    for name in "abc":
        zookeeper.commit(zookeeper.create(f"/{name}"))
        zookeeper.commit(zookeeper.set_data(f"/{name}", b"data"))
        logs.append(zookeeper.log)
        zookeeper.roll(padding=0)
    return zookeeper, logs


@pytest.mark.parametrize("lost", [0, 1])
def test_a_missing_log_is_a_gap(tmp_path, lost):
    zookeeper, logs = three_logs(tmp_path, release=5)
    logs[lost].unlink()
    with pytest.raises(DataDamaged, match=f"{logs[lost + 1]} has a gap at offset 0"):
        history_of(zookeeper)


def test_a_missing_record_is_a_gap(tmp_path):
    zookeeper = worked(tmp_path, release=5)
    start, size = zookeeper.commit(zookeeper.create("/lost"))
    zookeeper.commit(zookeeper.create("/after"))
    whole = zookeeper.log.read_bytes()
    zookeeper.log.write_bytes(whole[:start] + whole[start + size :])
    with pytest.raises(DataDamaged, match=f"{zookeeper.log} has a gap at offset {start}"):
        history_of(zookeeper)


def test_a_torn_record_that_later_ones_follow_is_a_gap(tmp_path):
    zookeeper, logs = three_logs(tmp_path, release=5)
    logs[1].write_bytes(logs[1].read_bytes()[:-1])
    with pytest.raises(DataDamaged, match=f"{logs[2]} has a gap"):
        history_of(zookeeper)


@pytest.mark.parametrize("finished", [False, True])
def test_a_log_that_ends_before_what_a_snapshot_saw_is_a_gap(tmp_path, finished):
    zookeeper, _ = three_logs(tmp_path, release=5)
    zookeeper.commit(zookeeper.create("/before"))
    snapshot = zookeeper.snapshot(lambda: zookeeper.commit(zookeeper.set_data("/a", b"")))
    zookeeper.log.unlink()
    if not finished:
        snapshot.write_bytes(snapshot.read_bytes()[:100])
    with pytest.raises(DataDamaged, match=r"the log has a gap.*which a snapshot has seen"):
        history_of(zookeeper)


def test_a_log_with_no_snapshot_must_be_the_first(tmp_path):
    zookeeper = ZooKeeper(tmp_path, release=4, epoch=5)
    zookeeper.commit(zookeeper.create("/a"))
    with pytest.raises(DataDamaged, match="has no finished snapshot"):
        history_of(zookeeper)


def test_only_the_digest_shows_a_log_missing_from_the_end_of_an_epoch(tmp_path):
    zookeeper, logs = three_logs(tmp_path, release=8)
    zookeeper.elect(2)
    start, _ = zookeeper.commit(zookeeper.create("/d"))
    zookeeper.commit(zookeeper.error())
    logs[2].unlink()
    where = re.escape(f"digest in {zookeeper.log} at offset {start}.")
    with pytest.raises(DataDamaged, match=where):
        history_of(zookeeper)
    assert history_of(zookeeper, ignore_digest=True).digest_matches is False


def test_a_snapshot_with_no_later_log_is_checked_against_its_own_digest(tmp_path):
    zookeeper = worked(tmp_path)
    zookeeper.digest = lambda: 1
    snapshot = zookeeper.snapshot()
    with pytest.raises(DataDamaged, match=f"digest in {snapshot} at offset"):
        history_of(zookeeper)


@pytest.mark.parametrize(
    "step", [(999, pack("s", "/a")), (2, pack("s", "a")), (5, pack("s", "/a")), (14, b"\1\0\0\0")]
)
def test_a_transaction_that_cannot_be_read_stops_it(tmp_path, step):
    zookeeper = worked(tmp_path, release=5)
    start, _ = zookeeper.commit((*step, lambda: None))
    with pytest.raises(DataDamaged, match=f"offset {start}: a transaction of type {step[0]} is"):
        history_of(zookeeper)


def test_a_damaged_epoch_stops_it(tmp_path):
    zookeeper = worked(tmp_path)
    (zookeeper.folder / "currentEpoch").write_bytes(b"")
    with pytest.raises(DataDamaged, match="currentEpoch is damaged"):
        history_of(zookeeper)
