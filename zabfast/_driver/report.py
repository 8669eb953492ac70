"""Putting a node's condition into figures, and into words that say what would help."""

from collections.abc import Callable, Mapping

from zabfast._driver.health import Health
from zabfast._identity import Disk, Fault
from zabfast._log import log
from zabfast._membership import Membership
from zabfast._native.broadcast.quorum import majority
from zabfast._native.histogram import Histogram
from zabfast._native.wire.zxid import counter_of, epoch_of, show
from zabfast._protocol import electorate, willingness
from zabfast._protocol.clock import SECOND
from zabfast._protocol.context import Context
from zabfast._protocol.messages import Notification, Role
from zabfast._protocol.peer import ANOTHER_CLUSTER, Peer
from zabfast._protocol.ports import TICKS_PER_TIMEOUT
from zabfast.config import Config
from zabfast.errors import Stopped
from zabfast.status import Distribution, PeerStatus, Status

_REACHED = (
    "A cluster has reached this node before, so it waits for that one. If all its disks are lost,"
    " restore a backup, or run `zabfast init DIR` on a majority to begin with no data"
)
_BARRED = (
    "But one that may have had writes has reached it before. If that was this one, and it never"
    " served, run `zabfast init DIR` here"
)
_RECOVER = (
    "If no majority of the disks is left, stop every node, run `zabfast recover DIR` on the best"
    " survivor, and start the others blank"
)
_FOREIGN = (
    "Check the addresses. A node whose data is from before a `zabfast recover` or `restore` joins"
    " the new cluster only on an empty directory"
)
_DISKS = {
    Disk.FULL: "volume is full",
    Disk.STALLED: "disk has stalled",
    Disk.STARVED: "process has no file descriptor left",
}
_DAY = 86_400
_SKEW_SECONDS = 2  # and a timeout, by which a reading may be late


def distribution(histogram: Histogram) -> Distribution:
    return Distribution(histogram.counts, histogram.total)


def _in_brackets(causes: list[str]) -> str:
    return f" ({', '.join(causes)})" if causes else ""


class Report:
    def __init__(
        self,
        config: Config,
        context: Context,
        peer: Peer,
        health: Health,
        link_problems: Mapping[int, str],
        host_problem: Callable[[], str | None],
        machine_problem: Callable[[], str | None],
    ) -> None:
        self._config, self._context, self._peer = config, context, peer
        self._link_problems, self._host_problem = link_problems, host_problem
        self._machine_problem = machine_problem
        self._id, self._heard = config.id, context.heard
        self._health = health
        self._ticks = 0
        self._noticed: str | None = None
        self._logged: str | None = None

    @property
    def leader(self) -> int | None:
        return self._peer.role.leader if self._peer.role.serving else None

    @property
    def role(self) -> Role:
        """Winning an election makes a candidate. Only an established epoch makes a leader."""
        if self.leader is None:
            return Role.LOOKING
        if self.leader == self._id:
            return Role.LEADING
        return Role.FOLLOWING if self._id in self._membership.seats else Role.OBSERVING

    @property
    def _membership(self) -> Membership:
        return self._context.log.tail.membership

    def status(self, backlog: int, stopped: Stopped | None) -> Status:
        context, membership = self._context, self._membership
        configured = {id: at for id, at in self._config.addresses.items() if at}
        others = sorted(membership.members.keys() - {self._id})
        return Status(
            id=self._id,
            role=Role.LOOKING if stopped else self.role,
            leader=None if stopped else self.leader,
            epoch=context.log.identity.current_epoch,
            logged=context.log.tail.zxid,
            committed=context.history.committed,
            applied=context.log.applied.zxid,
            voters={id: configured.get(id, at) for id, at in sorted(membership.seats.items())},
            observers={id: configured.get(id, at) for id, at in membership.observers.items()},
            peers={
                id: self._peer_status(id, None if stopped else self._heard.get(id)) for id in others
            },
            backlog=backlog,
            problem=str(stopped) if stopped else self._problem(),
            votes=not stopped and electorate.counts(membership, self._id, context.notification()),
            vacant=tuple(sorted(membership.vacant)),
            version=context.log.applied.membership.version,
            ready=not stopped and self._health.is_ready,
            tolerance=0 if stopped else self._health.tolerance,
            clock_skew=self._skew(self._id),
            disk=context.log.disk,
        )

    def diagnose(self) -> str:
        """Why calls might be slow or failing."""
        slow = f"node {self.leader} leads and has a quorum, but the cluster is slow or overloaded"
        return self._why_no_writes() or slow

    def on_tick(self) -> None:
        """Log a problem once, when it has lasted for a timeout."""
        self._ticks += 1
        if self._ticks % TICKS_PER_TIMEOUT == 0:
            problem = self._problem()
            if problem == self._noticed != self._logged:
                self._logged = problem
                if problem:
                    log.warning("node %d: %s", self._id, problem)
            self._noticed = problem

    # The others

    def _peer_status(self, id: int, news: Notification | None) -> PeerStatus:
        if news is None:
            return PeerStatus(False, None, None, None, self._peer_problem(id))
        membership, applied = self._membership, news.durable.applied
        committed = self._context.history.committed
        same_epoch = epoch_of(applied) >= epoch_of(committed)
        lag = max(committed - applied, 0) if same_epoch else counter_of(committed)
        observing = news.role is Role.FOLLOWING and id not in membership.seats
        role, votes = (
            Role.OBSERVING if observing else news.role,
            electorate.counts(membership, id, news),
        )
        problem, ready = self._peer_problem(id) or self._wrong_clock(id), self._health.is_fit(id)
        return PeerStatus(
            True, role, applied, lag, problem, votes, ready, self._skew(id), news.disk
        )

    def _peer_problem(self, id: int) -> str | None:
        news, membership = self._heard.get(id), self._membership
        if news is None:
            return self._link_problems.get(id, "not connected yet")
        if news.disk is not Disk.SOUND:
            return f"its {_DISKS[news.disk]}"
        if membership.is_founded:
            return self._why_no_vote(id, news, "its")
        if news.fault is Fault.DAMAGED:
            return "its data was damaged: if this cluster is new, move its directory aside"
        if news.format == 1 and not news.cluster:
            return "it runs an older release, and cannot found a cluster with this one"
        if not news.cluster and news.membership.voters.keys() != membership.voters.keys():
            return f"its voters are {sorted(news.membership.voters)}, which differ from ours"
        return None

    def _why_no_vote(self, id: int, node: Notification, whose: str) -> str | None:
        membership, unseated = self._membership, "so it has no vote until a leader has seated it"
        if node.fault is Fault.DAMAGED:
            return f"{whose} data was damaged, and it needs a leader to recover from"
        if node.fault is Fault.OUTDATED:
            return f"{whose} directory is an old copy or has lost its seat, {unseated}"
        if id in membership.seats and not electorate.is_pinned(membership, id, node):
            return f"{whose} disk is new, {unseated}"
        return None

    def _unfit_voters(self) -> str:
        """Each, with its cause."""
        me, unfit = self._id, []
        for id in sorted(self._membership.seats):
            if not self._health.is_fit(id):
                cause = self._own_disk() if id == me else self._peer_problem(id)
                unfit.append(f"{id}: {cause or 'not in step with the leader yet'}")
        return _in_brackets(unfit)

    # Clocks

    def _skew(self, id: int) -> float | None:
        skew = self._context.clock.skew(id)
        return None if skew is None else round(skew / SECOND, 1) + 0.0  # never -0.0

    def _is_skewed(self, id: int) -> bool:
        return abs(self._skew(id) or 0) > _SKEW_SECONDS + self._config.timeout

    def _wrong_clock(self, id: int) -> str | None:
        if not self._is_skewed(id):
            return None
        skew, whose = self._skew(id) or 0, "this host's" if id == self._id else "its"
        # Rounded, so that a lasting problem keeps its words, and is logged once.
        amount = f"{abs(skew) / _DAY:.0f} days" if abs(skew) > 2 * _DAY else f"{abs(skew):.0f} s"
        side = "ahead of" if skew > 0 else "behind"
        return f"{whose} clock is {amount} {side} replicated time, which runs on at the true rate"

    # This node

    def _problem(self) -> str | None:
        """What stops writes. If nothing does, each lesser problem, the gravest first."""
        if obstacle := self._why_no_writes():
            return obstacle
        own = self._why_no_vote(self._id, self._context.notification(), "this node's")
        problems = (
            own or self._own_disk() or self._why_not_ready() or self._fragility(),
            self._machine_problem(),
            self._unfinished_upgrade() or self._config_mismatch(),
            self._host_problem(),
            self._wrong_clock(self._id),
        )
        return "; ".join(filter(None, problems)) or None

    def _why_no_writes(self) -> str | None:
        if self._context.log.disk in (Disk.STALLED, Disk.STARVED):
            return self._own_disk()
        if self.leader is None:
            return self._why_not_serving()
        if self._health.lacks_room:
            return f"writes wait for room{self._unfit_voters()}: trim the log, or grow the volumes"
        if self._health.is_stuck:
            return f"nothing has committed for a timeout{self._unfit_voters()}"
        return None

    def _own_disk(self) -> str | None:
        disk = self._context.log.disk
        return None if disk is Disk.SOUND else f"this node's {_DISKS[disk]}"

    def _why_not_ready(self) -> str | None:
        if self._health.is_replaying:
            return "still applying the entries that it missed"
        if not self._health.is_fit(self._id):
            return "its vote counts once the other voters have had time to check its directory"
        return None

    def _fragility(self) -> str | None:
        """One voter, or two, survive no failure by design. That alone is no problem."""
        unfit = "" if self._health.tolerance else self._unfit_voters()
        return f"the next failure would stop writes{unfit}" if unfit else None

    def _unfinished_upgrade(self) -> str | None:
        members, heard = self._membership.members.keys() - {self._id}, self._heard
        old = sorted(id for id in members if id not in heard or heard[id].format == 1)
        if self._membership.format > 1 or not old:
            return None
        return (
            f"the upgrade waits for nodes {old}, and until then no lost disk can be replaced:"
            " upgrade and start them, or run `zabfast members remove`"
        )

    def _config_mismatch(self) -> str | None:
        listed, membership = self._config.membership, self._membership
        strays = listed.observers.keys() - membership.observers.keys()
        if listed.voters.keys() == membership.seats.keys() and not strays:
            return None
        awaited = listed.voters.keys() - membership.members.keys() - set(membership.retired)
        remedy = (
            f"nodes {sorted(awaited)} are admitted once they start blank, and the leader lists them"
            if awaited
            else "correct the config, or change the cluster with `zabfast members`"
        )
        return (
            f"the config lists voters {sorted(listed.voters)} and observers"
            f" {sorted(listed.observers)}, but the cluster has {sorted(membership.seats)} and"
            f" {sorted(membership.observers)}: {remedy}"
        )

    def _why_not_serving(self) -> str:
        me, heard = self._id, self._heard
        if self._context.hears_two_clusters:
            return f"nodes {sorted(heard)} are of different clusters: stop the wrong ones"
        for id, news in heard.items():
            if news.established and me not in news.membership.members:
                remedy = (
                    "its id was removed, and returns only by `zabfast members add`"
                    if me in news.membership.retired
                    else "list it as a voter in the leader's config, or run `zabfast members add`"
                )
                return f"not a member of the cluster that node {id} leads: {remedy}"
            if news.role is Role.LEADING and not willingness.may_join(self._context.log, news):
                return f"node {id} is founding a cluster, which needs this node. {_BARRED}"
        if self._peer.role.leader not in (None, me):
            return f"catching up with node {self._peer.role.leader}"
        return self._why_no_leader()

    def _why_no_leader(self) -> str:
        membership, heard = self._membership, self._heard
        voters, me = membership.voters, self._context.notification()
        others = sorted(voters.keys() - {self._id})
        reachable = sum(id == self._id or id in heard for id in voters)
        causes = [f"{id}: {cause}" for id in others if (cause := self._peer_problem(id))]
        if self._awaits_its_cluster():
            return f"no leader{_in_brackets(causes)}. {_REACHED}"
        joins = me.fault or any(
            each.cluster and each.membership.is_founded for each in heard.values()
        )
        if joins and (own := self._why_no_vote(self._id, me, "this node's")):
            causes.append(f"{self._id}: {own}")

        verdict = "no quorum"
        if all(electorate.lacks(each, me.committed) for each in (me, *heard.values())):
            causes.append(f"entry {show(me.committed)} is committed, and no node here holds it")
        elif reachable >= majority(len(voters)):
            followed = {each.vote for each in heard.values() if each.role is Role.FOLLOWING}
            if unseen := [id for id in others if id in followed and id not in heard]:
                verdict = f"cut off from leader {unseen[0]}"
            elif not causes:
                verdict = "electing a leader"
        summary = f"{verdict}: {reachable} of {len(voters)} voters reachable{_in_brackets(causes)}"
        remedy = self._remedy(me, bool(joins)) if verdict == "no quorum" else None
        return f"{summary}. {remedy}" if remedy else summary

    def _awaits_its_cluster(self) -> bool:
        """It may not found, and no history is within reach."""
        histories = (it.knows_of_history or it.membership.inherited for it in self._heard.values())
        is_barred = self._id in self._membership.voters and willingness.is_barred(self._context.log)
        return is_barred and not any(histories) and not self._is_refused()

    def _is_refused(self) -> bool:
        """Peers that refuse it, as they do a twin, may be a cluster. It must not found another."""
        return any(each.startswith("refused") for each in self._link_problems.values())

    def _remedy(self, me: Notification, joins: bool) -> str | None:
        membership, unlinked = self._membership, self._link_problems.values()
        if any(each.endswith(ANOTHER_CLUSTER) for each in unlinked):
            return _FOREIGN
        if not membership.is_founded and not joins:
            if self._is_refused():
                return None
            return (
                "A new cluster waits for every listed voter. To found it without some, run"
                " `zabfast init DIR` on a majority"
            )
        nodes = self._heard | {self._id: me}
        lost = any(self._why_no_vote(id, nodes[id], "") for id in membership.voters.keys() & nodes)
        return _RECOVER if lost else None
