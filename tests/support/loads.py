"""Writers that keep a node busy, and remember what it acknowledged."""

import asyncio
import collections
import contextlib
import itertools
import math
import os
import random
import secrets

import numpy
from support.machines import ROW_WORDS

import zabfast


class RowLoad:
    """Writes rows for a `Streams` machine, and counts those acknowledged in the file `record`."""

    def __init__(self, node, writer, record, style="pipeline", rows=16, **options):
        self.node = node
        self._rows = numpy.zeros((rows, ROW_WORDS), numpy.uint64)
        self._rows[:, 0], self._rows[:, 1] = writer, numpy.arange(rows)
        self._record = os.open(record, os.O_WRONLY)
        self._loading, self._tally = True, collections.Counter()
        self._load = asyncio.create_task(getattr(self, f"_{style}")(**options))

    async def stop(self):
        """Count the rows by outcome. Raises the error of any call that failed."""
        self._loading = False
        await self._load
        os.close(self._record)
        return self._tally

    def _write(self):
        call = self.node.propose_many(self._rows, math.inf)
        self._rows[:, 1] += len(self._rows)
        self._count("accepted")
        return call

    def _count(self, outcome):
        self._tally[outcome] += len(self._rows)

    def _acknowledge(self, call):
        with contextlib.suppress(zabfast.ResultLost):  # which says that it committed
            call.result()
        self._count("acknowledged")
        os.pwrite(self._record, self._tally["acknowledged"].to_bytes(8), 0)

    async def _pipeline(self, window=4, pause=0.002):
        calls = collections.deque()
        while self._loading or calls:
            if self._loading and len(calls) < window:
                await self.node.writable()
                calls.append(self._write())
                await asyncio.sleep(pause)
                continue
            with contextlib.suppress(zabfast.ResultLost):
                await calls[0]
            self._acknowledge(calls.popleft())

    async def _flood(self, cancel=False):
        """Call until refused, over and over, and wait for no result."""
        while self._loading:
            try:
                while True:
                    call = self._write()
                    if cancel:
                        call.cancel()
                        self.node.sync(math.inf).cancel()
                    else:
                        call.add_done_callback(self._acknowledge)
            except zabfast.NotCommitted:
                self._count("refused")
            await asyncio.sleep(0.002)


class TextLoad:
    """Four writers for a `Record` machine, whose history `check_history` can judge."""

    def __init__(self, node):
        self.node, self._writing = node, True
        self._acknowledged, self._wrote = [], asyncio.Event()
        self._writers = [asyncio.create_task(self._write(secrets.token_hex(4))) for _ in range(4)]

    async def stop(self):
        """Every entry acknowledged here. Raises if any call failed."""
        self._writing = False
        await asyncio.gather(*self._writers)
        return self._acknowledged

    async def more(self, count):
        """Every entry acknowledged here, once there are `count` more."""
        goal = len(self._acknowledged) + count
        while len(self._acknowledged) < goal:
            self._wrote.clear()
            wrote = asyncio.create_task(self._wrote.wait())
            done, _ = await asyncio.wait([wrote, *self._writers], return_when="FIRST_COMPLETED")
            for task in done:
                task.result()
        return list(self._acknowledged)

    async def _write(self, name):
        for number in itertools.count():
            if not self._writing:
                return
            with contextlib.suppress(zabfast.ResultLost):  # which says that it committed
                await self.node.propose(f"{name} {number}".encode())
            self._acknowledged.append(f"{name} {number}")
            self._wrote.set()
            await asyncio.sleep(random.uniform(0, 0.005))  # leaves the CPU to the commands


def check_history(entries, acknowledged):
    """Nothing acknowledged is missing, and each writer's entries come once each, in order."""
    assert acknowledged, "nothing was written"
    assert set(acknowledged) <= set(entries)
    due = {}
    for entry in entries:
        name, number = entry.split()
        assert int(number) == due.get(name, 0), f"{entry} is out of turn"
        due[name] = int(number) + 1
