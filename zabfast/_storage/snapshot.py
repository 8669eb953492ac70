"""A snapshot file: a header, the machine's bytes in blocks, and an empty block to end them.

Its name is unique, and it counts for nothing until the state file names it.
"""

import io
import re
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, BinaryIO

import msgspec

from zabfast._native.disk.worker import Worker
from zabfast._storage import blocks
from zabfast._storage.files import Directory, File
from zabfast._summary import LogSummary

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

NAME_PATTERN = re.compile(r"snapshot-[0-9a-f]{16}-[0-9a-f]+")
_SYNC_BYTES = 2 << 20  # sync as we go: one huge flush would stall the log's syncs behind it
_CACHED_BYTES = 32 << 20


class SnapshotHeader(blocks.Versioned, frozen=True, kw_only=True):
    cluster: int
    summary: LogSummary = msgspec.field(name="ledger")
    stateless: bool  # left by a trim, on a node that has no machine
    flushed: int | None = None
    """If set it is hollow: the machine keeps the state, and has made this zxid durable."""


class SnapshotReader:
    """Iterates over the checked blocks. The file stays readable even if it is then replaced."""

    def __init__(self, directory: Directory, name: str) -> None:
        self._file = blocks.open_required(directory, name)
        try:
            self.header, self._offset = blocks.read_header(self._file, 0, SnapshotHeader)
        except BaseException:
            self.close()
            raise
        self.size = self._file.size()

    def __iter__(self) -> Iterator[bytearray]:
        offset = self._offset
        while True:
            data, offset = blocks.read_block(self._file, offset)
            if not data:
                return
            yield data

    def stream(self, pulse: Callable[[], None]) -> BinaryIO:
        """The machine's bytes as a file. `pulse` is called for each block read."""
        return io.BufferedReader(_Stream(iter(self), pulse), 1 << 16)

    def close(self) -> None:
        self._file.close()


class _Stream(io.RawIOBase):
    def __init__(self, blocks: Iterator[bytearray], pulse: Callable[[], None]) -> None:
        self._blocks, self._pulse = blocks, pulse
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: "WriteableBuffer") -> int:
        space = memoryview(buffer).cast("B")
        part = self._take(len(space))
        space[: len(part)] = part
        return len(part)

    def readall(self) -> bytes:
        whole = io.BytesIO()
        while part := self._take(blocks.MAX_BLOCK_BYTES):
            whole.write(part)
        return whole.getvalue()

    def _take(self, limit: int) -> memoryview:
        if not self._rest:
            self._pulse()
            self._rest = memoryview(next(self._blocks, b""))
        part, self._rest = self._rest[:limit], self._rest[limit:]
        return part


class SnapshotWriter:
    """Writes on `worker`. Each `then` runs on the loop once its step is done."""

    _file: File

    def __init__(
        self, directory: Directory, worker: Worker, header: SnapshotHeader, token: int
    ) -> None:
        self._directory, self._worker = directory, worker
        self._synced = 0
        self.header = header
        self.name = f"snapshot-{header.summary.zxid:016x}-{token:x}"
        self.size = 0
        worker.run(self._create)

    def write(self, data: bytes, then: Callable[[], None]) -> None:
        self._worker.run(lambda: self._write(memoryview(data)), then)

    def run(self, job: Callable[[], None], then: Callable[[], None] | None) -> None:
        """Other work that belongs between the writes."""
        self._worker.run(job, then)

    def finish(self, then: Callable[[], None]) -> None:
        self._worker.run(self._finish, then)

    def discard(self) -> None:
        self._worker.run(self._remove)

    def _create(self) -> None:
        self._file = self._directory.open(self.name, create=True)
        self.size = blocks.write_header(self._file, 0, self.header)

    def _write(self, data: memoryview) -> None:
        for start in range(0, len(data), blocks.MAX_BLOCK_BYTES):
            block = data[start : start + blocks.MAX_BLOCK_BYTES]
            self.size = blocks.write_block(self._file, self.size, block)
            if self.size - self._synced >= _SYNC_BYTES:
                self._file.sync()
                self._synced = self.size
                # Filling the page cache, and emptying it when the file is removed, would each
                # keep a core in the kernel for tens of milliseconds. So a few pages serve again.
                if self.size > _CACHED_BYTES:
                    self._file.evict()

    def _finish(self) -> None:
        self.size = blocks.write_block(self._file, self.size, b"")
        self._file.sync()
        self._file.close()
        self._directory.sync()

    def _remove(self) -> None:
        self._file.close()
        self._directory.remove(self.name)
