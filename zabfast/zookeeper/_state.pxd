cimport cython
from libc.stdint cimport int32_t, int64_t

from zabfast.zookeeper._changes cimport Changes
from zabfast.zookeeper._client cimport Client
from zabfast.zookeeper._tree cimport Tree
from zabfast.zookeeper._watches cimport Watches
from zabfast.zookeeper._wire cimport Buffer, Reader, Span


@cython.final
cdef class Session:
    cdef readonly int64_t id
    cdef readonly int64_t touched
    cdef readonly int32_t timeout
    cdef int64_t claim
    cdef bytes secret
    cdef Client client


@cython.final
cdef class State:
    cdef readonly int64_t zxid
    cdef readonly Tree tree
    cdef readonly dict sessions

    cdef readonly Watches watches
    cdef dict arrivals
    cdef list unsettled
    cdef Changes changes
    cdef Buffer reply
    cdef Session recent

    cdef int reset(self, Tree tree) except -1
    cdef Session resumable(self, int64_t id, bytes secret)
    cdef int detach(self, Client client) except -1
    cdef int _apply(self, Span entry, bint local) except -1
    cdef Session _claimed(self, Reader* source)
    cdef int _request(self, Reader* source) except -1
    cdef int _connect(self, Reader* source, bint local) except -1
    cdef int _touch(self, Reader* source) except -1
    cdef int _expire(self, Reader* source) except -1
    cdef int _end(self, Session session) except -1
    cdef int _reap(self, Reader* source) except -1
    cdef int _configure(self, Reader* source) except -1
