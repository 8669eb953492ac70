"""The AdminServer's commands that only read, with ZooKeeper's names and JSON keys."""

import json
import os
from collections.abc import Callable, Generator, Iterable, Iterator
from typing import Any

from zabfast.zookeeper.config.addresses import format_address
from zabfast.zookeeper.connection.service import Service
from zabfast.zookeeper.membership import published
from zabfast.zookeeper.monitoring import figures

Fields = dict[str, Any]
# A slow command is a generator that returns its fields. A long field is an iterator of pairs.
Command = Callable[[Service], Fields | Generator[str, None, Fields]]


def answer(service: Service, name: str) -> Iterator[str]:
    """The JSON text, in pieces that are each quick to make."""
    names, command = next(((k, v) for k, v in COMMANDS.items() if name in k), ((name,), None))
    fields: Fields = {}
    error = None
    if command is None:
        error = f"Unknown command: {name}"
    elif names[0] not in _WITHOUT_A_QUORUM and service.mode() is None:
        error = figures.NOT_SERVING
    else:
        result = command(service)
        fields = result if isinstance(result, dict) else (yield from result)
    fields |= {"command": names[0], "error": error or fields.get("error")}
    for number, (key, value) in enumerate(fields.items()):
        yield f"{',' if number else '{'}\n  {json.dumps(key)} : "
        if isinstance(value, Iterator):
            yield from _lists_by_key(value)
        else:
            # Probes search this text for such as `"error" : null`, so it keeps ZooKeeper's spacing.
            yield json.dumps(value, separators=(", ", " : "))
    yield "\n}\n"


def _lists_by_key(pairs: Iterator[tuple[object, Iterable[object]]]) -> Iterator[str]:
    yield "{"
    for number, (key, items) in enumerate(pairs):
        yield f"{',' if number else ''}\n    {json.dumps(str(key))} : ["
        yield from (f"{', ' if n else ''}{json.dumps(item)}" for n, item in enumerate(items))
        yield "]"
    yield "}"


def _configuration(service: Service) -> Fields:
    config = service.config
    least, most = config.session_bounds
    return {
        "client_port": service.client_address[1] if service.client_address else -1,
        "data_dir": os.fspath(config.node.data_dir),
        "data_log_dir": os.fspath(config.node.data_dir),
        "tick_time": config.tick_ms,
        "max_client_cnxns": config.max_connections_per_ip,
        "min_session_timeout": least,
        "max_session_timeout": most,
        "server_id": config.node.id,
    }


def _connections(service: Service, brief: bool = False) -> Fields:
    fields: Fields = {"connections": [], "secure_connections": []}
    for each in service.connections:
        row = {
            "remote_socket_address": format_address(*each.peer[:2]),
            "interest_ops": 0 if each.paused else 1,
            "outstanding_requests": each.requests - each.replies,
            "packets_received": each.requests - each.uncounted,
            "packets_sent": each.replies - each.uncounted,
        }
        if not brief:
            row |= {"session_id": each.session, "session_timeout": each.timeout}
        fields["secure_connections" if each.is_secure else "connections"].append(row)
    return fields


def _server_stats(service: Service) -> Fields:
    now, size = figures.numbers(service), figures.data_dir_size(service)
    same = "packets_sent packets_received avg_latency max_latency min_latency outstanding_requests"
    stats = {name: now[name] for name in [*same.split(), "uptime", "auth_failed_count"]}
    return {
        "version": figures.FULL_VERSION,
        "read_only": service.mode() == "read-only",
        "server_stats": {
            **stats,
            "server_state": service.mode(),
            "last_processed_zxid": service.state.zxid,
            "num_alive_client_connections": now["num_alive_connections"],
            "data_dir_size": size,
            "log_dir_size": size,
        },
        "node_count": now["znode_count"],
    }


def _leader(service: Service) -> Fields:
    status = service.node.status()
    if service.is_standalone(status) or status.leader is None:
        return {"error": "server is not initialized"}
    member = published(service.state).get(status.leader)
    return {
        "is_leader": status.leader == status.id,
        "leader_id": status.leader,
        "leader_ip": member.host if member else "",
    }


def _observers(service: Service) -> Fields:
    status, rows = service.node.status(), []
    if service.leading_since is not None:
        linked = [
            id for id in status.observers if id in status.peers and status.peers[id].connected
        ]
        rows = [{"sid": id, "remote_socket_address": status.observers[id]} for id in linked]
    synced = figures.numbers(service).get("synced_observers", 0)
    return {"synced_observers": synced, "observers": rows}


def _voting_view(service: Service) -> Fields:
    voters = {id: each for id, each in published(service.state).items() if not each.observer}
    view = {}
    for id, each in voters.items():
        client = each.client_address
        view[id] = {
            "server_addresses": [each.address],
            "election_addresses": [format_address(each.host, each.election_port or each.port)],
            "client_address": format_address(client[0] or "0.0.0.0", client[1]) if client else "",
            "learner_type": "participant",
        }
    return {"current_config": view}


def _zabstate(service: Service) -> Fields:
    status, zxid = service.node.status(), service.state.zxid
    if service.is_standalone(status):
        return {"voting": False, "zabstate": ""}
    return {
        "myid": status.id,
        "is_leader": status.leader == status.id,
        "voting": status.votes,
        "last_zxid": f"{zxid:#x}",
        "zab_epoch": zxid >> 32,
        "zab_counter": zxid & 0xFFFFFFFF,
        "zabstate": "election" if status.leader is None else "broadcast",
    }


def _dirs(service: Service) -> Fields:
    return dict.fromkeys(["datadir_size", "logdir_size"], figures.data_dir_size(service))


def _hash(service: Service) -> Generator[str, None, Fields]:
    zxid, digest = yield from figures.tree_digest(service)
    return {"digests": [{"zxid": zxid, "digest": digest}]}


def _watch_summary(service: Service) -> Generator[str, None, Fields]:
    counts = yield from figures.watch_summary(service)
    return dict(zip(["num_connections", "num_paths", "num_total_watches"], counts, strict=True))


_WITHOUT_A_QUORUM = ("environment", "get_trace_mask", "monitor", "zabstate")
COMMANDS: dict[tuple[str, ...], Command] = {
    ("configuration", "conf", "config"): _configuration,
    ("connections", "cons"): _connections,
    ("dirs",): _dirs,
    ("dump",): lambda service: {"session_id_to_ephemeral_paths": figures.ephemerals(service)},
    ("environment", "env", "envi"): lambda _: figures.environment(),
    ("get_trace_mask", "gtmk"): lambda _: {"tracemask": 0},
    ("hash",): _hash,
    ("is_read_only", "isro"): lambda service: {"read_only": service.mode() == "read-only"},
    ("leader", "lead"): _leader,
    ("monitor", "mntr"): figures.monitor,
    ("observers", "obsr"): _observers,
    ("ruok",): lambda _: {},
    ("server_stats", "srvr"): _server_stats,
    ("stats", "stat"): lambda service: _server_stats(service) | _connections(service, brief=True),
    ("voting_view",): _voting_view,
    ("watch_summary", "wchs"): _watch_summary,
    ("watches", "wchc"): lambda s: {"session_id_to_watched_paths": figures.watches_by_session(s)},
    ("watches_by_path", "wchp"): lambda s: {"path_to_session_ids": figures.watches_by_path(s)},
    ("zabstate",): _zabstate,
}
