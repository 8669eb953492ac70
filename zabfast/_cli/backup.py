"""`zabfast backup`: one file, from a running node or from a stopped one's directory."""

import asyncio
from contextlib import closing
from pathlib import Path

import click

from zabfast._admin.client import Client
from zabfast._admin.offline import StoppedNode
from zabfast._cli import PATH
from zabfast._cli.output import json_option, report_backup, working
from zabfast._cli.remote import remote
from zabfast.errors import OutcomeUnknown

_NO_SYNC = "Take this node's log as it stands. Only for a cluster that has lost its quorum."


@click.command()
@remote("SOURCE", "A member's peer address, or a stopped node's data directory.")
@click.argument("file", type=PATH, help="It must not exist yet.")
@click.option("--no-sync", is_flag=True, help=_NO_SYNC)
@json_option
def backup(client: Client, file: Path, no_sync: bool, as_json: bool) -> None:
    """Save every write acknowledged so far in a file. The cluster runs on meanwhile."""
    source = Path(client.address)
    with working("Backing up") as meter:
        if source.is_dir() or "/" in client.address:
            with closing(StoppedNode(source)) as node:
                manifest = node.backup(file, meter)
        else:
            try:
                manifest = asyncio.run(client.backup(file, not no_sync, meter))
            except OutcomeUnknown as error:
                raise OutcomeUnknown(
                    f"{error}. If the quorum is lost for good, use --no-sync"
                ) from None
    report_backup(manifest, f"Wrote {file}", as_json)
