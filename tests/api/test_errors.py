"""Each error tells the caller what happened to the write, and why."""

import asyncio
import errno
import math

import pytest
from support.embedding import Journal, configs, leader_of, running
from support.waiting import until

from zabfast import ApplyError, Node, NotCommitted, OutcomeUnknown, ResultLost, Stopped

NO_QUORUM = r"no quorum: 1 of 3 voters reachable \(2: connection refused, 3: connection refused\)"


class Fragile(Journal):
    fatal = (ZeroDivisionError,)
    error = None

    def apply(self, zxid, data):
        if self.error:
            raise self.error
        return super().apply(zxid, data)


async def alone(node):
    await until(lambda: node.status().problem.count("refused") == 2, "both peers to refuse")


async def test_a_write_that_was_never_sent_times_out_as_not_committed(tmp_path):
    first, *others = configs(tmp_path, call_timeout=0.02)
    async with Node(first, Journal()) as node:
        await alone(node)
        with pytest.raises(NotCommitted, match=f"never sent; {NO_QUORUM}"):
            await node.propose(b"by default")
        with pytest.raises(NotCommitted, match="never sent"):
            await node.propose_many([b"at once"], timeout=0)
        with pytest.raises(OutcomeUnknown, match=rf"sync\(\) timed out; {NO_QUORUM}"):
            await node.sync()
        assert node.status().backlog == 0
        patient = node.propose(b"patient", timeout=math.inf)
        async with running(others, Journal):
            await patient
        assert node.machine.entries == [b"patient"]


async def test_a_write_that_was_sent_times_out_as_unknown_and_commits_once(tmp_path):
    async with running(configs(tmp_path, 2), Journal) as nodes:
        nodes.remove(leader := await leader_of(nodes))
        [follower] = nodes
        await leader.propose(b"first")  # which opens its session
        follower._replica.stop("crashed")  # which the leader has had no time to notice
        with pytest.raises(OutcomeUnknown, match="timed out, and the write may yet commit"):
            await leader.propose(b"slow", timeout=0.05)
        await follower.close()
        async with Node(follower.config, Journal()):
            await leader.propose(b"next")
        assert leader.machine.entries == [b"first", b"slow", b"next"]


async def test_each_call_has_a_timeout_of_its_own(tmp_path):
    first, *others = configs(tmp_path)
    async with Node(first, Journal()) as node:
        patient = node.propose(b"a"), node.sync()
        for hasty in node.propose(b"b", 0.01), node.sync(0.02):
            with pytest.raises(OutcomeUnknown):
                await hasty
        async with running(others, Journal):
            assert (await asyncio.gather(*patient))[0] == 1


async def test_cancelling_gives_up_the_result_but_not_the_write(tmp_path):
    async with running(configs(tmp_path, 1), Journal) as [node]:
        calls = [node.propose(b"a"), node.propose(b"bad"), node.propose_many([b"b"]), node.sync()]
        kept = node.propose(b"c"), node.sync()
        for call in calls:
            call.cancel()
        assert (await asyncio.gather(*kept))[0] == 3
        assert node.status().backlog == 0


async def test_a_full_backlog_refuses_at_once_and_leaves_no_hole(tmp_path):
    first, *others = configs(tmp_path, backlog_bytes=10_000)
    async with Node(first, Journal()) as node:
        await alone(node)
        accepted = []
        while node.has_room:
            accepted.append(b"%3000d" % len(accepted))  # the last one overshoots the limit
            node.propose(accepted[-1])
        assert len(accepted) == 4
        with pytest.raises(NotCommitted, match=rf"backlog_bytes=10,000.*writable.*{NO_QUORUM}"):
            node.propose(b"")
        room = asyncio.create_task(node.writable())
        assert not (await asyncio.wait([room], timeout=0.02))[0]
        async with running(others, Journal):
            await room
            await node.propose(b"last")
        assert node.machine.entries == [*accepted, b"last"]


async def test_writers_that_wait_for_room_are_never_refused(tmp_path):
    async def write(node):
        for _ in range(5):
            await node.writable()
            call = node.propose(bytes(100))
        await call

    async with running(configs(tmp_path, 1, backlog_bytes=1), Journal) as [node]:
        await asyncio.gather(*(write(node) for _ in range(10)))
        assert len(node.machine.entries) == 50


async def test_closing_answers_every_waiting_call(tmp_path):
    node = Node(configs(tmp_path, backlog_bytes=1)[0], Journal())
    with pytest.raises(Stopped, match="has not started"):
        node.propose(b"early")
    async with node:
        write, read, room = node.propose(b"x"), node.sync(), asyncio.create_task(node.writable())
    for call, error in (write, NotCommitted), (read, OutcomeUnknown), (room, Stopped):
        with pytest.raises(error, match="node 1 is closed"):
            await call
    for call in (lambda: node.propose(b"late"), lambda: node.propose_many([b"late"]), node.sync):
        with pytest.raises(Stopped, match="node 1 is closed"):
            call()
    await node.close()
    await node.wait_stopped()
    with pytest.raises(Stopped, match="starts only once"):
        await node.start()


async def test_a_write_swallowed_by_a_snapshot_reports_its_result_lost(tmp_path):
    async with running(configs(tmp_path, snapshot_bytes=1024, timeout=60), Journal) as nodes:
        leader = await leader_of(nodes)
        deaf = next(node for node in nodes if node is not leader)
        await deaf.propose(b"first")  # which opens its session
        link = deaf._replica._links._mesh.links[leader.config.id]
        link.transport.pause_reading()
        call = deaf.propose(b"mine")
        await until(lambda: b"mine" in leader.machine.entries, "the write to commit")
        while leader.stats().snapshots_taken < 4:
            await leader.propose(b"x" * 2000)
        link.close("losing all that it was sent")
        with pytest.raises(ResultLost, match="committed, but this node caught up by snapshot"):
            await call
        await deaf.sync()
        assert deaf.machine.entries == leader.machine.entries
        assert deaf.machine.entries.count(b"mine") == 1


async def test_an_error_in_apply_goes_to_its_caller_and_the_log_moves_on(tmp_path):
    async with running(settings := configs(tmp_path), Journal) as nodes:
        node = nodes[0]
        calls = node.propose(b"bad"), node.propose_many([b"a", b"bad", b"b"]), node.propose(b"c")
        for call in calls[:2]:
            with pytest.raises(ApplyError, match="committed, and applying it raised Key") as raised:
                await call
            assert isinstance(raised.value.__cause__, KeyError)
        assert await calls[2] == 3
    async with running(settings, Journal) as nodes:
        await nodes[1].propose(b"d")
        await leader_of(nodes)
        assert all(node.machine.entries == [b"a", b"b", b"c", b"d"] for node in nodes)


@pytest.mark.parametrize(
    "error",
    [
        OSError(errno.EIO, "broken"),
        MemoryError(),
        RecursionError(),
        ZeroDivisionError(),
        asyncio.CancelledError(),
    ],
    ids=repr,
)
async def test_an_error_that_may_not_repeat_elsewhere_halts_the_node(tmp_path, error):
    [config] = configs(tmp_path, 1)
    async with Node(config, Fragile()) as node:
        node.machine.error = error
        with pytest.raises(OutcomeUnknown, match=f"node 1 has halted.*{type(error).__name__}"):
            await node.propose(b"x")
        with pytest.raises(Stopped) as raised:
            await node.wait_stopped()
        assert raised.value.__cause__ is error
        assert "has halted" in node.status().problem
        # It has let go of its port and directory, and the entry is not skipped.
        async with Node(config, Fragile()) as mended:
            await mended.sync()
            assert mended.machine.entries == [b"x"]


async def test_the_others_go_on_when_the_leader_halts(tmp_path):
    async with running(configs(tmp_path), Fragile) as nodes:
        nodes.remove(leader := await leader_of(nodes))
        leader.machine.error = MemoryError()
        assert [await node.propose(b"x") for node in nodes] == [1, 2]
        with pytest.raises(Stopped, match="MemoryError"):
            leader.propose(b"x")


@pytest.mark.parametrize(
    ("method", "behaviour", "message"),
    [
        ("apply_batch", lambda *_: {}["key"], "raised KeyError"),
        ("apply_batch", lambda *_: [1, 2], "gave 2 results for 1 entries"),
    ],
)
async def test_any_other_fault_of_the_machine_halts_the_node_and_keeps_the_log(
    tmp_path, method, behaviour, message
):
    [config] = configs(tmp_path, 1, snapshot_bytes=1024)
    async with Node(config, type("Faulty", (Journal,), {method: behaviour})()) as node:
        node.propose(bytes(2000)).cancel()
        with pytest.raises(Stopped, match=message):
            await node.wait_stopped()
    async with Node(config, Journal()) as node:
        await node.sync()
        assert node.machine.entries == [bytes(2000)]


@pytest.mark.parametrize(
    ("snapshot", "message"),
    [
        (lambda _: {}["key"], "KeyError"),
        (lambda _: "text", "must return bytes or an iterator of bytes, not str"),
        (lambda _: iter(["text"]), "TypeError"),
    ],
)
async def test_a_snapshot_that_fails_is_a_problem_and_keeps_the_log(tmp_path, snapshot, message):
    [config] = configs(tmp_path, 1, snapshot_bytes=1024)
    async with Node(config, type("Faulty", (Journal,), {"snapshot": snapshot})()) as node:
        assert [await node.propose(bytes(2000)) for _ in range(3)] == [1, 2, 3]
        assert "cannot be snapshotted" in node.status().problem
        assert message in node.status().problem
    async with Node(config, Journal()) as node:
        await node.sync()
        assert node.machine.entries == [bytes(2000)] * 3
