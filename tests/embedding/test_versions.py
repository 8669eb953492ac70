"""One application in three versions, with no node: what runs before and after each activation."""

import io
from dataclasses import dataclass, field
from uuid import UUID, uuid4

import pytest
from support.replicated import call, digest, entry, read, restored, running
from support.shop import Line, ShopV1, ShopV2, ShopV3

from zabfast import NotCommitted, Replicated, command, decode_call, migration, register_type
from zabfast._replicated import converters, reader
from zabfast._replicated.faults import Incompatible


def test_until_activation_a_new_class_is_the_old_one():
    old, new = running(ShopV1, version=1), running(ShopV3, version=1)
    for data in entry(old, ShopV1.add, "nut", 2), entry(new, ShopV3.stock_up, "nut", 3):
        assert old.apply(1, data) == new.apply(1, data)
    assert digest(old) == digest(new) == digest(restored(ShopV1, new))
    assert read(new, ShopV3.count, "nut") == 5
    assert (type(new), new.active_version) == (ShopV1, 1)
    for machine in old, new:
        with pytest.raises(NotCommitted, match=r"version 1 is in force.*no command 'price'"):
            machine.apply(2, entry(new, ShopV3.price, "nut", 5))
    with pytest.raises(NotCommitted, match="no query 'worth'"):
        read(new, ShopV3.worth)


@pytest.mark.parametrize("steps", [[2, 3], [3]])
def test_activation_migrates_through_each_version(steps):
    machine = running(ShopV3, version=1)
    call(machine, ShopV3.stock_up, "Nut", 2)
    late = entry(running(ShopV1), ShopV1.add, "NUT", 1)
    for version in steps:
        machine = restored(ShopV3, machine)
        machine.activate_version(version)
    assert machine.apply(8, late) == 3
    call(machine, ShopV3.price, "nut", 5)
    assert (machine.lines, machine.calls) == ({"nut": Line(3, 5)}, 2)
    assert not hasattr(machine, "shelves")
    with pytest.raises(NotCommitted, match="no command 'clear'"):
        call(machine, ShopV1.clear)
    assert decode_call(ShopV3, entry(machine, ShopV1.clear)).name == "clear"
    with pytest.raises(Incompatible, match=r"version 3 is in force.*upgrade this replica"):
        restored(ShopV2, machine)


def test_a_new_cluster_runs_no_migration_and_a_skipped_version_is_named():
    class Alone(Replicated):
        machine_version = 3

    assert type(running(ShopV3, version=3)) is ShopV3
    with pytest.raises(Incompatible, match=r"version 1 is in force.*no @migration from it"):
        restored(Alone, running(ShopV1, version=1))


def holding(record):
    class Jobs(Replicated):
        waiting: list[record] = []

        @command
        def put(self, job: record) -> None:
            self.waiting.append(job)

    return Jobs


@dataclass
class Job:
    name: str


@dataclass
class JobWithId(Job):
    id: UUID = field(default_factory=uuid4)


def test_old_data_never_gets_a_default_that_differs_between_replicas():
    old, new = running(holding(Job)), running(holding(JobWithId))
    data = entry(old, type(old).put, Job("a"))
    old.apply(1, data)
    for attempt in lambda: new.apply(1, data), lambda: new.restore(io.BytesIO(old.snapshot())):
        with pytest.raises(Incompatible, match=r"lacks 'id'.*the same on every replica"):
            attempt()


@pytest.mark.parametrize("forgets", [False, True])
def test_a_migration_must_set_a_field_that_cannot_be_converted(forgets):
    first = holding(Job)

    class Second(Replicated):
        machine_version = 1
        waiting: list[JobWithId] = []

        @migration
        def number(self, old: first) -> None:
            if not forgets:
                self.waiting = [JobWithId(job.name, self.uuid()) for job in old.waiting]

    machines = running(Second), running(Second)
    for machine in machines:
        call(machine, first.put, Job("a"))
        if forgets:
            with pytest.raises(Incompatible, match=r"must assign self\.waiting"):
                machine.activate_version(1)
        else:
            machine.activate_version(1)
            assert machine.waiting[0].name == "a"
    assert forgets or digest(machines[0]) == digest(machines[1])


def test_a_field_that_is_retyped_with_no_migration_is_refused():
    old = running(holding(Job))
    call(old, type(old).put, Job("a"))
    with pytest.raises(Incompatible, match="field 'waiting'"):
        restored(holding(str), old)
    old = running(holding(int))
    call(old, type(old).put, 1)
    with pytest.raises(Incompatible, match=r"waiting\[0\] is of type int, and must be str"):
        restored(holding(str), old)


class Coin:
    pass


register_type(Coin, lambda _: 1, lambda _: Coin())


def test_a_type_that_only_others_have_registered_halts_a_replica_in_any_version(monkeypatch):
    class Old(Replicated):
        @command
        def take(self, anything: object) -> None: ...

    class New(Old):
        machine_version = 1

        @migration
        def begin(self, old: Old) -> None: ...

    data = entry(running(New, version=1), New.take, Coin())
    running(New, version=0).apply(1, data)
    monkeypatch.delitem(converters._by_name, "+Coin")
    reader.layout_of.cache_clear()
    with pytest.raises(Incompatible, match=r"has not registered the type '\+Coin'"):
        running(Old).apply(1, data)
