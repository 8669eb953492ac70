"""A directory with no history: which clusters it has met, and when it leaves a failed founding."""

from collections.abc import Callable

from zabfast._identity import Introduction
from zabfast._membership import NO_DIRECTORY
from zabfast._native.broadcast.quorum import majority
from zabfast._protocol.context import Context
from zabfast._protocol.messages import Notification


class Founding:
    """`look` ends the node's role."""

    def __init__(self, context: Context, look: Callable[[str], None]) -> None:
        self._context, self._look = context, look
        self._log, self._history = context.log, context.history

    def on_sight(self, other: Introduction | Notification) -> None:
        """A blank node may be the wiped member of any cluster that reaches it, even once."""
        identity = self._log.identity
        is_new = not identity.cluster and other.cluster not in identity.reached_by
        if is_new and other.knows_of_history:
            self._history.note_reached(other.cluster)

    def meet_foreigner(self, id: int, other: Introduction) -> None:
        if self._is_under_way() and self._log.tail.membership.pins.get(id) == other.directory:
            # Our first epoch needs a promise from that founder, which it can now never give.
            self._start_over(f"founder {id} has joined another cluster")
            self.on_sight(other)

    def on_tick(self) -> None:
        """Give up a founding that cannot finish, if it surely never did."""
        context, founders = self._context, self._log.tail.membership
        if not self._is_under_way() or any(each.current_epoch for each in context.heard.values()):
            return
        nodes = context.heard | {context.id: context.notification()}
        pins = {id: pin for id, pin in founders.pins.items() if pin != NO_DIRECTORY}
        if len(pins) > 1 and pins.keys() <= nodes.keys():  # so no history is merely out of reach
            left = sum(nodes[id].directory == pin for id, pin in pins.items())
            gave_up = sum(pin in nodes[id].abandoned for id, pin in pins.items())
            lost = len(pins) - left - gave_up  # a majority of which may have finished it
            if max(left, lost) < majority(len(founders.voters)):
                self._start_over("too few of the founders' directories are left")

    def _is_under_way(self) -> bool:
        identity, tail = self._log.identity, self._log.tail
        has_history = identity.current_epoch or tail.zxid or identity.fault
        return bool(identity.cluster and tail.membership.pins and not has_history)

    def _start_over(self, reason: str) -> None:
        self._context.driver.trace("failed founding")
        self._context.witness.forget()
        if self._log.tail.membership.inherited:  # the seed's history is not to be passed over
            self._history.note_reached(self._log.identity.cluster)
        self._history.start_over(self._context.driver.random_id())
        self._look(reason)
