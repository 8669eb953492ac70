"""Machines whose state is large, and what runs inside their replicas."""

import runpy
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import zabfast
from rig import jobs
from rig.machines import Typed
from zabfast._driver import judge

_EXAMPLE = Path(__file__).parents[2] / "docs" / "examples" / "sqlite_ledger.py"
_GROWTH = 50_000  # records in one call, which is short enough to cause no election


@dataclass
class Record:
    name: str
    balance: int
    tags: list[str]


class Records(Typed):
    records: dict[int, Record] = {}  # noqa: RUF012

    @zabfast.command
    def grow(self, count: int) -> None:
        for key in range(len(self.records), len(self.records) + count):
            self.records[key] = Record(f"record {key}", key, ["new"])


async def grow(node: jobs.Node, records: int) -> None:
    judge.REST_FACTOR = 0  # or the next checkpoint would be a minute away
    for _ in range(records // _GROWTH):
        await node.call(Records.grow, _GROWTH, timeout=60)


async def write_through_both(node: jobs.Node) -> list[float]:
    """One write at a time, until two snapshots and a checkpoint have begun and ended."""
    store, waits = node._replica._store, []
    begun, taken = node.status().applied, node.stats().snapshots_taken
    while store.applied.judged < begun or node.stats().snapshots_taken < taken + 2:
        began = time.monotonic()
        await node.call(Typed.add, bytes(32 << 10), timeout=60)
        waits.append(time.monotonic() - began)
    return waits


def ledger(directory: Path, megabytes: int = 0) -> Any:
    """The example's machine. It notes how long it took to open."""
    cls = runpy.run_path(str(_EXAMPLE))["Ledger"]
    began = time.monotonic()
    ledger = cls(directory)
    ledger.opening_seconds = time.monotonic() - began
    for _ in range(megabytes // 100):
        with ledger.db:
            ledger.db.execute("CREATE TABLE IF NOT EXISTS history (page BLOB)")
            ledger.db.executemany("INSERT INTO history VALUES (randomblob(1e6))", [()] * 100)
    return ledger


async def pay(node: jobs.Node, times: int) -> tuple[int, float]:
    await jobs.closed_loop(partial(node.propose, b'["bank", "ann", 1]'), times // 100, 100)
    return node.machine.balances()["ann"], node.machine.opening_seconds
