"""A directory's place in its cluster: whom it links with, and when it gives up its vote or id."""

from collections.abc import Callable

from zabfast._identity import Fault, Introduction
from zabfast._log import log
from zabfast._membership import Membership
from zabfast._protocol import electorate
from zabfast._protocol.context import Context
from zabfast._protocol.founding import Founding
from zabfast._protocol.messages import Notification, Testimony
from zabfast._protocol.ports import Callback
from zabfast.errors import Stopped

_FINAL = {
    Fault.REMOVED: (
        "it was removed from the cluster. To bring its id back, run `zabfast members add`,"
        " and start it on an empty directory"
    ),
    Fault.USURPER: (
        "it founded a cluster alone, but another cluster has it as a member. To rejoin that one,"
        " list all its voters and move this directory aside. To keep this one, run"
        " `zabfast recover` on the directory"
    ),
}
_CLONE = (
    "another process is running on a copy of its directory. Stop one of the two:"
    " this one can then rejoin, as a new replica"
)


class Admission:
    """`on_change` is called when this node starts or stops counting. `look` ends its role."""

    def __init__(self, context: Context, on_change: Callback, look: Callable[[str], None]) -> None:
        self._context, self._on_change = context, on_change
        self._log, self._history = context.log, context.history
        self._witness, self._clearance = context.witness, context.clearance
        self._founding = Founding(context, look)

    def start(self, exposed: bool) -> None:
        context, identity = self._context, self._log.identity
        if identity.fault in _FINAL:
            raise Stopped(_FINAL[identity.fault])
        # An old copy may be from before the cluster grew. Then only the config names a witness.
        membership, listed = self._log.tail.membership, context.settings.listed
        witnesses = (membership.members | listed.members).keys() - {context.id, *membership.retired}
        # A lone voter may be the wiped disk or the old copy of a member, with an outdated config.
        # If it waits out the timeout, its cluster has time to dial it.
        if not exposed or witnesses & (membership.voters | listed.voters).keys():
            self._clearance.wait_for(witnesses)

    def excuse(self, id: int) -> None:
        self._watch_clearance(lambda: self._clearance.excuse(id))

    def on_tick(self) -> None:
        self._witness.on_tick()
        self._watch_clearance(self._clearance.on_tick)
        self._founding.on_tick()

    def _watch_clearance(self, step: Callback) -> None:
        if not self._clearance.cleared:
            step()
            if self._clearance.cleared:
                self._changed()

    # Links

    @property
    def oldest_wire(self) -> int:
        membership = self._log.tail.membership
        return membership.format if membership.is_founded else 1

    def introduce(self, to: int) -> Introduction:
        identity, membership = self._log.identity, self._log.tail.membership
        return Introduction(
            identity.cluster,
            self._context.sighting(),
            to,
            membership.is_founded and to in membership.members,
            self._witness.sightings.get(to),
            identity.fault,
            identity.knows_of_history,
        )

    def is_foreign(self, cluster: int) -> bool:
        ours = self._log.identity.cluster
        return bool(ours) and cluster not in (0, ours)

    def meet(self, id: int, other: Introduction) -> None:
        """Take in what a node has said that meant to reach this one, before any link is made."""
        if self.is_foreign(other.cluster):
            self._meet_foreigner(id, other)
        else:
            self._founding.on_sight(other)
            self._witness.meet(id, other)
            self.testify(id)  # to whoever holds the link, which may lack what this one has
            self.on_testimony(id, Testimony(other.cluster, other.sighting))

    def hear(self, id: int, news: Notification) -> None:
        identity = self._log.identity
        # A directory joins its cluster before any epoch begins with its pin.
        is_pinned = news.membership.pins.get(self._context.id) == identity.directory
        if is_pinned and news.current_epoch and not identity.cluster:
            self._outdate(f"runs on a blank copy of its directory, which node {id} has as a voter")
        self._founding.on_sight(news)
        self._witness.see(id, news)
        self._witness.hear_of_commit(news, news.committed)
        # Then a quorum has promised that epoch. To promise it too is safe, and passes the news on.
        is_later = news.current_epoch > identity.accepted_epoch
        if is_later and not news.fault and self._witness.believes(news):
            self._history.promise(news.current_epoch)

    def testify(self, id: int) -> None:
        self._context.links.send(id, self._witness.testimony(id))

    def on_testimony(self, witness: int, testimony: Testimony) -> None:
        if self.is_foreign(testimony.cluster):  # we were blank when the link opened
            return
        lost = self._clearance.accusation(testimony.sighting)
        if lost := lost or self._clearance.shortfall(testimony.introduced):
            self._outdate(f"runs on an old copy of its directory: node {witness} remembers {lost}")

    @property
    def committed(self) -> tuple[int, int]:
        """For a peer that may be refused, and so never hear a notification."""
        return self._log.identity.cluster, self._witness.committed

    def on_verdict(self, other: Introduction, cluster: int, zxid: int) -> None:
        if cluster == other.cluster:
            self._witness.hear_of_commit(other, zxid)
            self._changed()

    def _outdate(self, cause: str) -> None:
        if self._log.identity.fault in (None, Fault.DAMAGED):  # a sync would clear the second
            outlook = "It stops voting, and can be seated again only as a new replica"
            log.error("node %d %s. %s", self._context.id, cause, outlook)
            self._context.driver.trace("old copy")
            self._history.blame(Fault.OUTDATED)
            self._changed()

    def prefers(self, id: int, newcomer: Introduction) -> bool:
        """Whether this process should have the link that a live one with the same id holds."""
        holder, membership = self._context.heard.get(id), self._log.tail.membership
        # If the holder leads, and our membership does not pin it, then ours is the outdated one.
        if holder is None or holder.established:
            return False
        if newcomer.cluster and not (holder.cluster or self._log.identity.cluster):
            return True  # or blank nodes would found with its blank twin, while it knocks
        new, held = newcomer.durable, holder.durable
        if electorate.are_copies(membership, new, held) and not (holder.cleared or newcomer.fault):
            # Every peer chooses alike between two copies that have yet to count, so one is left.
            is_better = (new.history, held.start) > (held.history, new.start)
            return is_better or holder.fault is not None
        pin = membership.pins.get(id)
        may_vote = newcomer.directory == pin and not newcomer.fault
        return may_vote and (holder.directory != pin or holder.fault is not None)

    def is_clone(self, id: int, newcomer: Introduction) -> bool:
        """Asked once the holder of that id's link has proved to be alive.

        One directory's starts never overlap, as it is locked. So of two that live, one runs on a
        copy, and they must not both go on. This is the one that we do not prefer.
        """
        holder, membership = self._context.heard.get(id), self._log.tail.membership
        if not (holder and electorate.are_copies(membership, holder.durable, newcomer.durable)):
            return False
        return bool(newcomer.fault or not holder.fault)  # or the holder is known to be the copy

    def on_clone(self) -> None:
        """A peer has a live link to another start of this directory."""
        self._context.driver.trace("clone")
        self._halt(Fault.OUTDATED, _CLONE)

    def _meet_foreigner(self, id: int, other: Introduction) -> None:
        identity, now = self._log.identity, self._log.tail.membership
        founders = identity.founders
        if founders is None or identity.fault:
            return
        never_changed = now.members == founders.members and len(now.seats) == 1 and not now.retired
        if identity.founded_alone and never_changed and other.is_member:
            self._halt(Fault.USURPER, _FINAL[Fault.USURPER])
        else:
            self._founding.meet_foreigner(id, other)

    # Memberships

    def review_place(self, leaders: Membership) -> None:
        """Called while in step with a leader, whose latest membership this is."""
        context, identity = self._context, self._log.identity
        applied, tail = self._log.applied.membership, self._log.tail.membership
        # Both, since a node whose id has come back replays its own removal as it catches up.
        if context.id in applied.retired and context.id in leaders.retired:
            self._halt(Fault.REMOVED, _FINAL[Fault.REMOVED])
        elif identity.fault is Fault.OUTDATED or identity.directory in applied.dropped:
            # Its directory id is kept until the drop commits, so a false charge costs nothing.
            me = context.notification()
            if not any(electorate.is_pinned(each, context.id, me) for each in (applied, tail)):
                context.driver.trace("renewal")
                self._history.renew(context.driver.random_id())
                self._history.when_durable(self._changed)

    def _halt(self, fault: Fault, reason: str) -> None:
        def halt() -> None:
            raise Stopped(reason)

        self._history.blame(fault)
        self._history.when_durable(halt)
        self._changed()

    def _changed(self) -> None:
        self._context.announce()
        self._on_change()
