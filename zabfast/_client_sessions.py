"""What the log says of clients: their sessions, and the results that they have yet to confirm.

Every snapshot's header carries both, and the limits here keep that within its one block.
"""

from typing import Annotated, Self

import msgspec

from zabfast._membership import Natural
from zabfast._native.wire.frame import Frame
from zabfast._native.wire.parts import Part, parts_of

MAX_SESSIONS = 16_000  # of at most 42 bytes each
SNAPSHOT_RESULT_BYTES = 256 << 10
RESULT_BYTES = 64 << 20
SESSION_RESULT_BYTES = 16 << 20
_RESULT_OVERHEAD = 128

LEAST_TTL, MOST_TTL = 1, 3600  # seconds
Milliseconds = Annotated[int, msgspec.Meta(ge=LEAST_TTL * 1000, le=MOST_TTL * 1000)]


class Lease(msgspec.Struct, array_like=True, frozen=True, gc=False):
    token: Natural  # known only to the client and the members
    ttl: Milliseconds


class Roll(msgspec.Struct, frozen=True):
    """The payload of a roll entry. The entry's zxid is the id of the session that it opens."""

    opened: Lease | None = None
    ended: tuple[Natural, ...] = ()


class Result(msgspec.Struct, array_like=True, tag=0, frozen=True, gc=False):
    """What came of one part."""

    sequence: Natural
    last: Natural  # the zxid of its last entry
    data: bytes | None  # empty if each entry gave None, and None if the results are lost


class _Kept(msgspec.Struct, array_like=True):
    results: list[Result] = []
    size: int = 0

    def drop(self, count: int) -> int:
        freed = sum(map(_cost, self.results[:count]))
        del self.results[:count]
        self.size -= freed
        return freed


class ClientSessions(msgspec.Struct):
    leases: dict[Natural, Lease] = {}
    sequences: dict[Natural, Natural] = {}
    """For each open session, the number of its last part."""
    kept: dict[Natural, _Kept] = {}
    """Only the applied log has results. The session that wrote longest ago comes first."""
    kept_bytes: int = 0

    def record_roll(self, zxid: int, roll: Roll) -> None:
        for session in roll.ended:
            if self.leases.pop(session, None):
                del self.sequences[session]
                self._forget(session)
        if roll.opened and len(self.leases) < MAX_SESSIONS:
            self.leases[zxid], self.sequences[zxid] = roll.opened, 0

    def record_parts(self, frame: Frame) -> None:
        for part in parts_of(frame):
            if part.session in self.sequences:
                self.sequences[part.session] = part.sequence

    def keep(self, part: Part, result: Result) -> None:
        kept = self.kept.pop(part.session, None)
        if kept is None or not kept.results or kept.results[-1].sequence <= part.confirmed:
            self.kept_bytes -= kept.size if kept else 0
            kept = _Kept()
        elif (confirmed := part.confirmed + 1 - kept.results[0].sequence) > 0:
            self.kept_bytes -= kept.drop(confirmed)
        self.kept[part.session] = kept
        cost = _cost(result)
        kept.results.append(result)
        kept.size += cost
        self.kept_bytes += cost
        while kept.size > SESSION_RESULT_BYTES:
            self.kept_bytes -= kept.drop(len(kept.results) // 8 + 1)
        while self.kept_bytes > RESULT_BYTES:
            self._forget(next(iter(self.kept)))

    def results_of(self, session: int) -> list[Result]:
        """Those of its latest parts, in order and with no gap."""
        return self.kept[session].results if session in self.kept else []

    def copy(self) -> Self:
        """With as many of the latest results as a snapshot has room for."""
        latest, room = [], SNAPSHOT_RESULT_BYTES
        for session, kept in reversed(self.kept.items()):
            if kept.size <= room:
                latest.append((session, _Kept(kept.results.copy(), kept.size)))
                room -= kept.size
        taken = SNAPSHOT_RESULT_BYTES - room
        return type(self)(self.leases.copy(), self.sequences.copy(), dict(latest[::-1]), taken)

    def _forget(self, session: int) -> None:
        if kept := self.kept.pop(session, None):
            self.kept_bytes -= kept.size


def _cost(result: Result) -> int:
    return len(result.data or b"") + _RESULT_OVERHEAD
