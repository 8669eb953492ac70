"""What the three roles have in common."""

from typing import TYPE_CHECKING, Any

from zabfast._native.wire.frame import Frame
from zabfast._protocol.messages import Barrier, Change, Message, Role
from zabfast._protocol.ports import Callback

if TYPE_CHECKING:
    from zabfast._protocol.peer import Peer

TICKS_PER_TIMEOUT = 5


class Conduct:
    """How a peer behaves in one role. Each election, leadership or session gets a new one."""

    role: Role
    vote: int | None = None
    serving = False  # in step with an established leader, or being one

    def __init__(self, peer: "Peer") -> None:
        self.peer, self.store, self.driver = peer, peer.store, peer.driver

    def start(self) -> None:
        raise NotImplementedError

    def stop(self) -> None:
        pass

    def claims(self) -> dict[str, Any]:
        """The fields of a `Notification` that only this role sets."""
        return {}

    def on_news(self, sender: int) -> None:
        """`peer.heard` has changed: a notification came, or a link went down."""

    def on_message(self, sender: int, message: Message) -> None:
        pass

    def on_frame(self, sender: int, frame: Frame) -> None:
        pass

    def on_durable(self) -> None:
        pass

    def on_tick(self) -> None:
        pass

    def submit(self, request: Frame | Barrier | Change) -> None:
        """Take a request from this node. Called only while `serving`."""
        raise NotImplementedError

    def if_current(self, callback: Callback) -> Callback:
        """Wrap a callback so that it does nothing once this role has ended."""
        return lambda: callback() if self.peer.conduct is self else None
