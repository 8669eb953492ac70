"""Gathers the entries of all connections, in order, into one proposal for each turn of the loop."""

import asyncio
from collections import deque

from zabfast import Stopped
from zabfast.zookeeper.sessions import entries

cimport cython
from libc.math cimport INFINITY

cdef enum:
    PROPOSAL_BYTES = 1024 * 1024
    MAX_PROPOSALS = 4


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
        self.claims = []
        self.stalled = []

    cpdef add(self, bytes entry):
        if self.size + len(entry) > PROPOSAL_BYTES:
            self._end_proposal()
        self.entries.append(entry)
        self.size += len(entry)
        self._schedule()

    cdef int touch(self, tuple claim) except -1:
        self.claims.append(claim)
        return self._schedule()

    cdef int _end_proposal(self) except -1:
        if self.entries:
            self.proposals.append(self.entries)
            self.entries = []
            self.size = 0
            self.full = len(self.proposals) >= MAX_PROPOSALS
        return 0

    cdef int _schedule(self) except -1:
        if not self.scheduled:
            self.scheduled = True
            self.loop.call_soon(self._propose)
        return 0

    def _propose(self):
        if self.claims:
            self.add(entries.touch(self.claims))
            self.claims = []
        self._end_proposal()
        try:
            while self.proposals and self.node.has_room:
                # No timeout: it outlasts leader changes, and giving up is the client's call.
                proposal = self.node.propose_many(self.proposals.popleft(), timeout=INFINITY)
                proposal.add_done_callback(self._check)
        except Stopped:
            return
        self.full = len(self.proposals) >= MAX_PROPOSALS
        if self.proposals:
            self.waiting = self.loop.create_task(self.node.writable())
            self.waiting.add_done_callback(self._go_on)
        else:
            self.scheduled = False
        if self.stalled and not self.full:
            for resume in self.stalled:
                self.loop.call_soon(resume)
            self.stalled = []

    def _go_on(self, waiting):
        if not waiting.cancelled() and not isinstance(waiting.exception(), Stopped):
            self._propose()

    def _check(self, proposal):
        if proposal.exception() is not None:
            self.on_loss()
