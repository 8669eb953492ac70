"""What zabfast assumes of CPython, checked against the standard futures. Run on every version."""

import asyncio
import concurrent.futures as futures
import contextlib
import gc
import re
import sys
import threading
import types
import weakref
from collections.abc import Generator
from pathlib import Path

import pytest
import uvloop
from support.waiting import wait_for

from zabfast._native.callers.gate import Gate
from zabfast._native.cpython_internals.futures import Reply, time_to_regain_gil

SOURCE = Path(__file__).parents[2] / "zabfast"
CALLERS = types.SimpleNamespace(check=lambda: None, wake=lambda function: function())


def test_no_other_module_names_them():
    names = re.compile(
        r"\btp_[a-z]+\b|_asyncio_future_blocking|_make_cancelled_error|_done_callbacks"
        r"|\._condition\b|\b_Py[A-Z_]\w+\("
    )
    files = [each for kind in ("py", "pyx", "pxd") for each in SOURCE.rglob(f"*.{kind}")]
    found = {each.parent for each in files if names.search(each.read_text())}
    assert found == {SOURCE / "_native" / "cpython_internals"}


# Pending. Each scenario also runs on asyncio's own future, which shows that it asks no more.


def standard():
    future = asyncio.get_running_loop().create_future()
    return future, future.set_result, lambda: future.set_exception(KeyError("planted"))


def ours():
    gate = Gate(asyncio.get_running_loop(), 1, 0, lambda: None, AssertionError)
    return gate.wait(), gate.calls.answer_all, lambda: gate.calls.expire(1, KeyError, "planted")


async def awaited(future):
    return await future


async def results_arrive_unchanged(make):
    for result in None, 0, (1, 2), StopIteration(3), KeyError():
        future, succeed, _ = make()
        asyncio.get_running_loop().call_soon(succeed, result)
        assert await future is await future is future.result() is result


async def a_cycle_through_a_result_is_collected(make):
    (future, succeed, _), result = make(), asyncio.Event()
    result.future, seen = future, weakref.ref(result)
    succeed(result)
    await asyncio.sleep(0)
    del future, succeed, _, result
    gc.collect()
    assert seen() is None


async def a_cancelled_future_can_be_collected(make):
    future, _, _ = make()
    future.cancel()
    assert gc.is_tracked(future)


async def errors_arrive(make):
    future, _, fail = make()
    asyncio.get_running_loop().call_soon(fail)
    with pytest.raises(KeyError, match="planted") as raised:
        await future
    assert future.exception() is raised.value


async def cancelling_keeps_its_message(make):
    future, _, _ = make()
    task, together = asyncio.ensure_future(awaited(future)), asyncio.gather(future)
    await asyncio.sleep(0)
    task.cancel("why")
    for each in task, together, future:
        with pytest.raises(asyncio.CancelledError, match="why"):
            await each
    [outcome] = await asyncio.gather(future, return_exceptions=True)
    assert isinstance(outcome, asyncio.CancelledError) and future.cancelled()


async def timeouts_and_shields_work(make):
    future, succeed, _ = make()
    # In tasks of their own, since from 3.14 on `wait_for` needs the task that is written in C.
    with pytest.raises(TimeoutError):
        await asyncio.create_task(asyncio.wait_for(asyncio.shield(future), 0.001))
    assert (await asyncio.wait([future], timeout=0))[1] == {future}
    asyncio.get_running_loop().call_soon(succeed, 7)
    assert await asyncio.create_task(asyncio.wait_for(future, 60)) == 7


async def it_is_a_future_that_asyncio_wait_takes(make):
    future, _, _ = make()
    assert asyncio.isfuture(future)
    assert await asyncio.wait([future], timeout=0) == (set(), {future})
    assert asyncio.ensure_future(future) is weakref.ref(future)() is future
    assert {name for name in dir(asyncio.Future) if name[0] != "_"} <= set(dir(future))


async def its_iterator_can_be_driven_by_hand(make):
    steps = next, lambda each: each.__next__(), lambda each: each.send(None)
    for step in steps:
        future, succeed, _ = make()
        iterator = future.__await__()
        assert isinstance(iterator, Generator) and iter(iterator) is iterator
        assert step(iterator) is future
        succeed((1, 2))
        with pytest.raises(StopIteration) as ended:
            step(iterator)
        assert ended.value.value == (1, 2)
    with pytest.raises(KeyError):
        make()[0].__await__().throw(KeyError())
    make()[0].__await__().close()


async def a_generator_can_delegate_to_it(make):
    @types.coroutine
    def delegate(future):
        return (yield from future)

    future, succeed, _ = make()
    asyncio.get_running_loop().call_soon(succeed, 7)
    assert await delegate(future) == 7


async def a_tracer_changes_nothing(make):
    """The interpreter resumes an `await` by another way while a debugger traces it."""

    def tracer(*_):
        return tracer

    before = sys.gettrace()
    sys.settrace(tracer)
    try:
        await results_arrive_unchanged(make)
    finally:
        sys.settrace(before)


async def awaiting_leaks_nothing(make):
    class Result:
        pass

    future, succeed, _ = make()
    task = asyncio.ensure_future(awaited(future))
    await asyncio.sleep(0)
    succeed(result := Result())
    await task
    gone = weakref.ref(future), weakref.ref(result), weakref.ref(task)
    del future, succeed, result, task, _
    await asyncio.sleep(0)
    gc.collect()
    assert [each() for each in gone] == [None] * 3


SCENARIOS = [
    results_arrive_unchanged,
    a_cycle_through_a_result_is_collected,
    a_cancelled_future_can_be_collected,
    errors_arrive,
    cancelling_keeps_its_message,
    timeouts_and_shields_work,
    it_is_a_future_that_asyncio_wait_takes,
    its_iterator_can_be_driven_by_hand,
    a_generator_can_delegate_to_it,
    a_tracer_changes_nothing,
    awaiting_leaks_nothing,
]
TASKS = {"C": asyncio.Task, "Python": asyncio.tasks._PyTask}
if sys.version_info >= (3, 12):
    TASKS["eager"] = lambda work, loop: asyncio.Task(work, loop=loop, eager_start=True)


@pytest.mark.parametrize("run", [asyncio.run, uvloop.run], ids=["asyncio", "uvloop"])
@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("scenario", SCENARIOS)
def test_a_pending_does_what_an_asyncio_future_does(scenario, task, run):
    async def main():
        for make in standard, ours:
            await TASKS[task](scenario(make), loop=asyncio.get_running_loop())

    run(main())


@pytest.mark.parametrize("task", TASKS)
def test_a_task_can_run_a_pending_as_its_coroutine(task):
    async def main():
        (first, succeed, _), (second, _, fail), (third, _, _) = ours(), ours(), ours()
        loop = asyncio.get_running_loop()
        tasks = [TASKS[task](each, loop=loop) for each in (first, second, third)]
        await asyncio.sleep(0)
        succeed(7), fail(), tasks[2].cancel()
        result, *errors = await asyncio.gather(*tasks, return_exceptions=True)
        assert (result, *map(type, errors)) == (7, KeyError, asyncio.CancelledError)

    asyncio.run(main())


# Reply


def test_a_reply_has_every_field_of_a_future():
    assert all(hasattr(Reply(CALLERS), name) for name in vars(futures.Future()))


def test_the_standard_functions_see_a_reply_finish():
    good, bad, plain = Reply(CALLERS), Reply(CALLERS), futures.Future()
    assert good.running() and not good.cancel() and "running" in repr(good)
    threading.Timer(0.01, bad.finish, [None, KeyError()]).start()
    assert futures.wait([good, bad, plain], 60, futures.FIRST_EXCEPTION).done == {bad}
    threading.Timer(0.01, good.finish, [7]).start()
    assert list(futures.as_completed([good, bad], 60)) == [bad, good]
    assert (good.result(), good.exception(), type(bad.exception())) == (7, None, KeyError)
    assert "returned int" in repr(good)


async def test_asyncio_can_wrap_a_reply():
    threading.Timer(0.01, (reply := Reply(CALLERS)).finish, [7]).start()
    assert await asyncio.wrap_future(reply) == 7


def test_a_wait_that_is_held_up_by_another_future_blocks_no_other_reply():
    """`wait` locks its futures one by one, so replies that shared a lock could deadlock."""

    class Slow(futures.Future):
        def __getattribute__(self, name):
            if name == "_state" and not reached.is_set():  # read with every lock held
                reached.set()
                release.wait()
            return super().__getattribute__(name)

    reached, release, other = threading.Event(), threading.Event(), Reply(CALLERS)
    with futures.ThreadPoolExecutor(2) as pool, contextlib.ExitStack() as stack:
        stack.callback(release.set)
        pool.submit(futures.wait, [Reply(CALLERS), Slow()], 0)
        reached.wait()
        pool.submit(other.add_done_callback, lambda _: None).result(60)
        pool.submit(other.finish, 7).result(60)
    assert other.result() == 7


def test_a_wait_that_races_with_the_finish_misses_nothing_and_counts_nothing_twice():
    def finish(replies):
        for reply in replies:
            reply.finish(7)

    before = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with futures.ThreadPoolExecutor(1) as pool:
            for _ in range(200):
                pool.submit(finish, replies := [Reply(CALLERS) for _ in range(200)])
                assert not futures.wait(replies, 60).not_done
    finally:
        sys.setswitchinterval(before)


def test_polling_leaves_no_callback_behind():
    reply = Reply(CALLERS)
    for timeout in 0, -1, 0.001:
        with pytest.raises(TimeoutError):
            reply.result(timeout)
    assert not reply._done_callbacks


# The GIL


def test_a_busy_thread_keeps_the_gil_for_a_switch_interval():
    def spin():
        while not stop.is_set():
            pass

    assert min(time_to_regain_gil() for _ in range(20)) < sys.getswitchinterval()
    with futures.ThreadPoolExecutor(1) as pool, contextlib.ExitStack() as stack:
        stack.callback((stop := threading.Event()).set)
        pool.submit(spin)
        wait_for(lambda: time_to_regain_gil() >= sys.getswitchinterval(), "a long wait")
