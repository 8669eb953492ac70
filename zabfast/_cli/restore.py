"""`zabfast restore`: the data directory from which a new cluster begins."""

from collections.abc import Sequence
from pathlib import Path

import click

from zabfast._admin import seed
from zabfast._cli import PATH
from zabfast._cli.output import json_option, warn_if_unsynced, working
from zabfast._cli.seeds import parse_voters, report_seed, voter_option
from zabfast.config import Config


@click.command()
@click.argument("file", type=PATH, help="A backup.")
@click.argument("directory", metavar="DIR", type=PATH, help="It must hold no data yet.")
@click.option("--id", type=int, required=True, help="The voter that DIR is for.")
@voter_option(required=True)
@json_option
def restore(file: Path, directory: Path, id: int, voter: Sequence[str], as_json: bool) -> None:
    """Begin a new cluster from a backup. Run it on one voter; the others start blank."""
    config = Config(id, directory, parse_voters(voter))
    with working("Restoring") as meter:
        manifest, identity = seed.restore(file, config, meter)
    warn_if_unsynced(manifest)
    report_seed(f"Restored {directory}", identity, as_json)
