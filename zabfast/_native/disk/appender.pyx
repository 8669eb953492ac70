"""Writing a group of frames to the open log segment, with one sync.

The records are staged as whole blocks, which pass the cache by where the file system allows. The
journal's thread can `append` any group. The loop can `submit` a small one to the kernel, and so
spare it the hand-off to the thread and back. Either way a write begins at the start of a block,
with the bytes that are there already. So however it tears, it harms no earlier record.
"""

cimport cython
from cpython.buffer cimport PyBUF_READ
from cpython.memoryview cimport PyMemoryView_FromMemory
from libc.errno cimport EAGAIN, EINTR, EINVAL, EOPNOTSUPP, ESTALE, errno
from libc.string cimport memcpy, memmove, memset
from posix.unistd cimport pwrite

from zabfast._native.disk.record cimport (
    EXTENT_OFFSET, RECORDS_OFFSET, Extent, Prefix, mix, seal_of,
)
from zabfast._native.platform cimport (
    BLOCK_BYTES, HUGE_PAGE_BYTES, evict_from, is_deleted, map_huge_page, microseconds, sync_data,
    unmap_huge_page, whole_blocks,
)
from zabfast._native.wire.frame cimport Frame

import os


cdef enum:
    SMALL_GROUP = 1 << 16
    MAX_HEADROOM = 1 << 20

cdef char[MAX_HEADROOM + BLOCK_BYTES] zeros


@cython.final
cdef class Appender:
    def __cinit__(self):
        self.sync_microseconds = Histogram()

    def __dealloc__(self):
        # The kernel may yet read the blocks of a write under way, unless it is simulated.
        if self.blocks != NULL and not (self.submitted and self.fd >= 0):
            unmap_huge_page(self.blocks)

    def switch(self, file, uint64_t salt, bytes head=b"", direct=None):
        """Append to `file` from now on. It is durable, and `head` is all before its records.

        A simulated one has descriptor -1.
        """
        if self.blocks == NULL:
            self.blocks = map_huge_page()  # which reaches the device in one piece
        self.close()
        self.file, self.direct, self.extent = file, direct, file.size()
        self.fd, self.direct_fd = file.fileno(), direct.fileno() if direct else -1
        self.salt, self.offset, self.noted_extent = salt, RECORDS_OFFSET, 0
        head = head.ljust(RECORDS_OFFSET, b"\0")
        memcpy(self.blocks, <char*>head, RECORDS_OFFSET)

    def close(self):
        for file in filter(None, (self.file, self.direct)):
            file.close()
        self.file, self.direct, self.direct_fd = None, None, -1

    cdef int append(self, Envelope** frames, size_t count) except -1 nogil:
        cdef size_t i
        self.begin()
        if self.noted_extent < self.extent:
            self.note_extent()
        for i in range(count):
            self.stage_record(frames[i])
        self.write_staged()

        cdef size_t filled = max(self.extent, whole_blocks(self.end))
        cdef size_t extent = self.extent_after(self.end - self.offset)
        if extent > filled:
            self.write(zeros, extent - filled, filled)
        self.sync()
        if extent > filled and self.direct_fd >= 0:
            evict_from(self.fd, filled)  # a direct write is slow where it meets a cached page
        self.extent = extent
        return self.finish()

    cdef bint submit(self, uring, list frames, size_t size) except -1:
        """Give the kernel frames whose records take `size` bytes, if they only overwrite."""
        if self.direct is None or self.extent_after(size) > self.noted_extent:
            return False
        self.begin()
        for each in frames:
            self.stage_record(&(<Frame>each).header.envelope)
        view = PyMemoryView_FromMemory(self.blocks, self.pad(), PyBUF_READ)
        self.submitted = uring.write(self.direct, self.start, view)
        return self.submitted

    cdef bint complete(self, ssize_t outcome) except -1:
        """Whether the submitted frames are durable. If not, `append` must write them."""
        self.submitted = False
        if outcome == <ssize_t>(whole_blocks(self.end) - self.start):
            self.finish()
            return True
        if -outcome in (EINVAL, EOPNOTSUPP):
            self.give_up_direct()
        elif outcome < 0 and -outcome not in (EAGAIN, EINTR):
            self.fail(-outcome)
        return False

    cdef void begin(self) noexcept nogil:
        self.began = microseconds()
        self.start, self.end = self.offset - self.offset % BLOCK_BYTES, self.offset

    cdef int stage_record(self, const Envelope* frame) except -1 nogil:
        cdef Prefix prefix = Prefix(self.offset, 0)
        prefix.seal = seal_of(&prefix, frame, self.salt, self.end)
        self.stage(<char*>&prefix, sizeof(Prefix))
        return self.stage(<char*>frame, frame.size)

    cdef int stage(self, const char* data, size_t size) except -1 nogil:
        """Only a group that is too large for `submit` can fill the blocks."""
        cdef size_t part
        while size:
            if self.end - self.start == HUGE_PAGE_BYTES:
                self.write_staged()
                self.start = self.end
            part = min(size, self.start + HUGE_PAGE_BYTES - self.end)
            memcpy(self.blocks + self.end - self.start, data, part)
            data, size, self.end = data + part, size - part, self.end + part
        return 0

    cdef size_t pad(self) noexcept nogil:
        """Fill the last block with zeros. Gives the size of all that is staged."""
        memset(self.blocks + self.end - self.start, 0, whole_blocks(self.end) - self.end)
        return whole_blocks(self.end) - self.start

    cdef int write_staged(self) except -1 nogil:
        cdef size_t size = self.pad()
        cdef ssize_t written = 0
        if self.direct_fd >= 0:
            written = pwrite(self.direct_fd, self.blocks, size, self.start)
            if written < 0 and errno in (EINVAL, EOPNOTSUPP):
                self.give_up_direct()
            elif written < 0 and errno != EINTR:
                self.fail(errno)
            written = max(written, 0)
        return self.write(self.blocks + written, size - written, self.start + written)

    cdef int give_up_direct(self) except -1 with gil:
        """This file system or device will never take a direct write."""
        self.direct.close()
        self.direct, self.direct_fd = None, -1
        return 0

    cdef size_t extent_after(self, size_t size) noexcept nogil:
        """How long the file should be, once it has a group of this size."""
        # A sync that grows the file must also commit the file system's journal, which doubles
        # the cost of a small group. So grow the file well ahead of the records, with zeros.
        cdef size_t end = self.offset + size, headroom = min(end, <size_t>MAX_HEADROOM)
        if self.extent < end + headroom // 4 and size < SMALL_GROUP and not self.is_frugal:
            return whole_blocks(end + headroom + 1)
        return max(self.extent, whole_blocks(end))

    cdef int finish(self) except -1 nogil:
        # A deleted file takes writes and syncs like any other, and no start will find them.
        if self.fd < 0 or is_deleted(self.fd):
            with gil:
                if self.fd >= 0 or self.file.is_deleted():
                    raise OSError(ESTALE, "the log has been deleted", self.file.path)
        cdef size_t kept = self.end % BLOCK_BYTES
        memmove(self.blocks, self.blocks + self.end - kept - self.start, kept)
        self.offset = self.end
        self.sync_microseconds.add(microseconds() - self.began)
        return 0

    cdef int note_extent(self) except -1 nogil:
        """Record the file's durable size in its header, so that recovery notices a cut."""
        cdef Extent extent = Extent(self.extent, mix(self.salt, self.extent))
        self.noted_extent = self.extent
        if self.offset < BLOCK_BYTES:
            memcpy(self.blocks + EXTENT_OFFSET, &extent, sizeof(Extent))
        return self.write(<char*>&extent, sizeof(Extent), EXTENT_OFFSET)

    cdef int write(self, const char* data, size_t size, size_t offset) except -1 nogil:
        """Through the cache."""
        cdef ssize_t written
        if self.fd < 0:
            with gil:
                self.file.write(offset, data[:size])
            return 0
        while size:
            written = pwrite(self.fd, data, size, offset)
            if written >= 0:
                data, size, offset = data + written, size - written, offset + written
            elif errno != EINTR:
                self.fail(errno)
        return 0

    cdef int sync(self) except -1 nogil:
        if self.fd < 0:
            with gil:
                self.file.sync()
        elif sync_data(self.fd):
            self.fail(errno)  # never retried: a second try can succeed after the data is gone
        return 0

    cdef int fail(self, int code) except -1 with gil:
        raise OSError(code, os.strerror(code), self.file.path)
