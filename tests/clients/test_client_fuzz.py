"""Hostile bytes for the parsers that a client reaches. It is run under the sanitizers too."""

import asyncio
import struct
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import fuzzing
from support.clients import Item, OutOfStock, Shelf, part, raw_client
from xxhash import xxh3_64_intdigest

import zabfast
from zabfast._client_sessions import Lease
from zabfast._clients import messages as m
from zabfast._clients.feed import _frames_in
from zabfast._native.callers.calls import Failure
from zabfast._native.wire.parts import gather, parts_of
from zabfast._replicated.remote import codec_of, queries_of
from zabfast._replicated.schema import schema_of
from zabfast.testing import Cluster

HEADER = 88


def resealed(data):
    """With its size and checksums made right, so that the parser looks further."""
    data = bytearray(data)
    struct.pack_into("<I", data, 0, len(data))
    struct.pack_into("<Q", data, 48, xxh3_64_intdigest(bytes(data[HEADER:])))
    seed = int.from_bytes(data[:8], "little")
    struct.pack_into("<Q", data, 8, xxh3_64_intdigest(bytes(data[16:HEADER]), seed))
    return bytes(data)


@fuzzing.seeded(200)
@given(st.lists(st.tuples(fuzzing.entries, st.booleans()), min_size=1, max_size=5))
def test_gathering_keeps_every_entry_and_part(calls):
    frames = [part(entries, 7 + n, 9 + n, n, bulk) for n, (entries, bulk) in enumerate(calls)]
    [frame] = _frames_in(bytes(gather(frames).wire))
    assert list(zabfast.Batch(frame, False)) == [each for entries, _ in calls for each in entries]
    assert [(p.session, p.sequence, p.confirmed, p.count, p.bulk) for p in parts_of(frame)] == [
        (7 + n, 9 + n, n, len(entries), bulk) for n, (entries, bulk) in enumerate(calls)
    ]


def test_a_damaged_frame_is_refused_or_whole():
    random, accepted = Random(0), 0
    wire = gather([part([b"one", b"three"], 5, 2), part([b"", b"x"], 6, 9, 3, True)]).wire
    assert resealed(wire) == wire
    for _ in range(20_000):
        data = bytearray(wire)
        data[random.randrange(len(data))] = random.choice([0, 1, 2, 255, random.randrange(256)])
        data = random.choice([data, data, data[:-32], data[:-8], data + data[-32:]])
        try:
            frames = list(_frames_in(resealed(data)))
        except zabfast.ProtocolError:
            continue
        for frame in frames:
            accepted += 1
            if parts := parts_of(frame):
                assert sum(each.count for each in parts) == frame.count
                assert not frame.session
                again = zabfast.Batch(gather([frame, frame]), False)
                assert list(again) == 2 * list(zabfast.Batch(frame, False))
    assert accepted > 1000


def test_a_damaged_request_is_refused_or_well_typed():
    random, queries = Random(0), queries_of(schema_of(Shelf))
    call, _ = queries.encode(Shelf.names, ("a",), {})
    requests = m.Open(Lease(1, 1000)), m.Resume(1, 2, 3), m.Read(1, call, True, 2), m.Fetch(1, 2)
    for _ in range(10_000):
        try:
            request = m.decode_request(
                fuzzing.mutate(m.encode(random.choice(requests))[16:], random)
            )
            assert isinstance(request, m.Request)
        except zabfast.ProtocolError:
            pass
        try:
            _, args, _ = queries.decode(fuzzing.mutate(call, random))
            assert [*map(type, args)] == [str]
        except zabfast.NotCommitted:
            pass


@pytest.mark.parametrize(
    "value", [None, 0, 2**70, "\ud800", b"", 1.5, (1, [2]), {1: {2}}, Item("a", ("b",))], ids=ascii
)
def test_a_result_keeps_its_type(value):
    codec = codec_of(schema_of(Shelf))
    [first, second], failures = codec.decode(codec.encode([value, 1]))
    assert (first, type(first), second, failures) == (value, type(value), 1, {})


def test_an_error_is_data_and_names_nothing_to_import():
    class Private(OutOfStock):
        pass

    def crossed(error, schema=None):
        data = codec_of(schema_of(Shelf)).encode([Failure(error)])
        return codec_of(schema).decode(data)[1][0]

    assert repr(crossed(Private("x", left=1), schema_of(Shelf))) == "OutOfStock('Private: no x')"
    assert repr(crossed(OutOfStock("x", left=1))) == "LookupError('OutOfStock: no x')"
    assert repr(crossed(type("SystemExit", (Exception,), {})(1))) == "Exception('SystemExit: 1')"
    assert "ordinal" in str(crossed(UnicodeEncodeError("ascii", "é", 0, 1, "ordinal")))
    [lost] = codec_of(None).decode(codec_of(None).encode([object()]))[1].values()
    assert isinstance(lost, zabfast.ResultLost)


@pytest.mark.parametrize("machine", [Shelf, None])
def test_well_formed_nonsense_halts_nobody_and_leaves_nothing_held(machine):
    call = schema_of(Shelf).interface.encode(Shelf.put, ("a",), {})
    query, _ = queries_of(schema_of(Shelf)).encode(Shelf.names, (), {})

    async def babble(cluster, sockets):
        random, sequence = cluster.random, 0
        async with raw_client(f"node-{random.randint(1, 3)}:1", sockets=sockets) as raw:
            await raw.open(token := random.getrandbits(60), ttl=1000)
            for _ in range(60):
                number, zxid = random.randrange(4), random.choice([0, raw.session, raw.session + 3])
                entries = random.choices([call, b"", fuzzing.mutate(call, random)], k=number + 1)
                sequence += (step := random.choice([1, 1, 1, 1, 0]))
                raw.link.write(part(entries, raw.session, sequence or 1, 0, not step).wire)
                requests = [
                    *(m.Ping(), m.Sync(number), m.KeepAlive(number), m.Cancel(number)),
                    *(m.Fetch(number, zxid), m.Fetch(number, 2**62)),
                    m.Read(number, fuzzing.mutate(query, random), bool(number), zxid),
                    m.Resume(raw.session, token, random.choice([0, sequence, 2**62])),
                ]
                rare = [m.Close(), m.Open(Lease(number, 1000)), m.Resume(zxid, number, 0)]
                raw.send(random.choice(rare if random.random() < 0.03 else requests))
                await asyncio.sleep(random.random() / 500)
            raw.send(m.Sync(99))
            while (await raw.expect(m.Answer)).number != 99:
                pass

    async def play(cluster):
        await cluster.settle()
        host = cluster._processes[cluster._host_of(client := await cluster.client())]
        epoch = cluster[1].status().epoch
        for _ in range(5):
            await asyncio.gather(*(babble(cluster, host.sockets) for _ in range(4)))
        await client.close()
        await asyncio.sleep(2)
        for id in cluster.running:
            stats, tables = cluster[id].stats(), cluster[id]._replica.clients.front._tables
            assert (stats.clients, stats.client_sessions, tables.held) == (0, 0, 0)
            assert not (tables.sessions or tables.openings or tables.stalled or tables.keepalives)
            assert cluster[id].status().epoch == epoch
        assert not machine or len(cluster[1].machine.items) > 100

    Cluster(machine).run(play)
