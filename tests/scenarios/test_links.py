"""What ends a link, and how soon it is dialled again."""

import asyncio

import pytest
from support.schedules import scenario

from zabfast._native.wire.mark import ACK, COMMIT, DURABLE, pack_mark


async def drop_young_links(c, seconds):
    """For a while, node 1 drops each link soon after its handshake. Gives how many it dropped."""
    links, dropped, end = c.links(1), 0, c.now + seconds
    while c.now < end:
        await asyncio.sleep(0.05)
        if 2 in links:
            links[2].close("a protocol error")
            dropped += 1
    return dropped


@scenario(voters=2)
async def test_links_that_keep_dying_young_are_dialled_ever_less_often(c):
    await drop_young_links(c, 3)
    assert 0 < await drop_young_links(c, 5) <= 2 * 20  # each end waits 0.25 s or more
    await c.write(1)


@scenario(voters=2)
async def test_a_link_that_has_lived_is_dialled_again_at_once(c):
    await drop_young_links(c, 5)
    await asyncio.sleep(2)
    links = c.links(1)
    links[2].close("a protocol error")
    await asyncio.sleep(0.05)
    assert 2 in links


@pytest.mark.parametrize(
    ("sender", "receiver", "kind"), [(2, 1, COMMIT), (2, 1, DURABLE), (1, 2, ACK)]
)
@scenario(voters=2)
async def test_a_mark_of_the_other_role_ends_the_link(c, sender, receiver, kind):
    link = c.links(receiver)[sender]
    c.links(sender)[receiver].write(pack_mark(kind, c[sender].status().logged))
    await c.until(lambda: link.closed)
    assert "mark" in link.closed
    await c.write(2)
