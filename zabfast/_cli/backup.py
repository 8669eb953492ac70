"""`zabfast backup`: one file, from a running node or from a stopped one's directory."""

import asyncio
from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from zabfast._admin.client import Client
from zabfast._admin.offline import StoppedNode
from zabfast._cli.output import AsJson, report_backup, working
from zabfast._cli.remote import remote
from zabfast.errors import OutcomeUnknown

_SOURCE = "A member's peer address, or a stopped node's data directory."
_NO_SYNC = "Take this node's log as it stands. Only for a cluster that has lost its quorum."


@remote
def backup(
    client: Annotated[Client, typer.Argument(metavar="SOURCE", help=_SOURCE)],
    file: Annotated[Path, typer.Argument(metavar="FILE", help="It must not exist yet.")],
    no_sync: Annotated[bool, typer.Option("--no-sync", help=_NO_SYNC)] = False,
    as_json: AsJson = False,
) -> None:
    """Save every write acknowledged so far in a file, while the cluster runs on."""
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
