"""An agenda's records in the form that a snapshot takes, kept up as they come and go.

To encode a million small objects, a forked child copies all the memory that they lie in, and every
snapshot would do it again. So records are compressed once, a page at a time, and a snapshot takes
the pages as they are. Most records that are soon cancelled never reach one.
"""

import zlib
from bisect import bisect
from operator import itemgetter

from msgspec import msgpack

PAGE_RECORDS = 1024
_LARGE_BYTES = 512  # such a record stays out of pages, so that none takes long to compress

Records = dict[int, bytes]  # by handle
Page = tuple[int, int, bytes, list[int]]
"""Its first handle, how many records it has, those compressed, and the handles that have gone."""


class Pages:
    def __init__(self, loose: Records, pages: list[Page]) -> None:
        self._small: Records = {}
        self._large: Records = {}
        self._pages = pages
        for handle, record in loose.items():
            self.add(handle, record)

    def add(self, handle: int, record: bytes) -> None:
        """Handles only grow, so the pages are in their order."""
        (self._small if len(record) < _LARGE_BYTES else self._large)[handle] = record
        if len(self._small) >= PAGE_RECORDS:
            self._pages.append(_pack(self._small))
            self._small = {}

    def remove(self, handle: int) -> None:
        if self._small.pop(handle, None) or self._large.pop(handle, None):
            return
        index = bisect(self._pages, handle, key=itemgetter(0)) - 1
        _, count, _, gone = page = self._pages[index]
        gone.append(handle)
        if 4 * len(gone) >= 3 * count:
            left = _unpack(page)
            self._pages[index : index + 1] = [_pack(left)] if left else []

    def save(self) -> tuple[Records, list[Page]]:
        return self._small | self._large, self._pages

    def records(self) -> Records:
        records: Records = {}
        for page in self._pages:
            records |= _unpack(page)
        return records | self._small | self._large


def _pack(records: Records) -> Page:
    return min(records), len(records), zlib.compress(msgpack.encode(records), 1), []


def _unpack(page: Page) -> Records:
    _, _, data, gone = page
    records = msgpack.decode(zlib.decompress(data), type=Records)
    for handle in gone:
        del records[handle]
    return records
