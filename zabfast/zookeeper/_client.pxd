from libc.stdint cimport int64_t

from zabfast.zookeeper._acl cimport Identity
from zabfast.zookeeper._codes cimport Event
from zabfast.zookeeper._wire cimport Span

# What becomes of a request to open or resume a session.
cdef enum Verdict:
    ADMITTED
    EXPIRED  # or never known, or the password is wrong
    AHEAD  # the client has seen a zxid that this ensemble has not reached
    OVERTAKEN  # the session found another connection while the request was on its way


cdef class Client:
    cdef readonly Identity identity
    cdef readonly int64_t session

    cdef int judge(self, Verdict verdict, int64_t session, int64_t claim) except -1
    cdef int complete(self, int outcome, Span body) except -1
    cdef int notify(self, Event event, Span path) except -1
    cdef int renew(self) except -1
    cdef int settle(self) except -1
    cpdef drop(self)
