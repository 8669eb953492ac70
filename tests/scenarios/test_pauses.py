"""A paused node does nothing at all, even for its own callers."""

import asyncio

import pytest
from support.schedules import scenario

from zabfast import ZabError


@scenario(voters=1)
async def test_a_paused_node_sends_no_call_on_its_way(c):
    await c.write(1)
    logged = c[1].status().logged
    c.pause(1, 0.3)
    write, sync = c[1].propose(b"a"), c[1].sync()
    await asyncio.sleep(0.2)
    assert c[1].status().logged == logged and not sync.done()
    await asyncio.gather(write, sync)


@scenario(voters=3)
async def test_a_paused_node_times_no_call_out(c):
    c.kill(2)
    c.kill(3)
    calls = c[1].propose(b"a", 0.1), c[1].sync(0.1)
    await asyncio.sleep(0.01)
    c.pause(1, 0.3)
    await asyncio.sleep(0.2)
    assert not any(call.done() for call in calls)
    for call in calls:
        with pytest.raises(ZabError):
            await call
