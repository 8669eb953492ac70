from zabfast.zookeeper.wire.jute cimport Span

cdef enum:
    FORMAT = 1

cdef enum Kind:
    REQUEST = 1
    CONNECT = 2
    TOUCH = 3
    EXPIRE = 4
    REAP = 5
    CONFIGURE = 6
    AMEND = 7  # from version 1 of the state

cdef bytes request(bytes prefix, Span opcode_and_body)
