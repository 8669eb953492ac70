"""Opens, renews and ends the sessions that commands can see, for this node and for its clients.

They are leases like those under which clients write, so the leader's `Sponsor` times them alike.
Each request is sent again whenever it may have been lost, until the log or the leader answers it.
"""

import asyncio
from collections.abc import Callable, Hashable
from functools import partial
from itertools import count
from typing import Any

from zabfast._client_sessions import MAX_SESSIONS, Lease, Roll
from zabfast._driver.scheduler import Scheduler
from zabfast._protocol.messages import ChangeRoll, Renew, Renewed, Request
from zabfast._summary import LogSummary
from zabfast.errors import NotCommitted, Stopped

_GATHER_SECONDS = 0.02  # renewals that come this close together share one question to a quorum
_FULL = f"no session was opened, as the cluster has its limit of {MAX_SESSIONS:,}"


class Leases:
    def __init__(
        self,
        scheduler: Scheduler,
        submit: Callable[[Request], None],
        applied: Callable[[], LogSummary],
    ) -> None:
        self._scheduler, self._submit, self._applied = scheduler, submit, applied
        self.next_number = partial(next, count(1))  # of a `Renew`
        self._opening: dict[asyncio.Future[int], Lease] = {}
        self._ending: dict[asyncio.Future[None], int] = {}
        self._gathered: dict[asyncio.Future[bool], int] = {}
        self._renewing: dict[int, dict[asyncio.Future[bool], int]] = {}
        self._stopped: Stopped | None = None

    def open(self, lease: Lease) -> asyncio.Future[int]:
        """Gives the session's id. A resend may open another too, which then expires unused."""
        future = self._enrol(self._opening, lease)
        self._send_opening(future, lease)
        return future

    def renew(self, session: int, token: int) -> asyncio.Future[bool]:
        """True says that no leader will end the session for its ttl, counted from this call."""
        if not self._gathered:
            self._scheduler.call_later(_GATHER_SECONDS, self._send_gathered)
        future = self._enrol(self._gathered, session)
        if not self._is_open(session, token):
            future.set_result(False)
        return future

    def end(self, session: int, token: int) -> asyncio.Future[None]:
        future = self._enrol(self._ending, session)
        if self._is_open(session, token):
            self._submit(ChangeRoll(Roll(ended=(session,))))
        else:
            future.set_result(None)
        return future

    def on_roll(self, zxid: int, roll: Roll) -> None:
        for future, lease in self._opening.items():
            if lease == roll.opened and not future.done():
                if self._is_open(zxid, lease.token):
                    future.set_result(zxid)
                else:
                    future.set_exception(NotCommitted(_FULL))
        self._answer_ended()

    def on_renewed(self, reply: Renewed) -> None:
        for future, session in self._renewing.pop(reply.number, {}).items():
            if not future.done():
                future.set_result(session not in reply.ended)

    def on_afresh(self) -> None:
        """The leader has changed, or a snapshot has taken the place of some entries."""
        self._answer_ended()
        for future, lease in self._opening.items():
            self._send_opening(future, lease)
        if self._ending:
            self._submit(ChangeRoll(Roll(ended=tuple(self._ending.values()))))
        for number, asked in list(self._renewing.items()):  # a lone voter answers at once
            self._submit(Renew(number, tuple(asked.values())))

    def stop(self, error: Stopped) -> None:
        self._stopped = error
        tables: list[dict[Any, Any]] = [self._opening, self._ending, self._gathered]
        for table in (*tables, *self._renewing.values()):
            for future in table:
                if not future.done():
                    future.set_exception(Stopped(*error.args))

    def _enrol(self, table: dict[asyncio.Future[Any], Any], value: Hashable) -> asyncio.Future[Any]:
        if self._stopped:
            raise Stopped(*self._stopped.args)
        future = asyncio.get_running_loop().create_future()
        table[future] = value
        future.add_done_callback(lambda _: table.pop(future, None))
        return future

    def _is_open(self, session: int, token: int) -> bool:
        lease = self._applied().clients.leases.get(session)
        return lease is not None and lease.token == token

    def _send_opening(self, future: asyncio.Future[int], lease: Lease) -> None:
        applied = self._applied()
        if future.done():
            return
        if applied.membership.format == 1:
            future.set_exception(NotCommitted("sessions need every member to be upgraded"))
        elif len(applied.clients.leases) >= MAX_SESSIONS:
            future.set_exception(NotCommitted(_FULL))
        else:
            self._submit(ChangeRoll(Roll(lease)))

    def _send_gathered(self) -> None:
        asked, self._gathered = self._gathered, {}
        self._renewing = {number: it for number, it in self._renewing.items() if it}
        if asked:
            number = self.next_number()
            self._renewing[number] = asked
            self._submit(Renew(number, tuple(asked.values())))

    def _answer_ended(self) -> None:
        for future, session in self._ending.items():
            if session not in self._applied().clients.leases and not future.done():
                future.set_result(None)
