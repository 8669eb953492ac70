"""What runs in each process of a `support.processes.Cluster`: a node, a load and disk faults."""

import asyncio
import collections
import contextlib
import logging
import math
import os
import threading

import numpy
from support.machines import ROW_WORDS

import zabfast


class Servant:
    def __init__(self, config, machine):
        logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
        self.node = zabfast.Node(config, machine)

    async def read(self, method, timeout=None, *, stale=False):
        if not stale:
            await self.node.sync(timeout)
        return getattr(self.node.machine, method)()

    def tune(self, **attributes):
        vars(self.node.machine).update(attributes)

    async def busiest_turn(self, batches):
        """The most batches that `Streams` applies in one turn of the loop, among the next few."""
        machine, most = self.node.machine, 0
        goal = machine.batches + batches
        while (before := machine.batches) < goal:
            await asyncio.sleep(0)
            most = max(most, machine.batches - before)
        return most

    def freeze_disk(self):
        """Hold up the thread that writes the log, as a hung fdatasync would."""
        self._thawed = threading.Event()
        self.node._replica.journal.run(self._thawed.wait)

    def thaw_disk(self):
        self._thawed.set()

    def start_load(self, writer, record, style="pipeline", rows=16, **options):
        """Write rows for a `Streams` machine, and count those acknowledged in the file `record`."""
        self._rows = numpy.zeros((rows, ROW_WORDS), numpy.uint64)
        self._rows[:, 0], self._rows[:, 1] = writer, numpy.arange(rows)
        self._record = os.open(record, os.O_WRONLY)
        self._loading, self._tally = True, collections.Counter()
        self._load = asyncio.create_task(getattr(self, f"_{style}")(**options))

    async def stop_load(self):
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
