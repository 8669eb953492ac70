"""What each request does to the tree, and which error comes first."""

import asyncio
import base64
import hashlib
import itertools
from random import Random

import pytest
from support.zkrig import Rig
from support.zkwire import OPEN_ACL, Reply, Request, Stat, request

from zabfast.zookeeper.connection import outbox

NOBODY = [(0, "world", "anyone")]


def digest(secret):
    hashed = base64.b64encode(hashlib.sha1(secret.encode()).digest()).decode()
    return f"{secret.partition(':')[0]}:{hashed}"


@pytest.fixture
async def rig():
    return Rig(extended_types=True, super_digest=digest("super:test"))


@pytest.fixture
async def client(rig):
    return await rig.connect()


async def test_built_in_znodes(client):
    assert await client.call("exists", "/", False) == Stat(0, 0, 0, 0, 0, -1, 0, 0, 0, 1, 0)
    assert sorted(await client.call("getChildren", "/zookeeper", False)) == ["config", "quota"]
    acl, stat = await client.call("getACL", "/zookeeper/config")
    assert (acl, stat.aversion) == ([(1, "world", "anyone")], -1)


async def test_stat_follows_each_change(rig, client):
    _, made = await client.call("create2", "/a", b"one", OPEN_ACL, 0)
    born, then = rig.zxid, int(rig.time * 1000)
    assert made == Stat(born, born, then, then, 0, 0, 0, 0, 3, 0, born)

    rig.time += 1
    stat = await client.call("setData", "/a", b"three", 0)
    assert stat == made._replace(mzxid=rig.zxid, mtime=then + 1000, version=1, length=5)
    assert await client.call("setACL", "/a", OPEN_ACL, 0) == stat._replace(aversion=1)

    await client.create("/a/b")
    await client.create("/a/c")
    await client.call("delete", "/a/b", 0)
    deleted = rig.zxid
    await client.call("setData", "/a/c", b"", -1)
    expected = stat._replace(aversion=1, cversion=3, children=1, pzxid=deleted)
    assert await client.call("getData", "/a", False) == (b"three", expected)


async def test_null_data_stays_distinct_from_empty(client):
    await client.create("/a", None)
    for data in (None, b"", None, b"x", None):
        await client.call("setData", "/a", data, -1)
        assert (await client.call("getData", "/a", False))[0] == data


async def test_sequence_numbers_count_creates_but_not_deletes(client):
    await client.create("/q")
    await client.create("/q/plain")
    await client.call("delete", "/q/plain", -1)
    assert await client.create("/q/n-", flags=2) == "/q/n-0000000001"
    assert await client.create("/q/", flags=3) == "/q/0000000002"


async def test_descendants_and_ephemerals_are_listed(client):
    for path, flags in [("/a", 0), ("/a/b", 0), ("/a/b/e", 1), ("/f", 1)]:
        await client.create(path, flags=flags)
    assert await client.call("getAllChildrenNumber", "/a") == 2
    assert await client.call("getAllChildrenNumber", "/") == 7
    assert await client.call("getEphemerals", "/a") == ["/a/b/e"]
    assert sorted(await client.call("getEphemerals", "/")) == ["/a/b/e", "/f"]
    await client.call("delete", "/a/b/e", -1)
    assert await client.call("getAllChildrenNumber", "/a") == 1


@pytest.mark.parametrize(
    ("asked", "error"),
    [
        (request("create", "bad", b"", [], 9), -8),
        (request("create", "bad", b"", [], 0), -8),
        (request("create", "/x", b"", OPEN_ACL, -1), -8),
        (request("multi", request("create", "/x", b"", OPEN_ACL, 5)), -5),
        (request("multi", request("sync", "/")), -5),
        (request("create", "/no/x", b"", [], 0), -114),
        (request("create", "/no/..", b"", OPEN_ACL, 0), -101),
        (request("create", "/locked/..", b"", OPEN_ACL, 0), -102),
        (request("create", "/parent/..", b"", OPEN_ACL, 0), -8),
        (request("create", "/parent//x", b"", OPEN_ACL, 0), -101),
        (request("create", "/", b"", OPEN_ACL, 0), -110),
        (request("create", "/ephemeral/x", b"", OPEN_ACL, 0), -108),
        (request("create", None, b"", OPEN_ACL, 0), -5),
        (request("create", None, b"", OPEN_ACL, 9), -8),
        (request("createTTL", None, b"", OPEN_ACL, 5, 10), -5),
        (request("createTTL", None, b"", OPEN_ACL, 5, 1 << 40), -8),
        (request("delete", None, -1), -5),
        (request("create", "/x", b"", OPEN_ACL, 5), -8),
        (request("createTTL", "/x", b"", OPEN_ACL, 5, 1 << 40), -8),
        (request("createTTL", "/x", b"", OPEN_ACL, 0, 10), -8),
        (request("delete", "/zookeeper/quota", -1), -8),
        (request("delete", "/", -1), -8),
        (request("delete", "/locked/none", -1), -102),
        (request("delete", "/none", 7), -101),
        (request("delete", "/parent", 7), -103),
        (request("delete", "/parent", 0), -111),
        (request("setData", "", b"", -1), -8),
        (request("setData", "/parent/", b"", -1), -8),
        (request("setData", "/locked", b"", 7), -102),
        (request("setData", "/parent", b"", 7), -103),
        (request("setACL", "/none", [], -1), -114),
        (request("setACL", "/none", OPEN_ACL, -1), -101),
        (request("setACL", "/parent", OPEN_ACL, 7), -103),
        (request("getData", "/parent/", False), -101),
        (request("getData", "/locked", False), -102),
        (request("exists", "/locked", False), -102),
        (Request("reconfig", (None, "1", None, -1), cut=1), -5),
        (request("reconfig", "server.4=[::1]:1:2:observer;3", "1, 2", None, -1), -123),
        (Request("setData", ("/parent", b"", -1), cut=1), -5),
        (Request("getData", ("/parent", False), cut=1), -5),
    ],
)
async def test_errors(client, asked, error):
    for path in ("/parent", "/parent/child"):
        await client.create(path)
    await client.create("/locked", acl=NOBODY)
    await client.create("/ephemeral", flags=1)
    assert await client.exchange(asked) == [Reply(asked.op, error)]
    assert not client.closed


async def test_the_characters_of_a_path(client):
    edges = [0x1F, 0x20, 0x7E, 0x7F, 0x9F, 0xA0, 0x7FF, 0x800, 0xD7FF, 0xE000, 0xF8FF, 0xF900]
    for point in [*edges, 0xFFEF, 0xFFF0, 0x10000]:
        allowed = 0x20 <= point < 0x7F or 0xA0 <= point < 0xD800 or 0xF900 <= point < 0xFFF0
        assert await client.error("create", f"/{point:c}", b"", OPEN_ACL, 0) == (not allowed) * -8
    for broken in (b"\xc0\xaf", b"\xe0\x82\xa0", b"\xe2\x82", b"\x80", b"\xed\xa0\x80"):
        path = "/" + broken.decode(errors="surrogateescape")
        assert await client.error("create", path, b"", OPEN_ACL, 0) == -8
    assert await client.create("/...") == "/..."


async def test_ttl_nodes_need_the_setting():
    client = await Rig().connect()
    assert await client.error("createTTL", "/x", b"", OPEN_ACL, 5, 10) == -6
    assert not client.closed


@pytest.mark.parametrize(
    ("asked", "error"),
    [
        (request("unknown"), -6),
        (request("check", "/", -1), -6),
        (request("auth", 0, "kerberos", b""), -115),
    ],
)
async def test_some_errors_close_the_connection(client, asked, error):
    assert await client.exchange(asked, request("ping")) == [Reply(asked.op, error)]
    assert client.closed


async def test_a_multi_sees_its_own_effects_under_one_zxid(rig, client):
    made, changed, *_ = await client.call(
        "multi",
        request("create2", "/a", b"", OPEN_ACL, 0),
        request("setData", "/a", b"x", 0),
        request("check", "/a", 1),
        request("create", "/a/b", b"", OPEN_ACL, 0),
        request("delete", "/a/b", 0),
    )
    assert made.values[1].czxid == changed.values[0].mzxid == rig.zxid
    assert (await client.call("exists", "/a", False)).cversion == 2


async def test_in_a_multi_the_mode_says_what_a_create_makes(client):
    results = await client.call(
        "multi",
        request("createTTL", "/a", b"", OPEN_ACL, 0, 10),
        request("createContainer", "/b", b"", OPEN_ACL, 1),
        request("create", "/c", b"", OPEN_ACL, 4),
        request("createTTL", "/d", b"", OPEN_ACL, 5, 10),
    )
    assert [result.op for result in results] == ["create", "create", "create2", "create2"]
    assert await client.call("getEphemerals", "/") == ["/b"]


async def test_a_failed_multi_leaves_no_trace(client):
    await client.create("/a", b"old")
    await client.create("/a/e", None, [(15, "world", "anyone")], flags=1)
    await client.call("addWatch", "/", 1)
    look = [
        request(op, path, False) for op in ("getData", "getChildren") for path in ("/a", "/a/e")
    ]
    look += [request("getACL", "/a/e"), request("getEphemerals", "/")]
    before = await client.exchange(*look)
    results = await client.call(
        "multi",
        request("setData", "/a", b"longer", -1),
        request("delete", "/a/e", -1),
        request("create", "/a/e", b"new", OPEN_ACL, 0),
        request("create", "/a/e/", b"", OPEN_ACL, 3),
        request("check", "/a", 0),
        request("delete", "/a", -1),
    )
    assert [result.error for result in results] == [0, 0, 0, 0, -103, -2]
    assert await client.exchange(*look) == before


async def test_the_reads_of_a_multi_read_fail_alone(client):
    reads = request("getData", "/none", True), request("getChildren", "/", True)
    assert await client.call("multiRead", *reads) == (
        Reply("error", -101, (-101,)),
        Reply("getChildren", 0, (["zookeeper"],)),
    )
    await client.create("/none")  # fires no watch


async def test_a_null_auth_id_and_an_empty_one_are_not_repeats(client):
    await client.call("auth", 0, "digest", b"ann:secret")
    await client.create("/a", acl=[(31, "auth", None), (31, "auth", ""), (31, "auth", "")])
    assert (await client.call("getACL", "/a"))[0] == [(31, "digest", digest("ann:secret"))] * 2


async def test_digest_identities(rig, client):
    assert await client.error("create", "/a", b"", [(31, "auth", None)], 0) == -114
    await client.call("auth", 0, "digest", b"ann:secret")
    assert await client.call("whoAmI") == [("ip", "127.0.0.1"), ("digest", "ann")]
    await client.create("/a", acl=[(31, "auth", None), *[(1, "world", "anyone")] * 2])
    assert (await client.call("getACL", "/a"))[0] == [
        (31, "digest", digest("ann:secret")),
        (1, "world", "anyone"),
    ]

    other = await rig.connect()
    await other.call("auth", 0, "digest", b"ann:guess")
    assert (await other.call("getACL", "/a"))[0][0] == (31, "digest", "ann:x")
    write = request("setData", "/a", b"", -1)
    replies = await other.exchange(write, request("auth", 0, "digest", b"super:test"), write)
    assert [reply.error for reply in replies] == [-102, 0, 0]


@pytest.mark.parametrize(
    ("network", "host", "error"),
    [
        ("10.1.0.0/16", "10.1.2.3", 0),
        ("10.1.0.0/16", "10.2.2.3", -102),
        ("10.1.2.3", "10.1.2.3", 0),
        ("0.0.0.0/0", "::1", -102),
        ("fe80::/10", "fe80::1", 0),
    ],
)
async def test_ip_identities(rig, network, host, error):
    client = await rig.connect(host=host)
    await client.create("/a", acl=[(31, "ip", network)])
    assert await client.error("setData", "/a", b"", -1) == error
    assert await client.error("getData", "/a", False) == error


async def test_pipelined_reads_see_exactly_the_writes_before_them(rig, client):
    await client.create("/a")
    script = []
    for number in range(200):
        script += [request("setData", "/a", b"%d" % number, -1)]
        script += [request("getData", "/a", False)] * (number % 50)
    version = 0
    replies = await client.exchange(*script)
    for reply in replies:
        version += reply.op == "setData"
        assert reply.values[-1].version == version
    assert (len(replies), version) == (len(script), 200)


async def test_a_turn_makes_one_proposal_and_one_write_a_connection(rig):
    clients = [await rig.connect() for _ in range(3)]
    rig.service.node.cut_off = True
    for client in clients:
        client.writes = 0
        client.send(*[request("setData", "/", b"", -1), request("exists", "/", False)] * 10)
    await rig.run()
    assert [len(entries) for entries, _ in rig.service.node.proposals] == [30]
    rig.service.node.cut_off = False
    await rig.run()
    assert [(client.writes, len(client.messages())) for client in clients] == [(1, 20)] * 3


@pytest.mark.parametrize(
    ("arrivals", "seconds", "sizes"),
    [
        pytest.param([1, 1], 0, [1, 1], id="a lone write goes at once"),
        pytest.param([2, 1, 1], 0, [4], id="a stream gathers"),
        pytest.param([2, 0, 1], 0, [2, 1], id="a gap ends it"),
        pytest.param([2] * 8, 0, [10, 6], id="turns are bounded"),
        pytest.param([2, 2], 0.002, [2, 2], id="time is bounded"),
    ],
)
async def test_writes_gather_while_each_turn_brings_more(
    rig, client, monkeypatch, arrivals, seconds, sizes
):
    rig.service.node.cut_off = True
    monkeypatch.setattr(outbox, "monotonic", itertools.count(0, seconds).__next__)
    for count in arrivals:
        client.send(*[request("setData", "/", b"", -1)] * count)
        await asyncio.sleep(0)
    await rig.run()
    assert [len(entries) for entries, _ in rig.service.node.proposals] == sizes


async def test_every_path_is_found_as_thousands_come_and_go():
    client, random, present = await Rig().connect(), Random(0), set()
    paths = [f"/{number}" for number in range(2000)]  # which fill the index almost to its limit
    for share in 1, 0.5, 0.1, 0.9, 0.5:
        chosen = random.sample(paths, int(share * len(paths)))
        await client.exchange(
            *(
                request("delete", path, -1)
                if path in present
                else request("create", path, b"", OPEN_ACL, 0)
                for path in chosen
            )
        )
        present ^= set(chosen)
        replies = await client.exchange(*(request("exists", path, False) for path in paths))
        assert [not reply.error for reply in replies] == [path in present for path in paths]
