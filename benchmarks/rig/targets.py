"""The rows that have a target."""

from collections.abc import Callable
from functools import partial
from typing import Any

import zabfast
from rig import arrays, coordination, engine, jobs, migration, proxy, state
from rig.engine import BATCHES, FOLLOWER, rate
from rig.figures import Figures
from rig.machines import Setup, Typed
from rig.rows import Row, Trial, once, peer, trial


def bulk(size: int) -> Trial:
    return trial(f"bulk, {size:,} B", rate, load=partial(arrays.bulk, size=size), setup=BATCHES)


def ceiling(size: int) -> list[Trial]:
    return peer("ceiling", arrays.WINDOW, size=size)


def both(name: str, measure: Callable[..., Figures], **options: Any) -> tuple[Trial, list[Trial]]:
    """The same measurement of zabfast's server and of ZooKeeper."""
    theirs = partial(measure, server="zookeeper", **options)
    ours = trial(f"server, {name}", measure, server="zabfast", **options)
    return ours, [Trial(f"ZooKeeper, {name}", theirs, peer="zookeeper")]


def loaded(shape: str) -> tuple[Trial, list[Trial]]:
    return both(shape, coordination.load, shape=shape)


def tasks(count: int) -> Trial:
    return trial(f"tasks, {count:,}", rate, load=partial(jobs.propose, tasks=count))


def observed(count: int) -> Trial:
    return trial(f"observers, {count}", rate, load=arrays.bulk, setup=BATCHES, observers=count)


def with_secret(what: str, target: float | None = None, **options: Any) -> Row:
    measure = partial(engine.rate_with_secret, **options)
    encrypted = trial(f"secret, {what}", measure, encrypted=True)
    plain = trial(f"plain text, {what}", measure, encrypted=False)
    return Row("secret", f"A secret between namespaces, {what}", encrypted, [plain], target)


def _open_loop(what: str, share: float) -> Row:
    steady = trial(f"open loop, {share}", engine.open_loop, share=share)
    return Row("open", f"Open loop at {what} of peak, p99.9", steady, (), 10, "p99.9_ms")


ONE_AT_A_TIME = partial(jobs.propose, tasks=1)
BULK, TASKS, LONE = bulk(100), tasks(1000), tasks(1)
PIPELINED = trial("pipelined", rate, load=jobs.pipeline)
FAR = trial("far follower", rate, load=ONE_AT_A_TIME, on=FOLLOWER, delay=0.02)
ROUND_TRIP = trial("a round trip", proxy.round_trip, delay=0.02)
SLOW_DISK = trial("slow disk", engine.rate_with_slow_leader, load=ONE_AT_A_TIME, sync_seconds=0.02)
FORWARDED = trial("follower", rate, load=jobs.propose, on=FOLLOWER)
CALL = trial("call", rate, load=jobs.call, setup=Setup(Typed))
SUBMIT = trial("submit", rate, load=jobs.submit, setup=Setup(node=zabfast.BlockingNode))
SYNC = trial("sync", rate, load=jobs.sync)
SUBSCRIBE = trial("subscribe", engine.subscribe, entries=3_000_000)
# With default settings, little more than this lies between one snapshot and the next.
REPLAY = trial("replay", engine.rejoin, entries=600_000, missed=False)
CATCH_UP = trial("catchup", engine.rejoin, entries=600_000, missed=True)
FAILOVER = trial("failover", engine.pauses, disturb=engine.kill_leader)
TRANSFER = trial("transfer", engine.pauses, disturb=engine.transfer)
ROLLOVER = trial("rollover", engine.pauses, disturb=engine.roll_over)
MILLION = trial("server, 1M znodes", coordination.large_tree, znodes=1_000_000)
RECORDS = trial("1M dataclasses", state.longest_write, records=1_000_000)
SERVER_FAILOVER, [_THEIR_FAILOVER] = both("failover", coordination.failover)

# These take long to set up, and vary little or are medians in themselves.
ZOOKEEPER_FAILOVER = [once(_THEIR_FAILOVER)]
IDLE = once(trial("idle", engine.idle))
IDLE_SERVER = once(trial("server, idle", coordination.idle))
_IMPORT = partial(migration.import_tree, znodes=1_000_000)
IMPORT_SNAPSHOT = once(trial("import, snapshot", _IMPORT, logged=False))
IMPORT_LOG = once(trial("import, log", _IMPORT, logged=True))
SQLITE = once(trial("2 GB SQLite", state.sqlite_restart, megabytes=2000))

# libraft stalls at some windows, and a ratio won from a stall would mean nothing.
LIBRAFT = peer("libraft", 1000, 4000, 20_000)
PYSYNCOBJ = peer("pysyncobj", 1000, 5000)

ROWS = [
    Row("bulk", "propose_many, 20,000 in flight", BULK, ceiling(100), 0.8),
    Row("bulk16", "The same, 16 B entries", bulk(16), ceiling(16), 0.9),
    Row("bulk1k", "The same, 1 KiB entries", bulk(1024), ceiling(1024), 0.7),
    Row("pipelined", "One propose an entry, 20,000 in flight", PIPELINED, LIBRAFT, 4),
    Row("tasks", "await propose(), 1,000 tasks", TASKS, LIBRAFT, 2),
    Row("follower", "The same, on a follower", FORWARDED, [TASKS], 0.7),
    Row("crowd", "100,000 tasks", tasks(100_000), [tasks(10_000)], 0.75),
    Row("tasks32", "32 tasks", tasks(32), peer("libraft", 32), 1.3),
    Row("lone", "One write at a time", LONE, peer("libraft", 1), 1, "p50_ms"),
    Row("lone", "The same, against the ceiling", LONE, peer("ceiling", 1), 1.4, "p50_ms"),
    Row("far", "The same, on a follower 20 ms away", FAR, [ROUND_TRIP], 1.1, "p50_ms"),
    Row("slowdisk", "The same, the leader's sync takes 20 ms", SLOW_DISK, [LONE], 2, "p50_ms"),
    _open_loop("a quarter", 0.25),
    _open_loop("half", 0.5),
    Row("call", "node.call, 1,000 tasks", CALL, [TASKS], 0.7),
    Row("call", "The same, against PySyncObj", CALL, PYSYNCOBJ, 10),
    Row("submit", "BlockingNode.submit, 1,000 in flight", SUBMIT, [TASKS], 0.6),
    Row("submit", "The same, against PySyncObj", SUBMIT, PYSYNCOBJ, 4),
    Row("observers", "Bulk with 10 observers", observed(10), [observed(1)], 0.3),
    Row("observers", "The same, share of all cores in use", observed(10), figure="busy_percent"),
    with_secret("bulk", 0.8, load=arrays.bulk, setup=BATCHES),
    Row("records", "1M dataclasses, longest write", RECORDS, (), 50, "pause_ms"),
    Row("sqlite", "2 GB SQLite machine, restart", SQLITE, (), 1, "restart_s"),
    Row("sync", "sync(), 1,000 tasks", SYNC, [TASKS], 1),
    Row("subscribe", "subscribe from disk", SUBSCRIBE, [BULK], 1),
    Row("replay", "Replay at restart", REPLAY, [BULK], 1),
    Row("catchup", "A follower catches up", CATCH_UP, [BULK], 1),
    Row("failover", "Leader killed, until the next write", FAILOVER, (), 30, "pause_ms"),
    Row("outage", "The same, against ZooKeeper", FAILOVER, ZOOKEEPER_FAILOVER, 0.1, "pause_ms"),
    Row(
        "outage",
        "The same, through the server",
        SERVER_FAILOVER,
        ZOOKEEPER_FAILOVER,
        0.1,
        "pause_ms",
    ),
    Row("transfer", "Pause at a leadership transfer", TRANSFER, (), 20, "pause_ms"),
    Row("rollover", "Pause at a counter rollover", ROLLOVER, (), 20, "pause_ms"),
    Row("set", "Server set:32:32", *loaded("set:32:32"), 15),
    Row("get", "Server get:32:32", *loaded("get:32:32"), 10),
    Row("set200", "Server set:200:1", *loaded("set:200:1"), 3),
    Row("set1", "Server set:1:1", *loaded("set:1:1"), 0.5, "p50_ms"),
    Row("create", "Server create:32:32", *loaded("create:32:32"), 10),
    Row("multi", "Server multi100:32:1, writes", *loaded("multi100:32:1"), 5),
    Row("million", "1M znodes, peak memory", MILLION, (), 350, "resident_mb"),
    Row("million", "1M znodes, pause in a snapshot", MILLION, (), 50, "pause_ms"),
    Row("million", "1M znodes, restart", MILLION, (), 2, "restart_s"),
    Row("import", "Import 1M znodes from a snapshot", IMPORT_SNAPSHOT, (), 15, "import_s"),
    Row("import", "Import 1M znodes from a log", IMPORT_LOG, (), 15, "import_s"),
    Row("idle", "Idle node, memory", IDLE, (), 50, "resident_mb"),
    Row("idle", "Idle node, share of a core", IDLE, (), 1, "cpu_percent"),
    Row("idle", "Idle server, memory", IDLE_SERVER, (), 50, "resident_mb"),
    Row("idle", "Idle server, share of a core", IDLE_SERVER, (), 1, "cpu_percent"),
]
