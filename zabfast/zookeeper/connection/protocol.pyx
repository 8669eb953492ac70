"""One client's connection: its handshake, then its requests in order.

Requests stay in `inbox` until they are answered. Those before `accepted` have their place: a write
has been proposed, and a read waits for the write before it. When a write is applied, the reads
behind it are answered at once, before the next entry can change the tree.
"""

import asyncio
from itertools import count

from zabfast.zookeeper.config.addresses import format_address
from zabfast.zookeeper.connection.handshake import Handshake
from zabfast.zookeeper.connection.identity import Identity
from zabfast.zookeeper.connection.sasl import AuthenticationFailed
from zabfast.zookeeper.sessions.entries import request_prefix
from zabfast.zookeeper.wire.text import session_text

cimport cython
from libc.math cimport INFINITY
from libc.stdint cimport int32_t, int64_t

from zabfast.zookeeper.connection.channel cimport CONGESTED_BYTES, Channel, Traffic, now
from zabfast.zookeeper.connection.client cimport Client
from zabfast.zookeeper.connection.lease cimport Lease
from zabfast.zookeeper.connection.outbox cimport Outbox
from zabfast.zookeeper.connection.reads cimport likely_size, put_config, read
from zabfast.zookeeper.connection.router cimport Router
from zabfast.zookeeper.sessions cimport entries
from zabfast.zookeeper.sessions.state cimport ADMITTED, AHEAD, EXPIRED, OVERTAKEN, State, Verdict
from zabfast.zookeeper.wire cimport codes
from zabfast.zookeeper.wire.jute cimport (
    Buffer, Reader, Span, contents, copied, extend, put_bytes, put_int, put_raw, put_span, read_int,
    reader, span, store_int, store_long, take,
)
from zabfast.zookeeper.wire.requests cimport (
    Request, authenticates, is_plain_read, is_write, parse_request,
)

cdef enum:
    INBOX_BYTES = 1024 * 1024
    # Reads between writes are answered whether or not the client reads, so only a few small ones
    # may wait. If other clients make their replies large meanwhile, the connection closes.
    MAX_WAITING_READS = 32
    MAX_WAITING_READ_BYTES = 2 * 1024 * 1024

cdef enum Phase:
    GREETING
    REPORTING  # it asked for a four-letter word
    CONNECTING
    SERVING
    RECONFIGURING
    LEAVING  # its closeSession is on the way

cdef double TURN_SECONDS = 0.005
cdef object tickets = count(1)


@cython.final
cdef class Connection(Client):
    """An asyncio protocol.

    `answer_word(word)` gives the pieces of an answer, or None. `reconfigure(body, credentials)`
    gives a future of that request's outcome.
    """

    cdef object service
    cdef object answer_word
    cdef object reconfigure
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
    cdef bint is_authenticated
    cdef object report

    cdef Buffer inbox
    cdef Py_ssize_t answered  # offsets in the inbox
    cdef Py_ssize_t accepted
    cdef int waiting_reads
    cdef Py_ssize_t waiting_read_bytes
    cdef Py_ssize_t largest  # write or likely reply, since nothing was last in flight
    cdef bint awaits_flush
    cdef bint resuming

    cdef double timing  # when request number `timed` arrived, or 0
    cdef int64_t timed

    def __init__(self, service, answer_word, reconfigure):
        self.service, self.answer_word, self.reconfigure = service, answer_word, reconfigure
        self.state, self.router, self.outbox = service.state, service.router, service.outbox
        self.traffic = service.traffic
        self.max_frame = service.config.max_request_bytes
        self.inbox = Buffer()

    def connection_made(self, transport):
        self.channel = Channel(transport, self._complain)
        self.lease = Lease(self.channel, self.outbox)
        self.peer = transport.get_extra_info("peername")  # None if it has closed already
        if self.peer is None or not self.service.admit(self):
            return self.drop()
        tls = transport.get_extra_info("ssl_object")
        self.is_secure = tls is not None
        try:
            certificate = tls.getpeercert(binary_form=True) if self.is_secure else None
            self.identity = Identity(self.service.config, self.peer[0], certificate)
        except (AuthenticationFailed, ValueError) as error:
            self._complain("auth", f"its certificate cannot be used: {error}")
            self.drop()

    def connection_lost(self, _error):
        self.channel.closing = True
        self.router.forget(self, self.ticket)
        self.channel.complain = self.report = None  # so that no cycle keeps its buffers alive
        self.service.release(self)

    def eof_received(self):
        if self.phase != REPORTING:
            self.channel.finish()
        return not self.is_secure  # TLS cannot stay half open

    def drop(self):
        self.channel.drop()

    def sweep(self):
        if now() > self.channel.deadline:
            if not self.channel.closing:
                self._complain("slow", "it has been silent, or has found no quorum, for too long")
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
        self.traffic.bytes_received += len(data)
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

    def _complain(self, reason, why):
        who = format_address(*self.peer[:2])
        if self.session:
            who += f" (session {session_text(self.session)})"
        self.service.refusals.note(reason, f"refusing {who}: {why}")

    cdef int _refuse(self, reason, why) except -1:
        self._complain(reason, why)
        return self.channel.finish()

    # The handshake

    cdef int _greet(self) except -1:
        cdef Reader source = reader(contents(self.inbox))
        cdef int32_t size = read_int(&source)
        if not 0 <= size <= self.max_frame:
            start = copied(Span(self.inbox.data, 4))
            self.phase, self.report = REPORTING, self.answer_word(start)
            if self.report is None:
                self._refuse("malformed", f"{start!r} starts no handshake or four-letter word")
            return 0
        cdef Span frame = take(&source, size)
        if source.failed:
            return 0
        self.answered = self.accepted = 4 + size
        self.traffic.received += 1
        self.timing = 0
        try:
            self.handshake = Handshake(copied(frame), *self.service.config.session_bounds)
        except ValueError:
            return self._refuse("malformed", "its handshake is cut short")
        if self.service.serving:
            return self._connect()
        if self.service.config.read_only_mode:
            self.session = self.handshake.read_only_session(self.state)
        if not self.session:
            return self._refuse("handshake", "this server has no quorum")
        self.read_only = True
        self._welcome()
        return self.lease.hear()

    cdef int _connect(self) except -1:
        self.phase = CONNECTING
        self.ticket = next(tickets)
        self.lease.touching = now()
        self.router.by_ticket[self.ticket] = self
        return self.outbox.add_urgent(self.handshake.entry(self.ticket, self.state.zxid))

    cdef int handshake_applied(self, Verdict verdict, int64_t session, int64_t claim) except -1:
        if verdict == ADMITTED:
            self.session, self.lease.claim = session, claim
            self.channel.deadline = INFINITY
            self._welcome()
            return self.touch_applied()
        if verdict == OVERTAKEN and not self.channel.closing:
            return self._connect()  # its client is still waiting here, so it has not gone elsewhere
        if verdict == AHEAD:
            self._complain("handshake", self.handshake.why_ahead(self.state.zxid))
        elif verdict == EXPIRED:
            why = f"session {session_text(session)} has expired, or its password is wrong"
            self._complain("handshake", why)
            put_bytes(self.channel.out, self.handshake.answer(0, False))
        return self.channel.finish()

    cdef int _welcome(self) except -1:
        self.phase = SERVING
        self.timeout = self.lease.timeout = self.handshake.timeout
        self.lease.session = self.session
        self.refresh_credentials()
        self.traffic.sent += 1
        return put_bytes(self.channel.out, self.handshake.answer(self.session, self.read_only))

    def refresh_credentials(self):
        if self.session:
            self.is_authenticated = self.identity.is_sufficient()
            self.credentials = self.identity.credentials(self.service.machine.active_version)
            self.entry_prefix = request_prefix(self.session, self.lease.claim, self.credentials)

    # Requests

    cdef int _serve(self) except -1:
        """Accept what the inbox holds and send what is ready, as far as the limits allow."""
        if self.phase == GREETING and not self.channel.closing:
            self._greet()
        cdef bint cut_short
        if self.phase == REPORTING:
            cut_short = self.channel.send_pieces(self.report, now() + TURN_SECONDS)
        else:
            cut_short = self._accept_for_a_turn()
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

    cdef inline int _parse(self, Py_ssize_t offset, Request* request) noexcept:
        return parse_request(contents(self.inbox), offset, self.max_frame, request)

    cdef bint _accept(self) except -1:
        """Give the next request its place, if it can have one yet."""
        cdef Request request
        cdef bint first = self.answered == self.accepted
        cdef int found = self._parse(self.accepted, &request)
        if found != 1:
            if found and first:
                size = request.end - self.accepted - 4
                why = f"a request has {size} bytes, and jute.maxbuffer is {self.max_frame}"
                self._refuse("malformed", why)
            return False
        if first:
            self.largest = 0
        if is_write(request.opcode) and self.is_authenticated and not self.read_only:
            if self.outbox.full:
                if not self.resuming:
                    self.resuming = True
                    self.outbox.stalled.append(self._resume)
                return False
            self.outbox.add(entries.request(self.entry_prefix, request.opcode_and_body))
            self.largest = max(self.largest, request.body.size)
            if request.opcode == codes.CLOSE_SESSION:
                self.phase = LEAVING
        elif first:
            self._answer(&request)
        elif self._may_wait(&request):
            self.waiting_reads += 1
            self.waiting_read_bytes = 0
        else:
            return False
        self.accepted = request.end
        self.requests += 1
        self.traffic.received += 1
        return True

    cdef bint _may_wait(self, Request* request) except -1:
        """Whether later writes can be proposed before this request is answered."""
        if not is_plain_read(request.opcode) or self.waiting_reads >= MAX_WAITING_READS:
            return False
        self.largest = max(self.largest, likely_size(self.state.tree, request.opcode, request.body))
        return (self.waiting_reads + 1) * self.largest <= CONGESTED_BYTES

    cdef int _answer(self, Request* request) except -1:
        """A request that does not go through the log."""
        cdef Buffer body = self.router.scratch
        cdef int outcome = codes.OK
        body.size = 0
        if authenticates(request.opcode):
            return self._authenticate(request)
        if not self.is_authenticated:
            self._reply(request, codes.AUTHENTICATION_REQUIRED, contents(body))
            schemes = " or ".join(sorted(self.service.config.required_schemes))
            return self._refuse("auth", f"it has not authenticated by {schemes}")
        if request.opcode == codes.WHO_AM_I:
            put_bytes(body, self.identity.describe())
        elif request.opcode == codes.RECONFIG and not self.read_only:
            self.phase = RECONFIGURING
            change = self.reconfigure(copied(request.body), self.credentials)
            change.add_done_callback(self._reconfigured)
            return 0
        elif is_write(request.opcode) or request.opcode == codes.RECONFIG:
            outcome = codes.OK if request.opcode == codes.CLOSE_SESSION else codes.NOT_READ_ONLY
        else:
            outcome = read(
                self.state.tree, self.router.watches, self, request.opcode, request.body, body
            )
        self._reply(request, outcome, contents(body))
        if outcome == codes.UNIMPLEMENTED:
            self._refuse("request", f"opcode {request.opcode} is not implemented")
        return 0

    cdef int _authenticate(self, Request* request) except -1:
        try:
            answer = self.identity.answer(request.opcode == codes.SASL, copied(request.body))
        except ValueError:
            return self._refuse("malformed", "its request to authenticate is cut short")
        if answer.failure:
            self._complain("auth", answer.failure)
        self.refresh_credentials()
        cdef bytes body = answer.body
        self._reply(request, answer.outcome, span(body))
        return self.channel.finish() if answer.outcome != codes.OK else 0

    def _reconfigured(self, change):
        cdef Request request
        cdef Buffer body = Buffer()
        if self.channel.closing or change.cancelled() or change.result() is None:
            return self.drop()  # which is how a client learns that the outcome is unknown
        put_config(self.state.tree, body)
        self._parse(self.answered, &request)
        self._reply(&request, change.result(), contents(body))
        self.phase = SERVING
        self._serve()

    cdef int _reply(self, Request* request, int outcome, Span body) except -1:
        cdef bint has_body = outcome == codes.OK or request.opcode == codes.SASL
        cdef Py_ssize_t size = body.size if has_body else 0
        cdef bint about_tree = self.is_authenticated and not authenticates(request.opcode)
        cdef int64_t zxid = self.state.zxid if about_tree else 0
        self._put_header(size, request.xid, zxid, outcome)
        put_raw(self.channel.out, body.start, size)
        if self.router.is_behind and self.has_watched:
            self._hold_last(20 + size)
        self.answered = request.end
        self.replies += 1
        if request.opcode == codes.CLOSE_SESSION:
            self.channel.send_until = INFINITY  # there is no session left to protect
            self.channel.finish()
        return 0

    cdef int _hold_last(self, Py_ssize_t size) except -1:
        """Move the reply that ends the output to the router, behind the events that wait there."""
        cdef Buffer out = self.channel.out
        out.size -= size
        self.channel.held_bytes += size
        return self.router.hold(self, copied(Span(out.data + out.size, size)))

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
            if self.waiting_read_bytes > MAX_WAITING_READ_BYTES:
                self._refuse("slow", "the replies to its pipelined reads have grown too large")
                break
            self.waiting_reads -= 1
            self._answer(&request)
            self.waiting_read_bytes += self.router.scratch.size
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

    cdef int reply_released(self, bytes reply) except -1:
        self.channel.held_bytes -= len(reply)
        put_bytes(self.channel.out, reply)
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
