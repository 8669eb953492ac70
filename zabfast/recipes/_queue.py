"""A work queue. The puts, takes and acks of one turn of the loop each share a single command."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Any

from zabfast import NotCommitted, ResultLost, ZabError
from zabfast.recipes._queues import DEAD, MAX_VISIBILITY, Queues, QueueSize, Stored
from zabfast.recipes._recipe import Async, C, Named, Recipe, check_timeout, either, watching
from zabfast.recipes._tenant import Tenant, spawn, tenant_of

_BATCH = 250  # so that one command never holds up a replica for long

Futures = list[asyncio.Future[Any]]


class _Gatherer:
    """Gives `send` the items of one turn, and a future for each. One caller may cancel its own."""

    def __init__(self, send: Callable[[list[Any], Futures], object]) -> None:
        self._send, self._loop = send, asyncio.get_running_loop()
        self._items: list[Any] = []
        self._futures: Futures = []

    def add(self, item: Any) -> asyncio.Future[Any]:
        if not self._items:
            self._loop.call_soon(self._flush)
        future = self._loop.create_future()
        self._items.append(item)
        self._futures.append(future)
        return future

    def _flush(self) -> None:
        items, futures, self._items, self._futures = self._items, self._futures, [], []
        for at in range(0, len(items), _BATCH):
            self._send(items[at : at + _BATCH], futures[at : at + _BATCH])


def _answer(futures: Futures, result: object) -> None:
    for future in futures:
        if not future.done():
            future.set_result(result)


def _fail(futures: Futures, error: BaseException) -> None:
    for future in futures:
        if not future.done():
            future.set_exception(error)


class Job(Recipe[C]):
    """It is this taker's until it is settled, its visibility timeout passes or its session ends."""

    __slots__ = "_order", "attempt", "id", "item"

    def __init__(self, order: "_Order", job: Stored) -> None:
        self._owner, self._order = order.owner, order
        self.id, failures, self.item = job
        self.attempt = failures + 1

    @either
    async def ack(self, _: Async) -> bool:
        """It is done. False if that came too late, so that it has gone back to the queue."""
        order = self._order
        return await order.acks.add((order.number, self.id))  # type: ignore[no-any-return]

    @either
    async def retry(self, _: Async) -> bool:
        """It has failed, so put it back now. False if it has gone back already."""
        tenant, number = self._order.tenant, self._order.number
        return bool(await tenant.insist(Queues.recipe_give_back, number, [self.id], True))


class _Order:
    """One request for jobs, for the takers of one turn. It is withdrawn if they all give up."""

    tenant: Tenant
    number: int
    acks: _Gatherer

    def __init__(self, counter: "_Counter", takers: Futures, *, wait: bool) -> None:
        self.owner, self._counter, self._wait = counter.queue._owner, counter, wait
        self._takers = takers
        self._task = spawn(self._run())
        for taker in takers:
            counter.orders[taker] = self

    def on_give_up(self) -> None:
        if all(each.done() for each in reversed(self._takers)):
            self._task.cancel()

    def give_back(self, ids: list[int] | None) -> None:
        """No taker has seen them, so this is no failure."""
        self.tenant.send(Queues.recipe_give_back, self.number, ids, False)

    async def _run(self) -> None:
        counter = self._counter
        try:
            jobs = await self._fetch()
        except Exception as error:
            if not isinstance(error, ResultLost) or len(self._takers) == 1:
                return _fail(self._takers, error)
            for taker in self._takers:  # the jobs are too large to come together
                if not taker.done():
                    _Order(counter, [taker], wait=self._wait)
            return None
        takers = [each for each in self._takers if not each.done()]
        for taker, job in zip(takers, jobs or (), strict=False):
            taker.set_result(Job(self, job))
        self._takers, served = [], len(jobs or ())
        if jobs and served > len(takers):
            self.give_back([job[0] for job in jobs[len(takers) :]])
        elif jobs == [] and not self._wait:
            _fail(takers, TimeoutError())
        elif served < len(takers):
            _Order(counter, takers[served:], wait=self._wait)

    async def _fetch(self) -> list[Stored] | None:
        """None says to order again."""
        queue, caller = self._counter.queue, self._counter.caller
        tenant = self.tenant = await tenant_of(caller, queue.ttl)
        self.number, self.acks = tenant.next_number(), self._counter.acks_of(tenant)
        terms = len(self._takers), queue.visibility, queue.retries, self._wait
        jobs: list[Stored] | bool | None
        try:
            jobs = await tenant.insist(Queues.recipe_take, queue._key, self.number, *terms)
            if not jobs and (self._wait or jobs is None) and not tenant.session.lost:
                jobs = await caller.wait_until(
                    Queues.recipe_delivery, tenant.session.id, self.number, stale=True
                )
                if await tenant.insist(Queues.recipe_sign, self.number) is False:
                    return None
        except BaseException:
            self.give_back(None)
            raise
        return jobs if isinstance(jobs, list) and not tenant.session.lost else None


class _Counter:
    """A queue's business on one loop."""

    def __init__(self, queue: "Queue[Any]", caller: Async) -> None:
        self.queue, self.caller = queue, caller
        self.puts, self.takes = _Gatherer(self._put), _Gatherer(self._order)
        self.orders: dict[asyncio.Future[Any], _Order] = {}  # of each waiting taker
        self._acks: tuple[Tenant, _Gatherer] | None = None

    def acks_of(self, tenant: Tenant) -> _Gatherer:
        if not self._acks or self._acks[0] is not tenant:
            self._acks = tenant, _Gatherer(lambda *batch: spawn(_ack(tenant, *batch)))
        return self._acks[1]

    async def take(self, *, wait: bool) -> Job[Any]:
        taker = self.takes.add(wait)
        try:
            return await taker  # type: ignore[no-any-return]
        except asyncio.CancelledError:
            if not taker.cancelled() and not taker.exception():  # it was served in the same turn
                taker.result()._order.give_back([taker.result().id])
            elif order := self.orders.get(taker):
                order.on_give_up()
            raise
        finally:
            self.orders.pop(taker, None)

    def _order(self, waits: list[bool], futures: Futures) -> None:
        for wait in (True, False):
            pairs = zip(waits, futures, strict=True)
            if takers := [taker for each, taker in pairs if each is wait and not taker.done()]:
                _Order(self, takers, wait=wait)

    def _put(self, items: list[Any], futures: Futures) -> None:
        try:
            call = self.caller.call(Queues.recipe_put, self.queue._key, items)
        except Exception as error:
            if len(items) == 1:
                return _fail(futures, error)
            for item, future in zip(items, futures, strict=True):  # one may have spoilt them all
                self._put([item], [future])
        else:
            call.add_done_callback(partial(_on_put, futures))


def _on_put(futures: Futures, call: asyncio.Future[None]) -> None:
    if (error := call.exception()) and not isinstance(error, ResultLost):
        _fail(futures, error)
    else:
        _answer(futures, None)


async def _ack(tenant: Tenant, jobs: list[tuple[int, int]], futures: Futures) -> None:
    numbers, ids = map(list, zip(*jobs, strict=True))
    try:
        late = await tenant.session.call(Queues.recipe_ack, numbers, ids)
    except ZabError as error:
        if isinstance(error, NotCommitted) and tenant.session.lost:
            _answer(futures, False)
        else:
            _fail(futures, error)
    else:
        _answer([futures[place] for place in late], False)
        _answer(futures, True)


class Queue(Named[C]):
    """First in, first out. A job stays until it is acknowledged, so it may be delivered again.

    That happens after `visibility` seconds, or when its taker has been silent for `ttl`. After
    `retries` such retries it goes to `dead` instead. The taker's settings are what count.
    """

    _kind = "queue"

    def __init__(
        self,
        caller: C,
        name: str,
        *,
        visibility: float = 30.0,
        retries: int | None = 5,
        ttl: float = 10.0,
    ) -> None:
        super().__init__(caller, name, ttl=ttl)
        if not 0 < visibility <= MAX_VISIBILITY:
            raise ValueError(f"visibility must be above 0 s and at most a year, not {visibility}")
        if retries is not None and not (type(retries) is int and retries >= 0):
            raise ValueError(f"retries must be a count, or None for no limit, not {retries!r}")
        self.visibility, self.retries = float(visibility), retries
        self._counter: _Counter | None = None

    @property
    def dead(self) -> "Queue[C]":
        """The queue of this one's jobs that have failed too often."""
        name = self.name + DEAD
        return Queue(self._owner, name, visibility=self.visibility, retries=None, ttl=self.ttl)

    @either
    async def put(self, caller: Async, item: Any) -> None:
        """`item` is plain data. It is put once, with the errors and the timeout of any call."""
        await self._counter_of(caller).puts.add(item)

    @either
    async def take(self, caller: Async, timeout: float | None = None) -> Job[Any]:
        """TimeoutError after `timeout`, if one is given. With 0 it does not wait in line."""
        if (timeout := check_timeout(timeout)) is None:
            return await self._counter_of(caller).take(wait=True)
        try:
            async with asyncio.timeout(timeout or self.ttl):
                return await self._counter_of(caller).take(wait=timeout > 0)
        except TimeoutError:
            raise self._timed_out(caller, f"had no job in {timeout:g} s") from None

    @either
    async def size(self, caller: Async) -> QueueSize:
        return await caller.read(Queues.recipe_size, self._key)

    watch = watching(Queues.recipe_size)
    """`size`, now and after each change."""

    def _counter_of(self, caller: Async) -> _Counter:
        """After a fork, a blocking client has another caller behind it."""
        if self._counter is None or self._counter.caller is not caller:
            self._counter = _Counter(self, caller)
        return self._counter
