"""A connection's socket: when bytes may leave, how many may wait, and how it closes."""

import asyncio
import logging

cimport cython

log = logging.getLogger("zabfast.zookeeper")

cdef enum:
    CONGESTED_BYTES = 256 * 1024
    # Replies stop when a client stops reading, but events keep coming.
    MAX_EVENT_BYTES = 16 * 1024 * 1024
    # For a new connection to say something, and for a closing one to take its last bytes.
    PATIENCE_SECONDS = 10


@cython.final
cdef class Traffic:
    """Packet counts, and the latency in seconds of one request at a time on each connection."""

    cdef void time(self, double latency) noexcept:
        self.min_latency = min(self.min_latency, latency) if self.timed else latency
        self.max_latency = max(self.max_latency, latency)
        self.total_latency += latency
        self.timed += 1

    def reset(self):
        self.received = self.sent = self.timed = 0
        self.total_latency = self.min_latency = self.max_latency = 0


cdef class Channel(Client):
    """The sending half of an asyncio protocol.

    What is put in `out` leaves on `flush`, but only until the time `lease`. At the time `deadline`
    the connection is dropped.
    """

    def connection_made(self, transport):
        self.transport = transport
        self.loop = asyncio.get_running_loop()
        self.out = Buffer()
        self.lease = float("inf")
        self.deadline = now() + PATIENCE_SECONDS

    def pause_writing(self):
        self.blocked = True

    def eof_received(self):
        self.finish()
        return self.transport.get_extra_info("sslcontext") is None  # TLS cannot stay half open

    cdef bint is_congested(self) noexcept:
        return self.blocked or self.out.size >= CONGESTED_BYTES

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
        elif self.out.size and not self.blocked and now() < self.lease:
            self.event_bytes = 0
            self.transport.write(self.out.drain())
        elif self.event_bytes > MAX_EVENT_BYTES:
            log.warning("dropping session %#x: it does not read its watch events", self.session)
            self.drop()
        elif self.closing and not self.out.size and not self.transport.get_write_buffer_size():
            # No sooner: a transport that is closing waits for ever on a client that never reads.
            self.transport.close()

    cdef int finish(self) except -1:
        """Take no more requests, send what is queued, and close."""
        if not self.closing:
            self.closing = True
            self.deadline = now() + PATIENCE_SECONDS
            self.flush()
            self.loop.call_soon(self.flush)
        return 0

    cpdef drop(self):
        self.closing = True
        self.out.discard(self.out.size)
        self.transport.abort()
