"""A backup file, in the checksummed blocks of all zabfast's files.

The manifest comes first. Two sections follow, each ended by an empty block: the log's frames back
to back, and the snapshot's bytes. The last block is a digest of both, which ties them together.
"""

import os
import secrets
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from xxhash import xxh3_128

from zabfast._admin.manifest import Manifest, Part
from zabfast._admin.meter import Meter, MeteredFile
from zabfast._native.wire.frame import Frame
from zabfast._native.wire.inbox import Inbox
from zabfast._native.wire.zxid import show
from zabfast._storage import blocks
from zabfast._storage.files import DiskFile, File, sync_directory
from zabfast.errors import ConfigError, DataDamaged, ProtocolError


class Writer:
    """Takes the manifest, then the frames in order, then the snapshot's chunks."""

    def __init__(self, file: File, meter: Meter) -> None:
        self._file, self._meter = file, meter
        self._pending, self._digest = bytearray(), xxh3_128()
        self._in_log = True

    def begin(self, manifest: Manifest) -> None:
        self._meter.expect(manifest.size)
        self._offset = blocks.write_header(self._file, 0, manifest)
        self._last, self._end = manifest.start.zxid, manifest.end

    def add(self, part: Part) -> None:
        if isinstance(part, Frame):
            if not (self._in_log and part.continues(self._last)):
                raise ProtocolError(f"entry {show(part.first)} came after {show(self._last)}")
            self._last, part = part.last, part.wire
        else:
            self._end_log()
        self._pending += part
        while len(self._pending) >= blocks.MAX_BLOCK_BYTES:
            self._write_block()

    def finish(self) -> None:
        self._end_log()
        self._end_section()
        blocks.write_block(self._file, self._offset, self._digest.digest())
        self._file.sync()

    def _end_log(self) -> None:
        if self._last != self._end:
            raise ProtocolError(f"the log ended at {show(self._last)}, not {show(self._end)}")
        if self._in_log:
            self._in_log = False
            self._end_section()

    def _end_section(self) -> None:
        if self._pending:
            self._write_block()
        self._write_block()

    def _write_block(self) -> None:
        block = bytes(self._pending[: blocks.MAX_BLOCK_BYTES])
        del self._pending[: len(block)]
        self._digest.update(block)
        self._offset = blocks.write_block(self._file, self._offset, block)
        self._meter.advance(len(block))


@contextmanager
def create(path: Path, meter: Meter) -> Iterator[Writer]:
    """The file gets its name only once it is complete and durable."""
    _require_free(path)
    partial = path.with_name(f"zabfast-{secrets.token_hex(4)}.partial")
    try:
        with closing(DiskFile(str(partial), True, set())) as file:
            writer = Writer(file, meter)
            yield writer
            writer.finish()
        _require_free(path)
        partial.rename(path)
    finally:
        partial.unlink(missing_ok=True)
    sync_directory(path.parent)


def _require_free(path: Path) -> None:
    if os.path.lexists(path):
        raise ConfigError(f"{path} exists, and a backup never overwrites: choose another name")
    if not path.parent.is_dir():
        raise ConfigError(f"{path.parent} is not a directory")


class Reader:
    """Iterates over the parts. Only an iteration that ends has checked the whole file."""

    def __init__(self, path: Path, meter: Meter) -> None:
        if not path.is_file():
            raise ConfigError(f"{path} is not a file")
        self._file, self._digest = MeteredFile(str(path), meter, set()), xxh3_128()
        try:
            meter.expect(self._file.size())
            self.manifest, self._offset = blocks.read_header(self._file, 0, Manifest)
        except BaseException as error:
            self.close()
            if isinstance(error, DataDamaged):
                raise DataDamaged(f"{path} is not a backup, or its start is damaged") from None
            raise

    def __iter__(self) -> Iterator[Part]:
        last = self.manifest.start.zxid
        try:
            for frame in _frames_in(self._section()):
                if not frame.continues(last):
                    raise ProtocolError(f"a frame does not follow {show(last)}")
                last = frame.last
                yield frame
            if last != self.manifest.end:
                raise ProtocolError(f"the log should reach {show(self.manifest.end)}")
        except ProtocolError as error:
            raise blocks.damage(self._file, self._offset, str(error)) from None
        yield from self._section()
        digest, size = blocks.read_block(self._file, self._offset)
        if bytes(digest) != self._digest.digest() or size != self._file.size():
            raise blocks.damage(self._file, self._offset, "its parts do not belong together")

    def close(self) -> None:
        self._file.close()

    def _section(self) -> Iterator[bytearray]:
        while True:
            block, self._offset = blocks.read_block(self._file, self._offset)
            if not block:
                return
            self._digest.update(block)
            yield block


def _frames_in(section: Iterator[bytearray]) -> Iterator[Frame]:
    inbox = Inbox()
    inbox.trust()
    for block in section:
        rest = memoryview(block)
        while rest:
            with inbox.space() as space:
                count = min(len(space), len(rest))
                space[:count], rest = rest[:count], rest[count:]
            inbox.filled(count)
            while (packet := inbox.take()) is not None:
                if not isinstance(packet, Frame):
                    raise ProtocolError("the log holds something that is not a frame")
                yield packet
