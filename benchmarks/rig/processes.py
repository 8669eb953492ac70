"""Starting replicas under a profiler, and looking at them from outside."""

import contextlib
import os
import shlex
import time
from collections.abc import Collection
from pathlib import Path

from support.child import memory

from rig.figures import Figures

PREFIX = "ZABFAST_BENCH_PREFIX"


def prefix(id: int) -> list[str]:
    """The words that go before the command of replica `id`."""
    return shlex.split(os.environ.get(PREFIX, "").replace("{id}", str(id)))


def innermost(pid: int) -> int:
    """The replica itself, when `pid` may be a profiler that started it."""
    for listing in Path(f"/proc/{pid}/task").glob("*/children"):
        with contextlib.suppress(OSError):  # the thread has just ended
            if children := listing.read_text().split():
                return innermost(int(children[-1]))
    return pid


def peak_mb(pid: int) -> float:
    """The most memory that the process has had resident."""
    return memory(pid, "VmHWM") / 1e6


def cpu_seconds(pid: int) -> float:
    threads = Path(f"/proc/{pid}/task").glob("*/schedstat")
    return sum(int(thread.read_text().split()[0]) for thread in threads) / 1e9


def machine_ticks() -> tuple[int, int]:
    """The time that all cores have spent at work, and in all."""
    user, nice, system, idle, waiting, *interrupts = map(
        int, Path("/proc/stat").read_text().split()[1:8]
    )
    busy = user + nice + system + sum(interrupts)
    return busy, busy + idle + waiting


def footprint(pids: Collection[int], seconds: float) -> Figures:
    """The memory and CPU of whichever process uses the most."""
    before = {pid: cpu_seconds(pid) for pid in pids}
    time.sleep(seconds)
    busiest = max(cpu_seconds(pid) - before[pid] for pid in pids)
    return {"resident_mb": max(map(peak_mb, pids)), "cpu_percent": 100 * busiest / seconds}
