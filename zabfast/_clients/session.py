"""A client's writes, and the session under which they are numbered.

The session's lease runs from when the client sent the last keepalive that a quorum confirmed. No
leader ends the session before that lease is over.
"""

import math
from collections.abc import Callable
from random import Random

from zabfast._client_sessions import Lease, Result
from zabfast._clients import messages as m
from zabfast._clients.route import Route
from zabfast._driver.backlog import Backlog
from zabfast._driver.scheduler import Scheduler
from zabfast._native.wire.frame import CLIENT_ORIGIN, Frame
from zabfast._native.wire.parts import enclose
from zabfast._replicated.remote import Codec
from zabfast.errors import ResultLost

BACKLOG_BYTES = 64 << 20
_LOST = "the write committed, but the cluster no longer has its result"
_SAFE_SHARE = 0.9  # of the lease, within which a frame is trusted to arrive before it is over


class Session:
    """`on_progress` is given a zxid that the client has seen, whenever calls have been answered."""

    def __init__(
        self,
        route: Route,
        scheduler: Scheduler,
        random: Random,
        codec: Codec,
        ttl: float,
        timeout: float,
        on_progress: Callable[[int], None],
    ) -> None:
        self._route, self._clock, self._random = route, scheduler.time, random
        self._codec, self._ttl, self._on_progress = codec, ttl, on_progress
        self.backlog = Backlog(
            scheduler, CLIENT_ORIGIN, BACKLOG_BYTES, timeout, self._open, route.diagnose
        )
        self.backlog.most_calls = m.MAX_CALLS_PER_PART
        self.all: set[int] = set()  # that this client has had
        self.renewed = -math.inf  # when the lease began
        self._lease: Lease | None = None
        self._sent = self._answered = 0  # the highest numbers
        self._keepalive = 0
        self._asked: float | None = None  # when the opening or the keepalive was first sent

    @property
    def is_waiting(self) -> bool:
        return bool(self.backlog.held) or self._asked is not None

    def close(self) -> None:
        if self.backlog.session:
            self._route.send(m.Close())

    def on_afresh(self) -> None:
        if self.backlog.session and self._lease:
            self._route.send(m.Resume(self.backlog.session, self._lease.token, self._answered))
            if self._asked is not None:
                self._route.send(m.KeepAlive(self._keepalive))
        self.backlog.connect(self._submit if self._may_write() else None)

    def on_tick(self) -> None:
        now = self._clock()
        if self.backlog.session and self._asked is None and now - self.renewed > self._ttl / 3:
            self._keepalive, self._asked = self._keepalive + 1, now
            self._route.send(m.KeepAlive(self._keepalive))

    def on_reply(self, reply: m.Reply) -> None:
        session, token = self.backlog.session, self._lease and self._lease.token
        match reply:
            case Result() if session and self._answered + 1 == reply.sequence <= self._sent:
                self._on_result(reply)
            case m.Lost() if session and self._answered < reply.sequence <= self._sent:
                self._lose(reply.sequence, reply.zxid)
            case m.Alive() if session and reply.number == self._keepalive:
                self._renew()
            case m.Opened() if not session and reply.token == token:
                self._renew()
                self.all.add(reply.session)
                self._on_progress(reply.session)
                self.backlog.use_session(reply.session)
            case m.NotOpened() if not session and reply.token == token:
                self._forget()
                self.backlog.refuse(f"the write was never sent; {reply.reason}")
                self._on_progress(0)
            case m.Ended() if reply.session == session:
                self._forget()
                reason = "the write may have committed; this client's session has expired"
                self.backlog.lose_session(reason)
                self.backlog.use_session(None)
                self._on_progress(0)

    def lend(self) -> tuple[int, int, float]:
        """For a caller that numbers frames itself: the session, its last number, and until when."""
        may_write = self.backlog.session and self._may_write()
        until = self.renewed + _SAFE_SHARE * self._ttl if may_write else -math.inf
        return self.backlog.session or 0, self._answered, until

    def take_back(self, answered: int, seen: int, is_next_sent: bool) -> None:
        self._answered, self._sent = answered, answered + is_next_sent
        self.backlog.continue_after(answered)
        self._on_progress(seen)

    def _may_write(self) -> bool:
        view = self._route.view
        return self._route.is_serving and not (view and view.lacks_room)

    def _open(self) -> None:
        if self._lease is None:
            self._lease = Lease(self._random.getrandbits(63), round(self._ttl * 1000))
            self._asked = self._clock()
        self._route.send(m.Open(self._lease))

    def _renew(self) -> None:
        if self._asked is not None:
            self.renewed, self._asked = self._asked, None
        self._route.note_progress()

    def _forget(self) -> None:
        self._lease, self._asked, self._sent, self._answered = None, None, 0, 0

    def _submit(self, frame: Frame) -> None:
        backlog, link = self.backlog, self._route.link
        if frame.session != backlog.session or not link:
            return
        if self._sent == self._answered > 0 and self._may_have_lapsed():
            # Nothing is in doubt yet, and a new session keeps it so.
            self._forget()
            backlog.use_session(None)
            return
        self._sent = max(self._sent, frame.sequence)
        self._route.want_leader()
        bulk = frame.count > 1 and len(backlog.calls_numbered(frame.sequence)) == 1
        link.write(enclose(frame, self._answered, bulk).wire)

    def _may_have_lapsed(self) -> bool:
        return self._clock() - self.renewed > _SAFE_SHARE * self._ttl

    def _on_result(self, result: Result) -> None:
        if result.data is None:
            self._lose(result.sequence, result.last)
            return
        calls, view = self.backlog.calls_numbered(result.sequence), self._route.view
        if result.data:
            calls.answer_to(result.last, *self._codec.decode(result.data))
        else:
            is_log = view and view.hosts is m.Hosts.LOG
            calls.answer_to(result.last, None, None, zxids=bool(is_log))
        self._answered = result.sequence
        self._route.note_progress()
        self._on_progress(result.last)
        self.backlog.release()

    def _lose(self, sequence: int, zxid: int) -> None:
        self._on_progress(zxid)
        for number in range(self._answered + 1, sequence + 1):
            self._answered = number
            self.backlog.calls_numbered(number).expire(math.inf, ResultLost, _LOST)
            self.backlog.release()  # the last may begin a new session, and so new numbers
