"""Every call that the engine makes which is Linux's own, each beside its form for any POSIX system.

ZABFAST_PLATFORM=posix chooses the second form on Linux too, so that the tests can run through it.
"""

cimport cython
from posix.stat cimport fstat, struct_stat
from posix.time cimport CLOCK_MONOTONIC, clock_gettime, timespec
from posix.unistd cimport pwrite, read, write

import fcntl
import os
import sys


cdef extern from * nogil:
    """
    #include <fcntl.h>
    #include <sys/stat.h>
    #include <sys/uio.h>
    #include <time.h>
    #include <unistd.h>

    #ifdef __linux__
    #define linux_fdatasync fdatasync
    #define linux_pwritev pwritev
    #define LINUX_COARSE_CLOCK CLOCK_MONOTONIC_COARSE
    #else  /* These are never reached, but must compile. */
    #define linux_fdatasync(fd) (-1)
    #define linux_pwritev(fd, parts, count, offset) (-1)
    #define LINUX_COARSE_CLOCK CLOCK_MONOTONIC
    #endif

    static long linux_links(int fd) {
    #ifdef STATX_NLINK
        struct statx found;
        if (!statx(fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_NLINK, &found))
            return found.stx_nlink;
    #endif
        return -1;
    }

    #ifdef F_FULLFSYNC  /* On macOS, fsync leaves the data in the drive's cache. */
    #define full_fsync(fd) fcntl(fd, F_FULLFSYNC)
    #else
    #define full_fsync fsync
    #endif
    """
    int linux_fdatasync(int fd)
    ssize_t linux_pwritev(int fd, const iovec* parts, int count, size_t offset)
    long linux_links(int fd)
    int LINUX_COARSE_CLOCK
    int full_fsync(int fd)


LINUX = sys.platform == "linux" and os.environ.get("ZABFAST_PLATFORM") != "posix"
cdef bint on_linux = LINUX


@cython.final
cdef class Doorbell:
    """Lets a thread wake an event loop without the GIL: `fd` is readable from `ring` to `clear`."""

    def __cinit__(self):
        if on_linux:
            self.fd = self.button = os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK)
        else:
            self.fd, self.button = os.pipe()
            os.set_blocking(self.fd, False)
            os.set_blocking(self.button, False)

    def clear(self):
        cdef uint64_t[512] rings  # a pipe that holds more stays readable, which does no harm
        read(self.fd, rings, sizeof(rings))

    def close(self):
        for fd in {self.fd, self.button}:
            os.close(fd)

    cdef void ring(self) noexcept nogil:
        cdef uint64_t one = 1
        write(self.button, &one, sizeof(one))  # it fails only on a full pipe, which is readable


def sync_file(fd):
    """Make a file's contents and size durable."""
    if on_linux:
        os.fdatasync(fd)
    else:
        sync_all(fd)


def sync_all(fd):
    """Make a file durable with all its attributes, or a directory with its names."""
    if hasattr(fcntl, "F_FULLFSYNC"):
        fcntl.fcntl(fd, fcntl.F_FULLFSYNC)
    else:
        os.fsync(fd)


def evict(fd):
    """Drop a file's clean pages. After a failed sync, Linux keeps pages that the disk lacks."""
    if on_linux:
        os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_DONTNEED)


cdef int sync_data(int fd) noexcept nogil:
    """`sync_file` without the GIL. A failure gives -1, and sets errno."""
    return linux_fdatasync(fd) if on_linux else full_fsync(fd)


cdef bint is_deleted(int fd) noexcept nogil:
    """Whether an open file has no name left."""
    # Once `fstat` has shown a file's times, Linux updates them at the next write, which costs it.
    cdef long links = linux_links(fd) if on_linux else -1
    cdef struct_stat found
    if links < 0 and fstat(fd, &found) == 0:
        links = found.st_nlink
    return links == 0


cdef ssize_t write_at(int fd, const iovec* parts, int count, size_t offset) noexcept nogil:
    """As `pwritev`, which may write less than all the parts."""
    if on_linux:
        return linux_pwritev(fd, parts, count, offset)
    return pwrite(fd, parts.iov_base, parts.iov_len, offset)


cdef uint64_t microseconds() noexcept nogil:
    return read_clock(CLOCK_MONOTONIC)


cdef uint64_t coarse_microseconds() noexcept nogil:
    """May be up to 10 ms behind, and is then much cheaper."""
    return read_clock(LINUX_COARSE_CLOCK if on_linux else CLOCK_MONOTONIC)


cdef inline uint64_t read_clock(int clock) noexcept nogil:
    cdef timespec now
    clock_gettime(clock, &now)
    return now.tv_sec * 1000000 + now.tv_nsec // 1000
