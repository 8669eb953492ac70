"""Writing a group of frames to the open log segment, with one sync.

There are two ways, and they leave the same bytes. The journal's thread can `append` any group. The
loop can `submit` a small one to the kernel, as a direct write of whole blocks, and so spare it the
hand-off to the thread and back. Either way a write begins at the start of a block, with the bytes
that are there already. So however it tears, it harms no earlier record.
"""

cimport cython
from cpython.buffer cimport PyBUF_READ
from cpython.memoryview cimport PyMemoryView_FromMemory
from libc.errno cimport EAGAIN, EINTR, EINVAL, EOPNOTSUPP, ESTALE, errno
from libc.stdlib cimport free
from libc.string cimport memcpy, memmove, memset
from posix.stdlib cimport posix_memalign

from zabfast._native.disk.record cimport EXTENT_OFFSET, RECORDS_OFFSET, Extent, mix, seal_of
from zabfast._native.platform cimport evict_from, is_deleted, microseconds, sync_data, write_at
from zabfast._native.wire.frame cimport Frame

import os


cdef enum:
    RECORDS_PER_WRITE = 256
    BLOCK_BYTES = 1 << 12
    SMALL_GROUP = 1 << 16
    MAX_HEADROOM = 1 << 20

cdef char[MAX_HEADROOM + BLOCK_BYTES] zeros


cdef inline size_t whole_blocks(size_t size) noexcept nogil:
    return (size + BLOCK_BYTES - 1) & ~<size_t>(BLOCK_BYTES - 1)


@cython.final
cdef class Appender:
    def __cinit__(self):
        self.sync_microseconds = Histogram()

    def __dealloc__(self):
        if not self.staged:  # or the kernel may yet read them
            free(self.blocks)

    def switch(self, file, uint64_t salt, bytes head=b"", direct=None):
        """Append to `file` from now on. It is durable, and `head` is all before its records.

        A simulated one has descriptor -1.
        """
        if self.blocks == NULL:
            if posix_memalign(<void**>&self.blocks, BLOCK_BYTES, DIRECT_BYTES + BLOCK_BYTES):
                raise MemoryError
        self.close()
        self.file, self.direct, self.fd, self.extent = file, direct, file.fileno(), file.size()
        self.salt, self.offset, self.noted_extent = salt, RECORDS_OFFSET, 0
        head = head.ljust(RECORDS_OFFSET, b"\0")
        memcpy(self.blocks, <char*>head, RECORDS_OFFSET)

    def close(self):
        for file in filter(None, (self.file, self.direct)):
            file.close()
        self.file = self.direct = None

    cdef int append(self, Envelope** frames, size_t count) except -1 nogil:
        cdef Prefix[RECORDS_PER_WRITE] prefixes
        cdef iovec[2 * RECORDS_PER_WRITE + 1] parts
        cdef char[BLOCK_BYTES] earlier
        cdef size_t i, queued = 0, end = self.offset, start = end - end % BLOCK_BYTES
        self.began = microseconds()
        if self.noted_extent < self.extent:
            self.note_extent()
        # Not left to the cache, which direct writes have passed by.
        parts[0] = iovec(memcpy(earlier, self.blocks, end - start), end - start)
        for i in range(count):
            prefixes[queued] = self.prefix_of(frames[i], end)
            parts[2 * queued + 1] = iovec(&prefixes[queued], sizeof(Prefix))
            parts[2 * queued + 2] = iovec(frames[i], frames[i].size)
            self.remember(&prefixes[queued], sizeof(Prefix), end)
            self.remember(frames[i], frames[i].size, end + sizeof(Prefix))
            end += sizeof(Prefix) + frames[i].size
            queued += 1
            if queued == RECORDS_PER_WRITE or i == count - 1:
                self.write(parts, 2 * queued + 1, start)
                start, queued, parts[0].iov_len = end, 0, 0

        cdef size_t filled = max(self.extent, end), extent = self.extent_after(end - self.offset)
        if extent > filled:
            parts[0] = iovec(&zeros[0], extent - filled)
            self.write(parts, 1, filled)
        self.sync()
        if extent > filled and self.direct is not None and self.fd >= 0:
            evict_from(self.fd, filled)  # a direct write is slow where it meets a cached page
        self.extent = extent
        return self.finish(end)

    cdef bint submit(self, uring, list frames, size_t size) except -1:
        """Give the kernel frames whose records take `size` bytes, if they only overwrite."""
        cdef size_t start = self.offset - self.offset % BLOCK_BYTES, end = self.offset
        cdef size_t beyond = whole_blocks(end + size)
        if self.direct is None or max(beyond, self.extent_after(size)) > self.noted_extent:
            return False
        cdef Envelope* frame
        self.began = microseconds()
        for each in frames:
            frame = &(<Frame>each).header.envelope
            (<Prefix*>(self.blocks + end - start))[0] = self.prefix_of(frame, end)
            memcpy(self.blocks + end - start + sizeof(Prefix), frame, frame.size)
            end += sizeof(Prefix) + frame.size
        memset(self.blocks + end - start, 0, beyond - end)
        view = PyMemoryView_FromMemory(self.blocks, beyond - start, PyBUF_READ)
        self.staged = size if uring.write(self.direct, start, view) else 0
        return self.staged > 0

    cdef bint complete(self, ssize_t outcome) except -1:
        """Whether the submitted frames are durable. If not, `append` must write them."""
        cdef size_t start = self.offset - self.offset % BLOCK_BYTES, end = self.offset + self.staged
        self.staged = 0
        if outcome == <ssize_t>(whole_blocks(end) - start):
            memmove(self.blocks, self.blocks + end - end % BLOCK_BYTES - start, end % BLOCK_BYTES)
            self.finish(end)
            return True
        if -outcome in (EINVAL, EOPNOTSUPP):  # this file system or device will never take one
            self.direct.close()
            self.direct = None
        elif outcome < 0 and -outcome not in (EAGAIN, EINTR):
            self.fail(-outcome)
        return False

    cdef inline Prefix prefix_of(self, const Envelope* frame, size_t offset) noexcept nogil:
        cdef Prefix prefix = Prefix(self.offset, 0)
        prefix.seal = seal_of(&prefix, frame, self.salt, offset)
        return prefix

    cdef size_t extent_after(self, size_t size) noexcept nogil:
        """How long the file should be, once it has a group of this size."""
        # A sync that grows the file must also commit the file system's journal, which doubles
        # the cost of a small group. So grow the file well ahead of the records, with zeros.
        cdef size_t end = self.offset + size, headroom = min(end, <size_t>MAX_HEADROOM)
        if self.extent < end + headroom // 4 and size < SMALL_GROUP and not self.is_frugal:
            return whole_blocks(end + headroom + 1)
        return max(self.extent, end)

    cdef void remember(self, const void* data, size_t size, size_t offset) noexcept nogil:
        """Keep the part of a write that falls into its last block."""
        cdef size_t filled = (offset + size) % BLOCK_BYTES, kept = min(size, filled)
        memcpy(self.blocks + filled - kept, <char*>data + size - kept, kept)

    cdef int finish(self, size_t end) except -1 nogil:
        # A deleted file takes writes and syncs like any other, and no start will find them.
        if self.fd < 0 or is_deleted(self.fd):
            with gil:
                if self.fd >= 0 or self.file.is_deleted():
                    raise OSError(ESTALE, "the log has been deleted", self.file.path)
        self.offset = end
        self.sync_microseconds.add(microseconds() - self.began)
        return 0

    cdef int note_extent(self) except -1 nogil:
        """Record the file's durable size in its header, so that recovery notices a cut."""
        cdef Extent extent = Extent(self.extent, mix(self.salt, self.extent))
        cdef iovec part = iovec(&extent, sizeof(Extent))
        self.noted_extent = self.extent
        if self.offset < BLOCK_BYTES:
            self.remember(&extent, sizeof(Extent), EXTENT_OFFSET)
        return self.write(&part, 1, EXTENT_OFFSET)

    cdef int write(self, iovec* parts, int count, size_t offset) except -1 nogil:
        cdef ssize_t written
        while count:
            if not parts.iov_len:
                written = 0
            elif self.fd < 0:
                with gil:
                    self.file.write(offset, (<char*>parts.iov_base)[:parts.iov_len])
                written = parts.iov_len
            else:
                written = write_at(self.fd, parts, count, offset)
            if written < 0:
                if errno != EINTR:
                    self.fail(errno)
                continue
            offset += written
            while count and <size_t>written >= parts.iov_len:
                written -= parts.iov_len
                parts, count = parts + 1, count - 1
            if count:
                parts[0] = iovec(<char*>parts.iov_base + written, parts.iov_len - written)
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
