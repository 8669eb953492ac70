"""The rows that have a target."""

from collections.abc import Callable
from functools import partial
from typing import Any

import zabfast
from rig import arrays, coordination, engine, jobs, migration, state
from rig.engine import BATCHES, FOLLOWER, rate
from rig.figures import Figures
from rig.machines import Setup, Typed
from rig.rows import Row, Trial, peer, trial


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


BULK = bulk(100)
TASKS = trial("tasks", rate, load=jobs.propose)
LONE = trial("lone", rate, load=partial(jobs.propose, tasks=1))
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
IDLE = trial("idle", engine.idle)
IDLE_SERVER = trial("server, idle", coordination.idle)
MILLION = trial("server, 1M znodes", coordination.large_tree, znodes=1_000_000)
IMPORT_SNAPSHOT = trial("import, snapshot", migration.import_tree, znodes=1_000_000, logged=False)
IMPORT_LOG = trial("import, log", migration.import_tree, znodes=1_000_000, logged=True)
RECORDS = trial("1M dataclasses", state.longest_write, records=1_000_000)
SQLITE = trial("2 GB SQLite", state.sqlite_restart, megabytes=2000)
SERVER_FAILOVER, ZOOKEEPER_FAILOVER = both("failover", coordination.failover)

# libraft stalls at some windows, and a ratio won from a stall would mean nothing.
LIBRAFT = peer("libraft", 1000, 4000, 20_000)
PYSYNCOBJ = peer("pysyncobj", 1000, 5000)

ROWS = [
    Row("bulk", "propose_many, 20,000 in flight", BULK, ceiling(100), 0.8),
    Row("bulk16", "The same, 16 B entries", bulk(16), ceiling(16), 0.7),
    Row("bulk1k", "The same, 1 KiB entries", bulk(1024), ceiling(1024), 0.7),
    Row("tasks", "await propose(), 1,000 tasks", TASKS, LIBRAFT, 2),
    Row("follower", "The same, on a follower", FORWARDED, [TASKS], 0.7),
    Row("lone", "One write at a time", LONE, peer("ceiling", 1), 1.4, "p50_ms"),
    Row("call", "node.call, 1,000 tasks", CALL, PYSYNCOBJ, 10),
    Row("records", "1M dataclasses, longest write", RECORDS, (), 50, "pause_ms"),
    Row("sqlite", "2 GB SQLite machine, restart", SQLITE, (), 1, "restart_s"),
    Row("submit", "BlockingNode.submit, 1,000 in flight", SUBMIT, PYSYNCOBJ, 4),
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
    Row("set", "Server set:32:32", *loaded("set:32:32"), 10),
    Row("get", "Server get:32:32", *loaded("get:32:32"), 5),
    Row("set200", "Server set:200:1", *loaded("set:200:1"), 3),
    Row("set1", "Server set:1:1", *loaded("set:1:1"), 2 / 3, "p50_ms"),
    Row("create", "Server create:32:32", *loaded("create:32:32"), 10),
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
