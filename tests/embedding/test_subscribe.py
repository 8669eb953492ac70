"""A node as a replicated log: subscribe and trim."""

import asyncio

import numpy as np
import pytest
from support.embedding import Journal, configs, leader_of, running

import zabfast


async def collect(batches, last):
    """{zxid: entry} up to `last`."""
    entries = []
    async for batch in batches:
        entries += zip(batch.zxids, batch, strict=True)
        if batch.zxids[-1] >= last:
            return entries


async def write(node, entries):
    return list(zip(await node.propose_many(entries), entries, strict=True))


async def test_subscribers_miss_nothing_across_a_leader_change_and_a_restart(tmp_path):
    cluster = configs(tmp_path)
    async with running(cluster) as nodes:
        leader = await leader_of(nodes)
        node = nodes[leader.config.id % 3]
        live = node.subscribe()
        written = await write(leader, [b"a", b"", b"c"])
        assert await collect(live, written[-1][0]) == written
        await leader.close()
        written += await write(node, [b"d"])
        assert await collect(live, written[-1][0]) == written[3:]
    async with running(cluster) as nodes:
        for node in nodes:
            assert await collect(node.subscribe(), written[-1][0]) == written


async def test_reading_resumes_after_any_zxid_from_memory_and_from_disk(tmp_path):
    cluster, written = configs(tmp_path, 1), []
    for _ in range(2):
        async with running(cluster) as [node]:
            for size in 1, 3, 2:
                written += await write(node, [b"%d" % (len(written) + n) for n in range(size)])
            for index, (zxid, _) in enumerate(written[:-1], 1):
                assert await collect(node.subscribe(zxid), written[-1][0]) == written[index:]


async def test_a_position_that_the_cluster_has_passed_is_waited_for_on_a_node_that_lags(tmp_path):
    *others, late = configs(tmp_path)
    async with running(others) as [node, _]:
        async with zabfast.Node(late) as founder:
            await founder.sync()
        [(zxid, _), last] = await write(node, [b"a", b"b"])
        async with zabfast.Node(late) as lagging:
            assert await collect(lagging.subscribe(zxid), last[0]) == [last]


async def test_a_position_that_the_log_never_held_is_refused(tmp_path):
    async with running(configs(tmp_path, 1)) as [node]:
        [(old, _)] = await write(node, [b"a"])
        ahead = node.subscribe(old + 2)
        await node.sync()
        await write(node, [b"b", b"c", b"d"])  # by which that zxid comes to be used
        with pytest.raises(ValueError, match="never held entry 1:4"):
            await anext(ahead)
    async with running([node.config]) as [node]:
        await write(node, [b"e"])
        with pytest.raises(ValueError, match="never held entry 1:9"):
            await anext(node.subscribe(old + 7))  # between two epochs


async def test_a_subscription_outlives_a_timeout(tmp_path):
    async with running(configs(tmp_path, 1)) as [node]:
        batches = node.subscribe()
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(anext(batches), 0.01)
        await node.propose(b"a")
        assert list(await anext(batches)) == [b"a"]


async def test_a_slow_reader_falls_back_to_disk_and_its_views_stay_valid(tmp_path):
    rows = np.arange(40 << 17, dtype="u8").reshape(40, -1)  # 1 MiB a row
    async with running(configs(tmp_path, 1)) as [node]:
        batches = node.subscribe()
        await node.propose_many(rows[0])
        views = [(await anext(batches)).view("u8")]
        for row in rows[1:]:
            await node.propose_many(row)
        views += [(await anext(batches)).view("u8") for _ in rows[1:]]
    assert np.array_equal(np.stack(views), rows)
    assert not any(view.flags.owndata or view.flags.writeable for view in views)


async def test_a_trim_reaches_every_replica_and_outlasts_a_restart(tmp_path):
    async def check(nodes):
        for node in nodes:
            await node.sync()
            with pytest.raises(zabfast.Compacted) as raised:
                await anext(node.subscribe())
            assert raised.value.oldest == old[-1][0]
            assert await collect(node.subscribe(raised.value.oldest), new[-1][0]) == new

    cluster = configs(tmp_path)
    async with running(cluster) as nodes:
        old, new = await write(nodes[0], [b"a", b"b"]), await write(nodes[0], [b"c"])
        await nodes[1].trim(old[-1][0])
        await check(nodes)
    async with running(cluster) as nodes:
        await check(nodes)


async def test_a_trim_inside_a_batch_keeps_what_follows_it(tmp_path):
    async with running(configs(tmp_path, 1)) as [node]:
        written = await write(node, [b"a", b"b", b"c"])
        await node.trim(written[0][0])
        assert await collect(node.subscribe(written[0][0]), written[-1][0]) == written[1:]


async def test_a_log_with_no_machine_is_kept_whole(tmp_path):
    cluster, written = configs(tmp_path, 1, snapshot_bytes=4096), []
    async with running(cluster) as [node]:
        for n in range(20):
            written += await write(node, [bytes([n]) * 100_000])
    async with running(cluster) as [node]:
        assert await collect(node.subscribe(), written[-1][0]) == written


async def test_a_machine_s_log_cannot_be_trimmed_by_hand(tmp_path):
    async with running(configs(tmp_path, 1), Journal) as [node]:
        [(zxid, _)] = await write(node, [b"a"])
        with pytest.raises(TypeError, match="machine"):
            await node.trim(zxid)


async def test_closing_the_node_stops_a_waiting_reader(tmp_path):
    async with running(configs(tmp_path, 1)) as [node]:
        reader = asyncio.create_task(collect(node.subscribe(), 1))
        await node.sync()
    with pytest.raises(zabfast.Stopped):
        await reader
