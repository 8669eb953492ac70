"""The rows of clients. A call stores 100 bytes under a key."""

from collections.abc import Callable
from functools import partial

from rig import remote, targets
from rig.figures import Figures
from rig.rows import Row, Trial, once, trial


def _of(store: str, measure: Callable[..., Figures], count: int) -> Trial:
    name = f"{store} client, {measure.__name__} x {count:,}"
    peer = None if store == "zabfast" else store
    return Trial(name, partial(measure, store=store, count=count), peer)


def _tasks(store: str, count: int) -> Trial:
    return _of(store, remote.tasks, count)


def _blocking(store: str, count: int) -> Trial:
    return _of(store, remote.blocking, count)


MANY, LONE, BLOCKING = _tasks("zabfast", 1000), _tasks("zabfast", 1), _blocking("zabfast", 1)
LONE_VALKEY, LONE_ETCD = [_tasks("valkey", 1), _blocking("valkey", 1)], [_tasks("etcd", 1)]
IDLE = once(trial("5,000 idle clients", remote.idle, count=5000))

ROWS = [
    Row("client1000", "1,000 tasks in one client", MANY, [_tasks("valkey", 1000)], 5),
    Row("client1000", "The same, against etcd", MANY, [_tasks("etcd", 1000)], 30),
    Row("client32", "32 tasks", _tasks("zabfast", 32), [_tasks("valkey", 32)], 2),
    Row("client1", "One call at a time, Client", LONE, LONE_VALKEY, 0.8),
    Row("client1", "The same, against etcd", LONE, LONE_ETCD, 3),
    Row("blocking1", "One call at a time, BlockingClient", BLOCKING, LONE_VALKEY, 0.8),
    Row("blocking1", "The same, against etcd", BLOCKING, LONE_ETCD, 3),
    Row("blocking32", "32 processes", _blocking("zabfast", 32), [_blocking("valkey", 32)], 1),
    Row("clientbulk", "propose_many", trial("client, bulk", remote.bulk), [targets.BULK], 0.7),
    Row(
        "connect",
        "Connecting and a first call",
        trial("connect", remote.first_call),
        (),
        10,
        "call_ms",
    ),
    Row("clientidle", "5,000 idle clients, share of a core", IDLE, (), 5, "cpu_percent"),
    Row("clientidle", "5,000 idle clients, memory", IDLE, (), 100, "resident_mb"),
]
