import asyncio

import pytest
from support.recipes import calls_logged, now, on_nodes_and_clients, party, simulated, started

import zabfast
from zabfast._replicated import remote
from zabfast.recipes import Coordination, Queue
from zabfast.replicated import keeper_of

both = on_nodes_and_clients(Coordination)


async def require_empty(cluster):
    await cluster.settle()
    machine = cluster[1].machine
    assert machine.recipe_queues == {} and not any(machine.recipe_orders.values())
    assert keeper_of(machine).agenda.next_due == float("inf")


@both
async def test_idle_takers_write_nothing_and_are_served_in_turn(cluster, a, b):
    queues = Queue(a, "q"), Queue(b, "q")
    takers = [await started(queues[number % 2].take()) for number in range(6)]
    await asyncio.sleep(100)
    for number, taker in enumerate(takers):
        await queues[0].put({"number": number})
        job = await taker
        assert (job.item, job.attempt) == ({"number": number}, 1)
        assert await queues[1].size() == (0, 1)
        assert await job.ack()
    assert calls_logged(cluster) == 4 * 6  # a take, a put, a signature and an ack
    await require_empty(cluster)


@both
async def test_many_tasks_share_commands_and_keep_the_order(cluster, a, b):
    producer, consumer = Queue(a, "q"), Queue(b, "q")
    waiting = await started(asyncio.gather(*(consumer.take() for _ in range(300))))
    await asyncio.gather(*map(producer.put, range(600)))
    jobs = [*await waiting, *await asyncio.gather(*(consumer.take() for _ in range(300)))]
    assert sorted(job.item for job in jobs) == [*range(600)]
    assert [job.item for job in jobs[300:]] == [*range(300, 600)]
    assert all(await asyncio.gather(*(job.ack() for job in jobs)))
    assert calls_logged(cluster) < 20
    await require_empty(cluster)


@both
async def test_a_job_comes_back_after_its_timeout_until_it_is_dead(cluster, a, b):
    queue = Queue(a, "q", visibility=5, retries=2)
    await asyncio.gather(queue.put("slow"), queue.put("quick"))
    began = now()
    first, quick = await asyncio.gather(queue.take(), queue.take())
    assert await quick.ack()
    second = await queue.take()
    assert 5 < now() - began < 5.2 and (second.id, second.attempt) == (first.id, 2)
    assert (await first.ack(), await first.retry(), await second.retry()) == (False, False, True)
    assert (await queue.take(timeout=0)).attempt == 3
    dead = await Queue(b, "q").dead.take()
    assert (dead.item, dead.id) == ("slow", first.id) and await dead.ack()
    for timeout in (0, 30):
        with pytest.raises(TimeoutError, match="queue 'q' had no job"):
            await queue.take(timeout)
    await asyncio.sleep(1)
    await require_empty(cluster)


@both
async def test_a_dead_taker_s_job_comes_back_within_the_ttl(cluster, a, b):
    queue = Queue(a, "q", visibility=1000, ttl=2)
    await queue.put("x")
    taken, waiting = await queue.take(), await started(queue.take())
    cluster.kill(party(a))
    job = await Queue(b, "q").take(timeout=3)
    assert (job.item, job.attempt) == ("x", 2)
    assert not await taken.ack() and await job.ack()
    with pytest.raises(zabfast.Stopped):
        await waiting


@pytest.mark.parametrize("fate", ["expire", "expire together", "time out"])
def test_takers_that_died_while_they_waited_cost_a_job_nothing(fate):
    @simulated(Coordination)
    async def play(cluster):
        workers = [await cluster.client(Coordination) for _ in range(6)]
        visibility = 1 if fate == "time out" else 30
        queues = [Queue(each, "q", visibility=visibility, retries=0) for each in workers]
        takers = [await started(each.take()) for each in queues]
        for each in workers:
            cluster.kill(each)
        if fate == "expire together":  # as a new leader times them all from its start
            for id in cluster.running:
                cluster.kill(id)
            await cluster.settle()
        await asyncio.gather(*takers, return_exceptions=True)
        queue = Queue(cluster[1], "q")
        await queue.put("x")
        assert await queue.size() == (0, 1)
        assert ((job := await queue.take(timeout=15)).item, job.attempt) == ("x", 1)

    play()


@simulated(Coordination)
async def test_a_job_that_kills_its_waiting_takers_is_dead_after_its_retries(cluster):
    attempts = []

    async def work(worker):
        attempts.append((await Queue(worker, "q", retries=2, ttl=2).take()).attempt)
        cluster.kill(worker)

    workers = [await started(work(await cluster.client(Coordination))) for _ in range(5)]
    queue = Queue(cluster[1], "q")
    await queue.put("poison")
    assert (await queue.dead.take(timeout=15)).item == "poison"
    assert attempts == [1, 2, 3]
    for each in workers:
        each.cancel()


@both
async def test_a_taker_waits_on_through_the_loss_of_its_session(cluster, a, b):
    waiting = await started(Queue(a, "q", ttl=1).take())
    cluster.partition([party(a)])
    await asyncio.sleep(5)
    await Queue(b, "q").put("x")
    cluster.heal()
    assert ((job := await waiting).item, job.attempt) == ("x", 1)


@both
async def test_a_take_that_is_cancelled_at_any_moment_costs_no_job_an_attempt(cluster, a, b):
    mine, theirs = Queue(a, "q", visibility=1000), Queue(b, "q")
    for step in range(60):
        takers = [asyncio.create_task(mine.take()) for _ in range(2)]
        puts = asyncio.gather(theirs.put(step), theirs.put(step))
        await asyncio.sleep(step * 0.0003)
        for taker in takers[step % 2 :]:
            taker.cancel()
        await asyncio.wait((puts, *takers))
        for taker in takers:
            job = await theirs.take(timeout=1) if taker.cancelled() else taker.result()
            assert (job.item, job.attempt) == (step, 1) and await job.ack()
    await require_empty(cluster)


@simulated(Coordination)
async def test_a_take_that_is_cancelled_as_it_is_served_gives_the_job_back(cluster):
    queue = Queue(cluster[1], "q", visibility=1000)
    await asyncio.gather(queue.put(1), queue.put(2))

    async def take_and_cancel():
        await queue.take()
        second.cancel()

    first, second = asyncio.create_task(take_and_cancel()), asyncio.create_task(queue.take())
    await asyncio.wait((first, second))
    assert second.cancelled()
    assert ((job := await queue.take(timeout=1)).item, job.attempt) == (2, 1)


@simulated(Coordination)
async def test_one_bad_item_fails_only_its_own_put(cluster):
    queue = Queue(cluster[1], "q")
    outcomes = await asyncio.gather(*map(queue.put, (1, object(), 3)), return_exceptions=True)
    assert [type(each) for each in outcomes] == [type(None), TypeError, type(None)]
    assert [(await queue.take()).item for _ in range(2)] == [1, 3]
    for settings in ({"visibility": 0}, {"visibility": float("nan")}, {"retries": -1}):
        with pytest.raises(ValueError, match=next(iter(settings))):
            Queue(cluster[1], "q", **settings)


@simulated(Coordination)
async def test_jobs_that_are_too_large_to_come_together_come_singly(cluster):
    queue = Queue(await cluster.client(Coordination), "q")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(remote, "MAX_RESULT_BYTES", 1500)
        await asyncio.gather(*(queue.put(bytes([n]) * 1000) for n in range(3)))
        jobs = await asyncio.gather(*(queue.take() for _ in range(3)))
    assert [(job.item[0], job.attempt) for job in jobs] == [(0, 1), (1, 1), (2, 1)]
