"""Locks, elections and the registry."""

import asyncio

import pytest
from support.recipes import calls_logged, now, on_nodes_and_clients, party, simulated, started

import zabfast
from zabfast import command
from zabfast.recipes import Coordination, Election, Lock, Queue, Registry

both = on_nodes_and_clients(Coordination)


async def require_empty(cluster):
    await cluster.settle()
    machine = cluster[1].machine
    assert machine.recipe_locks == {} and not any(machine.recipe_claims.values())


@both
async def test_waiters_are_served_in_order_at_two_entries_each(cluster, a, b):
    locks, served = [Lock(a, "x"), Lock(b, "x")], []

    async def work(number):
        async with locks[number % 2] as hold:
            served.append((number, hold.token))
            await asyncio.sleep(1)
            assert served[-1][0] == number and not hold.lost

    first = await locks[0].acquire()
    tasks = [await started(work(number)) for number in range(10)]
    await asyncio.sleep(100)
    await first.release()
    await first.release()
    await asyncio.gather(*tasks)
    numbers, tokens = zip(*served, strict=True)
    assert numbers == tuple(range(10)) and [first.token, *tokens] == sorted({first.token, *tokens})
    assert calls_logged(cluster) == 22
    assert (first.remaining, first.lost.is_set(), await first.lost.wait()) == (0, False, False)
    await require_empty(cluster)


@both
async def test_readers_share_but_never_pass_a_writer(cluster, a, b):
    reader, writer = Lock(a, "x", shared=True), Lock(b, "x")
    early = [await reader.acquire(), await reader.acquire(timeout=0)]
    writing = await started(writer.acquire())
    late = [await started(reader.acquire()) for _ in range(2)]
    for hold in early:
        assert not any(each.done() for each in (writing, *late))
        await hold.release()
    hold = await writing
    await asyncio.sleep(1)
    assert not any(each.done() for each in late)
    await hold.release()
    await asyncio.gather(*late)
    writing, behind = await started(writer.acquire()), await started(reader.acquire())
    writing.cancel()  # which lets in those that it held up
    await behind


@both
async def test_a_timeout_in_an_outage_names_the_outage(cluster, a, b):
    cluster.partition([1], [2], [3])
    for wait in Lock(a, "x").acquire, Queue(a, "x").take:
        with pytest.raises(TimeoutError, match=r"'x' .* in 5 s; no (quorum|member)"):
            await wait(5)
    cluster.heal()


@both
async def test_a_waiter_that_gives_up_at_any_moment_leaves_no_ghost(cluster, a, b):
    mine, theirs = Lock(a, "x"), Lock(b, "x")
    hold = await theirs.acquire()
    for timeout in (0, 5):
        with pytest.raises(TimeoutError, match="lock 'x' was not free"):
            await mine.acquire(timeout)
    with pytest.raises(TimeoutError):
        async with Lock(a, "x", timeout=1):
            pass

    async def work():
        async with mine:
            pass

    for step in range(60):
        task, release = asyncio.create_task(work()), asyncio.create_task(hold.release())
        await asyncio.sleep(step * 0.0003)
        task.cancel()
        await asyncio.wait((task, release))
        hold = await theirs.acquire(timeout=0.5)
    await hold.release()
    await require_empty(cluster)


@both
async def test_a_killed_holder_s_lock_and_place_in_line_go_within_the_ttl(cluster, a, b):
    await Lock(a, "x", ttl=4).acquire()
    ghost = await started(Lock(a, "x", ttl=4).acquire())
    waiting = await started(Lock(b, "x").acquire())
    cluster.kill(party(a))
    await asyncio.sleep(2)
    cluster.kill(await cluster.leader())
    await cluster.leader()
    began = now()
    await waiting
    assert 3.9 < now() - began < 5
    with pytest.raises(zabfast.Stopped):
        await ghost


@both
async def test_a_holder_that_is_cut_off_learns_first_and_a_waiter_queues_again(cluster, a, b):
    lock = Lock(a, "x", ttl=2)
    async with lock as old:
        theirs, mine = await started(Lock(b, "x").acquire()), await started(lock.acquire())
        cluster.partition([party(a)])
        assert not await old.lost.wait(0.1)
        assert await old.lost.wait() and not theirs.done() and old.remaining == 0
        hold = await theirs
    cluster.heal()
    await asyncio.sleep(10)
    assert not mine.done()
    await hold.release()
    assert old.token < hold.token < (await mine).token and old.lost


@both
async def test_a_lapsed_task_does_not_release_its_successor_s_hold(cluster, a, b):
    lock = Lock(a, "x", ttl=1)

    async def work(seconds):
        async with lock:
            await asyncio.sleep(seconds)

    first = await started(work(10))
    cluster.partition([party(a)])
    await asyncio.sleep(3)
    cluster.heal()
    second = await started(work(20))
    await first
    with pytest.raises(TimeoutError):
        await Lock(b, "x").acquire(5)
    await second


@both
async def test_one_candidate_leads_and_the_work_moves_with_the_lead(cluster, a, b):
    working, leaders = [], Election(b, "boss").watch()
    assert await anext(leaders) is None

    async def campaign(caller, name):
        async def work(hold):
            working.append(name)
            try:
                assert working == [name]
                await asyncio.sleep(20)
            finally:
                working.remove(name)
            return hold.token

        return await Election(caller, "boss", {"name": name}, ttl=2).lead(work)

    first, second = await started(campaign(a, "a")), await started(campaign(b, "b"))
    assert (await anext(leaders)).value == {"name": "a"}
    cluster.partition([party(a)])
    leader = await anext(leaders)
    assert leader.value == {"name": "b"} and leader == await Election(b, "boss").leader()
    cluster.heal()
    assert leader.token == await second < await first
    await (await Lock(a, "boss").acquire(0)).release()  # another kind, so another name
    await require_empty(cluster)


@both
async def test_an_instance_goes_with_its_session_and_comes_back_by_itself(cluster, a, b):
    registry = Registry(b, "api")
    changes = registry.watch()
    assert await anext(changes) == {}
    async with await Registry(a, "api", ttl=2).register("one", {"port": 1}) as registration:
        assert await anext(changes) == {"one": {"port": 1}}
        await registration.update({"port": 2})
        with pytest.raises(TypeError, match="cannot be replicated"):
            await registration.update(object())
        assert await anext(changes) == {"one": {"port": 2}}
        for _ in range(2):
            cluster.partition([party(a)])
            assert await anext(changes) == {}
            await asyncio.sleep(5)
            cluster.heal()
            assert await anext(changes) == {"one": {"port": 2}}
    assert await registry.instances() == {}
    with pytest.raises(RuntimeError, match="is closed"):
        await registration.update(1)
    await asyncio.sleep(10)
    await require_empty(cluster)


@both
async def test_a_restarted_instance_replaces_its_old_entry_which_then_expires(cluster, a, b):
    await Registry(a, "api", ttl=2).register("one", "old")
    await Registry(a, "api", ttl=2).register("two")
    cluster.kill(party(a))
    registry = Registry(b, "api")
    await registry.register("one", "new")
    assert await registry.instances() == {"one": "new", "two": None}
    await asyncio.sleep(3)
    assert await registry.instances() == {"one": "new"}


class Shop(Coordination):
    """It takes for itself the names that the recipes' commands need."""

    session: str = "spring"
    after: int = 0

    @command
    def cancel(self) -> str:
        return self.session

    @command
    def notify(self) -> None:
        raise AssertionError


@on_nodes_and_clients(Shop, voters=3)
async def test_a_user_s_class_can_inherit_the_recipes(cluster, a, b):
    async with Lock(a, "x"):
        await Queue(a, "x").put(await a.call(Shop.cancel))
    job = await Queue(b, "x").take()
    assert job.item == "spring" and await job.ack()


class Plain(zabfast.Replicated):
    pass


@simulated(Plain)
async def test_misuse_names_its_cause(cluster):
    node = cluster[1]
    with pytest.raises(TypeError, match="not a @command of Plain"):
        await Lock(node, "x").acquire()
    with pytest.raises(zabfast.NotCommitted, match="Plain cannot run the call"):
        await Lock(await cluster.client(Coordination), "x").acquire()
    with pytest.raises(TypeError, match="needs a machine that is a Replicated"):
        await Lock(await cluster.client(), "x").acquire()
    with pytest.raises(TypeError, match="needs `async with`"), Lock(node, "x"):
        pass
    with pytest.raises(ValueError, match="ttl must be"):
        await Lock(node, "x", ttl=0).acquire()
    with pytest.raises(ValueError, match="timeout must be"):
        await Lock(node, "x").acquire(-1)
    with pytest.raises(TypeError, match="name must be text"):
        Lock(node, 5)
    with pytest.raises(TypeError, match="needs a node or a client"):
        Lock("127.0.0.1:7001", "x")
