"""What a ZooKeeper-compatible server needs to know. `zoocfg.load` reads it from a zoo.cfg."""

import ipaddress
import socket
import ssl
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from zabfast import MAX_ENTRY_BYTES, Config, ConfigError

Address = tuple[str, int]
"""A host and a port, as sockets take them. An empty host means every interface."""

# A request travels in one entry, together with its session and its sender's identities.
MAX_REQUEST_BYTES = MAX_ENTRY_BYTES - (1 << 20)
# Session timeouts are signed 32-bit milliseconds on the wire.
MAX_SESSION_MS = 2**31 - 1


def format_address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def is_wildcard(host: str) -> bool:
    try:
        return not host or ipaddress.ip_address(host).is_unspecified
    except ValueError:
        return False


@dataclass(frozen=True)
class Member:
    """What clients are told about a server, beyond the address and role that the engine keeps."""

    client_address: Address | None = None
    election_port: int | None = None  # never opened, but clients that parse the line expect one


@dataclass(frozen=True)
class ServerConfig:
    """One server's settings. The defaults are ZooKeeper's, except that it listens on loopback."""

    node: Config
    client_address: Address | None = ("127.0.0.1", 2181)
    secure_address: Address | None = None
    ssl_context: ssl.SSLContext | None = None  # for secure_address
    metrics_address: Address | None = None

    tick_ms: int = 3000
    min_session_ms: int | None = None  # 2 ticks unless set; see session_bounds
    max_session_ms: int | None = None  # 20 ticks unless set
    container_check_ms: int = 60_000

    max_request_bytes: int = 0xFFFFF
    max_connections: int = 0  # 0 is no limit
    max_connections_per_ip: int = 60  # 0 is no limit

    four_letter_words: Collection[str] = frozenset()  # see allows_word
    read_only_mode: bool = False  # serve reads to read-only clients while there is no quorum
    extended_types: bool = False  # allow TTL nodes
    super_digest: str | None = field(default=None, repr=False)

    members: Mapping[int, Member] = field(default_factory=dict)
    standalone: bool = False  # reports that mode, and an empty /zookeeper/config, while alone

    def __post_init__(self) -> None:
        if self.client_address is None and self.secure_address is None:
            raise ConfigError("clients have no port: set clientPort or secureClientPort")
        if (self.secure_address is None) != (self.ssl_context is None):
            raise ConfigError("secure_address and ssl_context go together: set both or neither")
        if self.tick_ms <= 0 or self.container_check_ms <= 0:
            raise ConfigError("the tick and the container check interval must be positive")
        low, high = self.session_bounds
        if not 0 < low <= high <= MAX_SESSION_MS:
            raise ConfigError(
                f"minSessionTimeout ({low} ms) and maxSessionTimeout ({high} ms) must be in that"
                f" order, between 1 and {MAX_SESSION_MS}; they default to 2 and 20 ticks"
            )
        if not 0 < self.max_request_bytes <= MAX_REQUEST_BYTES:
            raise ConfigError(
                f"the request size limit (jute.maxbuffer) must be between 1 and"
                f" {MAX_REQUEST_BYTES} bytes, not {self.max_request_bytes}"
            )

    @classmethod
    def single(
        cls, data_dir: str | Path = "zabfast-data", client_address: Address = ("127.0.0.1", 2181)
    ) -> Self:
        """One durable server on its own, as `zabfast serve` runs when it is given no file."""
        node = Config(id=1, data_dir=Path(data_dir), voters={1: "127.0.0.1:0"})
        return cls(node, client_address, standalone=True)

    @property
    def session_bounds(self) -> tuple[int, int]:
        """The least and the greatest session timeout that a client is granted, in milliseconds."""
        low = 2 * self.tick_ms if self.min_session_ms is None else self.min_session_ms
        high = 20 * self.tick_ms if self.max_session_ms is None else self.max_session_ms
        return low, high

    def allows_word(self, word: str) -> bool:
        # Status scripts rely on srvr, and read-only clients find a writable server with isro.
        always = word == "srvr" or (word == "isro" and self.read_only_mode)
        return always or word in self.four_letter_words or "*" in self.four_letter_words

    def member_line(self, id: int, address: str, observer: bool) -> str:
        """The line of /zookeeper/config for the member that the engine knows at `address`."""
        host, _, port = address.rpartition(":")
        if is_wildcard(host.strip("[]")):
            # Curator connects to whatever it reads here, and a wildcard names no machine.
            host = socket.gethostname()
        member = self.members.get(id, Member())
        role = "observer" if observer else "participant"
        line = f"server.{id}={host}:{port}:{member.election_port or port}:{role}"
        if member.client_address:
            client_host, client_port = member.client_address
            # Clients read a wildcard in this place as "the host named above".
            line += ";" + format_address(client_host or "0.0.0.0", client_port)
        return line
