"""Replicas agree byte for byte, and a snapshot shows one moment however long it takes."""

import asyncio
import base64
import contextlib
import io
import json
import lzma
from pathlib import Path

import pytest
from support.zkrig import Batch, Requests, Rig
from support.zkwire import OPEN_ACL, OPS, pack, request

from zabfast import ZabError
from zabfast.testing import Cluster
from zabfast.zookeeper.sessions import entries
from zabfast.zookeeper.sessions.machine import Machine


async def churn(rig, requests, rounds):
    """Random requests, from sessions that come and go."""
    for _ in range(rounds):
        client = await rig.connect(requests.randrange(len(rig.services)))
        script = [requests.request() for _ in range(60)]
        await client.exchange(*script, *[request("closeSession")] * requests.randrange(2))
        client.close()
        rig.time += 0.5


async def walk(client, path="/"):
    """All that a client can learn of the tree."""
    names = sorted(await client.call("getChildren", path, False))
    return [
        await client.call("getData", path, False),
        await client.call("getACL", path),
        await client.call("getAllChildrenNumber", path),
        {name: await walk(client, f"{path.rstrip('/')}/{name}") for name in names},
    ]


@pytest.mark.parametrize("seed", range(4))
async def test_a_restored_replica_keeps_step_with_one_that_replayed(seed):
    rig, requests = Rig(size=2, extended_types=True), Requests(seed)
    for _ in range(10):
        await churn(rig, requests, 4)
        replayed, restored = rig.snapshots()
        assert replayed == restored
        rig.services[1].node.machine.restore(io.BytesIO(replayed))
    assert rig.service.state.tree.count > 20

    views = []
    for server, service in enumerate(rig.services):
        client = await rig.connect(server)
        for login in (b"ann:a", b"bob:b"):
            await client.call("auth", 0, "digest", login)
        tree = service.state.tree
        views.append((await walk(client), tree.count, tree.ephemerals, tree.data_bytes))
    assert views[0] == views[1]


@pytest.mark.parametrize("seed", range(3))
async def test_changes_during_snapshots_do_not_show_in_them(seed):
    rig, requests = Rig(extended_types=True), Requests(seed)
    client = await rig.connect()
    for number in range(6):  # spreads the small znodes over several blocks
        await churn(rig, requests, 2)
        await client.exchange(request("create", f"/pad{number}", bytes(900_000), OPEN_ACL, 0))

    running = []
    for _ in range(12):
        running.append((rig.snapshots()[0], rig.service.node.machine.snapshot(), []))
        await churn(rig, requests, 2)
        for _, snapshot, chunks in running:
            chunks.append(next(snapshot, b""))
    assert all(running[0][2][:4])
    for expected, snapshot, chunks in running:
        assert b"".join([*chunks, *snapshot]) == expected


@pytest.mark.parametrize("seed", range(3))
def test_replicas_agree_through_crashes_and_partitions(seed):
    """The cluster checks determinism, the snapshot's round trip and each replica's final state."""
    requests = Requests(seed)
    credentials = b"\2" + pack("bb", bytes([127, 0, 0, 1]), b"ann:hash")

    async def one_session(node):
        hello = entries.connect(0, 0, 0, 0, 1000, b"password")
        (id,) = await node.propose_many([hello], timeout=1)
        writes = [requests.request(op) for op in (*Requests.WRITES, "multi", "setACL") * 3]
        prefix = entries.request_prefix(id, id, credentials)
        batch = [prefix + pack("i", OPS[each.op][0]) + each.body() for each in writes]
        batch += [entries.reap(path) for path in node.machine.state.reapable(node.machine.time)]
        batch += [requests.choice([entries.touch([(id, id)]), entries.expire(id, id, id >> 32)])]
        await node.propose_many(batch, timeout=1)

    async def scenario(cluster):
        chaos = asyncio.create_task(cluster.chaos(10))
        while not chaos.done():
            with contextlib.suppress(ZabError):
                await one_session(cluster[requests.randint(1, 3)])
            await asyncio.sleep(0.02)
        await chaos
        cluster.wipe(3)
        await cluster.settle()
        return cluster[3].machine.state.tree.count, cluster[3].stats()

    znodes, stats = Cluster(Machine, seed=seed).run(scenario)
    assert znodes > 20
    assert stats.snapshots_restored


async def test_an_abandoned_snapshot_ends():
    rig = Rig()
    snapshot = rig.service.node.machine.snapshot()
    await churn(rig, Requests(0), 2)
    snapshot.close()
    assert list(snapshot) == []


async def test_a_restore_closes_connections_and_keeps_sessions():
    rig = Rig()
    client = await rig.connect()
    await client.create("/e", flags=1)
    rig.service.node.machine.restore(io.BytesIO(rig.snapshots()[0]))
    assert client.closed
    again = await rig.connect(session=client.session, password=client.password)
    await again.call("closeSession")
    assert rig.service.state.tree.ephemerals == 0


def test_the_log_and_the_snapshot_of_version_0_give_the_state_that_they_gave_then():
    """The file is that version's own work. It asks for sasl and x509 lists, and exceeds a quota."""
    kept = json.loads(lzma.decompress(Path(__file__).with_name("version-0.json.xz").read_bytes()))
    snapshot, replayed, restored = base64.b64decode(kept["snapshot"]), Machine(), Machine()
    log = [base64.b64decode(entry) for entry in kept["entries"]]
    replayed.apply_batch(Batch(log, 1 << 32 | 1, kept["time"]))
    restored.restore(io.BytesIO(snapshot))
    assert b"".join(replayed.snapshot()) == b"".join(restored.snapshot()) == snapshot


def test_later_formats_are_refused():
    with pytest.raises(ValueError, match="znodes/2"):
        Machine().restore(io.BytesIO(b"znodes/2"))
    with pytest.raises(ValueError, match="format 2"):
        Machine().apply_batch(Batch([b"\2\1"], 1, 0.0))
    with pytest.raises(ValueError, match="kind 99"):
        Machine().apply_batch(Batch([b"\1\x63"], 1, 0.0))


@pytest.mark.parametrize("number", [0, 2**31 - 1, -(2**31), -1_000_000_000, -999_999_999, -1])
async def test_a_sequence_number_that_has_wrapped_keeps_its_sign(number):
    rig = Rig()
    await (await rig.connect()).create("/queue")
    # The last znode's last field, before the empty block, counts the children it ever had.
    aged = rig.snapshots()[0][:-8] + number.to_bytes(4, signed=True) + bytes(4)
    rig.service.node.machine.restore(io.BytesIO(aged))
    assert await (await rig.connect()).create("/queue/n", flags=2) == f"/queue/n{number:010}"
