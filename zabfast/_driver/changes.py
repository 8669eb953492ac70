"""This node's requests to change the membership or the leader, one at a time."""

import asyncio
from collections.abc import Callable

from zabfast._protocol.messages import Action, Change, Changed
from zabfast.errors import NotCommitted, OutcomeUnknown, Stopped


class Changes:
    def __init__(self) -> None:
        self._submit: Callable[[Change], None] | None = None
        self._turn = asyncio.Lock()
        self._number = 0
        self._pending: tuple[Change, asyncio.Future[Changed]] | None = None
        self._stopped: Stopped | None = None

    async def request(self, action: Action, id: int, address: str) -> int:
        """Returns a zxid at which the change holds."""
        async with self._turn:
            if self._stopped is not None:
                raise NotCommitted(f"the request was never sent; {self._stopped}")
            self._number += 1
            answer: asyncio.Future[Changed] = asyncio.Future()
            self._pending = Change(self._number, action, id, address), answer
            try:
                self.connect(self._submit)
                reply = await answer
            finally:
                self._pending = None
        if reply.refusal is not None:
            raise NotCommitted(reply.refusal)
        return reply.zxid

    def connect(self, submit: Callable[[Change], None] | None) -> None:
        self._submit = submit
        if submit and self._pending and not self._pending[1].done():
            submit(self._pending[0])

    def on_reply(self, reply: Changed) -> None:
        if self._pending and reply.number == self._number and not self._pending[1].done():
            self._pending[1].set_result(reply)

    def stop(self, error: Stopped) -> None:
        self._stopped, self._submit = error, None
        if self._pending and not self._pending[1].done():
            self._pending[1].set_exception(OutcomeUnknown(f"the change may yet happen; {error}"))
