"""What the three roles have in common."""

from dataclasses import dataclass

from zabfast._native.wire.frame import Frame
from zabfast._native.wire.mark import Mark
from zabfast._protocol.context import Context
from zabfast._protocol.messages import Message, Request
from zabfast._protocol.ports import Callback, Stream


@dataclass(frozen=True)
class Look:
    reason: str
    successor: int | None = None


@dataclass(frozen=True)
class Follow:
    leader: int


@dataclass(frozen=True)
class Lead:
    pass


class RoleState:
    """How a peer behaves in one role. Each election, or time of leading or following, gets its own.

    A role never replaces itself. It says what should come next, and `Peer` makes the change once
    the event in hand is over.
    """

    leader: int | None = None
    """Whom it follows, or this node if it leads. The epoch may not be established yet."""
    epoch = 0
    """Which it has promised in this role."""
    serving = False
    """It is an established leader, or in step with one."""
    next: Look | Follow | Lead | None = None

    def __init__(self, context: Context) -> None:
        self._context, self._log, self._history = context, context.log, context.history
        self.stream: Stream = self  # until it reaches the steady state

    def start(self) -> None:
        raise NotImplementedError

    def stop(self) -> None:
        pass

    def on_news(self, sender: int) -> None:
        """What is known of that node, which may be this one, has changed."""

    def on_message(self, sender: int, message: Message) -> None:
        pass

    def on_frame(self, sender: int, frame: Frame) -> None:
        pass

    def on_mark(self, sender: int, mark: Mark) -> None:
        pass

    def on_durable(self) -> None:
        pass

    def on_tick(self) -> None:
        pass

    def submit(self, request: Request) -> None:
        """Take a request from this node. Called only while `serving`, and never ends the role."""
        raise NotImplementedError

    def submit_frame(self, frame: Frame) -> None:
        raise NotImplementedError

    def end(self, next: Look | Follow | Lead) -> None:
        self.next = self.next or next

    def unless_ended(self, callback: Callback) -> Callback:
        return lambda: None if self.next else callback()
