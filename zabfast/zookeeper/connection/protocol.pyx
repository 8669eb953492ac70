"""One client's connection: its handshake, then its requests in order.

Requests stay in `inbox` until they are answered. Those before `accepted` have their place: a write
has been proposed, and a read waits for the write before it. When a write is applied, the reads
behind it are answered at once, before the next entry can change the tree.
"""

import asyncio
from itertools import count

from zabfast.zookeeper.connection.handshake import Handshake
from zabfast.zookeeper.connection.identity import Identity
from zabfast.zookeeper.connection.reconfig import refuse_reconfig
from zabfast.zookeeper.sessions.entries import request_prefix

cimport cython
from libc.math cimport INFINITY
from libc.stdint cimport int32_t, int64_t

from zabfast.zookeeper.connection.channel cimport Channel, Traffic, now
from zabfast.zookeeper.connection.client cimport Client
from zabfast.zookeeper.connection.lease cimport Lease
from zabfast.zookeeper.connection.outbox cimport Outbox
from zabfast.zookeeper.connection.reads cimport read
from zabfast.zookeeper.connection.router cimport Router
from zabfast.zookeeper.sessions cimport entries
from zabfast.zookeeper.sessions.state cimport ADMITTED, EXPIRED, OVERTAKEN, State, Verdict
from zabfast.zookeeper.wire cimport codes
from zabfast.zookeeper.wire.jute cimport (
    Buffer, Reader, Span, contents, copied, extend, put_bytes, put_int, put_raw, put_span, read_int,
    read_span, reader, rest, store_int, store_long, take,
)

cdef enum:
    INBOX_BYTES = 1024 * 1024
    # Reads between writes are answered whether or not the client reads, so few may wait.
    MAX_WAITING_READS = 32

cdef enum Phase:
    GREETING
    CONNECTING
    SERVING
    LEAVING  # its closeSession is on the way

cdef struct Request:
    Py_ssize_t end  # its offset in the inbox
    int32_t xid
    int32_t opcode
    Span body
    Span opcode_and_body

cdef double TURN_SECONDS = 0.005
cdef object tickets = count(1)


@cython.final
cdef class Connection(Client):
    """An asyncio protocol. `answer_word` gives the answer to a four-letter word."""

    cdef object service
    cdef object answer_word
    cdef State state
    cdef Router router
    cdef Outbox outbox
    cdef Traffic traffic
    cdef Py_ssize_t max_frame

    cdef Channel channel
    cdef Lease lease
    cdef Phase phase
    cdef object handshake
    cdef object identity
    cdef int64_t ticket
    cdef bytes entry_prefix
    cdef bint read_only

    cdef Buffer inbox
    cdef Py_ssize_t answered  # offsets in the inbox
    cdef Py_ssize_t accepted
    cdef int waiting_reads
    cdef bint awaits_flush
    cdef bint resuming

    cdef double timing  # when request number `timed` arrived, or 0
    cdef int64_t timed

    def __init__(self, service, answer_word):
        self.service, self.answer_word = service, answer_word
        self.state, self.router, self.outbox = service.state, service.router, service.outbox
        self.traffic = service.traffic
        self.max_frame = service.config.max_request_bytes
        self.inbox = Buffer()

    def connection_made(self, transport):
        self.channel = Channel(transport)
        self.lease = Lease(self.channel, self.outbox)
        self.peer = transport.get_extra_info("peername")  # None if it has closed already
        if self.peer is None or not self.service.admit(self):
            return self.drop()
        self.identity = Identity(self.peer[0], self.service.config)

    def connection_lost(self, _error):
        self.channel.closing = True
        self.router.forget(self, self.ticket)
        if self.identity is not None:
            self.service.release(self)

    def eof_received(self):
        self.channel.finish()
        # TLS cannot stay half open.
        return self.channel.transport.get_extra_info("sslcontext") is None

    def drop(self):
        self.channel.drop()

    def sweep(self):
        if now() > self.channel.deadline:
            self.drop()
        elif self.channel.closing:
            self.channel.flush()
        else:
            self.lease.sweep()

    def pause_writing(self):
        self.channel.blocked = True

    def data_received(self, data):
        if self.channel.closing:
            return
        put_bytes(self.inbox, data)
        if not self.timing:
            self.timing, self.timed = now(), self.requests + 1
        self.lease.hear()
        self._serve()

    def resume_writing(self):
        self.channel.blocked = False
        self.lease.hear()  # a client that works through its replies is alive
        self._resume_soon()

    def _resume(self):
        self.resuming = False
        self._serve()

    # The handshake

    cdef int _greet(self) except -1:
        cdef Reader source = reader(contents(self.inbox))
        cdef int32_t size = read_int(&source)
        if not 0 <= size <= self.max_frame:
            put_bytes(self.channel.out, self.answer_word(copied(Span(self.inbox.data, 4))))
            return self.channel.finish()
        cdef Span frame = take(&source, size)
        if source.failed:
            return 0
        self.answered = self.accepted = 4 + size
        self.traffic.received += 1
        self.timing = 0
        try:
            self.handshake = Handshake(copied(frame), *self.service.config.session_bounds)
        except ValueError:
            return self.channel.finish()
        if self.service.serving:
            return self._connect()
        if self.service.config.read_only_mode:
            self.session = self.handshake.read_only_session(self.state)
        if not self.session:
            return self.channel.finish()
        self.read_only = True
        self._welcome()
        return self.lease.hear()

    cdef int _connect(self) except -1:
        self.phase = CONNECTING
        self.ticket = next(tickets)
        self.lease.touching = now()
        self.router.by_ticket[self.ticket] = self
        self.outbox.add(self.handshake.entry(self.ticket, self.state.zxid))
        return 0

    cdef int handshake_applied(self, Verdict verdict, int64_t session, int64_t claim) except -1:
        if verdict == ADMITTED:
            self.session, self.lease.claim = session, claim
            self.channel.deadline = INFINITY
            self._welcome()
            return self.touch_applied()
        if verdict == OVERTAKEN and not self.channel.closing:
            return self._connect()  # its client is still waiting here, so it has not gone elsewhere
        if verdict == EXPIRED:
            put_bytes(self.channel.out, self.handshake.answer(0, False))
        return self.channel.finish()

    cdef int _welcome(self) except -1:
        self.phase = SERVING
        self.timeout = self.lease.timeout = self.handshake.timeout
        self.lease.session = self.session
        self._adopt_identity()
        self.traffic.sent += 1
        return put_bytes(self.channel.out, self.handshake.answer(self.session, self.read_only))

    cdef int _adopt_identity(self) except -1:
        self.credentials = self.identity.credentials()
        self.entry_prefix = request_prefix(self.session, self.lease.claim, self.credentials)
        return 0

    # Requests

    cdef int _serve(self) except -1:
        """Accept what the inbox holds and send what is ready, as far as the limits allow."""
        if self.phase == GREETING and not self.channel.closing:
            self._greet()
        cdef bint cut_short = self._accept_for_a_turn()
        self.channel.flush()
        if cut_short and not self.channel.is_congested():
            self._resume_soon()
        if self.timing and self.replies >= self.timed and not self.channel.out.size:
            self.traffic.time(now() - self.timing)
            self.timing = 0
        if 2 * self.answered >= self.inbox.size:
            self.inbox.discard(self.answered)
            self.accepted -= self.answered
            self.answered = 0
        # An inbox this full holds a whole request, so pausing cannot starve it.
        self.paused = self.inbox.size - self.answered >= max(INBOX_BYTES, self.max_frame + 4)
        return self.channel.set_paused(self.paused)

    cdef bint _accept_for_a_turn(self) except -1:
        """True if it stopped only to send, or to let the rest of the loop run."""
        cdef double until = now() + TURN_SECONDS
        while self.phase == SERVING and not self.channel.closing:
            if self.channel.is_congested():
                return True
            if not self._accept():
                break
            if self.requests % 8 == 0 and now() > until:
                return True
        return False

    cdef int _resume_soon(self) except -1:
        if not self.resuming:
            self.resuming = True
            asyncio.get_running_loop().call_soon(self._resume)
        return 0

    cdef int _parse(self, Py_ssize_t offset, Request* request) noexcept:
        """1 if a whole request is at `offset`, 0 if not yet, and -1 if none can be."""
        cdef Reader source = reader(contents(self.inbox))
        take(&source, offset)
        cdef int32_t size = read_int(&source)
        if not source.failed and not 8 <= size <= self.max_frame:
            return -1
        cdef Reader frame = reader(take(&source, size))
        request.end = offset + 4 + size
        request.xid = read_int(&frame)
        request.opcode_and_body = rest(&frame)
        request.opcode = read_int(&frame)
        request.body = rest(&frame)
        return not source.failed

    cdef bint _accept(self) except -1:
        """Give the next request its place, if it can have one yet."""
        cdef Request request
        cdef bint first = self.answered == self.accepted
        cdef int found = self._parse(self.accepted, &request)
        if found != 1:
            if found and first:
                self.channel.finish()
            return False
        if is_write(request.opcode) and not self.read_only:
            if self.outbox.full:
                if not self.resuming:
                    self.resuming = True
                    self.outbox.stalled.append(self._resume)
                return False
            self.outbox.add(entries.request(self.entry_prefix, request.opcode_and_body))
            if request.opcode == codes.CLOSE_SESSION:
                self.phase = LEAVING
        elif first:
            self._answer(&request)
        elif may_wait(request.opcode) and self.waiting_reads < MAX_WAITING_READS:
            self.waiting_reads += 1
        else:
            return False
        self.accepted = request.end
        self.requests += 1
        self.traffic.received += 1
        return True

    cdef int _answer(self, Request* request) except -1:
        """A request that does not go through the log."""
        cdef Buffer body = self.router.scratch
        cdef int outcome
        body.size = 0
        if request.opcode == codes.AUTH:
            outcome = self._authenticate(request.body)
            if outcome == codes.MARSHALLING_ERROR:
                return self.channel.finish()
        elif request.opcode == codes.WHO_AM_I:
            outcome = put_bytes(body, self.identity.describe())
        elif request.opcode == codes.RECONFIG:
            outcome = refuse_reconfig(copied(request.body))
        elif is_write(request.opcode):
            outcome = codes.OK if request.opcode == codes.CLOSE_SESSION else codes.NOT_READ_ONLY
        else:
            outcome = read(
                self.state.tree, self.router.watches, self, request.opcode, request.body, body
            )
        self._reply(request, outcome, contents(body))
        if outcome in (codes.UNIMPLEMENTED, codes.AUTH_FAILED):
            self.channel.finish()
        return 0

    cdef int _authenticate(self, Span body) except -1:
        cdef Reader source = reader(body)
        read_int(&source)
        cdef Span scheme = read_span(&source)
        cdef Span secret = read_span(&source)
        if source.failed:
            return codes.MARSHALLING_ERROR
        if not self.identity.authenticate(copied(scheme), copied(secret) if secret.start else None):
            return codes.AUTH_FAILED
        self._adopt_identity()
        return codes.OK

    cdef int _reply(self, Request* request, int outcome, Span body) except -1:
        cdef Py_ssize_t size = body.size if outcome == codes.OK else 0
        cdef int64_t zxid = 0 if request.opcode == codes.AUTH else self.state.zxid
        self._put_header(size, request.xid, zxid, outcome)
        put_raw(self.channel.out, body.start, size)
        self.answered = request.end
        self.replies += 1
        if request.opcode == codes.CLOSE_SESSION:
            self.channel.send_until = INFINITY  # there is no session left to protect
            self.channel.finish()
        return 0

    cdef int _put_header(self, Py_ssize_t size, int32_t xid, int64_t zxid, int outcome) except -1:
        cdef char* at = store_int(extend(self.channel.out, 20), 16 + size)
        store_int(store_long(store_int(at, xid), zxid), outcome)
        self.traffic.sent += 1
        return 0

    # Called while a batch is applied

    cdef int write_applied(self, int outcome, Span body) except -1:
        cdef Request request
        if self.channel.closing:
            return 0
        if self.answered == self.accepted:
            raise RuntimeError("a write was applied that its connection never proposed")
        self._parse(self.answered, &request)
        self._reply(&request, outcome, body)
        while self.waiting_reads:
            self._parse(self.answered, &request)
            if is_write(request.opcode):
                break
            self.waiting_reads -= 1
            self._answer(&request)
        return self._flush_after_batch()

    cdef int watch_fired(self, codes.Event event, Span path) except -1:
        if self.channel.closing:
            return 0
        self._put_header(12 + path.size, -1, -1, codes.OK)
        put_int(self.channel.out, event)
        put_int(self.channel.out, 3)  # the state: connected
        put_span(self.channel.out, path)
        self.channel.event_bytes += 32 + path.size
        return self._flush_after_batch()

    cdef int touch_applied(self) except -1:
        self.lease.renew()
        return self._flush_after_batch()

    cdef int _flush_after_batch(self) except -1:
        if not self.awaits_flush:
            self.awaits_flush = True
            self.router.to_flush.append(self)
        return 0

    cdef int batch_applied(self) except -1:
        self._serve()
        self.awaits_flush = False
        return 0


cdef inline bint is_write(int32_t opcode) noexcept:
    return opcode in (
        codes.SET_DATA, codes.CREATE, codes.CREATE2, codes.CREATE_CONTAINER, codes.CREATE_TTL,
        codes.DELETE, codes.SET_ACL, codes.MULTI, codes.SYNC, codes.CLOSE_SESSION,
    )


cdef inline bint may_wait(int32_t opcode) noexcept:
    """Whether later writes can be proposed before this request is answered."""
    return opcode in (
        codes.GET_DATA, codes.EXISTS, codes.GET_CHILDREN, codes.GET_CHILDREN2, codes.GET_ACL,
        codes.PING,
    )
