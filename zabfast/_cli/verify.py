"""`zabfast verify`: check every byte of a data directory or a backup."""

from collections import deque
from contextlib import closing
from pathlib import Path

import click

from zabfast._admin import archive
from zabfast._admin.offline import StoppedNode
from zabfast._cli.output import json_option, print_json, report_backup, say, working
from zabfast._identity import Fault
from zabfast._native.wire.zxid import show
from zabfast._storage.set_aside import NAME_PATTERN
from zabfast.errors import DataDamaged

_PATH = "A stopped node's data directory, or a backup."


@click.command()
@click.argument("path", type=click.Path(exists=True, path_type=Path), help=_PATH)
@json_option
def verify(path: Path, as_json: bool) -> None:
    """Check every checksum, and change nothing. Exits with 1 on finding damage."""
    if path.is_dir():
        _verify_directory(path, as_json)
        return
    with working("Verifying") as meter, closing(archive.Reader(path, meter)) as reader:
        deque(reader, maxlen=0)
    report_backup(reader.manifest, f"{path} is sound", as_json)


def _verify_directory(path: Path, as_json: bool) -> None:
    with working("Verifying") as meter, closing(StoppedNode(path)) as node:
        contents = node.verify(meter)
        set_aside = list(filter(NAME_PATTERN.fullmatch, node.names()))
    identity, members = contents.state.identity, contents.tail.membership
    if identity.fault is Fault.DAMAGED:
        raise DataDamaged(f"{path} lost its data to damage, and has yet to recover from its peers")
    if contents.forgiven:
        raise DataDamaged(
            f"{contents.forgiven[0]}. The snapshot covers that, so the node can start"
        )
    if as_json:
        print_json(
            {
                "cluster": f"{identity.cluster:x}",
                "node": identity.node,
                "epoch": identity.current_epoch,
                "snapshot": contents.start.zxid,
                "committed": contents.committed,
                "logged": contents.tail.zxid,
                "voters": members.seats,
                "observers": members.observers,
                "set_aside": set_aside,
            }
        )
        return
    say(
        f"{path} is sound: node {identity.node} of cluster {identity.cluster:x}.",
        f"epoch      {identity.current_epoch}",
        f"snapshot   {show(contents.start.zxid) if contents.start.zxid else 'none'}",
        f"committed  {show(contents.committed)} or later",
        f"logged     {show(contents.tail.zxid)}",
        f"voters     {members.seats}",
        f"observers  {members.observers}",
        *(f"set aside  {name}" for name in set_aside),
    )
