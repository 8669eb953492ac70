"""The first frame of a connection, and its answer."""

from secrets import randbits, token_bytes

cimport cython

from zabfast.zookeeper cimport _entries as entries
from zabfast.zookeeper._wire cimport (
    Reader, copied, put_byte, put_int, put_long, put_span, read_byte, read_int, read_long,
    read_span, reader, span,
)

cdef enum:
    PASSWORD_BYTES = 16


@cython.final
cdef class Handshake:
    cdef bint parse(self, Span frame, int32_t least, int32_t most) except -1:
        """Read the request, and bring its timeout within bounds. False if it is malformed."""
        cdef Reader source = reader(frame)
        read_int(&source)  # the protocol's version, which has never changed
        self.seen = read_long(&source)
        cdef int32_t asked = read_int(&source)
        self.timeout = min(max(asked, least), most)
        self.session = read_long(&source)
        self.password = copied(read_span(&source))
        self.has_flag = source.left > 0
        self.accepts_read_only = self.has_flag and read_byte(&source)
        if self.session == 0:
            self.password = token_bytes(PASSWORD_BYTES)
        return not source.failed

    cdef bytes entry(self, int64_t ticket, State state):
        return entries.connect(
            ticket, state.zxid, self.seen, self.session, self.timeout, self.password
        )

    cdef int64_t read_only_session(self, State state) except? -1:
        """The session to serve without a quorum, or 0 to turn the client away.

        Such a server cannot tell an expired session from one that it has yet to hear of. The ids
        that it makes up are negative, so a server with a quorum reports them as expired.
        """
        if not self.accepts_read_only or self.seen > state.zxid:
            return 0
        if self.session == 0:
            return -2 - randbits(62)
        if self.session < 0 and len(self.password) == PASSWORD_BYTES:
            return self.session  # it owns nothing, so it needs no proof
        known = state.resumable(self.session, entries.fingerprint(self.password))
        return 0 if known is None else self.session

    cdef int answer(self, Buffer out, int64_t session, bint read_only) except -1:
        """A session of 0 tells the client that its own has expired."""
        cdef bytes password = self.password if session else bytes(PASSWORD_BYTES)
        put_int(out, 20 + PASSWORD_BYTES + self.has_flag)
        put_int(out, 0)
        put_int(out, self.timeout if session else 0)
        put_long(out, session)
        put_span(out, span(password))
        if self.has_flag:
            put_byte(out, read_only)
        return 0
