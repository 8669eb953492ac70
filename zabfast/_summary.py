"""What the engine itself derives from the log: members, sessions, time and trims."""

import enum
from typing import Self, TypeVar

import msgspec
from msgspec.structs import replace

from zabfast._client_sessions import ClientSessions, Roll
from zabfast._membership import MAX_ID, Id, Membership, Natural
from zabfast._native.wire.draft import Draft
from zabfast._native.wire.frame import (
    CHECKPOINT,
    CLIENT_ORIGIN,
    DATA,
    MEMBERSHIP,
    ROLL,
    SESSION,
    TRIM,
    VERDICT,
    Frame,
)
from zabfast.errors import ProtocolError

LEADER_ORIGIN = MAX_ID + 1  # of frames that a leader makes itself, which are never resent

T = TypeVar("T")


class Opening(msgspec.Struct, frozen=True):
    """The payload of a session entry. The entry's zxid is the session's id.

    A member has one session at a time, so this closes the one before. A frame of a closed session
    is never logged, and so two processes with one id cannot make a write apply twice.
    """

    owner: Id
    token: Natural  # by which the run that asked knows its own session


Digests = dict[str, bytes]
"""A hash of each named part of a machine's state."""


class Basis(enum.IntEnum):
    """Why a verdict prefers the state that it does."""

    MAJORITY = 0
    UNCHALLENGED = 1  # by all but replicas that know themselves to be wrong, who alone give way
    LEADER = 2  # there can be no majority
    UNDECIDED = 3  # replicas differ, and none gives way until more voters have spoken


class Verdict(msgspec.Struct, frozen=True):
    """The payload of a verdict entry: what the state was at a checkpoint, and who had it."""

    checkpoint: Natural
    basis: Basis
    digests: Digests
    holders: tuple[Id, ...]


class LogSummary(msgspec.Struct):
    """The sum of a log up to `zxid`. A snapshot stores one in place of the frames it covers."""

    membership: Membership
    zxid: Natural = 0
    time: int = 0
    membership_zxid: Natural = 0
    trimmed: Natural = 0
    sessions: dict[Natural, Opening] = {}
    sequences: dict[Natural, Natural] = msgspec.field(default={}, name="session_sequences")
    """For each open session, the number of its last frame."""
    format_1_runs: dict[Natural, tuple[Natural, Natural]] = msgspec.field(
        default={}, name="sequences"
    )
    """Format 1 has no session entries. For each origin, its latest token and last number."""
    checkpoint: Natural = 0
    judged: Natural = 0
    """The latest checkpoint, and the latest that has a verdict."""
    clients: ClientSessions = msgspec.field(default_factory=ClientSessions)

    def record(self, frame: Frame) -> None:
        """Add the frame, or raise `ProtocolError` and change nothing."""
        kind = frame.kind
        if kind in (DATA, TRIM):
            if frame.session in self.sequences:
                self.sequences[frame.session] = frame.sequence
            elif frame.origin == CLIENT_ORIGIN:
                self.clients.record_parts(frame)
            else:
                self.format_1_runs[frame.origin] = frame.session, frame.sequence
            if kind == TRIM:
                self.trimmed = max(self.trimmed, decode_trim(frame))
        elif kind == SESSION:
            opening = decode_entry(frame, Opening)
            self._close_sessions_of(opening.owner)
            self.sessions[frame.last], self.sequences[frame.last] = opening, 0
        elif kind == MEMBERSHIP:
            self._record_membership(frame)
        elif kind == ROLL:
            self.clients.record_roll(frame.last, decode_entry(frame, Roll))
        elif kind == CHECKPOINT:
            self.checkpoint = frame.last
        elif kind == VERDICT:
            self.judged = decode_entry(frame, Verdict).checkpoint
        self.zxid, self.time = frame.last, frame.time

    def session_of(self, opening: Opening) -> int | None:
        """The session under which that run may number its frames now."""
        if self.membership.format == 1:
            return opening.token
        return next((id for id, each in self.sessions.items() if each == opening), None)

    def last_sequence(self, origin: int, session: int) -> int | None:
        """The number of the session's last frame, or None if it may send no more."""
        if self.membership.format > 1:
            return self.sequences.get(session)
        return None if origin in self.membership.retired else self.format_1_last(origin, session)

    def format_1_last(self, origin: int, token: int) -> int:
        latest, sequence = self.format_1_runs.get(origin, (0, 0))
        return sequence if latest == token else 0

    def under(self, founders: Membership) -> Self:
        """A copy, in which the members of an earlier cluster have given way to this one's."""
        copy = self.copy()
        if self.zxid <= founders.inherited:
            version = self.membership.version if self.zxid else founders.version
            copy.membership, copy.membership_zxid = replace(founders, version=version), 0
        return copy

    def copy(self) -> Self:
        return replace(
            self,
            sessions=self.sessions.copy(),
            sequences=self.sequences.copy(),
            format_1_runs=self.format_1_runs.copy(),
            clients=self.clients.copy(),
        )

    def _record_membership(self, frame: Frame) -> None:
        membership = decode_entry(frame, Membership)
        for id in membership.retired:
            self._close_sessions_of(id)
        if frame.last > self.membership.inherited:
            self.membership, self.membership_zxid = membership, frame.last
        else:  # an earlier cluster's members mean nothing here, but its machine is ours
            self.membership = replace(self.membership, version=membership.version)

    def _close_sessions_of(self, owner: int) -> None:
        for id in [id for id, each in self.sessions.items() if each.owner == owner]:
            del self.sessions[id], self.sequences[id]


def encode_entry(kind: int, payload: msgspec.Struct) -> Frame:
    """A frame that a leader makes itself."""
    return Draft().extend([msgspec.msgpack.encode(payload)]).seal(kind, LEADER_ORIGIN, 0, 0)


def decode_entry(frame: Frame, kind: type[T]) -> T:
    try:
        return msgspec.msgpack.decode(frame.data, type=kind)
    except (ValueError, RecursionError) as error:
        raise ProtocolError(f"an entry's {kind.__name__.lower()} is malformed: {error}") from None


def sessions_ended_by(frame: Frame) -> tuple[int, ...]:
    return decode_entry(frame, Roll).ended if frame.kind == ROLL else ()


def decode_trim(frame: Frame) -> int:
    return int.from_bytes(frame.data, "little")
