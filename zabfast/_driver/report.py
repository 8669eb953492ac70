"""Putting a replica's condition into figures and words."""

from typing import TYPE_CHECKING

from zabfast._native.broadcast.quorum import majority
from zabfast._native.histogram import Histogram
from zabfast._native.wire.zxid import counter_of, epoch_of
from zabfast._protocol.mandate import agree_to_found
from zabfast._protocol.messages import Role
from zabfast.status import Distribution, PeerStatus, Stats, Status

if TYPE_CHECKING:
    from zabfast._driver.replica import Replica


def leader(replica: "Replica") -> int | None:
    conduct = replica.peer.conduct
    return conduct.vote if conduct.serving and not replica.stopped else None


def status(replica: "Replica") -> Status:
    store, me = replica.store, replica.config.id
    membership = store.tail.membership
    configured = {id: at for id, at in replica.config.addresses.items() if at}
    return Status(
        id=me,
        # Winning an election makes a candidate. Only an established epoch makes a leader.
        role=Role.LOOKING if leader(replica) is None else replica.peer.role,
        leader=leader(replica),
        epoch=store.state.current_epoch,
        logged=store.tail.zxid,
        committed=replica.peer.committed,
        applied=store.applied.zxid,
        voters={id: configured.get(id, at) for id, at in membership.voters.items()},
        observers={id: configured.get(id, at) for id, at in membership.observers.items()},
        peers={id: _peer_status(replica, id) for id in sorted(membership.members) if id != me},
        backlog=replica.backlog.held,
        problem=_problem(replica),
    )


def stats(replica: "Replica") -> Stats:
    return Stats(
        elections=replica.peer.elections,
        snapshots_taken=replica.applier.snapshotter.taken,
        snapshots_restored=replica.applier.restored,
        batch_entries=_distribution(replica.applier.batch_entries),
        fsync_microseconds=_distribution(replica.journal.appender.sync_microseconds),
        commit_microseconds=_distribution(replica.backlog.latency),
    )


def diagnose(replica: "Replica") -> str:
    """Why calls might be slow or failing."""
    if leader(replica) is None:
        return _problem(replica) or ""
    return f"node {leader(replica)} leads and has a quorum, but the cluster is slow or overloaded"


def _distribution(histogram: Histogram) -> Distribution:
    return Distribution(histogram.counts, histogram.total)


def _peer_status(replica: "Replica", id: int) -> PeerStatus:
    news = replica.peer.heard.get(id)
    if news is None or replica.stopped:
        return PeerStatus(False, None, None, None, _peer_problem(replica, id))
    committed = replica.peer.committed
    same_epoch = epoch_of(news.applied) >= epoch_of(committed)
    lag = max(committed - news.applied, 0) if same_epoch else counter_of(committed)
    return PeerStatus(True, news.role, news.applied, lag, _peer_problem(replica, id))


def _peer_problem(replica: "Replica", id: int) -> str | None:
    peer = replica.peer
    news, me = peer.heard.get(id), peer.notification()
    if id in peer.strangers:
        return "it belongs to another cluster"
    if news is None:
        return replica.mesh.problems.get(id, "not connected yet")
    if news.damaged:
        return "its data was damaged, and it needs a leader to recover from"
    if news.blank and me.blank and not news.joining and not agree_to_found(me, news):
        return f"its voters are {sorted(news.membership.voters)}, which differ from ours"
    if id in me.membership.voters and not news.trusted and not (news.blank and me.blank):
        return "its disk is new, so it counts only once it has synced and met every other voter"
    return None


def _problem(replica: "Replica") -> str | None:
    if replica.stopped:
        return str(replica.stopped)
    peer, me = replica.peer, replica.peer.notification()
    voters = me.membership.voters
    others = sorted(voters.keys() - {peer.id})
    if peer.conduct.serving:
        if me.trusted or peer.id not in voters:
            return None
        unmet = [id for id in others if id not in peer.promises]
        return f"this node's disk is new, so its vote waits until it has met voters {unmet}"
    for id, news in peer.heard.items():
        if news.established and not news.membership.knows(peer.id):
            return f"not a member of the cluster that node {id} leads: add it as an observer"
    if peer.conduct.vote not in (None, peer.id) and peer.role is not Role.LOOKING:
        return f"catching up with node {peer.conduct.vote}"
    reachable = sum(id == peer.id or id in peer.heard for id in voters)
    causes = [f"{id}: {cause}" for id in others if (cause := _peer_problem(replica, id))]
    if (
        peer.id in voters
        and not me.trusted
        and (me.damaged or any(each.trusted for each in peer.heard.values()))
    ):
        causes.append(f"{peer.id}: this node lost or never had its data, so it needs every voter")
    verdict = (
        "electing a leader" if reachable >= majority(len(voters)) and not causes else "no quorum"
    )
    followed = {each.vote for each in peer.heard.values() if each.role is Role.FOLLOWING}
    unseen = [id for id in others if id in followed and id not in peer.heard]
    if unseen and reachable >= majority(len(voters)):
        verdict = f"cut off from leader {unseen[0]}"
    detail = f" ({', '.join(causes)})" if causes else ""
    return f"{verdict}: {reachable} of {len(voters)} voters reachable{detail}"
