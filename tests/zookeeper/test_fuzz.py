"""Damaged input, from fixed seeds. A build with sanitizers makes these tests much sharper."""

import io
import struct

import pytest
from support.zkrig import Batch, Requests, Rig
from support.zkwire import OPS, pack, request

from zabfast.zookeeper.sessions.machine import Machine

EDGES = [-(2**31), -2, -1, 0, 1, 255, 65_536, 2**31 - 1]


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
    rig, random = Rig(size=2, extended_types=True), Requests(seed)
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
    rig, random = Rig(size=2, extended_types=True), Requests(seed)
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
    rig, random, entries = Rig(extended_types=True), Requests(0), []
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
            try:
                machine.apply_batch(Batch([spoiled], zxid, 0.0))
            except ValueError:
                refused += 1
        Machine().restore(io.BytesIO(b"".join(machine.snapshot())))
    assert refused
