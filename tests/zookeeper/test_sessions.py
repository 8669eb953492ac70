"""Opening, moving and ending sessions, and the lease that protects a lock's holder."""

import asyncio

import pytest
from support.zkrig import EPOCH, Rig
from support.zkwire import OPEN_ACL, Reply, pack, request

from zabfast.zookeeper.sessions import entries


@pytest.fixture
async def rig():
    return Rig(size=3, tick_ms=500, max_session_ms=60_000, extended_types=True)


def credentials(client):
    return {"session": client.session, "password": client.password}


async def test_timeouts_are_clamped(rig):
    granted = [(await rig.connect(timeout=asked)).timeout for asked in (-1, 5000, 2**31 - 1)]
    assert granted == [1000, 5000, 60_000]


async def test_an_old_client_gets_no_read_only_flag(rig):
    client = rig.open()
    client.protocol.data_received(pack("b", pack("iqiqb", 0, 0, 5000, 0, bytes(16))))
    await rig.run()
    assert len(client.received) == 4 + 36


async def test_a_session_resumes_anywhere_with_its_password_alone(rig):
    first = await rig.connect(0)
    await first.create("/e", flags=1)
    assert first.password not in rig.snapshots()[0]

    thief = await rig.connect(1, session=first.session)
    assert (thief.session, thief.timeout, thief.password) == (0, 0, bytes(16))
    assert thief.closed
    assert not first.closed

    second = await rig.connect(1, **credentials(first))
    assert credentials(second) == credentials(first)
    assert first.closed
    assert (await second.call("exists", "/e", False)).owner == first.session


async def test_a_client_from_the_future_is_closed_without_a_reply(rig):
    client = await rig.connect(seen=rig.zxid + 100)
    assert (client.closed, client.session, rig.service.state.sessions) == (True, None, {})


async def test_writes_through_a_connection_that_the_session_left_have_no_effect(rig):
    old = await rig.connect(0)
    rig.service.node.cut_off = True
    old.send(request("create", "/late", b"", OPEN_ACL, 0), request("closeSession"))
    new = await rig.connect(1, **credentials(old))
    rig.service.node.cut_off = False
    await rig.run()
    assert await new.error("exists", "/late", False) == -101


@pytest.mark.parametrize("gave_up", [True, False])
async def test_a_delayed_handshake_takes_the_session_only_if_its_client_waits(rig, gave_up):
    first = await rig.connect(2)
    rig.service.node.cut_off = True
    delayed = await rig.connect(0, **credentials(first))
    if gave_up:
        delayed.close()
    other = await rig.connect(1, **credentials(first))
    rig.service.node.cut_off = False
    await rig.run()
    assert (other.closed, bool(delayed.received)) == (not gave_up, not gave_up)


async def test_closing_deletes_ephemerals_under_one_zxid_and_ends_the_pipeline(rig):
    owner, watcher = await rig.connect(0), await rig.connect(1)
    await owner.create("/e", flags=1)
    await owner.create("/f", flags=1)
    await watcher.call("addWatch", "/", 1)
    replies = await owner.exchange(
        request("closeSession"), request("create", "/g", b"", OPEN_ACL, 1)
    )
    assert (replies, owner.closed) == ([Reply("closeSession", 0)], True)
    assert sorted(watcher.events()) == [(2, "/e"), (2, "/f")]
    assert (await watcher.call("exists", "/", False)).pzxid == owner.zxid
    assert (await rig.connect(**credentials(owner))).session == 0


async def test_an_expiry_yields_to_a_later_touch_or_epoch(rig):
    client = await rig.connect(1)
    await client.create("/e", flags=1)
    session = rig.service.state.sessions[client.session]
    stale = entries.expire(session.id, session.touched, EPOCH)
    rig.services[1].sweep()
    await rig.run()
    rig.commit([stale, entries.expire(session.id, session.touched, EPOCH - 1)])
    assert not client.closed
    rig.commit([entries.expire(session.id, session.touched, EPOCH)])
    assert client.closed
    assert rig.service.state.tree.ephemerals == 0


async def test_only_a_session_that_speaks_is_touched(rig):
    talker, quiet = await rig.connect(), await rig.connect()
    sessions = rig.service.state.sessions
    for _ in range(2):
        before = {id: session.touched for id, session in sessions.items()}
        await talker.call("exists", "/", False)
        rig.service.sweep()
        await rig.run()
    assert sessions[talker.session].touched > before[talker.session]
    assert sessions[quiet.session].touched == before[quiet.session]


async def test_nothing_is_sent_once_the_lease_runs_out(rig):
    holder, writer = await rig.connect(0, timeout=3000), await rig.connect(1)
    await holder.call("addWatch", "/", 1)
    rig.service.node.cut_off = True
    holder.send(request("ping"))
    rig.service.sweep()  # a touch that is proposed now, and commits too late to help
    holder.messages()
    await asyncio.sleep(1.01)

    await writer.create("/a")
    rig.service.node.cut_off = False
    await rig.run()
    assert holder.messages() == []

    rig.service.node.cut_off = True
    assert await holder.exchange(request("ping")) == []
    rig.service.node.cut_off = False
    await rig.run()
    assert [message[0] for message in holder.messages()] == [1, "ping"]


async def test_containers_and_ttl_nodes_are_reaped_only_while_due(rig):
    client, state = await rig.connect(), rig.service.state
    for path in ("/used", "/unused", "/refilled"):
        _, stat = await client.call("createContainer", path, b"", OPEN_ACL, 4)
        assert stat.owner == 0
    for path in ("/used/x", "/refilled/x"):
        await client.create(path)
        await client.call("delete", path, -1)
    for path in ("/old", "/renewed"):
        await client.call("createTTL", path, b"", OPEN_ACL, 5, 1000)
    assert state.reapable(rig.time + 1) == [b"/used", b"/refilled"]
    rig.time += 2
    due = state.reapable(rig.time)
    assert len(due) == 4

    await client.create("/refilled/y")
    await client.call("setData", "/renewed", b"", -1)
    rig.commit([entries.reap(path) for path in due])
    left = await client.call("getChildren", "/", False)
    assert sorted(left) == ["refilled", "renewed", "unused", "zookeeper"]


@pytest.mark.parametrize("allowed", [True, False])
async def test_without_a_quorum_only_read_only_clients_are_served(allowed):
    rig = Rig(read_only_mode=allowed)
    earlier = await rig.connect()
    rig.service.set_serving(False)
    assert earlier.closed
    for hello in ({}, {"read_only": True, "seen": 1 << 40}, {"read_only": True, "session": 5}):
        refused = await rig.connect(**hello)
        assert (refused.closed, refused.session) == (True, None)

    reader = await rig.connect(read_only=True)
    assert reader.closed != allowed
    if allowed:
        assert reader.read_only
        assert await reader.call("getChildren", "/", False) == ["zookeeper"]
        assert await reader.error("setData", "/", b"", -1) == -119
        resumed = await rig.connect(read_only=True, **credentials(earlier))
        assert resumed.session == earlier.session
        rig.service.set_serving(True)
        assert reader.closed
        assert (await rig.connect(**credentials(reader))).session == 0


async def test_of_two_changes_to_one_version_of_the_server_lines_only_the_first_is_made(rig):
    state = rig.service.state
    rig.commit([entries.amend(state.servers_zxid, lines) for lines in (b"first\n", b"second\n")])
    assert state.servers == b"first\n"
