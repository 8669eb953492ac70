"""What the connections of one server share, and which of them it takes."""

import time
from collections import Counter

from zabfast import Node, Role, Status
from zabfast.zookeeper.config.addresses import Address
from zabfast.zookeeper.config.settings import ServerConfig
from zabfast.zookeeper.connection.channel import Traffic
from zabfast.zookeeper.connection.client import Client
from zabfast.zookeeper.connection.outbox import Outbox
from zabfast.zookeeper.connection.refusals import Refusals
from zabfast.zookeeper.connection.router import Router
from zabfast.zookeeper.sessions.machine import Machine

_MODES = {Role.LEADING: "leader", Role.FOLLOWING: "follower", Role.OBSERVING: "observer"}


class Service:
    outbox: Outbox  # from `open` on, since it needs the loop

    def __init__(self, config: ServerConfig) -> None:
        self.config = config
        self.refusals = Refusals()
        self.router = Router(self.refusals)
        self.machine = machine = Machine(self.router, before_restore=self.drop_all)
        self.state = machine.state
        self.node = Node(config.node, machine)
        self.traffic = Traffic()
        self.connections: set[Client] = set()
        self.started = time.monotonic()
        self.client_address: Address | None = None  # as configured, with the port that was bound
        self.leading_since: float | None = None
        # True through a short gap between leaders too: requests wait that out.
        self.serving = True
        self._shut = False
        self._per_host: Counter[str] = Counter()
        self._version = machine.active_version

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
        if connection not in self.connections:
            return
        host = connection.peer[0]
        self.connections.remove(connection)
        self._per_host[host] -= 1
        if not self._per_host[host]:
            del self._per_host[host]

    def is_standalone(self, status: Status) -> bool:
        return self.config.standalone and len(status.voters) + len(status.observers) == 1

    def mode(self) -> str | None:
        """This server's part, in ZooKeeper's words. None while it has no quorum to serve with."""
        status = self.node.status()
        if not self.serving:
            return "read-only" if self.config.read_only_mode else None
        if status.leader is None:
            return None
        if self.is_standalone(status):
            return "standalone"
        if status.role is Role.FOLLOWING and not status.votes:
            return "observer"  # scripts that restart servers in turn count on a follower's vote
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
        if self._version != self.machine.active_version:
            self._version = self.machine.active_version
            for connection in self.connections:
                connection.refresh_credentials()
        for connection in list(self.connections):
            connection.sweep()

    def _refuse(self, host: str, setting: str, limit: int) -> None:
        self.refusals.note("limit", f"refusing a connection from {host}: {setting} is {limit}")
