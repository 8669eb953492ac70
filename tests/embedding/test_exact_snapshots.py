"""Generated classes and values: a restored replica cannot be told from the one that it copies."""

import dataclasses
import enum
import io
import ipaddress
import struct
import sys
from collections import Counter, OrderedDict, defaultdict, deque, namedtuple
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from fractions import Fraction
from functools import partial, reduce
from itertools import count
from operator import or_
from pathlib import Path, PurePosixPath
from random import Random
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

import attrs
import msgspec
import numpy as np
import pydantic
import pytest
from support.replicated import copy_of, digest, entry, running

from zabfast import Replicated, command
from zabfast._replicated.calls import describe
from zabfast._replicated.faults import Malformed
from zabfast._replicated.steady import ORDINARY

ZONES = None, UTC, timezone(timedelta(hours=-3.5), "NST"), ZoneInfo("Europe/Paris")
LEAVES = [
    lambda r: r.choice([None, True, False, 0.0, -0.0, float("inf"), float("nan"), r.random()]),
    lambda r: r.choice([1, -1]) * (2 ** r.choice([0, 7, 62, 63, 64, 300]) + r.randint(-1, 1)),
    lambda r: r.choice(["", "a", "é", "\ud800", "\0", "😀"]) * r.choice([1, 2, 300]),
    lambda r: r.randbytes(r.choice([0, 3, 300])),
    lambda r: r.choice([Decimal("1.10"), Decimal("-0"), Decimal("1E+3"), Fraction(2, 3), 1j]),
    lambda r: datetime(2024, 10, 27, 2, 30, 0, 5, r.choice(ZONES), fold=r.randint(0, 1)),
    lambda r: r.choice([date(1, 1, 1), time(3, tzinfo=UTC), timedelta(-1, 2, 3), range(1, 9, 2)]),
    lambda r: r.choice([UUID(int=r.getrandbits(128)), Path("/a/b"), PurePosixPath("c")]),
    lambda r: r.choice([ipaddress.ip_address("fe80::1%eth0"), ipaddress.ip_network("10.0.0.0/8")]),
    lambda r: r.choice([np.float32(0.1), np.int8(-3), np.bool_(True), np.datetime64("2020-01")]),
]
FACTORIES = None, int, list, lambda: [0], lambda: defaultdict(set), partial(deque, maxlen=2)
MUTABLE = list, dict, set, deque, bytearray, np.ndarray


def rewrite(self, *context):
    """As a `__post_init__`, this would show if a restore ran it."""
    object.__setattr__(self, "a", next(TICKS))


TICKS = count()


def make_class(random, name):
    frozen, slots = random.random() < 0.3, random.random() < 0.5
    default = random.choice([0, 0.0, "", None, (1,)])
    body = {"__annotations__": {"a": Any, "b": Any, "c": Any}, "c": default}
    match random.randrange(5):
        case 0:
            cls = type(name, (), body | {"__post_init__": rewrite})
            return dataclasses.dataclass(cls, frozen=frozen, slots=slots)
        case 1:
            cls = type(name, (), body | {"__attrs_post_init__": rewrite})
            return attrs.define(cls, frozen=frozen, slots=slots)
        case 2:
            fields = [("a", Any), ("b", Any), ("c", Any, default)]
            return msgspec.defstruct(name, fields, frozen=frozen, omit_defaults=slots)
        case 3:
            body |= {"model_config": {"frozen": frozen, "extra": "allow" if slots else "ignore"}}
            return type(name, (pydantic.BaseModel,), body | {"__module__": __name__})
    return namedtuple(name, "a b c", defaults=[default])


class World:
    """A seed's classes, and values of them that share objects and have cycles."""

    def __init__(self, seed, shares=True):
        self.random, self.shares, self.made = Random(seed), shares, []
        self.records = [make_class(self.random, f"Record{index}") for index in range(4)]
        self.colour = enum.Enum("Colour", {"RED": 1, "GREY": (5, 5), "BLUE": "b"})
        self.mode = enum.IntFlag("Mode", "READ WRITE")
        self.hint = reduce(or_, [*self.records, self.colour, self.mode])

    def key(self, depth):
        random = self.random
        if depth and random.random() < 0.3:
            items = [self.key(depth - 1) for _ in range(random.randrange(3))]
            return random.choice([tuple, frozenset])(items)
        return random.choice([random.randrange(9), str(random.random()), self.colour.GREY, None])

    def value(self, depth):
        random = self.random
        if self.shares and self.made and random.random() < 0.15:
            return random.choice(self.made)
        if not depth or random.random() < 0.25:
            enums = [*self.colour, self.mode(3), self.mode(0)]
            return random.choice(enums) if random.random() < 0.1 else random.choice(LEAVES)(random)
        made = self.container(depth - 1, range(random.randrange(4)))
        self.made.append(made)
        return made

    def container(self, depth, some):
        random = self.random
        match random.randrange(7):
            case 0:
                items = random.choice([[], deque(), deque(maxlen=2)])
                self.made.append(items)  # now, so that its items can hold it
                items.extend([self.value(depth) for _ in some])
                return items
            case 1:
                factory = random.choice(FACTORIES)
                pairs = random.choice([{}, OrderedDict(), Counter(), defaultdict(factory)])
                self.made.append(pairs)
                for _ in some:
                    pairs[self.key(2)] = self.value(depth)
                if pairs and type(pairs) is OrderedDict:
                    pairs.move_to_end(next(iter(pairs)))
                return pairs
            case 2:
                return tuple(self.value(depth) for _ in some)
            case 3:
                return random.choice([set, frozenset])([self.key(2) for _ in some])
            case 4:
                return self.array()
        given = {name: self.value(depth) for name in "abc"[: random.randint(2, 3)]}
        record = random.choice(self.records)(**given)
        if hasattr(record, "__dict__") and random.random() < 0.3:
            self.made.append(record)
            vars(record)["unannotated"] = self.value(depth)
        return record

    def array(self):
        random = self.random
        arrays = [each for each in self.made if type(each) is np.ndarray and each.ndim]
        if self.shares and arrays and random.random() < 0.6:
            return random.choice(arrays)[:: random.choice([1, 2, -1])].T
        dtype = random.choice(["<i2", ">f8", "?", "U3", [("x", "<u1"), ("y", "<f4", (2,))]])
        shape = random.choice([(), (0,), (3,), (2, 3)])
        whole = np.ones(shape, dtype, random.choice("CF"))
        return random.choice([whole, whole, bytearray(b"ab")])


class Twins:
    """Asserts that two values are alike, and that their mutable parts pair off one to one."""

    def __init__(self):
        self.partner, self.alive = {}, []

    def check(self, one, other):
        cls = type(one)
        assert ORDINARY.get(cls, cls) is ORDINARY.get(type(other), type(other))
        if cls.__hash__ is None or hasattr(one, "a"):
            if (id(one), id(other)) in self.partner:
                return
            if isinstance(one, MUTABLE) or cls.__hash__ is None:
                assert self.partner.setdefault(id(one), id(other)) == id(other)
                assert self.partner.setdefault(id(other), id(one)) == id(one)
            self.partner[id(one), id(other)] = None
            self.alive += one, other
        for mine, theirs in zip(self.parts(one), self.parts(other), strict=True):
            if type(mine) is Fact:
                assert mine == theirs
            else:
                self.check(mine, theirs)

    def parts(self, value):
        if isinstance(value, dict):
            factory = getattr(value, "default_factory", None)
            return [factory and factory(), *value.items()]
        if isinstance(value, set | frozenset):
            return [Fact(value == type(value).copy(value)), Fact(sorted(map(hash, value)))]
        if isinstance(value, list | tuple | deque):
            return [Fact(getattr(value, "maxlen", None)), *value]
        if isinstance(value, np.ndarray):
            layout = value.dtype, value.shape, value.tobytes(), value.size and value.strides
            return [Fact(layout), value.base]
        if hasattr(value, "a"):
            extras = getattr(value, "model_fields_set", None), getattr(value, "model_extra", None)
            return [value.a, value.b, value.c, *getattr(value, "__dict__", {}).items(), *extras]
        return [Fact(struct.pack("d", value) if type(value) is float else repr(value))]


@dataclasses.dataclass
class Fact:
    value: object


def machine_of(world):
    annotations = {"x": Any, "y": Any, "named": world.hint | None}
    machine = type("Generated", (Replicated,), {"__annotations__": annotations, "named": None})()
    machine.x, machine.y = world.value(5), world.value(3)
    return machine


@pytest.mark.parametrize("first", range(0, 600, 100))
def test_a_restored_machine_is_a_twin_with_the_same_digest(first):
    for seed in range(first, first + 100):
        world = World(seed)
        machine = machine_of(world)
        held = digest(machine)
        world.made.clear()  # so that most objects have one holder, as in a real state
        copy = copy_of(machine)
        Twins().check((machine.x, machine.y), (copy.x, copy.y))
        assert held == digest(machine) == digest(copy) == digest(copy_of(copy)), seed


def test_any_change_to_a_container_changes_the_digest():
    changed = 0
    for seed in range(300):
        world = World(seed)
        machine = machine_of(world)
        machine.named = [*world.made]
        for each in world.made:
            if isinstance(each, list | dict | set | bytearray) and each:
                before = digest(machine)
                each.clear()
                assert digest(machine) != before, seed
                changed += 1
    assert changed > 300


def taker_of(world):
    class Taker(Replicated):
        @command
        def take(self, value: Any, named: world.hint | None = None) -> Any:
            return value

    return running(Taker)


def test_an_argument_and_a_result_arrive_as_they_were_sent():
    for seed in range(200):
        world = World(seed, shares=False)
        machine, value = taker_of(world), world.value(4)
        Twins().check(value, machine.apply(1, entry(machine, type(machine).take, value)))


def test_a_damaged_call_is_refused_and_never_crashes():
    outcomes = Counter()
    for seed in range(60):
        world = World(seed, shares=False)
        machine = taker_of(world)
        whole = entry(machine, type(machine).take, world.value(4))
        for _ in range(100):
            data = bytearray(whole[: world.random.choice([None, None, len(whole) // 2])])
            for _ in range(world.random.randint(1, 3)):
                data[world.random.randrange(len(data))] = world.random.choice([*range(24), 255])
            with suppress(Malformed):
                describe(bytes(data))
            try:
                machine.apply(1, bytes(data))
            except Exception as error:
                outcomes[type(error).__name__] += 1
    assert outcomes.keys() == {"ValueError", "Incompatible", "Unavailable", "Refused"}


def test_a_digest_ignores_which_immutable_objects_are_shared():
    text, inner = "x" * 500, []
    pair = (text, inner)
    shared, apart = machine_of(World(1)), machine_of(World(1))
    shared.x = [pair, pair, pair, text]
    apart.x = [("x" * len(text), inner) for _ in range(3)] + ["".join(text)]
    assert digest(shared)["x"] == digest(apart)["x"]
    apart.x[2] = (text, [])
    assert digest(shared)["x"] != digest(apart)["x"]


def test_much_sharing_costs_little():
    machine = machine_of(World(1))
    machine.x = (bytes(10_000), [])
    for _ in range(200):
        machine.x = machine.x, machine.x
    assert len(machine.snapshot()) < 20_000
    assert digest(copy_of(machine)) == digest(machine)


def nested(depth):
    return reduce(lambda inner, _: [inner], range(depth), 0)


def near_the_end_of_the_stack(function):
    def descend(frames):
        return descend(frames - 1) if frames else function()

    used = sum(1 for _ in iter_frames())
    return descend(sys.getrecursionlimit() - used - 60)


def iter_frames():
    frame = sys._getframe()
    while frame:
        yield frame
        frame = frame.f_back


@pytest.mark.parametrize("where", [lambda function: function(), near_the_end_of_the_stack])
def test_the_limits_on_nesting_do_not_depend_on_the_stack(where):
    class Deep(Replicated):
        x: Any = None

        @command
        def put(self, value: Any, wraps: int = 0) -> Any:
            self.x = reduce(lambda inner, _: [inner], range(wraps), value)
            return self.x

    machine, copy = running(Deep), running(Deep)
    where(lambda: machine.apply(1, entry(machine, Deep.put, nested(128), 1024 - 128)))
    where(lambda: copy.restore(io.BytesIO(machine.snapshot())))
    assert where(lambda: digest(copy)) == digest(machine)
    with pytest.raises(TypeError, match=r"put\(\): value\[0\].* is nested more than 128 deep"):
        where(lambda: entry(machine, Deep.put, nested(129)))
    with pytest.raises(TypeError, match=r"the result\[0\].* is nested more than 1024 deep"):
        where(lambda: machine.apply(2, entry(machine, Deep.put, 0, 1025)))
    with pytest.raises(TypeError, match=r"Deep\.x\[0\].* is nested more than 1024 deep"):
        where(machine.snapshot)
