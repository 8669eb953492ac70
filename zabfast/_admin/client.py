"""A command's side of its conversation with a running node."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

from zabfast._admin import archive
from zabfast._admin import messages as m
from zabfast._admin.manifest import Manifest
from zabfast._admin.meter import Meter
from zabfast._native.wire.frame import Frame
from zabfast._net.credentials import Credentials
from zabfast._net.dialler import Dialler
from zabfast._net.handshake import command_hello
from zabfast._net.link import Link
from zabfast._protocol.messages import Action
from zabfast._tcp.errors import describe
from zabfast.errors import OutcomeUnknown, ProtocolError, ZabError
from zabfast.status import Status

R = TypeVar("R", bound=m.Message)

_GRACE_SECONDS = 5  # the node's own timeout should come first, since it knows the cause


@dataclass(frozen=True)
class Client:
    address: str
    credentials: Credentials
    timeout: float

    async def status(self) -> Status:
        async with self._ask(m.Inspect()) as link:
            return _expect(await self._next(link), m.Condition).status

    async def change(self, action: Action, id: int, address: str = "") -> Status:
        if action is Action.REMOVE and (other := _stand_in(await self.status(), id)):
            return await replace(self, address=other).change(action, id)
        async with self._ask(m.Change(action, id, address, self.timeout)) as link:
            return _expect(await self._next(link), m.Condition).status

    async def backup(self, path: Path, sync: bool, meter: Meter) -> Manifest:
        with archive.create(path, meter) as writer:
            async with self._ask(m.Backup(sync, self.timeout)) as link:
                manifest = _expect(await self._next(link), m.Begin).manifest
                writer.begin(manifest)
                while not isinstance(reply := await self._next(link), m.End):
                    writer.add(reply if isinstance(reply, Frame) else _expect(reply, m.Chunk).data)
        return manifest

    @asynccontextmanager
    async def _ask(self, request: m.Request) -> AsyncIterator[Link]:
        try:
            dialler = Dialler(self.credentials, self.timeout)
            async with asyncio.timeout(self.timeout):
                link, _ = await dialler.dial(self.address, command_hello)
        except (OSError, ProtocolError) as error:
            raise ZabError(
                f"cannot reach {self.address}: {describe(error)}{_hint(error)}"
            ) from None
        try:
            link.write(m.encode(request))
            yield link
        except (ConnectionError, TimeoutError) as error:
            lost = f"lost {self.address}: {describe(error)}"
            if isinstance(request, m.Change):
                raise OutcomeUnknown(f"{lost}. The change may yet happen") from None
            raise ZabError(lost) from None
        finally:
            link.close("done")

    async def _next(self, link: Link) -> Frame | m.Reply:
        if (packet := link.channel.take()) is None:  # a timer for each small frame would be slow
            async with asyncio.timeout(self.timeout + _GRACE_SECONDS):
                packet = await link.receive()
        if isinstance(packet, Frame):
            return packet
        reply = m.decode(packet, m.REPLIES)
        if isinstance(reply, m.Failure):
            raise (OutcomeUnknown if reply.unsettled else ZabError)(reply.reason)
        return reply


def _expect(reply: object, kind: type[R]) -> R:
    if not isinstance(reply, kind):
        raise ProtocolError(f"the node sent an unexpected {type(reply).__name__}")
    return reply


def _stand_in(status: Status, leaving: int) -> str | None:
    """A node that is removed stops before it can answer, so another is asked in its place."""
    live = (status.voters.get(id) for id, peer in status.peers.items() if peer.connected)
    return next(filter(None, live), None) if status.id == leaving else None


def _hint(error: Exception) -> str:
    """Other servers, and nodes of release 0.1 that use TLS, hang up without a word."""
    if isinstance(error, ConnectionError) and not isinstance(error, ConnectionRefusedError):
        return ". Is it a peer port, and do the node and this command agree on TLS and its CA?"
    return ""
