"""zabfast.testing.Cluster, as a user with a Replicated class meets it."""

import asyncio
import gc
import itertools
import sys
from pathlib import Path

import pytest

from zabfast import Local, Replicated, command
from zabfast.testing import Cluster, Divergence


async def fill(cluster):
    for number in range(40):
        node = cluster[cluster.random.choice(cluster.running)]
        await node.call(type(node.machine).put, f"key {number}")
    await cluster.chaos(3)
    return await cluster[1].call(type(cluster[1].machine).put, "last")


class Sound(Replicated):
    allow_sets = True
    keys: set[str] = set()
    total: float = 0
    calls_in_this_run: Local[int] = 0

    @command
    def put(self, key: str) -> float:
        self.keys.add(key)
        self.total += 1
        self.calls_in_this_run += 1
        return self.time


CALLS_IN_THIS_PROCESS = itertools.count()


class Shuffling(Replicated):
    keys: dict[str, None] = {}

    @command
    def put(self, key: str) -> None:
        at_the_front = next(CALLS_IN_THIS_PROCESS) % 2
        self.keys = {key: None} | self.keys if at_the_front else self.keys | {key: None}


class Forgetful(Sound):
    @command
    def put(self, key: str) -> None:
        self.calls_in_this_run += 1
        self.total = self.calls_in_this_run


def test_a_sound_class_passes_and_a_seed_repeats_its_run():
    runs = [Cluster(Sound, seed=seed).run(fill) for seed in (1, 1, 2)]
    assert runs[0] == runs[1] != runs[2]


def write_buffers():
    """They are the only mappings that a fork wipes."""
    gc.collect()
    areas = Path("/proc/self/smaps").read_text().split("\nSize:")
    return sum(int(area.split()[0]) for area in areas if " wf " in area) // 2048


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_a_node_killed_in_the_middle_of_a_write_leaves_no_memory_behind():
    async def kill_while_writing(cluster):
        for _ in range(30):
            await cluster[1].call(Sound.put, "a")
            call = asyncio.ensure_future(cluster[1].call(Sound.put, "b"))
            await asyncio.sleep(cluster.random.random() / 1000)
            cluster.kill(2)
            await call
            await cluster.start(2)
            await cluster[2].sync()
        return write_buffers()

    before = write_buffers()
    during = Cluster(Sound).run(kill_while_writing)
    assert write_buffers() <= before < during


@pytest.mark.parametrize(
    ("machine", "message"),
    [
        (Shuffling, "apply is not deterministic: field 'keys'"),
        (Forgetful, "a snapshot does not restore the same state: field 'total'"),
    ],
)
def test_a_faulty_class_is_reported_by_field(machine, message):
    with pytest.raises(Divergence, match=message):
        Cluster(machine).run(fill)


def test_a_task_that_never_waits_is_reported(monkeypatch):
    monkeypatch.setattr("zabfast.testing._loop._MAX_TURNS_AT_ONE_TIME", 1000)

    async def spin(cluster):
        while True:
            await asyncio.sleep(0)

    with pytest.raises(RuntimeError, match="simulated time cannot pass"):
        Cluster(Sound).run(spin)
