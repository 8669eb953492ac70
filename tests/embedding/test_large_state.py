"""State that is too large to encode on the loop, which a child process encodes instead."""

import asyncio
import os
import signal
import time
from dataclasses import dataclass

import pytest
from support.embedding import configs, running
from support.waiting import until

import zabfast
from zabfast._driver import host
from zabfast._driver.child import Child
from zabfast._native import platform


@dataclass
class Row:
    name: str


class Encodings:
    """Notes each process in which a state that holds it is encoded to its end."""

    path = None


def note_process(_):
    with open(Encodings.path, "a") as file:
        print(os.getpid(), file=file)


zabfast.register_type(Encodings, note_process, lambda _: Encodings())


class Table(zabfast.Replicated):
    rows: list[Row] = []
    witness: Encodings | None = None

    @zabfast.command
    def grow(self, count: int, padding: bytes = b"") -> int:
        self.rows += [Row(f"row {len(self.rows) + index}") for index in range(count)]
        self.witness = Encodings()
        return len(self.rows)


async def test_a_large_state_is_snapshotted_compared_and_mended_off_the_loop(tmp_path, monkeypatch):
    monkeypatch.setattr(Encodings, "path", tmp_path / "encodings")
    cluster = configs(tmp_path, snapshot_bytes=1 << 16, timeout=2)
    async with running(cluster, Table) as nodes:
        await nodes[0].call(Table.grow, 30_000, bytes(1 << 16))
        await until(lambda: all(node.stats().snapshots_taken for node in nodes), "snapshots")
        nodes[1].machine.rows[7].name = "changed from outside"
        size = await nodes[0].call(Table.grow, 1)
        await until(lambda: nodes[1].stats().repairs, "a repair")
        assert nodes[1].machine.rows[7] == Row("row 7")
    assert str(os.getpid()) not in Encodings.path.read_text().split()
    async with running(cluster, Table) as nodes:
        assert await nodes[2].call(Table.grow, 0) == size


async def outcome_of(job, deadline=60):
    done = asyncio.Future()
    Child(job, lambda outcome, cost: done.set_result(outcome), deadline)
    return await done


@pytest.mark.parametrize(
    ("job", "message"),
    [
        (lambda: 1 / 0, "division by zero"),
        (lambda: os.kill(os.getpid(), signal.SIGKILL), "ended with code -9"),
        (lambda: time.sleep(100), "took over 1 s"),
    ],
)
async def test_a_child_that_fails_dies_or_hangs_gives_an_error(job, message):
    assert message in str(await outcome_of(job, 1 if "took" in message else 60))


async def test_a_child_runs_no_signal_handler_and_holds_none_of_the_parent_s_files(tmp_path):
    def job():
        os.kill(os.getpid(), signal.SIGUSR1)
        return bytes([len(os.listdir("/dev/fd"))]) + bytes(3 << 20)

    loop, caught = asyncio.get_running_loop(), []
    for number in signal.SIGUSR1, signal.SIGCHLD:
        loop.add_signal_handler(number, caught.append, number)
    try:
        data = b"".join(await outcome_of(job))
        os.kill(os.getpid(), signal.SIGUSR1)  # after any that the child caused
        await until(lambda: signal.SIGUSR1 in caught, "the signal")
    finally:
        for number in signal.SIGUSR1, signal.SIGCHLD:
            loop.remove_signal_handler(number)
    assert (data[0], len(data)) == (5, 1 + (3 << 20))  # the standard three, its pipe, the listing
    assert caught == [signal.SIGCHLD] * (not platform.LINUX) + [signal.SIGUSR1]


async def test_a_node_that_cannot_fork_still_snapshots(tmp_path, monkeypatch):
    def refuse(*args):
        raise OSError(12, "Cannot allocate memory")

    monkeypatch.setattr(Encodings, "path", tmp_path / "encodings")
    monkeypatch.setattr(host, "Child", refuse)
    async with running(configs(tmp_path, 1, snapshot_bytes=1 << 16), Table) as [node]:
        await node.call(Table.grow, 30_000, bytes(1 << 16))
        await until(lambda: node.stats().snapshots_taken, "a snapshot")
