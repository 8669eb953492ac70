"""How anything comes to run on a node: as an event, one at a time, and never after it stops."""

import asyncio
from collections.abc import Callable
from typing import Any

from zabfast._driver.host import Host, Trace
from zabfast._log import log
from zabfast._native.disk.worker import Worker
from zabfast._protocol.messages import Reply
from zabfast._protocol.ports import TICKS_PER_TIMEOUT, Callback
from zabfast.config import Config

_ELECTION_SECONDS = 0.02  # by when most are over


def _untraced(event: str, subject: object = None) -> None:
    pass


class Events:
    """The protocol's `Driver`. `follow_up` runs after each event, and `halt` after any failure.

    The owner sets `follow_up` and `reap` before the first event.
    """

    def __init__(
        self,
        config: Config,
        host: Host,
        halt: Callable[[BaseException], None],
        reply: Callable[[Reply], None],
    ) -> None:
        self._config, self._scheduler = config, host.scheduler
        self._wall, self._random = host.wall, host.random
        self._halt, self._call_soon = halt, self._scheduler.call_soon
        self.follow_up: Callback
        self.reap: Callable[[Worker], None]
        self._tick_seconds = config.timeout / TICKS_PER_TIMEOUT
        self._ticker: asyncio.Handle | None = None
        self._unlogged: list[Callback] = []
        self._pulsed = self._scheduler.time()
        self.reply, self.monotonic = reply, self._scheduler.time
        self.trace: Trace = host.trace or _untraced
        self.stopped = self.is_handling = False

    def handle(self, event: Callable[..., object], *args: Any) -> None:
        if self.stopped:
            return
        # One that another has caused shares its follow-up, so applying never starts inside itself.
        is_nested, self.is_handling = self.is_handling, True
        try:
            event(*args)
            if not (self.stopped or is_nested):
                self.follow_up()
        except BaseException as error:
            self._fail(error)
        finally:
            self.is_handling = is_nested

    def on_disk(self, worker: Worker) -> None:
        self.handle(self.reap, worker)

    def guard(self, step: Callable[[Any], None], argument: object) -> None:
        """For a step that may come in the middle of an event, and so is not followed up."""
        try:
            if not self.stopped:
                step(argument)
        except BaseException as error:
            self._fail(error)

    def stop(self) -> None:
        self.stopped = True
        if self._ticker:
            self._ticker.cancel()
        self._call_soon(self._catch_up_on_log)

    def start_ticking(self, tick: Callback) -> None:
        due = self._scheduler.time() + self._tick_seconds
        if not self.stopped:
            self._ticker = self._scheduler.call_later(self._tick_seconds, self._on_tick, tick, due)

    def is_pulse_due(self) -> bool:
        """Whether a tick has been missed, because one event has run for that long."""
        now = self._scheduler.time()
        if now - self._pulsed <= self._tick_seconds:
            return False
        self._pulsed = now
        return True

    def call_later(self, seconds: float, callback: Callback) -> None:
        self._scheduler.call_later(seconds, self.handle, callback)

    def when_idle(self, callback: Callback) -> None:
        # The callers wake in the next turn, so this runs in the one after.
        self._call_soon(self._call_soon, self.handle, callback)

    def log_later(self, write: Callback) -> None:
        if not self._unlogged:
            self._scheduler.call_later(_ELECTION_SECONDS, self._catch_up_on_log)
        self._unlogged.append(write)

    def wall_microseconds(self) -> int:
        return int(self._wall() * 1e6)

    def random_id(self) -> int:
        return self._random.randrange(1, 2**63)

    def _on_tick(self, tick: Callback, due: float) -> None:
        self.start_ticking(tick)
        self._pulsed = now = self._scheduler.time()
        if now - due > self._config.timeout / 2:
            log.warning(
                "node %d: the event loop was blocked for %.2f s; at timeout=%g s, that risks"
                " an election",
                self._config.id,
                now - due,
                self._config.timeout,
            )
        self.handle(tick)

    def _catch_up_on_log(self) -> None:
        due, self._unlogged = self._unlogged, []
        for write in due:
            write()

    def _fail(self, error: BaseException) -> None:
        self.stopped = True  # first: the event is half done, and even halting may fail
        self._halt(error)
        if isinstance(error, KeyboardInterrupt | SystemExit):
            raise error
