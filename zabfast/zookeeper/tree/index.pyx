"""From a path to its slot in the tree: a hash table with linear probing, at most half full.

The hashes lie side by side, so that looking for a new path in a large tree misses the cache once.
"""

cimport cython
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from libc.stdint cimport uint8_t
from libc.string cimport memset

from zabfast.zookeeper.tree.znode cimport NOWHERE, path_of
from zabfast.zookeeper.wire.jute cimport same


cdef extern from "Python.h":
    ctypedef struct PyHash_FuncDef:
        Py_hash_t (*hash)(const void*, Py_ssize_t) noexcept
    PyHash_FuncDef* PyHash_GetFuncDef()

# Python's own keyed hash, so that a client cannot choose paths that all collide.
cdef PyHash_FuncDef* hasher = PyHash_GetFuncDef()


cdef inline uint32_t hash_of(Span path) noexcept:
    """For a path that is not empty. Its last byte is only added, so that names which count up lie
    side by side, and nine in ten of them find their bucket in the cache.
    """
    return <uint32_t>hasher.hash(path.start, path.size - 1) + <uint8_t>path.start[path.size - 1]


@cython.final
cdef class Index:
    """It has no room until `reserve` is called."""

    def __dealloc__(self):
        PyMem_Free(self.buckets)

    cdef int32_t find(self, Span path, const Slot* slots) noexcept:
        cdef uint32_t hash = hash_of(path)
        cdef size_t at = hash & self.mask
        while self.buckets[at].slot != NOWHERE:
            if self.buckets[at].hash == hash:
                if same(path_of(slots[self.buckets[at].slot].node), path):
                    break
            at = (at + 1) & self.mask
        return self.buckets[at].slot

    cdef void add(self, Span path, int32_t slot) noexcept:
        self._insert(Bucket(hash_of(path), slot))

    cdef void remove(self, Span path, int32_t slot) noexcept:
        cdef size_t gap = hash_of(path) & self.mask
        while self.buckets[gap].slot != slot:
            gap = (gap + 1) & self.mask
        # A search stops at a gap, so each later bucket whose search passes here moves into it.
        cdef size_t at = (gap + 1) & self.mask
        while self.buckets[at].slot != NOWHERE:
            if (at - self.buckets[at].hash) & self.mask >= (at - gap) & self.mask:
                self.buckets[gap], gap = self.buckets[at], at
            at = (at + 1) & self.mask
        self.buckets[gap].slot = NOWHERE

    cdef int reserve(self, size_t paths) except -1:
        """Grow to hold this many, a power of two. It reads no path, which keeps the pause short."""
        cdef Bucket* old = self.buckets
        cdef size_t at, old_size = self.mask + 1 if old else 0
        cdef void* grown = PyMem_Malloc(2 * paths * sizeof(Bucket))
        if not grown:
            raise MemoryError()
        self.buckets = <Bucket*>memset(grown, NOWHERE, 2 * paths * sizeof(Bucket))
        self.mask = 2 * paths - 1
        for at in range(old_size):
            if old[at].slot != NOWHERE:
                self._insert(old[at])
        PyMem_Free(old)
        return 0

    cdef void _insert(self, Bucket bucket) noexcept:
        cdef size_t at = bucket.hash & self.mask
        while self.buckets[at].slot != NOWHERE:
            at = (at + 1) & self.mask
        self.buckets[at] = bucket
