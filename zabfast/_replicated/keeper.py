"""All that zabfast keeps for one `Replicated` machine, and does to its state as a whole.

Until a new version is activated, the machine is an instance of the previous version's class. So it
behaves, snapshots and digests exactly as the replicas that have not been upgraded do.
"""

import inspect
import math
import sys
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from contextlib import suppress
from copy import deepcopy
from random import Random
from typing import Any

from zabfast._native.cpython_internals.scope import Scope
from zabfast._native.wire.frame import ALARM, Frame
from zabfast._replicated import image
from zabfast._replicated.agenda import MAX_SECONDS, Agenda
from zabfast._replicated.dispatch import Activity, Runner, assign, attach
from zabfast._replicated.faults import Incompatible, Unfit
from zabfast._replicated.image import Fields, Image
from zabfast._replicated.indexes import BY_COMMANDS, FROM_OUTSIDE, is_index
from zabfast._replicated.schema import Schema, schema_of
from zabfast._replicated.values import decode_value, encode_value


class _Unmigrated:
    def __init__(self, reason: str) -> None:
        self.reason = reason


class Keeper(Runner):
    def __init__(self, machine: Any, args: tuple[object, ...], kwargs: dict[str, object]) -> None:
        self.machine, self._arguments = machine, (args, kwargs)
        self.own = self.schema = schema_of(type(machine))
        self.newest = self.serving = self.own.interface
        self.users = Counter[str]()  # of each watched attribute
        self._initial: dict[Schema, bytes] = {}  # each version's fields before any entry
        self.pulse: Callable[[], None] | None = None  # the node's heartbeat, for a long restore
        self.agenda, self.open_sessions = Agenda(), ()
        self.topics: list[Hashable] | None = None  # of the running query, if somebody waits on it
        self.on_notify: Callable[[Hashable], object] = hash
        attach(machine, self)
        self._assign(deepcopy(self.own.defaults))  # or all instances would share `jobs: list = []`

    def adopt(self) -> None:
        """Hands the machine to the one node that will run it."""
        if self.adopted:
            raise ValueError(f"this {self.newest.name} belongs to another node: make a new one")
        self.begin()
        self.adopted = True

    def begin(self) -> None:
        """Fixes the initial state, and fails now if a field has no value or an unfit one."""
        if self._initial:
            return
        fields = self.fields()
        image.digests(self.own, fields)
        self._initial[self.own] = encode_value(fields, self.own.classes)
        if self.serving.kinds:
            self._assign(self._initial_fields(self.own))  # now with steady containers
        self._rebuild()

    def settle(self) -> None:
        """The first entry has come with no activation before it, so version 0 is in force."""
        self.begin()
        self.settled = True
        if (schema := self.own.serving(0)) is not self.schema:
            self._become(schema, {})
            self._rebuild()

    def fields(self) -> Fields:
        try:
            return {name: getattr(self.machine, name) for name in self.schema.fields}
        except AttributeError as error:
            raise TypeError(f"{self.serving.name}.{error.name} has no value") from None

    def random(self) -> Random:
        self._require_command("self.random and self.uuid() are")
        if self.generator is None:
            self.generator = Random(self.zxid << 64 | round(self.machine.time * 1e6))
        return self.generator

    def _require_command(self, subject: str) -> None:
        if self.activity != Activity.COMMAND:
            raise RuntimeError(f"{subject} for commands only")

    # What a command may put off, and whom it may wake. `Replicated` describes these.

    def after(self, seconds: float, command: object, /, *args: Any, **kwargs: Any) -> int:
        self._require_command("self.after() is")
        if not seconds <= MAX_SECONDS:
            raise ValueError(f"a timer's delay must be at most 100 years, not {seconds} s")
        # A microsecond more, so that no rounding of `self.time` can make it look early.
        due = round(self.machine.time * 1e6) + math.ceil(max(seconds, 0) * 1e6) + 1
        call = self.serving.encode_deferred(command, args, kwargs, self.version)
        return self.agenda.add(call, due=due)

    def on_session_end(self, command: object, /, *args: Any, **kwargs: Any) -> int:
        self._require_command("self.on_session_end() is")
        if self.session is None or self.session not in self.open_sessions:
            raise RuntimeError(
                "this command has no open session: call it with `session.call`, after "
                "`session = await node.open_session(ttl)`"
            )
        call = self.serving.encode_deferred(command, args, kwargs, self.version)
        return self.agenda.add(call, session=self.session)

    def cancel(self, handle: int) -> bool:
        self._require_command("self.cancel() is")
        return self.agenda.cancel(handle)

    def notify(self, topic: Hashable) -> None:
        self.on_notify(topic)

    def depends_on(self, topic: Hashable) -> None:
        hash(topic)
        if self.topics is not None:
            self.topics.append(topic)

    def deferred(self, frame: Frame, ended: tuple[int, ...]) -> Iterator[bytes]:
        """The calls that are due at an alarm or a roll, each made ready for `run_deferred`."""
        due: list[tuple[int | None, Iterator[bytes]]]
        if frame.kind == ALARM:
            due = [(None, self.agenda.take_due(frame.time))]
        else:
            due = [(id, self.agenda.take_ended(id)) for id in ended]
        self.generator = None
        for session, calls in due:
            for call in calls:
                self.zxid, self.session, self.machine.time = frame.last, session, frame.time / 1e6
                yield call

    # Snapshots and digests. Past a budget of bytes, they raise `TooLarge`.

    def snapshot(self, budget: int = sys.maxsize) -> bytes:
        kept = [name for name in self.schema.watched if is_index(self.users[name])]
        indexes = {name: vars(self.machine)[name] for name in kept}
        version = self.version if self.settled else self.own.version
        agenda = self.agenda.save() if self.agenda.last else None
        state = Image(self.schema, version, self.zxid, self.fields(), indexes, agenda)
        initial = self._initial_fields(self.schema) if self._initial else {}
        return image.encode(state, initial, budget)

    def digest(self, budget: int = sys.maxsize) -> dict[str, bytes]:
        digests = image.digests(self.schema, self.fields(), budget)
        return digests | {image.AGENDA: self.agenda.digest()} if self.agenda.last else digests

    def restore(self, data: bytes) -> None:
        with suppress(TypeError):  # a machine that no node runs may have no values yet
            self.begin()
        with Scope(self.own.serving(image.version_of(data)).interface.kinds):
            state = image.decode(data, self.own, self.pulse)
        self.version, self.zxid, self.settled = state.version, state.zxid, True
        self._become(state.schema, state.fields)
        self.agenda.restore(state.agenda)
        for name in state.schema.watched:
            if name in state.indexes and not self.users[name] & FROM_OUTSIDE:
                self.users[name] |= BY_COMMANDS
                self._assign({name: state.indexes[name]})
            elif is_index(self.users[name]):
                self._assign({name: deepcopy(state.schema.defaults[name])})
        self._rebuild()

    # Versions

    def activate(self, version: int) -> None:
        self.begin()
        target = self.own.serving(version)
        if target is not self.schema:
            if self.zxid:
                self._migrate_to(target)
            else:  # no command has run, so there is nothing to migrate
                self._become(target, {})
            self._rebuild()
        self.version, self.settled = version, True

    def _migrate_to(self, new: Schema) -> None:
        if new is self.schema:
            return
        assert new.previous and new.migration
        self._migrate_to(new.previous)
        old_schema, old_fields = self.schema, self.fields()
        old = object_of(old_schema)
        old._zabfast._assign(vars(self.machine) | old_fields)
        shared = old_fields.keys() & new.fields.keys()
        alike = {name for name in shared if old_schema.fields[name] == new.fields[name]}
        self._become(new, {name: old_fields[name] for name in alike})
        if new.interface.kinds != old_schema.interface.kinds:
            self._assign(self._copied(self.fields(), new, new))
        # A field whose annotation has changed is converted if it can be. If not, it is unset.
        for name in sorted(shared - alike):
            try:
                self._assign(self._copied({name: old_fields[name]}, old_schema, new))
                image.check_field(new, name, getattr(self.machine, name))
            except (Incompatible, Unfit) as error:
                self._assign({name: _Unmigrated(f"{new.migration.__qualname__}: {error}")})
        self.generator = self.session = None
        self.run(new.migration, self.machine, old)
        for name, value in self.fields().items():
            if isinstance(value, _Unmigrated):
                raise Incompatible(f"{value.reason}, so the migration must assign self.{name}")

    def _copied(self, fields: Fields, old: Schema, new: Schema) -> Fields:
        with Scope(new.interface.kinds):
            return decode_value(encode_value(fields, old.classes), new.classes)  # type: ignore[return-value]

    def _become(self, schema: Schema, fields: Fields) -> None:
        """Fields that are not given take their initial values."""
        machine = self.machine
        if schema is not self.schema:
            for name in self.schema.fields:
                vars(machine).pop(name, None)
            assign(machine, "__class__", schema.cls)
            self.schema, self.serving = schema, schema.interface
            missing = schema.defaults.keys() - vars(machine).keys()
            self._assign({name: deepcopy(schema.defaults[name]) for name in missing})
        if schema.fields.keys() - fields.keys():
            fields = self._initial_fields(schema) | fields
        self._assign(fields)

    def _initial_fields(self, schema: Schema) -> Fields:
        if schema not in self._initial:
            args, kwargs = self._arguments
            try:
                inspect.signature(schema.cls.__init__).bind(None, *args, **kwargs)  # type: ignore[misc]
            except TypeError:
                args, kwargs = (), {}
            older = schema.cls(*args, **kwargs) if _has_init(schema.cls) else schema.cls()
            fields = older._zabfast.fields()
            self._initial[schema] = encode_value(fields, schema.classes)
            # Its `Local` attributes too, where the machine has none of that name.
            self._assign({n: it for n, it in vars(older).items() if n not in vars(self.machine)})
        with Scope(schema.interface.kinds):
            return decode_value(self._initial[schema], schema.classes)  # type: ignore[return-value]

    def _assign(self, attributes: Fields) -> None:
        for name, value in attributes.items():
            if name in self.schema.watched:
                vars(self.machine)[name] = value  # which is no use of it
            else:
                assign(self.machine, name, value)

    def _rebuild(self) -> None:
        with Scope(self.serving.kinds):
            for method in self.schema.rebuilders:
                method(self.machine)


def object_of(schema: Schema) -> Any:
    """An instance on which `__init__` has not run."""
    return schema.cls.__new__(schema.cls)  # type: ignore[call-overload]


def _has_init(cls: Any) -> bool:
    return cls.__init__ is not object.__init__
