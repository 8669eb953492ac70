"""The `server.N=` lines of zoo.cfg, of /zookeeper/config and of a reconfig request."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from zabfast import ConfigError
from zabfast.zookeeper.config.addresses import HOST, Address, format_address
from zabfast.zookeeper.config.properties import parse_number

_LINE = re.compile(
    rf"""(?P<host>{HOST}) \s*:\s* (?P<port>\d+) (?: \s*:\s* (?P<election_port>\d+) )?
    (?: \s*:\s* (?P<role>participant|observer) )?
    (?: \s*;\s* (?: (?: (?P<client_host>{HOST}) \s*:\s* )? (?P<client_port>\d+) )? )?""",
    re.VERBOSE | re.IGNORECASE | re.ASCII,
)


@dataclass(frozen=True)
class Member:
    """One server's line."""

    host: str
    port: int
    observer: bool = False
    election_port: int | None = None  # never opened, but clients that parse the line expect one
    client_address: Address | None = None

    @classmethod
    def parse(cls, key: str, line: str) -> Self:
        match = _LINE.fullmatch(line)
        if match is None:
            raise ConfigError(
                f"{key} must be host:port:port[:participant|:observer][;[host:]clientPort], with"
                f" one host and any IPv6 address in brackets, not {line!r}"
            )
        port, election_port, client_port = (
            parse_number(f"a port of {key}", text, 1, 65535) if text else None
            for text in match.group("port", "election_port", "client_port")
        )
        assert port is not None
        client = ((match["client_host"] or "").strip("[]"), client_port) if client_port else None
        observer = (match["role"] or "").lower() == "observer"
        return cls(match["host"].strip("[]"), port, observer, election_port, client)

    @property
    def address(self) -> str:
        return format_address(self.host, self.port)

    def __str__(self) -> str:
        role = "observer" if self.observer else "participant"
        line = f"{self.address}:{self.election_port or self.port}:{role}"
        if self.client_address:
            host, port = self.client_address
            # Clients read a wildcard in this place as "the host named above".
            line += ";" + format_address(host or "0.0.0.0", port)
        return line


def parse_members(lines: Mapping[str, str]) -> dict[int, Member]:
    """From keys like `server.1` and their values."""
    members: dict[int, Member] = {}
    for key, line in lines.items():
        id = parse_number(f"the id in {key!r}", key.removeprefix("server."))
        if id in members:
            raise ConfigError(f"two lines are for server {id}")
        members[id] = Member.parse(key, line)
    return members


def format_members(members: Mapping[int, Member]) -> str:
    return "".join(f"server.{id}={members[id]}\n" for id in sorted(members))
