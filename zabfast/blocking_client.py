"""A client for threaded programs, and for those that fork."""

import os
import threading
from collections.abc import Callable
from functools import partial
from typing import Any, overload

from zabfast._native.callers.entries import as_bytes
from zabfast._threading import has_gevent
from zabfast._threads.bridge import Bridge
from zabfast._threads.loan import DECLINED, PROMPT_SECONDS, Loan
from zabfast.blocking import BlockingCaller
from zabfast.caller import Bytes, M, R
from zabfast.client import Addresses, Client
from zabfast.config import Tls

_inherited: list[object] = []  # from a parent process. To free it would disturb the parent's.


class BlockingClient(BlockingCaller[M]):
    """`Client`'s calls, blocking and thread-safe. Each thread's writes apply in its call order.

    If it was started before a fork, the child's first call connects anew, with its own session.
    """

    _caller: Client[M]

    @overload
    def __init__(
        self: "BlockingClient[None]",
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
    def __init__(self, addresses: Addresses, machine_class: Any = None, **settings: Any) -> None:
        addresses = addresses if isinstance(addresses, str) else list(addresses)
        self._make: Callable[[], Any] = partial(Client, addresses, machine_class, **settings)
        self._is_running = False
        self._renewals: dict[int, threading.Lock] = {}  # by process
        self._caller, self._own_bridge = self._pair()

    def start(self) -> None:
        """Tries each address. It raises if members refuse this client, but not if they are down."""
        self._bridge.start()
        self._is_running = True

    def close(self) -> None:
        self._is_running = False
        self._own_bridge.close()

    def propose(self, data: Bytes, timeout: float | None = None) -> Any:
        loan = self._loan(timeout)
        if not loan or (result := loan.write(as_bytes(data), timeout)) is DECLINED:
            return super().propose(data, timeout)
        return result

    def _read(self, query: Callable[..., R], args: tuple[Any, ...], kwargs: dict[str, Any]) -> R:
        stale = bool(kwargs.pop("stale", False))
        call, timeout = self._caller._encode_query(query, args, kwargs)
        result: R = loan.read(call, stale) if (loan := self._loan(timeout)) else DECLINED
        if result is DECLINED:
            result = self._bridge.run(
                lambda: self._caller._agent.read(call, stale, timeout), lend=True
            )
        return result

    @property
    def _bridge(self) -> Bridge:  # type: ignore[override]
        if self._own_bridge.callers.forked:
            self._renew()
        return self._own_bridge

    def _loan(self, timeout: float | None) -> Loan | None:
        is_patient = timeout is None or timeout > 4 * PROMPT_SECONDS
        bridge = self._own_bridge
        return bridge.loan if is_patient and not bridge.callers.forked else None

    def _pair(self) -> tuple[Client[M], Bridge]:
        client: Client[M] = self._make()
        timeout = client._settings.call_timeout
        bridge = Bridge(client, "client", "zabfast-client", timeout)
        if timeout > 4 * PROMPT_SECONDS:
            # Under gevent, a caller that waited on the socket would stop every other greenlet.
            bridge.lend = lambda: None if has_gevent() else Loan.of(client._agent, bridge.callers)
        return client, bridge

    def _renew(self) -> None:
        # The lock is made only now, since gevent may have patched `threading` after the fork.
        with self._renewals.setdefault(os.getpid(), threading.Lock()):
            if self._own_bridge.callers.forked:
                client, bridge = self._pair()
                if self._is_running:
                    bridge.start()
                _inherited.append(self._own_bridge)
                self._caller, self._own_bridge = client, bridge
