"""Damaged input, from fixed seeds. A build with sanitizers makes these tests much sharper."""

import io
import struct

import pytest
from support.zkrig import Batch, Requests, Rig
from support.zkwire import OPEN_ACL, OPS, pack, request, sasl_client

from zabfast import ConfigError
from zabfast.zookeeper.config import jaas
from zabfast.zookeeper.membership import published
from zabfast.zookeeper.monitoring.log_entries import describe
from zabfast.zookeeper.sessions import entries as log_entries
from zabfast.zookeeper.sessions.machine import Machine

EDGES = [-(2**31), -2, -1, 0, 1, 255, 65_536, 2**31 - 1]
EVERYTHING = {"extended_types": True, "enforce_quota": True, "extra_schemes": {"sasl", "x509"}}


def damage(random, data):
    data = bytearray(data)
    for _ in range(random.randint(1, 3)):
        at = random.randrange(len(data) + 1)
        match random.randrange(5):
            case 0:
                del data[at:]
            case 1:
                data[at : at + 1] = random.randbytes(1)
            case 2:
                data[at : at + 4] = struct.pack(">i", random.choice(EDGES))
            case 3:
                data[at:at] = random.randbytes(random.randrange(8))
            case 4:
                del data[at : at + random.randrange(8)]
    return bytes(data)


def whole_frames(data):
    count, source = 0, io.BytesIO(data)
    while prefix := source.read(4):
        assert len(source.read(int.from_bytes(prefix))) == int.from_bytes(prefix) >= 16
        count += 1
    return count


async def assert_healthy(rig):
    first, second = rig.snapshots()
    assert first == second
    copy = Machine()
    copy.restore(io.BytesIO(first))
    assert b"".join(copy.snapshot()) == first
    assert await (await rig.connect()).call("sync", "/") == "/"


@pytest.mark.parametrize("seed", range(4))
async def test_every_damaged_request_gets_one_reply(seed):
    rig, random = Rig(size=2, **EVERYTHING), Requests(seed)
    for _ in range(150):
        client = await rig.connect(random.randrange(2))
        for _ in range(40):
            asked = random.request()
            spoil = asked.op != "auth" and random.random() < 0.7
            body = damage(random, asked.body()) if spoil else asked.body()
            client.protocol.data_received(pack("b", pack("ii", 1, OPS[asked.op][0]) + body))
        await rig.run()
        assert not client.closed
        assert client.protocol.replies == 40 <= whole_frames(client.received)
        client.close()
    await assert_healthy(rig)


@pytest.mark.parametrize("seed", range(4))
async def test_a_damaged_stream_in_any_pieces_harms_nobody_else(seed):
    rig, random = Rig(size=2, **EVERYTHING), Requests(seed)
    bystander = await rig.connect()
    hello = pack("b", pack("iqiqb?", 0, 0, 30_000, 0, bytes(16), False))
    for _ in range(400):
        client = rig.open(random.randrange(2))
        requests = client.encode(*[random.request() for _ in range(random.randrange(8))])
        stream = io.BytesIO(damage(random, hello + requests))
        while (piece := stream.read(random.randint(1, 200))) and not client.closed:
            client.protocol.data_received(piece)
            if random.random() < 0.5:
                await rig.run()
        whole_frames(client.received)
        client.close()
        await bystander.call("ping")
    await assert_healthy(rig)


@pytest.fixture
async def history():
    """The entries and the snapshot of a busy server."""
    rig, random, entries = Rig(**EVERYTHING), Requests(0), []
    commit = rig.commit
    rig.commit = lambda batch, origin: (entries.extend(batch), commit(batch, origin))
    for number in range(10):
        client = await rig.connect()
        await client.exchange(*[random.request() for _ in range(30)])
        rig.service.sweep()
        await client.exchange(request("closeSession" if number % 2 else "ping"))
    return entries, rig.snapshots()[0]


def test_a_damaged_snapshot_loads_or_is_refused(history):
    random, refused = Requests(0), 0
    for _ in range(3000):
        machine = Machine()
        try:
            machine.restore(io.BytesIO(damage(random, history[1])))
        except ValueError:
            refused += 1
        else:
            Machine().restore(io.BytesIO(b"".join(machine.snapshot())))
    assert 1000 < refused < 3000


def test_a_damaged_entry_applies_or_is_refused(history):
    random, refused = Requests(0), 0
    for _ in range(60):
        machine = Machine()
        for zxid, entry in enumerate(history[0], (1 << 32) + 1):
            spoiled = damage(random, entry) if random.random() < 0.3 else entry
            assert describe(zxid, entry)["op"] != "malformed" or entry[1] == 1
            assert describe(zxid, spoiled)["op"]
            try:
                machine.apply_batch(Batch([spoiled], zxid, 0.0))
            except ValueError:
                refused += 1
        Machine().restore(io.BytesIO(b"".join(machine.snapshot())))
    assert refused


async def test_a_damaged_sasl_response_never_gives_another_identity():
    rig, random, outcomes = Rig(sasl_users={"ann": "a", "an": "b"}), Requests(0), set()
    for _ in range(1000):
        client = await rig.connect()
        response = sasl_client("ann", "a").process(await client.call("sasl", b""))
        outcomes.add(error := await client.error("sasl", damage(random, response)))
        if not error:  # the damage fell where the proof does not look
            assert (await client.call("whoAmI"))[1:] == [("sasl", "ann")]
        client.close()
    assert outcomes == {0, -115}


async def test_damaged_limits_and_names_leave_the_replicas_alike():
    rig, random, outcomes = Rig(size=2, **EVERYTHING), Requests(0), set()
    client, quota = await rig.connect(), "/zookeeper/quota/t"
    for path in ("/t", quota, f"{quota}/zookeeper_limits", f"{quota}/zookeeper_stats"):
        await client.create(path)
    for _ in range(1500):
        limits = damage(random, b"count=9,bytes=-1=;byteHardLimit=900;countHardLimit=200")
        name = damage(random, rb'CN=a\,b+UID="c",1.2.3=#1600').decode(errors="surrogateescape")
        acl = [*OPEN_ACL, (1, random.choice(["sasl", "x509"]), name)]
        replies = await client.exchange(
            request("setData", f"{quota}/zookeeper_limits", limits, -1),
            request("getData", f"{quota}/zookeeper_stats", False),
            request("create", "/t/n", b"data", acl, 2),
        )
        outcomes |= {reply.error for reply in replies}
    assert outcomes == {0, -114, -125}
    await assert_healthy(rig)


async def test_damaged_server_lines_are_read_or_passed_over():
    rig, random, counts = Rig(), Requests(0), set()
    lines = b"server.1=a:1:2:observer;[::1]:3\nserver.2=[::1]:1:2;3\n"
    for _ in range(3000):
        rig.commit([log_entries.amend(rig.service.state.servers_zxid, damage(random, lines))])
        counts.add(len(published(rig.service.state)))
    assert counts == {0, 1, 2}


def test_a_damaged_jaas_file_is_read_or_refused(tmp_path):
    random, refused = Requests(0), 0
    text = rb'/* a */ Server { M required user_a="b\101\"" // c' + b"\n user_d=e; };"
    for _ in range(400):
        (tmp_path / "jaas").write_bytes(damage(random, text))
        try:
            jaas.read_users(tmp_path / "jaas", "Server")
        except ConfigError:
            refused += 1
    assert 200 < refused < 400
