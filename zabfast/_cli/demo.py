"""`zabfast demo`: three real processes, a killed leader, and a check that nothing was lost."""

import asyncio
import secrets
import signal
import socket
import sys
import tempfile
import time
from collections import deque
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from subprocess import PIPE

import click
import msgspec
from rich.console import Console
from rich.status import Status

from zabfast._cli import INTERRUPTED, demo_node
from zabfast._cli.demo_node import Brief, Report, Totals
from zabfast.errors import ZabError

_IDS = (1, 2, 3)
_STAGE_SECONDS = 1.5
_PATIENCE_SECONDS = 30
_POLL_SECONDS = 0.02


@click.command()
def demo() -> None:
    """Run three nodes and kill the leader. It checks that no write was lost."""
    console = Console(highlight=False, markup=False, soft_wrap=True)
    try:
        asyncio.run(_run(console))
    except asyncio.CancelledError:
        sys.exit(INTERRUPTED)


async def _run(console: Console) -> None:
    # A signal only ends the story, so that a second one cannot interrupt the cleaning up.
    async with AsyncExitStack() as cleanup:
        cluster = _Cluster(cleanup, console)
        story = asyncio.create_task(_tell_story(cluster, console))
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            asyncio.get_running_loop().add_signal_handler(number, story.cancel)
        await story


async def _tell_story(cluster: "_Cluster", console: Console) -> None:
    cluster.prepare()
    console.print(f"Starting three voters on {', '.join(cluster.voters.values())}")
    for id in _IDS:
        await cluster.start(id)
    victim, epoch = await cluster.agree_on_leader(after=0)
    console.print(f"Node {victim} leads epoch {epoch}. All write 100-byte entries, with fsync.")
    console.print(f"  {await cluster.measure():,.0f} writes/s on three nodes")

    victim, epoch = await cluster.agree_on_leader(after=0)
    cluster.order("time")
    console.print(f"Killing the leader, node {victim}, with SIGKILL", style="bold red")
    await cluster.running.pop(victim).kill()
    leader, epoch = await cluster.agree_on_leader(after=epoch)
    console.print(f"Node {leader} was elected, and leads epoch {epoch}.")
    rate = await cluster.measure()
    pause = max(each.report.pause for each in cluster.running.values())
    console.print(f"  writes paused for at most {pause * 1000:.0f} ms, and no call failed")
    console.print(f"  {rate:,.0f} writes/s on two nodes")

    console.print(f"Restarting node {victim}")
    await cluster.start(victim)
    await cluster.agree_on_leader(after=0)
    console.print(f"Node {victim} has caught up.")
    console.print(f"  {await cluster.measure():,.0f} writes/s on three nodes")

    cluster.order("stop")
    await cluster.until("the writers to stop", lambda report: not report.writing)
    cluster.order("count")
    await cluster.until("the totals", lambda report: report.totals is not None)
    totals = [each.report.totals or Totals() for each in cluster.running.values()]
    check(totals, [each.report.acknowledged for each in cluster.writers])
    console.print(
        f"OK: all three hold the same state (hash {totals[0].digest:016x}), with all"
        f" {cluster.acknowledged:,} acknowledged writes, once each and in order.",
        style="bold green",
    )


def check(totals: list[Totals], acknowledged: list[int]) -> None:
    """Compare the replicas with each other, and with what each writer was told."""
    first = totals[0]
    if any(each != first for each in totals):
        raise ZabError(f"the replicas differ: {totals}")
    if first.strays:
        raise ZabError(f"{first.strays:,} entries were repeated or out of order")
    for writer, count in enumerate(acknowledged):
        if (lost := count - first.counts.get(writer, 0)) > 0:
            raise ZabError(f"{lost:,} acknowledged writes were lost")


class _Process:
    def __init__(self, process: asyncio.subprocess.Process) -> None:
        self.report = Report(None, 0, 0, 0.0, True, None)
        self._process = process
        self.reading = asyncio.create_task(self._read())

    def send(self, line: bytes) -> None:
        assert self._process.stdin is not None
        self._process.stdin.write(line + b"\n")

    async def kill(self) -> None:
        with suppress(ProcessLookupError):
            self._process.kill()
        await asyncio.shield(self.reading)

    async def _read(self) -> None:
        assert self._process.stdout is not None
        async for line in self._process.stdout:
            self.report = msgspec.json.decode(line, type=Report)
        await self._process.wait()


class _Cluster:
    def __init__(self, cleanup: AsyncExitStack, console: Console) -> None:
        self._cleanup, self._secret = cleanup, secrets.token_hex()
        self._spinner = Status("starting", console=console)
        self._samples: deque[tuple[float, int]] = deque(maxlen=25)
        self.voters: dict[int, str] = {}
        self.running: dict[int, _Process] = {}
        self.writers: list[_Process] = []  # every process, killed or not

    @property
    def acknowledged(self) -> int:
        return sum(each.report.acknowledged for each in self.writers)

    def prepare(self) -> None:
        enter = self._cleanup.enter_context
        self._root = enter(tempfile.TemporaryDirectory(prefix="zabfast-demo-"))
        enter(self._spinner)
        for id in _IDS:
            # Bound but not listening, this keeps the port for the node, also while that is down.
            holder = enter(socket.socket())
            holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            holder.bind(("127.0.0.1", 0))
            self.voters[id] = f"127.0.0.1:{holder.getsockname()[1]}"

    async def start(self, id: int) -> None:
        command = sys.executable, "-P", "-m", demo_node.__name__
        # In a session of its own, it does not get the terminal's Ctrl-C.
        process = self.running[id] = _Process(
            await asyncio.create_subprocess_exec(
                *command, stdin=PIPE, stdout=PIPE, start_new_session=True
            )
        )
        self._cleanup.push_async_callback(process.kill)
        brief = Brief(id, f"{self._root}/{id}", self.voters, self._secret, len(self.writers))
        process.send(msgspec.json.encode(brief))
        self.writers.append(process)

    def order(self, word: str) -> None:
        for process in self.running.values():
            process.send(word.encode())

    async def agree_on_leader(self, after: int) -> tuple[int, int]:
        """The leader and its epoch, once every running node writes in an epoch beyond `after`."""

        def agrees(report: Report) -> bool:
            same = all(each.report.epoch == report.epoch for each in self.running.values())
            return same and report.epoch > after and bool(report.leader and report.acknowledged)

        await self.until("a leader", agrees)
        report = next(iter(self.running.values())).report
        assert report.leader is not None
        return report.leader, report.epoch

    async def measure(self) -> float:
        """Let the cluster run for a moment, and return its writes a second."""
        began, before = time.monotonic(), self.acknowledged
        await self.until("the clock", lambda _: time.monotonic() > began + _STAGE_SECONDS)
        return (self.acknowledged - before) / (time.monotonic() - began)

    async def until(self, what: str, holds: Callable[[Report], bool]) -> None:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not all(holds(each.report) for each in self.running.values()):
            for id, process in self.running.items():
                if process.reading.done():
                    raise ZabError(f"node {id} exited unexpectedly")
            if time.monotonic() > deadline:
                raise ZabError(f"waited {_PATIENCE_SECONDS} s in vain for {what}")
            self._samples.append((time.monotonic(), self.acknowledged))
            await asyncio.sleep(_POLL_SECONDS)
            (then, before), total = self._samples[0], self.acknowledged
            rate = (total - before) / (time.monotonic() - then)
            self._spinner.update(f"{rate:,.0f} writes/s, {total:,} so far")
