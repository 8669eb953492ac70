"""Checks a recorded history of appends to one list, and of reads of its end.

Every value is unique and the list only grows, so the final list fixes the one order in which the
operations can have taken effect. Linearizability then needs no search: that order must explain
every result, and never put an operation before one that had ended when it began.
"""

import enum
import math
from collections import Counter
from dataclasses import dataclass


class Outcome(enum.StrEnum):
    DONE = "done"
    REFUSED = "refused"
    UNKNOWN = "unknown"


@dataclass(slots=True)
class Operation:
    """A write of `value` that gave the list's new `length`, or a read that gave both of them."""

    is_write: bool
    process: int  # one run of one node, or below zero a client
    began: float
    ended: float = math.inf
    outcome: Outcome = Outcome.UNKNOWN
    value: int | None = None
    length: int | None = None  # None too for a write that committed but whose result was lost


def violations(operations, final):
    """Everything wrong with `operations`, which are in call order, given the `final` list."""
    repeated = [value for value, count in Counter(final).items() if count > 1]
    if repeated:  # and so there is no order to judge the rest by
        return [f"repeated: {value}" for value in repeated]
    places = {value: place for place, value in enumerate(final, 1)}
    writes = [each for each in operations if each.is_write]
    reads = [each for each in operations if not each.is_write and each.outcome is Outcome.DONE]
    applied = [each for each in writes if each.value in places]
    # A read takes effect after the write that it saw, and before the next.
    points = [(places[each.value], each) for each in applied]
    points += [(each.length + 0.5, each) for each in reads]
    return [
        *(f"invented: {value}" for value in places.keys() - {each.value for each in writes}),
        *_wrong_outcomes(writes, places),
        *(f"wrong read: {each}" for each in reads if not _saw_prefix(each, places)),
        *_out_of_call_order(applied, places),
        *_out_of_time_order(points),
    ]


def _wrong_outcomes(writes, places):
    for write in writes:
        place = places.get(write.value)
        if write.outcome is Outcome.DONE and place is None:
            yield f"lost: {write}"
        elif write.outcome is Outcome.REFUSED and place is not None:
            yield f"applied though refused: {write}"
        elif write.length not in (None, place):
            yield f"moved: {write} is at {place}"


def _saw_prefix(read, places):
    return read.length == (0 if read.value is None else places.get(read.value))


def _out_of_call_order(writes, places):
    latest = {}
    for write in writes:
        previous, latest[write.process] = latest.get(write.process), write
        if previous and places[previous.value] > places[write.value]:
            yield f"reordered: {write} came before {previous}"


def _out_of_time_order(points):
    # A write whose outcome is unknown may take effect at any time after it began.
    last_begun = None
    for _, each in sorted(points, key=lambda point: (point[0], point[1].began)):
        if last_begun and each.outcome is Outcome.DONE and each.ended < last_begun.began:
            yield f"not linearizable: {last_begun} took effect before {each}"
        if last_begun is None or each.began > last_begun.began:
            last_begun = each
