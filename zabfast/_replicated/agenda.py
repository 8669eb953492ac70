"""The calls that commands have put off: until a time, or until a session ends.

It is replicated state, like a machine's fields. A record is one `bytes`, which sorts by when it is
due and which the garbage collector never visits. So a million of them cost other work nothing.
"""

import math
import struct
from collections.abc import Callable, Iterator
from heapq import heapify, heappop, heappush

from xxhash import xxh3_128_intdigest

from zabfast._replicated.pages import Page, Pages, Records

MAX_SECONDS = 100 * 365 * 86400
CALLS_PER_ALARM = 1000  # so that one entry cannot hold up the loop. It is part of the format.

_HEAD = struct.Struct(">QQQ")  # due in microseconds, handle, session. The call follows.

Saved = tuple[int, Records, list[Page]]


class Agenda:
    last: int  # the latest handle
    _records: Records
    _pages: Pages  # the same, ready for a snapshot
    _heap: list[bytes]  # of the timers
    _by_session: dict[int, set[int]]
    _hash: int

    def __init__(self) -> None:
        self.on_sooner: Callable[[], None] = lambda: None
        """Called when `next_due` may have come closer."""
        self.restore(None)

    @property
    def next_due(self) -> float:
        """In microseconds of replicated time."""
        heap = self._heap
        while heap:
            due, handle, _ = _HEAD.unpack_from(heap[0])
            if handle in self._records:
                return int(due)
            heappop(heap)
        return math.inf

    def add(self, call: bytes, *, due: int = 0, session: int = 0) -> int:
        self.last += 1
        record = self._records[self.last] = _HEAD.pack(due, self.last, session) + call
        self._pages.add(self.last, record)
        self._hash ^= xxh3_128_intdigest(record)
        if session:
            self._by_session.setdefault(session, set()).add(self.last)
        else:
            heappush(self._heap, record)
            if self._heap[0] is record:
                self.on_sooner()
        return self.last

    def cancel(self, handle: int) -> bool:
        if handle not in self._records:
            return False
        self._take(handle)
        # The heap keeps what was cancelled, until that is most of it.
        if len(self._heap) > 2 * len(self._records) + 64:
            self._heap = [it for it in self._heap if _HEAD.unpack_from(it)[1] in self._records]
            heapify(self._heap)
        return True

    def take_due(self, now: int) -> Iterator[bytes]:
        """Each call may change the agenda. A timer that one sets waits for a later entry."""
        newest = self.last
        for _ in range(CALLS_PER_ALARM):
            if self.next_due > now or (handle := _HEAD.unpack_from(self._heap[0])[1]) > newest:
                break
            yield self._take(handle)
        self.on_sooner()

    def take_ended(self, session: int) -> Iterator[bytes]:
        for handle in sorted(self._by_session.get(session, ())):
            if handle in self._records:
                yield self._take(handle)

    def save(self) -> Saved:
        return self.last, *self._pages.save()

    def restore(self, saved: Saved | None) -> None:
        self.last, loose, pages = saved or (0, {}, [])
        self._pages = Pages(loose, pages)
        self._records = self._pages.records()
        self._heap, self._by_session, self._hash = [], {}, 0
        for handle, record in self._records.items():
            self._hash ^= xxh3_128_intdigest(record)
            if session := _HEAD.unpack_from(record)[2]:
                self._by_session.setdefault(session, set()).add(handle)
            else:
                self._heap.append(record)
        heapify(self._heap)
        self.on_sooner()

    def digest(self) -> bytes:
        """It is kept up as the agenda changes, since nothing else can reach the records."""
        return (self._hash ^ self.last).to_bytes(16)

    def _take(self, handle: int) -> bytes:
        record = self._records.pop(handle)
        self._pages.remove(handle)
        self._hash ^= xxh3_128_intdigest(record)
        if session := _HEAD.unpack_from(record)[2]:
            self._by_session[session].remove(handle)
            if not self._by_session[session]:
                del self._by_session[session]
        return record[_HEAD.size :]
