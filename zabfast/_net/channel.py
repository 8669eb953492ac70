"""Packets over a stream of bytes, which may turn into TLS. It does no I/O of its own."""

from collections.abc import Callable, Generator
from typing import TYPE_CHECKING, TypeVar

from zabfast._native.wire.frame import Frame
from zabfast._native.wire.inbox import Inbox

if TYPE_CHECKING:
    from zabfast._net.tls import Context, Session

T = TypeVar("T")
Steps = Generator[None, None, T]
"""Work on a channel. It yields whenever it can go no further until more bytes have arrived."""

Send = Callable[[bytes | bytearray | memoryview], object]


class Channel:
    """Read into `space()`, report it with `filled()`, then call `take()` until it gives None.

    Those three and `write` are bound to what does the work, so plain text pays for no detour.
    """

    def __init__(self, send: Send) -> None:
        self._send, self._inbox = send, Inbox()
        self.tls: Session | None = None
        self.write: Callable[[bytes | bytearray], object] = send
        self.space: Callable[[], memoryview] = self._inbox.space
        self.filled: Callable[[int], None] = self._inbox.filled
        self.take: Callable[[], Frame | bytes | None] = self._inbox.take

    def trust(self) -> None:
        """Take frames and large messages from now on."""
        self._inbox.trust()

    def admit_marks(self) -> None:
        """From now on `take` may also give a `Mark`."""
        self._inbox.admit_marks()

    def receive(self) -> Steps[Frame | bytes]:
        while (packet := self.take()) is None:
            yield
        return packet

    def start_tls(self, context: "Context", host: str | None = None) -> Steps["Session"]:
        self._inbox = Inbox()  # so that nothing which came in plain text passes for protected
        session = context.begin(host, self._inbox, self._send)
        records = session.records
        self.write, self.take = records.write, records.take
        self.space, self.filled = records.space, records.filled
        while not session.shake_hands():
            yield
        self.tls = session
        return session
