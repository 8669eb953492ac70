"""What a node remembers of the other directories, so that it can tell one that has gone back.

An old copy looks sound to itself, and bears a pinned id. Only a peer that has seen the node since
can tell. A witness only testifies: the node in question judges itself, in `clearance`. Peers also
pass on how far the log is committed, so that no copy, caught or not, helps to undo that.
"""

from msgspec.structs import replace

from zabfast._identity import Fault, Introduction, Sighting
from zabfast._protocol.electorate import counts
from zabfast._protocol.history import History
from zabfast._protocol.messages import Notification, Testimonies, Testimony
from zabfast._protocol.ports import TICKS_PER_TIMEOUT, Log

MAX_FORMER_MEMBERS = 32  # the state file has room for only so many


class Witness:
    def __init__(self, log: Log, history: History) -> None:
        self._log, self._history = log, history
        self.sightings = dict(log.identity.sightings)
        self._introduced = dict(log.identity.introduced)
        self._hearsay = log.identity.committed
        self._ticks = 0
        self._at_last_tick = self.sightings.copy(), self._hearsay

    # Testifying

    def testimony(self, id: int) -> Testimony:
        cluster = self._log.identity.cluster
        return Testimony(cluster, self.sightings.get(id), self._introduced.get(id))

    def testimonies(self) -> Testimonies:
        ids = self.sightings.keys() | self._introduced.keys()
        return Testimonies({id: self.testimony(id) for id in ids})

    @property
    def outline(self) -> object:
        """It changes when we see more than mere progress."""
        return _outline(self.sightings)

    @property
    def committed(self) -> int:
        """No node whose log lacks this entry can rightly lead, whatever votes it gets."""
        if self._log.identity.fault is Fault.OUTDATED:  # so our own log may have gone on alone
            return self._hearsay
        return max(self._hearsay, self._history.committed)

    # Remembering

    def see(self, id: int, news: Notification) -> None:
        """The last directory that counted in a seat stays remembered, even once that is gone."""
        tail, known, sighting = self._log.tail, self.sightings.get(id), news.durable
        # Its own log has any drop that it has applied, so it is never seen beyond one.
        membership = news.membership if news.logged >= tail.membership_zxid else tail.membership
        is_ours = news.format > 1 and self._is_ours(news)
        is_forerunner = known and known.applied > news.logged
        if is_ours and counts(membership, id, news) and not is_forerunner:
            self.sightings[id] = _at_least(sighting, known or sighting)

    def believes(self, other: Introduction | Notification) -> bool:
        """A directory that has lost its seat may have gone on alone."""
        return self._is_ours(other) and other.directory not in self._log.applied.membership.dropped

    def _is_ours(self, other: Introduction | Notification) -> bool:
        return other.cluster == self._log.identity.cluster != 0

    def hear_of_commit(self, other: Introduction | Notification, zxid: int) -> None:
        if zxid > self._hearsay and self.believes(other):
            self._hearsay = zxid

    def meet(self, id: int, other: Introduction) -> None:
        """It may be refused, or never come to count, and still hold what another copy lacks."""
        # One with a fault catches up without counting, so the original need not have all of that.
        if self._is_ours(other) and not other.fault:
            both = other.durable, self._introduced.get(id, other.durable)
            self._introduced[id] = _at_least(*sorted(both, key=lambda it: it.history, reverse=True))

    def forget(self) -> None:
        self.sightings.clear()
        self._introduced.clear()
        self._hearsay = 0
        self.save()

    def on_tick(self) -> None:
        self._ticks += 1
        # A save holds up the log, so mere progress is saved when it pauses, or once a timeout.
        before, self._at_last_tick = self._at_last_tick, (self.sightings.copy(), self._hearsay)
        is_due = before == self._at_last_tick or self._ticks % TICKS_PER_TIMEOUT == 0
        if is_due or _outline(self._log.identity.sightings) != self.outline:
            self.save()

    def save(self) -> None:
        saved, members = self._log.identity, self._log.tail.membership.members
        for remembered in self.sightings, self._introduced:
            for id in [id for id in remembered if id not in members][:-MAX_FORMER_MEMBERS]:
                del remembered[id]
        known = self.sightings, self._introduced, self._hearsay
        if known != (saved.sightings, saved.introduced, saved.committed):
            self._history.remember(self.sightings.copy(), self._introduced.copy(), self._hearsay)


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
