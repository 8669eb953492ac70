"""A client's subscription. Its position is only a zxid, so any member can carry it on."""

from collections import deque
from collections.abc import AsyncIterator, Container, Iterator
from itertools import groupby

from zabfast._clients.agent import Agent
from zabfast._driver.hosted import part_of
from zabfast._native.wire.batch import Batch
from zabfast._native.wire.frame import Frame
from zabfast._native.wire.inbox import Inbox
from zabfast._native.wire.parts import parts_of


class Feed(AsyncIterator[Batch]):
    """Not a generator, which would end for good once a wait for it had timed out."""

    def __init__(self, agent: Agent, after: int) -> None:
        self._agent, self._position = agent, after
        self._ready: deque[Batch] = deque()

    async def __anext__(self) -> Batch:
        while not self._ready:
            after = self._position
            data = await self._agent.fetch(after)
            if after == self._position:  # or another task has got these already
                for frame in _frames_in(data):
                    self._ready.extend(_batches_of(frame, self._agent.session.all))
                    self._position = frame.last
        return self._ready.popleft()


def _frames_in(data: bytes) -> Iterator[Frame]:
    inbox, rest = Inbox(), memoryview(data)
    inbox.trust()
    while rest:
        with inbox.space() as space:
            count = min(len(space), len(rest))
            space[:count], rest = rest[:count], rest[count:]
        inbox.filled(count)
        while isinstance(frame := inbox.take(), Frame):
            yield frame


def _batches_of(frame: Frame, own: Container[int]) -> list[Batch]:
    """The leader gathers clients' calls, but a batch is `local` or not as a whole."""
    groups = groupby(parts_of(frame), lambda part: part.session in own)
    runs = [(is_own, sum(part.count for part in parts)) for is_own, parts in groups]
    if len(runs) <= 1:
        return [Batch(frame, bool(runs) and runs[0][0])]
    batches, first = [], frame.first
    for is_own, count in runs:
        batches.append(Batch(part_of(frame, first, first + count - 1), is_own))
        first += count
    return batches
