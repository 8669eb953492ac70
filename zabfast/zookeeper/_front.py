"""What the connections of one server share, and which of them it takes."""

import logging
import time
from collections import Counter

from zabfast import Node, Role
from zabfast.zookeeper import _words
from zabfast.zookeeper._acl import Identity
from zabfast.zookeeper._channel import Traffic
from zabfast.zookeeper._connection import Connection
from zabfast.zookeeper._machine import Machine
from zabfast.zookeeper._outbox import Outbox
from zabfast.zookeeper.config import ServerConfig

log = logging.getLogger("zabfast.zookeeper")

_SECONDS_BETWEEN_WARNINGS = 10
_MODES = {Role.LEADING: "leader", Role.FOLLOWING: "follower", Role.OBSERVING: "observer"}


class Front:
    outbox: Outbox  # from `open` on, since it needs the loop

    def __init__(self, config: ServerConfig) -> None:
        self.config = config
        machine = Machine(before_restore=self.drop_all)
        self.state = machine.state
        self.node = Node(config.node, machine)
        self.traffic = Traffic()
        self.connections: set[Connection] = set()
        self.started = time.monotonic()
        self.refused = 0
        # True through a short gap between leaders too: requests wait that out.
        self.serving = True
        self._shut = False
        self._per_host: Counter[str] = Counter()
        self._quiet_until = 0.0

    def open(self) -> None:
        self.outbox = Outbox(self.node, on_loss=self.drop_all)

    def shut(self) -> None:
        self._shut = True
        self.drop_all()

    def enter(self, connection: Connection) -> Identity | None:
        """Register a new connection, or give None to refuse it."""
        if self._shut or connection.peer is None:  # no peer: it has closed already
            return None
        config, host = self.config, connection.peer[0]
        if 0 < config.max_connections_per_ip <= self._per_host[host]:
            self._refuse(host, "maxClientCnxns", config.max_connections_per_ip)
            return None
        if 0 < config.max_connections <= len(self.connections):
            self._refuse(host, "maxCnxns", config.max_connections)
            return None
        self.connections.add(connection)
        self._per_host[host] += 1
        return Identity(host, (config.super_digest or "").encode(), config.extended_types)

    def leave(self, connection: Connection) -> None:
        host = connection.identity.host
        self.connections.remove(connection)
        self._per_host[host] -= 1
        if not self._per_host[host]:
            del self._per_host[host]

    def answer_word(self, word: bytes) -> bytes:
        return _words.answer(self, word)

    def member_lines(self) -> list[str]:
        """The ensemble as /zookeeper/config shows it. A standalone server shows none."""
        status = self.node.status()
        members = sorted({**status.voters, **status.observers}.items())
        if self.config.standalone and len(members) == 1:
            return []
        return [self.config.member_line(id, at, id in status.observers) for id, at in members]

    def mode(self) -> str | None:
        """This server's part, in ZooKeeper's words. None while it has no quorum to serve with."""
        status = self.node.status()
        if not self.serving:
            return "read-only" if self.config.read_only_mode else None
        if status.leader is None:
            return None
        if not self.member_lines():
            return "standalone"
        return _MODES.get(status.role)

    def set_serving(self, serving: bool) -> None:
        """Either change drops every client: a read-only one must come back for a real session."""
        if serving != self.serving:
            self.serving = serving
            self.drop_all()

    def drop_all(self) -> None:
        for connection in list(self.connections):
            connection.drop()

    def sweep(self) -> None:
        for connection in list(self.connections):
            connection.sweep()

    def _refuse(self, host: str, setting: str, limit: int) -> None:
        self.refused += 1
        if time.monotonic() >= self._quiet_until:
            self._quiet_until = time.monotonic() + _SECONDS_BETWEEN_WARNINGS
            log.warning("refusing connections from %s: %s is %d", host, setting, limit)
