"""`zabfast restore`: the data directory of one member of a new cluster."""

from pathlib import Path
from typing import Annotated

import typer

from zabfast._admin import restore as restoring
from zabfast._cli.output import AsJson, print_json, say, warn_if_unsynced, working
from zabfast._native.wire.zxid import show
from zabfast.config import Config


def _hexadecimal(text: str) -> int:
    return int(text, 16)


def restore(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A backup.")],
    directory: Annotated[Path, typer.Argument(metavar="DIR", help="It must hold no data yet.")],
    id: Annotated[int, typer.Option(help="The voter that DIR is for.")],
    voter: Annotated[
        list[str],
        typer.Option(metavar="ID=ADDRESS", help="Once for each voter of the new cluster."),
    ],
    cluster: Annotated[
        int | None,
        typer.Option(
            parser=_hexadecimal, metavar="HEX", help="What the first voter's restore printed."
        ),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Make a data directory for a new cluster from a backup. Run it once for each voter."""
    config = Config(id, directory, _parse_voters(voter))
    with working("Restoring") as meter:
        manifest, state = restoring.restore(file, config, cluster, meter)
    warn_if_unsynced(manifest)
    name, epoch = f"{state.cluster:x}", state.accepted_epoch
    if as_json:
        print_json({"cluster": name, "node": id, "zxid": manifest.end, "epoch": epoch})
        return
    say(
        f"Restored {directory} through {show(manifest.end)}, as node {id} of cluster {name}.",
        f"The cluster is new, and its epochs start above {epoch:,}.",
    )
    if len(config.voters) > 1 and cluster is None:
        say(
            f"Restore the same file on each other voter, with its --id and --cluster {name}",
            "The first election waits until all of them are running.",
        )


def _parse_voters(pairs: list[str]) -> dict[int, str]:
    voters = {}
    for pair in pairs:
        id, equals, address = pair.partition("=")
        if not (equals and id.isdecimal()):
            raise typer.BadParameter(f"{pair!r} is not like 1=host:7001", param_hint="--voter")
        if int(id) in voters:
            raise typer.BadParameter(f"node {int(id)} is listed twice", param_hint="--voter")
        voters[int(id)] = address
    return voters
