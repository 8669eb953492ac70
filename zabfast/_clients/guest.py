"""A member's side of one client. It holds nothing that the client could not send again."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from zabfast._client_sessions import Result, Roll
from zabfast._clients import messages as m
from zabfast._clients.lookups import Lookups
from zabfast._driver.machines import applies_batches
from zabfast._driver.replica import Replica
from zabfast._native.wire.frame import Frame
from zabfast._native.wire.parts import Part, parts_of
from zabfast._net.link import Link
from zabfast._protocol.messages import ChangeRoll
from zabfast.errors import ProtocolError
from zabfast.machine import StateMachine

WINDOW_BYTES = 4 << 20  # of one client's unanswered frames
_FRAME_OVERHEAD = 1024
_ENTRY_OVERHEAD = 256  # so that tiny entries cannot queue up seconds of work
_CLOGGED_BYTES = 1 << 20  # with this much unread, no more requests are taken
_UNREAD_BYTES = 128 << 20
_STEPS_PER_TURN = 4


class Tables:
    """What a member's guests share. `attend` has a guest work, now or in its turn."""

    def __init__(
        self,
        replica: Replica,
        hosts: m.Hosts,
        attend: Callable[["Guest"], None],
        why_not_open: Callable[[], str | None],
    ) -> None:
        self.hosts, self.attend, self.why_not_open = hosts, attend, why_not_open
        self.sessions: dict[int, Guest] = {}
        self.openings: dict[int, Guest] = {}  # by token
        self.keepalives: dict[Guest, tuple[int, int]] = {}  # session and number
        self.clogged: dict[Guest, None] = {}
        self.stalled: dict[Guest, None] = {}
        self.held, self.most_held = 0, replica.config.backlog_bytes
        self.lacks_room = replica.lacks_room  # as the clients were last told

    def wake_stalled(self) -> None:
        stalled, self.stalled = self.stalled, {}
        for guest in stalled:
            guest.wake()


class Guest:
    """Past any limit its link is simply not read, so the client waits, and no other does."""

    def __init__(
        self, replica: Replica, machine: StateMachine | None, tables: Tables, link: Link
    ) -> None:
        self.link, self._replica, self._tables = link, replica, tables
        is_cheap = machine is None or applies_batches(machine)
        self._entry_cost = 1 if is_cheap else _ENTRY_OVERHEAD
        self._lookups = Lookups(replica, machine, self.wake)
        self._session = 0
        self._opening: int | None = None  # the token
        self._resuming: m.Resume | None = None  # until this member has applied its opening
        self._costs: dict[int, int] = {}  # of its unanswered frames, by number
        self._held = 0
        self._paused = self.queued = False
        self._event: asyncio.Future[None] | None = None
        self._fault: ProtocolError | None = None

    @property
    def unread(self) -> int:
        return 0 if self.link.closed else self.link.transport.get_write_buffer_size()

    async def run(self) -> None:
        link, tables = self.link, self._tables
        try:
            link.attach(partial(tables.attend, self), self._stir)
            while not link.closed:
                if self in tables.clogged:
                    with suppress(ConnectionError):
                        await link.drain()
                    del tables.clogged[self]
                    self.wake()
                else:
                    self._event = asyncio.Future()
                    await self._event
        finally:
            link.close("done")
            self._lookups.close()
            self._forget_requests()
            self._use_session(0)
            for table in (tables.keepalives, tables.clogged, tables.stalled):
                table.pop(self, None)
        if self._fault:
            raise self._fault

    def send(self, message: m.Reply) -> None:
        self._write(m.encode(message))

    def dismiss(self, reason: str) -> None:
        self._fault = self._fault or ProtocolError(reason)
        self.link.write(m.encode(m.Goodbye(reason)))
        self.link.close(reason, flush=not self.unread)

    def _write(self, packet: bytes) -> None:
        self.link.write(packet)
        if (unread := self.unread) > _UNREAD_BYTES:
            self.dismiss("it does not read its replies")
        elif unread > _CLOGGED_BYTES:
            self._tables.clogged[self] = None
            self._stir()

    def _stir(self) -> None:
        if self._event and not self._event.done():
            self._event.set_result(None)

    # Taking requests

    def wake(self) -> None:
        """Never at once, since a frame may be half applied."""
        self._replica.scheduler.call_soon(self._tables.attend, self)

    def wait_in_queue(self) -> None:
        self.queued = True
        self._pause()

    def work(self) -> bool:
        """Take a few steps. Gives whether there may be more that it can take."""
        link, lookups = self.link, self._lookups
        try:
            for _ in range(_STEPS_PER_TURN):
                if link.closed or self in self._tables.clogged:
                    self._pause()
                    return False
                if lookups.ready:
                    self.send(lookups.answer_next())
                elif self._must_wait():
                    self._tables.stalled[self] = None
                    self._pause()
                    return False
                elif (packet := link.channel.take()) is None:
                    if self._paused:
                        self._paused = False
                        link.transport.resume_reading()
                    return False
                elif isinstance(packet, bytes):
                    self._on_request(m.decode_request(packet))
                else:
                    self._on_frame(packet)
        except ProtocolError as error:
            self.dismiss(str(error))
        except Exception as error:  # such as MemoryError. The other guests must get their turns.
            self.dismiss(f"serving it raised {error!r}")
        return True

    def _pause(self) -> None:
        if not self._paused and not self.link.closed:
            self._paused = True
            self.link.transport.pause_reading()

    def _must_wait(self) -> bool:
        if self._resuming:
            if self._replica.applied < self._resuming.session:
                return True
            self._resume(self._resuming)
        # A client with nothing under way may always send, so a busy one cannot shut it out.
        is_full = self._tables.held >= self._tables.most_held
        return self._held >= (1 if is_full else WINDOW_BYTES) or self._lookups.is_full

    def _on_frame(self, frame: Frame) -> None:
        part = self._only_part(frame)
        last = self._replica.client_sessions.sequences.get(self._session)
        if part.session != self._session or last is None or part.sequence <= last:
            return  # it has been told, or will be when it resumes
        if self._replica.is_serving and not self._tables.lacks_room:
            cost = frame.size + frame.count * self._entry_cost + _FRAME_OVERHEAD
            self._costs[part.sequence] = self._costs.get(part.sequence, 0) + cost
            self._hold(cost)
            self._replica.submit(frame)

    def _only_part(self, frame: Frame) -> Part:
        parts = parts_of(frame)
        if len(parts) != 1:
            raise ProtocolError("a client's frame must have one part")
        [part] = parts
        if part.count > 1:
            size = frame.data_bytes
            if part.bulk:
                fits = part.count <= m.bulk_limit(self._tables.hosts, size)
            else:
                fits = part.count <= m.MAX_CALLS_PER_PART and size <= m.MAX_SHARED_PART_BYTES
            if not fits:
                raise ProtocolError(f"a frame of {part.count:,} entries is over the limit")
        return part

    def _on_request(self, request: m.Request) -> None:
        if isinstance(request, m.Lookup):
            self._lookups.take(request)
        elif type(request) is m.KeepAlive and self._session:
            self._tables.keepalives[self] = self._session, request.number
        elif type(request) is m.Ping:
            self.send(m.Pong())
        elif type(request) is m.Cancel:
            self._lookups.cancel(request.number)
        elif type(request) is m.Resume:
            self._resuming = request
        elif type(request) is m.Open:
            self._open(request)
        elif type(request) is m.Close and self._session:
            self._replica.submit(ChangeRoll(Roll(ended=(self._session,))))
            self._use_session(0)

    # Its session

    def _open(self, request: m.Open) -> None:
        token, tables = request.lease.token, self._tables
        lease = self._replica.client_sessions.leases.get(self._session)
        if lease and lease.token == token:
            self.send(m.Opened(token, self._session))
        elif self._opening is not None or token in tables.openings or not self._replica.is_serving:
            pass  # one at a time
        elif reason := tables.why_not_open():
            self.send(m.NotOpened(token, reason))
        else:
            self._opening, tables.openings[token] = token, self
            roll = Roll(request.lease, (self._session,) if self._session else ())
            self._use_session(0)
            self._replica.submit(ChangeRoll(roll))

    def _resume(self, request: m.Resume) -> None:
        sessions, session, self._resuming = self._replica.client_sessions, request.session, None
        lease = sessions.leases.get(session)
        if not lease or lease.token != request.token:
            self.send(m.Ended(session))
            return
        self._use_session(session)
        results = [it for it in sessions.results_of(session) if it.sequence > request.confirmed]
        lost = results[0].sequence - 1 if results else sessions.sequences[session]
        if lost > request.confirmed:
            self.send(m.Lost(lost, self._replica.applied))
        self._write(b"".join(map(m.encode, results)) or m.encode(m.Pong()))

    def _use_session(self, session: int) -> None:
        sessions = self._tables.sessions
        if session == self._session:
            return
        if earlier := sessions.get(session):
            earlier._use_session(0)
            earlier.link.close("its client has connected again")
        sessions.pop(self._session, None)
        self._session = session
        self._release_all()
        if session:
            sessions[session] = self

    def on_opened(self, session: int | None) -> None:
        assert self._opening is not None
        token, self._opening = self._opening, None
        del self._tables.openings[token]
        if session:
            self._use_session(session)
            self.send(m.Opened(token, session))
        else:
            self.send(m.NotOpened(token, self._tables.why_not_open() or ""))

    def on_ended(self) -> None:
        self.send(m.Ended(self._session))
        self._use_session(0)

    def on_result(self, result: Result) -> None:
        self.send(result)
        self._hold(-self._costs.pop(result.sequence, 0))
        if self in self._tables.stalled:
            del self._tables.stalled[self]
            self.wake()

    def on_view(self, view: bytes, *, afresh: bool) -> None:
        if afresh:
            self._forget_requests()
        self._write(view)

    def _forget_requests(self) -> None:
        self._release_all()
        if self._opening is not None:
            del self._tables.openings[self._opening]
            self._opening = None

    def _release_all(self) -> None:
        self._costs.clear()
        self._hold(-self._held)

    def _hold(self, cost: int) -> None:
        self._held += cost
        self._tables.held += cost
