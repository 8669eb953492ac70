"""The collector can run a finalizer at almost any step, and a finalizer can write."""

import asyncio
import gc
from contextlib import AsyncExitStack, contextmanager
from itertools import count
from threading import current_thread, main_thread

import pytest
from support.embedding import Journal, configs, leader_of, running

from zabfast import Client


@contextmanager
def littering(write):
    """Collections come at varying steps, and each runs a finalizer that calls `write`."""
    threshold, numbers, is_over = gc.get_threshold(), count(), False

    class Litter:
        def __init__(self):
            self.cycle = self

        def __del__(self):
            if not is_over and (number := next(numbers)) < 3000:
                if current_thread() is main_thread():  # the disk's threads collect too
                    write(b"late %d" % number)
                gc.set_threshold(1 + number % 23, 0)
                Litter()

    gc.collect()
    gc.set_threshold(1, 0)
    Litter()
    try:
        yield
    finally:
        is_over = True
        gc.set_threshold(*threshold)


@pytest.mark.parametrize("through", ["leader", "follower", "client"])
async def test_each_write_applies_once_and_gets_its_own_result(tmp_path, through):
    calls = {}

    def write(entry):
        calls[entry] = caller.propose(entry)

    async with running(configs(tmp_path), Journal) as nodes, AsyncExitStack() as stack:
        caller = leader = await leader_of(nodes)
        if through == "follower":
            caller = next(node for node in nodes if node is not leader)
        elif through == "client":
            caller = await stack.enter_async_context(Client(leader.address))
        await caller.propose(b"first")
        epoch = leader.status().epoch
        with littering(write):
            for round in range(40):
                for number in range(2 * round):
                    write(b"%d of %d" % (number, round))
                await caller.propose_many([b"many"] * 2)
        places = await asyncio.gather(*calls.values())
        await leader.sync()
        assert [leader.machine.entries[place - 1] for place in places] == list(calls)
        assert len(leader.machine.entries) == 1 + len(calls) + 80
        assert leader.status().epoch == epoch


async def test_no_write_joins_a_trim(tmp_path):
    calls = {}

    def write(entry):
        calls[entry] = node.propose(entry)

    async with running(configs(tmp_path, 1)) as [node]:
        first = await node.propose(b"first")
        with littering(write):
            for _ in range(40):
                await node.trim(first)
        written, logged = await asyncio.gather(*calls.values()), {}
        async for batch in node.subscribe(first):
            logged.update(zip(batch, batch.zxids, strict=True))
            if batch.zxids[-1] >= max(written):
                break
        assert logged == dict(zip(calls, written, strict=True))
