cimport cython
from libc.stdint cimport int32_t, int64_t

from zabfast.zookeeper.tree.changes cimport Changes, TreeListener
from zabfast.zookeeper.tree.store cimport Tree
from zabfast.zookeeper.wire.jute cimport Buffer, Reader, Span

# What becomes of a request to open or resume a session.
cdef enum Verdict:
    ADMITTED
    EXPIRED  # or never known, or the password is wrong
    AHEAD  # the client has seen a zxid that this ensemble has not reached
    OVERTAKEN  # the session found another connection while the request was on its way


cdef class Listener(TreeListener):
    cdef int handshake_applied(
        self, int64_t ticket, Verdict verdict, int64_t session, int64_t claim
    ) except -1
    cdef int write_applied(self, int64_t session, int outcome, Span reply) except -1
    cdef int touch_applied(self, int64_t session) except -1
    cdef int claim_ended(self, int64_t session) except -1
    cdef int batch_applied(self) except -1


@cython.final
cdef class Session:
    cdef readonly int64_t id
    cdef readonly int64_t touched
    cdef readonly int32_t timeout
    cdef int64_t claim
    cdef bytes password_hash


@cython.final
cdef class State:
    cdef readonly int64_t zxid
    cdef readonly Tree tree
    cdef readonly dict sessions

    cdef Listener listener
    cdef Changes changes
    cdef Buffer reply
    cdef Session recent

    cdef int reset(self, Tree tree) except -1
    cpdef Session resumable(self, int64_t id, bytes password_hash)
    cdef int _apply(self, Span entry, bint local) except -1
    cdef Session _claimed(self, Reader* source)
    cdef int _request(self, Reader* source) except -1
    cdef int _connect(self, Reader* source, bint local) except -1
    cdef int _touch(self, Reader* source) except -1
    cdef int _expire(self, Reader* source) except -1
    cdef int _end(self, Session session) except -1
    cdef int _reap(self, Reader* source) except -1
    cdef int _configure(self, Reader* source) except -1
    cdef int _amend(self, Reader* source) except -1
    cdef int _publish(self, bytes servers) except -1
