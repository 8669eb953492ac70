"""`zabfast members`: add, promote and remove, one node at a time."""

import asyncio
from typing import Annotated

import typer

from zabfast._admin.client import Client
from zabfast._cli.output import AsJson, print_json, say
from zabfast._cli.remote import Member, NodeId, remote
from zabfast._protocol.messages import Action

members = typer.Typer(no_args_is_help=True, help="Change the members of a running cluster.")


@members.command()
@remote
def add(
    client: Member,
    id: NodeId,
    new_address: Annotated[
        str, typer.Argument(metavar="NEW_ADDRESS", help="Where peers will reach the newcomer.")
    ],
    as_json: AsJson = False,
) -> None:
    """Admit a newcomer as an observer. Start it with join=True, before or after."""
    change(client, Action.ADD_OBSERVER, id, "is a member", as_json, new_address)


@members.command()
@remote
def promote(client: Member, id: NodeId, as_json: AsJson = False) -> None:
    """Make an observer a voter, once it has caught up."""
    change(client, Action.PROMOTE, id, "is a voter", as_json)


@members.command()
@remote
def remove(client: Member, id: NodeId, as_json: AsJson = False) -> None:
    """Remove a member. If it is running, it stops."""
    change(client, Action.REMOVE, id, "is removed", as_json)


def change(
    client: Client, action: Action, id: int, outcome: str, as_json: bool, address: str = ""
) -> None:
    now = asyncio.run(client.change(action, id, address))
    if as_json:
        print_json(now)
    else:
        voters, observers = sorted(now.voters), sorted(now.observers)
        say(f"Node {id} {outcome}. Voters: {voters}. Observers: {observers}.")
