"""node.call, node.read and node.while_leader on real clusters."""

import asyncio
import json
import math
import re
import subprocess
import sys
import time
from dataclasses import replace

import pytest
from support.embedding import Journal, Tally, configs, leader_of, running

import zabfast
from zabfast.testing import Cluster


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


class Fuse(Tally):
    @zabfast.command
    def blow(self) -> None:
        self.blow()


class BatchFuse(Journal):
    def apply_batch(self, batch):
        return [self.apply(0, data) for data in batch]


async def test_an_entry_that_halts_every_replica_can_be_skipped_and_the_rest_is_kept(tmp_path):
    cluster = configs(tmp_path, 1)
    async with running(cluster, Fuse) as [node]:
        calls = [node.call(Fuse.add, "x"), node.call(Fuse.blow), node.call(Fuse.add, "x")]
        await asyncio.gather(*calls, return_exceptions=True)
    with pytest.raises(zabfast.ZabError, match=r"RecursionError.*skip_entries=\[0x") as halt:
        async with running(cluster, Fuse) as [node]:
            await node.wait_stopped()
    zxid = int(re.search(r"\[(0x\w+)\]", str(halt.value))[1], 16)
    for config in replace(cluster[0], skip_entries=[zxid]), cluster[0]:  # it is needed only once
        async with running([config], Fuse) as [node]:
            assert await node.read(Tally.count, "x") == 2


async def test_a_newcomer_never_meets_an_entry_that_was_skipped(tmp_path):
    [first] = configs(tmp_path, 1)
    async with running([first], Fuse) as [node]:
        await node.call(Fuse.add, "x")
        with pytest.raises(zabfast.OutcomeUnknown) as halt:
            await node.call(Fuse.blow)
    zxid = int(re.search(r"\[(0x\w+)\]", str(halt.value))[1], 16)
    async with running([replace(first, skip_entries=[zxid])], Fuse) as [node]:
        await node.sync()
    address = configs(tmp_path, 1)[0].voters[1]
    second = replace(first, id=2, data_dir=tmp_path / "2", observers={2: address})
    async with running([first, second], Fuse) as (node, newcomer):
        await node.add_observer(2, address)
        assert await newcomer.read(Tally.count, "x") == 1


async def test_an_entry_can_be_skipped_in_the_middle_of_a_batch(tmp_path):
    cluster = configs(tmp_path, 1)
    async with running(cluster, BatchFuse) as [node]:
        with pytest.raises(zabfast.OutcomeUnknown, match="skip_entries=range") as halt:
            await node.propose_many([b"a", b"bad", b"b"])
    first = int(re.search(r"range\((0x\w+)", str(halt.value))[1], 16)
    async with running([replace(cluster[0], skip_entries=[first + 1])], BatchFuse) as [node]:
        await node.sync()
        assert node.machine.entries == [b"a", b"b"]


class Clock(Tally):
    @zabfast.command
    def lease(self, timeout: float) -> float:
        return timeout

    @zabfast.query
    def now(self, timeout: float = 0) -> tuple[float, float]:
        return self.time, timeout


@pytest.mark.parametrize("stale", [False, True])
def test_a_query_s_time_is_current_even_when_nothing_is_written(stale):
    async def scenario(cluster):
        _, written = await cluster[1].call(Tally.stamp)
        for id in cluster.running:
            await cluster[id].sync()
        await asyncio.sleep(100)
        for id in cluster.running:  # whose own clocks are up to two seconds apart
            now, _ = await cluster[id].read(Clock.now, stale=stale)
            assert now == pytest.approx(written + 100, abs=0.1)

    Cluster(Clock).run(scenario)


async def test_call_and_read_take_a_timeout_unless_the_method_has_its_own(tmp_path):
    async with running(configs(tmp_path, call_timeout=math.inf), Clock) as (a, b, c):
        assert await a.call(Clock.lease, timeout=0) == 0
        assert (await a.read(Clock.now, timeout=5))[1] == 5
        assert await a.call(Tally.add, "x", timeout=60) == 1
        await b.close()
        await c.close()
        with pytest.raises((zabfast.NotCommitted, zabfast.OutcomeUnknown)):
            await a.call(Tally.add, "x", timeout=0.05)
        with pytest.raises(zabfast.OutcomeUnknown, match="timed out"):
            await a.read(Tally.count, "x", timeout=0.05)


async def test_a_call_works_in_a_task_group_and_in_asyncio_wait(tmp_path):
    async with running(configs(tmp_path, 1), Tally) as [node]:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(node.call(Tally.add, "x")) for _ in range(3)]
            group.create_task(node.call(Tally.add, "cancelled")).cancel()
        assert [task.result() for task in tasks] == [1, 2, 3]
        done, _ = await asyncio.wait([node.call(Tally.add, "x")])
        assert done.pop().result() == 4
        with pytest.raises(ExceptionGroup) as raised:
            async with asyncio.TaskGroup() as group:
                group.create_task(node.propose(b"stray"))
        assert raised.group_contains(zabfast.ApplyError)


async def test_a_subscriber_and_dump_show_decoded_calls(tmp_path):
    [config] = configs(tmp_path, 1)
    async with running([config], Tally) as [node]:
        await node.call(Tally.add, "x\n", amount=2**70)
        [entry] = await anext(node.subscribe())
    assert zabfast.decode_call(Tally, entry) == ("add", {"key": "x\n", "amount": 2**70})
    dump = [sys.executable, "-P", "-m", "zabfast", "dump", "--calls", config.data_dir]
    expected = {"add": {"key": "x\n", "amount": 2**70}}
    assert f" call {expected}\n" in subprocess.check_output(dump, text=True)
    lines = map(json.loads, subprocess.check_output([*dump, "--json"]).splitlines())
    assert [line["call"] for line in lines if "call" in line] == [expected]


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
