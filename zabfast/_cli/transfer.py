"""`zabfast transfer`: move the leadership."""

import click

from zabfast._admin.client import Client
from zabfast._cli.members import change
from zabfast._cli.output import json_option
from zabfast._cli.remote import id_argument, member_argument
from zabfast._protocol.messages import Action


@click.command()
@member_argument
@id_argument
@json_option
def transfer(client: Client, id: int, as_json: bool) -> None:
    """Hand the leadership to a voter. No call fails meanwhile."""
    change(client, Action.TRANSFER, id, "leads", as_json)
