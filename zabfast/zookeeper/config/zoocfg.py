"""Reads ZooKeeper's own zoo.cfg and myid into a ServerConfig."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from zabfast import Config, ConfigError
from zabfast._log import server_log as log
from zabfast.zookeeper.config import security
from zabfast.zookeeper.config.addresses import (
    HOST,
    Address,
    format_address,
    is_loopback,
    is_wildcard,
)
from zabfast.zookeeper.config.members import Member, parse_members
from zabfast.zookeeper.config.properties import Properties, parse_number, read_text
from zabfast.zookeeper.config.settings import SPELLINGS, ServerConfig


def load(path: str | Path, *, quiet: bool = False) -> ServerConfig:
    """Read a zoo.cfg and the files that it names. Any fault in them raises ConfigError.

    Unless `quiet`, it logs the keys that it ignores.
    """
    properties = Properties(Path(path))
    try:
        config = _server_config(properties)
    except ConfigError as error:
        raise ConfigError(f"{path}: {error}") from None
    if properties.left and not quiet:
        log.warning("%s: ignoring keys that zabfast has no use for: %r", path, [*properties.left])
    return config


def _server_config(properties: Properties) -> ServerConfig:
    if dynamic := properties.path("dynamicConfigFile"):
        _add_dynamic(properties, dynamic)
    security.refuse_what_is_lacking(properties)
    data_dir = _data_dir(properties)
    servers = parse_members(properties.prefixed("server.")) or {1: Member("127.0.0.1", 0)}
    alone = len(servers) == 1
    standalone = properties.flag("standaloneEnabled", True) and alone
    # Without server lines (hence port 0), or standing alone, a server needs no myid.
    needs_myid = not standalone and all(server.port for server in servers.values())
    id = _my_id(data_dir, servers) if needs_myid else next(iter(servers))
    secure_address = _address(properties, "secureClientPort", "secureClientPortAddress")
    config = ServerConfig(
        node=_node_config(properties, id, data_dir, servers, standalone),
        client_address=_client_address(properties, id, servers[id].client_address),
        secure_address=secure_address,
        ssl_context=security.client_context(properties) if secure_address else None,
        metrics_address=_metrics_address(properties),
        admin_address=_admin_address(properties),
        admin_path="/" + properties.text("admin.commandURL", "commands").strip("/"),
        four_letter_words=frozenset(properties.words("4lw.commands.whitelist")),
        read_only_mode=properties.flag("readonlymode.enabled"),
        extended_types=properties.flag("extendedTypesEnabled"),
        enforce_quota=properties.flag("enforceQuota"),
        allow_reconfig=properties.flag("reconfigEnabled"),
        members=servers,
        standalone=standalone,
        **security.identity_settings(properties),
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
            " zabfast.oldSecretFile, zabfast.adminNames, zabfast.join, zabfast.peerTimeout and"
            " zabfast.snapshotBytes"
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


def _my_id(data_dir: Path, servers: dict[int, Member]) -> int:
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
    properties: Properties, id: int, data_dir: Path, servers: dict[int, Member], standalone: bool
) -> Config:
    secret = security.peer_secret(properties, "zabfast.secretFile")
    tls = security.peer_tls(properties)
    listen = None
    if properties.flag("quorumListenOnAllIPs"):
        listen = format_address("::" if ":" in servers[id].host else "0.0.0.0", servers[id].port)
    for other, server in servers.items():
        if other != id and is_wildcard(server.host):
            raise ConfigError(
                f"server.{other} is at {server.host}, which names no machine. Only a server's own"
                f" line may say that, and myid says that this is server {id}"
            )
    exposed = listen or not all(is_loopback(server.host) for server in servers.values())
    if exposed and not (secret or tls):
        if not standalone:
            raise ConfigError(
                "servers beyond loopback must prove who they are. Run `openssl rand -hex 32 >"
                " FILE`, copy FILE to every server and add the line zabfast.secretFile=FILE; or"
                " set sslQuorum=true with stores in ssl.quorum.keyStore.location and"
                " ssl.quorum.trustStore.location"
            )
        # It has no peers, so nothing is lost by keeping its peer port to this machine.
        servers, listen = {id: replace(servers[id], host="127.0.0.1")}, None
    voters: dict[int, str] = {}
    observers: dict[int, str] = {}
    for other, server in servers.items():
        (observers if server.observer else voters)[other] = server.address
    if properties.choice("peerType", "participant", "observer") == "observer" and id in voters:
        log.warning("peerType says observer, but the server.%d line rules: this server votes", id)
    timeout_ms = properties.number("zabfast.peerTimeout", 10, 3_600_000)
    join = properties.flag("zabfast.join")
    if join and id in voters:
        raise ConfigError(f"with zabfast.join=true, the line server.{id} must say observer")
    return Config(
        id=id,
        data_dir=data_dir,
        voters=voters,
        observers=observers,
        listen=listen,
        secret=secret,
        old_secret=security.peer_secret(properties, "zabfast.oldSecretFile"),
        tls=tls,
        join=join,
        spellings=SPELLINGS,
        **_given(
            timeout=timeout_ms and timeout_ms / 1000,
            snapshot_bytes=properties.number("zabfast.snapshotBytes", 1024, 1 << 40),
        ),
    )


def _address(
    properties: Properties, port_key: str, host_key: str, default_port: int | None = None
) -> Address | None:
    port = properties.number(port_key, high=65535) or default_port
    return (_host(properties, host_key), port) if port else None


def _host(properties: Properties, key: str) -> str:
    host = properties.text(key).strip("[]")
    if host and not re.fullmatch(HOST, f"[{host}]" if host.count(":") > 1 else host, re.I):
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


def _admin_address(properties: Properties) -> Address | None:
    """It shows paths and sessions to anyone, so it is off unless the file asks for it."""
    if not properties.flag("admin.enableServer", "admin.serverPort" in properties.left):
        return None
    return _address(properties, "admin.serverPort", "admin.serverAddress", 8080)
