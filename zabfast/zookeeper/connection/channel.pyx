"""A connection's socket: when bytes may leave, how many may wait, and how it closes."""

import asyncio

cimport cython

from zabfast.zookeeper.wire.jute cimport put_bytes

cdef enum:
    # Replies stop when a client stops reading, but events keep coming.
    MAX_EVENT_BYTES = 16 * 1024 * 1024
    # For a new connection to say something, and for a closing one to take its last bytes.
    PATIENCE_SECONDS = 10
    # kazoo reads the answer to a four-letter word with one recv of this size.
    ONE_WRITE_BYTES = 8192


@cython.final
cdef class Traffic:
    """Packet counts, and the latency in seconds of one request at a time on each connection."""

    cdef void time(self, double latency) noexcept:
        self.min_latency = min(self.min_latency, latency) if self.timed else latency
        self.max_latency = max(self.max_latency, latency)
        self.total_latency += latency
        self.timed += 1

    def reset(self):
        self.received = self.bytes_received = self.sent = self.timed = 0
        self.total_latency = self.min_latency = self.max_latency = 0


@cython.final
cdef class Channel:
    """What is put in `out` leaves on `flush`, but only before the time `send_until`.

    `blocked` says that the transport is full, and `paused` that the socket is not being read.
    `held_bytes` counts replies that wait in the router, and will come to `out` later.
    The connection's owner drops it at the time `deadline`.
    """

    def __init__(self, transport, complain):
        self.transport, self.complain = transport, complain
        self.out = Buffer()
        self.send_until = float("inf")
        self.be_patient()

    cdef void be_patient(self) noexcept:
        self.deadline = now() + PATIENCE_SECONDS

    cdef bint is_congested(self) noexcept:
        return self.blocked or self.out.size + self.held_bytes >= CONGESTED_BYTES

    cdef int set_paused(self, bint paused) except -1:
        if paused != self.paused and not self.transport.is_closing():
            self.paused = paused
            if paused:
                self.transport.pause_reading()
            else:
                self.transport.resume_reading()
        return 0

    cpdef flush(self):
        if self.transport.is_closing():
            self.closing = True
        elif self.out.size and not self.blocked and now() < self.send_until:
            self.event_bytes = 0
            self.transport.write(self.out.drain())
        elif self.event_bytes > MAX_EVENT_BYTES:
            self.complain("slow", "it does not read its watch events")
            self.drop()
        elif self.closing and not (self.out.size or self.held_bytes):
            # Only when empty: a closing transport waits for ever on a client that never reads.
            if not self.transport.get_write_buffer_size():
                self.transport.close()

    cdef bint send_pieces(self, pieces, double until) except -1:
        """Send an iterator's text and then finish. True if time or room ran out first."""
        if self.closing:
            self.flush()
            return False
        for piece in pieces:
            put_bytes(self.out, piece.encode())
            if self.is_congested() or now() > until:
                self.be_patient()
                if self.out.size >= ONE_WRITE_BYTES:
                    self.flush()
                return True
        return self.finish()

    cdef int finish(self) except -1:
        """Take no more requests, send what is queued, and close."""
        if not self.closing:
            self.closing = True
            self.be_patient()
            self.flush()
            asyncio.get_running_loop().call_soon(self.flush)
        return 0

    cdef int drop(self) except -1:
        self.closing = True
        self.out.discard(self.out.size)
        self.transport.abort()
        return 0
