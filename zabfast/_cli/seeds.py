"""What the commands that make the seed of a new cluster have in common."""

from collections.abc import Iterable
from functools import partial

import click

from zabfast._cli.output import print_json, say
from zabfast._identity import Identity
from zabfast._native.wire.zxid import show

_VOTER = "Once for each voter of the new cluster."
voter_option = partial(click.option, "--voter", metavar="ID=ADDRESS", multiple=True, help=_VOTER)


def parse_voters(pairs: Iterable[str]) -> dict[int, str]:
    voters = {}
    for pair in pairs:
        id, equals, address = pair.partition("=")
        if not (equals and id.isdecimal()):
            raise click.BadParameter(f"{pair!r} is not like 1=host:7001", param_hint="--voter")
        if int(id) in voters:
            raise click.BadParameter(f"node {int(id)} is listed twice", param_hint="--voter")
        voters[int(id)] = address
    return voters


def report_seed(outcome: str, seed: Identity, as_json: bool) -> None:
    assert seed.founders is not None
    name, end, epoch = f"{seed.cluster:x}", seed.founders.inherited, seed.accepted_epoch
    if as_json:
        print_json({"cluster": name, "node": seed.node, "zxid": end, "epoch": epoch})
        return
    say(
        f"{outcome} through {show(end)}, as node {seed.node} of cluster {name}.",
        f"The cluster is new, and its epochs start above {epoch:,}.",
    )
    if others := sorted(seed.founders.voters.keys() - {seed.node}):
        say(f"Start it, and nodes {others} on empty directories, in any order.")
