"""The four-letter words, in the layouts that monitoring tools parse."""

import contextlib
import os
import platform
import resource
import time
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby
from operator import itemgetter

from zabfast.zookeeper.config.settings import format_address
from zabfast.zookeeper.connection.service import Service

Lines = Iterator[str]

# Clients choose features by the leading digits.
VERSION = "3.8.0-zabfast"
NOT_SERVING = "This ZooKeeper instance is not currently serving requests\n"


def answer(service: Service, request: bytes) -> bytes:
    """Empty if `request` is no word."""
    word = request.decode("latin-1")
    if word not in _WORDS:
        return b""
    if not service.config.allows_word(word):
        text = f"{word} is not executed because it is not in the whitelist.\n"
    elif word not in ("ruok", "isro", "envi") and service.mode() is None:
        text = NOT_SERVING
    else:
        text = "".join(_WORDS[word](service))
    return text.encode()


def figures(service: Service) -> dict[str, int]:
    """The present size of things, by the names that `mntr` gives them."""
    tree = service.state.tree
    return {
        "num_alive_connections": len(service.connections),
        "outstanding_requests": sum(c.requests - c.replies for c in service.connections),
        "znode_count": tree.count,
        "watch_count": sum(table.count for table in service.router.watches.tables),
        "ephemerals_count": tree.ephemerals,
        "approximate_data_size": tree.data_bytes,
        "global_sessions": len(service.state.sessions),
    }


def _latencies(service: Service) -> tuple[int, float, int]:
    """The least, the mean and the greatest, in ms."""
    traffic = service.traffic
    mean = traffic.total_latency / max(traffic.timed, 1)
    return int(traffic.min_latency * 1000), round(mean * 1000, 4), int(traffic.max_latency * 1000)


def _printable(path: bytes) -> str:
    # A watch can be set on any bytes at all.
    text = path.decode(errors="backslashreplace")
    return text if text.isprintable() else repr(text)


def _ruok(service: Service) -> Lines:
    yield "imok"


def _isro(service: Service) -> Lines:
    yield {None: "null", "read-only": "ro"}.get(service.mode(), "rw")


def _envi(service: Service) -> Lines:
    yield "Environment:\n"
    yield f"zookeeper.version={VERSION}\n"
    yield f"host.name={platform.node()}\n"
    yield f"python.version={platform.python_version()}\n"
    yield f"os.name={platform.system()}\n"
    yield f"os.arch={platform.machine()}\n"
    yield f"os.version={platform.release()}\n"


def _srvr(service: Service, clients: bool = False) -> Lines:
    now = figures(service)
    yield f"Zookeeper version: {VERSION}, built on 1970-01-01 00:00 UTC\n"
    if clients:
        yield "Clients:\n"
        yield from _cons(service, brief=True)
    yield "Latency min/avg/max: {}/{}/{}\n".format(*_latencies(service))
    yield f"Received: {service.traffic.received}\n"
    yield f"Sent: {service.traffic.sent}\n"
    yield f"Connections: {now['num_alive_connections']}\n"
    yield f"Outstanding: {now['outstanding_requests']}\n"
    yield f"Zxid: {service.state.zxid:#x}\n"
    yield f"Mode: {service.mode()}\n"
    yield f"Node count: {now['znode_count']}\n"


def _cons(service: Service, brief: bool = False) -> Lines:
    for each in service.connections:
        counts = f"queued={each.requests - each.replies},recved={each.requests}"
        session = f",sid={each.session:#x},to={each.timeout}" if each.session else ""
        yield f" /{format_address(*each.peer[:2])}[{0 if each.paused else 1}]"
        yield f"({counts},sent={each.replies}{'' if brief else session})\n"
    yield "\n"


def _mntr(service: Service) -> Lines:
    least, mean, greatest = _latencies(service)
    values: dict[str, object] = {
        "version": VERSION,
        "server_state": service.mode(),
        "avg_latency": mean,
        "max_latency": greatest,
        "min_latency": least,
        "packets_received": service.traffic.received,
        "packets_sent": service.traffic.sent,
        **figures(service),
        "connection_rejected": service.refused,
        "uptime": int((time.monotonic() - service.started) * 1000),
        "open_file_descriptor_count": len(os.listdir("/dev/fd")),
        "max_file_descriptor_count": resource.getrlimit(resource.RLIMIT_NOFILE)[0],
    }
    if service.mode() == "leader":
        status = service.node.status()
        learners = {id for id, peer in status.peers.items() if peer.connected and id != status.id}
        values["learners"] = len(learners)
        values["synced_followers"] = len(learners & status.voters.keys())
        values["synced_observers"] = len(learners & status.observers.keys())
        values["pending_syncs"] = 0  # a sync is a log entry here, and waits in no queue of its own
    for key, value in values.items():
        yield f"zk_{key}\t{value}\n"


def _conf(service: Service) -> Lines:
    config = service.config
    least, most = config.session_bounds
    yield f"clientPort={config.client_address[1] if config.client_address else -1}\n"
    yield f"secureClientPort={config.secure_address[1] if config.secure_address else -1}\n"
    yield f"dataDir={config.node.data_dir}\n"
    yield f"tickTime={config.tick_ms}\n"
    yield f"maxClientCnxns={config.max_connections_per_ip}\n"
    yield f"minSessionTimeout={least}\n"
    yield f"maxSessionTimeout={most}\n"
    yield f"serverId={config.node.id}\n"
    if lines := service.member_lines():
        yield "membership: \n"
        yield from (f"{line}\n" for line in lines)


def _srst(service: Service) -> Lines:
    service.traffic.reset()
    yield "Server stats reset.\n"


def _dump(service: Service) -> Lines:
    state = service.state
    yield f"SessionTracker dump:\nGlobal Sessions({len(state.sessions)}):\n"
    yield from (f"{id:#x}\t{session.timeout}ms\n" for id, session in state.sessions.items())
    owned = {id: paths for id in state.sessions if (paths := state.ephemerals_of(id))}
    yield f"ephemeral nodes dump:\nSessions with Ephemerals ({len(owned)}):\n"
    for id, paths in owned.items():
        yield f"{id:#x}:\n"
        yield from (f"\t{_printable(path)}\n" for path in paths)


def _dirs(service: Service) -> Lines:
    size = 0
    for directory, _, names in os.walk(service.config.node.data_dir):
        for name in names:
            with contextlib.suppress(FileNotFoundError):  # compaction runs meanwhile
                size += os.path.getsize(os.path.join(directory, name))
    yield f"datadir_size: {size}\nlogdir_size: {size}\n"


def _watches(service: Service) -> set[tuple[str, str]]:
    """Each session and path that has a watch."""
    return {
        (f"{client.session:#x}", _printable(path))
        for table in service.router.watches.tables
        for client, paths in table.by_client.items()
        for path in paths
    }


def _wchs(service: Service) -> Lines:
    tables = service.router.watches.tables
    clients = {client for table in tables for client in table.by_client}
    paths = {path for table in tables for path in table.by_path}
    yield f"{len(clients)} connections watching {len(paths)} paths\n"
    yield f"Total watches:{sum(table.count for table in tables)}\n"


def _grouped(pairs: Iterable[tuple[str, str]]) -> Lines:
    for heading, group in groupby(sorted(pairs), itemgetter(0)):
        yield f"{heading}\n"
        yield from (f"\t{member}\n" for _, member in group)
    yield "\n"


_WORDS: dict[str, Callable[[Service], Lines]] = {
    "conf": _conf,
    "cons": _cons,
    "dirs": _dirs,
    "dump": _dump,
    "envi": _envi,
    "isro": _isro,
    "mntr": _mntr,
    "ruok": _ruok,
    "srst": _srst,
    "srvr": _srvr,
    "stat": lambda service: _srvr(service, clients=True),
    "wchc": lambda service: _grouped(_watches(service)),
    "wchp": lambda service: _grouped((path, session) for session, path in _watches(service)),
    "wchs": _wchs,
}
