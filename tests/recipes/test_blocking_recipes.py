"""The same calls from threads, on real nodes."""

import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.embedding import blocking, configs

import zabfast
from zabfast import command, query
from zabfast.recipes import Coordination, Election, Lock, Queue, Registry


class Rooms(Coordination):
    guests: list[str] = []

    @command
    def enter(self, name: str) -> int | None:
        self.guests.append(name)
        self.on_session_end(Rooms.leave, name)
        return self.session

    @command
    def leave(self, name: str) -> None:
        self.guests.remove(name)

    @query
    def present(self) -> list[str]:
        return self.guests


@pytest.fixture(scope="module")
def nodes(tmp_path_factory):
    with blocking(configs(tmp_path_factory.mktemp("nodes")), Rooms) as nodes:
        yield nodes


@pytest.fixture(params=["node", "client"])
def caller(request, nodes):
    if request.param == "node":
        yield nodes[0]
    else:
        with zabfast.BlockingClient([node.address for node in nodes], Rooms) as client:
            yield client


def test_waits_and_sessions(caller, nodes):
    changes = caller.watch(Rooms.present, timeout=60)
    assert next(changes) == []
    with ThreadPoolExecutor() as pool, caller.open_session(60) as session:
        waiting = pool.submit(caller.wait_until, Rooms.present)
        assert session.call(Rooms.enter, "ann") == session.id
        assert waiting.result() == next(changes) == ["ann"] and session.remaining > 0
    assert next(changes) == [] and session.lost
    with pytest.raises(TimeoutError):
        caller.wait_until(Rooms.present, timeout=0.01)


def test_threads_share_one_lock_object(caller):
    lock, tokens = Lock(caller, "x", ttl=60), []

    def work(_):
        with lock as hold:
            tokens.append(hold.token)
            time.sleep(0.001)
            assert tokens[-1] == hold.token and not hold.lost.wait(0)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(40)))
    assert tokens == sorted(set(tokens)) and len(tokens) == 40
    with lock, pytest.raises(TimeoutError):
        lock.acquire(timeout=0)


def test_an_election_a_registry_and_a_queue(caller):
    election, registry = Election(caller, "e", "me", ttl=60), Registry(caller, "r", ttl=60)
    assert election.lead(lambda hold: election.leader() == ("me", hold.token)) is True
    assert next(election.watch()) is None
    with registry.register("one", 1) as registration:
        registration.update(2)
        assert registry.instances() == next(registry.watch()) == {"one": 2}
    assert registry.instances() == {}
    queue = Queue(caller, "q", ttl=60)
    queue.put(b"job")
    assert queue.take().retry() and (job := queue.take()).attempt == 2 and job.ack()
    assert queue.size() == (0, 0)


def test_a_holder_whose_loop_is_stuck_knows_before_another_gets_the_lock(nodes):
    freed = threading.Event()

    async def block(_):
        freed.wait(60)

    with (
        zabfast.BlockingClient([node.address for node in nodes], Rooms) as client,
        ThreadPoolExecutor() as pool,
        Lock(client, "stuck", ttl=1) as hold,
    ):
        pool.submit(client.run, block)
        told = pool.submit(hold.lost.wait)
        try:
            with Lock(nodes[0], "stuck", ttl=60):
                assert hold.lost.is_set() and told.result(60)
        finally:
            freed.set()


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_neither_holds_nor_releases_its_parent_s_lock(nodes):
    with zabfast.BlockingClient([node.address for node in nodes], Rooms) as client:
        lock, queue = Lock(client, "forked", ttl=60), Queue(client, "forked", ttl=60)
        queue.put("parent")
        with lock as hold:
            if not (child := os.fork()):
                try:
                    was_lost = hold.lost.is_set()
                    hold.release()
                    with pytest.raises(TimeoutError):
                        lock.acquire(timeout=0)
                    queue.put(was_lost)
                finally:
                    os._exit(0)
            os.waitpid(child, 0)
            assert [queue.take(0).item for _ in range(2)] == ["parent", True] and not hold.lost
