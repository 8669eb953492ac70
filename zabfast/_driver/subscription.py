"""Reading committed batches back, from memory or from disk."""

import asyncio
from collections.abc import AsyncIterator

from zabfast._driver.replica import Replica
from zabfast._native.batch import Batch
from zabfast._native.draft import Draft
from zabfast._native.frame import DATA, Frame
from zabfast.errors import Compacted, DataDamaged


async def batches(replica: Replica, after: int) -> AsyncIterator[Batch]:
    """The position is only a zxid, so a slow reader holds nothing up and pins nothing."""
    store = replica.store
    while True:
        replica.check_running()
        if after >= store.applied.zxid:
            await replica.progress.next()
            continue
        oldest = max(store.base, store.applied.trimmed)
        if after < oldest:
            raise Compacted(f"the log no longer holds the entries up to {oldest:#x}", oldest)
        try:
            frames = store.read(after, store.applied.zxid)
        except (DataDamaged, OSError) as error:
            replica.halt(error)
            continue
        for frame in frames:
            if frame.kind == DATA:
                local = frame.incarnation == replica.incarnation
                yield Batch(frame if frame.first > after else _rest(frame, after), local)
        after = frames[-1].last
        await asyncio.sleep(0)  # a reader that never waits must not starve the node


def _rest(frame: Frame, after: int) -> Frame:
    whole = Batch(frame, False)
    draft = Draft().extend(whole[i] for i in range(after + 1 - frame.first, frame.count))
    rest = draft.seal(DATA, frame.origin, frame.incarnation, frame.sequence)
    return rest.stamp(after + 1, after, frame.hint, frame.time)
