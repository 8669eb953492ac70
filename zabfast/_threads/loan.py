"""An idle client's link, lent to a lone caller, so that its calls need no other thread.

The loop stands still meanwhile. The caller handles only the plain case: one request, and promptly
its answer. In any other it gives the link back, and the loop makes the same call in the usual way.
A write then gets the number that it already had, so it is a resend, and applies once.
"""

import select
import socket
import time
from _thread import allocate_lock
from contextlib import suppress
from functools import partial
from typing import Any, Self

from zabfast._client_sessions import Result
from zabfast._clients import messages as m
from zabfast._clients.agent import Agent
from zabfast._clients.route import TICK_SECONDS
from zabfast._native.cpython_internals.futures import Reply
from zabfast._native.wire.draft import Draft
from zabfast._native.wire.frame import CLIENT_ORIGIN, DATA
from zabfast._native.wire.parts import enclose
from zabfast._net.link import Link
from zabfast._threads.callers import Callers
from zabfast._threads.writes import pass_on
from zabfast.errors import ProtocolError

DECLINED: Any = object()
"""Nothing that matters was sent, so make the call in the usual way."""

PROMPT_SECONDS = 0.05
_MAX_BYTES = 1 << 14  # which a socket takes at once
_RETURN_SECONDS = 1.0  # a signal handler that calls the client would hold the link for ever


class Loan:
    def __init__(self, agent: Agent, link: Link, callers: Callers) -> None:
        self._agent, self._link, self._callers = agent, link, callers
        self._socket: socket.socket = link.transport.get_extra_info("socket").dup()
        self._poll = select.poll()
        self._poll.register(self._socket, select.POLLIN)
        self._session, answered, self._lease_ends = agent.session.lend()
        self._is_log = bool(agent.route.view and agent.route.view.hosts is m.Hosts.LOG)
        self._in_use, self._bell = allocate_lock(), allocate_lock()
        self._bell.acquire()
        self._is_over = False
        # Ctrl-C can come between any two steps, so each of these changes in one.
        self._progress = answered, agent.seen
        self._writes: list[tuple[int, bytes, float | None, Reply[Any]]] = []  # at most one
        self._is_whole = True  # no packet is half sent, or read and not yet acted on
        self._unexpected: m.Reply | None = None

    @classmethod
    def of(cls, agent: Agent, callers: Callers) -> Self | None:
        if agent.is_idle and agent.route.link:
            with suppress(OSError):  # out of descriptors
                return cls(agent, agent.route.link, callers)
        return None

    # On the loop's thread

    def wait_for_return(self) -> None:
        """No longer than a tick, since keepalives must go on."""
        self._bell.acquire(timeout=TICK_SECONDS)
        self._is_over = True
        returned = self._in_use.acquire(timeout=_RETURN_SECONDS)
        if returned:
            self._in_use.release()
            self._socket.close()
        self._catch_up()
        if returned and self._is_whole:
            self._agent.route.read_on(self._unexpected)
        else:
            self._link.close("a call was interrupted")

    def _catch_up(self) -> None:
        write = _pop(self._writes)
        answered, seen = self._progress
        is_open = write is not None and write[0] > answered
        self._agent.session.take_back(answered, seen, is_open)
        if write and is_open:
            _, data, timeout, reply = write
            source = self._agent.session.backlog.propose_apart([data], timeout, single=True)
            source.add_done_callback(partial(pass_on, reply))

    # On any other

    def recall(self) -> None:
        self._is_over = True
        with suppress(RuntimeError):  # it has rung already
            self._bell.release()

    def write(self, data: bytes, timeout: float | None) -> Any:
        if len(data) > _MAX_BYTES or time.monotonic() > self._lease_ends or self._in_use.locked():
            return DECLINED
        reply: Reply[Any] = Reply(self._callers)
        with self._in_use:
            answered, _ = self._progress
            sequence = answered + 1
            frame = Draft().extend((data,)).seal(DATA, CLIENT_ORIGIN, self._session, sequence)
            if not self._is_usable():
                return DECLINED
            self._writes.append((sequence, data, timeout, reply))
            if self._is_over and _pop(self._writes):  # the loop may have looked already
                return DECLINED
            result = self._exchange(enclose(frame, answered, False).wire, (Result, sequence))
            if result:
                self._progress = sequence, max(self._progress[1], result.last)
                _pop(self._writes)
                self._is_whole = True
        if not result:
            return reply.result()
        return self._outcome(result.data, result.last if self._is_log else None)

    def read(self, call: bytes, stale: bool) -> Any:
        if len(call) > _MAX_BYTES or self._in_use.locked():
            return DECLINED
        with self._in_use:
            if not self._is_usable():
                return DECLINED
            (answered, seen), number = self._progress, self._agent.next_number()
            answer = self._exchange(m.encode(m.Read(number, call, stale, seen)), (m.Answer, number))
            if not answer:
                return DECLINED
            self._progress = answered, max(seen, answer.zxid)
            self._is_whole = True
        return self._outcome(answer.data, None)

    def _is_usable(self) -> bool:
        """Not if Ctrl-C has left a call half done."""
        return self._is_whole and not self._is_over and not self._writes

    def _exchange(self, request: bytes | bytearray, expected: tuple[type, int]) -> Any:
        """Gives the answer of that kind and number, for the caller to record, or ends the loan."""
        channel, answer = self._link.channel, None
        try:
            self._is_whole = False
            channel.write(request)
            while (packet := channel.take()) is None:
                if not self._poll.poll(PROMPT_SECONDS * 1000):
                    self._is_whole = True
                    return None
                if not (count := self._socket.recv_into(channel.space())):
                    return None
                channel.filled(count)
            if isinstance(packet, bytes):
                reply = m.decode_reply(packet)
                self._link.silent_ticks = 0
                if _is_answer(reply, expected):
                    answer = reply
                else:
                    self._unexpected, self._is_whole = reply, True
        except ProtocolError:
            pass
        except OSError as error:
            if error.errno is None:
                raise  # a signal handler's, such as a TimeoutError
        finally:
            if answer is None:
                self.recall()
        return answer

    def _outcome(self, data: bytes, default: object) -> Any:
        if not data:
            return default
        [result], failures = self._agent.codec.decode(data)
        if failures:
            raise failures[0]
        return result


def _is_answer(reply: m.Reply, expected: tuple[type, int]) -> bool:
    if type(reply) is Result:
        return expected == (Result, reply.sequence) and reply.data is not None
    return type(reply) is m.Answer and expected == (m.Answer, reply.number)


def _pop(items: list[Any]) -> Any:
    """Of two threads, one gets the item."""
    try:
        return items.pop()
    except IndexError:
        return None
