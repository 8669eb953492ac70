cimport cython

from zabfast.zookeeper.connection.watches cimport Watches
from zabfast.zookeeper.sessions.state cimport Listener
from zabfast.zookeeper.wire.jute cimport Buffer


@cython.final
cdef class Router(Listener):
    cdef readonly Watches watches
    cdef dict by_ticket
    cdef dict by_session
    cdef list to_flush
    cdef Buffer scratch
