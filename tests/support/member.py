"""A node that records every entry and can keep writing, here or in a process of its own."""

import asyncio
import functools
import itertools
import random
import secrets
from contextlib import suppress

import msgspec
from support.remote import Remote

import zabfast


class Record(zabfast.StateMachine):
    def __init__(self):
        self.entries = []

    def apply(self, zxid, data):
        self.entries.append(data.decode())
        return zxid

    def snapshot(self):
        return msgspec.msgpack.encode(self.entries)

    def restore(self, source):
        self.entries = msgspec.msgpack.decode(source.read())


class Member:
    def __init__(self, **settings):
        self.node = zabfast.Node(zabfast.Config(**{"call_timeout": 60} | settings), Record())
        self._writers, self._acknowledged = [], []
        self._wrote = asyncio.Event()

    async def start_writing(self):
        await self.node.sync()
        self._writing = True
        self._writers = [asyncio.create_task(self._write(secrets.token_hex(4))) for _ in range(4)]

    async def stop_writing(self):
        """Every entry acknowledged here. Raises if any call failed."""
        self._writing = False
        await asyncio.gather(*self._writers)
        return self._acknowledged

    async def keep_writing(self, count=20):
        """Every entry acknowledged here, once there are `count` more."""
        goal = len(self._acknowledged) + count
        while len(self._acknowledged) < goal:
            self._wrote.clear()
            wrote = asyncio.create_task(self._wrote.wait())
            done, _ = await asyncio.wait([wrote, *self._writers], return_when="FIRST_COMPLETED")
            for task in done:
                task.result()
        return list(self._acknowledged)

    async def entries(self, timeout=None):
        await self.node.sync(timeout)
        return list(self.node.machine.entries)

    async def propose(self, text, timeout=None):
        return await self.node.propose(text.encode(), timeout)

    async def close(self):
        try:
            await self.stop_writing()
        finally:
            await self.node.close()

    async def _write(self, name):
        for number in itertools.count():
            if not self._writing:
                return
            with suppress(zabfast.ResultLost):  # which says that it committed
                await self.propose(f"{name} {number}")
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


async def start_process(wrapper=(), **settings):
    """A started `Member` in a process of its own, with the same methods."""
    member = await Remote.spawn(functools.partial(Member, **settings), wrapper)
    try:
        await member.start()
    except BaseException:
        await member.kill()
        raise
    return member
