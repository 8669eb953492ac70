"""Telling an error that a signal handler threw into running code from one of that code's own."""

import inspect
import signal
import sys
from _signal import getsignal  # type: ignore[import-not-found]  # `signal`'s is 25 times slower
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from traceback import walk_stack, walk_tb
from types import CodeType, FrameType

_NUMBERS = tuple(map(int, signal.valid_signals()))


def is_from_signal(error: BaseException) -> bool:
    """Whether a handler raised it, or raised one that led to it."""
    while not any(_is_handler(frame) for frame, _ in walk_tb(error.__traceback__)):
        if error.__context__ is None or _is_being_handled(error.__context__):
            return False
        error = error.__context__
    return True


def _is_being_handled(error: BaseException) -> bool:
    """A program may run the loop in a `finally`. Every error then has that one for its context."""
    caught = error.__traceback__
    return any(caught and caught.tb_frame is frame for frame, _ in walk_stack(sys._getframe()))


def _is_handler(frame: FrameType) -> bool:
    code = frame.f_code
    if frame.f_back is None or (code.co_argcount < 2 and not code.co_flags & inspect.CO_VARARGS):
        return False
    names, rest, _, values = inspect.getargvalues(frame)
    given = [values.get(name) for name in names]
    if isinstance(more := values.get(rest or ""), tuple):
        given += more  # its code proves nothing: a decorator's may wrap commands too
    elif code in map(_code_of, filter(callable, map(getsignal, _NUMBERS))):
        return True  # whatever it has done to its arguments
    # These tell however it is wrapped, and even if it has since been uninstalled.
    return any(isinstance(number, int) and at is frame.f_back for number, at in pairwise(given))


def _code_of(handler: Callable[..., object]) -> CodeType | None:
    while isinstance(handler, partial):
        handler = handler.func
    function = handler if inspect.isroutine(handler) else type(handler).__call__
    return getattr(function, "__code__", None)
