"""A way to wait that costs nothing while nobody waits."""

import asyncio


class Signal:
    """Wakes everyone who is waiting at the time."""

    def __init__(self) -> None:
        self._waiters: dict[asyncio.Future[None], None] = {}

    def next(self) -> asyncio.Future[None]:
        waiter = asyncio.get_running_loop().create_future()
        self._waiters[waiter] = None
        waiter.add_done_callback(self._forget)
        return waiter

    def notify(self) -> None:
        if self._waiters:
            waiters, self._waiters = self._waiters, {}
            for waiter in waiters:
                if not waiter.done():
                    waiter.set_result(None)

    def _forget(self, waiter: asyncio.Future[None]) -> None:
        self._waiters.pop(waiter, None)
