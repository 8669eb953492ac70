cimport cython

from zabfast.zookeeper.connection.client cimport Client
from zabfast.zookeeper.wire.codes cimport Event
from zabfast.zookeeper.wire.jute cimport Span


@cython.final
cdef class Table:
    cdef readonly dict by_path
    cdef readonly dict by_client
    cdef readonly Py_ssize_t count
    cdef dict groups

    cdef int add(self, Client client, bytes path) except -1
    cdef bint holds(self, Client client, bytes path) except -1
    cdef int remove(self, Client client, bytes path) except -1
    cdef set pop(self, bytes path)
    cdef frozenset group(self, bytes path)


@cython.final
cdef class Watches:
    cdef Table data
    cdef Table children
    cdef Table persistent
    cdef Table recursive
    cdef readonly tuple tables

    cdef int clear(self) except -1
    cdef bint forget(self, Client client, Py_ssize_t most) except -1
    cdef list trigger(self, Event event, Span path)
