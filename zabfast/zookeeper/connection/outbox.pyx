"""Gathers the entries of all connections, in order, into few proposals.

Whatever the engine has taken goes through in order, however long that takes. So the outbox gives it
only a *window* of writes, as much as commits in a quarter of a second. Handshakes and touches pass
the writes that wait here, and a session does not expire behind other clients' data.
"""

import asyncio
from collections import deque
from functools import partial
from time import monotonic

from zabfast import Stopped
from zabfast.zookeeper.sessions import entries

cimport cython
from libc.math cimport INFINITY

from zabfast.zookeeper.connection.channel cimport now

cdef enum:
    PROPOSAL_BYTES = 1024 * 1024
    MAX_PROPOSALS = 4
    GATHERING_TURNS = 4
    MIN_WINDOW = 2 * 1024 * 1024
    MAX_WINDOW = 16 * 1024 * 1024

cdef double WINDOW_SECONDS = 0.25
cdef double GATHERING_SECONDS = 0.001


@cython.final
cdef class Outbox:
    """While `full`, a connection takes no more writes and leaves a callback in `stalled`.

    `on_loss` is called if a proposal fails, which leaves holes in connections' pipelines.
    """

    def __init__(self, node, on_loss):
        self.node = node
        self.loop = asyncio.get_running_loop()
        self.on_loss = on_loss
        self.entries = []
        self.proposals = deque()
        self.urgent = []
        self.claims = []
        self.stalled = []
        self.window = MIN_WINDOW

    cpdef add(self, bytes entry):
        if self.size + len(entry) > PROPOSAL_BYTES:
            self._end_proposal()
        self.entries.append(entry)
        self.size += len(entry)
        self._schedule()

    cdef int add_urgent(self, bytes entry) except -1:
        self.urgent.append(entry)
        return self._schedule()

    cdef int touch(self, tuple claim) except -1:
        self.claims.append(claim)
        return self._schedule()

    cdef int _end_proposal(self) except -1:
        if self.entries:
            self.proposals.append((self.entries, self.size))
            self.entries = []
            self.size = 0
            self.full = len(self.proposals) >= MAX_PROPOSALS
        return 0

    cdef int _schedule(self) except -1:
        if not self.scheduled:
            self.scheduled, self.scheduled_at = True, monotonic()
            self.loop.call_soon(self._propose)
        return 0

    cdef bint _gathers_on(self) except -1:
        """Whether to wait one more turn of the loop, which it does only while each brings writes.

        A turn costs far less than a proposal's messages and syncs. A lone write never waits.
        """
        if (
            len(self.entries) > max(self.gathered, 1)
            and self.turns < GATHERING_TURNS
            and monotonic() < self.scheduled_at + GATHERING_SECONDS
        ):
            self.gathered, self.turns = len(self.entries), self.turns + 1
            return True
        self.gathered = self.turns = 0
        return False

    def _propose(self):
        if self._gathers_on():
            self.loop.call_soon(self._propose)
            return
        if self.claims:
            self.urgent.append(entries.touch(self.claims))
            self.claims = []
        try:
            while self.node.has_room and self._propose_next():
                pass
        except Stopped:
            return
        if self.node.has_room:
            self.scheduled = False
        else:
            self.waiting = self.loop.create_task(self.node.writable())
            self.waiting.add_done_callback(self._go_on)
        self.full = len(self.proposals) >= MAX_PROPOSALS
        if self.stalled and not self.full:
            for resume in self.stalled:
                self.loop.call_soon(resume)
            self.stalled = []

    cdef bint _propose_next(self) except -1:
        cdef Py_ssize_t size = 0
        if self.urgent:
            batch, self.urgent = self.urgent, []
        elif self.in_flight < self.window and (self.proposals or self.entries):
            if not self.proposals:
                self._end_proposal()
            batch, size = self.proposals.popleft()
        else:
            return False
        self.in_flight += size
        # No timeout: it outlasts leader changes, and giving up is the client's call.
        proposal = self.node.propose_many(batch, timeout=INFINITY)
        proposal.add_done_callback(partial(self._finished, size, self.in_flight, now()))
        return True

    def _go_on(self, waiting):
        if not waiting.cancelled() and not isinstance(waiting.exception(), Stopped):
            self._propose()

    def _finished(self, Py_ssize_t size, Py_ssize_t ahead, double started, proposal):
        """`ahead` is the bytes, its own among them, that had to commit in the time it took."""
        cdef double rate = ahead / max(now() - started, 1e-6)
        self.in_flight -= size
        if size:  # one quick proposal proves little, so the window at most doubles
            self.window = max(min(rate * WINDOW_SECONDS, 2 * ahead, MAX_WINDOW), MIN_WINDOW)
        if proposal.exception() is not None:
            self.on_loss()
        if self.proposals or self.entries:
            self._schedule()
