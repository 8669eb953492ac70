"""What a node remembers of the other directories, so that it can tell one that has gone back.

An old copy looks sound to itself, and bears a pinned id. Only a peer that has seen the node since
can tell. A witness only testifies: the node in question judges itself, in `clearance`.
"""

from msgspec.structs import replace

from zabfast._identity import Drop, Introduction, Sighting
from zabfast._protocol.electorate import counts
from zabfast._protocol.history import History
from zabfast._protocol.messages import Notification, Testimony
from zabfast._protocol.ports import TICKS_PER_TIMEOUT, Log

_ANY_LOG = 2**63 - 1


class Witness:
    def __init__(self, log: Log, history: History) -> None:
        self._log, self._history = log, history
        self.sightings = dict(log.identity.sightings)
        self._introduced = dict(log.identity.introduced)
        self._ticks = 0
        self._at_last_tick = self.sightings.copy()

    # Testifying

    def testimony(self, id: int, directory: int) -> Testimony:
        drop = self.drop_of(id, directory)
        return Testimony(self.sightings.get(id), self._introduced.get(id), drop)

    def drop_of(self, id: int, directory: int) -> Drop | None:
        """Whether a committed change has taken that directory's pin, as far as we can tell."""
        tail, seen = self._log.tail, self.sightings.get(id)
        settled = tail if tail.membership_zxid <= self._history.committed else self._log.applied
        # A change is proposed only once the one before has committed.
        latest = tail.membership
        earlier = latest.dropped if id in latest.pins else latest.dropped[:-1]
        if directory in earlier or directory in settled.membership.dropped:
            return Drop(directory, _ANY_LOG)
        # Our log may be behind, and a successor may have been seen beyond it. But our pin may never
        # have committed, and a directory whose log goes further is no forerunner of that one.
        if seen is None or seen.directory == directory:
            return None
        pinning = [each for each in (settled, tail) if each.membership.pins.get(id) == directory]
        was_succeeded = any(seen.applied > each.membership_zxid for each in pinning)
        return Drop(directory, seen.applied) if was_succeeded else None

    # Remembering

    def see(self, id: int, news: Notification) -> None:
        """The last directory that counted in a seat stays remembered, even once that is gone."""
        tail, known, sighting = self._log.tail, self.sightings.get(id), news.durable
        # Its own log has any drop that it has applied, so it is never seen beyond one.
        membership = news.membership if news.logged >= tail.membership_zxid else tail.membership
        is_ours = news.format > 1 and news.cluster == self._log.identity.cluster
        if is_ours and counts(membership, id, news):
            self.sightings[id] = _at_least(sighting, known or sighting)

    def meet(self, id: int, other: Introduction) -> None:
        """It may be refused, or never come to count, and still hold what another copy lacks."""
        # One with a fault catches up without counting, so the original need not have all of that.
        if other.cluster == self._log.identity.cluster != 0 and not other.fault:
            both = other.durable, self._introduced.get(id, other.durable)
            self._introduced[id] = _at_least(*sorted(both, key=lambda it: it.history, reverse=True))

    def forget(self) -> None:
        self.sightings.clear()
        self._introduced.clear()

    def on_tick(self) -> None:
        self._ticks += 1
        # A save holds up the log, so mere progress is saved when it pauses, or once a timeout.
        is_due = self.sightings == self._at_last_tick or self._ticks % TICKS_PER_TIMEOUT == 0
        if is_due or _outline(self._log.identity.sightings) != _outline(self.sightings):
            self.save()
        self._at_last_tick = self.sightings.copy()

    def save(self) -> None:
        saved = self._log.identity
        if (saved.sightings, saved.introduced) != (self.sightings, self._introduced):
            self._history.remember(self.sightings.copy(), self._introduced.copy())


def _at_least(sighting: Sighting, other: Sighting) -> Sighting:
    """Keep what a directory has shown before. After a start, for one, it applies afresh."""
    if sighting.directory != other.directory:
        return sighting
    return replace(
        sighting,
        accepted_epoch=max(sighting.accepted_epoch, other.accepted_epoch),
        applied=max(sighting.applied, other.applied),
    )


def _outline(sightings: dict[int, Sighting]) -> object:
    return {id: (it.start, it.accepted_epoch, it.current_epoch) for id, it in sightings.items()}
