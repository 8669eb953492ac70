"""Passes what each log entry did to the client on this server that it concerns, if any."""

cimport cython
from libc.stdint cimport int64_t

from zabfast.zookeeper.connection.client cimport Client
from zabfast.zookeeper.sessions.state cimport ADMITTED, Verdict
from zabfast.zookeeper.tree.acl cimport Acl
from zabfast.zookeeper.wire.codes cimport Event
from zabfast.zookeeper.wire.jute cimport Span


@cython.final
cdef class Router(Listener):
    def __cinit__(self):
        self.watches = Watches()
        self.by_ticket = {}  # the clients whose handshake is on its way through the log
        self.by_session = {}
        self.to_flush = []  # clients put themselves here when a batch gives them work
        self.scratch = Buffer()  # for the body of one reply at a time

    def forget(self, Client client, ticket):
        """For a closed connection. Its session lives on."""
        self.by_ticket.pop(ticket, None)
        if self.by_session.get(client.session) is client:
            del self.by_session[client.session]
        self.watches.forget(client)

    cdef int znode_changed(self, Event event, Span path, Acl acl) except -1:
        return self.watches.fire(event, path, acl)

    cdef int handshake_applied(
        self, int64_t ticket, Verdict verdict, int64_t session, int64_t claim
    ) except -1:
        cdef Client client = self.by_ticket.pop(ticket, None)
        if client is None:
            return 0
        if verdict == ADMITTED:
            self.by_session[session] = client
        return client.handshake_applied(verdict, session, claim)

    cdef int write_applied(self, int64_t session, int outcome, Span reply) except -1:
        cdef Client client = self.by_session.get(session) if self.by_session else None
        return 0 if client is None else client.write_applied(outcome, reply)

    cdef int touch_applied(self, int64_t session) except -1:
        cdef Client client = self.by_session.get(session)
        return 0 if client is None else client.touch_applied()

    cdef int claim_ended(self, int64_t session) except -1:
        if session in self.by_session:
            self.by_session.pop(session).drop()
        return 0

    cdef int batch_applied(self) except -1:
        cdef Client client
        for client in self.to_flush:
            client.batch_applied()
        self.to_flush.clear()
        return 0
