"""Whether our own directory has gone back in time, by what the witnesses remember of it."""

from collections.abc import Iterable

from zabfast._identity import Identity, Sighting
from zabfast._native.wire.zxid import show
from zabfast._protocol.electorate import are_copies
from zabfast._protocol.ports import TICKS_PER_TIMEOUT, Log


class Clearance:
    def __init__(self, log: Log) -> None:
        self._log = log
        self._at_start = log.identity, log.tail.zxid
        self.cleared = False
        self._awaited: set[int] = set()
        self._ticks = 0

    def wait_for(self, witnesses: Iterable[int]) -> None:
        """We count for nothing until these have spoken or are down, or a timeout has passed."""
        self._awaited = set(witnesses)
        self.cleared = not self._awaited

    def excuse(self, id: int) -> None:
        """That node has had its chance to accuse us."""
        if id in self._awaited:
            self.wait_for(self._awaited - {id})

    def on_tick(self) -> None:
        self._ticks += 1
        if self._ticks > TICKS_PER_TIMEOUT:
            self.wait_for(())

    def accusation(self, sighting: Sighting | None) -> str | None:
        """What a peer saw of the last process to count under our id, if we show less."""
        identity = self._log.identity
        if sighting is None:
            return None
        if sighting.directory != identity.directory:
            return "it under another directory id" if self._was_succeeded_by(sighting) else None
        if sighting.start == identity.starts[-1]:
            return self.shortfall(sighting)
        if lost := _shortfall(sighting, *self._at_start):  # to have caught up since is no excuse
            return lost
        # A start from before our list began cannot be checked.
        start, known = sighting.start, identity.starts
        is_unknown = start not in known and start.count >= known[0].count
        return "a start that it does not know of" if is_unknown else None

    def shortfall(self, sighting: Sighting | None) -> str | None:
        """What any process has shown of our directory, if we lack it now. It may be our clone."""
        identity, tail = self._log.identity, self._log.tail
        if sighting is None or not are_copies(tail.membership, identity, sighting):
            return None
        return _shortfall(sighting, identity, tail.zxid)

    def _was_succeeded_by(self, other: Sighting) -> bool:
        identity, tail = self._log.identity, self._log.tail
        if identity.format_1_voter:
            return True  # a copy from before an upgrade draws another id, and would still count
        # A predecessor was last seen before its drop, which comes before our own pin.
        has_pin = identity.directory in tail.membership.pins.values()
        return has_pin and other.applied > tail.membership_zxid


def _shortfall(seen: Sighting, held: Identity, logged: int) -> str | None:
    if seen.accepted_epoch > held.accepted_epoch:
        return f"its promise for epoch {seen.accepted_epoch}"
    if seen.current_epoch > held.current_epoch:
        return f"that it was in step with epoch {seen.current_epoch}"
    if seen.truncations > held.truncations:
        return "a truncation that it does not know of"
    if seen.logged > (logged if seen.truncations == held.truncations else held.longest):
        return f"that it had logged entry {show(seen.logged)}"
    return f"that it held entry {show(seen.applied)}" if seen.applied > logged else None
