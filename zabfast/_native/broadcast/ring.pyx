"""The newest frames of the log, in memory: every pending proposal, and a cache behind them."""

cimport cython


cdef enum:
    FRAME_OVERHEAD = 256  # so that a budget in bytes also bounds the number of tiny frames
    NEAR_END = 8


@cython.final
cdef class Ring:
    """Holds the frames in (base, last]. Position p, which only grows, lives in slot p & mask."""

    def __cinit__(self, zxid_t base):
        self.slots = [None] * 64
        self.base = self.last = base

    def __len__(self):
        return self.tail - self.head

    cpdef push(self, Frame frame):
        cdef size_t position
        cdef Py_ssize_t capacity = len(self.slots)
        if frame is None or frame.previous != self.last:
            raise ValueError("the frame does not continue the ring")
        if self.tail - self.head == <size_t>capacity:
            self.slots = [self.at(position) for position in range(self.head, self.tail)]
            self.slots += [None] * capacity
            self.head, self.tail = 0, capacity
        self.slots[self.slot(self.tail)] = frame
        self.tail += 1
        self.held += frame.size + FRAME_OVERHEAD
        self.last = frame.last

    cpdef list read(self, zxid_t after, zxid_t through, size_t budget):
        """The frames that end in (after, through], until they pass `budget` bytes."""
        cdef list frames = []
        cdef size_t size = 0, position = self.find(after)
        cdef Frame frame
        while position < self.tail and size < budget:
            frame = self.at(position)
            if frame.last > through:
                break
            frames.append(frame)
            size += frame.size
            position += 1
        return frames

    cpdef release(self, zxid_t through, size_t budget):
        """Forget the oldest frames, none beyond `through`, until the rest fit in `budget` bytes."""
        cdef Frame frame
        while self.held > budget:
            frame = self.at(self.head)
            if frame.last > through:
                break
            self.slots[self.slot(self.head)] = None
            self.head += 1
            self.held -= frame.size + FRAME_OVERHEAD
            self.base = frame.last

    cdef inline size_t slot(self, size_t position) noexcept:
        return position & (len(self.slots) - 1)

    cdef inline Frame at(self, size_t position):
        return <Frame>self.slots[self.slot(position)]

    cdef size_t find(self, zxid_t after) except? 0:
        """The position of the first frame that ends beyond `after`."""
        cdef size_t middle, low = self.head, high = self.tail
        if high - low > NEAR_END and self.at(high - NEAR_END).last <= after:
            low = high - NEAR_END  # it mostly is, and a whole search would touch cold memory
        while low < high:
            middle = (low + high) >> 1
            if self.at(middle).last > after:
                high = middle
            else:
                low = middle + 1
        return low
