"""Writing a group of frames to the open log segment with one sync, and without the GIL."""

cimport cython
from libc.errno cimport EINTR, ESTALE, errno

from zabfast._native.disk.record cimport EXTENT_OFFSET, RECORDS_OFFSET, Extent, Prefix, mix, seal_of
from zabfast._native.platform cimport is_deleted, microseconds, sync_data, write_at

import os


cdef enum:
    RECORDS_PER_WRITE = 256
    PAGE_BYTES = 1 << 12
    SMALL_GROUP = 1 << 16
    MAX_HEADROOM = 1 << 20

cdef char[MAX_HEADROOM + PAGE_BYTES] zeros


@cython.final
cdef class Appender:
    def __cinit__(self):
        self.sync_microseconds = Histogram()

    def switch(self, file, uint64_t salt):
        """Append to `file`, which is durable, from now on. A simulated one has descriptor -1."""
        self.close()
        self.file, self.fd, self.extent = file, file.fileno(), file.size()
        self.salt, self.offset, self.noted_extent = salt, RECORDS_OFFSET, 0

    def close(self):
        if self.file is not None:
            self.file.close()
            self.file = None

    cdef int append(self, Envelope** frames, size_t count) except -1 nogil:
        cdef Prefix[RECORDS_PER_WRITE] prefixes
        cdef iovec[2 * RECORDS_PER_WRITE] parts
        cdef size_t i, queued = 0, start = self.offset, end = self.offset, extent, headroom
        cdef uint64_t began = microseconds()
        if self.noted_extent < self.extent:
            self.note_extent()
        for i in range(count):
            prefixes[queued].synced = self.offset
            prefixes[queued].seal = seal_of(&prefixes[queued], frames[i], self.salt, end)
            parts[2 * queued] = iovec(&prefixes[queued], sizeof(Prefix))
            parts[2 * queued + 1] = iovec(frames[i], frames[i].size)
            end += sizeof(Prefix) + frames[i].size
            queued += 1
            if queued == RECORDS_PER_WRITE or i == count - 1:
                self.write(parts, 2 * queued, start)
                start, queued = end, 0

        # A sync that grows the file must also commit the file system's journal, which doubles
        # the cost of a small group. So grow the file well ahead of the records, with zeros. Written
        # in one piece, they also get large pages in the cache, which reach the disk sooner.
        extent, headroom = max(self.extent, end), min(end, <size_t>MAX_HEADROOM)
        if extent < end + headroom // 4 and end - self.offset < SMALL_GROUP and not self.is_frugal:
            start, extent = extent, ((end + headroom) // PAGE_BYTES + 1) * PAGE_BYTES
            parts[0] = iovec(&zeros[0], extent - start)
            self.write(parts, 1, start)

        self.sync()
        self.check_kept()
        self.offset, self.extent = end, extent
        self.sync_microseconds.add(microseconds() - began)
        return 0

    cdef int note_extent(self) except -1 nogil:
        """Record the file's durable size in its header, so that recovery notices a cut."""
        cdef Extent extent = Extent(self.extent, mix(self.salt, self.extent))
        cdef iovec part = iovec(&extent, sizeof(Extent))
        self.noted_extent = self.extent
        return self.write(&part, 1, EXTENT_OFFSET)

    cdef int write(self, iovec* parts, int count, size_t offset) except -1 nogil:
        cdef ssize_t written
        while count:
            if self.fd < 0:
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

    cdef int check_kept(self) except -1 nogil:
        """A deleted file takes writes and syncs like any other, and no start will find them."""
        if self.fd < 0 or is_deleted(self.fd):
            with gil:
                if self.fd >= 0 or self.file.is_deleted():
                    raise OSError(ESTALE, "the log has been deleted", self.file.path)
        return 0

    cdef int fail(self, int code) except -1 with gil:
        raise OSError(code, os.strerror(code), self.file.path)
