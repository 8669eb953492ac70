"""A client's one link to the cluster. It moves to another member when that would serve better."""

import asyncio
import enum
import logging
from collections.abc import Sequence
from functools import partial
from random import Random
from typing import Protocol

from zabfast._clients import messages as m
from zabfast._driver.scheduler import Scheduler
from zabfast._log import log
from zabfast._net.dialler import Dialler
from zabfast._net.handshake import client_hello, quote
from zabfast._net.link import Link
from zabfast._tcp.errors import describe
from zabfast.errors import ProtocolError

TICK_SECONDS = 0.25
DIAL_SECONDS = 2.0
_FIRST_RETRY_SECONDS = 0.01
_LAST_RETRY_SECONDS = 1.0
_LAST_MOVE_SECONDS = 30.0  # between tries at a leader that only other members can reach
_MAX_PATIENCE = 32


class Urgency(enum.IntEnum):
    """What a tick of silence weighs. The member is pinged at `_PING`."""

    IDLE = 1
    WATCHING = 8
    CALLING = 40


_PING = 2 * Urgency.CALLING


class _Rank(enum.IntEnum):
    UNLINKED = 0
    WITHOUT_QUORUM = 1
    FOLLOWER = 2
    LEADER = 3


class Traveller(Protocol):
    def on_reply(self, reply: m.Reply) -> None: ...
    def on_afresh(self, *, is_new_link: bool) -> None:
        """The link or the leader has changed, so whatever is unanswered must be sent again."""

    def on_tick(self) -> Urgency: ...
    def check(self, view: m.View) -> None:
        """Raises `ProtocolError` if that member is of no use to this client."""


class Route:
    def __init__(
        self,
        addresses: Sequence[str],
        dialler: Dialler,
        scheduler: Scheduler,
        random: Random,
        traveller: Traveller,
    ) -> None:
        self._dialler, self._scheduler = dialler, scheduler
        self._random, self._traveller = random, traveller
        self._given = random.sample(list(addresses), len(addresses))
        self._problems: dict[str, Exception] = {}  # the address that failed last comes last
        self._address = ""
        self._cluster = 0
        self._slices: list[bytes] = []
        self._patience = 1  # it doubles while silences recur, as on a path that is merely slow
        self._pinged = self._wants_leader = self._is_trying = False
        self._has_served = False  # the latest link has brought an answer
        self._stirred = asyncio.Event()
        self._task: asyncio.Task[None] | None = None
        self._ticker: asyncio.Handle | None = None
        self.link: Link | None = None
        self.view: m.View | None = None  # the latest, even if its link has closed

    async def open(self) -> None:
        """Try each address once. Members that are down are no error, but a refusal is."""
        await self._try(self._given)
        refusals = {at: it for at, it in self._problems.items() if isinstance(it, _Refusal)}
        if refusals and not self.link:
            raise ProtocolError("; ".join(f"{at}: {error}" for at, error in refusals.items()))
        self._task = asyncio.create_task(self._roam())
        self._ticker = self._scheduler.call_later(TICK_SECONDS, self._tick)

    def close(self) -> None:
        for each in (self._task, self._ticker):
            if each:
                each.cancel()
        if link := self._let_go():
            link.close("the client is closed", flush=True)

    def disown(self) -> None:
        self._task = None

    async def wait_closed(self) -> None:
        if self._task:
            await asyncio.wait([self._task])

    @property
    def is_serving(self) -> bool:
        return self._rank() > _Rank.WITHOUT_QUORUM

    @property
    def is_settled(self) -> bool:
        """Its member serves, no move is under way, and nothing is half read or unsent."""
        if not (self.link and self.is_serving) or self._slices or self._pinged:
            return False
        return not self._is_trying and not self.link.transport.get_write_buffer_size()

    def send(self, request: m.Request) -> None:
        if self.link:
            self.link.write(m.encode(request))

    def note_progress(self) -> None:
        self._patience, self._has_served = 1, True

    def want_leader(self) -> None:
        """Only a client that writes follows the leader, so an election moves no idle crowd."""
        if not self._wants_leader:
            self._wants_leader = True
            self._stirred.set()

    def diagnose(self) -> str:
        if not (self.link and self.view):
            causes = (f"{at}: {describe(error)}" for at, error in self._problems.items())
            return f"no member can be reached ({'; '.join(causes) or 'still connecting'})"
        status = self.view.status
        if status.leader is None:
            return f"node {status.id} has no quorum: {status.problem}"
        if self.view.lacks_room:
            return f"the cluster's volumes are full; node {status.id} says: {status.problem}"
        return f"node {status.leader} leads and has a quorum, but the cluster is slow or overloaded"

    # Choosing a member

    def _rank(self) -> _Rank:
        return _rank_of(self.view) if self.link and self.view else _Rank.UNLINKED

    def _candidates(self) -> list[str]:
        rank, status = self._rank(), self.view and self.view.status
        members = status.voters | status.observers if status else {}
        if rank is _Rank.LEADER or (rank is _Rank.FOLLOWER and not self._wants_leader):
            return []
        if rank is _Rank.FOLLOWER:
            return [at for id, at in members.items() if status and id == status.leader and at]
        known = [at for at in dict.fromkeys([*self._given, *members.values()]) if at]
        order = {at: place for place, at in enumerate(self._problems, 1)}
        return sorted(known, key=lambda at: order.get(at, 0))

    async def _roam(self) -> None:
        delay, before = 0.0, self._rank()
        while True:
            self._stirred.clear()
            if (rank := self._rank()) is not before:
                # An election is usually over within milliseconds, so it is not worth a move.
                delay = TICK_SECONDS if rank is _Rank.WITHOUT_QUORUM else 0
            elif rank is _Rank.UNLINKED and self._has_served:
                delay, self._has_served = 0, False  # a link has come and gone unseen
            before = rank
            if not self._candidates():
                await self._stirred.wait()
                continue
            if delay:
                timer = self._scheduler.call_later(
                    delay * self._random.uniform(0.5, 1), self._stirred.set
                )
                await self._stirred.wait()
                timer.cancel()
            if self._rank() is rank:
                most = _LAST_MOVE_SECONDS if rank is _Rank.FOLLOWER else _LAST_RETRY_SECONDS
                delay = min(max(2 * delay, _FIRST_RETRY_SECONDS), most)
                self._is_trying = True
                await self._try(self._candidates())
                self._is_trying = False
                if self._rank() is not rank:
                    await self._pause()

    async def _pause(self) -> None:
        """So that a member that takes us and drops us at once is not dialled in a tight loop."""
        over = asyncio.Event()
        self._scheduler.call_later(_FIRST_RETRY_SECONDS, over.set)
        await over.wait()

    async def _try(self, addresses: Sequence[str]) -> None:
        """Move to the first member that is better than the present one."""
        rank = self._rank()
        for address in addresses:
            try:
                link, view = await self._dial(address)
            except (OSError, ProtocolError) as error:
                self._note(address, error)
            else:
                self._problems.pop(address, None)
                if _rank_of(view) > self._rank():
                    self._adopt(address, link, view)
                else:
                    link.close("not needed", flush=True)
            if self.is_serving and self._rank() is not rank:
                return

    async def _dial(self, address: str) -> tuple[Link, m.View]:
        try:
            link, _ = await self._dialler.dial(address, client_hello)
        except ProtocolError as error:
            raise _Refusal(str(error)) from None
        try:
            async with asyncio.timeout(DIAL_SECONDS):
                view = _decode(await link.receive())
            if not isinstance(view, m.View):
                raise ProtocolError(
                    quote(view.reason) if isinstance(view, m.Goodbye) else "no view"
                )
            self._check(view)
        except BaseException:
            link.close("refused")
            raise
        return link, view

    def _check(self, view: m.View) -> None:
        if view.cluster and self._cluster not in (0, view.cluster):
            raise _Refusal("it belongs to another cluster than the one that this client has used")
        try:
            self._traveller.check(view)
        except ProtocolError as error:
            raise _Refusal(str(error)) from None

    def _note(self, address: str, error: Exception) -> None:
        earlier = self._problems.pop(address, None)
        self._problems[address] = error
        if str(earlier) != str(error):
            level = logging.WARNING if isinstance(error, ProtocolError) else logging.INFO
            log.log(level, "a client has no link to %s: %s", address, describe(error))

    # The link

    def _adopt(self, address: str, link: Link, view: m.View) -> None:
        if old := self._let_go():
            old.close("moved", flush=True)
        self.link, self._address, self._slices = link, address, []
        self._pinged = self._has_served = False
        self._on_view(view)
        self._traveller.on_afresh(is_new_link=True)
        if link.closed:
            self._on_close(link)
        else:
            link.attach(self.read_on, partial(self._on_close, link))

    def _let_go(self) -> Link | None:
        link, self.link = self.link, None
        return link

    def _on_close(self, link: Link) -> None:
        if link is self.link:
            self.link = None
            self._note(self._address, ConnectionError(link.closed))
            self._stirred.set()
            self._traveller.on_afresh(is_new_link=True)

    def read_on(self, first: m.Reply | None = None) -> None:
        """Handle what has arrived, after a reply that has been taken from the link already."""
        link, self._pinged = self.link, False
        if not link:
            return
        try:
            if first:
                self._on_reply(first)
            while link is self.link and (packet := link.channel.take()) is not None:
                self._on_reply(_decode(packet))
        except ProtocolError as error:
            link.close(str(error))

    def _on_reply(self, reply: m.Reply) -> None:
        if type(reply) is m.Slice:
            self._slices.append(reply.data)
            if reply.is_last:
                whole, self._slices = b"".join(self._slices), []
                self._on_reply(_decode(whole))
        elif type(reply) is m.View:
            self._check(reply)
            self._on_view(reply)
            if reply.afresh:
                self._traveller.on_afresh(is_new_link=False)
        elif type(reply) is m.Goodbye:
            raise ProtocolError(f"it hung up: {quote(reply.reason)}")
        else:
            self._traveller.on_reply(reply)

    def _on_view(self, view: m.View) -> None:
        if view.status.leader is not None:  # until then, its founding may yet start over
            self._cluster = view.cluster
        if self.view and view.status.epoch != self.view.status.epoch:
            self._wants_leader = False
        self.view = view
        self._stirred.set()

    def _tick(self) -> None:
        """Silence is counted in ticks, so a stall of our own never condemns a member."""
        self._ticker = self._scheduler.call_later(TICK_SECONDS, self._tick)
        urgency = self._traveller.on_tick()
        if not (self.link and self.view):
            return
        self.link.silent_ticks += urgency
        seconds = max(self.view.timeout, 2 * TICK_SECONDS) * self._patience
        if self.link.silent_ticks >= _PING + seconds / TICK_SECONDS * Urgency.CALLING:
            self._patience = min(2 * self._patience, _MAX_PATIENCE)
            self.link.close("it fell silent")
        elif self.link.silent_ticks >= _PING and not self._pinged:
            self._pinged = True
            self.send(m.Ping())


class _Refusal(ProtocolError):
    """Trying again will not help."""


def _rank_of(view: m.View) -> _Rank:
    if view.status.leader is None:
        return _Rank.WITHOUT_QUORUM
    return _Rank.LEADER if view.status.leader == view.status.id else _Rank.FOLLOWER


def _decode(packet: object) -> m.Reply:
    if not isinstance(packet, bytes):
        raise ProtocolError("it sent a frame")
    return m.decode_reply(packet)
