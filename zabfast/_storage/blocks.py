"""A block is a uint32 length, an XXH3 seeded with the block's offset, and that many bytes.

Every file starts with a block of MessagePack whose "format" is the version. Later versions must
keep that much, so that this one can tell a newer file from a damaged one.
"""

import struct
from typing import TypeVar

import msgspec
from xxhash import xxh3_64_intdigest

from zabfast._membership import FORMAT
from zabfast._storage.files import Directory, File
from zabfast.errors import ConfigError, DataDamaged

MAX_BLOCK_BYTES = 1 << 20
_HEAD = struct.Struct("<IQ")


class Versioned(msgspec.Struct, frozen=True, kw_only=True):
    format: int = FORMAT


V = TypeVar("V", bound=Versioned)


def head_of(data: bytes | memoryview, offset: int) -> bytes:
    return _HEAD.pack(len(data), xxh3_64_intdigest(data, offset))


def write_block(file: File, offset: int, data: bytes | memoryview) -> int:
    """Returns the offset after the block."""
    file.write(offset, head_of(data, offset))
    file.write(offset + _HEAD.size, data)
    return offset + _HEAD.size + len(data)


def read_block(file: File, offset: int) -> tuple[bytearray, int]:
    """The block's bytes, and the offset after it."""
    head = bytearray(_HEAD.size)
    if file.read_into(offset, head) == len(head):
        length, checksum = _HEAD.unpack(head)
        if length <= MAX_BLOCK_BYTES:
            data = bytearray(length)
            got = file.read_into(offset + len(head), data)
            if got == length and xxh3_64_intdigest(data, offset) == checksum:
                return data, offset + len(head) + length
    raise damage(file, offset, "a block fails its checksum")


def header_block(header: Versioned, offset: int) -> bytes:
    data = msgspec.msgpack.encode(header)
    return head_of(data, offset) + data


def write_header(file: File, offset: int, header: Versioned) -> int:
    block = header_block(header, offset)
    file.write(offset, block)
    return offset + len(block)


def read_header(file: File, offset: int, kind: type[V]) -> tuple[V, int]:
    """A field that an older format lacks takes its default."""
    data, end = read_block(file, offset)
    try:
        version = msgspec.msgpack.decode(data, type=Versioned).format
        if version <= FORMAT:
            return msgspec.msgpack.decode(data, type=kind), end
    except (ValueError, RecursionError) as error:
        raise damage(file, offset, f"not this kind of file: {error}") from None
    raise ConfigError(f"{file.path} has format {version}: upgrade zabfast to open it")


def open_required(directory: Directory, name: str) -> File:
    try:
        return directory.open(name)
    except FileNotFoundError:
        raise DataDamaged(f"{directory.path}/{name} is missing") from None


def damage(file: File, offset: int, what: str) -> DataDamaged:
    return DataDamaged(f"{file.path} is damaged at offset {offset}: {what}")
