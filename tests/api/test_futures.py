"""The futures that calls return must behave as asyncio's own, wherever those are used."""

import asyncio
import contextvars
import gc
import weakref

import pytest

import zabfast

NAME = contextvars.ContextVar("name")


class Echo(zabfast.StateMachine):
    def apply(self, zxid, data):
        if data == b"fail":
            raise ValueError(data)
        return {b"tuple": (1, 2), b"error": StopIteration(3), b"none": None}.get(data, data)

    def snapshot(self):
        return b""

    def restore(self, source):
        pass


@pytest.fixture
async def node(tmp_path):
    async with zabfast.Node(zabfast.Config(1, tmp_path, {1: "127.0.0.1:0"}), Echo()) as node:
        yield node


@pytest.fixture
async def reported():
    contexts = []
    asyncio.get_running_loop().set_exception_handler(lambda _, context: contexts.append(context))
    return contexts


async def wait_for(future):
    return await future


async def test_awkward_results_come_back_as_they_are(node):
    assert await node.propose(b"tuple") == (1, 2)
    assert (await node.propose(b"error")).args == (3,)
    assert await node.propose(b"none") is None


async def test_asyncio_combines_them(node):
    assert asyncio.isfuture(node.propose(b"a"))
    assert await asyncio.wait_for(node.propose(b"a"), 60) == b"a"
    assert await asyncio.shield(node.propose(b"b")) == b"b"
    good, bad = await asyncio.gather(
        node.propose(b"c"), node.propose(b"fail"), return_exceptions=True
    )
    assert good == b"c" and isinstance(bad, zabfast.ApplyError)
    calls = {node.propose(b"d"), node.propose(b"e")}
    assert await asyncio.wait(calls) == (calls, set())
    calls = [node.propose(b"f"), node.propose(b"g")]
    assert {await each for each in asyncio.as_completed(calls)} == {b"f", b"g"}


async def test_many_tasks_can_await_one_and_each_keeps_its_context(node):
    call = node.propose(b"a")

    async def wait(name):
        NAME.set(name)
        return await call, NAME.get()

    assert await asyncio.gather(wait(1), wait(2), wait(3)) == [(b"a", 1), (b"a", 2), (b"a", 3)]
    assert await call == call.result() == b"a"


async def test_cancelling_travels_both_ways_and_spares_the_rest_of_the_frame(node):
    first, second, third, fourth = (node.propose(b"a") for _ in range(4))
    with pytest.raises(asyncio.InvalidStateError):
        first.result()
    waiters = [asyncio.create_task(wait_for(each)) for each in (first, second)]
    together = asyncio.gather(third)
    await asyncio.sleep(0)
    assert waiters[0].cancel() and second.cancel("why") and together.cancel()
    for cancelled in (*waiters, together):
        with pytest.raises(asyncio.CancelledError):
            await cancelled
    assert await fourth == b"a" and not fourth.cancel()
    assert first.cancelled() and third.cancelled() and not fourth.cancelled()
    with pytest.raises(asyncio.CancelledError, match="why"):
        second.result()


async def test_callbacks_run_once_in_order_and_one_that_raises_harms_no_other(node, reported):
    call, seen, removed = node.propose(b"a"), [], []
    call.add_done_callback(lambda _: seen.append("first"))
    call.add_done_callback(lambda _: 1 / 0)
    call.add_done_callback(removed.append)
    call.add_done_callback(seen.append)
    assert call.remove_done_callback(removed.append) == 1
    await call
    call.add_done_callback(lambda _: seen.append("late"))
    assert (seen, removed) == (["first", call], [])
    await node.sync()
    assert seen == ["first", call, "late"]
    assert [type(each["exception"]) for each in reported] == [ZeroDivisionError]


async def test_an_error_that_nobody_looks_at_is_reported(node, reported):
    node.propose(b"fail")
    await node.propose(b"a")
    await node.sync()
    gc.collect()
    assert [type(each["exception"]) for each in reported] == [zabfast.ApplyError]


def test_an_interrupt_in_one_caller_strands_no_other(tmp_path):
    def interrupt(_):
        raise KeyboardInterrupt

    async def propose_two():
        first, second = node.propose(b"a"), node.propose(b"b")
        first.add_done_callback(interrupt)
        return asyncio.create_task(wait_for(second))

    node = zabfast.Node(zabfast.Config(1, tmp_path, {1: "127.0.0.1:0"}), Echo())
    with asyncio.Runner() as runner:
        runner.run(node.start())
        other = runner.run(propose_two())
        with pytest.raises(KeyboardInterrupt):
            runner.get_loop().run_until_complete(other)
        assert runner.run(wait_for(other)) == b"b"
        runner.run(node.close())


async def test_a_wrapper_can_delegate_to_one_and_a_weak_set_can_hold_one(node):
    class Traced:
        def __init__(self, future):
            self.future = future

        def __await__(self):
            return (yield from self.future.__await__())

    call = node.propose(b"a")
    assert call in weakref.WeakSet([call])
    assert await Traced(call) == b"a"
    with pytest.raises(zabfast.ApplyError):
        await Traced(node.propose(b"fail"))


async def test_a_halt_gives_its_cause_to_calls_in_flight_and_to_later_ones(tmp_path):
    class Fragile(Echo):
        fatal = (ValueError,)

    async with zabfast.Node(zabfast.Config(1, tmp_path, {1: "127.0.0.1:0"}), Fragile()) as node:
        with pytest.raises(zabfast.OutcomeUnknown) as first:
            await node.propose(b"fail")
        assert first.value.__cause__.args == (b"fail",)
        for call in node.sync, lambda: node.propose(b"a"), lambda: node.propose_many([b"a"]):
            with pytest.raises(zabfast.Stopped, match="halted") as later:
                call()
            assert later.value.__cause__ is first.value.__cause__
