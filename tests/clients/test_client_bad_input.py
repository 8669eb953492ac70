"""Nothing that one client sends harms the cluster or another client."""

import contextlib

import msgspec
import pytest
from support.clients import Shelf, addresses_of, part, raw_client
from support.embedding import configs, leader_of, running
from support.waiting import until

import zabfast
from zabfast import _client_sessions
from zabfast._client_sessions import ClientSessions, Lease, Result, Roll
from zabfast._clients import desk, guest, lookups
from zabfast._clients import messages as m
from zabfast._native.wire.draft import Draft
from zabfast._native.wire.frame import DATA, MEMBERSHIP, TRIM
from zabfast._native.wire.inbox import pack
from zabfast._native.wire.parts import gather, parts_of
from zabfast._protocol import messages as peer
from zabfast._replicated.remote import queries_of
from zabfast._replicated.schema import schema_of
from zabfast._storage.blocks import MAX_BLOCK_BYTES


@pytest.fixture
async def leader(tmp_path):
    """Afterwards another client is served, and nobody has halted or been elected."""
    async with running(configs(tmp_path), Shelf) as nodes:
        leader = await leader_of(nodes)
        async with zabfast.Client(addresses_of(nodes), Shelf, call_timeout=60) as client:
            await client.call(Shelf.put, "before")
            leader.bystander, epoch = client, leader.status().epoch
            yield leader
            await client.call(Shelf.put, "after")
        for node in nodes:
            assert await node.read(Shelf.names) == ["before", "after"]
            assert node.status().epoch == epoch


def tables_of(node):
    return node._replica.clients.front._tables


async def test_junk_is_refused_with_its_cause(leader):
    def member_frame(kind, entry):
        return Draft().extend([entry]).seal(kind, leader.config.id, 1, 1).wire

    def message(value):
        return pack(msgspec.msgpack.encode(value))

    for make, cause in [
        (lambda _: b"GET / HTTP/1.1\r\n\r\n" * 10, "checksum"),
        (lambda _: (1 << 30).to_bytes(4, "little") + bytes(12), "claims"),
        (lambda _: pack(b"\x91" * 5000), "malformed"),
        (lambda _: message(peer.Change(1, peer.Action.REMOVE, 1)), "malformed"),
        (lambda _: message([1, [1, 10**9]]), "malformed"),
        (lambda _: m.encode(m.Read(1, bytes(2 << 19) + b"x", False, 0)), "limit of 1 MiB"),
        (lambda _: member_frame(DATA, b"x"), "one part"),
        (lambda _: member_frame(TRIM, bytes(8)), "one part"),
        (lambda _: member_frame(MEMBERSHIP, b"\x80"), "one part"),
        (lambda it: gather([part([b"x"], it, 1), part([b"y"], it, 2)]).wire, "one part"),
        (lambda it: part([b""] * 4097, it, 1).wire, "over the limit"),
        (lambda it: part([b""] * 4097, it, 1, bulk=True).wire, "over the limit"),
        (lambda it: part([b"x"], it, 1, confirmed=1).wire, "out of range"),
    ]:
        async with raw_client(leader.address) as raw:
            await raw.open()
            raw.link.write(make(raw.session))
            assert cause in (await raw.expect(m.Goodbye)).reason


async def test_no_session_but_its_own_is_open_to_a_client(leader):
    [session] = leader.bystander._agent.session.all
    entry = schema_of(Shelf).interface.encode(Shelf.put, ("forged",), {})
    async with raw_client(leader.address) as raw:
        raw.send(m.Resume(session, 12345, 0))
        assert await raw.expect(m.Ended)
        await raw.open()
        raw.link.write(part([entry], session, 2).wire)
        raw.link.write(part([entry], raw.session, 2).wire)  # out of turn
        raw.send(m.Close())
        raw.send(m.Sync(1))
        await raw.expect(m.Answer)


async def test_a_client_that_never_reads_is_not_read(leader):
    call, _ = queries_of(schema_of(Shelf)).encode(Shelf.zeros, (1 << 20,), {})
    async with raw_client(leader.address) as raw:
        raw.link.transport.pause_reading()
        for number in range(1000):
            raw.send(m.Read(number, call, False, 0))
        await until(lambda: tables_of(leader).clogged)
        assert await leader.bystander.read(Shelf.names) == ["before"]
        await until(lambda: tables_of(leader).clogged)
        assert sum(each.unread for each in tables_of(leader).clogged) < 3 << 20
        for number in range(50):  # it has only waited
            assert await raw.expect(m.Slice), number


async def test_unread_results_close_the_link(leader, monkeypatch):
    monkeypatch.setattr(desk, "UNREAD_BYTES", 1 << 20)
    entry = schema_of(Shelf).interface.encode(Shelf.blob, (24 << 20,), {})
    async with raw_client(leader.address) as raw:
        await raw.open()
        raw.link.transport.pause_reading()
        raw.link.write(part([entry], raw.session, 1).wire)
        await until(lambda: raw.session not in tables_of(leader).sessions)


async def test_a_flood_of_requests_waits_its_turn(leader):
    async with contextlib.AsyncExitStack() as stack:
        raws = [await stack.enter_async_context(raw_client(leader.address)) for _ in range(4)]
        for token, raw in enumerate(raws):
            await raw.open(token)
        for raw in raws:  # out of turn, so never answered
            raw.link.write(b"".join(part([bytes(999)], raw.session, 2).wire for _ in range(3000)))
        assert await leader.bystander.read(Shelf.names) == ["before"]
        await until(lambda: len(tables_of(leader).stalled) == len(raws))
        assert tables_of(leader).held < len(raws) * (guest.WINDOW_BYTES + 4096)
        assert await leader.bystander.call(Shelf.blob, 1) == b"\0"


async def test_floods_of_sessions_connections_and_subscriptions_are_refused(leader, monkeypatch):
    monkeypatch.setattr(desk, "MAX_SESSIONS", 3)
    monkeypatch.setattr(desk, "MAX_GUESTS", 6)
    async with contextlib.AsyncExitStack() as stack:
        connect = lambda: stack.enter_async_context(raw_client(leader.address))  # noqa: E731
        raws = [await connect() for _ in range(3)]
        for token in range(5):  # each ends the one before
            assert isinstance(await raws[0].open(token), m.Opened)
        assert isinstance(await raws[1].open(10), m.Opened)
        assert "limit of 3" in (await raws[2].open(11)).reason
        for number in range(lookups.MAX_FETCHES + 1):
            raws[2].send(m.Fetch(number, leader.status().applied))
        assert (await raws[2].expect(m.Answer)).number == lookups.MAX_FETCHES
        *_, last = [await connect() for _ in range(4)]
        assert "all the clients" in (await last.expect(m.Goodbye)).reason


def test_the_fullest_table_fits_in_a_snapshot_s_header():
    sessions, top = ClientSessions(), 2**63 - 1
    for n in range(_client_sessions.MAX_SESSIONS + 5):
        sessions.record_roll(top - n, Roll(Lease(top, 3_600_000)))
        frame = part([b""], top - n, top)
        sessions.record_parts(frame)
        sessions.keep(parts_of(frame)[0], Result(top, top, bytes(5000)))
    assert len(sessions.leases) == _client_sessions.MAX_SESSIONS
    assert sessions.kept_bytes <= _client_sessions.RESULT_BYTES
    assert len(msgspec.msgpack.encode(sessions.copy())) < MAX_BLOCK_BYTES - (100 << 10)
