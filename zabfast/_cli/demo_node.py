"""One of the demo's processes: a replica that also writes as fast as it can.

It reads a `Brief` and then orders from stdin, prints `Report`s, and exits when stdin closes.
"""

import asyncio
import math
import os
import sys
import time
from collections import deque
from contextlib import suppress
from typing import BinaryIO, NoReturn

import msgspec
import numpy as np
import uvloop
from xxhash import xxh3_64_intdigest

import zabfast

ENTRY = np.dtype([("writer", "<u4"), ("number", "<u8"), ("payload", "V88")])
_ENTRIES_A_CALL = 1000
_CALLS_IN_FLIGHT = 4
_REPORT_SECONDS = 0.05


class Brief(msgspec.Struct):
    id: int
    data_dir: str
    voters: dict[int, str]
    secret: str
    writer: int


class Totals(msgspec.Struct):
    digest: int = 0
    counts: dict[int, int] = {}
    """For each writer, how many of its entries arrived in their turn."""
    strays: int = 0


class Report(msgspec.Struct):
    leader: int | None
    epoch: int
    acknowledged: int
    pause: float
    """The longest wait between two acknowledgements since the order to "time"."""
    writing: bool
    totals: Totals | None


class Tally(zabfast.StateMachine):
    """Hashes every byte, and checks that each writer's entries are numbered 0, 1, 2..."""

    def __init__(self) -> None:
        self.totals = Totals()

    def apply_batch(self, batch: zabfast.Batch) -> None:
        totals, entries = self.totals, batch.view(ENTRY)
        totals.digest = xxh3_64_intdigest(batch.data, totals.digest)
        writer = int(entries["writer"][0])
        count = totals.counts.get(writer, 0)
        if np.array_equal(entries["number"], np.arange(count, count + len(batch))):
            totals.counts[writer] = count + len(batch)
        else:
            totals.strays += len(batch)

    def snapshot(self) -> bytes:
        return msgspec.msgpack.encode(self.totals)

    def restore(self, source: BinaryIO) -> None:
        self.totals = msgspec.msgpack.decode(source.read(), type=Totals)


async def _write(
    node: zabfast.Node[Tally], writer: int, report: Report, stop: asyncio.Event
) -> None:
    entries = np.frombuffer(bytearray(os.urandom(_ENTRIES_A_CALL * ENTRY.itemsize)), ENTRY)
    entries["writer"], entries["number"] = writer, np.arange(_ENTRIES_A_CALL)
    calls: deque[asyncio.Future[range]] = deque()
    await node.sync(math.inf)
    previous = time.monotonic()
    while calls or not stop.is_set():
        while len(calls) < _CALLS_IN_FLIGHT and not stop.is_set():
            calls.append(node.propose_many(entries))
            entries["number"] += _ENTRIES_A_CALL
        with suppress(zabfast.ResultLost):  # committed all the same
            await calls.popleft()
        now = time.monotonic()
        report.acknowledged += _ENTRIES_A_CALL
        report.pause, previous = max(report.pause, now - previous), now
    report.writing = False


async def _tell(node: zabfast.Node[Tally], report: Report) -> NoReturn:
    while True:
        status = node.status()
        report.leader, report.epoch = status.leader, status.epoch
        os.write(sys.stdout.fileno(), msgspec.json.encode(report) + b"\n")
        await asyncio.sleep(_REPORT_SECONDS)


async def _run() -> None:
    orders = asyncio.StreamReader()
    protocol = asyncio.StreamReaderProtocol(orders)
    await asyncio.get_running_loop().connect_read_pipe(lambda: protocol, sys.stdin)
    brief = msgspec.json.decode(await orders.readline(), type=Brief)
    config = zabfast.Config(brief.id, brief.data_dir, brief.voters, secret=brief.secret)
    report, stop = Report(None, 0, 0, 0.0, True, None), asyncio.Event()
    async with zabfast.Node(config, Tally()) as node, asyncio.TaskGroup() as tasks:
        tasks.create_task(_write(node, brief.writer, report, stop))
        tasks.create_task(_tell(node, report))
        async for order in orders:
            if order == b"time\n":
                report.pause = 0.0
            elif order == b"stop\n":
                stop.set()
            elif order == b"count\n":
                await node.sync()
                report.totals = node.machine.totals
        os._exit(0)  # the demo itself has been killed


if __name__ == "__main__":
    uvloop.run(_run())
