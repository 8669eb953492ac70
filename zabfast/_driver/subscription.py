"""Reading committed batches back, from memory or from disk."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator

from zabfast._driver.replica import Replica
from zabfast._native.wire.batch import Batch
from zabfast._native.wire.draft import Draft
from zabfast._native.wire.frame import DATA, Frame
from zabfast.errors import Compacted, DataDamaged


class Subscription(AsyncIterator[Batch]):
    """The position is only a zxid, so a slow reader holds nothing up and pins nothing.

    Not a generator, which would end for good once a wait for it had timed out or been cancelled.
    """

    def __init__(self, replica: Replica, after: int) -> None:
        self._replica, self._after = replica, after
        self._ready: deque[Batch] = deque()

    async def __anext__(self) -> Batch:
        replica = self._replica
        while not self._ready:
            replica.check_running()
            if self._after >= replica.store.applied.zxid:
                await replica.progress.next()
            else:
                self._read()
                await asyncio.sleep(0)  # a reader that never waits must not starve the node
        return self._ready.popleft()

    def _read(self) -> None:
        replica, store, after = self._replica, self._replica.store, self._after
        oldest = max(store.base, store.applied.trimmed)
        if after < oldest:
            raise Compacted(f"the log no longer holds the entries up to {oldest:#x}", oldest)
        try:
            frames = store.read(after, store.applied.zxid)
        except (DataDamaged, OSError) as error:
            replica.halt(error)
            return
        for frame in frames:
            if frame.kind == DATA:
                rest = frame if frame.first > after else _rest(frame, after)
                self._ready.append(Batch(rest, frame.incarnation == replica.incarnation))
        self._after = frames[-1].last


def _rest(frame: Frame, after: int) -> Frame:
    whole = Batch(frame, False)
    draft = Draft().extend(whole[i] for i in range(after + 1 - frame.first, frame.count))
    rest = draft.seal(DATA, frame.origin, frame.incarnation, frame.sequence)
    return rest.stamp(after + 1, after, frame.leader_commit, frame.time)
