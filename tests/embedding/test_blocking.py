"""BlockingNode, used from threads."""

import asyncio
import concurrent.futures as futures
import contextlib
import dataclasses
import math
import os
import signal
import threading

import numpy as np
import pytest
from support.child import free_ports
from support.embedding import Journal, Tally, blocking, configs
from support.waiting import wait_for

import zabfast
from zabfast import BlockingNode, Role


@pytest.fixture
def node(tmp_path):
    with blocking(configs(tmp_path, 1), Journal) as [node]:
        yield node


@pytest.fixture
def stranded(tmp_path):
    """A node that has no quorum, and so commits nothing."""
    with BlockingNode(configs(tmp_path)[0], Journal()) as node:
        yield node


def entries(node):
    node.sync()
    return node.inspect(lambda journal: list(journal.entries))


def leader_of(nodes):
    for node in nodes:
        node.sync()
    return next(node for node in nodes if node.status().role is Role.LEADING)


def test_it_has_every_call_that_node_has():
    public = {name for name in dir(zabfast.Node) if not name.startswith("_")}
    # Writers wait for room by themselves, and other threads must not touch the machine.
    assert public - set(dir(BlockingNode)) <= {"has_room", "writable", "machine", "config"}


def test_threads_share_frames_and_each_keeps_its_order(tmp_path):
    def write(thread):
        replies = [nodes[thread % 3].submit(b"%d %d" % (thread, n)) for n in range(2000)]
        return [reply.result() for reply in replies]

    with blocking(configs(tmp_path), Journal) as nodes, futures.ThreadPoolExecutor(6) as pool:
        positions = list(pool.map(write, range(6)))
        log = entries(nodes[0])
        assert entries(nodes[1]) == entries(nodes[2]) == log
        batches, seen = nodes[0].subscribe(), []
        while sum(seen) < len(log):
            seen.append(len(next(batches)))
    assert len(log) == 12_000
    assert len(seen) < len(log) / 10
    for thread, mine in enumerate(positions):
        assert mine == sorted(mine)
        assert [log[at - 1] for at in mine] == [b"%d %d" % (thread, n) for n in range(2000)]


def test_calls_and_reads(tmp_path):
    with blocking(configs(tmp_path), Tally) as (a, b, c):
        assert a.call(Tally.add, "x", amount=2) == 2
        assert b.submit_call(Tally.add, "x").result() == 3
        assert c.read(Tally.count, "x") == c.read(Tally.count, key="x", stale=True) == 3
        with pytest.raises(KeyError):
            c.read(Tally.count, "y")
        with pytest.raises(TypeError, match="key is of type int, and must be str"):
            a.submit_call(Tally.add, 1)


def test_buffers_are_free_to_reuse_at_once(node):
    buffer, array = bytearray(b"ab"), np.frombuffer(bytearray(b"cdef"), "u2")
    replies = [node.submit(buffer), node.submit_many(array), node.submit_many(iter([buffer]))]
    buffer[:], array[:] = b"??", 0
    assert len(replies[1].result()) == 2
    assert node.propose_many([b"g"])[0] > replies[2].result()[0]
    assert entries(node) == [b"ab", b"cd", b"ef", b"ab", b"g"]


def test_bad_writes_raise_in_the_call(node):
    with pytest.raises(TypeError, match="bytes-like"):
        node.submit("text")
    with pytest.raises(zabfast.NotCommitted, match="limit"):
        node.submit(bytes(zabfast.MAX_ENTRY_BYTES + 1))
    with pytest.raises(zabfast.NotCommitted, match="limit"):
        node.submit_many([bytes(zabfast.MAX_ENTRY_BYTES), b"x"])
    assert node.propose(b"fine") == 1


def test_replies_are_ordinary_futures(node, caplog):
    gate = threading.Event()
    with futures.ThreadPoolExecutor(1) as pool:
        held = threading.Event()
        pool.submit(node.inspect, lambda _: (held.set(), gate.wait()))
        held.wait()
        good, bad, called = node.submit(b"a"), node.submit(b"bad"), []
        good.add_done_callback(lambda _: 1 / 0)
        good.add_done_callback(called.append)
        try:
            assert isinstance(good, futures.Future)
            assert "running" in repr(good)
            assert not good.cancel()
            assert futures.wait([good, bad], timeout=0.01).not_done == {good, bad}
            with pytest.raises(TimeoutError):
                good.result(0.01)
        finally:
            gate.set()
    assert set(futures.as_completed([good, bad])) == {good, bad}
    assert (good.result(), good.exception(), called) == (1, None, [good])
    assert isinstance(bad.exception(), zabfast.ApplyError)
    with pytest.raises(zabfast.ApplyError) as raised:
        bad.result()
    assert isinstance(raised.value.__cause__, KeyError)
    assert "callback raised" in caplog.text


async def test_a_reply_can_be_awaited(node):
    assert await asyncio.wrap_future(node.submit(b"a")) == 1


def test_a_full_backlog_makes_writers_wait_and_loses_nothing(tmp_path):
    first, *others = configs(tmp_path, backlog_bytes=1 << 20)
    with BlockingNode(first) as node:
        accepted = []
        with pytest.raises(zabfast.NotCommitted, match="backlog stayed full"):
            for n in range(100):
                accepted.append(node.submit(bytes([n]) * (1 << 19), timeout=math.inf))
                node.submit(b"", timeout=0.2)
        assert len(accepted) < 50
        with futures.ThreadPoolExecutor(1) as pool:
            last = pool.submit(node.propose, b"last", math.inf)
            with blocking(others):
                last.result()
                assert all(reply.exception() is None for reply in accepted)
        order = []
        for batch in node.subscribe():
            order += [entry[0] for entry in batch if entry]
            if b"last" in list(batch):
                break
    assert order == [*range(len(accepted)), ord("l")]


def test_timeouts_name_the_cause(stranded):
    with pytest.raises((zabfast.NotCommitted, zabfast.OutcomeUnknown), match="no quorum"):
        stranded.propose(b"a", timeout=0.05)
    with pytest.raises(zabfast.OutcomeUnknown, match="no quorum"):
        stranded.sync(timeout=0.05)
    with pytest.raises(TimeoutError):
        stranded.wait_for(lambda status: status.leader, timeout=0.05)


def flood(node):
    while True:
        node.submit(bytes(1 << 23), math.inf)


WAITS = {
    "propose": lambda node: node.propose(b"a", math.inf),
    "room": flood,
    "sync": lambda node: node.sync(math.inf),
    "subscribe": lambda node: next(node.subscribe()),
    "while_leader": lambda node: node.while_leader(lambda epoch, lost: None),
    "wait_for": lambda node: node.wait_for(lambda status: False),
    "wait_stopped": lambda node: node.wait_stopped(),
}


@pytest.mark.parametrize("wait", WAITS)
def test_ctrl_c_interrupts_any_wait(stranded, wait):
    # A test run that was started in the background inherits an ignored SIGINT.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.1, os.kill, [os.getpid(), signal.SIGINT]).start()
            WAITS[wait](stranded)
    finally:
        signal.signal(signal.SIGINT, before)
    assert stranded.status().role is Role.LOOKING


def test_ctrl_c_is_noticed_even_if_the_signal_does_not_wake_the_waiting_thread(stranded):
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.1, signal.raise_signal, [signal.SIGINT]).start()  # on its own thread
            stranded.sync(math.inf)
    finally:
        signal.signal(signal.SIGINT, before)


def test_closing_ends_every_wait(stranded):
    pending = stranded.submit(b"a", math.inf)  # first, or it could wait for room behind the flood
    with futures.ThreadPoolExecutor(len(WAITS)) as pool, contextlib.closing(stranded):
        waits = {name: pool.submit(wait, stranded) for name, wait in WAITS.items()}
        wait_for(lambda: all(wait.running() for wait in waits.values()), "the threads to start")
        assert not futures.wait(waits.values(), timeout=0.2).done
    assert waits.pop("wait_stopped").result() is None
    for name, wait in waits.items():
        assert isinstance(wait.exception(), zabfast.ZabError), name
    assert isinstance(pending.exception(0), zabfast.NotCommitted | zabfast.OutcomeUnknown)
    with pytest.raises(zabfast.Stopped, match="closed"):
        stranded.submit(b"a")


def test_a_failed_start_raises_and_leaves_no_thread(node):
    before = set(threading.enumerate())
    second = BlockingNode(node.config)
    with pytest.raises(zabfast.Stopped, match="not started"):
        second.sync()
    with pytest.raises(zabfast.ConfigError):
        second.start()
    assert not [each for each in set(threading.enumerate()) - before if "node" in each.name]


def test_using_it_from_inside_apply_raises_at_once(tmp_path):
    class Reentrant(Journal):
        def apply(self, zxid, data):
            return getattr(node, data.decode())(*[b""] * (data in (b"submit", b"propose")))

    with blocking(configs(tmp_path, 1), Reentrant) as [node]:
        for name in b"submit", b"propose", b"sync", b"status", b"close":
            with pytest.raises(zabfast.ApplyError, match="inside apply"):
                node.propose(name)


def test_a_halt_reaches_every_caller(tmp_path):
    class Fragile(Journal):
        fatal = (KeyError,)

    with blocking(configs(tmp_path, 1), Fragile) as [node]:
        with pytest.raises(zabfast.ZabError):
            node.propose(b"bad")
        for use in node.wait_stopped, node.sync, lambda: node.propose(b"a"):
            with pytest.raises(zabfast.Stopped, match="a bad entry") as raised:
                use()
            assert isinstance(raised.value.__cause__, KeyError)


def test_a_log_can_be_followed_and_trimmed(tmp_path):
    with blocking(configs(tmp_path, 1)) as [node]:
        old, new = node.propose_many([b"a", b"b"]), node.propose_many([b"c"])
        assert list(next(node.subscribe(after=old[0]))) == [b"b"]
        node.trim(old[-1])
        assert next(node.subscribe(after=old[-1])).zxids == new
        with pytest.raises(zabfast.Compacted):
            next(node.subscribe())
        with pytest.raises(TimeoutError):
            next(node.subscribe(after=new[-1], timeout=0.01))


def test_while_leader_signals_the_loss_and_runs_again(tmp_path):
    with blocking(configs(tmp_path)) as nodes, futures.ThreadPoolExecutor(1) as pool:
        node, epochs = leader_of(nodes), []

        def work(epoch, lost):
            epochs.append(epoch)
            return lost.wait() if len(epochs) == 1 else "finished"

        result = pool.submit(node.while_leader, work)
        wait_for(lambda: epochs, "the first term")
        node.transfer_leadership(node.config.id % 3 + 1)
        node.transfer_leadership(node.config.id)
        assert result.result() == "finished"
        assert epochs[0] < epochs[1] == node.status().epoch


def test_members_change(tmp_path):
    [config], address = configs(tmp_path, 1), f"127.0.0.1:{free_ports(1)[0]}"
    joining = dataclasses.replace(
        config, id=2, data_dir=tmp_path / "2", observers={2: address}, join=True
    )
    with blocking([config, joining], Journal) as (old, new):
        old.propose(b"a")
        old.add_observer(2, address)
        assert entries(new) == [b"a"]
        old.promote(2)
        old.transfer_leadership(2)
        new.remove(1)
        assert new.wait_for(lambda status: list(status.voters) == [2], timeout=60)
        assert new.propose(b"b") == 2
