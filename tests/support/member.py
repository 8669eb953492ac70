"""A node under test, with its loads. It uses only the public API, so any release can run it."""

import asyncio
import inspect

from support.loads import RowLoad, TextLoad

import zabfast


class Member:
    """Any method that is not defined here is the node's, and gives an awaitable."""

    def __init__(self, settings, machine):
        self.node = zabfast.Node(zabfast.Config(**settings), machine)
        self._texts = None

    def __getattr__(self, name):
        async def call(*args, **kwargs):
            result = getattr(self.node, name)(*args, **kwargs)
            return await result if inspect.isawaitable(result) else result

        return call

    async def close(self):
        try:
            if self._texts:
                await self._texts.stop()
        finally:
            await self.node.close()

    kill = close  # the nearest thing to it inside the test's own process

    async def propose(self, entry, timeout=None):
        return await self.node.propose(entry.encode() if isinstance(entry, str) else entry, timeout)

    async def read(self, method, timeout=None, *, stale=False):
        if not stale:
            await self.node.sync(timeout)
        return getattr(self.node.machine, method)()

    # For a Streams machine

    async def tune(self, **attributes):
        vars(self.node.machine).update(attributes)

    async def busiest_turn(self, batches):
        """The most batches that `Streams` applies in one turn of the loop, among the next few."""
        machine, most = self.node.machine, 0
        goal = machine.batches + batches
        while (before := machine.batches) < goal:
            await asyncio.sleep(0)
            most = max(most, machine.batches - before)
        return most

    async def start_load(self, *args, **options):
        self._rows = RowLoad(self.node, *args, **options)

    async def stop_load(self):
        return await self._rows.stop()

    # For a Record machine

    async def entries(self, timeout=None):
        await self.node.sync(timeout)
        return list(self.node.machine.entries)

    async def start_writing(self):
        await self.node.sync()
        self._texts = TextLoad(self.node)

    async def keep_writing(self, count=20):
        return await self._texts.more(count)

    async def stop_writing(self):
        return await self._texts.stop()
