"""The leader's part in checkpoints: when to log one, and what the digests of it come to."""

import math
from collections.abc import Callable, Collection, Mapping

import msgspec

from zabfast._native.broadcast.quorum import majority
from zabfast._native.wire.frame import CHECKPOINT, VERDICT
from zabfast._protocol.messages import Digested
from zabfast._summary import Basis, Digests, Verdict

LEAST_SECONDS = 2.0  # between checkpoints
PATIENCE_SECONDS = 5.0  # for the other voters' digests
REST_FACTOR = 50  # so that digests take about 2% of the time


class _Checkpoint(msgspec.Struct):
    """The payload of a checkpoint entry, whose zxid is all that matters."""


def differing(one: Digests, other: Digests) -> list[str]:
    """A part that only one of them has is no disagreement: it may be a new field."""
    return [name for name in one if other.get(name, one[name]) != one[name]]


def decide(
    reports: Mapping[int, Digested], voters: Collection[int], leader: int, *, final: bool
) -> Verdict | None:
    """None says to wait for more reports or, if these are `final`, that they show nothing.

    A replica that knows itself to be wrong is not counted, or two such could outvote a sound one.
    """
    heard = {id: reports[id] for id in voters if id in reports}
    missing = len(voters) - len(heard)
    sound = {id: each for id, each in heard.items() if not each.suspect}
    if not (sound or missing):
        sound = heard  # none is better than another
    if not sound:
        return None

    def side_of(id: int) -> tuple[int, ...]:
        mine = sound[id].digests
        return tuple(other for other, each in sound.items() if not differing(mine, each.digests))

    def verdict(id: int, basis: Basis) -> Verdict:
        return Verdict(sound[id].checkpoint, basis, sound[id].digests, side_of(id))

    best = max(sound, key=lambda id: len(side_of(id)))
    backers, needed = len(side_of(best)), majority(len(voters))
    if backers >= needed:
        return verdict(best, Basis.MAJORITY)
    could_win = backers + missing >= needed
    if could_win and not final:
        return None
    if backers == len(sound):
        return verdict(best, Basis.UNCHALLENGED) if len(sound) < len(heard) else None
    # While the absent could still make a majority, to pick a side might destroy the right state.
    if could_win:
        return verdict(best, Basis.UNDECIDED)
    return verdict(leader if leader in sound else best, Basis.LEADER)


class Judge:
    """One reign's. `propose` logs an entry and gives its zxid, or 0 if it could not."""

    def __init__(
        self,
        id: int,
        clock: Callable[[], float],
        voters: Callable[[], Collection[int]],
        propose: Callable[[int, msgspec.Struct], int],
    ) -> None:
        self._id, self._clock, self._voters, self._propose = id, clock, voters, propose
        self._checkpoint = 0
        self._reports: dict[int, Digested] = {}
        self._began, self._deadline = clock(), math.inf
        self._is_open = self._is_settled = False
        self.wanted = True  # the last leader may have left one unjudged

    def on_tick(self, changed_at: int, cost: float) -> None:
        """`cost` is what this node's latest digest took."""
        now = self._clock()
        is_rested = now >= self._began + max(LEAST_SECONDS, REST_FACTOR * cost)
        if self._is_open:
            if now > self._deadline:
                self._conclude(final=True)
        elif is_rested and (self.wanted or changed_at > self._checkpoint):
            self._begin(now, cost)

    def on_report(self, sender: int, report: Digested) -> None:
        if report.checkpoint != self._checkpoint:
            return
        if not self._is_open:
            self.wanted |= not self._is_settled  # a late voter may break a tie
            return
        self._reports[sender] = report
        if sender == self._id:  # a large state takes the others about as long
            now = self._clock()
            self._deadline = now + PATIENCE_SECONDS + 2 * (now - self._began)
        self._conclude(final=False)

    def _begin(self, now: float, cost: float) -> None:
        if zxid := self._propose(CHECKPOINT, _Checkpoint()):
            self._checkpoint, self._reports, self._began = zxid, {}, now
            self._deadline = now + 2 * PATIENCE_SECONDS + REST_FACTOR * cost
            self._is_open, self._is_settled, self.wanted = True, False, False

    def _conclude(self, *, final: bool) -> None:
        verdict = decide(self._reports, self._voters(), self._id, final=final)
        if verdict:
            self._propose(VERDICT, verdict)
            self._is_settled = verdict.basis in (Basis.MAJORITY, Basis.LEADER)
        self._is_open = not (verdict or final)
