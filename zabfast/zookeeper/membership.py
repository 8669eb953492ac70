"""/zookeeper/config and the reconfig request, over the engine's membership.

The engine knows who the members are and where their peers reach them. The znode adds what clients
need, and is itself the only record of that. The leader keeps its list of members true, and every
server corrects what it knows best, such as its own client address. Each change names the version
that it was made from, so none undoes another.
"""

import asyncio
import contextlib
import re
import socket
from dataclasses import replace
from enum import IntEnum
from typing import NoReturn

from zabfast import ConfigError, NotCommitted, Status, ZabError
from zabfast._log import server_log as log
from zabfast.zookeeper.config.addresses import is_loopback, is_wildcard, split_address
from zabfast.zookeeper.config.members import Member, format_members, parse_members
from zabfast.zookeeper.config.properties import parse_number
from zabfast.zookeeper.connection.service import Service
from zabfast.zookeeper.sessions import entries
from zabfast.zookeeper.sessions.state import State
from zabfast.zookeeper.wire.jute import Cursor

Members = dict[int, Member]
_MAX_REQUEST_BYTES = 64 * 1024


class Error(IntEnum):
    MARSHALLING = -5
    UNIMPLEMENTED = -6
    BAD_ARGUMENTS = -8
    NEW_CONFIG_NO_QUORUM = -13
    RECONFIG_IN_PROGRESS = -14
    NO_AUTH = -102
    BAD_VERSION = -103
    RECONFIG_DISABLED = -123


class _Refused(Exception):
    def __init__(self, error: Error, why: object) -> None:
        super().__init__(why)
        self.error = error


def published(state: State) -> Members:
    """The lines of /zookeeper/config. Garbled ones, as a superuser can write, count as none."""
    with contextlib.suppress(ConfigError):
        return _parse(state.servers[:_MAX_REQUEST_BYTES])
    return {}


class Membership:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._proposed: tuple[int, bytes] | None = None
        self._basis: object = None  # of the last comparison, unless the node has changed since
        self._requests: set[asyncio.Task[int | None]] = set()
        self._changing = asyncio.Lock()

    async def follow_node(self) -> NoReturn:
        """So that `publish` need not take a status at each sweep, even of an idle server."""
        while True:
            await self._service.node.changed()
            self._basis = None

    def publish(self) -> None:
        """Propose the corrections that this server can make, unless it already has."""
        service, state = self._service, self._service.state
        leading, may_amend = service.leading_since is not None, service.machine.active_version >= 1
        basis = state.servers_zxid, leading, may_amend
        if basis == self._basis:
            return
        status = service.node.status()
        if not leading and not (may_amend and status.leader is not None):
            return
        members, self._basis = published(state), basis
        if leading:
            members = self._as_in_engine(members, status)
        servers = format_members(self._completed(members)).encode()
        change = state.servers_zxid, servers
        if servers != state.servers and change != self._proposed and (leading or members):
            self._proposed = change
            service.outbox.add(entries.amend(*change) if may_amend else entries.configure(servers))

    def _as_in_engine(self, known: Members, status: Status) -> Members:
        """The engine's members, with all that `known` has of each."""
        if self._service.is_standalone(status):
            return {}
        listed, members = self._service.config.members, {}
        for id, address in {**status.voters, **status.observers}.items():
            member = known.get(id) or listed.get(id)
            # The engine has no address for a server whose own line is a wildcard.
            host, port = split_address(address or self._service.config.node.bind_address)
            if member is None or (address and member.port != port):
                member = replace(listed.get(id, Member("", 0)), host=host, port=port)
            elif not is_wildcard(host) and not is_wildcard(member.host):
                member = replace(member, host=host)
            members[id] = replace(member, observer=id in status.observers)
        return members

    def _completed(self, members: Members) -> Members:
        """With this server's own ports, and with its zoo.cfg in the other lines' gaps."""
        config, completed = self._service.config, {}
        others_show_clients = any(member.client_address for member in members.values())
        for id, member in members.items():
            listed = config.members.get(id, Member(member.host, member.port))
            if id == config.node.id:
                if others_show_clients and not listed.client_address:
                    listed = replace(listed, client_address=self._service.client_address)
                member = replace(
                    member,
                    election_port=listed.election_port or member.election_port,
                    client_address=listed.client_address or member.client_address,
                )
                if len(members) == 1 or self._service.machine.active_version < 1:
                    listed = replace(listed, host=socket.gethostname())  # no other will name it
            host = listed.host if is_wildcard(member.host) else member.host
            completed[id] = replace(
                member,
                host=member.host if is_wildcard(host) else host,
                client_address=member.client_address or listed.client_address,
            )
        return completed

    # reconfig

    def reconfigure(self, request: bytes, credentials: bytes) -> asyncio.Future[int | None]:
        """Gives the outcome, or None if that is unknown."""
        task = asyncio.create_task(self._outcome(request, credentials))
        self._requests.add(task)
        task.add_done_callback(self._requests.remove)
        return task

    async def close(self) -> None:
        for task in self._requests:
            task.cancel()
        await asyncio.gather(*self._requests, return_exceptions=True)

    async def _outcome(self, request: bytes, credentials: bytes) -> int | None:
        try:
            await self._reconfigure(request, credentials)
        except _Refused as refusal:
            self._service.refusals.note("request", f"refusing a reconfig: {refusal}")
            return refusal.error
        except ZabError as error:
            log.warning("a reconfig was cut short, and may be partly done: %s", error)
            return None
        return 0

    async def _reconfigure(self, request: bytes, credentials: bytes) -> None:
        service, state = self._service, self._service.state
        try:
            fields = Cursor(request)
            joining, leaving, everyone = fields.buffer(), fields.buffer(), fields.buffer()
            version = fields.int64()
        except ValueError as error:
            raise _Refused(Error.MARSHALLING, error) from None
        if not service.config.allow_reconfig:
            raise _Refused(Error.RECONFIG_DISABLED, "reconfigEnabled is not true")
        if service.machine.active_version < 1:
            raise _Refused(Error.RECONFIG_DISABLED, "some servers have yet to be upgraded")
        await service.node.sync()
        status, base = service.node.status(), state.servers_zxid
        if service.is_standalone(status):
            raise _Refused(Error.UNIMPLEMENTED, "this server stands alone")
        if version not in (-1, base):
            raise _Refused(Error.BAD_VERSION, f"the version is {base:x}, not {version:x}")
        now = self._completed(self._as_in_engine(published(state), status))
        try:
            if len(request) > _MAX_REQUEST_BYTES:
                raise ConfigError("the request is too long")
            wanted = _wanted(now, joining, leaving) if everyone is None else _parse(everyone)
            _check(now, wanted)
        except ConfigError as error:
            raise _Refused(Error.BAD_ARGUMENTS, error) from None
        if not state.may_reconfigure(credentials):
            raise _Refused(Error.NO_AUTH, "the client may not write /zookeeper/config")
        if self._changing.locked():
            raise _Refused(Error.RECONFIG_IN_PROGRESS, "another is under way")
        async with self._changing:
            # Of two requests that name one version, on two servers, only one gets past this.
            if version != -1 and not await self._amend(base, now):
                raise _Refused(Error.BAD_VERSION, "another change came first")
            await self._change(now, wanted)

    async def _change(self, now: Members, wanted: Members) -> None:
        """One member at a time, as the engine requires. Repeating a request finishes it."""
        node = self._service.node
        voters = [id for id, member in wanted.items() if not member.observer]
        joining = {id: member for id, member in wanted.items() if id not in now}
        try:
            for id, member in joining.items():
                # A wildcard means this machine, and `_check` has seen that all servers are on it.
                dialled = replace(member, host="127.0.0.1") if is_wildcard(member.host) else member
                await node.add_observer(id, dialled.address)
        except (ConfigError, NotCommitted) as error:
            raise _Refused(Error.BAD_ARGUMENTS, error) from None
        await self._publish_with(joining)
        try:
            for id in voters:
                if id in node.status().observers:
                    await node.promote(id)
            # This server stops once it is removed, so it goes last.
            for id in sorted(now.keys() - wanted.keys(), key=lambda id: id == node.config.id):
                await node.remove(id)
        except NotCommitted as error:
            raise _Refused(Error.NEW_CONFIG_NO_QUORUM, error) from None
        await self._publish_with(joining)

    async def _publish_with(self, lines: Members) -> None:
        """Return once /zookeeper/config shows the engine's members, and has had these lines."""
        state, node = self._service.state, self._service.node
        while True:
            members = self._completed(self._as_in_engine(published(state) | lines, node.status()))
            if format_members(members).encode() == state.servers:
                return
            if await self._amend(state.servers_zxid, members):
                return

    async def _amend(self, base: int, members: Members) -> bool:
        """Whether the change is known to have been made."""
        entry = entries.amend(base, format_members(members).encode())
        (zxid,) = await self._service.node.propose_many([entry])
        return self._service.state.servers_zxid == zxid


def _items(text: bytes | None) -> list[str]:
    items = re.split("[,\n]", (text or b"").decode(errors="replace"))
    return [item.strip() for item in items if item.strip()]


def _parse(text: bytes | None) -> Members:
    pairs = (item.partition("=") for item in _items(text))
    return parse_members({key.strip(): line.strip() for key, _, line in pairs if key != "version"})


def _wanted(now: Members, joining: bytes | None, leaving: bytes | None) -> Members:
    gone = {parse_number("a leaving server's id", id) for id in _items(leaving)}
    return {id: member for id, member in now.items() if id not in gone} | _parse(joining)


def _check(now: Members, wanted: Members) -> None:
    if all(member.observer for member in wanted.values()):
        raise ConfigError("no voter would be left")
    if len({member.address for member in wanted.values()}) < len(wanted):
        raise ConfigError("two servers would have one address")
    on_one_machine = all(is_loopback(m.host) or is_wildcard(m.host) for m in now.values())
    for id, member in wanted.items():
        old = now.get(id)
        if old is None:
            if is_wildcard(member.host) and not on_one_machine:
                raise ConfigError(f"server.{id} is at {member.host}, which names no machine")
        elif member.observer and not old.observer:
            raise ConfigError(f"server {id} cannot become an observer: replace it with a new one")
        elif member.address != old.address or _client_port(member, old) != _client_port(
            old, member
        ):
            raise ConfigError(f"server {id} cannot move: edit its line in each zoo.cfg instead")


def _client_port(member: Member, fallback: Member) -> int | None:
    address = member.client_address or fallback.client_address
    return address[1] if address else None
