"""What a ZooKeeper-compatible server needs to know. `zoocfg.load` reads it from a zoo.cfg."""

import ssl
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from zabfast import MAX_ENTRY_BYTES, Config, ConfigError
from zabfast.zookeeper.config.addresses import Address
from zabfast.zookeeper.config.members import Member

# A request travels in one entry, together with its session and its sender's identities.
MAX_REQUEST_BYTES = MAX_ENTRY_BYTES - (1 << 20)
# Session timeouts are signed 32-bit milliseconds on the wire.
MAX_SESSION_MS = 2**31 - 1
# How a zoo.cfg writes the engine's settings.
SPELLINGS = {
    "data_dir": "dataDir",
    "listen": "quorumListenOnAllIPs=true",
    "secret": "zabfast.secretFile",
    "old_secret": "zabfast.oldSecretFile",
    "tls": "sslQuorum=true",
    "tls.admins": "zabfast.adminNames",
    "timeout": "zabfast.peerTimeout",
    "snapshot_bytes": "zabfast.snapshotBytes",
}


@dataclass(frozen=True)
class ServerConfig:
    """One server's settings. The defaults are ZooKeeper's, except that it listens on loopback."""

    node: Config
    client_address: Address | None = ("127.0.0.1", 2181)
    secure_address: Address | None = None
    ssl_context: ssl.SSLContext | None = None  # for secure_address
    metrics_address: Address | None = None
    admin_address: Address | None = None
    admin_path: str = "/commands"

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
    enforce_quota: bool = False
    allow_reconfig: bool = False

    super_digest: str | None = field(default=None, repr=False)
    sasl_users: Mapping[str, str] = field(default_factory=dict, repr=False)  # and their passwords
    sasl_super_users: Collection[str] = frozenset()
    allow_sasl_failures: bool = False  # such a client stays, without an identity
    x509_super_user: str | None = None
    extra_schemes: Collection[str] = frozenset()  # see schemes
    required_schemes: Collection[str] = frozenset()  # a client must prove itself by one of these

    members: Mapping[int, Member] = field(default_factory=dict)
    standalone: bool = False  # reports that mode, and an empty /zookeeper/config, while alone

    def __post_init__(self) -> None:
        if self.client_address is None and self.secure_address is None:
            raise ConfigError("clients have no port: set clientPort or secureClientPort")
        if (self.secure_address is None) != (self.ssl_context is None):
            raise ConfigError("secure_address and ssl_context go together: set both or neither")
        usable = {"ip", "digest", *["sasl"] * bool(self.sasl_users)}
        if self.ssl_context and self.ssl_context.verify_mode != ssl.CERT_NONE:
            usable.add("x509")
        if unusable := set(self.required_schemes) - usable:
            raise ConfigError(
                f"clients must authenticate by {min(unusable)!r}, and none could: the schemes are"
                " ip, digest, sasl with a JAAS file in java.security.auth.login.config, and x509"
                " with secureClientPort and ssl.clientAuth"
            )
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
        node = Config(1, Path(data_dir), {1: "127.0.0.1:0"}, spellings=SPELLINGS)
        return cls(node, client_address, standalone=True)

    @property
    def session_bounds(self) -> tuple[int, int]:
        """The least and the greatest session timeout that a client is granted, in milliseconds."""
        low = 2 * self.tick_ms if self.min_session_ms is None else self.min_session_ms
        high = 20 * self.tick_ms if self.max_session_ms is None else self.max_session_ms
        return low, high

    @property
    def schemes(self) -> set[str]:
        """Those of sasl and x509 that a new access list may name."""
        in_use = {"sasl": bool(self.sasl_users), "x509": self.secure_address is not None}
        return {*self.extra_schemes, *filter(in_use.get, in_use)}

    def allows_word(self, word: str) -> bool:
        # Status scripts rely on srvr, and read-only clients find a writable server with isro.
        always = word == "srvr" or (word == "isro" and self.read_only_mode)
        return always or word in self.four_letter_words or "*" in self.four_letter_words
