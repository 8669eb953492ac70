"""Small real clusters inside the test's own process."""

import asyncio
import contextlib
import subprocess
import sys
import textwrap

import pytest
from support.child import free_ports

import zabfast
from zabfast import command, query


class Journal(zabfast.StateMachine):
    """Keeps its entries, and answers each with its position."""

    def __init__(self):
        self.entries = []

    def apply(self, zxid, data):
        if data == b"bad":
            raise KeyError("a bad entry")
        self.entries.append(data)
        return len(self.entries)

    def snapshot(self):
        return b"".join(entry + b"\n" for entry in self.entries)

    def restore(self, source):
        self.entries = source.read().splitlines()


class Tally(zabfast.Replicated):
    counts: dict[str, int] = {}  # noqa: RUF012

    @command
    def add(self, key: str, amount: int = 1) -> int:
        self.counts[key] = self.counts.get(key, 0) + amount
        return self.counts[key]

    @command
    def stamp(self) -> tuple[int, float]:
        return self.zxid, self.time

    @query
    def count(self, key: str) -> int:
        return self.counts[key]


def configs(root, size=3, **settings):
    voters = {id: f"127.0.0.1:{port}" for id, port in enumerate(free_ports(size), 1)}
    settings = {"timeout": 5, "call_timeout": 60, **settings}  # the machine may be loaded
    return [zabfast.Config(id, root / str(id), voters, **settings) for id in voters]


@contextlib.asynccontextmanager
async def running(configs, machine=lambda: None):
    async with contextlib.AsyncExitStack() as stack:
        yield [await stack.enter_async_context(zabfast.Node(each, machine())) for each in configs]


@contextlib.contextmanager
def blocking(configs, machine=lambda: None):
    with contextlib.ExitStack() as stack:
        yield [stack.enter_context(zabfast.BlockingNode(each, machine())) for each in configs]


async def leader_of(nodes):
    await asyncio.gather(*(node.sync() for node in nodes))
    return next(node for node in nodes if node.status().role is zabfast.Role.LEADING)


def run_script(source, directory, first=""):
    """Runs `source` in a new interpreter, with `config` for a cluster of one. Gives its output.

    `first` runs before zabfast is imported.
    """
    [port] = free_ports(1)
    prelude = f"import zabfast\nconfig = zabfast.Config(1, 'data', {{1: '127.0.0.1:{port}'}})\n"
    done = subprocess.run(
        [sys.executable, "-P", "-W", "ignore", "-c", first + prelude + textwrap.dedent(source)],
        cwd=directory,
        capture_output=True,
        text=True,
        timeout=100,
    )
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.splitlines()


async def halts_and_keeps_the_write(root, machine, accident, *call):
    """The call must add one to the machine's `count`. It meets the accident as it is applied."""
    [config] = configs(root, 1)
    async with zabfast.Node(config, machine()) as node:
        await node.sync()
        written = node.call(*call)
        with pytest.raises(zabfast.OutcomeUnknown, match="has halted"), accident:
            await written
    async with zabfast.Node(config, machine()) as node:
        assert await node.read(machine.count) == 1
