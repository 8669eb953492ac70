"""A node's side of the commands that reach it over its peer port."""

import asyncio
from collections.abc import Iterable
from contextlib import closing, suppress

from zabfast._admin import messages as m
from zabfast._admin.manifest import describe
from zabfast._driver.cursor import Cursor
from zabfast._driver.replica import Replica
from zabfast._log import log
from zabfast._net.link import Link
from zabfast.errors import OutcomeUnknown, ZabError

PATIENCE_SECONDS = 60.0  # for a command that neither speaks nor reads


async def serve(replica: Replica, link: Link) -> None:
    """Answer the one request on an authenticated link."""
    try:
        try:
            async with asyncio.timeout(PATIENCE_SECONDS):
                request = m.decode(await link.receive(), m.REQUESTS)
            reply = await _answer(replica, link, request)
        except ZabError as error:
            reply = m.Failure(str(error), isinstance(error, OutcomeUnknown))
        link.write(m.encode(reply))
        # The command hangs up first, so that no close can overtake what it has yet to read.
        with suppress(ConnectionError):
            async with asyncio.timeout(PATIENCE_SECONDS):
                await link.receive()
    finally:
        link.close("done")


async def _answer(replica: Replica, link: Link, request: m.Request) -> m.Reply:
    if isinstance(request, m.Backup):
        if request.sync:
            await replica.sync(request.timeout)
        with closing(replica.cursor(0, keep=True)) as cursor:
            await _send_backup(replica, cursor, link, request.sync)
        return m.End()
    if isinstance(request, m.Change):
        log.info("node %d is asked to %s node %d", replica.config.id, request.action, request.id)
        await replica.change(request.action, request.id, request.address, request.timeout)
    return m.Condition(replica.status())


async def _send_backup(replica: Replica, cursor: Cursor, link: Link, synced: bool) -> None:
    snapshot, extent = await cursor.open_snapshot(), replica.extent()
    # Without a quorum, any entry in the log may have been acknowledged by another node.
    end = max(extent.applied, cursor.position) if synced else extent.logged
    manifest = describe(
        extent.identity,
        snapshot,
        end,
        log_bytes=extent.log_bytes,
        now=replica.wall(),
        synced=synced,
    )
    link.write(m.encode(m.Begin(manifest)))
    # The log goes first, as compaction waits only so long. An open snapshot stays readable.
    while (after := cursor.position) < end:
        frames = await cursor.read(end)
        if cursor.compacted and not frames:
            raise ZabError(
                "the node compacted its log faster than the backup could read it:"
                f" try again over a faster path, or raise {replica.config.spell('snapshot_bytes')}"
            )
        if not frames or frames[0].previous != after:
            raise ZabError("a leader replaced the end of the node's log meanwhile: try again")
        await _send(link, (frame.wire for frame in frames))
    cursor.stop_keeping()
    while snapshot and (block := await cursor.next_block()):
        await _send(link, [m.encode(m.Chunk(block))])


async def _send(link: Link, packets: Iterable[bytes | bytearray]) -> None:
    for packet in packets:
        link.write(packet)
    await asyncio.sleep(0)  # so that the node works in between
    async with asyncio.timeout(PATIENCE_SECONDS):
        await link.drain()
