"""Replays a history on fresh machines, to find what would make real replicas differ."""

import io
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from numpy.testing import assert_equal

from zabfast._client_sessions import ClientSessions, Roll
from zabfast._driver.machines import Versioned, applies_batches
from zabfast._membership import Membership
from zabfast._native.wire.batch import Batch
from zabfast._native.wire.frame import ALARM, DATA, MEMBERSHIP, ROLL, Frame
from zabfast._native.wire.zxid import show
from zabfast._replicated.image import AGENDA
from zabfast._summary import decode_entry, sessions_ended_by
from zabfast.machine import StateMachine
from zabfast.replicated import Replicated, keeper_of

_RESTORES = 20


class Divergence(AssertionError):
    """Replicas given the same entries would not end up the same."""


@dataclass
class _Field:
    """Compared by its digest, which sees types, order and sharing, and shown by its value."""

    digest: bytes
    value: object = field(compare=False)

    def __repr__(self) -> str:
        return repr(self.value)


class Audit:
    """Two machines apply everything, and a third is remade from a snapshot now and then."""

    def __init__(self, make: Callable[[], Any], state: Callable[[Any], object] | None) -> None:
        self._make, self._state = make, state
        self._first, self._second, self._restored = make(), make(), make()

    def replay(self, history: Sequence[Frame], first_version: int) -> None:
        for machine in (self._first, self._second, self._restored):
            Versioned(machine).begin_at(first_version)
        deferring = (ALARM, ROLL) if isinstance(self._first, Replicated) else ()
        frames = [frame for frame in history if frame.kind in (DATA, MEMBERSHIP, *deferring)]
        sessions = ClientSessions()
        stride = len(frames) // _RESTORES + 1
        for index, frame in enumerate(frames, 1):
            if frame.kind == ROLL:
                sessions.record_roll(frame.last, decode_entry(frame, Roll))
            first, second, restored = (
                _apply(machine, frame, sessions)
                for machine in (self._first, self._second, self._restored)
            )
            for offset, result in enumerate(first):
                what = f"the result of entry {show(frame.first + offset)}"
                _compare(what, result, second[offset], restored[offset])
            if index % stride == 0 or index == len(frames):
                self._compare_states(frame)
                self._restore(frame)
                self._compare_states(frame)

    def compare_replica(self, id: int, machine: StateMachine) -> None:
        """`machine` has applied the whole history."""
        expected, twin, found = map(self._parts, (self._first, self._second, machine))
        for name, value in expected.items():
            if not name.startswith("attribute") and _same(value, twin[name]):
                _require(f"node {id} has diverged", name, value, found[name])

    def _restore(self, frame: Frame) -> None:
        saved = _snapshot_bytes(self._restored)
        self._restored = self._make()
        self._restored.time = frame.time / 1e6
        Versioned(self._restored).begin_at(Versioned(self._first).active, restoring=True)
        self._restored.restore(io.BytesIO(saved))

    def _compare_states(self, frame: Frame) -> None:
        first, second, restored = map(self._parts, (self._first, self._second, self._restored))
        for name, value in first.items():
            # An attribute that differs between twins is local, such as a connection or a clock.
            if not name.startswith("attribute") or _same(value, second.get(name)):
                what = f"{name} after entry {show(frame.last)}"
                _compare(what, value, second[name], restored.get(name))

    def _parts(self, machine: StateMachine) -> dict[str, object]:
        if self._state:
            return {"the state": self._state(machine)}
        if isinstance(machine, Replicated):
            keeper = keeper_of(machine)
            fields, digests = keeper.fields(), keeper.digest()
            parts = {f"field {name!r}": _Field(digests[name], fields[name]) for name in fields}
            return {**parts, AGENDA: _Field(keeper.agenda.digest(), keeper.agenda.save())}
        attributes = {f"attribute {name!r}": value for name, value in vars(machine).items()}
        return {"the snapshot": _snapshot_bytes(machine), **attributes}


def _apply(machine: StateMachine, frame: Frame, sessions: ClientSessions) -> Sequence[object]:
    if isinstance(machine, Replicated):
        keeper = keeper_of(machine)
        keeper.open_sessions = sessions.leases
        if frame.kind in (ALARM, ROLL):
            for call in keeper.deferred(frame, sessions_ended_by(frame)):
                with suppress(Exception):
                    keeper.run_deferred(machine, call)
            return ()
    if frame.kind == MEMBERSHIP:
        machine.time, versions = frame.time / 1e6, Versioned(machine)
        versions.advance_to(decode_entry(frame, Membership).version, frame.last)
        return ()
    batch = Batch(frame, False)
    machine.time = batch.time
    if applies_batches(machine):
        results = machine.apply_batch(batch)
        return () if results is None else results
    outcomes = []
    for zxid, data in zip(batch.zxids, batch, strict=True):
        try:
            result = machine.apply(zxid, data)
        except Exception as error:
            result = type(error)
        outcomes.append(result if _has_value(result) else type(result))
    return outcomes


def _has_value(result: object) -> bool:
    """Whether it compares by more than identity."""
    return any("__eq__" in vars(base) for base in type(result).__mro__[:-1])


def _snapshot_bytes(machine: StateMachine) -> bytes:
    state = machine.snapshot()
    if isinstance(state, bytes | bytearray | memoryview):
        return bytes(state)
    try:
        return b"".join(map(bytes, state))
    finally:
        if close := getattr(state, "close", None):
            close()


def _compare(what: str, first: object, second: object, restored: object) -> None:
    _require("apply is not deterministic", what, first, second)
    _require("a snapshot does not restore the same state", what, first, restored)


def _require(fault: str, what: str, expected: object, found: object) -> None:
    if not _same(expected, found):
        raise Divergence(
            f"{fault}: {what} is {expected!r:.200} on one and {found!r:.200} on another"
        )


def _same(one: object, other: object) -> bool:
    if type(one) in (int, str, bytes, _Field) and type(other) is type(one):
        return one == other
    try:
        assert_equal(one, other)  # which, unlike ==, copes with arrays and NaN at any depth
    except AssertionError:
        return False
    return True
