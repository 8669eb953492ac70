"""node.call, node.read and node.while_leader on real clusters."""

import asyncio
import time
from dataclasses import dataclass

import pytest
from support.embedding import Tally, configs, leader_of, running

import zabfast


async def test_calls_reach_every_replica_and_survive_a_restart_from_snapshots(tmp_path):
    cluster = configs(tmp_path, snapshot_bytes=4096)
    async with running(cluster, Tally) as nodes:
        for before in range(0, 3000, 300):
            calls = [node.call(Tally.add, "x") for node in nodes for _ in range(100)]
            assert sorted(await asyncio.gather(*calls)) == [*range(before + 1, before + 301)]
    async with running(cluster, Tally) as nodes:
        assert [await node.read(Tally.count, "x") for node in nodes] == [3000] * 3


async def test_a_new_cluster_takes_calls_without_waiting_for_a_heartbeat(tmp_path):
    async with running(configs(tmp_path, timeout=3600), Tally) as (node, *_):
        assert await node.call(Tally.add, "x") == 1


async def test_a_command_sees_its_zxid_and_the_replicated_time(tmp_path):
    async with running(configs(tmp_path, 1), Tally) as [node]:
        before = time.time()
        zxid, when = await node.call(Tally.stamp)
        assert zxid == node.status().applied
        assert before - 0.01 <= when <= time.time() + 0.01


async def test_only_a_stale_read_works_without_a_quorum(tmp_path):
    async with running(configs(tmp_path), Tally) as (a, b, c):
        await a.call(Tally.add, "x")
        await b.close()
        await c.close()
        assert await a.read(Tally.count, "x", stale=True) == 1
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(a.read(Tally.count, "x"), 0.1)


async def test_errors_and_stray_entries_fail_one_call_only(tmp_path):
    async with running(configs(tmp_path, 1), Tally) as [node]:
        with pytest.raises(zabfast.ApplyError, match="not a call"):
            await node.propose(b"stray")
        with pytest.raises(RuntimeError, match="one replica only"):
            node.machine.add("x")
        assert await node.call(Tally.add, "x") == 1


async def test_a_replica_halts_on_an_unknown_command_and_recovers_once_upgraded(tmp_path):
    class Newer(Tally):
        @zabfast.command
        def double(self, key: str) -> int:
            return self.add(key, self.counts[key])

    first, *others = configs(tmp_path)
    async with running(others, Newer) as (new, _):
        async with zabfast.Node(first, Tally()) as old:
            await old.call(Tally.add, "x")
            assert await new.call(Newer.double, "x") == 2
            with pytest.raises(zabfast.Stopped, match=r"'double'.*upgrade this replica"):
                await old.wait_stopped()
        async with zabfast.Node(first, Newer()) as upgraded:
            assert await upgraded.read(Tally.count, "x") == 2


async def test_state_that_cannot_be_snapshotted_halts_the_node_and_keeps_the_log(tmp_path):
    @dataclass
    class Loose: ...

    class Careless(Tally):
        last: str = ""

        @zabfast.command
        def add(self, key: str, amount: int = 1) -> int:
            self.last = Loose()
            return super().add(key, amount)

    class Mended(Careless):
        last: Loose | None = None

    cluster, acknowledged = configs(tmp_path, 1, snapshot_bytes=4096), 0
    async with running(cluster, Careless) as [node]:
        with pytest.raises((zabfast.Stopped, zabfast.OutcomeUnknown)):
            for _ in range(1000):
                acknowledged = await node.call(Tally.add, "x" * 100)
        with pytest.raises(zabfast.Stopped, match=r"Careless\.last is a .*Loose"):
            await node.wait_stopped()
    async with running(cluster, Mended) as [node]:
        assert await node.read(Tally.count, "x" * 100) >= acknowledged > 0


async def test_while_leader_runs_on_the_leader_alone_and_moves_with_it(tmp_path):
    events = asyncio.Queue()

    def work_on(node):
        async def work(epoch):
            events.put_nowait(("began", node, epoch, node.machine.counts.get("x")))
            try:
                await asyncio.Future()
            finally:
                events.put_nowait(("ended", node))

        return asyncio.create_task(node.while_leader(work))

    async with running(configs(tmp_path), Tally) as nodes:
        old = await leader_of(nodes)
        new = nodes[old.config.id % 3]
        tasks = [work_on(node) for node in nodes]
        epoch = old.status().epoch
        assert await events.get() == ("began", old, epoch, None)
        await old.call(Tally.add, "x")
        await old.transfer_leadership(new.config.id)
        handover = {await events.get(), await events.get()}
        assert handover == {("ended", old), ("began", new, new.status().epoch, 1)}
        assert new.status().epoch > epoch
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
        assert events.get_nowait() == ("ended", new)
        assert events.empty()


async def test_while_leader_ends_with_its_function_or_its_node(tmp_path):
    async def succeed(epoch):
        return epoch

    async def fail(epoch):
        raise KeyError(epoch)

    async with running(configs(tmp_path, 1)) as [node]:
        assert await node.while_leader(succeed) == node.status().epoch
        with pytest.raises(KeyError):
            await node.while_leader(fail)
        endless = asyncio.create_task(node.while_leader(lambda epoch: asyncio.sleep(1000)))
        await node.sync()
    with pytest.raises(zabfast.Stopped):
        await endless
