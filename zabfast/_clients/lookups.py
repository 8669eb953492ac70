"""A member's side of one client's reads, syncs, subscriptions, waits and leases."""

import asyncio
import math
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any

from zabfast._clients import messages as m
from zabfast._driver.replica import Replica
from zabfast._driver.subscription import Subscription
from zabfast._native.callers.calls import Failure
from zabfast._replicated.remote import codec_of, queries_of
from zabfast.errors import NotCommitted, ProtocolError
from zabfast.machine import StateMachine
from zabfast.replicated import Replicated, keeper_of

MAX_WAITING_BYTES = 2 << 20
MAX_FETCHES = 64
STANDING_BYTES = 32 << 20  # of one client's requests that may wait for long
ALL_WAITS_BYTES = 256 << 20
_OVERHEAD = 512


class Lookups:
    """It calls `wake` when some are `ready`. A read runs only when its answer is asked for."""

    def __init__(
        self, replica: Replica, machine: StateMachine | None, wake: Callable[[], None]
    ) -> None:
        self._replica, self._machine, self._wake = replica, machine, wake
        self._keeper = keeper_of(machine) if isinstance(machine, Replicated) else None
        self._gathered: list[m.Lookup] = []
        self._sync: asyncio.Future[int] | None = None
        # These are refused past a limit. If they stopped the link from being read, as the others
        # do, the very call that would answer them might never arrive.
        self._standing: dict[int, tuple[m.Standing, asyncio.Future[Any] | None]] = {}
        self._held = self._standing_bytes = self._fetches = 0
        self.ready: deque[tuple[m.Lookup, list[Any] | None]] = deque()

    @property
    def is_full(self) -> bool:
        return self._held >= MAX_WAITING_BYTES

    def take(self, request: m.Lookup) -> None:
        replica = self._replica
        if isinstance(request, m.Read):
            if len(request.call) > m.MAX_QUERY_BYTES:
                raise ProtocolError("a query's arguments are over the limit of 1 MiB")
            may_go = request.stale and replica.has_synced and request.seen <= replica.applied
        elif isinstance(request, m.Fetch):
            may_go = request.after <= replica.applied
        elif isinstance(request, m.RenewLease):
            may_go = request.session <= replica.applied
        elif isinstance(request, m.OpenLease):
            may_go = True
        else:
            may_go = False
        self._held += _cost(request)
        if isinstance(request, m.Standing) and (reason := self._admit(request)):
            self.ready.append((request, [Failure(NotCommitted(reason))]))
        elif may_go:
            self._go(request)
        else:
            self._gathered.append(request)
            self._ask()

    def cancel(self, number: int) -> None:
        if number in self._standing:
            request, future = self._standing.pop(number)
            self._count(request, -1)
            if future:
                future.cancel()

    def close(self) -> None:
        self._gathered.clear()
        for number in list(self._standing):
            self.cancel(number)
        if self._sync:
            self._sync.cancel()

    def answer_next(self) -> m.Answer:
        request, results = self.ready.popleft()
        self._held -= _cost(request)
        if results is None:
            results = [self._read(request.call) if isinstance(request, m.Read) else None]
        data = codec_of(self._keeper.schema if self._keeper else None).encode(results)
        return m.Answer(request.number, self._replica.applied, data)

    def _ask(self) -> None:
        """One `sync` at a time serves all that came before it."""
        if self._gathered and not self._sync and not self._replica.stopped:
            asked, self._gathered = self._gathered, []
            try:
                self._sync = self._replica.sync(math.inf)
            except NotCommitted as error:
                raise ProtocolError(str(error)) from None
            self._sync.add_done_callback(lambda sync: self._on_synced(sync, asked))

    def _on_synced(self, sync: asyncio.Future[int], asked: list[m.Lookup]) -> None:
        if not sync.cancelled() and not sync.exception():  # or the link has closed
            self._sync = None
            for request in asked:
                self._go(request)
            self._wake()
            self._ask()

    def _go(self, request: m.Lookup) -> None:
        if not isinstance(request, m.Standing):
            self.ready.append((request, None))
            return
        self._held -= _cost(request)
        if self._standing.get(request.number, (None,))[0] is not request:
            return  # it was cancelled meanwhile
        try:
            future = self._begin(request)
        except Exception as error:
            self._finish(request, [Failure(error)])
        else:
            self._standing[request.number] = request, future
            future.add_done_callback(partial(self._on_done, request))

    def _read(self, call: bytes) -> Any:
        try:
            return self._bind(call)(self._replica.now())
        except Exception as error:
            return Failure(error)

    def _bind(self, call: bytes) -> Callable[[float], Any]:
        if not self._keeper:
            raise NotCommitted("the cluster has no Replicated machine to query")
        return partial(self._keeper.ask, self._machine, *queries_of(self._keeper.own).decode(call))

    # Standing requests

    def _admit(self, request: m.Standing) -> str | None:
        """Gives the reason for a refusal."""
        self.cancel(request.number)
        watchers = self._replica.watchers
        if isinstance(request, m.Fetch) and self._fetches >= MAX_FETCHES:
            return f"a client may wait on {MAX_FETCHES} subscriptions at a time"
        # So that waits cannot cost a client its leases, those have as much room again.
        if self._standing_bytes >= STANDING_BYTES * (1 if isinstance(request, m.Wait) else 2):
            return f"this client has its limit of waiting queries, {len(self._standing):,}"
        if isinstance(request, m.Wait) and watchers and watchers.clients_hold >= ALL_WAITS_BYTES:
            return "this member has its limit of waiting queries"
        self._standing[request.number] = request, None
        self._count(request, 1)
        return None

    def _count(self, request: m.Standing, sign: int) -> None:
        cost = sign * _cost(request)
        self._standing_bytes += cost
        if isinstance(request, m.Fetch):
            self._fetches += sign
        elif self._replica.watchers:
            self._replica.watchers.clients_hold += cost

    def _begin(self, request: m.Standing) -> asyncio.Future[Any]:
        replica = self._replica
        if isinstance(request, m.Fetch):
            return asyncio.create_task(self._fetch(request.after))
        if not replica.watchers:
            raise NotCommitted("the cluster has no Replicated machine")
        match request:
            case m.Wait():
                replica.check_running()
                return replica.watchers.wait(self._bind(request.call), request.last)
            case m.OpenLease():
                return replica.leases.open(request.lease)
            case m.EndLease():
                return replica.leases.end(request.session, request.token)
            case m.RenewLease():
                return replica.leases.renew(request.session, request.token)

    async def _fetch(self, after: int) -> bytes:
        frames = await Subscription(self._replica, after).next_frames()
        return b"".join(frame.wire for frame in frames)

    def _on_done(self, request: m.Standing, future: asyncio.Future[Any]) -> None:
        if future.cancelled():
            return
        error = future.exception()
        if self._standing.get(request.number) != (request, future):
            return
        if isinstance(error, Exception):
            self._finish(request, [Failure(error)])
        elif isinstance(request, m.Wait):
            self._finish(request, list(future.result()))
        else:
            self._finish(request, [future.result()])
        self._wake()

    def _finish(self, request: m.Standing, results: list[Any]) -> None:
        self.cancel(request.number)
        if not self._replica.stopped:  # or the client will ask another member
            self._held += _cost(request)
            self.ready.append((request, results))


def _cost(request: m.Lookup) -> int:
    cost = _OVERHEAD + (len(request.call) if isinstance(request, m.Read) else 0)
    return cost + len(request.last or b"") if isinstance(request, m.Wait) else cost
