cimport cython
from libc.stdint cimport int32_t, int64_t

from zabfast.zookeeper.tree.acl cimport Acl
from zabfast.zookeeper.tree.index cimport Index
from zabfast.zookeeper.tree.znode cimport Slot, Stat, Znode
from zabfast.zookeeper.wire.jute cimport Span

cdef enum:
    # The built-in znodes have the first slots.
    ROOT = 0
    QUOTA = 2
    CONFIG = 3


@cython.final
cdef class Frozen:
    cdef Znode** saved
    cdef int32_t reached
    cdef int32_t end


@cython.final
cdef class Tree:
    cdef Slot* slots
    cdef int32_t used
    cdef int32_t capacity
    cdef Index index
    cdef list vacant
    cdef dict owned
    cdef list frozen_views
    cdef readonly Py_ssize_t count
    cdef readonly Py_ssize_t ephemerals
    cdef readonly int64_t data_bytes

    cdef int add_builtins(self) except -1
    cdef int32_t find(self, Span path) noexcept
    cdef int access(self, int32_t slot, int permissions, Span credentials) except -1
    cdef int32_t add(self, int32_t parent, Znode* node) except -1
    cdef int remove(self, int32_t slot) except -1
    cdef Stat* edit(self, int32_t slot) except NULL
    cdef int rewrite(self, int32_t slot, Span data, Acl acl) except -1
    cdef list owned_by(self, int64_t owner)

    cdef Frozen freeze(self)
    cdef const Znode* next_frozen(self, Frozen frozen) noexcept
    cdef int load(self, Znode* node) except -1
    cdef int link_loaded(self) except -1

    cdef int _grow(self) except -1
    cdef int32_t _new_slot(self) except -1
    cdef int _place(self, int32_t slot, Znode* node) except -1
    cdef void _link(self, int32_t slot, int32_t parent) noexcept
    cdef void _unlink(self, int32_t slot) noexcept
    cdef void _count_descendants(self, int32_t ancestor, int32_t count, int64_t size) noexcept
    cdef int _preserve(self, int32_t slot) except -1
