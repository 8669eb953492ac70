"""`zabfast status`: the cluster, as one member sees it."""

import asyncio
import sys
from typing import NoReturn

import click
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.table import Column, Table
from rich.text import Text

from zabfast._admin.client import Client
from zabfast._cli import DEGRADED, UNSETTLED, printable
from zabfast._cli.output import json_option, print_json, say
from zabfast._cli.remote import member_argument
from zabfast._native.wire.zxid import show
from zabfast.errors import ZabError
from zabfast.status import PeerStatus, Status

_WATCH_SECONDS = 0.5
_CHECK = "For a probe: print one line, and exit with 3 unless this member is ready."
_ALL = "With --check, for a rolling restart: exit with 4 unless every voter is ready."


@click.command()
@member_argument
@click.option("--watch", is_flag=True, help="Keep it up to date.")
@click.option("--check", is_flag=True, help=_CHECK)
@click.option("--all", "everyone", is_flag=True, help=_ALL)
@json_option
def status(client: Client, watch: bool, check: bool, everyone: bool, as_json: bool) -> None:
    """Show the cluster as one member sees it. Exits with 3 if that member has no quorum."""
    if (everyone and not check) or (check and watch):
        raise click.BadParameter("--all needs --check, and --check excludes --watch")
    now = asyncio.run(client.status())
    if check:
        code, verdict = _judge(now, everyone)
        if as_json:
            print_json(now)
        else:
            say(printable(verdict))
        sys.exit(code)
    if watch:
        asyncio.run(_watch(client, as_json))
    elif as_json:
        print_json(now)
    else:
        Console().print(_render(now))
    if now.leader is None:
        sys.exit(UNSETTLED)


def _judge(now: Status, everyone: bool) -> tuple[int, str]:
    if not now.ready:
        return UNSETTLED, f"node {now.id} is not ready: {now.problem}"
    unready = [
        f"{id}: {peer.problem or 'not in step with the leader yet'}"
        for id, peer in now.peers.items()
        if id in now.voters and not peer.ready
    ]
    if everyone and unready:
        return DEGRADED, f"not every voter is ready ({', '.join(unready)})"
    verdict = "every voter is ready" if everyone else f"node {now.id} is ready"
    return 0, f"{verdict}, but {now.problem}" if now.problem else verdict


async def _watch(client: Client, as_json: bool) -> NoReturn:
    console, shown = Console(), None
    with Live(console=console, auto_refresh=False, transient=True, redirect_stdout=False) as live:
        while True:
            try:
                now: Status | str = await client.status()
            except ZabError as error:  # the node may be restarting
                now = str(error)
            if now != shown:
                shown = now
                if as_json:
                    print_json({"error": now} if isinstance(now, str) else now)
                elif console.is_terminal:
                    live.update(_render(now), refresh=True)
                else:
                    console.print(_render(now))
            await asyncio.sleep(_WATCH_SECONDS)


def _render(now: Status | str) -> RenderableType:
    if isinstance(now, str):
        return Text(printable(now), "red")
    headings = "id", "address", "member", "role", "applied", "lag", "problem"
    table = Table(*(Column(each, overflow="fold") for each in headings), box=None, pad_edge=False)
    rows = now.peers | {now.id: PeerStatus(True, now.role, now.applied, None, None)}
    for id, address in sorted((now.voters | now.observers).items()):
        peer = rows[id]
        cells = (
            id,
            address,
            "vacant" if id in now.vacant else "voter" if id in now.voters else "observer",
            peer.role or "down",
            "" if peer.applied is None else show(peer.applied),
            "" if peer.lag is None else f"{peer.lag:,}",
            peer.problem or "",
        )
        style = "bold" if id == now.leader else "" if peer.connected else "red"
        table.add_row(*(Text(printable(cell)) for cell in cells), style=style)
    verdict = "there is no leader" if now.leader is None else f"node {now.leader} leads"
    heading = Text(f"As node {now.id} sees it, {verdict} in epoch {now.epoch}.")
    if now.version:
        heading.append(f"\nVersion {now.version} of the machine is in force.")
    problem = [Text(printable(now.problem), "red")] if now.problem else []
    return Group(heading, *problem, table)
