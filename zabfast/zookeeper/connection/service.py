"""What the connections of one server share, and which of them it takes."""

import logging
import time
from collections import Counter

from zabfast import Node, Role
from zabfast.zookeeper.config.settings import ServerConfig
from zabfast.zookeeper.connection.channel import Traffic
from zabfast.zookeeper.connection.client import Client
from zabfast.zookeeper.connection.outbox import Outbox
from zabfast.zookeeper.connection.router import Router
from zabfast.zookeeper.sessions.machine import Machine

log = logging.getLogger("zabfast.zookeeper")

_SECONDS_BETWEEN_WARNINGS = 10
_MODES = {Role.LEADING: "leader", Role.FOLLOWING: "follower", Role.OBSERVING: "observer"}


class Service:
    outbox: Outbox  # from `open` on, since it needs the loop

    def __init__(self, config: ServerConfig) -> None:
        self.config = config
        self.router = Router()
        machine = Machine(self.router, before_restore=self.drop_all)
        self.state = machine.state
        self.node = Node(config.node, machine)
        self.traffic = Traffic()
        self.connections: set[Client] = set()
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

    def admit(self, connection: Client) -> bool:
        """Register a new connection, unless it must be refused."""
        if self._shut:
            return False
        config, host = self.config, connection.peer[0]
        if 0 < config.max_connections_per_ip <= self._per_host[host]:
            self._refuse(host, "maxClientCnxns", config.max_connections_per_ip)
            return False
        if 0 < config.max_connections <= len(self.connections):
            self._refuse(host, "maxCnxns", config.max_connections)
            return False
        self.connections.add(connection)
        self._per_host[host] += 1
        return True

    def release(self, connection: Client) -> None:
        host = connection.peer[0]
        self.connections.remove(connection)
        self._per_host[host] -= 1
        if not self._per_host[host]:
            del self._per_host[host]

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
