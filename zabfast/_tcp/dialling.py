"""Reaching a host that has several addresses, some of which may lead nowhere."""

import asyncio
import errno

from zabfast._tcp.errors import describe
from zabfast._tcp.listening import ProtocolFactory
from zabfast._tcp.names import Found
from zabfast._tcp.sockets import Connection, Sockets

_HEAD_START_SECONDS = 0.1  # of each address over the next
_NO_SUCH_FAMILY = (errno.EADDRNOTAVAIL, errno.EAFNOSUPPORT)


async def connect(
    sockets: Sockets, found: Found, port: int, factory: ProtocolFactory, seconds: float
) -> Connection:
    """Tries the addresses side by side, each for `seconds`, and keeps the first that answers.

    `ConnectionRefusedError` means that nothing listens at any address that the host has now.
    """

    async def attempt(ip: str) -> Connection:
        async with asyncio.timeout(seconds):
            return await sockets.connect(ip, port, factory)

    untried = found.ips[::-1]
    attempts: list[asyncio.Task[Connection]] = []
    winner = None
    try:
        while not winner:
            if untried:
                attempts.append(asyncio.create_task(attempt(untried.pop())))
            if not (running := [each for each in attempts if not each.done()]):
                raise _most_telling([each.exception() for each in attempts], found.fresh)
            wait = _HEAD_START_SECONDS if untried else None
            await asyncio.wait(running, timeout=wait, return_when=asyncio.FIRST_COMPLETED)
            winner = next(filter(_has_connected, attempts), None)
        return winner.result()
    finally:
        for each in attempts:
            if each is not winner:
                each.cancel()
                each.add_done_callback(_hang_up)


def _has_connected(attempt: asyncio.Task[Connection]) -> bool:
    return attempt.done() and not attempt.cancelled() and not attempt.exception()


def _hang_up(attempt: asyncio.Task[Connection]) -> None:
    if _has_connected(attempt):
        attempt.result()[0].abort()


def _most_telling(errors: list[BaseException | None], fresh: bool) -> BaseException:
    def rank(error: BaseException) -> tuple[bool, bool]:
        unusable = getattr(error, "errno", None) in _NO_SUCH_FAMILY
        return unusable, isinstance(error, ConnectionRefusedError)

    error = min(filter(None, errors), key=rank)
    if fresh:
        return error
    return ConnectionError(f"{describe(error)} at its last known address")
