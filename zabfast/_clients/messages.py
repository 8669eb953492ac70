"""What a client and a member say to each other, besides the client's frames."""

import enum

import msgspec

from zabfast._client_sessions import Lease, Result
from zabfast._membership import Natural
from zabfast._native.wire.inbox import pack
from zabfast.errors import ProtocolError
from zabfast.status import Status

MAX_CALLS_PER_PART = 4096
MAX_SHARED_PART_BYTES = 1 << 20  # of a part that holds several calls
MAX_BULK_ENTRIES = 1 << 16  # for a plain machine, or if they are empty
MAX_QUERY_BYTES = 1 << 20
_SLICE_BYTES = 1 << 20


class Message(msgspec.Struct, array_like=True, frozen=True, gc=False):
    pass


# From the client


class Open(Message, tag=1, frozen=True):
    lease: Lease


class Resume(Message, tag=2, frozen=True):
    """Asks for the session's results beyond `confirmed`, and for each later one."""

    session: Natural
    token: Natural
    confirmed: Natural


class Close(Message, tag=3, frozen=True):
    """Ends the session."""


class KeepAlive(Message, tag=4, frozen=True):
    number: Natural


class Ping(Message, tag=5, frozen=True):
    pass


class Sync(Message, tag=6, frozen=True):
    number: Natural


class Read(Message, tag=7, frozen=True):
    number: Natural
    call: bytes
    stale: bool
    seen: Natural  # a stale read must not be behind this


class Fetch(Message, tag=8, frozen=True):
    """Asks for the next frames beyond a zxid, as soon as there are any."""

    number: Natural
    after: Natural


class Cancel(Message, tag=9, frozen=True):
    number: Natural


class Wait(Read, tag=10, frozen=True):
    """A read that is answered, with its mark, once that is not `last`. None asks for a true one."""

    last: bytes | None


class OpenLease(Message, tag=11, frozen=True):
    """Of a session that commands can see. This and the next two are answered as reads are."""

    number: Natural
    lease: Lease


class RenewLease(Message, tag=12, frozen=True):
    number: Natural
    session: Natural
    token: Natural


class EndLease(RenewLease, tag=13, frozen=True):
    pass


# From the member. A `Result` is one too.


class Hosts(enum.IntEnum):
    LOG = 0
    MACHINE = 1
    REPLICATED = 2


class View(Message, tag=20, frozen=True):
    """Sent first, and on each change of role, leader or members."""

    cluster: Natural
    hosts: Hosts
    timeout: float
    status: Status
    lacks_room: bool  # the volumes are full, so writes must wait
    afresh: bool  # what the client sent earlier may be lost, so it must resume and send it again


class Opened(Message, tag=21, frozen=True):
    token: Natural
    session: Natural


class NotOpened(Message, tag=22, frozen=True):
    token: Natural
    reason: str


class Ended(Message, tag=23, frozen=True):
    session: Natural


class Lost(Message, tag=24, frozen=True):
    """The session's parts up to `sequence` were applied by `zxid`, and their results are gone."""

    sequence: Natural
    zxid: Natural


class Alive(Message, tag=26, frozen=True):
    """A quorum has confirmed that keepalive."""

    number: Natural


class Pong(Message, tag=27, frozen=True):
    pass


class Answer(Message, tag=28, frozen=True):
    number: Natural
    zxid: Natural
    data: bytes  # one encoded result


class Slice(Message, tag=29, frozen=True):
    """Of a message that is too large for one packet."""

    data: bytes
    is_last: bool


class Goodbye(Message, tag=30, frozen=True):
    reason: str


Standing = Fetch | Wait | OpenLease | RenewLease | EndLease  # until it is answered or cancelled
Lookup = Sync | Read | Standing
Request = Open | Resume | Close | KeepAlive | Ping | Lookup | Cancel
Reply = (
    (Result | Lost | Answer | Slice)
    | (View | Goodbye | Pong)
    | (Opened | NotOpened | Ended | Alive)
)

_encode = msgspec.msgpack.Encoder().encode
_decode_request = msgspec.msgpack.Decoder(Request).decode
_decode_reply = msgspec.msgpack.Decoder(Reply).decode


def bulk_limit(hosts: Hosts, size: int) -> int:
    """How many entries one call of that many bytes may have, as each costs a replica time."""
    if hosts is Hosts.REPLICATED:
        return MAX_CALLS_PER_PART
    return MAX_BULK_ENTRIES if hosts else max(MAX_BULK_ENTRIES, size)


def encode(message: Request | Reply) -> bytes:
    """One packet, or several back to back."""
    data = _encode(message)
    if len(data) <= _SLICE_BYTES or isinstance(message, Read):
        return pack(data)
    ends = range(_SLICE_BYTES, len(data) + _SLICE_BYTES, _SLICE_BYTES)
    slices = (Slice(data[end - _SLICE_BYTES : end], end >= len(data)) for end in ends)
    return b"".join(pack(_encode(each)) for each in slices)


def decode_request(packet: bytes) -> Request:
    try:
        return _decode_request(packet)
    except (ValueError, RecursionError) as error:
        raise _malformed(error) from None


def decode_reply(packet: bytes) -> Reply:
    try:
        return _decode_reply(packet)
    except (ValueError, RecursionError) as error:
        raise _malformed(error) from None


def _malformed(error: Exception) -> ProtocolError:
    return ProtocolError(f"a message is malformed: {ascii(str(error)[:200])[1:-1]}")
