"""What a client's calls give, in the simulator."""

import asyncio
import math
from dataclasses import dataclass

import numpy
import pytest
from support.clients import Item, OutOfStock, Shelf
from support.embedding import Journal
from support.schedules import scenario

import zabfast
from zabfast import _client_sessions, command, query
from zabfast._clients import session
from zabfast._driver import backlog
from zabfast.testing import Cluster


def simulated(machine=Shelf, **options):
    def decorate(play):
        def test():
            Cluster(machine, **options).run(play)

        return test

    return decorate


def member_of(client):
    return client.status().id


@simulated()
async def test_results_errors_and_reads_are_as_on_a_node(cluster):
    async def use(caller: zabfast.Caller[Shelf]):
        assert await asyncio.gather(*(caller.call(Shelf.put, name) for name in "ab")) == [1, 2]
        assert await caller.read(Shelf.names, prefix="b") == ["b"]
        assert await caller.read(Shelf.at, 0, stale=True) == Item("a")
        with pytest.raises(IndexError, match="out of range"):
            await caller.read(Shelf.at, 2)
        assert [await caller.call(Shelf.take) for _ in "ab"] == [Item("a"), Item("b")]
        with pytest.raises(zabfast.ApplyError) as caught:
            await caller.call(Shelf.take)
        cause = caught.value.__cause__
        assert (type(cause), str(cause), cause.left) == (OutOfStock, "no item", 0)
        with pytest.raises(TypeError, match="name"):
            caller.call(Shelf.put, 5)
        assert await caller.call(Shelf.blob, 3 << 20) == bytes(3 << 20)
        await caller.writable()

    await use(cluster[1])
    await use(await cluster.client(Shelf))


@simulated(None)
async def test_a_log_gives_zxids_and_a_subscription_crosses_its_member_s_death(cluster):
    writers, reader = [await cluster.client() for _ in range(3)], await cluster.client()
    expected, seen = {}, {}

    async def follow(client, seen):
        async for batch in client.subscribe():
            assert not seen or batch.zxids[0] > max(seen)
            seen.update({it: (batch[n], batch.local) for n, it in enumerate(batch.zxids)})

    own = {}
    tasks = [asyncio.create_task(follow(*each)) for each in [(reader, seen), (writers[0], own)]]
    for turn in range(6):
        entries = [b"%d.%d" % (turn, n) for n in range(30)]
        zxids = [writers[n % 3].propose(entry) for n, entry in enumerate(entries)]
        rows = writers[1].propose_many(numpy.full((2, 4), turn, numpy.uint8))
        await asyncio.sleep(0.001 * turn)
        cluster.kill(member_of(reader))
        for n, entry in enumerate(entries):
            expected[await zxids[n]] = entry, n % 3 == 0
        expected.update(dict.fromkeys(await rows, (bytes([turn]) * 4, False)))
        await cluster.settle()
    await asyncio.sleep(2)
    assert own == expected
    assert seen == {zxid: (entry, False) for zxid, (entry, _) in expected.items()}
    with pytest.raises(ValueError, match="never held"):
        await anext(reader.subscribe(1 << 60))
    for task in tasks:
        task.cancel()


@simulated(None, snapshot_bytes=1024)
async def test_a_trimmed_position_is_compacted(cluster):
    client = await cluster.client()
    zxids = [await client.propose(bytes(200)) for _ in range(5)]
    await cluster[1].trim(zxids[2])
    await client.sync()
    with pytest.raises(zabfast.Compacted) as caught:
        await anext(client.subscribe())
    assert caught.value.oldest == zxids[2]


@simulated()
async def test_a_writer_moves_to_the_leader_and_survives_each_member_s_death(cluster):
    client = await cluster.client(Shelf)
    for turn in range(12):
        await client.call(Shelf.put, "settling")
        await asyncio.sleep(0.1)
        assert member_of(client) == await cluster.leader()
        before = len(await client.read(Shelf.names))
        calls = [client.call(Shelf.put, f"{turn}.{n}") for n in range(100)]
        await asyncio.sleep(0.0004 * turn)
        (cluster.kill if turn % 2 else cluster.cut_power)(member_of(client))
        assert await asyncio.gather(*calls) == list(range(before + 1, before + 101))
        await cluster.settle()


@simulated(voters=1, snapshot_bytes=1024)
async def test_a_snapshot_carries_unconfirmed_results(cluster):
    client = await cluster.client(Shelf)
    await client.call(Shelf.put, "first")
    cluster.block(1, client)
    call = client.call(Shelf.take, timeout=math.inf)
    for _ in range(50):
        await cluster[1].call(Shelf.put, "x" * 100)
    cluster.kill(1)
    await cluster.start(1)
    assert cluster[1].stats().snapshots_restored
    cluster.heal()
    assert await call == Item("first")


def test_results_past_the_bound_are_lost_and_not_repeated(monkeypatch):
    monkeypatch.setattr(_client_sessions, "SESSION_RESULT_BYTES", 1000)

    async def play(cluster):
        client = await cluster.client(Shelf)
        await client.call(Shelf.put, "a")
        await asyncio.sleep(0.1)
        cluster.block(member_of(client), client)
        first = client.call(Shelf.put, "b"), client.call(Shelf.blob, 2000)
        await asyncio.sleep(0.01)
        last = client.call(Shelf.put, "c")
        outcomes = await asyncio.gather(*first, last, return_exceptions=True)
        assert [*map(type, outcomes)] == [zabfast.ResultLost, zabfast.ResultLost, int]
        assert await client.read(Shelf.names) == ["a", "b", "c"]

    Cluster(Shelf).run(play)


def test_a_lost_result_does_not_spread_to_the_next_session(monkeypatch):
    monkeypatch.setattr(_client_sessions, "SESSION_RESULT_BYTES", 0)
    monkeypatch.setattr(backlog, "_PIPELINE_FRAMES", 1)  # so that the second waits for the first

    async def play(cluster):
        client = await cluster.client(Shelf)
        await client.call(Shelf.put, "a")
        await asyncio.sleep(0.1)
        cluster.block(member_of(client), client)
        first = client.call(Shelf.put, "b")
        await asyncio.sleep(0.01)
        second = client.call(Shelf.put, "c")
        monkeypatch.setattr(session, "_SAFE_SHARE", 0)  # its lease has all but run out
        with pytest.raises(zabfast.ResultLost):
            await first
        assert await second == 3

    Cluster(Shelf).run(play)


@simulated()
async def test_an_expired_session_is_refused_for_good(cluster):
    client = await cluster.client(Shelf, session_ttl=2, call_timeout=60)
    await client.call(Shelf.put, "before")
    cluster.partition([client])
    late = client.call(Shelf.put, "held up on the way")
    await asyncio.sleep(4)
    cluster.heal()
    with pytest.raises(zabfast.OutcomeUnknown, match="session has expired"):
        await late
    await client.call(Shelf.put, "after")
    assert await client.read(Shelf.names) == ["before", "after"]


@simulated()
async def test_a_process_that_slept_through_its_session_loses_no_call(cluster):
    client = await cluster.client(Shelf, session_ttl=2)
    await client.call(Shelf.put, "before")
    cluster.pause(client, 5)
    await asyncio.sleep(4.9)
    assert await client.call(Shelf.put, "after") == 2


@simulated()
async def test_keepalives_hold_a_session_and_closing_ends_it(cluster):
    client = await cluster.client(Shelf, session_ttl=2)
    await client.call(Shelf.put, "a")
    await asyncio.sleep(10)
    cluster.kill(await cluster.leader())
    await asyncio.sleep(10)
    await client.call(Shelf.put, "b")
    assert len(client._agent.session.all) == 1
    await client.close()
    await asyncio.sleep(0.1)
    assert not cluster[await cluster.leader()]._replica.client_sessions.leases
    with pytest.raises(zabfast.Stopped, match="closed"):
        client.call(Shelf.put, "c")


@simulated()
async def test_a_stale_read_is_never_behind_what_the_client_has_seen(cluster):
    client = await cluster.client(Shelf)
    await client.call(Shelf.put, "a")
    await asyncio.sleep(0.1)
    leader = await cluster.leader()
    behind, other = {1, 2, 3} - {leader}
    cluster.partition([behind])
    await client.call(Shelf.put, "b")
    cluster.partition([behind, client], [leader, other])
    await asyncio.sleep(20)
    assert member_of(client) == behind
    with pytest.raises(zabfast.OutcomeUnknown, match="no quorum"):
        await client.read(Shelf.names, stale=True, timeout=1)
    with pytest.raises(zabfast.NotCommitted, match="no quorum"):
        await client.call(Shelf.put, "c", timeout=1)


class Newer(zabfast.Replicated):
    @dataclass
    class Item:
        title: str

    @command
    def put(self, name: str, urgent: bool = False) -> int: ...
    @command
    def take(self) -> Item: ...
    @command
    def blob(self, size: str) -> bytes: ...
    @command
    def clear(self) -> None: ...
    @query
    def count(self) -> int: ...


@simulated()
async def test_another_class_s_call_is_refused_alone(cluster):
    client = await cluster.client(Newer)
    calls = [
        client.call(Newer.put, "a"),
        client.call(Newer.clear),
        client.call(Newer.put, "b", urgent=True),
        client.call(Newer.blob, "large"),
        client.propose(b"junk"),
        client.propose_many([b"junk", b"more"]),
        client.read(Newer.count),
        client.call(Newer.put, "c"),
    ]
    first, *refused, last = await asyncio.gather(*calls, return_exceptions=True)
    assert (first, last) == (1, 2)
    causes = (
        "no command 'clear'",
        "no argument 'urgent'",
        "size",
        "cannot run",
        "cannot run",
        "query",
    )
    for error, cause in zip(refused, causes, strict=True):
        assert type(error) is zabfast.NotCommitted and cause in str(error)
    with pytest.raises(zabfast.ResultLost, match="cannot hold the result"):
        await client.call(Newer.take)


@simulated(Journal)
async def test_a_plain_machine_takes_entries(cluster):
    client = await cluster.client()
    assert await client.propose(b"one") == 1
    assert len(await client.propose_many([b"two", b"three"])) == 2
    with pytest.raises(zabfast.ApplyError) as caught:
        await client.propose_many([b"four", b"bad"])
    assert repr(caught.value.__cause__) == "KeyError('a bad entry')"
    with pytest.raises(zabfast.NotCommitted, match="limit of 65,536"):
        client.propose_many([b"x"] * 65_537)
    with pytest.raises(zabfast.ProtocolError, match="no Replicated machine"):
        await cluster.client(Shelf)


class Batches(Journal):
    apply = zabfast.StateMachine.apply

    def apply_batch(self, batch):
        return [Journal.apply(self, 0, entry) for entry in batch]


@simulated(Batches)
async def test_a_machine_that_an_entry_could_halt_takes_none_from_clients(cluster):
    client = await cluster.client()
    for _ in range(2):
        with pytest.raises(zabfast.NotCommitted, match="accepts_clients"):
            await client.propose(b"bad")


@simulated(type("Willing", (Batches,), {"accepts_clients": True}))
async def test_results_of_a_gathered_batch_go_to_their_own_clients(cluster):
    clients = [await cluster.client() for _ in range(4)]
    calls = {b"%d" % n: clients[n % 4].propose(b"%d" % n) for n in range(400)}
    places = await asyncio.gather(*calls.values())
    await cluster[1].sync()
    assert [cluster[1].machine.entries[place - 1] for place in places] == list(calls)


@simulated()
async def test_another_cluster_at_the_same_addresses_is_refused(cluster):
    client = await cluster.client(Shelf)
    await client.call(Shelf.put, "a")
    client._agent.route._cluster += 1
    cluster.kill(member_of(client))
    await asyncio.sleep(1)
    with pytest.raises(zabfast.NotCommitted, match="another cluster"):
        await client.call(Shelf.put, "b")


@scenario(machine=None, snapshot_bytes=4096, seeds=1)
async def test_on_full_volumes_a_client_s_writes_wait_for_a_trim(c):
    client = await c.client()
    for _ in range(10):
        last = await client.propose(c.random.randbytes(20_000))
    await asyncio.sleep(0.5)
    for id in c.members:
        c.disk(id).capacity = c.disk(id).used + 30_000
    await asyncio.sleep(2)
    with pytest.raises(zabfast.NotCommitted, match="volumes are full"):
        await client.propose(bytes(50_000), timeout=1)
    waiting = client.propose(bytes(50_000))
    await c[2].trim(last)
    await waiting
