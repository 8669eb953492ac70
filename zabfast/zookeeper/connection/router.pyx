"""Passes what each log entry did to the client on this server that it concerns, if any.

One entry can fire millions of watches, and the loop must go on sending heartbeats. So past a turn's
worth, events are *held* in a queue that later turns work through. Until it is empty, the replies to
clients that have set watches join the same queue, so none overtakes an event.
"""

import asyncio
from collections import deque

from zabfast.zookeeper.wire.text import printable

cimport cython
from libc.stdint cimport int64_t

from zabfast.zookeeper.connection.client cimport Client
from zabfast.zookeeper.sessions.state cimport ADMITTED, Verdict
from zabfast.zookeeper.tree.acl cimport Acl, allows
from zabfast.zookeeper.wire.codes cimport MAY_READ, Event
from zabfast.zookeeper.wire.jute cimport Span, copied, span

cdef enum:
    DELIVERIES_A_TURN = 50_000  # a few milliseconds
    REMOVALS_A_TURN = 20_000
    # An event weighs about its bytes in memory, plus 2 for each client that is to get it.
    EVENT_WEIGHT = 250
    MAX_HELD_WEIGHT = 256 * 1024 * 1024


@cython.final
cdef class Router(Listener):
    def __cinit__(self, refusals):
        self.refusals = refusals
        self.held = deque()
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
            self.last_writer, self.last_writers_client = 0, None
        if not self.watches.forget(client, REMOVALS_A_TURN):
            asyncio.get_running_loop().call_soon(self.forget, client, ticket)

    cdef int znode_changed(self, Event event, Span path, Acl acl) except -1:
        cdef list groups = self.watches.trigger(event, path)
        cdef Py_ssize_t clients = 0
        if groups is None:
            return 0
        if not self.is_behind and self.delivered < DELIVERIES_A_TURN:
            self.delivered += deliver(event, path, acl, groups)
            return 0
        for group in groups:
            clients += len(group)
        self._queue(EVENT_WEIGHT + path.size + 2 * clients, (<int>event, copied(path), acl, groups))
        return self._drop_watchers() if self.held_weight > MAX_HELD_WEIGHT else 0

    cdef int quota_exceeded(self, subtree, what, wanted, limit, bint is_hard) except -1:
        kind = "hard" if is_hard else "soft"
        figures = f"its {what} would be {wanted}, and the {kind} limit is {limit}"
        self.refusals.note("quota", f"Quota exceeded: {printable(subtree)}: {figures}")
        return 0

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
        if session != self.last_writer:  # a session's writes come in runs
            self.last_writer, self.last_writers_client = session, self.by_session.get(session)
        cdef Client client = self.last_writers_client
        return 0 if client is None else client.write_applied(outcome, reply)

    cdef int touch_applied(self, int64_t session) except -1:
        cdef Client client = self.by_session.get(session)
        return 0 if client is None else client.touch_applied()

    cdef int claim_ended(self, int64_t session) except -1:
        self.last_writer = 0  # this precedes every admission too
        if session in self.by_session:
            self.by_session.pop(session).drop()
        return 0

    cdef int batch_applied(self) except -1:
        cdef Client client
        for client in self.to_flush:
            client.batch_applied()
        self.to_flush.clear()
        self.delivered = 0
        return 0

    cdef int hold(self, Client client, bytes reply) except -1:
        """The client counts the reply among its unread ones, which bounds these."""
        return self._queue(0, (client, reply))

    cdef int _queue(self, Py_ssize_t weight, tuple item) except -1:
        self.held.append((weight, item))
        self.held_weight += weight
        if not self.is_behind:
            self.is_behind = True
            asyncio.get_running_loop().call_soon(self._catch_up)
        return 0

    def _catch_up(self):
        while self.held and self.delivered < DELIVERIES_A_TURN:
            weight, item = self.held.popleft()
            self.held_weight -= weight
            self.delivered += 4  # for the item itself
            if weight:
                event, path, acl, groups = item
                self.delivered += deliver(<Event><int>event, span(path), acl, groups)
            else:
                (<Client>item[0]).reply_released(item[1])
        self.is_behind = len(self.held) > 0
        if self.is_behind:
            asyncio.get_running_loop().call_soon(self._catch_up)
        self.batch_applied()

    cdef int _drop_watchers(self) except -1:
        """They reconnect and set their watches again, as after any lost connection."""
        cdef Client client
        self.refusals.note("slow", "dropping all watchers: events come faster than they can leave")
        for client in self.by_session.values():
            if client.has_watched:
                client.drop()
        self.watches.clear()
        self.held.clear()
        self.held_weight = 0
        return 0


cdef Py_ssize_t deliver(Event event, Span path, Acl acl, list groups) except -1:
    """Tell each watcher that may read the znode, once however many of its watches match."""
    cdef Client client
    clients = groups[0] if len(groups) == 1 else set().union(*groups)
    for client in clients:
        if allows(acl, MAY_READ, span(client.credentials)):
            client.watch_fired(event, path)
    return len(clients)
