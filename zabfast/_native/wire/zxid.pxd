from libc.stdint cimport uint32_t, uint64_t

ctypedef uint64_t zxid_t

cpdef zxid_t make_zxid(uint32_t epoch, uint32_t counter) noexcept
cpdef uint32_t epoch_of(zxid_t zxid) noexcept
cpdef uint32_t counter_of(zxid_t zxid) noexcept
cpdef zxid_t next_zxid(zxid_t last, uint32_t epoch, uint32_t count) noexcept
cpdef bint follows(zxid_t previous, zxid_t first, uint32_t count) noexcept
