"""The types that people use, as arguments and as state."""

import enum
import os
import subprocess
import sys
import threading
from collections import OrderedDict, defaultdict, deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from decimal import Decimal
from functools import cached_property
from ipaddress import IPv4Address, IPv6Address
from pathlib import Path
from random import Random
from typing import Any, Literal
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy as np
import pydantic
import pytest
from numpy.typing import NDArray
from support.replicated import call, copy_of, digest, entry, holder, read, restored, running

import zabfast
from zabfast import Replicated, command, query
from zabfast._native.cpython_internals import scope
from zabfast._replicated import steady


@dataclass
class Circle:
    radius: float


@dataclass
class Square:
    side: float
    at: datetime | None = None


class Order(pydantic.BaseModel):
    at: datetime
    items: list[Circle] = []
    _notes: list[str] = pydantic.PrivateAttr(default_factory=list)

    @pydantic.field_validator("items")
    @classmethod
    def doubled(cls, items):
        return items * 2


class Level(enum.StrEnum):
    HIGH = "high"


class Money:
    def __init__(self, cents):
        self.cents = cents

    def __repr__(self):
        return f"Money({self.cents})"


class Lossy(Money):
    pass


zabfast.register_type(Money, lambda money: money.cents, Money)
zabfast.register_type(Lossy, lambda money: money.cents, lambda cents: Lossy(cents + 1))
PARIS = datetime(2024, 7, 1, tzinfo=ZoneInfo("Europe/Paris"))
SAME = object()


def keeper(annotation):
    class Keeper(Replicated):
        value: annotation | None = None

        @command
        def keep(self, value: annotation) -> annotation:
            self.value = value
            return value

    return running(Keeper)


@pytest.mark.parametrize(
    ("annotation", "sent", "kept"),
    [
        (int, -(10**30), SAME),
        (Circle | Square, Square(2.0, PARIS), SAME),
        (Order, Order(at="2024-01-01T10:00+02:00", items=[Circle(1.0)]), SAME),
        (NDArray[np.float64], np.arange(12.0).reshape(3, 4)[::2, 1:], SAME),
        (np.floating, np.float32(1.5), SAME),
        (Path, Path("/etc"), SAME),
        (IPv4Address | IPv6Address, IPv6Address("::1"), SAME),
        (dict[str, frozenset[int]], {"a": frozenset({1})}, SAME),
        (list[Money], [Money(5)], SAME),
        (Literal["a", 1] | None, 1, SAME),
        (list[int] | list[str], ["a"], SAME),
        (float | int, 2, SAME),
        # What fits in spirit is converted.
        (float | None, 2, 2.0),
        (Square, Square(2, PARIS), Square(2.0, PARIS)),
        (Square, {"side": 2}, Square(2.0)),
        (tuple[int, float], [1, 2], (1, 2.0)),
        (Sequence[str], ("a",), ["a"]),
        (Mapping[str, int], OrderedDict(a=1), {"a": 1}),
        (deque[float], deque([1], 3), deque([1.0], 3)),
        (str, Level.HIGH, "high"),
        (Level, "high", Level.HIGH),
        (bytes, memoryview(b"a"), b"a"),
        (UUID, str(UUID(int=1)), UUID(int=1)),
        (Decimal, "1.10", Decimal("1.10")),
        (dict[str, Any], {"a": Circle(1.0)}, {"a": {"radius": 1.0}}),
    ],
)
def test_a_value_passes_through_a_call_a_snapshot_and_a_result(annotation, sent, kept):
    machine = keeper(annotation)
    result = call(machine, type(machine).keep, sent)
    expected = repr(sent if kept is SAME else kept)
    assert repr(result) == repr(restored(type(machine), machine).value) == expected


@pytest.mark.parametrize(
    ("annotation", "value", "message"),
    [
        (Any, [object()], r"value\[0\] is a object, which cannot be replicated"),
        (np.ndarray, np.array([None]), "value is a ndarray that .*holds Python objects"),
        (np.ndarray, np.ma.masked_array([1], [True]), "value is of type MaskedArray"),
        (bytes | None, memoryview(np.array([None])), "value cannot be replicated"),
        (Any, [memoryview(np.array([None]))], r"value\[0\] cannot be replicated"),
        (Circle | Square, Money(1), "value is of type Money, and must be .*Circle"),
        (list[Circle] | None, [Circle("1")], r"value\[0\].radius is of type str"),
        (Literal["a"], "b", "value is 'b', and must be"),
        (tuple[int, int], (1,), "value has 1 items, not 2"),
    ],
)
def test_a_value_that_cannot_be_replicated_is_refused_by_name(annotation, value, message):
    machine = keeper(annotation)
    with pytest.raises(TypeError, match=message):
        entry(machine, type(machine).keep, value)


def test_a_converter_that_loses_something_cannot_make_a_snapshot():
    with pytest.raises(TypeError, match=r"Holder\.x would be restored as something else"):
        holder(Lossy, Lossy(1)).snapshot()


def test_a_model_keeps_its_private_attributes_and_what_was_set():
    order = Order(at=datetime(2020, 1, 1, tzinfo=UTC))
    order._notes.append("urgent")
    copy = copy_of(holder(Order, order)).x
    assert (copy, copy._notes, copy.model_fields_set) == (order, ["urgent"], {"at"})


def test_a_view_of_an_array_still_writes_through_after_a_restore():
    grid = np.zeros((2, 2))
    grid, row = copy_of(holder(list[np.ndarray], [grid, grid[1]])).x
    row += 1
    assert grid.tolist() == [[0, 0], [1, 1]]


@dataclass(eq=False)
class Town:
    name: str
    roads: "dict[Town, set[Town]]" = field(default_factory=dict)

    def __hash__(self):
        return hash(self.name)

    @cached_property
    def title(self):
        return self.name.title()


def test_records_may_be_keys_of_each_other_and_a_query_s_cache_is_no_drift():
    a, b = Town("a"), Town("b")
    a.roads[b], b.roads[a] = {a, b}, {a}
    machine = holder(Town, a)
    copy = copy_of(machine)
    [(town, via)] = copy.x.roads.items()
    assert via == {copy.x, town}
    assert copy.x.title == "A"
    assert digest(copy) == digest(machine)


@dataclass
class Team:
    members: set[str] = field(default_factory=set)


class Sets(Replicated):
    free: set[str] = {"x", "y", "z"}
    groups: defaultdict[str, set[str]] = defaultdict(set)
    nested: dict[int, Any] = {}
    team: Team = Team()

    @command
    def fill(self, names: frozenset[str]) -> None:
        self.groups["all"] |= names
        self.nested.setdefault(0, set()).update(names)
        self.nested[1] = {(name, 1) for name in names} | {None}
        self.nested[2] = frozenset(name.upper() for name in names) - {"A"}
        self.team = Team()
        self.team.members.update(names)

    @command
    def look(self) -> list[Any]:
        every = self.free, self.groups["all"], self.team.members, *self.nested.values()
        return [[*each] for each in every] + [self.free.pop(), list(dict.fromkeys(self.free))]

    @query
    def group(self, name: str) -> list[str]:
        mine = self.groups.copy()
        mine["mine"].add(name)
        return [*self.groups[name], *mine["mine"]]


def orders():
    machine = running(Sets)
    call(machine, Sets.fill, frozenset("dbcafe"))
    return call(restored(Sets, machine), Sets.look), call(machine, Sets.look)


def test_sets_have_one_order_in_every_process_however_they_were_made():
    restored_order, order = orders()
    assert restored_order == order
    assert order[1] == order[2] == order[3] == [*"abcdef"]
    script = f"import runpy; print(runpy.run_path({__file__!r})['orders']()[1])"
    for seed in "12":
        environment = os.environ | {"PYTHONHASHSEED": seed, "PYTHONPATH": os.pathsep.join(sys.path)}
        output = subprocess.check_output(
            [sys.executable, "-Pc", script], env=environment, text=True
        )
        assert output.strip() == repr(order)


@pytest.mark.parametrize(
    "expression",
    [
        "{*names, 'z'}",
        "{'c', 'b', 'a'}",
        "{name for name in names if name != 'a'}",
        "{name for name in () }",
        "{one + other for one in names for other in {each for each in names}}",
        "{" + ", ".join(["names[0]"] * 40) + "}",
        "{max(" + ", ".join(["name.upper()"] * 40) + ") for name in names}",  # a long jump
        "next({name for name in names} for _ in names)",
    ],
    ids=lambda expression: expression[:30],
)
def test_each_way_to_write_a_set_makes_a_sorted_one_in_a_scope_alone(expression):
    steady.prepare(steady.SETS)
    make = eval(f"lambda names: {expression}")
    for _ in range(50):  # until the interpreter has specialised it
        ordinary = make("cab")
        with scope.Scope(steady.SETS):
            made = make("cab")
        assert (type(ordinary), type(made)) == (set, steady.SortedSet)
        assert list(made) == sorted(ordinary)


def test_a_query_that_reads_a_missing_key_changes_nothing():
    machine = running(Sets)
    before = digest(machine)
    assert read(machine, Sets.group, "nobody") == ["nobody"]
    assert digest(machine) == before


def test_only_commands_get_the_steady_containers(tmp_path, monkeypatch):
    (tmp_path / "imported_late.py").write_text("def odd(x): return x in {1, 3}")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    seen = []

    class Busy(Sets):
        @command
        def work(self) -> set[str]:
            thread = threading.Thread(target=lambda: seen.append(type(set())))
            thread.start()
            thread.join()
            assert __import__("imported_late").odd(3)
            return self.free

    assert [type(call(running(Busy), Busy.work)), type({1}), *seen] == [set] * 3


def test_a_sorted_set_agrees_with_an_ordinary_one():
    random, model = Random(1), set()
    steady.prepare(steady.SETS)
    with scope.Scope(steady.SETS):
        subject = set()
    for _ in range(5000):
        item = random.choice([random.randrange(20)] * 30 + [True, 2.0, 0.5])
        action = random.choice(["add", "add", "discard", "pop", "update", "__ixor__"])
        if action != "pop":
            for each in model, subject:
                getattr(each, action)(item if action in ("add", "discard") else {item})
        elif model:
            assert subject.pop() == max(model)
            model.remove(max(model))
        assert list(subject) == sorted(model)
