from libc.stdint cimport int32_t

from zabfast.zookeeper._client cimport Client
from zabfast.zookeeper._tree cimport Tree
from zabfast.zookeeper._watches cimport Watches
from zabfast.zookeeper._wire cimport Buffer, Span


cdef int read(
    Tree tree, Watches watches, Client client, int32_t opcode, Span body, Buffer reply
) except -1
