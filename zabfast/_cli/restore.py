"""`zabfast restore`: the data directory from which a new cluster begins."""

from pathlib import Path
from typing import Annotated

import typer

from zabfast._admin import seed
from zabfast._cli.output import AsJson, warn_if_unsynced, working
from zabfast._cli.seeds import VOTER, parse_voters, report_seed
from zabfast.config import Config


def restore(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A backup.")],
    directory: Annotated[Path, typer.Argument(metavar="DIR", help="It must hold no data yet.")],
    id: Annotated[int, typer.Option(help="The voter that DIR is for.")],
    voter: Annotated[list[str], VOTER],
    as_json: AsJson = False,
) -> None:
    """Begin a new cluster from a backup. Run it on one voter; the others start blank."""
    config = Config(id, directory, parse_voters(voter))
    with working("Restoring") as meter:
        manifest, identity = seed.restore(file, config, meter)
    warn_if_unsynced(manifest)
    report_seed(f"Restored {directory}", identity, as_json)
