from libc.stdint cimport int32_t

from zabfast.zookeeper.connection.client cimport Client
from zabfast.zookeeper.connection.watches cimport Watches
from zabfast.zookeeper.tree.store cimport Tree
from zabfast.zookeeper.wire.jute cimport Buffer, Span


cdef int read(
    Tree tree, Watches watches, Client client, int32_t opcode, Span body, Buffer reply
) except -1
cdef Py_ssize_t likely_size(Tree tree, int32_t opcode, Span body) except -1
cdef int put_config(Tree tree, Buffer reply) except -1
