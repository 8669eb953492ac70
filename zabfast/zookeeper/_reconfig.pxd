from zabfast.zookeeper._wire cimport Span


cdef int refuse_reconfig(Span body) except -1
