"""The replicated side of queues.

A taker places an order for some jobs, which waits its turn if there are none. So a put wakes one
taker, and an idle taker writes nothing. A job is always in exactly one queue or one order.

A taker may die while it waits. So an order that has waited must sign for its jobs before its taker
sees them, and until then nothing that befalls it counts against them.
"""

from collections import OrderedDict, deque
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from zabfast import Replicated, command, query
from zabfast.recipes._claims import NO_SESSION, Ticket

Stored = tuple[int, int, Any]  # a job's id, how often it has failed, and its item
DEAD = "/dead"  # ends the name of the queue for jobs that have failed too often
MAX_VISIBILITY = 365 * 86400


class QueueSize(NamedTuple):
    ready: int
    taken: int


@dataclass
class _Queue:
    ready: deque[Stored] = field(default_factory=deque)
    waiting: OrderedDict[Ticket, None] = field(default_factory=OrderedDict)
    taken: int = 0


@dataclass
class _Order:
    queue: str
    most: int
    visibility: float
    retries: int | None
    jobs: dict[int, Stored]  # those that are not yet settled. It has none while it waits.
    timer: int = 0
    is_signed: bool = False


class Queues(Replicated):
    recipe_queues: dict[str, _Queue] = {}
    recipe_orders: dict[int, dict[int, _Order]] = {}  # by session and number
    recipe_last_job: int = 0

    @command
    def recipe_put(self, name: str, items: list[Any]) -> None:
        first = self.recipe_last_job + 1
        self.recipe_last_job += len(items)
        self._recipe_queue(name).ready += [(id, 0, it) for id, it in enumerate(items, first)]
        self._recipe_serve(name)

    @command
    def recipe_take(
        self, name: str, number: int, most: int, visibility: float, retries: int | None, wait: bool
    ) -> list[Stored]:
        """Gives the order's jobs, or none if it must wait. A repeat gives the same."""
        if (session := super().session) is None:
            raise RuntimeError(NO_SESSION)
        if most < 1 or not 0 < visibility <= MAX_VISIBILITY:
            raise ValueError(f"cannot take {most} jobs for {visibility} s")
        if (orders := self.recipe_orders.get(session)) is None:
            super().on_session_end(Queues.recipe_fail_all)
            orders = self.recipe_orders[session] = {}
        if number not in orders:
            if not wait and not self.recipe_size(name).ready:
                return []
            orders[number] = _Order(name, most, visibility, retries, {})
            self._recipe_queue(name).waiting[session, number] = None
            self._recipe_serve(name)
        self.recipe_sign(number)
        return [*orders[number].jobs.values()]

    @command
    def recipe_sign(self, number: int) -> bool:
        """Gives whether the order has jobs, which from now on can fail."""
        order = self.recipe_orders.get(super().session or 0, {}).get(number)
        if order is None or not order.jobs:
            return False
        order.is_signed = True
        return True

    @command
    def recipe_ack(self, numbers: list[int], ids: list[int]) -> list[int]:
        """Each job comes with its order's number. Gives the places of those that are too late."""
        session, late = super().session or 0, []
        orders, changed = self.recipe_orders.get(session, {}), {}
        for place, (number, id) in enumerate(zip(numbers, ids, strict=False)):
            if (order := orders.get(number)) and order.jobs.pop(id, None):
                self.recipe_queues[order.queue].taken -= 1
                changed[number] = order
            else:
                late.append(place)
        for number, order in changed.items():
            if not order.jobs:
                self._recipe_close(session, number)
        for name in dict.fromkeys(order.queue for order in changed.values()):
            self._recipe_serve(name)
        return late

    @command
    def recipe_give_back(self, number: int, ids: list[int] | None, failed: bool) -> bool:
        """With no `ids`, the whole order is withdrawn. Gives whether any job went back."""
        return self._recipe_requeue(super().session or 0, number, ids, failed)

    @command
    def recipe_time_out(self, session: int, number: int) -> None:
        self._recipe_requeue(session, number, None, True)

    @command
    def recipe_fail_all(self) -> None:
        if (session := super().session) in self.recipe_orders:
            # Those that wait go first, or they would be given the jobs of the others.
            orders = self.recipe_orders[session]
            for number in sorted(orders, key=lambda each: (bool(orders[each].jobs), -each)):
                self._recipe_requeue(session, number, None, True)
            del self.recipe_orders[session]

    @query
    def recipe_delivery(self, session: int, number: int) -> list[Stored] | bool:
        """The order's jobs, which are none while it waits. True if there is no such order."""
        super().depends_on((session, number))
        order = self.recipe_orders.get(session, {}).get(number)
        return [*order.jobs.values()] if order else True

    @query
    def recipe_size(self, name: str) -> QueueSize:
        super().depends_on(name)
        queue = self.recipe_queues.get(name)
        return QueueSize(len(queue.ready), queue.taken) if queue else QueueSize(0, 0)

    def _recipe_queue(self, name: str) -> _Queue:
        return self.recipe_queues.get(name) or self.recipe_queues.setdefault(name, _Queue())

    def _recipe_serve(self, name: str) -> None:
        """Follows each change to a queue."""
        queue = self.recipe_queues[name]
        while queue.ready and queue.waiting:
            (session, number), _ = queue.waiting.popitem(last=False)
            order, take = self.recipe_orders[session][number], queue.ready.popleft
            jobs = [take() for _ in range(min(order.most, len(queue.ready)))]
            order.jobs = {job[0]: job for job in jobs}
            order.timer = super().after(order.visibility, Queues.recipe_time_out, session, number)
            queue.taken += len(jobs)
            super().notify((session, number))
        if not (queue.ready or queue.waiting or queue.taken):
            del self.recipe_queues[name]
        super().notify(name)

    def _recipe_requeue(
        self, session: int, number: int, ids: list[int] | None, failed: bool
    ) -> bool:
        if (order := self.recipe_orders.get(session, {}).get(number)) is None:
            return False
        queue = self.recipe_queues[order.queue]
        named = [*order.jobs] if ids is None else ids
        jobs = [order.jobs.pop(id) for id in named if id in order.jobs]
        queue.taken -= len(jobs)
        if not order.jobs:
            queue.waiting.pop((session, number), None)
            self._recipe_close(session, number)
        dead, failed = [], failed and order.is_signed
        for id, failures, item in reversed(jobs):  # to the front, since they are the oldest
            if failed and order.retries is not None and failures >= order.retries:
                dead.append((id, 0, item))
            else:
                queue.ready.appendleft((id, failures + failed, item))
        self._recipe_serve(order.queue)
        if dead:
            self._recipe_queue(order.queue + DEAD).ready += reversed(dead)
            self._recipe_serve(order.queue + DEAD)
        return bool(jobs)

    def _recipe_close(self, session: int, number: int) -> None:
        super().cancel(self.recipe_orders[session].pop(number).timer)
        super().notify((session, number))
