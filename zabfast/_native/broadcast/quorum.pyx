"""Quorum counting. Acks are cumulative, so one watermark a voter is all the state there is."""

cimport cython

MAX_VOTERS = CAPACITY


cpdef size_t majority(size_t voters) noexcept:
    return voters // 2 + 1


@cython.final
cdef class Quorum:
    def __cinit__(self, voters):
        if not 1 <= len(voters) <= CAPACITY:
            raise ValueError(f"a quorum needs 1 to {CAPACITY} voters")
        for voter in sorted(set(voters)):
            self.voters[self.size] = voter
            self.size += 1

    cpdef uint64_t mark(self, uint32_t voter, uint64_t mark) noexcept:
        """Set a voter's watermark, and return `reached`. Anyone else's counts for nothing."""
        cdef size_t i, j, holders
        for i in range(self.size):
            if self.voters[i] == voter:
                self.marks[i] = mark
        # Quadratic, and faster than sorting at any real size.
        for i in range(self.size):
            if self.marks[i] > self.reached:
                holders = 0
                for j in range(self.size):
                    holders += self.marks[j] >= self.marks[i]
                if holders >= majority(self.size):
                    self.reached = self.marks[i]
        return self.reached
