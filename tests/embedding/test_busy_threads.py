"""Threads that run Python code without pause, beside a node."""

import contextlib
import sys
import threading
from unittest.mock import Mock

import pytest
from support.embedding import configs, running
from support.waiting import until

from zabfast._driver import busy_threads

DEFAULT = sys.getswitchinterval()


@contextlib.contextmanager
def busy_thread():
    def spin():
        while not stop.is_set():
            pass

    stop, thread = threading.Event(), threading.Thread(target=spin)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def problem(node):
    return node._host.problem()


async def test_they_are_reported_and_get_shorter_turns_while_it_lasts(tmp_path):
    async with running(configs(tmp_path, 1)) as [node]:
        await node.propose(b"a")
        assert problem(node) is None
        with busy_thread():
            assert "busy threads" in await until(lambda: problem(node))
            assert sys.getswitchinterval() < DEFAULT / 10
        await until(lambda: not problem(node))
        assert sys.getswitchinterval() == DEFAULT


async def test_the_last_node_to_close_puts_the_interval_back(tmp_path):
    with busy_thread():
        async with running(configs(tmp_path, 2)) as nodes:
            await until(lambda: all(map(problem, nodes)))
            await nodes[0].close()
            assert sys.getswitchinterval() < DEFAULT
        assert sys.getswitchinterval() == DEFAULT


async def test_an_interval_that_the_program_chose_is_left_alone(tmp_path):
    sys.setswitchinterval(0.002)
    try:
        with busy_thread():
            async with running(configs(tmp_path, 1)) as [node]:
                await until(lambda: problem(node))
                assert sys.getswitchinterval() == pytest.approx(0.002)
        assert sys.getswitchinterval() == pytest.approx(0.002)
    finally:
        sys.setswitchinterval(DEFAULT)


def test_an_idle_node_looks_for_them_seldom(monkeypatch):
    def next_delay(others_cpu):
        monkeypatch.setattr(busy_threads, "_others_cpu", lambda: others_cpu)
        _, sample, *arguments = scheduler.call_later.call_args.args
        sample(*arguments)
        return scheduler.call_later.call_args.args[0]

    scheduler = Mock()
    with contextlib.closing(busy_threads.BusyThreads(scheduler)):
        assert [next_delay(seconds) for seconds in (0, 0, 0.4)] == [0.5, 0.5, 0.1]
