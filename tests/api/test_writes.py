"""What `propose`, `propose_many` and `sync` take and give, and what a machine sees of it."""

import array
import asyncio
import time

import numpy
import pytest
from support.embedding import Journal, configs, leader_of, running

from zabfast import MAX_ENTRY_BYTES, NotCommitted

GRID = numpy.arange(24, dtype=numpy.int32).reshape(4, 6)
ARRAYS = {
    "rows": GRID,
    "flat": GRID.ravel(),
    "column-major": numpy.asfortranarray(GRID),
    "transposed": GRID.T,
    "strided": GRID[::2, 1::2],
    "reversed": GRID[::-1],
    "broadcast": numpy.broadcast_to(GRID[0], (3, 6)),
    "three dimensions": GRID.reshape(2, 3, 4),
    "big-endian": GRID.astype(">u2"),
    "unaligned": numpy.frombuffer(bytes(range(17)), numpy.int64, offset=1),
    "records": numpy.array([(1, 2.5), (3, 4.5)], [("a", "u1"), ("b", "f8")]),
    "strings": numpy.array([b"ab", b"c"]),
    "dates": numpy.array(["2020-01-01", "2021-01-01"], "datetime64[s]"),
    "empty rows": numpy.empty((3, 0)),
    "no rows": numpy.empty((0, 3)),
}


class Batches(Journal):
    def __init__(self):
        self.batches = []

    def apply_batch(self, batch):
        self.batches.append(batch)
        return [len(entry) for entry in batch]


class Numbers(Journal):
    """Passes over batches of empty entries without looking at each."""

    def apply_batch(self, batch):
        self.entries += map(int, batch) if batch.data else ()


@pytest.fixture
async def node(tmp_path):
    async with running(configs(tmp_path, 1), Journal) as [node]:
        yield node


@pytest.fixture
async def batching(tmp_path):
    async with running(configs(tmp_path, 1), Batches) as [node]:
        yield node


async def test_calls_on_every_node_apply_everywhere_in_call_order(tmp_path):
    async with running(configs(tmp_path), Journal) as nodes:
        calls = {
            (data := b"%d:%04d" % (node.config.id, n)): node.propose(data)
            for n in range(500)
            for node in nodes
        }
        places = await asyncio.gather(*calls.values())
        await leader_of(nodes)
        entries = nodes[0].machine.entries
        assert all(node.machine.entries == entries for node in nodes)
        assert [entries[place - 1] for place in places] == list(calls)
        assert sorted(entries, key=lambda entry: entry[0]) == sorted(calls)


async def test_sync_shows_a_write_acknowledged_elsewhere_and_writes_nothing(tmp_path):
    async with running(configs(tmp_path), Journal) as nodes:
        for n in range(1, 31):
            writer, reader = nodes[n % 3], nodes[(n + 1) % 3]
            [zxid] = await writer.propose_many([b"x"])
            assert await asyncio.gather(reader.sync(), reader.sync()) == [zxid, zxid]
            assert len(reader.machine.entries) == n
            assert reader.status().logged == zxid


async def test_with_no_machine_a_write_gives_its_zxid(tmp_path):
    async with running(configs(tmp_path, 1)) as [node]:
        first, many = await asyncio.gather(node.propose(b"a"), node.propose_many([b"b", b"c"]))
        assert first == node.status().epoch << 32 | 2  # after the entry that opens its session
        assert many == range(first + 1, first + 3)


async def test_anything_like_bytes_is_an_entry(node):
    entries = [b"", bytearray(b"ab"), memoryview(b"abcd")[::2], array.array("H", [1]), GRID.T]
    for entry in entries:
        node.propose(entry)
    await node.propose_many(iter(entries))
    assert node.machine.entries == [b"", b"ab", b"ac", b"\1\0", GRID.T.tobytes()] * 2


async def test_an_array_of_any_layout_gives_an_entry_a_row(node):
    for name, rows in ARRAYS.items():
        node.machine.entries.clear()
        assert len(await node.propose_many(rows)) == len(rows), name
        assert node.machine.entries == [rows[i : i + 1].tobytes() for i in range(len(rows))], name


async def test_a_buffer_is_free_to_reuse_when_the_call_returns(node):
    buffer, rows = bytearray(b"a"), numpy.array([b"a"])
    calls = [node.propose(buffer), node.propose_many([buffer]), node.propose_many(rows)]
    buffer[:], rows[0] = b"changed", b"b"
    await asyncio.gather(*calls)
    assert node.machine.entries == [b"a"] * 3


async def test_no_entries_are_no_write(node):
    assert await node.propose_many([]) == range(0)
    assert await node.sync() == node.status().logged == node.status().backlog == 0


async def test_a_bad_call_raises_at_once_and_disturbs_no_other(node):
    too_large = bytes(MAX_ENTRY_BYTES + 1)
    node.propose(b"before")
    for call, args, error, message in [
        (node.propose, ["text"], TypeError, "bytes-like"),
        (node.propose, [3], TypeError, "bytes-like"),
        (node.propose, [b"x", -1], ValueError, "timeout must be"),
        (node.propose, [b"x", float("nan")], ValueError, "timeout must be"),
        (node.propose, [b"x", "1"], TypeError, "number"),
        (node.propose, [too_large], NotCommitted, "16,777,217 bytes is over the limit of 16 MiB"),
        (node.propose_many, [b"xy"], TypeError, "for one entry, use propose"),
        (node.propose_many, [[b"x", None]], TypeError, "bytes-like"),
        (node.propose_many, [[b"x", too_large[1:]]], NotCommitted, "limit of 16 MiB"),
        (node.propose_many, [numpy.array([b"x", 1], object)], TypeError, "Python objects"),
        (node.propose_many, [numpy.array(1)], TypeError, "unsized"),
        (node.propose_many, [numpy.empty((2**24 + 1, 0))], NotCommitted, "limit of 16,777,216"),
        (node.propose_many, [numpy.broadcast_to(1, (2**20, 2**20))], NotCommitted, "16 MiB"),
        (node.sync, [-1], ValueError, "timeout must be"),
    ]:
        with pytest.raises(error, match=message):
            call(*args)
    await node.propose(b"after")
    assert node.machine.entries == [b"before", b"after"]


async def test_another_thread_is_turned_away(node):
    await node.sync()
    for call, args in (node.propose, [b"x"]), (node.propose_many, [[b"x"]]), (node.sync, []):
        with pytest.raises(RuntimeError, match="threads use BlockingNode"):
            await asyncio.to_thread(call, *args)


async def test_the_largest_entry_crosses_the_network_whole(tmp_path):
    entry = numpy.random.default_rng(1).bytes(MAX_ENTRY_BYTES)
    async with running(configs(tmp_path, 2), Journal) as nodes:
        await nodes[0].propose(entry)
        await leader_of(nodes)
        assert all(node.machine.entries == [entry] for node in nodes)


async def test_a_batch_of_mixed_sizes(batching):
    await batching.sync()
    began = time.time()
    calls = batching.propose(b"abc"), batching.propose_many([b"", b"de"]), batching.propose(b"f")
    first, zxids, last = await asyncio.gather(*calls)
    [batch] = batching.machine.batches
    assert (first, last) == (3, 1)
    assert (len(batch), list(batch)) == (4, [b"abc", b"", b"de", b"f"])
    assert (batch[0], batch[-2]) == (b"abc", b"de")
    assert (batch.data, batch.ends.tolist()) == (b"abcdef", [3, 3, 5, 6])
    assert batch.data.readonly
    assert batch.zxids[1:3] == zxids
    assert began - 1e-3 <= batch.time == batching.machine.time <= time.time()
    with pytest.raises(IndexError):
        batch[4]
    with pytest.raises(ValueError, match="differ in size"):
        batch.view("u1")


async def test_a_view_is_read_only_and_outlives_the_node(batching):
    await batching.propose_many(GRID)
    batch = batching.machine.batches.pop()
    view = batch.view(numpy.int32)
    assert batch.view("V24").shape == (4,)
    with pytest.raises(ValueError, match="not made of 16-byte items"):
        batch.view(numpy.complex128)
    with pytest.raises(ValueError, match="read-only"):
        view[0] = 0
    del batch
    await batching.propose_many(GRID + 1)
    await batching.close()
    assert numpy.array_equal(view, GRID)


async def test_a_batch_is_the_same_everywhere_and_local_only_at_its_origin(tmp_path):
    async with running(settings := configs(tmp_path), Batches) as nodes:
        await nodes[0].propose_many([b"x"] * 100_000)  # far more than frames usually hold
        await leader_of(nodes)
        batches = [batch for node in nodes for batch in node.machine.batches]
    assert [batch.local for batch in batches] == [True, False, False]
    assert len({(batch.zxids, batch.time) for batch in batches}) == 1
    async with running(settings, Batches) as nodes:
        await nodes[0].sync()
        assert [batch.local for batch in nodes[0].machine.batches] == [False]


async def test_running_out_of_the_counter_fails_no_call(tmp_path):
    filler = numpy.empty((2**24, 0))

    async def write(node):
        calls = []
        for n in range(100):
            calls.append(node.propose_many(filler))
            calls.append(node.propose_many([b"%d" % (1000 * node.config.id + n)]))
            await asyncio.sleep(0)
        return await asyncio.gather(*calls)

    async with running(configs(tmp_path), Numbers) as nodes:
        epoch = (await leader_of(nodes)).status().epoch
        ranges = [each for mine in await asyncio.gather(*map(write, nodes)) for each in mine]
        await leader_of(nodes)
        assert [len(each) for each in ranges] == [2**24, 1] * 300
        assert all(each[0] >> 32 == each[-1] >> 32 for each in ranges)
        assert sum(len(each) for each in ranges if each[0] >> 32 == epoch) >= 2**32 - 2**24
        seen = nodes[0].machine.entries
        assert all(node.machine.entries == seen for node in nodes)
        for id in (1, 2, 3):
            assert [n % 1000 for n in seen if n // 1000 == id] == list(range(100))
