"""`zabfast members`: add, promote and remove, one node at a time."""

import asyncio

import click

from zabfast._admin.client import Client
from zabfast._cli.output import json_option, print_json, say
from zabfast._cli.remote import id_argument, member_argument
from zabfast._protocol.messages import Action


@click.group()
def members() -> None:
    """Change the members of a running cluster."""


@members.command()
@member_argument
@id_argument
@click.argument("new_address", help="Where peers will reach the newcomer.")
@json_option
def add(client: Client, id: int, new_address: str, as_json: bool) -> None:
    """Admit a newcomer as an observer. Start it with join=True, before or after."""
    change(client, Action.ADD_OBSERVER, id, "is a member", as_json, new_address)


@members.command()
@member_argument
@id_argument
@json_option
def promote(client: Client, id: int, as_json: bool) -> None:
    """Make an observer a voter, once it has caught up."""
    change(client, Action.PROMOTE, id, "is a voter", as_json)


@members.command()
@member_argument
@id_argument
@json_option
def remove(client: Client, id: int, as_json: bool) -> None:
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
