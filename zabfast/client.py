"""A cluster's calls for a process that is not one of its members."""

import math
from collections.abc import AsyncIterator, Callable, Iterable
from functools import partial
from random import Random, SystemRandom
from typing import Any, overload

from zabfast._address import split_address
from zabfast._client_sessions import LEAST_TTL, MOST_TTL
from zabfast._clients.agent import Agent, Settings
from zabfast._clients.feed import Feed
from zabfast._driver import forking
from zabfast._driver.scheduler import LoopScheduler, Scheduler
from zabfast._native.wire.batch import Batch
from zabfast._net.credentials import Credentials
from zabfast._replicated.keeper import object_of
from zabfast._replicated.remote import queries_of
from zabfast._replicated.schema import schema_of
from zabfast._tcp.sockets import RealSockets, Sockets
from zabfast.caller import NOT_STARTED, Caller, M, R, Wait
from zabfast.config import Tls
from zabfast.errors import ConfigError, Stopped
from zabfast.machine import StateMachine
from zabfast.replicated import Replicated

Addresses = str | Iterable[str]


class Client(Caller[M]):
    """It dials any of `addresses`, learns of the other members, and moves on when one fails.

    Its calls apply once and in order, and get their results, through any such move. If the cluster
    does not hear from it for `session_ttl` seconds, calls in flight get `OutcomeUnknown`.
    """

    @overload
    def __init__(
        self: "Client[None]",
        addresses: Addresses,
        *,
        secret: str | bytes | None = None,
        tls: Tls | None = None,
        call_timeout: float = 10.0,
        session_ttl: float = 30.0,
    ) -> None: ...
    @overload
    def __init__(
        self,
        addresses: Addresses,
        machine_class: type[M],
        *,
        secret: str | bytes | None = None,
        tls: Tls | None = None,
        call_timeout: float = 10.0,
        session_ttl: float = 30.0,
    ) -> None: ...
    def __init__(
        self,
        addresses: Addresses,
        machine_class: Any = None,
        *,
        secret: str | bytes | None = None,
        tls: Tls | None = None,
        call_timeout: float = 10.0,
        session_ttl: float = 30.0,
    ) -> None:
        _check(machine_class, secret, tls, call_timeout, session_ttl)
        is_replicated = machine_class is not None and issubclass(machine_class, Replicated)
        schema = schema_of(machine_class) if is_replicated else None
        credentials = Credentials(secret, tls)
        self._settings = Settings(
            _listed(addresses), schema, credentials, call_timeout, session_ttl
        )
        self._encoder, self._call_timeout = schema and object_of(schema), call_timeout
        self._agent: Agent = NOT_STARTED
        self._has_started = False

    async def start(self) -> None:
        """Try each address. It raises if members refuse this client, but not if they are down."""
        await self._start(LoopScheduler(), RealSockets(), SystemRandom())

    async def _start(self, scheduler: Scheduler, sockets: Sockets, random: Random) -> None:
        if self._has_started:
            raise Stopped("a client starts only once: make a new one")
        self._has_started = True
        self._agent = Agent(self._settings, scheduler, sockets, random)
        forking.running.add(self._agent)
        try:
            await self._agent.route.open()
        except BaseException:
            self._agent.stop("the client failed to start")
            raise
        self._begin(self._agent)

    async def close(self) -> None:
        """End its sessions. Calls in flight get `OutcomeUnknown`."""
        if self._has_started:
            try:
                await self._close_sessions()
            finally:
                self._agent.stop("the client is closed")
            await self._agent.route.wait_closed()

    async def _read(
        self, query: Callable[..., R], args: tuple[Any, ...], kwargs: dict[str, Any], stale: bool
    ) -> R:
        call, timeout = self._encode_query(query, args, kwargs)
        result: R = await self._agent.read(call, stale, timeout)
        return result

    def _waiter(
        self, query: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Wait:
        return partial(self._agent.wait, self._encode_query(query, args, kwargs)[0])

    def _encode_query(
        self, query: object, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[bytes, float | None]:
        if self._settings.schema is None:
            raise TypeError("a query needs a client that was given a Replicated class")
        return queries_of(self._settings.schema).encode(query, args, kwargs)

    def _subscribe(self, after: int) -> AsyncIterator[Batch]:
        self._agent.check_running()
        return Feed(self._agent, after)


def _listed(addresses: Addresses) -> list[str]:
    listed = addresses.replace(",", " ").split() if isinstance(addresses, str) else list(addresses)
    if not listed or not all(isinstance(each, str) for each in listed):
        raise ConfigError('addresses must list one member or more, as ["127.0.0.1:7001"]')
    for address in listed:
        split_address(address)
    return list(dict.fromkeys(listed))


def _check(machine_class: object, secret: object, tls: object, timeout: Any, ttl: Any) -> None:
    is_class = isinstance(machine_class, type) and issubclass(machine_class, StateMachine)
    if machine_class is not None and not is_class:
        raise ConfigError(f"a client takes the machine's class, not {machine_class!r}")
    if secret is not None and not (secret and isinstance(secret, str | bytes)):
        raise ConfigError("secret must be text or bytes, and not empty")
    if tls is not None and not isinstance(tls, Tls):
        raise ConfigError(f"tls must be a Tls(cert, key, ca), not {tls!r}")
    for name, value, least, most in (
        ("call_timeout", timeout, 0.001, math.inf),
        ("session_ttl", ttl, LEAST_TTL, MOST_TTL),
    ):
        if not isinstance(value, int | float) or not least <= value <= most:
            raise ConfigError(f"{name} must be from {least} to {most}, not {value!r}")
