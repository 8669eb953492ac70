"""The state machines that need no NumPy. Each counts its entries and sums a field of every one."""

import asyncio
import struct
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, BinaryIO

import uvloop

import zabfast
from zabfast._net import handshake

_STATE = struct.Struct("<QQ")


class Tally(zabfast.StateMachine):
    def __init__(self) -> None:
        self.count = self.total = 0

    def snapshot(self) -> bytes:
        return _STATE.pack(self.count, self.total)

    def restore(self, source: BinaryIO) -> None:
        self.count, self.total = _STATE.unpack(source.read(_STATE.size))


class EachEntry(Tally):
    def apply(self, zxid: int, data: bytes) -> None:
        self.count += 1
        self.total += data[0]


class Checked(EachEntry):
    """Its digest makes the leader log checkpoints."""

    def state_digest(self) -> bytes:
        return self.snapshot()


class Typed(zabfast.Replicated):
    count: int = 0
    total: int = 0

    @zabfast.command
    def add(self, entry: bytes) -> None:
        self.count += 1
        self.total += entry[0]

    @zabfast.query
    def size(self) -> int:
        return self.count


class Stored(zabfast.Replicated):
    values: dict[bytes, bytes] = {}  # noqa: RUF012
    count: int = 0
    total: int = 0

    @zabfast.command
    def put(self, key: bytes, value: bytes) -> None:
        self.values[key] = value
        self.count += 1


@dataclass(frozen=True)
class Setup:
    """What a replica process runs."""

    machine: Callable[[], zabfast.StateMachine] | None = EachEntry
    node: Callable[..., Any] = zabfast.Node
    loop: Callable[[], asyncio.AbstractEventLoop] = uvloop.new_event_loop


def unencrypted_node(config: zabfast.Config, machine: Any) -> zabfast.Node[Any]:
    """For comparison only: no setting gives plain text beyond loopback."""
    assert hasattr(handshake, "_turns_to_tls")
    handshake._turns_to_tls = lambda *_: False
    return zabfast.Node(config, machine)
