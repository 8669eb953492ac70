"""Where calls enter: a `Gate` admits each one, and an `Intake` copies the writes into a draft."""

cimport cython
from cpython.buffer cimport PyBUF_SIMPLE, PyBuffer_Release, PyObject_GetBuffer
from cpython.pythread cimport PyThread_get_thread_ident

from zabfast._native.cpython_internals.futures cimport SINGLE, FreshPending
from zabfast._native.wire.frame cimport MAX_COUNT, MAX_PAYLOAD

import asyncio
from collections import deque

from zabfast._native.callers.entries import as_bytes, as_entries
from zabfast.errors import NotCommitted, Stopped


cdef enum:
    FRAME_BYTES = 380 << 10  # only a single call makes a larger frame
    CALL_OVERHEAD = 256  # roughly the bytes that a waiting call costs besides its entries


cdef inline Pending new_call():
    """Before all else. Making it can set off the collector, and so a finalizer's own call."""
    return FreshPending.__new__(FreshPending)


@cython.final
cdef class Gate:
    """Gathers the calls of one turn of the loop, and then runs `flush` once for all of them.

    Calls add to `held`, and from `limit` on they raise `overflow()`. The owner lowers `held` again.
    """

    def __cinit__(self, scheduler, size_t limit, double timeout, flush, overflow):
        self.scheduler, self.limit, self.timeout = scheduler, limit, timeout
        self.flush, self.overflow = flush, overflow
        loop, self.answered = asyncio.get_running_loop(), deque()
        self.success = loop.create_future()
        self.success.set_result(None)
        self.calls = Calls(loop, self.success.get_loop, self._on_answers)
        self.thread = <size_t>PyThread_get_thread_ident()

    def has_room(self):
        return self.held < self.limit

    def wait(self, timeout=None):
        """Make a call that carries no entry, and adds 1 to `held`."""
        call = new_call()
        self.calls.enrol(call, SINGLE, self.admit(timeout))
        self.held += 1
        self.flush_soon()
        return call

    def shut(self, error not None):
        """Refuse every call from now on, with the message and the cause of `error`."""
        self.stopped, self.limit = error, 0

    def _flush(self):
        self.flush_due = False
        self.flush()

    def _on_answers(self, calls):
        # Callers are woken by their own loop, not by the node's scheduler: they outlive the node.
        self.answered.append(calls)
        if not self.wake_due:
            self.wake_due = True
            self.calls.loop.call_soon(self._wake)

    def _wake(self):
        """Callers mostly call again at once, and those calls need not wait for another turn."""
        self.wake_due, self.is_waking = False, True
        try:
            for _ in range(len(self.answered)):
                (<Calls>self.answered[0]).notify(self.success)
                self.answered.popleft()
        except BaseException:  # Ctrl-C in one caller must not strand the rest
            self.calls.loop.call_soon(self._wake)
            self.scheduler.call_soon(self._flush)
            raise
        finally:
            self.is_waking = False
        if self.flush_due:
            self.scheduler.run(self._flush)

    cdef Calls new_calls(self):
        return Calls(self.calls.loop, self.calls.get_loop, self.calls.on_answers)

    cpdef Calls take_calls(self):
        fresh = self.new_calls()
        taken, self.calls = self.calls, fresh
        return taken

    cdef double admit(self, timeout) except -1:
        """Refuse a call, or give its timeout in seconds."""
        if self.held >= self.limit:
            if self.stopped is None:
                raise self.overflow()
            raise Stopped(*self.stopped.args) from self.stopped.__cause__
        if <size_t>PyThread_get_thread_ident() != self.thread:
            raise RuntimeError("a Node belongs to its loop's thread; threads use BlockingNode")
        cdef double seconds = self.timeout if timeout is None else <double>timeout
        if not seconds >= 0:
            raise ValueError(f"timeout must be a number of seconds, not {timeout}")
        return seconds

    cdef int flush_soon(self) except -1:
        if not self.flush_due:
            self.flush_due = True
            if not self.is_waking:
                self.scheduler.call_soon(self._flush)
        return 0


@cython.final
@cython.binding(False)
cdef class Intake:
    """Writes hold bytes of the gate. When a draft is full, `end_draft()` must `take` it."""

    def __cinit__(self, Gate gate not None, end_draft):
        self.gate, self.draft, self.end_draft = gate, Draft(), end_draft

    def propose(self, data, timeout=None):
        call = new_call()
        cdef bytes entry = data if type(data) is bytes else as_bytes(data)
        cdef double seconds = self.make_room(len(entry), 1, timeout)
        self.draft.add(entry, len(entry), 1)
        return self.enrol(call, len(entry), SINGLE, seconds)

    def propose_many(self, entries, timeout=None):
        call, entries = new_call(), as_entries(entries)
        cdef double seconds = self.make_room(size_of(entries), len(entries), timeout)
        return self.enrol(call, fill(self.draft, entries), len(entries), seconds)

    def propose_apart(self, entries, timeout, bint single):
        """Into a draft that no other call can join. Gives the future, and the rest as `take` does.

        There must be an entry. The only one of a `single` call is answered as `propose` is.
        """
        call, entries = new_call(), as_entries(entries)
        draft, calls = Draft(), self.gate.new_calls()
        cdef double seconds = self.admit(size_of(entries), len(entries), timeout)
        cdef size_t cost = fill(draft, entries) + CALL_OVERHEAD
        calls.enrol(call, SINGLE if single else len(entries), seconds)
        self.gate.held += cost
        return call, (draft, calls, cost)

    cpdef tuple take(self):
        """The draft, its calls and what they hold of the gate. Later calls start a new draft."""
        fresh = Draft()
        self.drop_strays()
        calls = self.gate.take_calls()
        # No object is made in between, so no finalizer sees new calls beside the old draft.
        draft, cost = self.draft, self.cost
        self.draft, self.cost = fresh, 0
        return draft, calls, cost

    cdef inline void drop_strays(self) noexcept:
        """A call that ran out of memory has left entries that nobody waits for. None may commit."""
        if self.draft.count > self.gate.calls.entries:
            self.draft.cut_to(self.gate.calls.entries)

    cdef inline double admit(self, size_t size, size_t count, timeout) except -1:
        """Refuse the call, or give its timeout in seconds."""
        cdef double seconds = self.gate.admit(timeout)
        if size > MAX_PAYLOAD:
            raise NotCommitted(f"{size:,} bytes is over the limit of 16 MiB for one call")
        if count > MAX_COUNT:
            raise NotCommitted(f"{count:,} entries is over the limit of {MAX_COUNT:,} for one call")
        return seconds

    cdef inline double make_room(self, size_t size, size_t count, timeout) except -1:
        """`admit` a call, and make room for it in the draft."""
        cdef double seconds = self.admit(size, count, timeout)
        self.drop_strays()
        if self.cost and self.draft.payload + size + self.draft.count + count > FRAME_BYTES:
            self.end_draft()
        return seconds

    cdef inline enrol(self, Pending call, size_t size, Py_ssize_t count, double seconds):
        if count == 0:
            future = self.gate.calls.loop.create_future()
            future.set_result(range(0))
            return future
        self.gate.calls.enrol(call, count, seconds)
        self.cost += size + CALL_OVERHEAD
        self.gate.held += size + CALL_OVERHEAD
        cdef Py_ssize_t calls = len(self.gate.calls.waiting)
        if calls >= self.calls_per_frame or self.draft.payload >= FRAME_BYTES:
            self.end_draft()
        else:
            self.gate.flush_soon()
        return call


cdef size_t size_of(entries) except? 0:
    if type(entries) is not list:
        return entries.nbytes
    cdef size_t size = 0
    for entry in <list>entries:
        size += len(<bytes>entry)
    return size


cdef size_t fill(Draft draft, entries) except? 0:
    """Copy a list's entries or an array's rows. Gives the bytes that they hold of the gate."""
    cdef size_t before = draft.payload, count = len(entries)
    cdef bytes entry
    cdef Py_buffer rows
    if type(entries) is list:
        for entry in <list>entries:
            draft.add(entry, len(entry), 1)
        return draft.payload - before + 4 * count
    if count:
        contiguous = entries if entries.flags.c_contiguous else entries.copy()
        PyObject_GetBuffer(contiguous, &rows, PyBUF_SIMPLE)
        try:
            draft.add(<char*>rows.buf, rows.len // count, count)
        finally:
            PyBuffer_Release(&rows)
    return draft.payload - before
