"""Telling an error that a signal handler threw into running code from one of that code's own."""

import inspect
import signal
from itertools import pairwise
from traceback import walk_tb
from types import FrameType


def is_from_signal(error: BaseException | None) -> bool:
    """Whether a handler raised it, or raised one that led to it."""
    while error is not None:
        if any(_is_handler(frame) for frame, _ in walk_tb(error.__traceback__)):
            return True
        error = error.__context__
    return False


def _is_handler(frame: FrameType) -> bool:
    """Its arguments tell, however it is wrapped and even if it has since been uninstalled."""
    code = frame.f_code
    if frame.f_back is None or (code.co_argcount < 2 and not code.co_flags & inspect.CO_VARARGS):
        return False
    names, rest, _, values = inspect.getargvalues(frame)
    if not all(name in values for name in names):  # as after `del number, frame`
        handlers = map(signal.getsignal, signal.valid_signals())
        return any(getattr(each, "__code__", None) is code for each in handlers)
    given = [values[name] for name in names]
    if isinstance(more := values.get(rest or ""), tuple):
        given += more
    return any(type(number) is int and at is frame.f_back for number, at in pairwise(given))
