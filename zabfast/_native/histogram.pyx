"""A histogram that is cheap enough to keep always, and needs no GIL."""

cimport cython


@cython.final
cdef class Histogram:
    """Bucket i counts the values up to 2**i that fit no lower one. The last takes the rest."""

    @property
    def counts(self):
        return self.buckets

    cpdef observe(self, uint64_t value):
        self.add(value)

    cdef void add(self, uint64_t value) noexcept nogil:
        cdef size_t bucket = 0
        while bucket < BUCKETS - 1 and value > <uint64_t>1 << bucket:
            bucket += 1
        self.buckets[bucket] += 1
        self.total += value
