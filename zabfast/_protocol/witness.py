"""Catching a directory that has gone back in time.

An old copy looks sound to itself, and bears a pinned id. Only a peer that has seen the node since
can tell. So each node remembers the voters, and tells each what it remembers when a link opens.
"""

from collections.abc import Iterable

from msgspec.structs import replace

from zabfast._identity import Sighting
from zabfast._native.wire.zxid import show
from zabfast._protocol.electorate import counts, is_pinned
from zabfast._protocol.history import History
from zabfast._protocol.messages import Notification
from zabfast._protocol.ports import TICKS_PER_TIMEOUT, Log

_TICKS_BETWEEN_SAVES = 5 * TICKS_PER_TIMEOUT
_ANY_LOG = 2**63 - 1


class Witness:
    def __init__(self, log: Log, history: History) -> None:
        self._log, self._history = log, history
        self.sightings = dict(log.identity.sightings)
        self._at_start = log.identity, log.tail.zxid
        self.cleared = False
        self._awaited: set[int] = set()
        self._ticks = 0
        self._at_last_tick = self.sightings.copy()

    # Judging ourselves

    def await_clearance(self, witnesses: Iterable[int]) -> None:
        """We count for nothing until these have spoken or are down, or a timeout has passed."""
        self._awaited = set(witnesses)
        self.cleared = not self._awaited

    def excuse(self, id: int) -> None:
        """That node has had its chance to accuse us."""
        if id in self._awaited:
            self.await_clearance(self._awaited - {id})

    def accusation(self, sighting: Sighting | None) -> str | None:
        """What a peer remembers of this directory, if the directory shows less."""
        identity = self._log.identity
        if sighting is None:
            return None
        if sighting.directory != identity.directory:
            return "it under another directory id" if self._was_succeeded_by(sighting) else None
        held, logged = identity, self._log.tail.zxid
        if sighting.start != identity.starts[-1]:
            held, logged = self._at_start  # what we have caught up since is no excuse
        if sighting.accepted_epoch > held.accepted_epoch:
            return f"its promise for epoch {sighting.accepted_epoch}"
        if sighting.current_epoch > held.current_epoch:
            return f"that it was in step with epoch {sighting.current_epoch}"
        if sighting.applied > min(logged, self._log.tail.zxid):
            return f"that it held entry {show(sighting.applied)}"
        # A start from before our list began cannot be checked.
        if (
            sighting.start not in identity.starts
            and sighting.start.count >= identity.starts[0].count
        ):
            return "a start that it does not know of"
        return None

    def _was_succeeded_by(self, other: Sighting) -> bool:
        identity, tail = self._log.identity, self._log.tail
        if identity.format_1_voter:
            return True  # a copy from before an upgrade draws another id, and would still count
        # A predecessor was last seen before its drop, which comes before our own pin.
        has_pin = identity.directory in tail.membership.pins.values()
        return has_pin and other.applied > tail.membership_zxid

    # Judging the others

    def contradicts(self, id: int, news: Notification) -> bool:
        """Whether we know better by now than when its link opened. A new one would tell it."""
        seen, start = self.sightings.get(id), news.durable.start
        if news.fault or news.format == 1 or news.directory in news.membership.dropped:
            return False
        if news.logged < self.unseated_below(id, news.directory):
            return True
        if seen is None:
            return False
        if seen.directory != news.directory:
            return is_pinned(news.membership, id, news) and seen.applied > news.logged
        return (
            seen.accepted_epoch > news.accepted_epoch
            or seen.current_epoch > news.current_epoch
            or seen.applied > news.logged
            or (seen.start != start and seen.start.count >= start.count)
        )

    def unseated_below(self, id: int, directory: int) -> int:
        """If that directory's log ends below this zxid, a committed change has taken its pin."""
        tail, seen = self._log.tail, self.sightings.get(id)
        settled = tail if tail.membership_zxid <= self._history.committed else self._log.applied
        # A change is proposed only once the one before has committed.
        latest = tail.membership
        earlier = latest.dropped if id in latest.pins else latest.dropped[:-1]
        if directory in earlier or directory in settled.membership.dropped:
            return _ANY_LOG
        # Our log may be behind, and a successor may have been seen beyond it. But our pin may never
        # have committed, and a directory whose log goes further is no forerunner of that one.
        if seen is None or seen.directory == directory:
            return 0
        pinning = [each for each in (settled, tail) if each.membership.pins.get(id) == directory]
        return seen.applied if any(seen.applied > each.membership_zxid for each in pinning) else 0

    # Remembering the others

    def see(self, id: int, news: Notification) -> None:
        """The last directory that counted in a seat stays remembered, even once that is gone."""
        tail, known, sighting = self._log.tail, self.sightings.get(id), news.durable
        # Its own log has any drop that it has applied, so it is never seen beyond one.
        membership = news.membership if news.logged >= tail.membership_zxid else tail.membership
        is_ours = news.format > 1 and news.cluster == self._log.identity.cluster
        if not (is_ours and counts(membership, id, news)):
            return
        if known and known.directory == sighting.directory and known.applied > sighting.applied:
            sighting = replace(sighting, applied=known.applied)  # it applies afresh after a start
        self.sightings[id] = sighting

    def on_tick(self) -> None:
        self._ticks += 1
        if self._ticks > TICKS_PER_TIMEOUT:
            self.await_clearance(())
        # A save holds up the log, so mere progress is saved when it pauses, or now and then.
        is_due = self.sightings == self._at_last_tick or self._ticks % _TICKS_BETWEEN_SAVES == 0
        saved = self._log.identity.sightings
        if saved != self.sightings and (is_due or _outline(saved) != _outline(self.sightings)):
            self.save()
        self._at_last_tick = self.sightings.copy()

    def save(self) -> None:
        self._history.remember(dict(self.sightings))


def _outline(sightings: dict[int, Sighting]) -> object:
    return {id: (it.start, it.accepted_epoch, it.current_epoch) for id, it in sightings.items()}
