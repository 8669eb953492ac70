"""No client can make the server hold more than a bounded amount for it."""

import pytest
from support.zkrig import Rig
from support.zkwire import OPEN_ACL, pack, request

from zabfast import OutcomeUnknown

BIG = bytes(500_000)


@pytest.fixture
async def rig():
    return Rig()


@pytest.fixture
async def client(rig):
    client = await rig.connect()
    await client.create("/big", BIG)
    return client


@pytest.mark.parametrize("size", [-1, 0, 7, 1001])
async def test_a_frame_of_a_bad_size_closes_after_earlier_replies(size):
    rig = Rig(max_request_bytes=1000)
    client = await rig.connect()
    largest = request("setData", "/", bytes(1000 - 21), -1)
    client.protocol.data_received(client.encode(largest) + pack("i", size))
    await rig.run()
    assert [reply.error for reply in client.messages()] == [0]
    assert client.closed


async def test_connections_are_limited_by_address_and_in_all():
    rig = Rig(max_connections_per_ip=2, max_connections=3)
    hosts = ["10.0.0.1"] * 3 + ["10.0.0.2"] * 2
    clients = [rig.open(host=host) for host in hosts]
    assert [client.closed for client in clients] == [False, False, True, False, True]
    clients[0].close()
    await rig.run()
    assert not rig.open(host="10.0.0.1").closed


async def test_a_client_that_stops_reading_is_no_longer_served_or_read(rig, client):
    client.protocol.pause_writing()
    sent = 0
    while client.reading:
        client.send(*[request("getData", "/big", False)] * 2, *[request("ping")] * 10_000)
        sent += 10_002
    await rig.run()
    assert sent < 100_000
    assert client.protocol.replies == 1  # the create

    client.protocol.resume_writing()
    replies = []
    while len(replies) < sent:
        await rig.run()
        replies += client.messages()
    assert client.reading


async def test_costly_requests_with_short_replies_do_not_hold_the_loop(rig, client):
    await client.call("multi", *[request("create", "/e", b"", OPEN_ACL, 3)] * 10_000)
    client.send(*[request("getEphemerals", "/none")] * 1000)
    assert 0 < len(client.messages()) < 1000
    client.close()


async def test_few_reads_wait_between_writes(rig, client):
    client.protocol.pause_writing()
    client.send(*[request("setData", "/", b"", -1), request("getData", "/big", False)] * 1000)
    await rig.run()
    assert client.protocol.replies < 70


async def test_a_watcher_that_never_reads_is_dropped(rig, client):
    path = await client.create("/" + "x" * 100_000)
    slow, prompt = await rig.connect(), await rig.connect()
    for watcher in (slow, prompt):
        await watcher.call("addWatch", path, 0)
    slow.protocol.pause_writing()
    await client.exchange(*[request("setData", path, b"", -1)] * 200)
    assert (slow.closed, prompt.closed, len(prompt.events())) == (True, False, 200)


async def test_a_multi_read_cannot_ask_for_a_huge_reply(client):
    assert await client.error("multiRead", *[request("getData", "/big", False)] * 1000) == -5


async def test_identities_and_access_lists_are_bounded(client):
    logins = [request("auth", 0, "digest", b"%01000d:x" % number) for number in range(17)]
    assert {reply.error for reply in await client.exchange(*logins[:15])} == {0}
    assert await client.error("setACL", "/", [(n, "auth", "") for n in range(100)], -1) == -114
    assert (await client.exchange(*logins[15:]))[-1].error == -115


async def test_writes_wait_in_order_while_the_engine_has_no_room(rig, client):
    rig.service.node.room.clear()
    sent = 0
    while client.reading:
        client.send(request("setData", "/big", BIG, -1))
        sent += 1
        await rig.run()
    assert sent < 20
    assert client.messages() == []
    rig.service.node.room.set()
    replies = []
    while len(replies) < sent:
        await rig.run()
        replies += client.messages()
    assert [reply.values[0].version for reply in replies] == list(range(1, sent + 1))


async def test_a_lost_proposal_closes_the_connections(rig, client):
    rig.service.node.cut_off = True
    await client.exchange(request("create", "/a", b"", OPEN_ACL, 0))
    rig.service.node.proposals.pop()[1].set_exception(OutcomeUnknown())
    await rig.run()
    assert client.closed
