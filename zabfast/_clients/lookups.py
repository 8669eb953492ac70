"""A member's side of one client's reads, syncs and subscriptions."""

import asyncio
import math
from collections import deque
from collections.abc import Callable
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
_OVERHEAD = 512


class Lookups:
    """It calls `wake` when some are `ready`. A query runs only when its answer is asked for."""

    def __init__(
        self, replica: Replica, machine: StateMachine | None, wake: Callable[[], None]
    ) -> None:
        self._replica, self._machine, self._wake = replica, machine, wake
        self._keeper = keeper_of(machine) if isinstance(machine, Replicated) else None
        self._gathered: list[m.Lookup] = []
        self._sync: asyncio.Future[int] | None = None
        self._fetches: dict[int, asyncio.Task[None] | None] = {}
        self._held = 0
        self.ready: deque[tuple[m.Lookup, object]] = deque()

    @property
    def is_full(self) -> bool:
        return self._held >= MAX_WAITING_BYTES

    def take(self, request: m.Lookup) -> None:
        replica = self._replica
        self._held += _cost(request)
        if isinstance(request, m.Read):
            if len(request.call) > m.MAX_QUERY_BYTES:
                raise ProtocolError("a query's arguments are over the limit of 1 MiB")
            may_go = request.stale and replica.has_synced and request.seen <= replica.applied
        elif isinstance(request, m.Fetch):
            self.cancel(request.number)
            if len(self._fetches) >= MAX_FETCHES:
                error = NotCommitted(f"a client may wait on {MAX_FETCHES} subscriptions at a time")
                self.ready.append((request, Failure(error)))
                return
            self._fetches[request.number] = None
            may_go = request.after <= replica.applied
        else:
            may_go = False
        if may_go:
            self._go(request)
        else:
            self._gathered.append(request)
            self._ask()

    def cancel(self, number: int) -> None:
        if task := self._fetches.pop(number, None):
            task.cancel()
            self._held -= _OVERHEAD

    def close(self) -> None:
        self._gathered.clear()
        for number in list(self._fetches):
            self.cancel(number)
        if self._sync:
            self._sync.cancel()

    def answer_next(self) -> m.Answer:
        request, result = self.ready.popleft()
        self._held -= _cost(request)
        if isinstance(request, m.Read) and result is None:
            result = self._run_query(request.call)
        data = codec_of(self._keeper.schema if self._keeper else None).encode([result])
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
        if not isinstance(request, m.Fetch):
            self.ready.append((request, None))
        elif self._fetches.get(request.number, False) is None:
            self._fetches[request.number] = asyncio.create_task(self._fetch(request))
        else:  # it was cancelled meanwhile
            self._held -= _OVERHEAD

    async def _fetch(self, request: m.Fetch) -> None:
        result: object
        try:
            frames = await Subscription(self._replica, request.after).next_frames()
            result = b"".join(frame.wire for frame in frames)
        except Exception as error:
            result = Failure(error)
        del self._fetches[request.number]
        self.ready.append((request, result))
        self._wake()

    def _run_query(self, call: bytes) -> Any:
        if not self._keeper:
            return Failure(NotCommitted("the cluster has no Replicated machine to query"))
        try:
            name, args, kwargs = queries_of(self._keeper.own).decode(call)
            return self._keeper.ask(self._machine, name, args, kwargs, self._replica.now())
        except Exception as error:
            return Failure(error)


def _cost(request: m.Lookup) -> int:
    return _OVERHEAD + (len(request.call) if isinstance(request, m.Read) else 0)
