"""Overload slows callers or refuses them, and never grows memory.

Each process is capped a little above what it needs at rest, and then more than that margin is
pushed through it. One that kept what it was given would halt with `MemoryError`.
"""

import resource

import pytest
from support.processes import Cluster
from support.waiting import until

from zabfast import MAX_ENTRY_BYTES

MIB = 1 << 20
MARGIN = 32 * MIB
LIMITS = {"backlog_bytes": 2 * MIB, "snapshot_bytes": 4 * MIB, "timeout": 30}
ROWS = 2000  # in a call: about 200 KB
FLOOD = 2 * MARGIN // 104  # rows


async def cap(cluster, margin):
    """Start the nodes and limit their heaps. Gives a check that resident memory kept within."""
    await cluster.start()
    await cluster.leader()
    at_rest = {member: member.memory() for member in cluster.running.values()}
    for member in at_rest:
        limit = member.memory("VmData") + margin
        resource.prlimit(member.process.pid, resource.RLIMIT_DATA, (limit, limit))

    def check():
        growth = [member.memory("VmHWM") - size for member, size in at_rest.items()]
        print("peak growth in MiB:", [size // MIB for size in growth])
        assert max(growth) < margin

    return check


async def test_a_stopped_follower(tmp_path):
    async with Cluster(tmp_path, **LIMITS) as cluster:
        check = await cap(cluster, MARGIN)
        leader = await cluster.leader()
        stopped = cluster[min(cluster.voters - {leader})]
        stopped.pause()
        await cluster.load(leader, rows=ROWS, pause=0)
        await cluster.progress(rows=FLOOD)
        assert cluster.disk_use(leader) < MARGIN
        stopped.resume()
        await cluster.verify()
        check()


@pytest.mark.parametrize("slow", ["leader", "followers"])
async def test_a_slow_machine(tmp_path, slow):
    async with Cluster(tmp_path, **LIMITS) as cluster:
        check = await cap(cluster, MARGIN)
        leader = await cluster.leader()
        laggards = {leader} if slow == "leader" else cluster.voters - {leader}
        for id in laggards:
            await cluster[id].tune(apply_delay=0.003)
        await cluster.load(min(cluster.voters - laggards), rows=ROWS, window=100, pause=0)
        await cluster.progress(rows=FLOOD)
        assert all(cluster.disk_use(id) < MARGIN for id in cluster.running)
        await cluster.verify()
        check()


async def test_producers_that_never_await(tmp_path):
    async with Cluster(tmp_path, **LIMITS) as cluster:
        check = await cap(cluster, MARGIN)
        await cluster.load(style="flood", rows=ROWS)
        await cluster.progress(rows=FLOOD // 3)
        assert all(tally["refused"] for tally in (await cluster.verify()).values())
        check()


async def test_mass_cancellation(tmp_path):
    async with Cluster(tmp_path, **LIMITS) as cluster:
        check = await cap(cluster, 3 * MARGIN // 4)
        await cluster.load(1, style="flood", rows=1, cancel=True)

        async def flooded():
            counts, _ = await cluster[1].read("state", stale=True)
            return counts.get(0, 0) > 2 * FLOOD  # so 20 bytes kept for each would pass the cap

        await until(flooded, "the cancelled writes to apply")
        await cluster.verify()
        check()


async def test_a_producer_without_a_quorum(tmp_path):
    async with Cluster(tmp_path, **LIMITS) as cluster:
        check = await cap(cluster, MARGIN // 2)
        lonely = cluster[1]
        cluster[2].pause()
        cluster[3].pause()
        await cluster.load(1, style="flood", rows=1, cancel=True)

        async def full():
            return (await lonely.status()).backlog >= LIMITS["backlog_bytes"]

        await until(full, "the backlog to fill")
        assert (await lonely.status()).backlog < LIMITS["backlog_bytes"] + 1024
        cluster[2].resume()
        cluster[3].resume()
        assert (await cluster.verify())[1]["refused"]
        check()


async def test_the_largest_calls_at_the_default_limits(tmp_path):
    async with Cluster(tmp_path, voters=2, timeout=30) as cluster:
        check = await cap(cluster, 192 * MIB)
        rows = MAX_ENTRY_BYTES // 104
        await cluster.load(1, style="flood", rows=rows)
        await cluster.progress(rows=14 * rows)
        await cluster.verify()
        check()
