"""A connection, as the rest of the server sees it. `protocol.Connection` implements it."""


cdef class Client:
    """`uncounted` is how many of its `requests` and `replies` came before the last `crst`."""

    def drop(self):
        """Close at once, sending nothing more."""
        raise NotImplementedError

    def refresh_credentials(self):
        raise NotImplementedError

    def sweep(self):
        """Check its deadline and its lease."""
        raise NotImplementedError

    cdef int handshake_applied(self, Verdict verdict, int64_t session, int64_t claim) except -1:
        """If admitted, its entries must name `session` and `claim`."""
        raise NotImplementedError

    cdef int write_applied(self, int outcome, Span body) except -1:
        """It is always the oldest of its unanswered writes."""
        raise NotImplementedError

    cdef int watch_fired(self, Event event, Span path) except -1:
        raise NotImplementedError

    cdef int reply_released(self, bytes reply) except -1:
        """A reply that it gave to `Router.hold` may now be sent."""
        raise NotImplementedError

    cdef int touch_applied(self) except -1:
        raise NotImplementedError

    cdef int batch_applied(self) except -1:
        """Called only for a client that has put itself in the router's `to_flush`."""
        raise NotImplementedError
