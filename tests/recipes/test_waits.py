"""`wait_until` and `watch`."""

import asyncio
import math
from collections import Counter
from functools import partial

import pytest
from support.planting import require_caught
from support.recipes import calls_logged, on_nodes_and_clients, party, simulated, started

import zabfast
from zabfast import command, migration, query
from zabfast._clients import lookups
from zabfast._driver.watchers import Watchers

runs = Counter()


class Board(zabfast.Replicated):
    values: dict[str, float] = {}

    @command
    def set(self, key: str, value: float) -> None:
        self.values[key] = value
        self.notify(key)

    @query
    def get(self, key: str) -> float:
        return self.values.get(key, 0)

    @query
    def get_by_topic(self, key: str) -> float:
        runs[key] += 1
        self.depends_on(key)
        return self.values.get(key, 0)

    @query
    def everything(self) -> dict[str, float]:
        return self.values

    @query
    def inverse(self, key: str) -> bool:
        return 1 / self.values.get(key, -1) > 0

    @query
    def is_past(self, time: float) -> bool:
        return self.time > time


QUERIES = Board.get, Board.get_by_topic


@on_nodes_and_clients(Board)
async def test_a_wait_writes_nothing_and_outlives_its_leader(cluster, a, b):
    await b.call(Board.set, "other", 1)
    before = calls_logged(cluster)
    waits = await started(asyncio.gather(*(a.wait_until(each, "x") for each in QUERIES)))
    await asyncio.sleep(100)
    cluster.kill(await cluster.leader())
    await asyncio.sleep(5)
    assert not waits.done() and calls_logged(cluster) == before
    await b.call(Board.set, "x", 7)
    assert await asyncio.wait_for(waits, 0.05) == [7, 7]


@on_nodes_and_clients(Board)
async def test_a_wait_sees_a_change_that_came_in_a_snapshot(cluster, a, b):
    waits = await started(asyncio.gather(*(a.wait_until(each, "x") for each in QUERIES)))
    cluster.partition([party(a)])
    await asyncio.sleep(3)
    await b.call(Board.set, "x", 7)
    for index in range(400):
        await b.call(Board.set, "filler" * 20, index)
        await asyncio.sleep(0.05)
    cluster.heal()
    assert await asyncio.wait_for(waits, 10) == [7, 7]
    assert isinstance(a, zabfast.Client) or a.stats().snapshots_restored


def test_a_restore_that_wakes_no_waiter_is_caught():
    schedule = partial(test_a_wait_sees_a_change_that_came_in_a_snapshot, "nodes")
    require_caught([(Watchers, "_notify_all", "self._all()", "[]")], by=schedule)


@on_nodes_and_clients(Board)
async def test_the_first_look_is_linearizable(cluster, a, b):
    for value in range(1, 30):
        await b.call(Board.set, "x", value)
        assert await a.wait_until(Board.get, "x") == value
        await b.call(Board.set, "x", -value)
        assert await anext(a.watch(Board.get, "x")) == -value


@on_nodes_and_clients(Board)
async def test_a_watch_gives_each_result_once_through_failovers(cluster, a, b):
    watch = a.watch(Board.everything)
    first = await anext(watch)
    assert first == {}
    first["mine"] = 1  # a copy
    for value in (1, math.inf, math.nan):
        await b.call(Board.set, "x", value)
        assert repr(await anext(watch)) == repr({"x": float(value)})
        await b.call(Board.set, "x", value)
        cluster.kill(leader := await cluster.leader())
        with pytest.raises(TimeoutError):  # which does not end the watch
            await asyncio.wait_for(anext(watch), 5)
        await cluster.start(leader)
        await cluster[leader].transfer_leadership(leader)
    for value in range(5):
        await b.call(Board.set, "x", value)
    await a.sync()
    assert await anext(watch) == {"x": 4}


@on_nodes_and_clients(Board)
async def test_waking_one_waiter_runs_no_other_s_query(cluster, a, b):
    await a.call(Board.set, "other", 1)  # which moves a client to the leader
    waits = [asyncio.create_task(a.wait_until(Board.get_by_topic, str(n))) for n in range(5000)]
    await asyncio.sleep(3)
    runs.clear()
    await a.call(Board.set, "17", 1)
    assert await waits[17] == 1
    await asyncio.sleep(3)
    assert runs == {"17": 1}
    for wait in waits:
        wait.cancel()
    await asyncio.sleep(1)
    for id in cluster.running:
        watchers = cluster[id]._replica.watchers
        assert (watchers._all(), watchers.clients_hold) == ([], 0)


@on_nodes_and_clients(Board)
async def test_timeouts_errors_and_closing(cluster, a, b):
    with pytest.raises(TimeoutError):
        await a.wait_until(Board.get, "x", timeout=60)
    with pytest.raises(ValueError, match="timeout must be"):
        await a.wait_until(Board.get, "x", timeout=-1)
    with pytest.raises(TypeError, match="not a @query"):
        a.watch(Board.set)
    failing = await started(a.wait_until(Board.inverse, "x"))
    await b.call(Board.set, "x", 0)
    with pytest.raises(ZeroDivisionError):
        await failing
    waits = [await started(a.wait_until(each, "x")) for each in QUERIES]
    await a.close()
    for wait in (*waits, a.wait_until(Board.get, "x")):
        with pytest.raises(zabfast.Stopped):
            await wait


@simulated(Board)
async def test_a_query_that_reads_the_time_needs_no_write(cluster):
    await cluster.settle()
    assert await cluster[1].wait_until(Board.is_past, cluster[1].now() + 30, timeout=32)


@simulated(Board)
async def test_a_client_with_too_many_waits_is_refused_and_can_still_write(cluster):
    client = await cluster.client(Board)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(lookups, "STANDING_BYTES", 2000)
        waits = [await started(client.wait_until(Board.get, "x")) for _ in range(4)]
        with pytest.raises(zabfast.NotCommitted, match="limit of waiting queries"):
            await client.wait_until(Board.get, "x")
        async with await client.open_session() as session:
            await session.call(Board.set, "x", 1)
        assert await asyncio.gather(*waits) == [1] * 4


class BoardV1(Board):
    machine_version = 1

    @migration
    def fill(self, old: Board) -> None:
        self.values["x"] = 5


def test_a_migration_wakes_every_waiter():
    classes = [Board]

    @simulated(lambda: classes[-1]())
    async def play(cluster):
        await cluster[1].call(Board.set, "y", 1)
        classes.append(BoardV1)
        for id in cluster.running:
            cluster.kill(id)
            await cluster.start(id)
            if id == 1:
                wait = await started(cluster[1].wait_until(Board.get_by_topic, "x"))
        assert await wait == 5

    play()
