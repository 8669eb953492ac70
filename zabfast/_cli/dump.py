"""`zabfast dump`: the entries in a stopped node's log."""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import click
import msgspec

from zabfast._admin.offline import StoppedNode
from zabfast._cli import PATH
from zabfast._cli.output import json_option, moment
from zabfast._client_sessions import Roll
from zabfast._membership import Membership
from zabfast._native.wire.batch import Batch
from zabfast._native.wire.frame import (
    ALARM,
    CHECKPOINT,
    DATA,
    MEMBERSHIP,
    ROLL,
    SESSION,
    VERDICT,
    Frame,
)
from zabfast._native.wire.zxid import show
from zabfast._replicated.calls import describe as describe_call
from zabfast._replicated.faults import Malformed
from zabfast._summary import Opening, Verdict, decode_entry, decode_trim
from zabfast.zookeeper import load
from zabfast.zookeeper.monitoring.log_entries import describe
from zabfast.zookeeper.server import ADDRESS_FILE

_DIRECTORY = "A stopped node's directory, or a stopped server's zoo.cfg."
_AFTER = "Start beyond this, such as 3:120."


def _zxid(text: str | int) -> int:
    """As it is printed, EPOCH:COUNTER, or as a plain number."""
    epoch, _, counter = str(text).rpartition(":")
    return (int(epoch or 0) << 32) + int(counter, 0)


@click.command()
@click.argument("directory", metavar="DIR", type=PATH, help=_DIRECTORY)
@click.option("--after", type=_zxid, default=0, metavar="ZXID", help=_AFTER)
@click.option("--calls", is_flag=True, help="Show the calls of a Replicated class, decoded.")
@json_option
def dump(directory: Path, after: int, calls: bool, as_json: bool) -> None:
    """Print the log, an entry a line, and change nothing. Its end may not be committed."""
    is_server = directory.is_file() or (directory / ADDRESS_FILE).exists()
    if directory.is_file():
        directory = Path(load(directory, quiet=True).node.data_dir)
    with closing(StoppedNode(directory)) as node:
        for frame in node.frames(after):
            time = moment(frame.time / 1e6)
            for zxid, (kind, value) in enumerate(_entries(frame, calls), frame.first):
                if zxid <= after:
                    continue
                decoded = describe(zxid, value) if is_server and isinstance(value, bytes) else {}
                if as_json:
                    row = {"zxid": zxid, "time": time, kind: value}
                    print(_as_json(row | {"operation": decoded} if decoded else row))
                elif decoded:
                    op = decoded.pop("op")
                    print(show(zxid), time, op, *(f"{k}={v!a}" for k, v in decoded.items()))
                else:
                    print(show(zxid), time, kind, ascii(value))


def _entries(frame: Frame, calls: bool) -> Iterator[tuple[str, object]]:
    if frame.kind == DATA:
        return (_as_call(entry) if calls else ("data", entry) for entry in Batch(frame, False))
    if frame.kind == MEMBERSHIP:
        return iter([("members", decode_entry(frame, Membership))])
    if frame.kind == SESSION:
        return iter([("session", decode_entry(frame, Opening))])
    if frame.kind == ROLL:
        roll = decode_entry(frame, Roll)  # less its token, with which anyone could use the session
        opened = roll.opened and {"ttl": roll.opened.ttl / 1000}
        return iter([("clients", {"opened": opened, "ended": roll.ended})])
    if frame.kind == ALARM:
        return iter([("alarm", None)])
    if frame.kind == CHECKPOINT:
        return iter([("checkpoint", None)])
    if frame.kind == VERDICT:
        return iter([("verdict", decode_entry(frame, Verdict))])
    return iter([("trim", decode_trim(frame))])


def _as_call(entry: bytes) -> tuple[str, object]:
    try:
        name, arguments = describe_call(entry)
    except Malformed:
        return "data", entry
    return "call", {name: arguments}


def _as_json(line: dict[str, object]) -> str:
    try:
        return msgspec.json.encode(line, enc_hook=ascii).decode()
    except (TypeError, ValueError):  # such as a key that is a tuple
        kind, value = line.popitem()
        return _as_json(line | {kind: ascii(value)})
