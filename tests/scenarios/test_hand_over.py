"""Handing the lead to a voter that lags. Writes wait meanwhile, so it may not take for ever."""

import asyncio
from contextlib import contextmanager
from unittest.mock import patch

import pytest
from support.schedules import scenario

from zabfast import NotCommitted
from zabfast._native.wire.mark import ACK

TIMEOUT = 1


@contextmanager
def lagging_under_load(c, seconds):
    """Node 1 writes all the time, and node 2's acks come late, as from a slow disk."""
    links = c.context(2).links
    send_mark = links.send_mark

    def late(to, kind, zxid):
        epoch = c[to].status().epoch

        def send():
            if c[to].status().epoch == epoch:
                send_mark(to, kind, zxid)

        if kind == ACK:
            c.network.loop.call_later(seconds, send)
        else:
            send_mark(to, kind, zxid)

    async def write():
        while True:
            c.write(1)
            await asyncio.sleep(0.05)

    with patch.object(links, "send_mark", late):
        load = asyncio.create_task(write())
        yield
        load.cancel()


@scenario(timeout=TIMEOUT)
async def test_a_voter_that_is_catching_up_is_waited_for(c):
    with lagging_under_load(c, 1.2 * TIMEOUT):
        await asyncio.sleep(3)
        await c[1].transfer_leadership(2, timeout=10)
        assert c.reached["leader"] == 1


@pytest.mark.parametrize("asker", [1, 2, 3])
@scenario(timeout=TIMEOUT)
async def test_a_voter_that_lags_too_far_costs_one_pause_and_is_refused(c, asker):
    with lagging_under_load(c, 5 * TIMEOUT):
        await asyncio.sleep(6)
        began = c.now
        with pytest.raises(NotCommitted, match="node 2 did not catch up"):
            await c[asker].transfer_leadership(2, timeout=30)
        await c.write(3)
        assert c.now - began < 2.2 * TIMEOUT
        await asyncio.sleep(10)
        assert c.reached["leader"] == 1


@scenario(timeout=TIMEOUT)
async def test_a_voter_whose_disk_stands_still_is_given_up_on_sooner(c):
    await asyncio.sleep(1)
    c.disk(2).stalled_until, began = c.now + 10, c.now
    await c.write(1)
    with pytest.raises(NotCommitted, match="node 2 did not catch up"):
        await c[1].transfer_leadership(2, timeout=30)
    await c.write(3)
    assert c.now - began < 0.7 * TIMEOUT


@scenario(timeout=TIMEOUT)
async def test_a_leader_that_nobody_can_take_over_from_is_not_removed(c):
    await asyncio.sleep(1)
    c.disk(2).stalled_until = c.disk(3).stalled_until = c.now + TIMEOUT
    c.write(1)
    await asyncio.sleep(0.01)
    with pytest.raises(NotCommitted, match="did not catch up"):
        await c[1].remove(1, timeout=30)
    await c.write(1)
    assert c.voters == [1, 2, 3]


@scenario(voters=5, timeout=TIMEOUT)
async def test_a_removal_that_waits_behind_a_lapsed_transfer_goes_ahead(c):
    await asyncio.sleep(1)
    c.disk(2).stalled_until = c.now + 10
    await c.write(1)
    transfer = asyncio.create_task(c[3].transfer_leadership(2))
    await c.until(lambda: c.reached["hand-over"])
    await c[4].remove(1)
    with pytest.raises(NotCommitted, match="node 2 did not catch up"):
        await transfer
