"""What the engine itself derives from the log: members, sequence numbers, time and trims."""

from typing import Annotated, Self

import msgspec

from zabfast._native.wire.draft import Draft
from zabfast._native.wire.frame import DATA, MEMBERSHIP, Frame
from zabfast.errors import ConfigError, ProtocolError

MAX_MEMBERS = 64
MAX_ID = 2**31 - 1
LEADER_ORIGIN = MAX_ID + 1  # of frames that a leader makes itself, which are never resent

Id = Annotated[int, msgspec.Meta(ge=0, le=MAX_ID)]
Natural = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]


def check_id(id: object) -> None:
    if type(id) is not int or not 0 <= id <= MAX_ID:
        raise ConfigError(f"a node's id is an integer from 0 to {MAX_ID}, not {id!r}")


class Membership(msgspec.Struct, frozen=True):
    voters: dict[Id, str]
    observers: dict[Id, str]
    retired: tuple[Id, ...] = ()  # removed ids, which are never used again

    @property
    def members(self) -> dict[int, str]:
        return self.voters | self.observers

    def knows(self, id: int) -> bool:
        return id in self.voters or id in self.observers or id in self.retired


class LogSummary(msgspec.Struct):
    """The sum of a log up to `zxid`. A snapshot stores one in place of the frames it covers."""

    membership: Membership
    zxid: Natural = 0
    time: int = 0
    membership_zxid: Natural = 0
    trimmed: Natural = 0
    sequences: dict[Natural, tuple[Natural, Natural]] = {}
    """For each origin, its latest incarnation and that one's last sequence number."""

    def record(self, frame: Frame) -> None:
        """Add the frame, or raise `ProtocolError` and change nothing."""
        kind = frame.kind
        if kind == MEMBERSHIP:
            self.membership, self.membership_zxid = decode_membership(frame), frame.last
            for id in self.membership.retired:
                self.sequences.pop(id, None)
        else:
            self.sequences[frame.origin] = frame.incarnation, frame.sequence
            if kind != DATA:
                self.trimmed = max(self.trimmed, decode_trim(frame))
        self.zxid, self.time = frame.last, frame.time

    def last_sequence(self, origin: int, incarnation: int) -> int:
        latest, sequence = self.sequences.get(origin, (0, 0))
        return sequence if latest == incarnation else 0

    def copy(self) -> Self:
        return msgspec.structs.replace(self, sequences=self.sequences.copy())


def encode_membership(membership: Membership) -> Frame:
    draft = Draft().extend([msgspec.msgpack.encode(membership)])
    return draft.seal(MEMBERSHIP, LEADER_ORIGIN, 0, 0)


def decode_membership(frame: Frame) -> Membership:
    try:
        return msgspec.msgpack.decode(frame.data, type=Membership)
    except (ValueError, RecursionError) as error:
        raise ProtocolError(f"a membership is malformed: {error}") from None


def decode_trim(frame: Frame) -> int:
    return int.from_bytes(frame.data, "little")
