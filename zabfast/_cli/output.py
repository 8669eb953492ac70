"""How commands report: JSON for scripts, and progress bars for people."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

import click
import msgspec
from rich import progress
from rich.console import Console

from zabfast._admin.manifest import Manifest
from zabfast._admin.meter import Meter
from zabfast._cli import printable
from zabfast._native.wire.zxid import show

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, for scripts.")

UNSYNCED = (
    "This backup holds one node's log, unconfirmed by a quorum. Acknowledged writes that never"
    " reached that node are missing, and its last entries may never have been acknowledged."
)


def print_json(value: object) -> None:
    print(msgspec.json.encode(value).decode(), flush=True)


def say(*lines: str) -> None:
    print(*map(printable, lines), sep="\n")


def moment(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds")


def report_backup(manifest: Manifest, outcome: str, as_json: bool) -> None:
    cluster, taken = f"{manifest.cluster:x}", moment(manifest.taken)
    if as_json:
        facts = {"cluster": cluster, "node": manifest.node, "taken": taken}
        print_json(facts | {"zxid": manifest.end, "synced": manifest.synced})
    else:
        say(
            f"{outcome}: cluster {cluster} through {show(manifest.end)},"
            f" from node {manifest.node} at {taken}."
        )
    warn_if_unsynced(manifest)


def warn_if_unsynced(manifest: Manifest) -> None:
    if not manifest.synced:
        click.echo(UNSYNCED, err=True)


class _Bar(Meter):
    def __init__(self, bars: progress.Progress, title: str) -> None:
        self._bars, self._task = bars, bars.add_task(title, total=None)

    def expect(self, size: int) -> None:
        self._bars.reset(self._task, total=size)

    def advance(self, size: int) -> None:
        self._bars.advance(self._task, size)


@contextmanager
def working(title: str) -> Iterator[Meter]:
    """A bar on stderr, if that is a terminal. SIGTERM acts as Ctrl-C, so the work cleans up."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    console = Console(stderr=True)
    columns = "{task.description}", progress.BarColumn(), progress.DownloadColumn()
    with progress.Progress(
        *columns,
        progress.TransferSpeedColumn(),
        console=console,
        transient=True,
        disable=not console.is_terminal,
    ) as bars:
        yield _Bar(bars, title)
