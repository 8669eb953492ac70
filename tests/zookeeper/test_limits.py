"""No client can make the server hold more than a bounded amount for it."""

import asyncio

import pytest
from support.waiting import until
from support.zkrig import Rig
from support.zkwire import OPEN_ACL, pack, request

from zabfast import OutcomeUnknown
from zabfast.zookeeper.sessions import entries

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
    client.send(*[request("setData", "/", b"", -1), request("getData", "/", False)] * 1000)
    client.protocol.pause_writing()
    await rig.run()
    assert 1 < client.protocol.replies < 70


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


@pytest.mark.parametrize(("written", "data"), [("/", b""), ("/grows", BIG)], ids=["big", "grown"])
async def test_large_reads_behind_a_write_wait_until_the_client_reads(rig, client, written, data):
    await client.create("/grows")
    read = request("getData", "/big" if written == "/" else written, False)
    before = client.protocol.replies
    client.send(request("setData", written, data, -1), *[read] * 32, request("sync", "/"))
    client.protocol.pause_writing()
    await rig.run()
    assert client.protocol.replies == before + 1
    client.protocol.resume_writing()
    await rig.run()
    assert len(client.messages()) == 34


async def test_reads_that_others_make_large_while_they_wait_cost_the_connection(rig, client):
    await client.create("/grows")
    reader, write = await rig.connect(), request("sync", "/")
    client.send(request("setData", "/grows", BIG, -1))
    reader.send(write, *[request("getData", "/grows", False)] * 32, write)
    await rig.run()
    assert reader.closed
    assert len(reader.received) < 3_000_000


async def test_a_touch_and_a_handshake_pass_the_writes_that_wait(rig, client):
    writers = [await rig.connect() for _ in range(20)]
    rig.service.node.cut_off = True
    for writer in writers:
        await writer.exchange(request("setData", "/big", BIG, -1))
    await client.call("ping")
    rig.service.sweep()
    await rig.connect()
    proposed = [entry for batch, _ in rig.service.node.proposals for entry in batch]
    assert {entry[1] for entry in proposed if len(entry) < 1000} == {2, 3}
    assert sum(map(len, proposed)) < 3_200_000
    rig.service.node.cut_off = False
    await rig.run()
    assert [len(writer.messages()) for writer in writers] == [1] * 20


async def storm(watchers, ephemerals):
    """A rig, a session that owns many znodes, and clients that watch them all."""
    rig = Rig(max_connections_per_ip=0)
    owner = await rig.connect()
    for _ in range(ephemerals // 1000):
        await owner.call("multi", *[request("create", "/e", b"", OPEN_ACL, 3)] * 1000)
    clients = [await rig.connect() for _ in range(watchers)]
    for each in clients:
        await each.call("addWatch", "/", 1)
    return rig, owner, clients


async def test_a_storm_of_events_leaves_in_turns_and_ahead_of_later_replies():
    rig, owner, watchers = await storm(watchers=100, ephemerals=3000)
    bystander, first = await rig.connect(), watchers[0]
    owner.send(request("closeSession"))
    first.send(request("create", "/after", b"", OPEN_ACL, 0), request("exists", "/after", False))
    while not rig.service.node.proposals:
        await asyncio.sleep(0)
    rig.commit(rig.service.node.proposals.popleft()[0], rig.service)
    assert 0 < len(first.received) < 1000 * 44
    bystander.send(request("ping"))
    assert len(bystander.messages()) == 1
    await rig.run()
    *events, created, exists = first.messages()
    assert [event.path for event in events] == [f"/e{n:010}" for n in range(3000)] + ["/after"]
    assert (created.op, exists.op, exists.error) == ("create", "exists", 0)
    assert watchers[-1].messages() == events


async def test_watchers_are_dropped_when_events_pile_up_without_end():
    rig, owner, watchers = await storm(watchers=100, ephemerals=1000)
    await owner.create(path := "/" + "x" * 300_000)
    deletes = [request("delete", f"/e{n:010}", -1) for n in range(1000)]
    prefix = entries.request_prefix(owner.session, owner.session, b"\1" + pack("b", bytes(4)))
    writes = [(2, each) for each in deletes] + [(5, request("setData", path, b"", -1))] * 1000
    owner.close()
    await rig.run()
    rig.commit([prefix + pack("i", opcode) + each.body() for opcode, each in writes])
    await rig.run()
    assert all(watcher.closed for watcher in watchers)
    assert await (await rig.connect()).call("sync", "/") == "/"


@pytest.mark.parametrize("word", [b"wchc", b"wchp"])
async def test_a_long_report_leaves_in_turns_and_only_as_it_is_read(word):
    rig = Rig(four_letter_words=["*"])
    rig.service.mode = lambda: "standalone"
    watcher, asker = await rig.connect(), rig.open()
    for start in range(0, 100_000, 20_000):
        paths = [f"/a/path/{number}" for number in range(start, start + 20_000)]
        await watcher.call("setWatches", 0, [], paths, [])
    asker.protocol.pause_writing()
    asker.protocol.data_received(word)
    asker.protocol.resume_writing()
    await asyncio.sleep(0)
    assert len(asker.received) < 300_000
    while not asker.closed:
        await asyncio.sleep(0)
    assert asker.received.count(b"/a/path/") == 100_000

    watcher.close()
    await asyncio.sleep(0)
    assert 0 < rig.service.router.watches.tables[0].count < 100_000
    await until(lambda: not rig.service.router.watches.tables[0].count)


async def test_each_refusal_is_logged_but_a_flood_is_not(caplog):
    rig = Rig(max_request_bytes=1000)
    await (await rig.connect()).exchange(request("setData", "/", bytes(1000), -1))
    await (await rig.connect()).exchange(request("auth", 0, "kerberos\x1b", b""))
    await (await rig.connect()).exchange(request("unknown"))
    await rig.connect(seen=9 << 32)
    await rig.connect(session=7)
    rig.open().protocol.data_received(b"GET / HTTP/1.1")
    causes = ["jute.maxbuffer is 1000", "kerberos\\x1b", "opcode 999", "0x900000000", "0x7", "GET"]
    assert all(cause in line for cause, line in zip(causes, caplog.messages, strict=True))
    for _ in range(50):
        await rig.connect(session=7)
    assert len(caplog.messages) < 20
