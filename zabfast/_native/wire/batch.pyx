"""A committed frame, as state machines and subscribers see it."""

cimport cython
from cpython.bytearray cimport PyByteArray_AS_STRING
from libc.stdint cimport uint32_t

from zabfast._native.wire.frame cimport RAGGED, Frame, allocate, last_of


@cython.final
cdef class Batch:
    """Consecutive committed entries from one node. It owns its bytes, so views stay valid."""

    cdef Frame frame
    cdef readonly bint local

    def __cinit__(self, Frame frame not None, bint local):
        self.frame = frame
        self.local = local

    def __len__(self):
        return self.frame.header.count

    def __getitem__(self, Py_ssize_t index):
        cdef Py_ssize_t count = self.frame.header.count
        if not -count <= index < count:
            raise IndexError(f"no entry {index} in a batch of {count}")
        return self.frame.entry(index + count if index < 0 else index)

    def __iter__(self):
        cdef uint32_t index
        for index in range(self.frame.header.count):
            yield self.frame.entry(index)

    def __repr__(self):
        return f"<Batch of {len(self)} from zxid {self.frame.header.first:#x}>"

    @property
    def zxids(self):
        return range(self.frame.header.first, last_of(self.frame.header) + 1)

    @property
    def time(self):
        """The leader's clock in seconds since 1970: the same on every replica, never falling."""
        return self.frame.header.time / 1e6

    @property
    def data(self):
        """All entries back to back, read-only."""
        return self.frame.data

    @property
    def ends(self):
        """Where each entry ends in `data`, as a memoryview of uint32."""
        cdef uint32_t index, count = self.frame.header.count, stride = self.frame.header.stride
        cdef bytearray table = allocate(4 * count)
        cdef uint32_t* ends = <uint32_t*>PyByteArray_AS_STRING(table)
        cdef uint32_t* stored = self.frame.ends()
        for index in range(count):
            ends[index] = stored[index] if stride == RAGGED else (index + 1) * stride
        return memoryview(table).cast("I")

    def view(self, dtype):
        """The entries as a read-only NumPy array, without copying.

        The shape is (entries,) if each entry is one item of `dtype`, else (entries, items).
        """
        import numpy  # here, so that programs without arrays do not pay for it

        cdef uint32_t stride = self.frame.header.stride
        item = numpy.dtype(dtype).itemsize
        if stride == RAGGED:
            raise ValueError("the entries of this batch differ in size: iterate over it instead")
        if item == 0 or stride % item:
            raise ValueError(f"entries of {stride} bytes are not made of {item}-byte items")
        items = numpy.frombuffer(self.data, dtype)
        if stride == item:
            return items
        return items.reshape(len(self), stride // item, *items.shape[1:])
