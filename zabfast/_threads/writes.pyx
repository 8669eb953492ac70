"""Other threads' writes: into an inbox, on to the node a batch at a time, and back as replies."""

cimport cython

from zabfast._native.cpython_internals.futures cimport Pending, ReplyFields, new_reply
from zabfast._native.platform cimport microseconds
from zabfast._native.wire.frame cimport MAX_PAYLOAD
from zabfast._threads.callers cimport Callers

from collections import deque
from contextlib import suppress
from functools import partial

from zabfast._native.callers.entries import as_bytes
from zabfast.errors import NotCommitted, Stopped


cdef enum:
    # Writers wait once the inbox weighs this much. Each call weighs its bytes plus CALL_WEIGHT, so
    # that a batch of small calls also keeps the loop busy for only a few milliseconds.
    INBOX_WEIGHT = 4 << 20
    CALL_WEIGHT = 1 << 10

cdef double HELD_UP = 0.1  # seconds, from which a wait in here counts towards the timeout


@cython.final
@cython.no_gc
@cython.freelist(4096)
cdef class Write:
    cdef object propose, data, timeout
    cdef ReplyFields reply
    cdef object source  # the node's future, once it is proposed
    cdef double made


@cython.final
@cython.binding(False)
cdef class Writes:
    """`announce()` runs under `lock` before a write enters an empty inbox, and may refuse it.

    `submit` and `add` are for other threads, and the rest for the node's own.
    """

    cdef Callers callers
    cdef object node, lock, announce
    cdef double timeout
    cdef list inbox
    cdef size_t weight
    cdef object emptied  # a reply, if a writer waits for room in the inbox
    cdef readonly object taken  # out of the inbox, not yet proposed

    def __init__(self, node, Callers callers not None, lock, announce, double timeout):
        self.node, self.callers, self.lock = node, callers, lock
        self.announce, self.timeout = announce, timeout
        self.inbox, self.taken = [], deque()

    def __len__(self):
        return len(self.inbox) + len(self.taken)

    def submit(self, data, timeout=None):
        # A copy, so the caller may reuse its buffer at once.
        cdef bytes entry = data if type(data) is bytes else as_bytes(data)
        return self.add(self.node.propose, entry, len(entry), timeout)

    cpdef add(self, propose, data, size_t size, timeout):
        """Queues `propose(data, timeout)`, first waiting for room if the node is behind."""
        if size > MAX_PAYLOAD:  # raised here, so that a pipeline has no hole
            raise NotCommitted(f"{size} bytes is over the limit of {MAX_PAYLOAD} for one call")
        self.callers.check()
        cdef Write write = Write.__new__(Write)
        write.propose, write.data, write.timeout = propose, data, timeout
        write.reply, write.made = new_reply(self.callers), now()
        # Compiled code keeps the GIL, so it needs no lock to join a batch that has been announced.
        if self.inbox and self.weight < INBOX_WEIGHT:
            return self.put(write, size)
        while True:
            with self.lock:
                if self.weight < INBOX_WEIGHT:
                    if not self.inbox:
                        self.announce()  # first, so that Ctrl-C in it costs only a wake-up
                    return self.put(write, size)
                emptied = self.emptied = self.emptied or new_reply(self.callers)
            with suppress(TimeoutError):
                emptied.result(self.remaining(write))

    def take(self):
        cdef list batch = []
        with self.lock:
            batch, self.inbox, self.weight = self.inbox, batch, 0
            self.taken.extend(batch)
            emptied, self.emptied = self.emptied, None
        if emptied:
            emptied.finish(None)

    def propose_taken(self, has_room, answer_lone):
        """If there is an `answer_lone(reply, source)`, it passes on a write that came alone."""
        cdef Write write
        cdef list in_order = []  # calls with the default timeout finish so, even when they time out
        cdef double held_up = now() - HELD_UP
        take_next = self.taken.popleft
        while self.taken and has_room():
            write = take_next()
            try:
                timeout = self.remaining(write) if write.made < held_up else write.timeout
                write.source = write.propose(write.data, timeout)
            except Exception as error:
                write.reply.finish(None, error)
                continue
            write.data = None
            if answer_lone is not None and not self.taken and not in_order:
                write.source.add_done_callback(partial(answer_lone, write.reply))
            elif timeout is None:
                in_order.append(write)
            else:
                write.source.add_done_callback(partial(pass_on, write.reply))
        in_order.reverse()
        pass_on_in_order(in_order)

    def patience(self):
        """How long the first in line may still wait. Raises if its time is up."""
        return self.remaining(self.taken[0])

    def fail_first(self, error):
        (<Write>self.taken.popleft()).reply.finish(None, error)

    cdef put(self, Write write, size_t size):
        self.inbox.append(write)
        self.weight += size + CALL_WEIGHT
        return write.reply

    cdef remaining(self, Write write):
        limit = self.timeout if write.timeout is None else write.timeout
        cdef double waited = now() - write.made
        if not waited < limit:
            raise NotCommitted(f"the backlog stayed full for {limit:g} s")
        return limit - waited


cdef inline double now() noexcept:
    return microseconds() / 1e6


cpdef pass_on(ReplyFields reply, source):
    """Gives a thread's reply the outcome of a future of the loop."""
    if has_succeeded(source):
        reply.settle((<Pending>source).value, None)
    elif source.cancelled():
        reply.finish(None, Stopped("it was closed"))
    elif (error := source.exception()) is not None:
        reply.finish(None, error)
    else:
        reply.finish(source.result())


def pass_on_in_order(list writes, finished=None):
    """For sources that finish from the last to the first, with one callback for each frame."""
    cdef Write write
    while writes:
        write = writes[-1]
        if not (has_succeeded(write.source) or write.source.done()):
            write.source.add_done_callback(partial(pass_on_in_order, writes))
            return
        writes.pop()
        pass_on(write.reply, write.source)


cdef inline bint has_succeeded(source) noexcept:
    """Only the node's own kind of future can tell without a call."""
    if not isinstance(source, Pending):
        return False
    return (<Pending>source).finished and (<Pending>source).failure is None
