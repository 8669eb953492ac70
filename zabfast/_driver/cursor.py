"""Reading the log and the snapshot from a task, as subscribers and backups do."""

from collections.abc import Awaitable, Callable
from typing import Any

from zabfast._native.wire.frame import Frame
from zabfast._storage.store import Store
from zabfast._summary import LogSummary


class Cursor:
    """A position in the log. With `keep`, compaction waits for it a while, until `stop_keeping`.

    A wait that is cancelled loses nothing: the next one takes up the same read.
    """

    def __init__(
        self,
        store: Store,
        position: int,
        keep: bool,
        next_progress: Callable[[], Awaitable[None]],
        wake: Callable[[], None],
    ) -> None:
        self._store, self._next_progress, self._wake = store, next_progress, wake
        self._reader = store.reader((lambda: self.position) if keep else None)
        self._outcome: list[Any] | None = None  # of the read under way
        self.position = position
        self.stop_keeping, self.close = self._reader.stop_keeping, self._reader.close

    @property
    def compacted(self) -> bool:
        return self.position < self._store.base

    async def read(self, through: int) -> list[Frame]:
        """The next frames. There are none if they have left the log, or never were in it."""
        store, after = self._store, self.position
        frames: list[Frame] = []
        if self._outcome is not None or store.base <= after < store.cached_after:
            [frames] = await self._off_loop(lambda then: self._reader.frames(after, through, then))
        elif after >= store.cached_after:
            frames = store.read(after, through)
        if frames:
            self.position = frames[-1].last
        return frames

    async def open_snapshot(self) -> tuple[LogSummary, bool, int] | None:
        """Move to the snapshot. Gives its summary, whether it is stateless, and its size."""
        self.position = self._store.snapshot_zxid
        if not self.position:
            return None
        summary, stateless = await self._off_loop(self._reader.open_snapshot)
        self.position = summary.zxid
        return summary, stateless, self._reader.snapshot_size

    async def next_block(self) -> bytes:
        block: bytes = (await self._off_loop(self._reader.next_block))[0]
        return block

    async def _off_loop(self, begin: Callable[[Callable[..., None]], None]) -> list[Any]:
        if self._outcome is None:
            self._outcome = []
            begin(self._on_done)
        while not self._outcome:
            await self._next_progress()
        outcome, self._outcome = self._outcome, None
        return outcome

    def _on_done(self, *results: Any) -> None:
        self._outcome = list(results)
        self._wake()
