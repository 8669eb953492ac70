"""A signal reaches one replica only, so its handler's error must not pass for a command's own."""

import asyncio
import gc
import signal
import sys
import threading
from collections import defaultdict
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial, wraps
from itertools import count
from pathlib import PurePath
from typing import Any

import pytest
from support.embedding import configs, halts_and_keeps_the_write

import zabfast
from zabfast import Node, OutcomeUnknown, Replicated, Stopped, command, query
from zabfast._replicated.steady import SortedSet

ERASES_HASH_ERRORS = sys.version_info >= (3, 14)  # it raises a TypeError of its own, unchained


def time_is_up(number, frame):
    raise TimeoutError


def ignores_its_arguments(number, frame):
    del number, frame
    raise TimeoutError


def ignores_them_and_takes_more(number, frame, *_):
    del number, frame
    raise TimeoutError


def names_the_signal(number, frame):
    signal.signal(number := signal.Signals(number), signal.SIG_IGN)
    raise TimeoutError(number.name)


def walks_the_stack(number, frame):
    while frame:
        frame = frame.f_back
    raise TimeoutError


def passed_on(function):
    return wraps(function)(lambda *args: function(*args))


def takes_anything(*_):
    raise TimeoutError


def uninstalls_itself(number, frame):
    signal.signal(number, signal.SIG_IGN)
    raise TimeoutError


class Watchdog:
    def __call__(self, number, frame):
        del number, frame
        self.bark("late")

    def bark(self, why, *_):
        raise RuntimeError(why)


@contextmanager
def handling(handler):
    before = signal.signal(signal.SIGUSR1, handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGUSR1, before)


class Interrupted(Replicated):
    notes: int = 0

    @query
    def count(self) -> int:
        return self.notes

    @command
    def note_slowly(self) -> None:
        if callable(signal.getsignal(signal.SIGUSR1)):
            signal.raise_signal(signal.SIGUSR1)
        self.notes += 1

    @command
    def note_carefully(self) -> None:
        try:
            self.note_slowly()
        except Exception:
            raise LookupError from None

    @command
    def note_slowly_later(self) -> None:
        self.after(0, Interrupted.note_slowly)

    @command
    def miscall(self) -> None:
        time_is_up()

    @command
    def refuse(self, number: int, reason: object) -> None:
        self.note_slowly()
        del reason
        passed_on(takes_anything)(number, None)


@pytest.mark.parametrize("call", [Interrupted.note_slowly, Interrupted.note_carefully])
@pytest.mark.parametrize(
    "handler",
    [
        time_is_up,
        ignores_its_arguments,
        partial(ignores_its_arguments),
        ignores_them_and_takes_more,
        names_the_signal,
        walks_the_stack,
        passed_on(walks_the_stack),
        takes_anything,
        uninstalls_itself,
        sys.exit,
        lambda: None,
        threading.Event().set,
        Watchdog(),
        partial(Watchdog().bark, "stuck"),
    ],
)
async def test_a_signal_handler_that_raises_in_a_command_halts_the_replica(tmp_path, handler, call):
    await halts_and_keeps_the_write(tmp_path, Interrupted, handling(handler), call)


async def test_a_signal_handler_that_raises_in_a_timer_halts_the_replica(tmp_path):
    async with Node(*configs(tmp_path, 1), Interrupted()) as node:
        with handling(time_is_up), pytest.raises(Stopped, match="TimeoutError"):
            node.call(Interrupted.note_slowly_later)
            await node.wait_stopped()


async def test_a_commands_own_error_after_a_quiet_signal_halts_nothing(tmp_path):
    async with Node(*configs(tmp_path, 1), Interrupted()) as node:
        quiet = passed_on(lambda *_: None)
        with handling(quiet), pytest.raises(zabfast.ApplyError, match="TimeoutError"):
            await node.call(Interrupted.refuse, 1, "no")
        assert await node.read(Interrupted.count) == 1


async def test_a_commands_own_bad_call_of_a_sound_handler_halts_nothing(tmp_path):
    async with Node(*configs(tmp_path, 1), Interrupted()) as node:
        with handling(time_is_up), pytest.raises(zabfast.ApplyError, match="time_is_up"):
            await node.call(Interrupted.miscall)


def test_a_commands_own_error_halts_nothing_while_a_signal_ends_the_program(tmp_path):
    async def drain():
        async with Node(*configs(tmp_path, 1), Interrupted()) as node:
            with pytest.raises(zabfast.ApplyError, match="TimeoutError"):
                await node.call(Interrupted.refuse, 1, "no")

    try:
        with handling(lambda *_: sys.exit()):
            signal.raise_signal(signal.SIGUSR1)
    except SystemExit:
        asyncio.run(drain())
    else:
        pytest.fail("the handler did not run")


@dataclass(frozen=True)
class Spot:
    x: int

    def __post_init__(self):
        pass


@dataclass
class Line:
    length: int


# Python itself drops an error that strikes a finalizer, and the command goes on unharmed.
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("kind", [TypeError, ValueError, TimeoutError])
async def test_no_step_of_setting_a_timer_swallows_a_handlers_error(tmp_path, kind):
    def handler(number, frame):
        raise kind

    def profile(frame, event, _):
        is_erased = kind is TypeError and frame.f_code.co_name == "__hash__" and ERASES_HASH_ERRORS
        if event == "call" and next(calls) == step and not is_erased:
            signal.raise_signal(signal.SIGUSR1)

    class Planner(Replicated):
        drawn: str = ""

        @query
        def drawing(self) -> str:
            return self.drawn

        @command
        def plan(self) -> None:
            paths = defaultdict(list, a=[PurePath("a")])
            sys.setprofile(profile)
            try:
                self.after(0, Planner.draw, {"x": 1}, [{"x": 2}], paths, Line(3))
            finally:
                sys.setprofile(None)

        @command
        def draw(
            self,
            shape: Spot | Line,
            spots: frozenset[Spot] | None,
            paths: defaultdict[str, list[PurePath]],
            anything: dict[str, int] | Any,
        ) -> None:
            self.drawn = repr((shape, spots, paths, anything))

    drawings = set()
    for step in count():
        calls = count()
        (root := tmp_path / str(step)).mkdir()
        async with Node(*configs(root, 1), Planner()) as node:
            await node.sync()
            with handling(handler), suppress(OutcomeUnknown):
                await node.call(Planner.plan)
                drawings.add(await node.wait_until(Planner.drawing))
                if next(calls) <= step:  # the signal never came
                    break
    assert step > 10
    assert len(drawings) == 1


def test_a_signal_as_a_set_is_freed_leaves_its_order_to_no_other(monkeypatch):
    def profile(frame, event, _):
        if event == "call":
            signal.raise_signal(signal.SIGUSR1)

    monkeypatch.setattr(sys, "unraisablehook", lambda _: None)  # pytest's keeps the set alive
    first = SortedSet([1, 2])
    assert list(first) == [1, 2]
    with handling(time_is_up):
        sys.setprofile(profile)
        del first
        sys.setprofile(None)
    gc.collect()
    later = [SortedSet([3]) for _ in range(20_000)]  # one of them has its address
    assert all(list(each) == [3] for each in later)
