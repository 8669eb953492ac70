"""Packets over a stream of bytes, which may turn into TLS. It does no I/O of its own."""

import ssl
import threading
from collections.abc import Callable, Generator
from typing import TypeVar

from zabfast._native.wire.frame import Frame
from zabfast._native.wire.inbox import Inbox
from zabfast.errors import ProtocolError

T = TypeVar("T")
Steps = Generator[None, None, T]
"""Work on a channel. It yields whenever it can go no further until more bytes have arrived."""

Send = Callable[[bytes | bytearray], object]

_NOT_TLS = (
    "WRONG_VERSION_NUMBER",
    "HTTP_REQUEST",
    "RECORD_LAYER_FAILURE",
    "PACKET_LENGTH_TOO_LONG",
)


class Channel:
    """Read into `space()`, report it with `filled()`, then call `take()` until it gives None.

    Those three and `write` are bound to what does the work, so plain text pays for no detour.
    """

    def __init__(self, send: Send) -> None:
        self._send, self._inbox = send, Inbox()
        self.tls: ssl.SSLObject | None = None
        self.write: Send = send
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

    def start_tls(self, context: ssl.SSLContext, host: str | None = None) -> Steps[ssl.SSLObject]:
        self._inbox = Inbox()  # so that nothing which came in plain text passes for protected
        records = _Records(context, host, self._inbox, self._send)
        self.write, self.take = records.write, records.take
        self.space, self.filled = records.space, records.filled
        while not records.shake_hands():
            yield
        self.tls = records.tls
        return self.tls


class _Landing(threading.local):
    """Where encrypted bytes arrive. They move on at once, so a thread's channels share one."""

    def __init__(self) -> None:
        self.view = memoryview(bytearray(1 << 18))


_landing = _Landing()


class _Records:
    """OpenSSL between two buffers."""

    def __init__(self, context: ssl.SSLContext, host: str | None, inbox: Inbox, send: Send) -> None:
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._inbox, self._send = inbox, send
        listening = context.protocol == ssl.PROTOCOL_TLS_SERVER
        self.tls = context.wrap_bio(self._incoming, self._outgoing, listening, host)
        self._has_more = True  # OpenSSL may hold decrypted bytes
        self._broken = self._has_shaken_hands = False

    def shake_hands(self) -> bool:
        try:
            self.tls.do_handshake()
        except ssl.SSLWantReadError:
            return False
        except ssl.SSLError as error:
            raise self._break(error) from None
        finally:
            if self._outgoing.pending:  # after a failure, the alert that tells the other end why
                self._send(self._outgoing.read())
        self._has_shaken_hands = True
        return True

    def write(self, packet: bytes | bytearray) -> None:
        if not self._broken:
            self.tls.write(packet)
            self._send(self._outgoing.read())

    def space(self) -> memoryview:
        return _landing.view

    def filled(self, count: int) -> None:
        self._incoming.write(_landing.view[:count])

    def take(self) -> Frame | bytes | None:
        inbox = self._inbox
        while (packet := inbox.take()) is None and (self._has_more or self._incoming.pending):
            space = inbox.space()
            try:
                count: int = self.tls.read(len(space), space)  # type: ignore[assignment]
            except ssl.SSLWantReadError:
                self._has_more = False
                return None
            except ssl.SSLError as error:
                raise self._break(error) from None
            if not count:
                raise ProtocolError("connection closed")
            self._has_more = count == len(space)
            inbox.filled(count)
        return packet

    def _break(self, error: ssl.SSLError) -> ProtocolError:
        self._broken = True
        if isinstance(error, ssl.SSLCertVerificationError):
            return ProtocolError(f"its certificate is not accepted: {error.verify_message}")
        if error.reason in _NOT_TLS and not self._has_shaken_hands:
            return ProtocolError("it does not speak TLS")
        reason = (error.reason or "error").lower().replace("_", " ")
        if "alert" in reason and ("certificate" in reason or "unknown ca" in reason):
            return ProtocolError(f"it does not accept our certificate: {reason}")
        return ProtocolError(f"TLS failed: {reason}")
