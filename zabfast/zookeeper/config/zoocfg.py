"""Reads ZooKeeper's own zoo.cfg and myid into a ServerConfig."""

import ipaddress
import logging
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from zabfast import Config, ConfigError
from zabfast.zookeeper.config import security
from zabfast.zookeeper.config.properties import Properties, parse_number, read_text
from zabfast.zookeeper.config.settings import (
    Address,
    Member,
    ServerConfig,
    format_address,
    is_wildcard,
)

log = logging.getLogger("zabfast.zookeeper")

_HOST = r"\[[0-9a-f:.]+(?:%[\w.-]+)?\]|[\w.-]+"
_SERVER_LINE = re.compile(
    rf"""(?P<host>{_HOST}) \s*:\s* (?P<port>\d+) (?: \s*:\s* (?P<election_port>\d+) )?
    (?: \s*:\s* (?P<role>participant|observer) )?
    (?: \s*;\s* (?: (?: (?P<client_host>{_HOST}) \s*:\s* )? (?P<client_port>\d+) )? )?""",
    re.VERBOSE | re.IGNORECASE | re.ASCII,
)


@dataclass(frozen=True)
class _Server:
    """One server.N line."""

    host: str
    port: int
    observer: bool = False
    member: Member = Member()  # noqa: RUF009 - frozen


def load(path: str | Path) -> ServerConfig:
    """Read a zoo.cfg and the files that it names. Any fault in them raises ConfigError."""
    properties = Properties(Path(path))
    try:
        config = _server_config(properties)
    except ConfigError as error:
        raise ConfigError(f"{path}: {error}") from None
    if properties.left:
        log.warning("%s: ignoring keys that zabfast has no use for: %r", path, [*properties.left])
    return config


def _server_config(properties: Properties) -> ServerConfig:
    if dynamic := properties.path("dynamicConfigFile"):
        _add_dynamic(properties, dynamic)
    security.refuse_what_is_lacking(properties)
    data_dir = _data_dir(properties)
    servers = _servers(properties) or {1: _Server("127.0.0.1", 0)}
    alone = len(servers) == 1
    standalone = properties.flag("standaloneEnabled", True) and alone
    # Without server lines (hence port 0), or standing alone, a server needs no myid.
    needs_myid = not standalone and all(server.port for server in servers.values())
    id = _my_id(data_dir, servers) if needs_myid else next(iter(servers))
    secure_address = _address(properties, "secureClientPort", "secureClientPortAddress")
    config = ServerConfig(
        node=_node_config(properties, id, data_dir, servers, standalone),
        client_address=_client_address(properties, id, servers[id].member.client_address),
        secure_address=secure_address,
        ssl_context=security.client_context(properties) if secure_address else None,
        metrics_address=_metrics_address(properties),
        four_letter_words=frozenset(properties.words("4lw.commands.whitelist")),
        read_only_mode=properties.flag("readonlymode.enabled"),
        extended_types=properties.flag("extendedTypesEnabled"),
        super_digest=properties.text("DigestAuthenticationProvider.superDigest") or None,
        members={id: server.member for id, server in servers.items()},
        standalone=standalone,
        **_given(
            tick_ms=properties.number("tickTime", low=1),
            min_session_ms=_session_bound(properties, "minSessionTimeout"),
            max_session_ms=_session_bound(properties, "maxSessionTimeout"),
            container_check_ms=properties.number("znode.container.checkIntervalMs", low=1),
            max_request_bytes=properties.number("jute.maxbuffer", low=1),
            max_connections=properties.number("maxCnxns"),
            max_connections_per_ip=properties.number("maxClientCnxns"),
        ),
    )
    if unknown := properties.prefixed("zabfast."):
        raise ConfigError(
            f"unknown key {next(iter(unknown))!r}: zabfast's own keys are zabfast.secretFile,"
            " zabfast.join, zabfast.peerTimeout and zabfast.snapshotBytes"
        )
    return config


def _given(**settings: float | None) -> dict[str, Any]:
    """Only the settings that the file gives, so that each default is stated once."""
    return {name: value for name, value in settings.items() if value is not None}


def _session_bound(properties: Properties, key: str) -> int | None:
    bound = properties.number(key, low=-1)
    return None if bound == -1 else bound


def _add_dynamic(properties: Properties, path: Path) -> None:
    if properties.prefixed("server."):
        raise ConfigError("server lines belong either here or in dynamicConfigFile, not in both")
    dynamic = Properties(path)
    dynamic.text("version")
    if not any(key.startswith("server.") for key in dynamic.left):
        raise ConfigError(f"dynamicConfigFile {str(path)!r} has no server lines")
    properties.left |= dynamic.left


def _data_dir(properties: Properties) -> Path:
    data_dir = properties.path("dataDir")
    if data_dir is None:
        raise ConfigError("dataDir is not set")
    # dataLogDir stays among the ignored keys: the log lives with the snapshots.
    for directory in (data_dir, Path(properties.left.get("dataLogDir") or data_dir)):
        for pattern in ("version-2/snapshot.*", "version-2/log.*"):
            if found := next(directory.glob(pattern), None):
                raise ConfigError(
                    f"{str(found)!r} is ZooKeeper's own data. Give zabfast a new dataDir and no"
                    " dataLogDir, and bring the data over with `zabfast import`"
                )
    return data_dir


def _servers(properties: Properties) -> dict[int, _Server]:
    servers: dict[int, _Server] = {}
    for key, line in properties.prefixed("server.").items():
        id = parse_number(f"the id in {key!r}", key.removeprefix("server."))
        if id in servers:
            raise ConfigError(f"two lines are for server {id}")
        servers[id] = _parse_server(key, line)
    return servers


def _parse_server(key: str, line: str) -> _Server:
    match = _SERVER_LINE.fullmatch(line)
    if match is None:
        raise ConfigError(
            f"{key} must be host:port:port[:participant|:observer][;[host:]clientPort], with one"
            f" host and any IPv6 address in brackets, not {line!r}"
        )
    port, election_port, client_port = (
        parse_number(f"a port of {key}", text, 1, 65535) if text else None
        for text in match.group("port", "election_port", "client_port")
    )
    assert port is not None
    client_address = (
        ((match["client_host"] or "").strip("[]"), client_port) if client_port else None
    )
    observer = (match["role"] or "").lower() == "observer"
    return _Server(match["host"].strip("[]"), port, observer, Member(client_address, election_port))


def _my_id(data_dir: Path, servers: dict[int, _Server]) -> int:
    path = data_dir / "myid"
    try:
        first_line = read_text(path).strip().partition("\n")[0].strip()
    except ConfigError as error:
        raise ConfigError(f"{error}. It must hold the N of this server's server.N line") from None
    id = parse_number(repr(str(path)), first_line)
    if id not in servers:
        raise ConfigError(f"{str(path)!r} says {id}, but there is no server.{id} line")
    return id


def _node_config(
    properties: Properties, id: int, data_dir: Path, servers: dict[int, _Server], standalone: bool
) -> Config:
    secret, tls = security.peer_secret(properties), security.peer_tls(properties)
    listen = None
    if properties.flag("quorumListenOnAllIPs"):
        listen = format_address("::" if ":" in servers[id].host else "0.0.0.0", servers[id].port)
    for other, server in servers.items():
        if other != id and is_wildcard(server.host):
            raise ConfigError(
                f"server.{other} is at {server.host}, which names no machine. Only a server's own"
                f" line may say that, and myid says that this is server {id}"
            )
    exposed = listen or not all(_is_loopback(server.host) for server in servers.values())
    if exposed and not (secret or tls):
        if not standalone:
            raise ConfigError(
                "servers beyond loopback must prove who they are. Run `openssl rand -hex 32 >"
                " FILE`, copy FILE to every server and add the line zabfast.secretFile=FILE; or"
                " set sslQuorum=true with PEM files in ssl.quorum.keyStore.location and"
                " ssl.quorum.trustStore.location"
            )
        # It has no peers, so nothing is lost by keeping its peer port to this machine.
        servers, listen = {id: replace(servers[id], host="127.0.0.1")}, None
    voters: dict[int, str] = {}
    observers: dict[int, str] = {}
    for other, server in servers.items():
        (observers if server.observer else voters)[other] = format_address(server.host, server.port)
    if properties.choice("peerType", "participant", "observer") == "observer" and id in voters:
        log.warning("peerType says observer, but the server.%d line rules: this server votes", id)
    timeout_ms = properties.number("zabfast.peerTimeout", low=1)
    return Config(
        id=id,
        data_dir=data_dir,
        voters=voters,
        observers=observers,
        listen=listen,
        secret=secret,
        tls=tls,
        join=properties.flag("zabfast.join"),
        **_given(
            timeout=timeout_ms and timeout_ms / 1000,
            snapshot_bytes=properties.number("zabfast.snapshotBytes", 1, 2**63 - 1),
        ),
    )


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def _address(
    properties: Properties, port_key: str, host_key: str, default_port: int | None = None
) -> Address | None:
    port = properties.number(port_key, high=65535) or default_port
    return (_host(properties, host_key), port) if port else None


def _host(properties: Properties, key: str) -> str:
    host = properties.text(key).strip("[]")
    if host and not re.fullmatch(_HOST, f"[{host}]" if host.count(":") > 1 else host, re.I):
        raise ConfigError(f"{key} must be a host name or an address without a port, not {host!r}")
    return host


def _client_address(properties: Properties, id: int, in_line: Address | None) -> Address | None:
    """clientPort and clientPortAddress, or the end of this server's line, or both in agreement."""
    stated = _address(properties, "clientPort", "clientPortAddress", in_line and in_line[1])
    if stated is None or in_line is None:
        return stated
    # The narrower host wins, so a server never listens more widely than either place says.
    hosts = {host for host, _ in (stated, in_line) if not is_wildcard(host)}
    if stated[1] != in_line[1] or len(hosts) > 1:
        raise ConfigError(
            f"clientPort and clientPortAddress say {format_address(*stated)}, but server.{id}"
            f" says {format_address(*in_line)}: remove one of them"
        )
    return (hosts.pop() if hosts else stated[0] or in_line[0]), stated[1]


def _metrics_address(properties: Properties) -> Address | None:
    if not properties.text("metricsProvider.className").endswith("PrometheusMetricsProvider"):
        return None
    return _address(properties, "metricsProvider.httpPort", "metricsProvider.httpHost", 7000)
