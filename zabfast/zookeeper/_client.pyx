"""All that the replicated state knows of a connection to this server."""


cdef class Client:
    cdef int judge(self, Verdict verdict, int64_t session, int64_t claim) except -1:
        """Its handshake was applied. If admitted, its entries must name `session` and `claim`."""
        raise NotImplementedError

    cdef int complete(self, int outcome, Span body) except -1:
        """Its oldest write was applied."""
        raise NotImplementedError

    cdef int notify(self, Event event, Span path) except -1:
        """One of its watches fired."""
        raise NotImplementedError

    cdef int renew(self) except -1:
        """Its touch was applied."""
        raise NotImplementedError

    cdef int settle(self) except -1:
        """The batch that did any of the above has ended: time to send."""
        raise NotImplementedError

    cpdef drop(self):
        """Close at once, sending nothing more."""
        raise NotImplementedError
