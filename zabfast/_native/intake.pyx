"""Where calls enter: each is checked, copied into the open draft and given a future."""

from cpython.buffer cimport PyBUF_SIMPLE, PyBuffer_Release, PyObject_GetBuffer
from cpython.pythread cimport PyThread_get_thread_ident

from zabfast._native.calls cimport Calls
from zabfast._native.draft cimport Draft
from zabfast._native.frame cimport MAX_COUNT, MAX_PAYLOAD
from zabfast._native.pending cimport SINGLE

from zabfast.errors import NotCommitted


cdef enum:
    FRAME_BYTES = 1 << 18  # a frame is no larger than this, or is a single call
    CALL_OVERHEAD = 256  # roughly what a waiting call costs besides its entries


cdef inline bytes as_bytes(data):
    return <bytes>data if type(data) is bytes else bytes(memoryview(data))


cdef class Intake:
    """The per-call half of the backlog. A subclass supplies the three per-frame methods."""

    cdef readonly Draft draft
    cdef readonly Calls calls
    cdef size_t cost  # of the draft
    cdef public size_t held, limit
    cdef public Py_ssize_t crowd  # seal a draft as soon as it has this many calls
    cdef public bint flush_due
    cdef object loop
    cdef double timeout
    cdef size_t thread

    def __init__(self, loop, size_t limit, double timeout):
        self.draft, self.calls = Draft(), Calls(loop)
        self.loop, self.limit, self.timeout = loop, limit, timeout
        self.thread = <size_t>PyThread_get_thread_ident()

    def propose(self, data, timeout=None):
        cdef bytes entry = as_bytes(data)
        self.admit(len(entry), 1, timeout)
        self.draft.add(entry, len(entry), 1)
        return self.enrol(len(entry), SINGLE, timeout)

    def propose_many(self, entries, timeout=None):
        if isinstance(entries, (bytes, bytearray, memoryview, str)):
            raise TypeError("propose_many takes a sequence of entries; for one entry, use propose")
        if hasattr(entries, "__array_interface__"):
            return self.propose_rows(entries, timeout)
        cdef list items = [as_bytes(item) for item in entries]
        cdef bytes entry
        cdef size_t size = 0
        for entry in items:
            size += len(entry)
        self.admit(size, len(items), timeout)
        for entry in items:
            self.draft.add(entry, len(entry), 1)
        return self.enrol(size + 4 * len(items), len(items), timeout)

    def take(self):
        """The draft, its calls and their share of `held`. Later calls start a new draft."""
        taken = self.draft, self.calls, self.cost
        self.draft, self.calls, self.cost = Draft(), Calls(self.loop), 0
        return taken

    def seal(self):
        """Close the draft and send it on its way."""
        raise NotImplementedError

    def flush(self):
        """Runs once after each loop turn in which calls were made."""
        raise NotImplementedError

    def refusal(self):
        """The error for a call made while `held >= limit`."""
        raise NotImplementedError

    cdef propose_rows(self, array, timeout):
        import numpy  # here, so that programs without arrays do not pay for it

        cdef Py_buffer rows
        array = numpy.asarray(array)
        if array.dtype.hasobject:
            raise TypeError("an array of Python objects has no bytes to replicate")
        cdef size_t count = len(array), size = array.nbytes
        self.admit(size, count, timeout)
        if count:
            PyObject_GetBuffer(numpy.ascontiguousarray(array), &rows, PyBUF_SIMPLE)
            try:
                self.draft.add(<char*>rows.buf, size // count, count)
            finally:
                PyBuffer_Release(&rows)
        return self.enrol(size, count, timeout)

    cdef inline int admit(self, size_t size, size_t count, timeout) except -1:
        """Refuse the call, or make room for it in the draft."""
        if self.held >= self.limit:
            raise self.refusal()
        if <size_t>PyThread_get_thread_ident() != self.thread:
            raise RuntimeError("a Node belongs to its loop's thread; threads use BlockingNode")
        if size > MAX_PAYLOAD:
            raise NotCommitted(f"{size:,} bytes is over the limit of 16 MiB for one call")
        if count > MAX_COUNT:
            raise NotCommitted(f"{count:,} entries is over the limit of {MAX_COUNT:,} for one call")
        if timeout is not None and not <double>timeout >= 0:
            raise ValueError(f"timeout must be a number of seconds, not {timeout}")
        if self.cost and self.draft.payload + size + self.draft.count + count > FRAME_BYTES:
            self.seal()
        return 0

    cdef inline enrol(self, size_t size, Py_ssize_t count, timeout):
        if count == 0:
            future = self.loop.create_future()
            future.set_result(range(0))
            return future
        future = self.calls.enrol(count, self.timeout if timeout is None else <double>timeout)
        self.cost += size + CALL_OVERHEAD
        self.held += size + CALL_OVERHEAD
        if len(self.calls.waiting) >= self.crowd or self.draft.payload >= FRAME_BYTES:
            self.seal()
        elif not self.flush_due:
            self.flush_due = True
            self.loop.call_soon(self.flush)
        return future
