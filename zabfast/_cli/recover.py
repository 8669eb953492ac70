"""`zabfast recover`: a new cluster from a survivor of one that has lost its majority."""

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

import click

from zabfast._admin import seed
from zabfast._cli.output import json_option
from zabfast._cli.seeds import parse_voters, report_seed, voter_option
from zabfast._storage.files import DiskDirectory

_EXISTING = click.Path(exists=True, file_okay=False, path_type=Path)
_UNCONFIRMED = (
    "Acknowledged writes that never reached this node are lost, and its last entries may never"
    " have been acknowledged."
)


@click.command()
@click.argument("directory", metavar="DIR", type=_EXISTING, help="A stopped survivor's directory.")
@voter_option(required=False)
@json_option
def recover(directory: Path, voter: Sequence[str], as_json: bool) -> None:
    """Begin a new cluster from a survivor's data. By default it has the same voters."""
    voters = parse_voters(voter)
    with closing(DiskDirectory(directory)) as survivor:
        identity = seed.recover(survivor, voters)
    click.echo(_UNCONFIRMED, err=True)
    report_seed(f"Recovered {directory}", identity, as_json)
