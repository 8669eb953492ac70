"""The facts that the four-letter words, the AdminServer and the metrics all report.

Lists that can be long come from generators, which their readers take in slices between turns of the
loop. Each works on a copy of the keys, so it may miss what changes meanwhile, but never fails.
"""

import contextlib
import os
import platform
import resource
import time
from collections import Counter, defaultdict
from collections.abc import Collection, Generator, Iterable, Iterator, Sequence

import xxhash

from zabfast import Role
from zabfast.zookeeper.connection.service import Service
from zabfast.zookeeper.sessions.snapshot import Snapshot
from zabfast.zookeeper.tree.quotas import all_quotas
from zabfast.zookeeper.wire.text import printable

# Clients choose features by the leading digits.
VERSION = "3.8.0-zabfast"
FULL_VERSION = f"{VERSION}, built on 1970-01-01 00:00 UTC"
NOT_SERVING = "This ZooKeeper instance is not currently serving requests"
_QUOTA_FIGURES = ("count_usage", "bytes_usage", "count_limit", "bytes_limit")


def environment() -> dict[str, str]:
    return {
        "zookeeper.version": VERSION,
        "host.name": platform.node(),
        "python.version": platform.python_version(),
        "os.name": platform.system(),
        "os.arch": platform.machine(),
        "os.version": platform.release(),
    }


def numbers(service: Service) -> dict[str, float]:
    """By the names that ZooKeeper gives them in `mntr` and to Prometheus. Times are in ms."""
    traffic, tree, refused = service.traffic, service.state.tree, service.refusals.counts
    connections = service.connections
    return {
        "avg_latency": round(traffic.total_latency / max(traffic.timed, 1) * 1000, 4),
        "max_latency": int(traffic.max_latency * 1000),
        "min_latency": int(traffic.min_latency * 1000),
        "packets_received": traffic.received,
        "packets_sent": traffic.sent,
        "bytes_received_count": traffic.bytes_received,
        "num_alive_connections": len(connections),
        "outstanding_requests": sum(each.requests - each.replies for each in connections),
        "znode_count": tree.count,
        "watch_count": sum(table.count for table in service.router.watches.tables),
        "ephemerals_count": tree.ephemerals,
        "approximate_data_size": tree.data_bytes,
        "global_sessions": len(service.state.sessions),
        "local_sessions": 0 if service.serving else sum(each.session != 0 for each in connections),
        "connection_rejected": refused["limit"],
        "auth_failed_count": refused["auth"],
        "unsuccessful_handshake": refused["tls"],
        "looking_count": service.node.stats().elections,
        "uptime": _ms_since(service.started),
        "open_file_descriptor_count": len(os.listdir("/dev/fd")),
        "max_file_descriptor_count": resource.getrlimit(resource.RLIMIT_NOFILE)[0],
        **_of_the_ensemble(service),
    }


def _of_the_ensemble(service: Service) -> dict[str, int]:
    status = service.node.status()
    if service.is_standalone(status):
        return {}
    figures = {"quorum_size": len(status.voters) - len(status.vacant)}
    if service.leading_since is not None:
        roles = (Role.FOLLOWING, Role.OBSERVING)
        peers = {id: p for id, p in status.peers.items() if p.connected and id != status.id}
        synced = {id for id, peer in peers.items() if peer.role in roles}
        voting = {id for id in synced if peers[id].votes}
        figures |= {
            "learners": len(peers),
            "followers": len(peers),  # its name before 3.6
            "synced_followers": len(voting),
            "synced_non_voting_followers": len(synced & status.voters.keys() - voting),
            "synced_observers": len(synced & status.observers.keys()),
            "pending_syncs": 0,  # a sync is a log entry here, and waits in no queue of its own
            "leader_uptime": _ms_since(service.leading_since),
        }
    return figures


def summaries(service: Service) -> dict[str, tuple[int, float]]:
    """The count and the sum, in ms, of those of ZooKeeper's summaries that have a like here."""
    stats = service.node.stats()
    seen = {"fsynctime": stats.fsync_microseconds, "updatelatency": stats.commit_microseconds}
    return {name: (sum(each.counts), each.total / 1000) for name, each in seen.items()}


def quotas(service: Service) -> dict[str, Counter[str]]:
    """For each of ZooKeeper's quota figures, its total under each top-level znode."""
    totals: dict[str, Counter[str]] = defaultdict(Counter)
    for subtree, *values in all_quotas(service.state.tree):
        for name, value in zip(_QUOTA_FIGURES, values, strict=True):
            totals[f"quota_{name}_per_namespace"][printable(subtree.split(b"/")[1])] += value
    return totals


def monitor(service: Service) -> dict[str, object]:
    """All of `mntr`."""
    values: dict[str, object] = {"version": VERSION, "server_state": service.mode()}
    status = service.node.status()
    if not service.is_standalone(status):
        values["peer_state"] = status.role.value + " - broadcast" * (status.leader is not None)
    values |= numbers(service)
    for name, (count, total) in summaries(service).items():
        mean = round(total / max(count, 1), 4)
        values |= {f"avg_{name}": mean, f"cnt_{name}": count, f"sum_{name}": int(total)}
    for name, totals in quotas(service).items():
        values |= {f"{namespace}_{name}": total for namespace, total in totals.items()}
    return values


def data_dir_size(service: Service) -> int:
    size = 0
    for directory, _, names in os.walk(service.config.node.data_dir):
        for name in names:
            with contextlib.suppress(FileNotFoundError):  # compaction runs meanwhile
                size += os.path.getsize(os.path.join(directory, name))
    return size


def ephemerals(service: Service) -> Iterator[tuple[int, Iterable[str]]]:
    for session in service.state.owners():
        yield session, map(printable, service.state.ephemerals_of(session))


def watches_by_session(service: Service) -> Iterator[tuple[int, Iterable[str]]]:
    tables = service.router.watches.tables
    for client in {client for table in tables for client in table.by_client}:
        paths = _each_once([table.by_client.get(client, ()) for table in tables])
        yield client.session, map(printable, paths)


def watches_by_path(service: Service) -> Iterator[tuple[str, Iterable[int]]]:
    indexes = [table.by_path for table in service.router.watches.tables]
    for path in _each_once(indexes):
        yield printable(path), {each.session for index in indexes for each in index.get(path, ())}


def watch_summary(service: Service) -> Generator[str, None, tuple[int, int, int]]:
    """Returns how many connections, paths and watches. It yields only to let the loop turn."""
    tables, paths = service.router.watches.tables, 0
    for _ in _each_once([table.by_path for table in tables]):
        paths += 1
        yield ""
    clients = {client for table in tables for client in table.by_client}
    return len(clients), paths, sum(table.count for table in tables)


def tree_digest(service: Service) -> Generator[str, None, tuple[int, int]]:
    """Returns the zxid, and a digest that is equal where the trees are. It yields likewise."""
    zxid, digest = service.state.zxid, xxhash.xxh3_64()
    with contextlib.closing(Snapshot(service.state)) as blocks:
        next(blocks)  # the sessions, which every heartbeat changes
        for block in blocks:
            digest.update(block)
            yield ""
    return zxid, digest.intdigest() >> 1  # a signed 64-bit number, for JSON's readers


def _each_once(groups: Sequence[Collection[bytes]]) -> Iterator[bytes]:
    for number, group in enumerate(groups):
        earlier = [each for each in groups[:number] if each]
        for path in list(group):
            if not earlier or not any(path in each for each in earlier):
                yield path


def _ms_since(moment: float) -> int:
    return int((time.monotonic() - moment) * 1000)
