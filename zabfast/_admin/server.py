"""A node's side of the commands that reach it over its peer port."""

import asyncio
import logging
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from zabfast._admin import messages as m
from zabfast._admin.manifest import describe
from zabfast._driver.replica import Replica
from zabfast._native.wire.frame import Frame
from zabfast._net.link import Link
from zabfast._protocol.messages import Action
from zabfast._storage.store import Store
from zabfast.errors import OutcomeUnknown, ZabError

if TYPE_CHECKING:
    from zabfast.node import Node

log = logging.getLogger("zabfast")

PATIENCE_SECONDS = 60.0  # for a command that neither speaks nor reads
_SLICE_BYTES = 1 << 18
_PACKET_COST = 1 << 10  # so that a slice also bounds the number of tiny frames


async def serve(node: "Node[Any]", replica: Replica, link: Link) -> None:
    """Answer the one request on an authenticated link."""
    try:
        try:
            async with asyncio.timeout(PATIENCE_SECONDS):
                request = m.decode(await link.receive(), m.REQUESTS)
            reply = await _answer(node, replica, link, request)
        except ZabError as error:
            reply = m.Failure(str(error), isinstance(error, OutcomeUnknown))
        link.write(m.encode(reply))
        # The command hangs up first, so that no close can overtake what it has yet to read.
        with suppress(ConnectionError):
            async with asyncio.timeout(PATIENCE_SECONDS):
                await link.receive()
    finally:
        link.close("done")


async def _answer(node: "Node[Any]", replica: Replica, link: Link, request: m.Request) -> m.Reply:
    if isinstance(request, m.Backup):
        if request.sync:
            await node.sync(request.timeout)
        await _send_backup(replica, link, request.sync)
        return m.End()
    if isinstance(request, m.Change):
        log.info("node %d is asked to %s node %d", node.config.id, request.action, request.id)
        match request.action:
            case Action.ADD_OBSERVER:
                await node.add_observer(request.id, request.address, request.timeout)
            case Action.PROMOTE:
                await node.promote(request.id, request.timeout)
            case Action.REMOVE:
                await node.remove(request.id, request.timeout)
            case Action.TRANSFER:
                await node.transfer_leadership(request.id, request.timeout)
    return m.Condition(node.status())


@dataclass(eq=False)
class _Pin:
    sent: int


async def _send_backup(replica: Replica, link: Link, synced: bool) -> None:
    store = replica.store
    with ExitStack() as stack:
        snapshot = None
        if store.state.snapshot:
            snapshot = stack.enter_context(closing(store.open_snapshot()))
        # Without a quorum, any entry in the log may have been acknowledged by another node.
        end = max(store.applied.zxid, store.snapshot_zxid) if synced else store.tail.zxid
        manifest = describe(
            store.state,
            snapshot,
            end,
            log_bytes=store.log_bytes,
            now=replica.host.wall(),
            synced=synced,
        )
        link.write(m.encode(m.Begin(manifest)))
        # The log goes first, as compaction waits only so long. An open snapshot stays readable.
        frames = stack.enter_context(closing(_pinned_frames(store, manifest.start.zxid, end)))
        await _send_all(link, (frame.wire for frame in frames))
        await _send_all(link, (m.encode(m.Chunk(bytes(chunk))) for chunk in snapshot or ()))


def _pinned_frames(store: Store, after: int, end: int) -> Generator[Frame, None, None]:
    pin = _Pin(after)
    store.pins.add(pin)
    try:
        while pin.sent < end:
            if pin.sent < store.base:
                raise ZabError(
                    "the node compacted its log faster than the backup could read it:"
                    " try again over a faster path, or raise snapshot_bytes"
                )
            frames = store.read(pin.sent, end) if pin.sent < store.tail.zxid else []
            if not frames or frames[0].previous != pin.sent:
                raise ZabError("a leader replaced the end of the node's log meanwhile: try again")
            pin.sent = frames[-1].last
            yield from frames
    finally:
        store.pins.discard(pin)


async def _send_all(link: Link, packets: Iterator[bytes | bytearray]) -> None:
    """Send a slice at a time, and let the node work in between."""
    unpaused = 0
    for packet in packets:
        link.write(packet)
        unpaused += len(packet) + _PACKET_COST
        if unpaused >= _SLICE_BYTES:
            unpaused = 0
            await asyncio.sleep(0)
            async with asyncio.timeout(PATIENCE_SECONDS):
                await link.drain()
