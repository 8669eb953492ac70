"""The replicated side of clients: vetting their calls, applying them, and keeping the results."""

from collections.abc import Callable
from typing import Any, Protocol

from zabfast._client_sessions import ClientSessions, Result, Roll
from zabfast._driver.hosted import Hosted
from zabfast._driver.leases import Leases
from zabfast._native.callers.calls import Failure
from zabfast._native.wire.batch import Batch
from zabfast._native.wire.draft import Draft
from zabfast._native.wire.frame import CLIENT_ORIGIN, DATA, Frame
from zabfast._native.wire.parts import enclose, parts_of
from zabfast._protocol.messages import Renewed
from zabfast._replicated.remote import codec_of
from zabfast._replicated.values import are_all_none
from zabfast._summary import decode_entry
from zabfast.errors import NotCommitted
from zabfast.machine import StateMachine
from zabfast.replicated import Replicated, keeper_of

# With a reason behind it, this takes the place of a call that the leader has refused. It is no call
# of any class, so every replica passes it over, whatever code it runs now or later.
REFUSAL = b"\xc1\x00refused: "


class Front(Protocol):
    """Whoever has this node's connections to clients."""

    @property
    def count(self) -> int: ...
    def on_result(self, session: int, result: Result) -> None: ...
    def on_roll(self, zxid: int, roll: Roll) -> None: ...
    def on_renewed(self, reply: Renewed) -> None: ...
    def on_tick(self) -> None: ...
    def on_change(self, *, afresh: bool) -> None:
        """The status has changed. If `afresh`, requests and results may have been lost."""


class ClientWork:
    def __init__(
        self,
        machine: StateMachine | None,
        hosted: Hosted | None,
        leases: Leases,
        pulse: Callable[[], None],
    ) -> None:
        self._hosted, self._leases, self._pulse = hosted, leases, pulse
        self._schema = keeper_of(machine).own if isinstance(machine, Replicated) else None
        self._keeper = keeper_of(machine) if isinstance(machine, Replicated) else None
        self.front: Front | None = None  # from the first connection on

    def vet(self, frame: Frame, version: int) -> Frame:
        """On the leader. A replica halts at a call that it cannot decode, so none is logged."""
        if self._schema is None:
            return frame
        interface, reasons = self._schema.serving(version).interface, {}
        for index, error in interface.faults(Batch(frame, False), self._pulse):
            reason = f"the cluster's {interface.name} cannot run the call: {error}"
            reasons[index] = REFUSAL + reason[:300].encode(errors="replace")
            if parts_of(frame)[0].bulk:
                break
        return _refuse(frame, reasons) if reasons else frame

    def apply(self, frame: Frame, sessions: ClientSessions) -> None:
        parts, last = parts_of(frame), frame.first - 1
        outcomes = self._hosted.run_parts(frame, parts) if self._hosted else None
        for index, part in enumerate(parts):
            start, last = last + 1 - frame.first, last + part.count
            if outcomes is None:
                data = None if self._hosted else b""
            elif are_all_none(results := outcomes[index]):
                data = b""
            else:
                data = self._encode(results, frame, start)
            result = Result(part.sequence, last, data)
            if self.front:
                self.front.on_result(part.session, result)
            sessions.keep(part, result)

    def _encode(self, results: list[Any], frame: Frame, start: int) -> bytes:
        if self._keeper and Failure in map(type, results):
            _explain_refusals(results, Batch(frame, False), start)
        return codec_of(self._keeper.schema if self._keeper else None).encode(results)

    def on_roll(self, frame: Frame) -> None:
        roll = decode_entry(frame, Roll)
        self._leases.on_roll(frame.last, roll)
        if self.front:
            self.front.on_roll(frame.last, roll)

    def on_renewed(self, reply: Renewed) -> None:
        self._leases.on_renewed(reply)
        if self.front:
            self.front.on_renewed(reply)

    def on_change(self, *, afresh: bool) -> None:
        if afresh:
            self._leases.on_afresh()
        if self.front:
            self.front.on_change(afresh=afresh)


def _refuse(frame: Frame, reasons: dict[int, bytes]) -> Frame:
    """The part keeps its number and its length. A bulk call is refused as a whole."""
    [part] = parts_of(frame)
    if part.bulk:
        entries = [*reasons.values(), *[b""] * (part.count - 1)]
    else:
        entries = [reasons.get(index, entry) for index, entry in enumerate(Batch(frame, False))]
    plain = Draft().extend(entries).seal(DATA, CLIENT_ORIGIN, part.session, part.sequence)
    return enclose(plain, part.confirmed, part.bulk)


def _explain_refusals(results: list[Any], batch: Batch, start: int) -> None:
    for index, result in enumerate(results):
        if type(result) is Failure and (entry := batch[start + index]).startswith(REFUSAL):
            results[index] = Failure(NotCommitted(entry[len(REFUSAL) :].decode(errors="replace")))
