"""Telling an error that a signal handler threw into running code from one of that code's own."""

import inspect
import re
import signal
import sys
from _signal import getsignal  # type: ignore[import-not-found]  # `signal`'s is 25 times slower
from collections.abc import Callable, Container, Iterator
from functools import partial
from itertools import pairwise
from traceback import walk_stack, walk_tb
from types import FrameType

_NUMBERS = tuple(map(int, signal.valid_signals()))
_REFUSAL = re.compile(r"([^ (]+)(?:\(\))? (?:takes|expected|missing) .*argument")

Handler = Callable[..., object]


def is_from_signal(error: BaseException) -> bool:
    """Whether a handler raised it, or raised one that led to it."""
    while not (_has_left_a_handler(error) or _is_refusal(error)):
        if error.__context__ is None or _is_being_handled(error.__context__):
            return False
        error = error.__context__
    return True


def raise_if_from_signal(error: BaseException) -> None:
    """For code that takes an error as a verdict on a value, which must be each replica's alike."""
    if is_from_signal(error):
        raise error


def _is_being_handled(error: BaseException) -> bool:
    """A program may run the loop in a `finally`. Every error then has that one for its context."""
    caught = error.__traceback__
    return any(caught and caught.tb_frame is frame for frame, _ in walk_stack(sys._getframe()))


def _has_left_a_handler(error: BaseException) -> bool:
    installed = [getattr(_function_of(each), "__code__", None) for each in _handlers()]
    return any(_is_handler(frame, installed) for frame, _ in walk_tb(error.__traceback__))


def _is_handler(frame: FrameType, installed: Container[object]) -> bool:
    code = frame.f_code
    if frame.f_back is None or (code.co_argcount < 2 and not code.co_flags & inspect.CO_VARARGS):
        return False
    # One that takes only *args may be a decorator's wrapper, whose code commands have too.
    if code.co_argcount >= 2 and code in installed:
        return True
    # Its arguments tell however it is wrapped, and even if it has since been uninstalled.
    names, rest, _, values = inspect.getargvalues(frame)
    given = [values.get(name) for name in names]
    if isinstance(more := values.get(rest or ""), tuple):
        given += more
    return any(isinstance(number, int) and at is frame.f_back for number, at in pairwise(given))


def _is_refusal(error: BaseException) -> bool:
    """A handler that cannot take two arguments, such as `sys.exit`, fails before it has a frame."""
    if type(error) is not TypeError or not (refusal := _REFUSAL.match(str(error))):
        return False
    return any(
        getattr(_function_of(each), "__qualname__", None) == refusal[1] and not _takes_two(each)
        for each in _handlers()
    )


def _takes_two(handler: Handler) -> bool:
    try:
        inspect.signature(handler).bind(None, None)
    except (TypeError, ValueError):
        return False
    return True


def _handlers() -> Iterator[Handler]:
    return filter(callable, map(getsignal, _NUMBERS))


def _function_of(handler: Handler) -> Handler:
    while isinstance(handler, partial):
        handler = handler.func
    return handler if inspect.isroutine(handler) else type(handler).__call__
