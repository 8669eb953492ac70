"""The four-letter words, in the layouts that monitoring tools parse."""

import os
from collections.abc import Callable, Iterator

from zabfast.zookeeper.config.addresses import format_address
from zabfast.zookeeper.connection.service import Service
from zabfast.zookeeper.monitoring import figures
from zabfast.zookeeper.wire.text import printable, session_text

Lines = Iterator[str]


def answer(service: Service, request: bytes) -> Lines | None:
    """The answer, in pieces that are each quick to make. None if `request` is no word."""
    word = request.decode("latin-1")
    if word not in _WORDS:
        return None
    if not service.config.allows_word(word):
        service.refusals.note("request", f"refusing {word}: it is not in 4lw.commands.whitelist")
        return iter([f"{word} is not executed because it is not in the whitelist.\n"])
    if word not in ("ruok", "isro", "envi", "gtmk", "stmk") and service.mode() is None:
        return iter([figures.NOT_SERVING + "\n"])
    return _WORDS[word](service)


def _ruok(service: Service) -> Lines:
    yield "imok"


def _isro(service: Service) -> Lines:
    yield {None: "null", "read-only": "ro"}.get(service.mode(), "rw")


def _envi(service: Service) -> Lines:
    yield "Environment:\n"
    yield from (f"{key}={value}\n" for key, value in figures.environment().items())


def _srvr(service: Service, clients: bool = False) -> Lines:
    now, zxid, mode = figures.numbers(service), service.state.zxid, service.mode()
    yield f"Zookeeper version: {figures.FULL_VERSION}\n"
    if clients:
        yield "Clients:\n"
        yield from _cons(service, brief=True)
    yield f"Latency min/avg/max: {now['min_latency']}/{now['avg_latency']}/{now['max_latency']}\n"
    yield f"Received: {now['packets_received']}\n"
    yield f"Sent: {now['packets_sent']}\n"
    yield f"Connections: {now['num_alive_connections']}\n"
    yield f"Outstanding: {now['outstanding_requests']}\n"
    yield f"Zxid: {zxid:#x}\n"
    yield f"Mode: {mode}\n"
    yield f"Node count: {now['znode_count']}\n"


def _cons(service: Service, brief: bool = False) -> Lines:
    for each in list(service.connections):
        received, sent = each.requests - each.uncounted, each.replies - each.uncounted
        details = f"queued={received - sent},recved={received},sent={sent}"
        if each.session and not brief:
            details += f",sid={session_text(each.session)},to={each.timeout}"
        yield f" /{format_address(*each.peer[:2])}[{0 if each.paused else 1}]({details})\n"
    yield "\n"


def _crst(service: Service) -> Lines:
    for each in service.connections:
        each.uncounted = each.replies
    yield "Connection stats reset.\n"


def _srst(service: Service) -> Lines:
    service.traffic.reset()
    yield "Server stats reset.\n"


def _mntr(service: Service) -> Lines:
    yield "".join(f"zk_{key}\t{value}\n" for key, value in figures.monitor(service).items())


def _conf(service: Service) -> Lines:
    config = service.config
    least, most = config.session_bounds
    yield f"clientPort={service.client_address[1] if service.client_address else -1}\n"
    yield f"secureClientPort={config.secure_address[1] if config.secure_address else -1}\n"
    yield f"dataDir={printable(os.fsencode(config.node.data_dir))}\n"
    yield f"tickTime={config.tick_ms}\n"
    yield f"maxClientCnxns={config.max_connections_per_ip}\n"
    yield f"minSessionTimeout={least}\n"
    yield f"maxSessionTimeout={most}\n"
    yield f"serverId={config.node.id}\n"
    if lines := service.state.servers.splitlines():
        yield "membership: \n"
        yield from (f"{printable(line)}\n" for line in lines)


def _dump(service: Service) -> Lines:
    sessions = list(service.state.sessions.values())
    yield f"SessionTracker dump:\nGlobal Sessions({len(sessions)}):\n"
    yield from (f"{session_text(each.id)}\t{each.timeout}ms\n" for each in sessions)
    yield f"ephemeral nodes dump:\nSessions with Ephemerals ({len(service.state.owners())}):\n"
    for session, paths in figures.ephemerals(service):
        yield f"{session_text(session)}:\n"
        yield from (f"\t{path}\n" for path in paths)
    yield f"Connections dump:\nConnections ({len(service.connections)}):\n"
    for each in list(service.connections):
        yield f"\tip: /{format_address(*each.peer[:2])} sessionId: {session_text(each.session)}\n"


def _dirs(service: Service) -> Lines:
    size = figures.data_dir_size(service)
    yield f"datadir_size: {size}\nlogdir_size: {size}\n"


def _hash(service: Service) -> Lines:
    zxid, digest = yield from figures.tree_digest(service)
    yield f"{zxid:x}: {digest}\n"


def _trace_mask(service: Service) -> Lines:
    yield "0"  # there is no tracing to turn on


def _wchs(service: Service) -> Lines:
    clients, paths, watches = yield from figures.watch_summary(service)
    yield f"{clients} connections watching {paths} paths\nTotal watches:{watches}\n"


def _wchc(service: Service) -> Lines:
    for session, paths in figures.watches_by_session(service):
        yield f"{session_text(session)}\n"
        yield from (f"\t{path}\n" for path in paths)
    yield "\n"


def _wchp(service: Service) -> Lines:
    for path, sessions in figures.watches_by_path(service):
        yield f"{path}\n"
        yield from (f"\t{session_text(session)}\n" for session in sessions)
    yield "\n"


_WORDS: dict[str, Callable[[Service], Lines]] = {
    "conf": _conf,
    "cons": _cons,
    "crst": _crst,
    "dirs": _dirs,
    "dump": _dump,
    "envi": _envi,
    "gtmk": _trace_mask,
    "hash": _hash,
    "isro": _isro,
    "mntr": _mntr,
    "ruok": _ruok,
    "srst": _srst,
    "srvr": _srvr,
    "stat": lambda service: _srvr(service, clients=True),
    "stmk": _trace_mask,
    "wchc": _wchc,
    "wchp": _wchp,
    "wchs": _wchs,
}
