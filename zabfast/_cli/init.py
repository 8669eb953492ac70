"""`zabfast init`: found a cluster without waiting for every voter."""

from pathlib import Path

import click

from zabfast._admin import seed
from zabfast._cli import PATH
from zabfast._cli.output import say

_DIRECTORY = "A blank voter's directory. The node may be running."


@click.command()
@click.argument("directory", metavar="DIR", type=PATH, help=_DIRECTORY)
def init(directory: Path) -> None:
    """Let a majority found a new cluster. Run it once on each of them, and never from a script."""
    seed.init(directory)
    say(f"{directory} will found a cluster with any majority of voters that were given this word.")
