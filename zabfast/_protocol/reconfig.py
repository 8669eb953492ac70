"""Which membership comes next, as an established leader decides it.

Some changes are asked for. The others it makes by itself: it replaces a lost directory, seats a
newly listed voter, and activates what every member can run. A change waits until the one before
has committed.
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Protocol

from zabfast._identity import Fault
from zabfast._membership import Membership
from zabfast._protocol import electorate, seats
from zabfast._protocol.broadcast import Broadcast
from zabfast._protocol.context import Context
from zabfast._protocol.learner_handler import LearnerHandler
from zabfast._protocol.messages import Action, Change, Changed, Notification
from zabfast._protocol.ports import TICKS_PER_TIMEOUT
from zabfast._protocol.seats import Refusal


class Leadership(Protocol):
    def propose_membership(self, membership: Membership) -> None: ...
    def hand_over_on_request(self, successor: int) -> None: ...


class _NotYet(Refusal):
    """A refusal that may not last: the node in question could be just connecting."""


@dataclass
class _Request:
    change: Change
    ticks: int = 0
    successor: int | None = None  # to whom it needs the lead handed


class Reconfigurer:
    """A request names a goal. It is answered when the goal holds, so repeating one is harmless."""

    def __init__(
        self,
        context: Context,
        leader: Leadership,
        broadcast: Broadcast,
        learners: Mapping[int, LearnerHandler],
    ) -> None:
        self._context, self._leader = context, leader
        self._broadcast, self._learners = broadcast, learners
        self._requests: dict[int, _Request] = {}  # at most one an origin

    def request(self, origin: int, change: Change) -> None:
        self._requests[origin] = _Request(change)
        self.review()

    def forget(self, origin: int) -> None:
        self._requests.pop(origin, None)

    def refuse_hand_over(self, successor: int, reason: str) -> None:
        """Or its askers would ask each next leader too, and stop the writes again and again."""
        for origin, request in list(self._requests.items()):
            if request.successor == successor:
                self._answer(origin, reason)

    def on_tick(self) -> None:
        for request in self._requests.values():
            learner = self._learners.get(request.change.id)
            if learner is None or learner.synced:  # one that is catching up may take its time
                request.ticks += 1
        if self._requests or self._context.id not in self._context.weighed:
            self.review()

    def review(self) -> None:
        """Take the next step that is due, if the last has committed."""
        for origin, request in list(self._requests.items()):
            if self._may_change():
                self._serve(origin, request)
        if self._may_change():
            current = self._context.log.tail.membership
            for wanted in self._upkeep(current):
                if wanted != current and self._has_live_quorum(wanted):
                    self._leader.propose_membership(wanted)
                    return

    def _may_change(self) -> bool:
        committed = self._context.log.tail.membership_zxid <= self._context.history.committed
        return committed and not self._broadcast.closed

    # Changes that nobody asks for

    def _upkeep(self, current: Membership) -> Iterator[Membership]:
        context = self._context
        yield seats.activate(current, context.heard | {context.id: context.notification()})
        if current.format == 1:
            return
        for id, news in context.heard.items():
            with suppress(Refusal):
                if (
                    id in current.voters
                    and self._is_synced(id)
                    and _has_lost_pin(current, id, news)
                ):
                    yield seats.drop(current, id)
                elif id in current.vacant and self._may_be_pinned(current, id):
                    yield seats.pin(current, id, news.directory)
                elif self._is_newly_listed(current, id, news):
                    yield seats.add_seat(current, id, context.settings.listed.voters[id])

    def _is_newly_listed(self, current: Membership, id: int, news: Notification) -> bool:
        """Our config and its own both call it a voter, and the cluster has never known it."""
        listed = id in self._context.settings.listed.voters and news.wants_seat
        known = id in current.members or id in current.retired
        return listed and not known

    # Changes on request

    def _serve(self, origin: int, request: _Request) -> None:
        refusal = None
        try:
            if not self._pursue(request):
                return
        except Refusal as error:
            if isinstance(error, _NotYet) and request.ticks <= TICKS_PER_TIMEOUT:
                return
            refusal = str(error)
        self._answer(origin, refusal)

    def _answer(self, origin: int, refusal: str | None) -> None:
        number = self._requests.pop(origin).change.number
        self._broadcast.answer(origin, Changed(number, self._context.history.committed, refusal))

    def _pursue(self, request: _Request) -> bool:
        """Take the next step towards the goal. Returns whether it has been reached."""
        change, me, current = request.change, self._context.id, self._context.log.tail.membership
        if change.action is Action.TRANSFER:
            if change.id not in current.seats:
                raise Refusal(f"node {change.id} is not a voter")
            if change.id != me:
                if change.id not in self._learners or not self._learners[change.id].counts:
                    raise _not_in_step(change.id)
                self._hand_over(request, change.id)
            return change.id == me

        wanted = self._after(current, change)
        if wanted == current:
            return True
        live = self._live(wanted)
        if not self._has_live_quorum(wanted):
            raise _NotYet(
                f"that would leave no quorum: {len(live)} of {len(wanted.voters)} voters are live"
            )
        if me in wanted.voters:
            self._leader.propose_membership(wanted)
        else:
            self._hand_over(request, max(live, key=lambda id: self._learners[id].acked))
        return False

    def _hand_over(self, request: _Request, successor: int) -> None:
        request.successor = successor
        self._leader.hand_over_on_request(successor)

    def _after(self, current: Membership, change: Change) -> Membership:
        id = change.id
        if change.action is Action.ADD_OBSERVER:
            return seats.add_observer(current, id, change.address)
        if change.action is Action.REMOVE:
            return seats.remove(current, id)
        seats.require_member(current, id)
        if id in current.voters:
            return current
        seats.require_pins(current)
        if not self._may_be_pinned(current, id):
            raise _not_in_step(id)
        return seats.pin(current, id, self._context.heard[id].directory)

    # Who is fit for what

    def _is_synced(self, id: int) -> bool:
        return id in self._learners and self._learners[id].synced

    def _may_be_pinned(self, current: Membership, id: int) -> bool:
        news = self._context.heard.get(id)
        if news is None or not self._is_synced(id):
            return False
        return news.sound and news.format > 1 and news.directory not in current.dropped

    def _live(self, wanted: Membership) -> dict[int, Notification]:
        context = self._context
        nodes = {id: news for id, news in context.heard.items() if self._is_synced(id)}
        nodes[context.id] = context.notification()
        return {id: news for id, news in nodes.items() if electorate.counts(wanted, id, news)}

    def _has_live_quorum(self, wanted: Membership) -> bool:
        return electorate.is_majority(wanted, self._live(wanted))


def _has_lost_pin(current: Membership, id: int, news: Notification) -> bool:
    """The node that now answers to this id can never vote under the present pin."""
    return news.fault is Fault.OUTDATED or not electorate.is_pinned(current, id, news)


def _not_in_step(id: int) -> Refusal:
    return _NotYet(f"node {id} is not in step with the leader: is it running?")
