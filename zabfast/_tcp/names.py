"""From host names to IP addresses, with a name server that may be slow or down."""

import asyncio
import ipaddress
import socket
from functools import lru_cache, partial
from typing import NamedTuple

from zabfast._tcp.errors import describe
from zabfast._tcp.sockets import Sockets

LOOKUP_SECONDS = 30.0  # a resolver's defaults allow for three servers, tried twice for 5 s
_REFRESH_SECONDS = 0.25  # the wait for a name whose earlier addresses we have


class Found(NamedTuple):
    ips: list[str]
    fresh: bool = True


class Resolver:
    """Looks a name up whenever it is asked, but never twice at once."""

    def __init__(self, sockets: Sockets) -> None:
        self._sockets = sockets
        self._lookups: dict[str, asyncio.Future[list[str] | OSError]] = {}
        self._known: dict[str, list[str]] = {}

    async def resolve(self, host: str) -> Found:
        """Gives the last known addresses if the name server is slow or fails."""
        if is_ip(host):
            return Found([host])
        if not (lookup := self._lookups.get(host)):
            lookup = self._lookups[host] = asyncio.Future()
            self._sockets.look_up(host, partial(self._on_answer, host))
        if not lookup.done():
            patience = _REFRESH_SECONDS if host in self._known else LOOKUP_SECONDS
            await asyncio.wait([lookup], timeout=patience)
        answer = lookup.result() if lookup.done() else TimeoutError()
        if isinstance(answer, list):
            return Found(answer)
        if host in self._known:
            return Found(self._known[host], fresh=False)
        raise socket.gaierror(answer.errno, f"cannot look up {host}: {describe(answer)}")

    async def resolve_own(self, host: str) -> list[str]:
        """Where to listen. Either family's wildcard, or no host, stands for both."""
        if not host or (is_ip(host) and ipaddress.ip_address(host).is_unspecified):
            return ["::", "0.0.0.0"] if ":" in host else ["0.0.0.0", "::"]
        return (await self.resolve(host)).ips

    def _on_answer(self, name: str, answer: list[str] | OSError) -> None:
        if isinstance(answer, list):
            self._known[name] = answer
        elif isinstance(answer, socket.gaierror) and answer.errno == socket.EAI_NONAME:
            self._known.pop(name, None)
        self._lookups.pop(name).set_result(answer)


@lru_cache(1024)
def is_ip(host: str) -> bool:
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return False
    return True


@lru_cache(1024)
def is_loopback(ip: str) -> bool:
    return is_ip(ip) and ipaddress.ip_address(ip).is_loopback
