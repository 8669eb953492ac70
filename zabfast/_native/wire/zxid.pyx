"""A zxid is a 32-bit epoch above a 32-bit counter. Each epoch counts its entries from 1."""

from libc.stdint cimport UINT32_MAX


cpdef zxid_t make_zxid(uint32_t epoch, uint32_t counter) noexcept:
    return <zxid_t>epoch << 32 | counter


cpdef uint32_t epoch_of(zxid_t zxid) noexcept:
    return zxid >> 32


cpdef uint32_t counter_of(zxid_t zxid) noexcept:
    return <uint32_t>zxid


cpdef zxid_t next_zxid(zxid_t last, uint32_t epoch, uint32_t count) noexcept:
    """The first of `count` zxids in `epoch` after `last`, or 0 if the counter would run out."""
    cdef uint32_t used = counter_of(last) if epoch_of(last) == epoch else 0
    if count == 0 or count > UINT32_MAX - used or epoch < epoch_of(last):
        return 0
    return make_zxid(epoch, used + 1)


cpdef bint follows(zxid_t previous, zxid_t first, uint32_t count) noexcept:
    """Whether `count` entries from `first` on continue a log that ends at `previous`."""
    return first != 0 and first == next_zxid(previous, epoch_of(first), count)


def show(zxid_t zxid):
    return f"{epoch_of(zxid)}:{counter_of(zxid)}"
