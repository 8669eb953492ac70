"""Where writes enter: each is checked, copied into the open draft and given a future."""

from cpython.buffer cimport PyBUF_SIMPLE, PyBuffer_Release, PyObject_GetBuffer

from zabfast._native.wire.draft cimport Draft
from zabfast._native.wire.frame cimport MAX_COUNT, MAX_PAYLOAD
from zabfast._native.callers.gate cimport Gate
from zabfast._native.callers.pending cimport SINGLE

from zabfast.errors import NotCommitted


cdef enum:
    FRAME_BYTES = 1 << 18  # a frame is no larger than this, or is a single call
    CALL_OVERHEAD = 256  # roughly what a waiting call costs besides its entries


cdef inline bytes as_bytes(data):
    return <bytes>data if type(data) is bytes else bytes(memoryview(data))


cdef class Intake(Gate):
    """The per-call half of the backlog. `held` counts bytes."""

    cdef readonly Draft draft
    cdef size_t cost  # of the draft
    cdef public Py_ssize_t calls_per_frame  # seal a draft as soon as it has this many calls

    def __cinit__(self):
        self.draft = Draft()

    def propose(self, data, timeout=None):
        cdef bytes entry = as_bytes(data)
        cdef double seconds = self.admit(len(entry), 1, timeout)
        self.draft.add(entry, len(entry), 1)
        return self.enrol(len(entry), SINGLE, seconds)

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
        cdef double seconds = self.admit(size, len(items), timeout)
        for entry in items:
            self.draft.add(entry, len(entry), 1)
        return self.enrol(size + 4 * len(items), len(items), seconds)

    def take(self):
        """The draft, its calls and their share of `held`. Later calls start a new draft."""
        taken = self.draft, self.take_calls(), self.cost
        self.draft, self.cost = Draft(), 0
        return taken

    def seal(self):
        """Close the draft and send it on its way."""
        raise NotImplementedError

    cdef propose_rows(self, array, timeout):
        import numpy  # here, so that programs without arrays do not pay for it

        cdef Py_buffer rows
        array = numpy.asarray(array)
        if array.dtype.hasobject:
            raise TypeError("an array of Python objects has no bytes to replicate")
        cdef size_t count = len(array), size = array.nbytes
        cdef double seconds = self.admit(size, count, timeout)
        if count:
            PyObject_GetBuffer(numpy.ascontiguousarray(array), &rows, PyBUF_SIMPLE)
            try:
                self.draft.add(<char*>rows.buf, size // count, count)
            finally:
                PyBuffer_Release(&rows)
        return self.enrol(size, count, seconds)

    cdef inline double admit(self, size_t size, size_t count, timeout) except -1:
        """Refuse the call, or make room for it in the draft. Gives its timeout in seconds."""
        cdef double seconds = self.vet(timeout)
        if size > MAX_PAYLOAD:
            raise NotCommitted(f"{size:,} bytes is over the limit of 16 MiB for one call")
        if count > MAX_COUNT:
            raise NotCommitted(f"{count:,} entries is over the limit of {MAX_COUNT:,} for one call")
        if self.cost and self.draft.payload + size + self.draft.count + count > FRAME_BYTES:
            self.seal()
        return seconds

    cdef inline enrol(self, size_t size, Py_ssize_t count, double seconds):
        if count == 0:
            future = self.loop.create_future()
            future.set_result(range(0))
            return future
        future = self.calls.enrol(count, seconds)
        self.cost += size + CALL_OVERHEAD
        self.held += size + CALL_OVERHEAD
        if len(self.calls.waiting) >= self.calls_per_frame or self.draft.payload >= FRAME_BYTES:
            self.seal()
        else:
            self.flush_soon()
        return future
