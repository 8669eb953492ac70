"""The rows that have a target."""

from functools import partial

from rig import arrays, engine, jobs
from rig.engine import BATCHES, FOLLOWER, rate
from rig.machines import Setup, Typed
from rig.rows import Row, Trial, peer, trial


def bulk(size: int) -> Trial:
    return trial(f"bulk, {size:,} B", rate, load=partial(arrays.bulk, size=size), setup=BATCHES)


def ceiling(size: int) -> list[Trial]:
    return peer("ceiling", arrays.WINDOW, size=size)


BULK = bulk(100)
TASKS = trial("tasks", rate, load=jobs.propose)
LONE = trial("lone", rate, load=partial(jobs.propose, tasks=1))
FORWARDED = trial("follower", rate, load=jobs.propose, on=FOLLOWER)
CALL = trial("call", rate, load=jobs.call, setup=Setup(Typed))
SYNC = trial("sync", rate, load=jobs.sync)
SUBSCRIBE = trial("subscribe", engine.subscribe, entries=3_000_000)
# With default settings, little more than this lies between one snapshot and the next.
REPLAY = trial("replay", engine.rejoin, entries=600_000, missed=False)
CATCH_UP = trial("catchup", engine.rejoin, entries=600_000, missed=True)
FAILOVER = trial("failover", engine.pauses, disturb=engine.kill_leader)
TRANSFER = trial("transfer", engine.pauses, disturb=engine.transfer)
ROLLOVER = trial("rollover", engine.pauses, disturb=engine.roll_over)
IDLE = trial("idle", engine.idle)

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
    Row("sync", "sync(), 1,000 tasks", SYNC, [TASKS], 1),
    Row("subscribe", "subscribe from disk", SUBSCRIBE, [BULK], 1),
    Row("replay", "Replay at restart", REPLAY, [BULK], 1),
    Row("catchup", "A follower catches up", CATCH_UP, [BULK], 1),
    Row("failover", "Leader killed, until the next write", FAILOVER, (), 30, "pause_ms"),
    Row("transfer", "Pause at a leadership transfer", TRANSFER, (), 20, "pause_ms"),
    Row("rollover", "Pause at a counter rollover", ROLLOVER, (), 20, "pause_ms"),
    Row("idle", "Idle node, memory", IDLE, (), 50, "resident_mb"),
    Row("idle", "Idle node, share of a core", IDLE, (), 1, "cpu_percent"),
]
