"""`zabfast recover`: a new cluster from a survivor of one that has lost its majority."""

from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from zabfast._admin import seed
from zabfast._cli.output import AsJson
from zabfast._cli.seeds import VOTER, parse_voters, report_seed
from zabfast._storage.files import DiskDirectory

_DIRECTORY = "A stopped survivor's directory."
_UNCONFIRMED = (
    "Acknowledged writes that never reached this node are lost, and its last entries may never"
    " have been acknowledged."
)


def recover(
    directory: Annotated[
        Path, typer.Argument(metavar="DIR", exists=True, file_okay=False, help=_DIRECTORY)
    ],
    voter: Annotated[list[str] | None, VOTER] = None,
    as_json: AsJson = False,
) -> None:
    """Begin a new cluster from a survivor's data, by default with the same voters."""
    voters = parse_voters(voter or [])
    with closing(DiskDirectory(directory)) as survivor:
        identity = seed.recover(survivor, voters)
    typer.echo(_UNCONFIRMED, err=True)
    report_seed(f"Recovered {directory}", identity, as_json)
