"""One client's connection: its handshake, then its requests in order.

Requests stay in `inbox` until they are answered. Those before `accepted` have their place: a write
has been proposed, and a read waits for the write before it. When a write is applied, the reads
behind it are answered at once, before the next entry can change the tree.
"""

from itertools import count

cimport cython
from libc.math cimport INFINITY
from libc.stdint cimport int32_t, int64_t

from zabfast.zookeeper cimport _codes as codes, _entries as entries
from zabfast.zookeeper._channel cimport Traffic, now
from zabfast.zookeeper._client cimport ADMITTED, EXPIRED, OVERTAKEN, Verdict
from zabfast.zookeeper._handshake cimport Handshake
from zabfast.zookeeper._lease cimport Leaseholder
from zabfast.zookeeper._reads cimport read
from zabfast.zookeeper._reconfig cimport refuse_reconfig
from zabfast.zookeeper._state cimport State
from zabfast.zookeeper._wire cimport (
    Buffer, Reader, Span, contents, copied, extend, put_int, put_raw, put_span, read_int,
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
cdef class Connection(Leaseholder):
    cdef object front
    cdef State state
    cdef Traffic traffic
    cdef Py_ssize_t max_frame

    cdef Phase phase
    cdef Handshake handshake
    cdef int64_t ticket
    cdef bytes entry_prefix
    cdef bint read_only

    cdef Buffer inbox
    cdef Py_ssize_t answered  # offsets in the inbox
    cdef Py_ssize_t accepted
    cdef int waiting_reads
    cdef bint unsettled
    cdef bint resuming

    cdef double timing  # when request number `timed` arrived, or 0
    cdef int64_t timed

    cdef readonly int64_t requests
    cdef readonly int64_t replies

    def __init__(self, front):
        self.front = front
        self.state = front.state
        self.outbox = front.outbox
        self.traffic = front.traffic
        self.max_frame = front.config.max_request_bytes
        self.inbox = Buffer()

    @property
    def peer(self):
        return self.transport.get_extra_info("peername")

    def connection_made(self, transport):
        Leaseholder.connection_made(self, transport)
        self.identity = self.front.enter(self)
        if self.identity is None:
            self.drop()

    def connection_lost(self, _error):
        self.closing = True
        self.state.arrivals.pop(self.ticket, None)
        self.state.detach(self)
        if self.identity is not None:
            self.front.leave(self)

    def data_received(self, data):
        if self.closing:
            return
        put_raw(self.inbox, <const char*>data, len(data))
        if not self.timing:
            self.timing, self.timed = now(), self.requests + 1
        self.hear()
        self._serve()

    def resume_writing(self):
        self.blocked = False
        self.hear()  # a client that works through its replies is alive
        self._resume_soon()

    def resume(self):
        self.resuming = False
        self._serve()

    # The handshake

    cdef int _greet(self) except -1:
        cdef Reader source = reader(contents(self.inbox))
        cdef int32_t size = read_int(&source)
        if not 0 <= size <= self.max_frame:
            text = self.front.answer_word(copied(Span(self.inbox.data, 4)))
            put_raw(self.out, <const char*>text, len(text))
            return self.finish()
        cdef Span frame = take(&source, size)
        if source.failed:
            return 0
        self.answered = self.accepted = 4 + size
        self.traffic.received += 1
        self.timing = 0
        self.handshake = Handshake()
        least, most = self.front.config.session_bounds
        if not self.handshake.parse(frame, least, most):
            return self.finish()
        if self.front.serving:
            return self._connect()
        if self.front.config.read_only_mode:
            self.session = self.handshake.read_only_session(self.state)
        if not self.session:
            return self.finish()
        self.read_only = True
        self._welcome()
        return self.hear()

    cdef int _connect(self) except -1:
        self.phase = CONNECTING
        self.ticket = next(tickets)
        self.touching = now()
        self.state.arrivals[self.ticket] = self
        self.outbox.add(self.handshake.entry(self.ticket, self.state))
        return 0

    cdef int judge(self, Verdict verdict, int64_t session, int64_t claim) except -1:
        if verdict == ADMITTED:
            self.session, self.claim = session, claim
            self.deadline = INFINITY
            self._welcome()
            return self.renew()
        if verdict == OVERTAKEN and not self.closing:
            return self._connect()  # its client is still waiting here, so it has not gone elsewhere
        if verdict == EXPIRED:
            self.handshake.answer(self.out, 0, False)
        return self.finish()

    cdef int _welcome(self) except -1:
        self.phase = SERVING
        self.timeout = self.handshake.timeout
        self.entry_prefix = entries.request_prefix(
            self.session, self.claim, self.identity.credentials
        )
        self.traffic.sent += 1
        return self.handshake.answer(self.out, self.session, self.read_only)

    # Requests

    cdef int _serve(self) except -1:
        """Accept what the inbox holds and send what is ready, as far as the limits allow."""
        if self.phase == GREETING and not self.closing:
            self._greet()
        cdef bint cut_short = self._accept_for_a_turn()
        self.flush()
        if cut_short and not self.is_congested():
            self._resume_soon()
        if self.timing and self.replies >= self.timed and not self.out.size:
            self.traffic.time(now() - self.timing)
            self.timing = 0
        if 2 * self.answered >= self.inbox.size:
            self.inbox.discard(self.answered)
            self.accepted -= self.answered
            self.answered = 0
        # An inbox this full holds a whole request, so pausing cannot starve it.
        return self.set_paused(
            self.inbox.size - self.answered >= max(INBOX_BYTES, self.max_frame + 4)
        )

    cdef bint _accept_for_a_turn(self) except -1:
        """True if it stopped only to send, or to let the rest of the loop run."""
        cdef double until = now() + TURN_SECONDS
        while self.phase == SERVING and not self.closing:
            if self.is_congested():
                return True
            if not self._accept():
                break
            if self.requests % 8 == 0 and now() > until:
                return True
        return False

    cdef int _resume_soon(self) except -1:
        if not self.resuming:
            self.resuming = True
            self.loop.call_soon(self.resume)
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
                self.finish()
            return False
        if is_write(request.opcode) and not self.read_only:
            if self.outbox.full:
                if not self.resuming:
                    self.resuming = True
                    self.outbox.stalled.append(self.resume)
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
        cdef Buffer body = self.state.reply
        cdef int outcome
        body.size = 0
        if request.opcode == codes.AUTH:
            outcome = self._authenticate(request.body)
            if outcome == codes.MARSHALLING_ERROR:
                return self.finish()
        elif request.opcode == codes.RECONFIG:
            outcome = refuse_reconfig(request.body)
        elif is_write(request.opcode):
            outcome = codes.OK if request.opcode == codes.CLOSE_SESSION else codes.NOT_READ_ONLY
        else:
            outcome = read(
                self.state.tree, self.state.watches, self, request.opcode, request.body, body
            )
        self._reply(request, outcome, contents(body))
        if outcome in (codes.UNIMPLEMENTED, codes.AUTH_FAILED):
            self.finish()
        return 0

    cdef int _authenticate(self, Span body) except -1:
        cdef Reader source = reader(body)
        read_int(&source)
        cdef Span scheme = read_span(&source)
        cdef Span secret = read_span(&source)
        if source.failed:
            return codes.MARSHALLING_ERROR
        if not self.identity.authenticate(scheme, secret):
            return codes.AUTH_FAILED
        self.entry_prefix = entries.request_prefix(
            self.session, self.claim, self.identity.credentials
        )
        return codes.OK

    cdef int _reply(self, Request* request, int outcome, Span body) except -1:
        cdef Py_ssize_t size = body.size if outcome == codes.OK else 0
        cdef int64_t zxid = 0 if request.opcode == codes.AUTH else self.state.zxid
        self._put_header(size, request.xid, zxid, outcome)
        put_raw(self.out, body.start, size)
        self.answered = request.end
        self.replies += 1
        if request.opcode == codes.CLOSE_SESSION:
            self.lease = INFINITY  # there is no session left to protect
            self.finish()
        return 0

    cdef int _put_header(self, Py_ssize_t size, int32_t xid, int64_t zxid, int outcome) except -1:
        cdef char* at = store_int(extend(self.out, 20), 16 + size)
        store_int(store_long(store_int(at, xid), zxid), outcome)
        self.traffic.sent += 1
        return 0

    # Called while a batch is applied

    cdef int complete(self, int outcome, Span body) except -1:
        cdef Request request
        if self.closing:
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
        return self._unsettle()

    cdef int notify(self, codes.Event event, Span path) except -1:
        if self.closing:
            return 0
        self._put_header(12 + path.size, -1, -1, codes.OK)
        put_int(self.out, event)
        put_int(self.out, 3)  # the state: connected
        put_span(self.out, path)
        self.event_bytes += 32 + path.size
        return self._unsettle()

    cdef int renew(self) except -1:
        Leaseholder.renew(self)
        return self._unsettle()

    cdef int _unsettle(self) except -1:
        if not self.unsettled:
            self.unsettled = True
            self.state.unsettled.append(self)
        return 0

    cdef int settle(self) except -1:
        self._serve()
        self.unsettled = False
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
