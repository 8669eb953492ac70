"""An idle node does not weigh the same news again and again, and misses no change for that."""

import asyncio

from support.schedules import scenario

from zabfast._protocol.admission import Admission
from zabfast._protocol.reconfig import Reconfigurer


async def come_to_rest(c):
    await asyncio.sleep(1)  # of simulated time, in which all hear of the last write
    await c.until(lambda: all(c.context(id).weighed == {1, 2, 3} for id in c.running))


@scenario
async def test_heartbeats_at_rest_lead_to_no_review_and_still_tell_the_time(c):
    await come_to_rest(c)
    reviews = []
    c.before(Admission, "hear", lambda *_: reviews.append("news"))
    c.before(Reconfigurer, "review", lambda _: reviews.append("membership"))
    c.disk(2).clock_error = 100
    await asyncio.sleep(5)
    assert not reviews
    assert c[1].status().peers[2].clock_skew > 90


@scenario
async def test_a_leader_at_rest_hands_over_at_once(c):
    await come_to_rest(c)
    await c[3].transfer_leadership(2, timeout=0.15)
    await c.write(3, timeout=0.15)


@scenario(machine=None, snapshot_bytes=4096)
async def test_a_change_of_its_own_has_a_node_weigh_old_news_again(c):
    await come_to_rest(c)
    context, weighed = c.context(3), set()
    before = dict(context.heard)
    c.before(Admission, "hear", lambda it, id, _: it._context is context and weighed.add(id))
    c.disk(3).capacity = c.disk(3).used
    await asyncio.sleep(2)
    assert c[3].status().problem.startswith("this node's volume is full")
    assert context.heard == before and weighed == {1, 2}
