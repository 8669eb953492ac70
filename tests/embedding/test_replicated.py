"""Replicated classes on their own: their commands, queries and later versions."""

import asyncio
import io
from collections import deque
from dataclasses import dataclass, field
from functools import cached_property, partial, wraps
from typing import (
    Annotated,
    ClassVar,
    Final,
    Generic,
    TypeVar,
)
from uuid import UUID

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.replicated import call, copy_of, digest, entry, read, restored, running

from zabfast import Local, Replicated, command, decode_call, query, rebuild
from zabfast._replicated.calls import describe
from zabfast._replicated.dispatch import bind_query
from zabfast.replicated import keeper_of


@dataclass
class Job:
    name: str
    tags: list[str] = field(default_factory=list)


class Jobs(Replicated):
    waiting: deque[Job] = deque()
    done: int = 0

    @command
    def put(self, job: Job) -> int:
        self.waiting.append(job)
        return len(self.waiting)

    @command
    def add(self, name: str, tags: list[str] = [], *, copies: int = 1) -> list[Job]:  # noqa: B006
        for _ in range(copies):
            self.put(Job(name, tags))
        return list(self.waiting)

    @command
    def finish(self, count: Annotated[int, msgspec.Meta(ge=0)]) -> int:
        self.done += count
        return self.zxid

    @command
    def rename(self, name: str) -> None:
        self.waiting[0].name = name

    @query
    def first(self) -> Job:
        return self.waiting[0]


def halts(machine):
    return pytest.raises(machine.fatal, match="upgrade this replica")


def test_commands_take_positions_keywords_and_defaults():
    jobs = running(Jobs)
    assert call(jobs, Jobs.put, Job("a")) == 1
    assert call(jobs, Jobs.add, "b") == [Job("a"), Job("b")]
    assert call(jobs, Jobs.add, tags=["x"], name="c", copies=2)[2:] == [Job("c", ["x"])] * 2
    assert call(jobs, Jobs.finish, 2) == 7
    assert jobs.done == 2


@pytest.mark.parametrize(
    ("method", "args", "kwargs", "message"),
    [
        (Jobs.rename, [1], {}, r"Jobs.rename\(\): name is of type int, and must be str"),
        (Jobs.rename, [], {}, "name is missing"),
        (Jobs.rename, [object()], {}, "name is of type object"),
        (Jobs.rename, ["a"], {"name": "b"}, "given by name and by position"),
        (Jobs.rename, ["a"], {"colour": "b"}, "colour"),
        (Jobs.add, ["a", [], 2], {}, "takes 2 positional arguments, not 3"),
        (Jobs.add, ["a", ["b", 2]], {}, r"tags\[1\] is of type int"),
        (Jobs.finish, [-1], {}, "count .*>= 0"),
        (Jobs.finish, [True], {}, "count is of type bool"),
        (Jobs.put, [Job(None)], {}, "job.name is of type NoneType"),
        (Jobs.put, [{"name": "a", "owner": "me"}], {}, "job .*unknown field 'owner'"),
        (Jobs.first, [], {}, "Jobs.first is not a @command of Jobs"),
        (Jobs().put, [Job("a")], {}, "through its class"),
    ],
)
def test_a_wrong_call_is_refused_before_it_is_proposed(method, args, kwargs, message):
    with pytest.raises(TypeError, match=message):
        entry(Jobs(), method, *args, **kwargs)


def test_only_a_query_of_a_replicated_machine_can_be_read():
    with pytest.raises(TypeError, match=r"Jobs\.put is not a @query"):
        bind_query(Jobs(), Jobs.put, (), {})
    with pytest.raises(TypeError, match="whose machine is a Replicated"):
        bind_query(None, Jobs.first, (), {})
    with pytest.raises(TypeError, match="whose machine is a Replicated"):
        entry(None, Jobs.put)


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.binary(max_size=20) | st.sampled_from([b"\x80", b"\x81\xa1@\x01", b"\x81\xa1\xff\x01"]))
def test_an_entry_that_is_no_call_fails_without_halting(data):
    with pytest.raises(ValueError, match="not a call of a Jobs command") as raised:
        Jobs().apply(1, data)
    assert not isinstance(raised.value, Jobs.fatal)


def test_results_defaults_and_instances_share_nothing():
    jobs = running(Jobs)
    result = call(jobs, Jobs.add, "a")
    seen = read(jobs, Jobs.first)
    call(jobs, Jobs.rename, "b")
    result[0].tags.append("mine")
    seen.tags.append("mine")
    assert (result[0].name, seen.name) == ("a", "a")
    assert jobs.waiting == deque([Job("b")])
    call(jobs, Jobs.add, "c")
    assert jobs.waiting[0].tags is not jobs.waiting[1].tags
    assert not Jobs().waiting


def test_a_result_that_cannot_be_copied_is_an_error_and_not_a_crash():
    class Odd(Replicated):
        items: dict[str, int] = {}

        @query
        def keys(self):
            return self.items.keys()

        @query
        def cycle(self):
            items = []
            items.append(items)
            return items

    with pytest.raises(TypeError, match="dict_keys cannot be copied"):
        read(Odd(), Odd.keys)
    cycle = read(Odd(), Odd.cycle)
    assert cycle[0] is cycle


def test_only_entries_change_a_machine_that_a_node_runs():
    assert Jobs().put(Job("a unit test may call it")) == 1
    jobs = running(Jobs)
    with pytest.raises(IndexError):
        call(jobs, Jobs.rename, "nothing")
    with pytest.raises(RuntimeError, match=r"use node.call\(Jobs.put"):
        jobs.put(Job("a"))
    with pytest.raises(AttributeError, match="only a command can set it"):
        jobs.done = 1
    with pytest.raises(AttributeError, match="only a command can set it"):
        del jobs.done
    with pytest.raises(ValueError, match="belongs to another node"):
        keeper_of(jobs).adopt()


def test_an_attribute_needs_an_annotation_and_local_ones_stay_out_of_snapshots():
    class Waking(Replicated):
        LIMIT: Final = 3
        NAMES: ClassVar[list[str]] = ["a"]
        _count: int = 0
        wake: Local[asyncio.Event]

        def __init__(self):
            self.wake = asyncio.Event()

    machine = Waking()
    assert digest(machine).keys() == {"_count"}
    assert copy_of(machine).wake is not machine.wake
    with pytest.raises(AttributeError, match=r"Waking\._cache would be missing from snapshots"):
        machine._cache = {}


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ({"items": []}, "Bad.items would be missing from snapshots"),
        ({"total": cached_property(lambda self: 1)}, "would cache"),
        ({"__annotations__": {"time": float}}, "Replicated uses this name"),
        ({"restore": command(lambda self: 1)}, "Replicated uses this name"),
        ({"put": command(lambda self, job: 1)}, "needs an annotation"),
        ({"put": command(lambda self, *jobs: 1)}, "takes named arguments"),
        ({"__annotations__": {"unset": int}}, "Bad.unset has no value"),
    ],
)
def test_unsafe_classes_are_refused(body, message):
    with pytest.raises(TypeError, match=message):
        running(type("Bad", (Replicated,), body))


@pytest.mark.parametrize("decorator", [command, query])
def test_methods_that_suspend_are_refused(decorator):
    async def waits(self): ...

    for method in waits, lambda self: (yield):
        with pytest.raises(TypeError, match="must be a plain method"):
            decorator(method)


def test_a_query_cannot_take_the_name_stale():
    with pytest.raises(TypeError, match="`stale`"):
        query(lambda self, stale: 1)


def test_a_command_s_random_numbers_depend_only_on_its_entry():
    class Dice(Replicated):
        @command
        def roll(self) -> tuple[float, float, UUID]:
            return self.random.random(), self.random.random(), self.uuid()

        @query
        def peek(self) -> float:
            return self.random.random()

    one, other = running(Dice), running(Dice)
    roll = entry(one, Dice.roll)
    first, second = one.apply(1, roll), one.apply(2, roll)
    assert second == other.apply(2, roll)
    assert len({*first, *second}) == 6
    assert first[2].version == 4
    with pytest.raises(RuntimeError, match="for commands only"):
        read(one, Dice.peek)


@pytest.mark.parametrize(
    "name",
    [
        "random",
        "uuid",
        "version",
        "digest",
        "active_version",
        "session",
        "after",
        "cancel",
        "notify",
        "depends_on",
        "on_session_end",
    ],
)
def test_a_user_s_field_or_command_may_have_a_name_that_replicated_has(name):
    body = {"__annotations__": {name: int, "other": int}}
    machine = running(dataclass(type("Mine", (Replicated,), body)), 5, 6)
    assert getattr(restored(partial(type(machine), 0, 0), machine), name) == 5
    assert keeper_of(machine).own.version == 0
    cls = type("Mine", (Replicated,), {name: command(lambda self: 8)})
    assert call(running(cls), getattr(cls, name)) == 8


class Users(Replicated):
    jobs: list[Job] = []
    by_name: Local[dict[str, Job]] = {}

    @command
    def tag(self, name: str) -> int:
        if name not in self.by_name:
            self.by_name[name] = Job(name)
            self.jobs.append(self.by_name[name])
        self.by_name[name].tags.append("again")
        return len(self.jobs)


class RebuiltUsers(Users):
    @rebuild
    def index(self) -> None:
        self.by_name = {job.name: job for job in self.jobs}


@pytest.mark.parametrize("cls", [Users, RebuiltUsers])
def test_an_index_that_commands_use_survives_a_restore(cls):
    first = running(cls)
    call(first, cls.tag, "a")
    second = restored(cls, restored(cls, first))
    assert call(first, cls.tag, "a") == call(second, cls.tag, "a") == 1
    assert second.jobs == [Job("a", ["again"] * 2)]
    assert (b"by_name" in first.snapshot()) == (cls is Users)


def test_a_local_container_that_other_code_uses_never_leaves_its_replica():
    first = running(Users)
    first.by_name["private"] = Job("private")
    call(first, Users.tag, "a")
    assert b"private" not in first.snapshot()


def test_an_entry_is_decoded_with_its_class_or_without():
    data = entry(Jobs(), Jobs.put, Job("a"))
    assert decode_call(Jobs, data) == ("put", {"job": Job("a")})
    assert describe(data) == ("put", {"job": {"name": "a", "tags": []}})
    with pytest.raises(ValueError, match="no command 'put'"):
        decode_call(Users, data)


@pytest.mark.parametrize("slots", [False, True])
def test_a_dataclass_is_a_machine(slots):
    @dataclass(slots=slots)
    class Bank(Replicated):
        name: str = "main"
        balances: dict[str, float] = field(default_factory=dict)

        @command
        def pay(self, who: str, amount: float) -> float:
            self.balances[who] = self.balances.get(who, 0) + amount
            return self.balances[who]

    bank = running(Bank, "branch")
    assert repr(call(bank, Bank.pay, "ann", 2)) == "2.0"
    assert restored(Bank, bank) == Bank("branch", {"ann": 2.0})


def test_subclasses_override_and_decorators_stack():
    def doubled(method):
        return wraps(method)(lambda self, count: 2 * method(self, count))

    class Special(Jobs, Generic[TypeVar("T")]):
        fatal = (KeyError,)

        @doubled
        @command
        def finish(self, count: int) -> int:
            return super().finish(count) + 1

    special = running(Special[int])
    assert call(special, Jobs.finish, 1) == call(special, Special.finish, 1) == 16
    assert special.done == 2
    assert set(Special.fatal) == {KeyError, *Jobs.fatal}


@dataclass
class OwnedJob(Job):
    owner: str = "nobody"


class NewJobs(Replicated):
    waiting: deque[OwnedJob] = deque()
    done: int = 0
    paused: list[str] = ["none"]

    @command
    def put(self, job: OwnedJob) -> OwnedJob:
        return job

    @command
    def finish(self, count: int, weight: int = 3) -> int:
        return count * weight

    @command
    def pause(self, name: str) -> str:
        self.paused.append(name)
        return name

    rename = pause  # the old name, which old logs still hold


def test_a_newer_class_reads_old_logs_and_snapshots():
    old, new = running(Jobs), running(NewJobs)
    assert new.apply(1, entry(old, Jobs.put, Job("a"))) == OwnedJob("a", [], "nobody")
    assert new.apply(2, entry(old, Jobs.finish, 2)) == 6
    assert new.apply(3, entry(old, Jobs.rename, "b")) == "b"
    assert b"pause" in entry(new, NewJobs.pause, "c")
    call(old, Jobs.put, Job("a"))
    new.restore(io.BytesIO(old.snapshot()))
    assert (new.waiting, new.paused) == (deque([OwnedJob("a")]), ["none"])


def test_an_older_class_carries_on_until_something_new_is_used():
    old, new = running(Jobs), running(NewJobs)
    old.apply(1, entry(new, NewJobs.finish, 2))
    old.apply(1, entry(new, NewJobs.finish, 0, weight=3))
    old.apply(1, entry(new, NewJobs.put, OwnedJob("a")))
    new.restore(io.BytesIO(old.snapshot()))
    assert digest(old).items() < digest(new).items()
    assert restored(Jobs, new).waiting == old.waiting == deque([Job("a")])
    with halts(old):
        old.apply(2, entry(new, NewJobs.pause, "a new command"))
    with halts(old):
        old.apply(2, entry(new, NewJobs.finish, 2, weight=4))
    with halts(old):
        old.apply(2, entry(new, NewJobs.put, OwnedJob("a", owner="a new field")))
    call(new, NewJobs.pause, "a new field")
    with halts(old):
        old.restore(io.BytesIO(new.snapshot()))
    with halts(old):
        old.restore(io.BytesIO(msgspec.msgpack.encode({"waiting": [[OwnedJob("a")], None]})))
    assert (old.done, old.waiting) == (2, deque([Job("a")]))
