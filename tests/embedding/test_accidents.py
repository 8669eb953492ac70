"""Trouble of one process alone, at an awkward moment, must not change what a write does."""

import asyncio
import errno
import resource
import sys
from collections import deque
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import datetime
from unittest.mock import patch
from zoneinfo import ZoneInfo, reset_tzpath

import pytest
from pydantic import TypeAdapter
from support.embedding import (
    Journal,
    blocking,
    configs,
    halts_and_keeps_the_write,
    run_script,
    running,
)
from support.replicated import entry

import zabfast
from zabfast import Client, Node, NotCommitted, OutcomeUnknown, Replicated, Stopped, command, query
from zabfast._clients import session
from zabfast._driver import applier, host
from zabfast._replicated import converters, reader
from zabfast._replicated.calls import under_session

NO_DESCRIPTOR = OSError(errno.EMFILE, "Too many open files")


@dataclass
class Ticket:
    """Encoding or decoding one raises what is set here."""

    in_encode = in_decode = None


def stumble(step):
    if error := getattr(Ticket, step):
        raise error


zabfast.register_type(
    Ticket, lambda _: stumble("in_encode"), lambda _: stumble("in_decode") or Ticket()
)


class Diary(Replicated):
    fatal = (ZeroDivisionError,)
    notes: int = 0

    @command
    def note(self, what: object) -> None:
        self.notes += 1

    @command
    def note_later(self) -> None:
        self.after(0, Diary.note, Ticket())
        self.notes += 1

    @command
    def issue(self) -> object:
        return deque([Ticket()])

    @query
    def count(self) -> int:
        return self.notes


@pytest.mark.parametrize("error", [NO_DESCRIPTOR, RecursionError(), ValueError("a newer form")])
async def test_a_converter_that_fails_on_a_replica_halts_it(tmp_path, error):
    accident = patch.object(Ticket, "in_decode", error)
    await halts_and_keeps_the_write(tmp_path, Diary, accident, Diary.note, Ticket())


@pytest.mark.parametrize("step", ["in_encode", "in_decode"])
@pytest.mark.parametrize("error", [NO_DESCRIPTOR, ZeroDivisionError(), ImportError()])
async def test_a_fatal_error_in_setting_a_timer_halts_the_replica(tmp_path, step, error):
    await halts_and_keeps_the_write(
        tmp_path, Diary, patch.object(Ticket, step, error), Diary.note_later
    )


async def test_a_time_zone_that_cannot_be_opened_halts_the_replica(tmp_path):
    @contextmanager
    def no_descriptors():
        ZoneInfo.clear_cache()
        limits = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (3, limits[1]))
        try:
            yield
        finally:
            resource.setrlimit(resource.RLIMIT_NOFILE, limits)

    moment = datetime(2020, 1, 1, tzinfo=ZoneInfo("Asia/Tokyo"))
    await halts_and_keeps_the_write(tmp_path, Diary, no_descriptors(), Diary.note, moment)


async def test_a_damaged_time_zone_halts_the_replica(tmp_path):
    @contextmanager
    def empty_file():
        (tmp_path / "Japan").touch()
        reset_tzpath([tmp_path])
        ZoneInfo.clear_cache()
        try:
            yield
        finally:
            reset_tzpath()

    moment = datetime(2020, 1, 1, tzinfo=ZoneInfo("Japan"))
    await halts_and_keeps_the_write(tmp_path, Diary, empty_file(), Diary.note, moment)


async def test_a_result_that_cannot_be_decoded_halts_nothing(tmp_path):
    async with Node(*configs(tmp_path, 1), Diary()) as node:
        with patch.object(Ticket, "in_decode", ValueError()):
            assert await node.call(Diary.issue) == deque([Ticket()])


async def test_a_refusal_halts_nothing_whatever_is_fatal(tmp_path):
    class Strict(Diary):
        fatal = (Exception,)

    async with Node(*configs(tmp_path, 1), Strict()) as node:
        with pytest.raises(NotCommitted, match="after the end of its session"):
            await node.propose(under_session(12345, entry(node.machine, Strict.issue)))


async def test_a_library_that_a_replica_lacks_halts_it(tmp_path):
    @contextmanager
    def no_pydantic():
        del converters._by_name["pydantic_core.TzInfo"]
        converters._load_pydantic.cache_clear()
        reader.layout_of.cache_clear()
        with patch.dict(sys.modules, pydantic_core=None):
            yield

    moment = TypeAdapter(datetime).validate_python("2020-01-01T00:00:00Z")
    await halts_and_keeps_the_write(tmp_path, Diary, no_pydantic(), Diary.note, moment)


class Bank(Replicated):
    ballast: bytes = b""
    here: int = 100
    there: int = 0
    is_broken: zabfast.Local[bool] = False
    runs: zabfast.Local[int] = 0

    @command
    def move(self) -> None:
        self.runs += 1
        self.here -= 10
        if self.is_broken:
            raise NO_DESCRIPTOR
        self.there += 10

    @command
    def load(self, ballast: bytes) -> None:
        self.ballast = ballast

    @query
    def total(self) -> int:
        return self.here + self.there


async def test_no_read_sees_the_half_of_a_command_that_halted_the_node(tmp_path):
    async def read_on(turns):
        for _ in range(turns):
            await asyncio.sleep(0)
        with pytest.raises((Stopped, OutcomeUnknown)):
            while True:
                assert await node.read(Bank.total) == 100

    async with Node(*configs(tmp_path, 1), Bank()) as node:
        await node.call(Bank.move)
        readers = asyncio.gather(*map(read_on, range(4)))
        node.machine.is_broken = True
        with pytest.raises(OutcomeUnknown):
            await node.call(Bank.move)
        await readers


def test_a_halted_machine_cannot_be_inspected(tmp_path):
    with blocking(configs(tmp_path, 1), Bank) as [node]:
        node.inspect(lambda bank: setattr(bank, "is_broken", True))
        with pytest.raises(OutcomeUnknown):
            node.call(Bank.move)
        with pytest.raises(Stopped, match="has halted"):
            node.inspect(Bank.total)


async def test_nothing_is_applied_after_a_halt_that_follows_a_failed_fork(tmp_path, monkeypatch):
    def refuse(*_):
        raise NO_DESCRIPTOR

    [config], bank = configs(tmp_path, 1), Bank()
    async with Node(config, Bank()) as node:
        await node.call(Bank.load, bytes(200_000))
        for _ in range(4):
            await node.call(Bank.move)
        node._replica.stop("crashed")  # so it leaves no snapshot
    monkeypatch.setattr(host, "Child", refuse)
    monkeypatch.setattr(applier, "_SLICE_SECONDS", 60)
    bank.is_broken = True
    with pytest.raises(Stopped, match="has halted"):
        async with Node(replace(config, snapshot_bytes=1 << 17), bank) as node:
            await node.wait_stopped()
    assert bank.runs == 1


ONE_ARENA = "import ctypes; ctypes.CDLL(None).mallopt(-8, 1)\n"  # the others reserve room ahead
SHORT_OF_MEMORY = """
    import asyncio, resource

    async def main():
        asyncio.get_running_loop().set_exception_handler(lambda *_: print("in the loop"))
        async with zabfast.Node(config) as node:
            await node.propose(b"first")
            large, before = [bytes(1 << 20)] * 12, node.propose(b"before")
            {at_ease}
            limits = resource.getrlimit(resource.RLIMIT_AS)
            in_use = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
            resource.setrlimit(resource.RLIMIT_AS, (in_use + (1 << 20), limits[1]))
            try:
                {pressed}
            except MemoryError:
                print("in the call")
            resource.setrlimit(resource.RLIMIT_AS, limits)
            last = await node.propose(b"next")
            print(last - await before, await node.sync() == last)

    asyncio.run(main())
"""


@pytest.mark.parametrize(
    ("at_ease", "pressed", "output"),
    [
        (
            # A failed bytearray can find these bytes in its fields, and complain on stderr.
            "whole = b''.join(large); await before; [b'\\1' * n for n in [30] * 10_000]",
            "node.propose(whole)",
            ["in the call", "1 True"],
        ),
        ("", "node.propose_many(large)", ["in the call", "1 True"]),
        (
            "node.propose_many([b''] * 370_000)",
            "await asyncio.sleep(0)",
            ["in the loop", "370001 True"],
        ),
    ],
    ids=["allocating", "copying", "sealing"],
)
def test_a_call_that_runs_out_of_memory_commits_all_or_nothing(tmp_path, at_ease, pressed, output):
    script = SHORT_OF_MEMORY.format(at_ease=at_ease, pressed=pressed)
    assert run_script(script, tmp_path, ONE_ARENA) == output


async def test_a_client_that_fails_to_send_a_frame_sends_it_with_the_next(tmp_path, monkeypatch):
    def fail(*_):
        monkeypatch.undo()
        raise MemoryError

    asyncio.get_running_loop().set_exception_handler(lambda *_: None)
    async with running(configs(tmp_path, 1), Journal) as [node], Client(node.address) as client:
        await client.propose(b"first")
        monkeypatch.setattr(session, "enclose", fail)
        second = client.propose(b"second")
        await asyncio.sleep(0)
        assert await asyncio.gather(second, client.propose(b"third")) == [2, 3]
