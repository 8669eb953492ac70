"""The bytes of ZooKeeper's files, unpacked where a snapshot's name says that it is compressed."""

import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import BinaryIO

import cramjam

from zabfast import DataDamaged
from zabfast.zookeeper.migration.window import Window

_CHUNK_BYTES = 1 << 20
_SNAPPY_MAGIC = b"\x82SNAPPY\0"
_MAX_SNAPPY_BLOCK = 1 << 24  # ZooKeeper's are 32 KiB


@contextmanager
def opened(path: Path, advance: Callable[[int], None]) -> Iterator[Window]:
    """`advance` is told of each run of bytes read. An unfinished file simply ends early."""
    unpack = {".gz": _gzip, ".snappy": _snappy}.get(path.suffix, _plain)

    def chunks(file: BinaryIO) -> Iterator[bytes]:
        reached = 0
        try:
            for chunk in unpack(file):
                advance(file.tell() - reached)
                reached = file.tell()
                yield chunk
        except (ValueError, zlib.error, cramjam.DecompressionError) as error:
            raise DataDamaged(f"{path} is damaged at or after offset {reached}: {error}") from None

    with path.open("rb") as file:
        yield Window(str(path) if unpack is _plain else f"{path}, once unpacked,", chunks(file))


def _plain(file: BinaryIO) -> Iterator[bytes]:
    return iter(partial(file.read, _CHUNK_BYTES), b"")


def _gzip(file: BinaryIO) -> Iterator[bytes]:
    stream = zlib.decompressobj(wbits=zlib.MAX_WBITS | 16)
    for packed in _plain(file):
        while chunk := stream.decompress(packed, _CHUNK_BYTES):
            yield chunk
            packed = stream.unconsumed_tail
        if stream.unused_data:
            raise ValueError("there are bytes after its end")


def _snappy(file: BinaryIO) -> Iterator[bytes]:
    """snappy-java's own framing: a header of 16 bytes, then blocks that start with their size."""
    if not _SNAPPY_MAGIC.startswith(file.read(16)[:8]):
        raise ValueError("it does not start as a Snappy stream does")
    while len(prefix := file.read(4)) == 4:
        size = int.from_bytes(prefix)
        if size > _MAX_SNAPPY_BLOCK:
            raise ValueError(f"a block has {size} bytes")
        if len(block := file.read(size)) < size:
            return
        if cramjam.snappy.decompress_raw_len(block) > _MAX_SNAPPY_BLOCK:
            raise ValueError("a block unpacks to too much")
        yield bytes(cramjam.snappy.decompress_raw(block))
