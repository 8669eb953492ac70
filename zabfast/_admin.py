"""Commands that reach a node over its peer port."""

from typing import TYPE_CHECKING, Any

from zabfast._driver.replica import Replica
from zabfast._net.link import Link
from zabfast.errors import ProtocolError

if TYPE_CHECKING:
    from zabfast.node import Node


async def serve(node: "Node[Any]", replica: Replica, link: Link) -> None:
    """Answer the commands on an authenticated link."""
    raise ProtocolError("this node takes no commands")
