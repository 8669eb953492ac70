"""Quotas: what is counted, and what is refused."""

import io

import pytest
from support.importing import history_of, serve
from support.zkfiles import ZooKeeper
from support.zkrig import Requests, Rig
from support.zkwire import OPEN_ACL, request

QUOTA = "/zookeeper/quota"
SUPER = "super:D/InIHSb7yEEbrWz8b9l71RjZJU="


async def set_quota(client, path, limits):
    """As zkCli's setquota does."""
    await client.create(QUOTA + path)
    await client.create(f"{QUOTA}{path}/zookeeper_limits", limits)
    await client.create(f"{QUOTA}{path}/zookeeper_stats", b"count=0,bytes=0")


async def usage(client, path):
    data, stat = await client.call("getData", f"{QUOTA}{path}/zookeeper_stats", False)
    assert stat.length == len(data)
    return data.decode()


async def sizes(client, path):
    (reply,) = await client.exchange(request("getData", path, False))
    if reply.error:
        return []
    found = [reply.values[1].length]
    for name in await client.call("getChildren", path, False):
        found += await sizes(client, f"{path}/{name}")
    return found


@pytest.mark.parametrize("seed", range(3))
async def test_usage_is_true_through_any_history_and_in_a_restored_tree(seed):
    rig, requests = Rig(size=2, extended_types=True, super_digest=SUPER), Requests(seed)
    await set_quota(await rig.connect(), "/a", b"count=1,bytes=-1")
    seen = set()
    for _ in range(30):
        client = await rig.connect()
        await client.exchange(*[requests.request() for _ in range(60)], request("closeSession"))
        rig.services[1].machine.restore(io.BytesIO(rig.snapshots()[0]))
        for server in (0, 1):
            reader = await rig.connect(server)
            await reader.call("auth", 0, "digest", b"super:test")
            found = await sizes(reader, "/a")
            seen.add(text := await usage(reader, "/a"))
            assert text == f"count={len(found)},bytes={sum(found)}"
            reader.close()
    assert len(seen) > 5


async def test_an_imported_tree_arrives_with_its_quotas_counted(tmp_path):
    old = ZooKeeper(tmp_path, 8, 5)
    old.open_session()
    old.snapshot()
    for path, data in {
        "/t": b"12",
        f"{QUOTA}/t": b"",
        f"{QUOTA}/t/zookeeper_limits": b"count=-1,bytes=-1=;countHardLimit=2",
        f"{QUOTA}/t/zookeeper_stats": b"count=0,bytes=0",
        "/t/a": b"345",
    }.items():
        old.commit(old.create(path, data))
    client = await serve(history_of(old), enforce_quota=True).connect()
    assert await usage(client, "/t") == "count=2,bytes=5"
    assert await client.error("create", "/t/b", b"", OPEN_ACL, 0) == -125


async def test_hard_limits_refuse_and_soft_ones_warn(caplog):
    client = await Rig(enforce_quota=True).connect()
    await client.create("/t", b"12")
    await set_quota(client, "/t", b"count=-1,bytes=-1=;byteHardLimit=5;countHardLimit=3")
    await client.create("/t/a", b"34")
    assert await client.error("create", "/t/b", b"56", OPEN_ACL, 0) == -125
    assert await client.error("setData", "/t/a", b"3456", 7) == -125
    twice = await client.call("multi", *[request("create", "/t/n", b"", OPEN_ACL, 2)] * 2)
    assert [result.error for result in twice] == [0, -125]
    await client.create("/t/b", b"5")
    await client.create("/tt", b"not under /t")
    assert await usage(client, "/t") == "count=3,bytes=5"

    await client.call("setData", f"{QUOTA}/t/zookeeper_limits", b"count=3,bytes=-1", -1)
    await client.create("/t/c")
    assert "/t: its count would be 4, and the soft limit is 3" in caplog.text


@pytest.mark.parametrize("settings", [{}, {"enforce_quota": True, "version": 0}])
async def test_nothing_is_refused_unless_asked_for_and_known_to_every_server(settings):
    client = await Rig(**settings).connect()
    await set_quota(client, "/t", b"count=-1,bytes=-1=;countHardLimit=0")
    await client.create("/t")
    assert await usage(client, "/t") == "count=1,bytes=0"


@pytest.mark.parametrize(
    "limits", [None, b"", b"countHardLimit=x", b"\xff=", b"count=" + b"9" * 5000]
)
async def test_garbled_limits_limit_nothing(limits):
    client = await Rig(enforce_quota=True).connect()
    await set_quota(client, "/t", limits)
    await client.create("/t")
