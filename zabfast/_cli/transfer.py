"""`zabfast transfer`: move the leadership."""

from zabfast._cli.members import change
from zabfast._cli.output import AsJson
from zabfast._cli.remote import Member, NodeId, remote
from zabfast._protocol.messages import Action


@remote
def transfer(client: Member, id: NodeId, as_json: AsJson = False) -> None:
    """Hand the leadership to a voter. No call fails meanwhile."""
    change(client, Action.TRANSFER, id, "leads", as_json)
