"""Whether a directory may help to found a cluster. A blank one may be a member that was wiped."""

from collections.abc import Iterable

from zabfast._protocol.messages import Notification, Willingness
from zabfast._protocol.ports import Log


def to_found(log: Log, heard: Iterable[Notification]) -> Willingness:
    identity, listed = log.identity, log.tail.membership
    if listed.is_founded or identity.fault or identity.node not in listed.voters:
        return Willingness.UNWILLING
    if identity.directory != log.durable_identity.directory:
        return Willingness.UNWILLING
    if identity.cluster:
        return Willingness.WITH_MAJORITY if identity.founders else Willingness.UNWILLING
    # A cluster within reach may be the one whose member this node was, before a wipe.
    others = [each for each in heard if each.cluster]
    if any(each.membership.is_founded for each in others):
        return Willingness.UNWILLING
    if log.initialized:
        return Willingness.WITH_MAJORITY
    seeds = [each.cluster for each in others if each.founder is not Willingness.UNWILLING]
    return Willingness.UNWILLING if is_barred(log, seeds) else Willingness.WITH_ALL


def may_join(log: Log, leader: Notification) -> bool:
    """One with no currentEpoch is founding a cluster, from a seed if it has inherited a log."""
    seeds = [leader.cluster] if leader.membership.inherited else []
    return bool(leader.current_epoch) or not is_barred(log, seeds)


def is_barred(log: Log, seeds: Iterable[int] = ()) -> bool:
    """Once a cluster has reached it, a blank node founds only by `init` or with a new seed."""
    identity = log.identity
    is_vouched_for = log.initialized or any(it not in identity.reached_by for it in seeds)
    return bool(identity.reached_by) and not (identity.cluster or is_vouched_for)
