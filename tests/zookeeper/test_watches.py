"""Which watch fires on what, and where events fall among replies."""

import pytest
from support.zkrig import Rig
from support.zkwire import OPEN_ACL, Event, request

CREATED, DELETED, CHANGED, CHILDREN = 1, 2, 3, 4


@pytest.fixture
async def rig():
    return Rig(size=2)


@pytest.fixture
async def watcher(rig):
    return await rig.connect(0)


@pytest.fixture
async def writer(rig):
    writer = await rig.connect(1)
    await writer.create("/a")
    return writer


async def live_a_life(writer):
    await writer.call("setACL", "/a", OPEN_ACL, -1)
    await writer.create("/a/b")
    await writer.call("setData", "/a/b", b"", -1)
    await writer.call("setData", "/a", b"", -1)
    await writer.call("delete", "/a/b", -1)
    await writer.call("delete", "/a", -1)
    await writer.create("/a")


A, B = "/a", "/a/b"


@pytest.mark.parametrize(
    ("watch", "events"),
    [
        (request("exists", A, True), [(CHANGED, A)]),
        (request("exists", B, True), [(CREATED, B)]),
        (request("getData", A, True), [(CHANGED, A)]),
        (request("getData", B, True), []),
        (request("getChildren", A, True), [(CHILDREN, A)]),
        (request("getChildren2", "/", True), [(CHILDREN, "/")]),
        (
            request("addWatch", A, 0),
            [(CHILDREN, A), (CHANGED, A), (CHILDREN, A), (DELETED, A), (CREATED, A)],
        ),
        (
            request("addWatch", "/", 1),
            [(CREATED, B), (CHANGED, B), (CHANGED, A), (DELETED, B), (DELETED, A), (CREATED, A)],
        ),
    ],
)
async def test_what_fires(watcher, writer, watch, events):
    await watcher.exchange(watch)
    await live_a_life(writer)
    assert watcher.events() == events


async def test_overlapping_watches_give_one_event_and_the_parent_comes_last(watcher, writer):
    await watcher.exchange(
        request("getChildren", "/", True),
        request("getData", A, True),
        request("getChildren", A, True),
        request("addWatch", A, 0),
        request("addWatch", A, 1),
        request("addWatch", "/", 1),
    )
    await writer.call("delete", A, -1)
    assert watcher.events() == [(DELETED, A), (CHILDREN, "/")]


async def test_an_event_follows_the_reply_that_set_it_and_precedes_the_change(writer):
    write = request("setData", A, b"", -1)
    messages = await writer.exchange(write, request("getData", A, True), write)
    assert [message[0] for message in messages] == ["setData", "getData", CHANGED, "setData"]


async def test_a_multi_fires_in_order_when_it_succeeds(watcher, writer):
    await watcher.call("addWatch", A, 1)
    await writer.call("multi", request("create", B, b"", OPEN_ACL, 0), request("delete", B, -1))
    assert watcher.events() == [(CREATED, B), (DELETED, B)]


async def test_a_multi_fires_by_the_access_list_of_a_parent_that_it_deletes(watcher, writer):
    await watcher.call("addWatch", "/own", 0)
    held_by_nothing_else = [(31, "world", "anyone"), (1, "ip", "192.0.2.77")]
    await writer.call(
        "multi",
        request("create", "/own", b"", held_by_nothing_else, 0),
        request("create", "/own/child", b"", OPEN_ACL, 0),
        request("delete", "/own/child", -1),
        request("delete", "/own", -1),
    )
    kinds = [CREATED, CHILDREN, CHILDREN, DELETED]
    assert watcher.events() == [(kind, "/own") for kind in kinds]


async def test_events_need_the_right_to_read(watcher, writer):
    await watcher.call("addWatch", "/", 1)
    await writer.create("/secret", acl=[(2, "world", "anyone")])
    await writer.call("setData", "/secret", b"", -1)
    await writer.call("delete", "/secret", -1)
    await writer.create("/public")
    assert watcher.events() == [(CREATED, "/public")]


async def test_set_watches_reports_what_was_missed_and_arms_the_rest(rig, watcher, writer):
    await writer.create("/same")
    seen = rig.zxid
    await writer.call("setData", A, b"", -1)
    await writer.create(B)
    old = [A, "/same", "/gone"]
    *missed, reply = await watcher.exchange(
        request("setWatches2", seen, old, [B, "/later"], old, [B], ["/later"])
    )
    expected = [(CHANGED, A), (DELETED, "/gone"), (CREATED, B), (CHILDREN, A), (DELETED, "/gone")]
    assert missed == [Event(type, 3, path) for type, path in expected]
    assert reply.error == 0

    for path in ("/later", "/later/x", "/same/x"):
        await writer.create(path)
    for path in ("/same", B):
        await writer.call("setData", path, b"", -1)
    assert watcher.events() == [
        (CREATED, "/later"),
        (CREATED, "/later/x"),
        (CHILDREN, "/same"),
        (CHANGED, "/same"),
        (CHANGED, B),
    ]


async def test_removal_takes_only_the_named_kind(watcher, writer):
    await watcher.exchange(request("getData", A, True), request("addWatch", A, 0))
    errors = [await watcher.error("checkWatches", A, kind) for kind in range(1, 7)]
    assert errors == [-121, 0, 0, 0, -121, -5]
    await watcher.call("removeWatches", A, 4)
    assert await watcher.error("removeWatches", A, 4) == -121
    await live_a_life(writer)
    assert watcher.events() == [(CHANGED, A)]


async def test_watches_go_with_their_connection(rig, watcher, writer):
    tables = rig.service.router.watches.tables
    await watcher.exchange(*[request(op, A, True) for op in ("getData", "getChildren")])
    await watcher.exchange(*[request("addWatch", A, mode) for mode in (0, 1)])
    assert [table.count for table in tables] == [1] * 4
    watcher.close()
    await rig.run()
    assert [(table.count, table.by_path, table.by_client) for table in tables] == [(0, {}, {})] * 4
