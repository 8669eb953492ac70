"""`zabfast import`: the data directory of a new ensemble, from those of a stopped ZooKeeper."""

import time
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from pathlib import Path

import click

from zabfast._admin.meter import Meter
from zabfast._admin.seed import seed_from_snapshot
from zabfast._cli import PATH, printable
from zabfast._cli.output import json_option, print_json, say, working
from zabfast._native.wire.zxid import show
from zabfast.errors import ConfigError
from zabfast.zookeeper import load
from zabfast.zookeeper.migration.history import History, read_history
from zabfast.zookeeper.migration.source import Source, require_stopped
from zabfast.zookeeper.sessions.machine import Machine
from zabfast.zookeeper.sessions.snapshot import Snapshot
from zabfast.zookeeper.sessions.state import State

_BYTES_BESIDE_DATA = 72  # of a znode in a snapshot
_SOURCES = "The dataDir of each stopped ZooKeeper server, or a copy. They are only read."
_ZOO_CFG = "One new voter's settings. Its dataDir must hold no data yet."
_LOG_DIR = "ZooKeeper's dataLogDir, if it had one: once for each SOURCE, in the same order."
_IGNORE_DIGEST = "Go on even if the tree does not match ZooKeeper's digest of it."
_DIGEST = {
    True: "The tree matches ZooKeeper's digest.",
    False: "The tree does NOT match ZooKeeper's digest.",
    None: "ZooKeeper left no digest to check the tree against.",
}


@click.command("import")
@click.argument("sources", metavar="SOURCE...", nargs=-1, required=True, type=PATH, help=_SOURCES)
@click.argument("zoo_cfg", metavar="ZOO.CFG", type=PATH, help=_ZOO_CFG)
@click.option("--data-log-dir", metavar="DIR", multiple=True, type=PATH, help=_LOG_DIR)
@click.option("--ignore-digest", is_flag=True, help=_IGNORE_DIGEST)
@json_option
def import_(
    sources: Sequence[Path],
    zoo_cfg: Path,
    data_log_dir: Sequence[Path],
    ignore_digest: bool,
    as_json: bool,
) -> None:
    """Take over a stopped ZooKeeper's tree and sessions. Run it for one server only."""
    if data_log_dir and len(data_log_dir) != len(sources):
        raise click.BadParameter("give it once for each SOURCE", param_hint="--data-log-dir")
    config = load(zoo_cfg).node
    if config.id not in config.voters:
        raise ConfigError(f"server {config.id} is an observer: import on one that votes")
    for directory in data_log_dir or sources:
        require_stopped(directory)
    with working("Reading") as meter:
        found = [Source(*pair) for pair in zip_longest(sources, data_log_dir)]
        history = read_history(found, meter, ignore_digest)
    state = history.state
    with working("Writing") as meter:
        chunks = _metered(state, meter)
        seed_from_snapshot(
            config,
            chunks,
            zxid=state.zxid,
            time=time.time(),
            version=Machine.machine_version,
        )
    _report(history, Path(config.data_dir), as_json)
    if len(config.voters) > 1 and not as_json:
        say("Start every server, the others with no data. The first election waits for all voters.")


def _metered(state: State, meter: Meter) -> Iterator[bytes]:
    meter.expect(state.tree.data_bytes + _BYTES_BESIDE_DATA * state.tree.count)
    for chunk in Snapshot(state):
        yield chunk
        meter.advance(len(chunk))


def _report(history: History, data_dir: Path, as_json: bool) -> None:
    for warning in history.warnings:
        click.echo(printable(warning), err=True)
    znodes, sessions = history.state.tree.count, len(history.state.sessions)
    source = history.source.data_dir
    if as_json:
        facts = {"source": printable(source), "zxid": history.last_zxid, "znodes": znodes}
        print_json(facts | {"sessions": sessions, "digest_matches": history.digest_matches})
        return
    say(
        f"Imported {znodes:,} znodes and {sessions:,} sessions into {data_dir},"
        f" from {source} through {show(history.last_zxid)}.",
        _DIGEST[history.digest_matches],
    )
