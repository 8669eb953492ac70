"""A running client. It is to `Client` what `Replica` is to `Node`."""

import asyncio
import math
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from random import Random
from typing import Any

from msgspec.structs import replace

from zabfast._client_sessions import Lease
from zabfast._clients import messages as m
from zabfast._clients.route import DIAL_SECONDS, Route, Urgency
from zabfast._clients.session import Session
from zabfast._driver.barriers import Barriers
from zabfast._driver.scheduler import Scheduler
from zabfast._driver.waiting import Signal
from zabfast._native.callers.entries import as_entries
from zabfast._net.credentials import Credentials
from zabfast._net.dialler import Dialler
from zabfast._net.link import descriptors_of
from zabfast._protocol.messages import Barrier, Passed, Role
from zabfast._replicated.remote import codec_of
from zabfast._replicated.schema import Schema
from zabfast._tcp.sockets import Sockets
from zabfast.errors import NotCommitted, OutcomeUnknown, ProtocolError, Stopped
from zabfast.status import Status


@dataclass(frozen=True)
class Settings:
    addresses: Sequence[str]
    schema: Schema | None
    credentials: Credentials
    call_timeout: float
    session_ttl: float


Ask = Callable[[Callable[[int], m.Read | m.Standing]], Awaitable[Any]]


class RemoteLeases:
    """Has the client's member do what its `Leases` do for a node."""

    def __init__(self, ask: Ask) -> None:
        self._ask = ask

    def open(self, lease: Lease) -> Awaitable[int]:
        return self._ask(lambda number: m.OpenLease(number, lease))

    def renew(self, session: int, token: int) -> Awaitable[bool]:
        return self._ask(lambda number: m.RenewLease(number, session, token))

    def end(self, session: int, token: int) -> Awaitable[None]:
        return self._ask(lambda number: m.EndLease(number, session, token))


class Agent:
    def __init__(
        self, settings: Settings, scheduler: Scheduler, sockets: Sockets, random: Random
    ) -> None:
        self._settings, self.codec = settings, codec_of(settings.schema)
        self.stopped: Stopped | None = None
        self.seen = 0  # no read may be behind this zxid
        self._progress = Signal()
        self._questions: dict[int, tuple[m.Read | m.Standing, asyncio.Future[Any]]] = {}
        self._prompt = 0  # of those, how many a live member answers at once
        self._number = 0
        self._barrier: tuple[int, Barrier] | None = None  # with the number that it was sent under

        timeout = settings.call_timeout
        dialler = Dialler(settings.credentials, DIAL_SECONDS, sockets)
        self.route = route = Route(settings.addresses, dialler, scheduler, random, self)
        self.session = Session(
            route, scheduler, random, self.codec, settings.session_ttl, timeout, self._see
        )
        self._backlog = backlog = self.session.backlog
        self._barriers = Barriers(scheduler, timeout, lambda: self.seen, route.diagnose)
        self.propose, self.has_room = backlog.propose, backlog.has_room
        self.sync, self.leases = self._barriers.wait, RemoteLeases(self._ask)
        self.scheduler, self.random_id = scheduler, partial(random.getrandbits, 63)
        self.diagnose = route.diagnose

    def stop(self, reason: str) -> None:
        if self.stopped:
            return
        self.stopped = Stopped(reason)
        self.session.close()
        self.route.close()
        self._backlog.stop(self.stopped)
        self._barriers.stop(self.stopped)
        for _, answer in self._questions.values():
            if not answer.done():
                answer.set_exception(Stopped(reason))
        self._progress.notify()

    def check_running(self) -> None:
        if self.stopped:
            raise Stopped(*self.stopped.args)

    def disown(self, error: Stopped) -> None:
        """In a forked child: refuse every call, and touch nothing that the parent owns."""
        self.stopped = error
        self._backlog.disown(error)
        self._barriers.shut(error)
        self.route.disown()

    def descriptors(self) -> list[int]:
        return descriptors_of([self.route.link] if self.route.link else [])

    @property
    def is_idle(self) -> bool:
        is_waiting = self.session.is_waiting or self._questions or self._barrier
        return not is_waiting and not self.stopped and self.route.is_settled

    def next_number(self) -> int:
        self._number += 1
        return self._number

    def next_progress(self) -> Awaitable[None]:
        self.check_running()
        return self._progress.next()

    def status(self) -> Status:
        """Its member's, as of the last change of role, leader or members."""
        view, backlog = self.route.view, self._backlog.held
        known = (
            view.status if view else Status(0, Role.LOOKING, None, 0, 0, 0, 0, {}, {}, {}, 0, None)
        )
        status = replace(known, backlog=backlog, applied=max(known.applied, self.seen))
        if self.route.link:
            return status
        problem = str(self.stopped or self.route.diagnose())
        return replace(status, role=Role.LOOKING, leader=None, votes=False, problem=problem)

    def propose_many(self, entries: Iterable[Any], timeout: float | None) -> asyncio.Future[range]:
        """In a part of its own, so that replicas need not encode a result for each entry."""
        rows, view = as_entries(entries), self.route.view
        if len(rows) > m.MAX_CALLS_PER_PART:
            size = sum(map(len, rows)) if isinstance(rows, list) else rows.nbytes
            if len(rows) > (
                limit := m.bulk_limit(view.hosts if view else m.Hosts.REPLICATED, size)
            ):
                raise NotCommitted(f"{len(rows):,} entries is over a client's limit of {limit:,}")
        if not len(rows):
            return self._backlog.propose_many(rows, timeout)
        self._backlog.end_draft()
        return self._backlog.propose_apart(rows, timeout)

    async def read(self, call: bytes, stale: bool, timeout: float | None) -> Any:
        _check_size(call)
        seconds = self._settings.call_timeout if timeout is None else timeout
        if not seconds >= 0:
            raise ValueError(f"timeout must be a number of seconds, not {timeout}")
        try:
            async with asyncio.timeout(None if seconds == math.inf else seconds) as limit:
                return await self._ask(lambda number: m.Read(number, call, stale, self.seen))
        except TimeoutError:
            if not limit.expired():
                raise  # the query's own
            raise OutcomeUnknown(f"the read timed out; {self.route.diagnose()}") from None

    def wait(self, call: bytes, stale: bool, last: bytes | None) -> Awaitable[tuple[Any, object]]:
        _check_size(call)
        return self._ask(lambda number: m.Wait(number, call, stale, self.seen, last))

    async def fetch(self, after: int) -> bytes:
        """The next frames of data, back to back."""
        return await self._ask(lambda number: m.Fetch(number, after))  # type: ignore[no-any-return]

    async def _ask(self, make: Callable[[int], m.Read | m.Standing]) -> Any:
        self.check_running()
        question, answer = make(self.next_number()), asyncio.get_running_loop().create_future()
        self._questions[question.number] = question, answer
        is_prompt = not isinstance(question, m.Fetch | m.Wait)
        self._prompt += is_prompt
        self.route.send(question)
        try:
            return await answer
        finally:
            del self._questions[question.number]
            self._prompt -= is_prompt
            if answer.cancelled() and isinstance(question, m.Standing):
                self.route.send(m.Cancel(question.number))

    def _ask_barrier(self, barrier: Barrier) -> None:
        self._barrier = self.next_number(), barrier
        self.route.send(m.Sync(self._number))

    def _see(self, zxid: int) -> None:
        self.seen = max(self.seen, zxid)
        self._progress.notify()

    def _on_answer(self, reply: m.Answer) -> None:
        self._see(reply.zxid)
        self.route.note_progress()
        if self._barrier and self._barrier[0] == reply.number:
            (_, barrier), self._barrier = self._barrier, None
            self._barriers.on_reply(Passed(barrier.number, reply.zxid))
        elif (asked := self._questions.get(reply.number)) and not asked[1].done():
            results, failures = self.codec.decode(reply.data) if reply.data else ([None], {})
            if not failures:
                asked[1].set_result(results if type(asked[0]) is m.Wait else results[0])
            elif isinstance(failures[0], StopIteration):  # which no future can hold
                asked[1].set_exception(RuntimeError("the query raised StopIteration"))
            else:
                asked[1].set_exception(failures[0])

    # The route's `Traveller`

    def on_reply(self, reply: m.Reply) -> None:
        if type(reply) is m.Answer:
            self._on_answer(reply)
        else:
            self.session.on_reply(reply)

    def on_afresh(self, *, is_new_link: bool) -> None:
        self.session.on_afresh()
        if is_new_link:  # a member keeps the questions of a link through any change of leader
            self._barrier = None
            self._barriers.connect(self._ask_barrier if self.route.link else None)
            for question, _ in self._questions.values():
                is_read = isinstance(question, m.Read)
                self.route.send(replace(question, seen=self.seen) if is_read else question)

    def on_tick(self) -> Urgency:
        self.session.on_tick()
        self._barriers.forget_abandoned()
        self._progress.notify()  # expired calls make room too
        if self.session.is_waiting or self._prompt or self._barrier:
            return Urgency.CALLING
        return Urgency.WATCHING if self._questions else Urgency.IDLE

    def check(self, view: m.View) -> None:
        if (schema := self._settings.schema) and view.hosts is not m.Hosts.REPLICATED:
            raise ProtocolError(
                f"its cluster runs no Replicated machine, such as {schema.cls.__name__}"
            )


def _check_size(call: bytes) -> None:
    if len(call) > m.MAX_QUERY_BYTES:
        raise NotCommitted("a query's arguments are over the limit of 1 MiB")
