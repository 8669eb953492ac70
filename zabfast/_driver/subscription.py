"""Reading committed batches back, from memory or from disk."""

import asyncio
import math
from collections import deque
from collections.abc import AsyncIterator

from zabfast._driver.hosted import part_of
from zabfast._driver.replica import Replica
from zabfast._native.wire.batch import Batch
from zabfast._native.wire.frame import DATA, Frame
from zabfast._native.wire.zxid import show
from zabfast.errors import Compacted


class Subscription(AsyncIterator[Batch]):
    """The position is only a zxid, so a slow reader holds nothing up and keeps no log.

    Not a generator, which would end for good once a wait for it had timed out or been cancelled.
    """

    def __init__(self, replica: Replica, after: int) -> None:
        self._replica, self._cursor = replica, replica.cursor(after)
        self._ready: deque[Frame] = deque()
        self._unknown = False  # the position that it was given is not one of this log
        # A position ahead of this node is sound only if the cluster has already passed it. That is
        # asked now, as later entries could come to bear the same zxid.
        if after > replica.applied and not replica.stopped:
            replica.sync(math.inf).add_done_callback(lambda end: self._check_reach(after, end))

    async def __anext__(self) -> Batch:
        if not self._ready:
            await self._fill()
        frame = self._ready.popleft()
        return Batch(frame, self._replica.proposed(frame))

    async def next_frames(self) -> deque[Frame]:
        await self._fill()
        frames, self._ready = self._ready, deque()
        return frames

    async def _fill(self) -> None:
        replica, cursor = self._replica, self._cursor
        while not self._ready:
            replica.check_running()
            if self._unknown:
                raise ValueError(
                    f"this log has never held entry {show(cursor.position)}: that position is from"
                    " another cluster, or from before a restore"
                )
            if cursor.position >= replica.applied:
                await replica.next_progress()
            else:
                await self._read()
                await asyncio.sleep(0)  # a reader that never waits must not starve the node

    def _check_reach(self, after: int, end: asyncio.Future[int]) -> None:
        if not end.cancelled() and not end.exception() and end.result() < after:
            self._unknown = True
            self._replica.wake_readers()

    async def _read(self) -> None:
        replica, cursor, after = self._replica, self._cursor, self._cursor.position
        if after < (oldest := replica.oldest):
            raise Compacted(f"the log no longer holds the entries up to {oldest:#x}", oldest)
        frames = await cursor.read(replica.applied)
        if frames and frames[0].previous < after < frames[0].first:
            cursor.position, self._unknown = after, True
            return
        for frame in frames:
            if frame.kind == DATA:
                rest = frame if frame.first > after else part_of(frame, after + 1, frame.last)
                self._ready.append(rest)
