from libc.stdint cimport int32_t, int64_t

from zabfast.zookeeper._wire cimport Span

cdef enum:
    FORMAT = 1

cdef enum Kind:
    REQUEST = 1
    CONNECT = 2
    TOUCH = 3
    EXPIRE = 4
    REAP = 5
    CONFIGURE = 6

cpdef bytes request_prefix(int64_t session, int64_t claim, bytes credentials)
cdef bytes request(bytes prefix, Span opcode_and_body)
cpdef bytes connect(
    int64_t ticket, int64_t applied, int64_t seen, int64_t session, int32_t timeout, bytes password
)
cpdef bytes touch(list claims)
cdef bytes fingerprint(bytes password)
