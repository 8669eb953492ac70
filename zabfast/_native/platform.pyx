"""Every call that the engine makes which is Linux's own, each beside its form for any POSIX system.

ZABFAST_PLATFORM=posix chooses the second form on Linux too, so that the tests can run through it.
"""

cimport cython
from libc.errno cimport EINVAL, EIO, EOPNOTSUPP, errno
from libc.signal cimport SIG_DFL, SIGALRM, signal
from posix.mman cimport MAP_ANON, MAP_FAILED, MAP_PRIVATE, PROT_READ, PROT_WRITE, mmap, munmap
from posix.signal cimport SIG_SETMASK, sigdelset, sigfillset, sigset_t
from posix.stat cimport fstat, struct_stat
from posix.time cimport CLOCK_MONOTONIC, clock_gettime, timespec
from posix.unistd cimport alarm, fork, read, write

import fcntl
import os
import sys
from contextlib import suppress


cdef extern from * nogil:
    """
    #include <errno.h>
    #include <fcntl.h>
    #include <signal.h>
    #include <sys/mman.h>
    #include <sys/stat.h>
    #include <time.h>
    #include <unistd.h>

    #ifdef __linux__
    #include <sys/prctl.h>
    #include <sys/syscall.h>
    #include <sys/wait.h>
    #define linux_fork_unseen() syscall(SYS_clone, 0, 0, 0, 0, 0)  /* with no signal at its end */
    #define linux_die_with_parent() prctl(PR_SET_PDEATHSIG, SIGKILL)
    #define LINUX_WAIT_UNSEEN __WALL
    #define linux_fdatasync fdatasync
    #define linux_keep_whole(at, size) (madvise(at, size, 14), madvise(at, size, 18))
    #define linux_evict_from(fd, offset) posix_fadvise(fd, offset, 0, POSIX_FADV_DONTNEED)
    #define linux_uring_setup(entries, params) syscall(425, entries, params)
    #define linux_uring_register(fd, what, argument) syscall(427, fd, what, argument, 1)
    #define linux_uring_enter(fd, count, flags) syscall(426, fd, count, 0, flags, NULL, 0L)
    #define LINUX_COARSE_CLOCK CLOCK_MONOTONIC_COARSE
    #else  /* These are never reached, but must compile. */
    #define linux_fork_unseen() (-1)
    #define linux_die_with_parent() (-1)
    #define LINUX_WAIT_UNSEEN 0
    #define linux_fdatasync(fd) (-1)
    #define linux_keep_whole(at, size) (-1)
    #define linux_evict_from(fd, offset) (-1)
    #define linux_uring_setup(entries, params) (-1)
    #define linux_uring_register(fd, what, argument) (-1)
    #define linux_uring_enter(fd, count, flags) (-1)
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

    #define no_such_call() (errno = ENOSYS, -1)

    #ifdef F_FULLFSYNC  /* On macOS, fsync leaves the data in the drive's cache. */
    #define full_fsync(fd) fcntl(fd, F_FULLFSYNC)
    #else
    #define full_fsync fsync
    #endif
    """
    int linux_fork_unseen()
    int linux_die_with_parent()
    int LINUX_WAIT_UNSEEN
    int pthread_sigmask(int how, const sigset_t* mask, sigset_t* old)
    int linux_fdatasync(int fd)
    int linux_keep_whole(void* at, size_t size)  # MADV_HUGEPAGE and MADV_WIPEONFORK
    int linux_evict_from(int fd, size_t offset)
    int linux_uring_setup(unsigned int entries, void* params)
    int linux_uring_register(int fd, unsigned int what, void* argument)
    int linux_uring_enter(int fd, unsigned int count, unsigned int flags)
    long linux_links(int fd)
    int LINUX_COARSE_CLOCK
    int no_such_call()
    int full_fsync(int fd)


cdef extern from "Python.h":
    void PyOS_BeforeFork()
    void PyOS_AfterFork_Parent()
    void PyOS_AfterFork_Child()


LINUX = sys.platform == "linux" and os.environ.get("ZABFAST_PLATFORM") != "posix"
DIRECT = os.O_DIRECT if LINUX else 0  # opens a file for writes that pass the cache by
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


def write_direct(path, parts):
    """As `Directory.write_direct`."""
    if not on_linux:
        return False
    try:
        fd = os.open(path, os.O_WRONLY | os.O_DSYNC | DIRECT)
    except OSError:  # which the ordinary way will mend or explain
        return False
    try:
        for offset, data in parts.items():
            blocks = as_blocks(data)
            if os.pwrite(fd, blocks, offset) < len(blocks):
                raise OSError(EIO, "a write was cut short")
    except OSError as error:
        if error.errno in (EINVAL, EOPNOTSUPP):  # it takes no such write
            return False
        raise OSError(error.errno, f"{error.strerror} at offset {offset}", path) from None
    finally:
        os.close(fd)
    return True


cdef as_blocks(bytes data):
    """A copy that is aligned in memory, and padded with zeros."""
    cdef size_t size = whole_blocks(len(data))
    cdef bytearray room = bytearray(size + BLOCK_BYTES)
    cdef size_t start = -<size_t><char*>room % BLOCK_BYTES
    room[start:start + len(data)] = data
    return memoryview(room)[start:start + size]


def evict(fd, before):
    """Drop a file's clean pages. After a failed sync, Linux keeps pages that the disk lacks."""
    if on_linux:
        os.posix_fadvise(fd, 0, before, os.POSIX_FADV_DONTNEED)


def read_ahead(fd):
    """Say that a file is read in order."""
    if on_linux:
        os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_SEQUENTIAL)


def fork_unseen(unsigned int deadline):
    """As `os.fork`, for a child that takes no signal but its death after `deadline` seconds.

    On Linux it sends no SIGCHLD, and the program's own waits for its children never see it. The
    C library's fork handlers do not run there, so the child must do little but compute.
    """
    cdef sigset_t blocked, before
    sigfillset(&blocked)
    PyOS_BeforeFork()
    pthread_sigmask(SIG_SETMASK, &blocked, &before)
    cdef int pid = linux_fork_unseen() if on_linux else fork()
    cdef int error = errno
    if pid:
        pthread_sigmask(SIG_SETMASK, &before, NULL)
        PyOS_AfterFork_Parent()
        if pid < 0:
            raise OSError(error, os.strerror(error))
        return pid
    if on_linux:
        linux_die_with_parent()
    signal(SIGALRM, SIG_DFL)
    sigdelset(&blocked, SIGALRM)
    pthread_sigmask(SIG_SETMASK, &blocked, NULL)
    alarm(deadline)
    PyOS_AfterFork_Child()
    return 0


def reap_unseen(pid):
    """The child's exit code and seconds of CPU, unless another waiter has taken them."""
    try:
        _, status, usage = os.wait4(pid, LINUX_WAIT_UNSEEN if on_linux else 0)
    except ChildProcessError:
        return None, 0.0
    return os.waitstatus_to_exitcode(status), usage.ru_utime + usage.ru_stime


def wide_pipe():
    """As `os.pipe`. On Linux it holds a megabyte, and so wakes its reader less often."""
    ends = os.pipe()
    if on_linux:
        with suppress(OSError):  # past the user's limit
            fcntl.fcntl(ends[0], fcntl.F_SETPIPE_SZ, 1 << 20)
    return ends


cdef int sync_data(int fd) noexcept nogil:
    """`sync_file` without the GIL. A failure gives -1, and sets errno."""
    return linux_fdatasync(fd) if on_linux else full_fsync(fd)


cdef void evict_from(int fd, size_t offset) noexcept nogil:
    if on_linux:
        linux_evict_from(fd, offset)


cdef int uring_setup(unsigned int entries, void* params) noexcept:
    """Elsewhere it fails as on a kernel without io_uring, and the journal's thread does it all."""
    return linux_uring_setup(entries, params) if on_linux else no_such_call()


cdef int uring_register(int fd, unsigned int what, void* argument) noexcept:
    return linux_uring_register(fd, what, argument)


cdef int uring_enter(int fd, unsigned int submissions, unsigned int flags) noexcept:
    return linux_uring_enter(fd, submissions, flags)


cdef bint is_deleted(int fd) noexcept nogil:
    """Whether an open file has no name left."""
    # Once `fstat` has shown a file's times, Linux updates them at the next write, which costs it.
    cdef long links = linux_links(fd) if on_linux else -1
    cdef struct_stat found
    if links < 0 and fstat(fd, &found) == 0:
        links = found.st_nlink
    return links == 0


cdef char* map_huge_page() except NULL:
    """Aligned memory, in one page if Linux has one to give. A fork would split it, so gets none."""
    cdef int access = PROT_READ | PROT_WRITE
    cdef char* area = <char*>mmap(NULL, 2 * HUGE_PAGE_BYTES, access, MAP_PRIVATE | MAP_ANON, -1, 0)
    if area == <char*>MAP_FAILED:
        raise MemoryError
    cdef size_t before = -<size_t>area % HUGE_PAGE_BYTES
    munmap(area, before)
    munmap(area + before + HUGE_PAGE_BYTES, HUGE_PAGE_BYTES - before)
    if on_linux:
        linux_keep_whole(area + before, HUGE_PAGE_BYTES)
    return area + before


cdef void unmap_huge_page(char* page) noexcept:
    munmap(page, HUGE_PAGE_BYTES)


cdef uint64_t microseconds() noexcept nogil:
    return read_clock(CLOCK_MONOTONIC)


cdef uint64_t coarse_microseconds() noexcept nogil:
    """May be up to 10 ms behind, and is then much cheaper."""
    return read_clock(LINUX_COARSE_CLOCK if on_linux else CLOCK_MONOTONIC)


cdef inline uint64_t read_clock(int clock) noexcept nogil:
    cdef timespec now
    clock_gettime(clock, &now)
    return now.tv_sec * 1000000 + now.tv_nsec // 1000
