"""`BlockingClient`, with threads, forks and signals."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.clients import Item, OutOfStock, Shelf, addresses_of
from support.embedding import blocking, configs, run_script

import zabfast
from zabfast._threads import loan
from zabfast._threads.loan import Loan


@pytest.fixture
def nodes(tmp_path):
    with blocking(configs(tmp_path), Shelf) as nodes:
        yield nodes


@pytest.fixture
def client(nodes):
    with zabfast.BlockingClient(addresses_of(nodes), Shelf, call_timeout=60) as client:
        yield client


@pytest.fixture
def exchanges(monkeypatch):
    """For each that a caller made on its own thread, whether it got the answer there."""
    outcomes = []

    class Spied(Loan):
        def _exchange(self, *args):
            outcomes.append(answer := super()._exchange(*args))
            return answer

    monkeypatch.setattr("zabfast.blocking_client.Loan", Spied)
    return outcomes


def test_a_lone_caller_uses_the_link_itself(client, exchanges):
    for size in itertools.count(1):
        assert client.call(Shelf.put, str(size)) == size
        assert client.read(Shelf.at, -1) == Item(str(size))
        if len({type(each) for each in exchanges if each}) == 2 and size > 20:
            break
    assert [client.call(Shelf.take).name for _ in range(size)] == [*map(str, range(1, size + 1))]
    with pytest.raises(zabfast.ApplyError) as caught:
        client.call(Shelf.take)
    assert isinstance(caught.value.__cause__, OutOfStock)
    with pytest.raises(IndexError):
        client.read(Shelf.at, 0)
    assert client.call(Shelf.blob, 3 << 20) == client.read(Shelf.zeros, 3 << 20) == bytes(3 << 20)


def test_a_call_that_is_handed_back_to_the_loop_applies_once(client, exchanges, monkeypatch):
    monkeypatch.setattr(loan, "PROMPT_SECONDS", 0)
    size = 0
    while exchanges.count(None) < 20:
        assert client.call(Shelf.put, "x") == (size := size + 1)
    assert len(client.read(Shelf.names)) == size


def test_each_thread_s_calls_apply_in_its_order_while_the_leader_goes(client, nodes):
    halfway = threading.Event()

    def work(name):
        for n in range(0, 120, 2):
            client.submit_call(Shelf.put, f"{name}{n}")
            client.call(Shelf.put, f"{name}{n + 1}")
            if n == 60:
                halfway.set()

    with ThreadPoolExecutor() as pool:
        workers = [pool.submit(work, name) for name in "abc"]
        assert halfway.wait(60)
        nodes[client.status().id - 1].close()
        for each in workers:
            each.result()
    for name in "abc":
        assert client.read(Shelf.names, name) == [f"{name}{n}" for n in range(120)]


def test_it_starts_while_the_cluster_is_down_and_says_why_calls_fail(tmp_path):
    [config] = configs(tmp_path, 1)
    client = zabfast.BlockingClient(config.voters[1], Shelf)
    with pytest.raises(zabfast.Stopped, match="not started"):
        client.call(Shelf.put, "a")
    with client:
        with pytest.raises(zabfast.NotCommitted, match="connection refused"):
            client.call(Shelf.put, "a", timeout=0.05)
        with blocking([config], Shelf):
            assert client.call(Shelf.put, "b", timeout=60) == 1
    with pytest.raises(zabfast.Stopped, match="client is closed"):
        client.read(Shelf.names)


PRELUDE = """
    import itertools, multiprocessing, os, random, signal, sys
    class Count(zabfast.Replicated):
        seen: list[int] = []
        @zabfast.command
        def add(self, value: int) -> int:
            self.seen.append(value)
            return len(self.seen)
    node = zabfast.BlockingNode(config, Count())
    node.start()
    client = zabfast.BlockingClient(node.address, Count, call_timeout=60)
    client.start()
"""


def test_forked_children_get_sessions_of_their_own(tmp_path):
    script = """
    def work(n):
        return [client.call(Count.add, n) for _ in range(20)]
    places = work(0)
    with multiprocessing.get_context("fork").Pool(3) as pool:
        places += itertools.chain(*pool.map(work, range(6)))
    if not os.fork():
        work(0)
        sys.exit()
    print(os.wait()[1], sorted(places) == list(range(1, 141)), work(0)[-1])
    print(len(client._caller._agent.session.all))
    """
    assert run_script(PRELUDE + script, tmp_path) == ["0 True 180", "1"]


def test_an_interrupted_call_applies_at_most_once_and_spoils_no_other(tmp_path):
    script = """
    def interrupt(*_):
        raise KeyboardInterrupt
    signal.signal(signal.SIGALRM, interrupt)
    random.seed(0)
    places, interrupted, values = {}, 0, itertools.count()
    while interrupted < 40:
        try:
            try:
                signal.setitimer(signal.ITIMER_REAL, random.uniform(0.02, 0.03))
                for value in values:
                    places[value] = client.call(Count.add, value)
            finally:
                signal.setitimer(signal.ITIMER_REAL, 0)
        except KeyboardInterrupt:
            interrupted += 1
        value = next(values)
        places[value] = client.call(Count.add, value)
    seen = node.inspect(lambda machine: list(machine.seen))
    print(seen == sorted(set(seen)), all(seen[at - 1] == value for value, at in places.items()))
    """
    assert run_script(PRELUDE + script, tmp_path) == ["True True"]


def test_a_signal_handler_can_close_it_during_a_call(tmp_path):
    script = """
    from zabfast import blocking_client
    class Signalled(blocking_client.Loan):
        def _exchange(self, *args):
            signal.raise_signal(signal.SIGTERM)
            return super()._exchange(*args)
    blocking_client.Loan = Signalled
    signal.signal(signal.SIGTERM, lambda *_: client.close())
    try:
        while True:
            client.call(Count.add, 1)
    except (zabfast.OutcomeUnknown, zabfast.Stopped) as error:
        print(error)
    """
    [line] = run_script(PRELUDE + script, tmp_path)
    assert "client is closed" in line
