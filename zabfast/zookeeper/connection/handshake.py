"""The first frame of a connection, and its answer."""

from secrets import randbits, token_bytes
from struct import Struct

from zabfast.zookeeper.sessions import entries
from zabfast.zookeeper.sessions.state import State
from zabfast.zookeeper.wire.jute import Cursor

_PASSWORD_BYTES = 16
_ANSWER = Struct(">i4xiqi16s")


class Handshake:
    def __init__(self, frame: bytes, least: int, most: int) -> None:
        """Bring the timeout within bounds. Raise ValueError if the frame is malformed."""
        fields = Cursor(frame)
        fields.int32()  # the protocol's version, which has never changed
        self.seen, asked, self.session = fields.int64(), fields.int32(), fields.int64()
        password = fields.buffer() or b""
        self.timeout = min(max(asked, least), most)
        self.password = password if self.session else token_bytes(_PASSWORD_BYTES)
        self.read_only_flag = bytes([fields.byte()]) if fields else b""  # an old client sends none

    def entry(self, ticket: int, applied: int) -> bytes:
        return entries.connect(
            ticket, applied, self.seen, self.session, self.timeout, self.password
        )

    def read_only_session(self, state: State) -> int:
        """The session to serve without a quorum, or 0 to turn the client away.

        Such a server cannot tell an expired session from one that it has yet to hear of. The ids
        that it makes up are negative, so a server with a quorum reports them as expired.
        """
        if not any(self.read_only_flag) or self.seen > state.zxid:
            return 0
        if self.session == 0:
            return -2 - randbits(62)
        made_up = self.session < 0 and self.session not in state.sessions
        if made_up and len(self.password) == _PASSWORD_BYTES:
            return self.session  # it owns nothing, so it needs no proof
        known = state.resumable(self.session, entries.fingerprint(self.password))
        return 0 if known is None else known.id

    def why_ahead(self, zxid: int) -> str:
        return (
            f"it has seen zxid {self.seen:#x}, and this ensemble is at {zxid:#x}. It comes from"
            " another ensemble: restart it, or bring that one's data over with `zabfast import`"
        )

    def answer(self, session: int, read_only: bool) -> bytes:
        """A session of 0 tells the client that its own has expired."""
        timeout, password = (self.timeout, self.password) if session else (0, b"")
        flag = self.read_only_flag and bytes([read_only])
        size = _ANSWER.size - 4 + len(flag)
        return _ANSWER.pack(size, timeout, session, _PASSWORD_BYTES, password) + flag
