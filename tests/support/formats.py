"""docs/formats.md in plain Python, sharing no code with the engine."""

import struct
from dataclasses import dataclass
from itertools import accumulate

from xxhash import xxh3_64_intdigest as xxh3

DATA, MEMBERSHIP, TRIM, SESSION, CHECKPOINT, VERDICT, ROLL, ALARM = range(1, 9)
RAGGED = 2**24 + 1
ENVELOPE_BYTES, HEADER_BYTES, PREFIX_BYTES = 16, 88, 16
FIRST_RECORD = 512
SECOND_STATE = 32768

_FIELDS = (
    "first previous leader_commit time body_checksum session sequence origin count payload stride"
)
_HEADER = struct.Struct("<QQQqQQQIIII")


def padded(data):
    return data + bytes(-len(data) % 8)


def packet(kind, checked, rest=b"", size=None):
    size = ENVELOPE_BYTES + len(checked) + len(rest) if size is None else size
    return struct.pack("<IIQ", size, kind, xxh3(checked, kind << 32 | size)) + checked + rest


def message(data, size=None):
    return packet(0, data, size=size)


def frame(entries, *, kind=DATA, size=None, ends=None, **overrides):
    """The checksums are right even if the overrides are nonsense."""
    sizes = [len(entry) for entry in entries]
    stride = sizes[0] if len(set(sizes)) == 1 else RAGGED
    body = padded(b"".join(entries))
    if stride == RAGGED:
        ends = ends or list(accumulate(sizes))
        body += padded(struct.pack(f"<{len(ends)}I", *ends))
    fields = dict.fromkeys(_FIELDS.split(), 0)
    fields.update(body_checksum=xxh3(body), count=len(sizes), payload=sum(sizes), stride=stride)
    return packet(kind, _HEADER.pack(*(fields | overrides).values()), body, size)


def mix(state, *words):
    for word in words:
        state = (state ^ word) * 0x9E3779B97F4A7C15 % 2**64
        state ^= state >> 29
    return state


def record(frame, salt, offset, synced):
    (checksum,) = struct.unpack_from("<Q", frame, 8)
    return struct.pack("<QQ", synced, mix(salt, offset, synced, checksum)) + frame


def block(data, offset=0, length=None):
    return struct.pack("<IQ", len(data) if length is None else length, xxh3(data, offset)) + data


def blocks(*parts):
    whole = b""
    for part in parts:
        whole += block(part, len(whole))
    return whole


def block_at(data, offset=0):
    (length,) = struct.unpack_from("<I", data, offset)
    return data[offset + 12 :][:length]


@dataclass
class Place:
    start: int
    end: int
    synced: int


def places(segment, salt):
    """Where the records of a segment lie."""
    found, offset = [], FIRST_RECORD
    while offset + PREFIX_BYTES + HEADER_BYTES <= len(segment):
        synced, seal, size, _, checksum = struct.unpack_from("<QQIIQ", segment, offset)
        if seal != mix(salt, offset, synced, checksum):
            break
        found.append(Place(offset, offset + PREFIX_BYTES + size, synced))
        offset = found[-1].end
    return found


class MemoryFile:
    path = "memory"

    def __init__(self, data=b""):
        self.data = bytearray(data)

    def fileno(self):
        return -1

    def size(self):
        return len(self.data)

    def read_into(self, offset, buffer):
        part = self.data[offset : offset + len(buffer)]
        buffer[: len(part)] = part
        return len(part)

    def write(self, offset, data):
        self.data += bytes(max(offset - len(self.data), 0))
        self.data[offset : offset + len(data)] = data

    def is_deleted(self):
        return False

    def sync(self):
        pass

    evict = close = sync
