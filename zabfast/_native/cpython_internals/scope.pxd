cdef int enter(int kinds) noexcept
cdef void leave(int outer) noexcept
