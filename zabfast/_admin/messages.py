"""A command's conversation with a node: one request on an authenticated link, and its replies."""

from typing import Annotated, TypeVar

import msgspec

from zabfast._admin.manifest import Manifest
from zabfast._membership import Id
from zabfast._native.wire.frame import Frame
from zabfast._native.wire.inbox import pack
from zabfast._protocol.messages import Action
from zabfast.errors import ProtocolError
from zabfast.status import Status

Seconds = Annotated[float, msgspec.Meta(gt=0)]
T = TypeVar("T")


class Message(msgspec.Struct, tag=True, frozen=True):
    pass


class Inspect(Message, frozen=True):
    pass


class Change(Message, frozen=True):
    action: Action
    id: Id
    address: str
    timeout: Seconds


class Backup(Message, frozen=True):
    sync: bool
    timeout: Seconds


class Condition(Message, frozen=True):
    """Answers `Inspect`, and a `Change` that has been made."""

    status: Status


class Begin(Message, frozen=True):
    """Answers `Backup`. Frames and `Chunk`s follow, then `End`."""

    manifest: Manifest


class Chunk(Message, frozen=True):
    data: bytes


class End(Message, frozen=True):
    pass


class Failure(Message, frozen=True):
    reason: str
    unsettled: bool
    """The wait ended before the outcome was known."""


Request = Inspect | Change | Backup
Reply = Condition | Begin | Chunk | End | Failure
REQUESTS: msgspec.msgpack.Decoder[Request] = msgspec.msgpack.Decoder(Request)
REPLIES: msgspec.msgpack.Decoder[Reply] = msgspec.msgpack.Decoder(Reply)


def encode(message: Message) -> bytes:
    return pack(msgspec.msgpack.encode(message))


def decode(packet: Frame | bytes, decoder: "msgspec.msgpack.Decoder[T]") -> T:
    if isinstance(packet, Frame):
        raise ProtocolError("a frame came where a message was due")
    try:
        return decoder.decode(packet)
    except (ValueError, RecursionError) as error:
        raise ProtocolError(f"a message is malformed, or from a later release: {error}") from None
