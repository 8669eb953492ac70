cimport cython
from libc.stdint cimport int64_t

from zabfast.zookeeper.connection.client cimport Client
from zabfast.zookeeper.connection.watches cimport Watches
from zabfast.zookeeper.sessions.state cimport Listener
from zabfast.zookeeper.wire.jute cimport Buffer


@cython.final
cdef class Router(Listener):
    cdef readonly Watches watches
    cdef object refusals
    cdef dict by_ticket
    cdef dict by_session
    cdef int64_t last_writer
    cdef Client last_writers_client
    cdef list to_flush
    cdef Buffer scratch

    cdef Py_ssize_t delivered
    cdef object held
    cdef Py_ssize_t held_weight
    cdef bint is_behind

    cdef int hold(self, Client client, bytes reply) except -1
    cdef int _queue(self, Py_ssize_t weight, tuple item) except -1
    cdef int _drop_watchers(self) except -1
