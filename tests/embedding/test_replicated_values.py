"""What the fields and arguments of a Replicated class may hold."""

import enum
import io
from collections import Counter, OrderedDict, defaultdict, deque
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal
from typing import (
    Any,
    Literal,
    NamedTuple,
    NewType,
    Required,
    TypedDict,
)

import pytest
from support.replicated import holder

from zabfast import Replicated, command


@dataclass
class Job:
    name: str
    tags: list[str] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class Point:
    x: int


class Opaque:
    pass


@dataclass
class Tagged:
    tags: frozenset[Opaque]


@dataclass
class Failure(Exception):
    code: int


@pytest.mark.parametrize(
    ("annotation", "message"),
    [
        (list[Opaque], "Opaque.* cannot be stored"),
        (dict[str, deque[Tagged]] | None, "Opaque.* cannot be stored"),
        (Failure, "Failure.* cannot be stored"),
    ],
)
def test_unsafe_annotations_are_refused_in_fields_and_arguments(annotation, message):
    with pytest.raises(TypeError, match=f"Holder.x: .*{message}"):
        holder(annotation, None)

    class Taker(Replicated):
        @command
        def take(self, value: annotation): ...

    with pytest.raises(TypeError, match=rf"Taker.take\(value\): .*{message}"):
        Taker()


class Colour(enum.Enum):
    RED = 1


class Named(TypedDict):
    name: Required[str]


class Pair(NamedTuple):
    id: NewType("Id", int)
    named: Named


@dataclass
class Tree:
    children: "deque[Tree]"


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (deque[Job], deque([Job("a")], maxlen=3)),
        (deque[Job] | None, deque([Job("a")])),
        (tuple[Literal["a"], ...], ("a",)),
        (Pair, Pair(1, {"name": "a"})),
        (Counter[Colour], Counter({Colour.RED: 2})),
        (OrderedDict[str, tuple[int, bytes]], OrderedDict(b=(1, b"x"), a=(2, b""))),
        (dict[tuple[int, int], Decimal], {(2, 1): Decimal("1.10"), (1, 2): Decimal(3)}),
        (list[Point], [Point(2)] * 2),
        (datetime | None, datetime(2020, 1, 1, tzinfo=UTC)),
        (Tree, Tree(deque([Tree(deque())]))),
        (Any, {"a": [1, None, 2.5, float("inf")]}),
        (set[int], {1, 2}),
        (dict[Point, int], {Point(1): 2**64}),
        (list[Job | Point], [Job("a"), Point(1)]),
        (int, None),
        (float, 2**53 + 1),
        (dict[str, int], Counter("a")),
        (datetime, datetime(2020, 1, 1, tzinfo=timezone(timedelta(hours=1)))),
    ],
)
def test_state_comes_back_as_it_was(annotation, value):
    machine = holder(annotation, value, allow_sets=True)
    copy = type(machine)()
    copy.restore(io.BytesIO(machine.snapshot()))
    assert repr(copy.x) == repr(value)


@dataclass
class Urgent(Job):
    level: int = 1


@pytest.mark.parametrize(
    ("annotation", "value", "message"),
    [
        (Any, {"a": [Opaque()]}, r"Holder.x\['a'\]\[0\] is a Opaque, which cannot be replicated"),
        (list[Job], [Urgent("a")], r"x\[0\] is a Urgent"),
        (Job, Job("a", [print]), r"x.tags\[0\] is a builtin_function"),
        (Any, defaultdict(iter(range(9)).__next__), "default_factory that may depend on other"),
    ],
)
def test_state_that_would_come_back_changed_is_never_snapshotted(annotation, value, message):
    with pytest.raises(TypeError, match=message):
        holder(annotation, value).snapshot()
