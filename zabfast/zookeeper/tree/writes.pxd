from libc.stdint cimport int32_t, int64_t

from zabfast.zookeeper.tree.changes cimport Changes
from zabfast.zookeeper.wire.jute cimport Buffer, Span

cdef struct Sender:
    int64_t session
    Span credentials

cdef int write(Changes changes, Sender* sender, int32_t opcode, Span body, Buffer reply) except -1
