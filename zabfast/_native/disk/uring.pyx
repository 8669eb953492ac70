"""Linux's io_uring, for one synced write at a time. Neither call waits for the disk.

Linux AIO would do as well, but a process that has used it takes 30 ms to die, and its sockets
stay open that long. That would be most of a failover.
"""

cimport cython
from cpython.buffer cimport PyBUF_SIMPLE, PyBuffer_Release, PyObject_GetBuffer
from libc.errno cimport errno
from libc.stdint cimport int32_t, uint8_t, uint16_t, uint32_t, uint64_t
from posix.mman cimport MAP_FAILED, MAP_SHARED, PROT_READ, PROT_WRITE, mmap, munmap
from posix cimport unistd

from zabfast._native.platform cimport uring_enter, uring_register, uring_setup

import os


cdef enum:  # from linux/io_uring.h, which the oldest systems that we build on lack
    SETUP_SINGLE_ISSUER = 1 << 12
    SETUP_DEFER_TASKRUN = 1 << 13
    OFF_SQES = 0x10000000
    OP_WRITE = 23
    RWF_DSYNC = 2
    ENTER_GETEVENTS = 1
    REGISTER_EVENTFD = 4
    MAPPED_BYTES = 4096  # which holds queues of this size


cdef struct Params:
    uint32_t sq_entries, cq_entries, flags
    uint32_t[7] unused
    uint32_t sq_head, sq_tail  # these and the rest are offsets into the queues' memory
    uint32_t[8] sq_unused
    uint32_t cq_head, cq_tail, cq_mask, cq_size, cq_overflow, cqes
    uint32_t[4] cq_unused


cdef struct Submission:
    uint8_t opcode, options
    uint16_t priority
    int32_t fd
    uint64_t offset, address
    uint32_t size, flags


cdef struct Completion:
    uint64_t tag
    int32_t result
    uint32_t flags


@cython.final
cdef class Uring:
    """`fd` is readable once `outcome` has an answer. It belongs to the thread that made it."""

    cdef readonly int fd
    cdef int ring
    cdef object file  # the latest written
    cdef int file_fd
    cdef Params params
    cdef char* queues
    cdef Submission* submission

    def __cinit__(self):
        # The kernel then touches the queues only inside our calls, and interrupts no other call.
        self.params.flags = SETUP_SINGLE_ISSUER | SETUP_DEFER_TASKRUN
        self.fd, self.ring = -1, uring_setup(1, &self.params)
        self.check(self.ring >= 0)
        # With those flags, many kernels never wake whoever polls the ring itself.
        self.fd = os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK)
        self.check(uring_register(self.ring, REGISTER_EVENTFD, &self.fd) >= 0)
        self.queues = <char*>self.map(0)
        self.submission = <Submission*>self.map(OFF_SQES)

    def __dealloc__(self):
        self.close()

    def write(self, file, uint64_t offset, data not None):
        """Gives whether the kernel took it. `data` must stay as it is until there is an outcome."""
        if file is not self.file:
            self.file_fd, self.file = file.fileno(), file
        cdef Py_buffer view
        PyObject_GetBuffer(data, &view, PyBUF_SIMPLE)
        PyBuffer_Release(&view)
        self.word(self.params.sq_tail)[0] += 1
        self.submission[0] = Submission(
            OP_WRITE, 0, 0, self.file_fd, offset, <size_t>view.buf, view.len, RWF_DSYNC
        )
        uring_enter(self.ring, 1, 0)
        cdef uint32_t taken = self.word(self.params.sq_head)[0]
        if taken == self.word(self.params.sq_tail)[0]:
            return True
        self.word(self.params.sq_tail)[0] = taken
        return False

    def outcome(self):
        """The bytes that are now durable, or minus an errno, or None if the write goes on."""
        cdef bint finished = self.has_finished()
        self.clear()  # only now, since collecting a write signals it again
        if not finished:
            if not self.has_finished():  # or its signal has just been cleared
                return None
            self.clear()
        cdef uint32_t* head = self.word(self.params.cq_head)
        cdef uint32_t slot = head[0] % self.params.cq_entries
        head[0] += 1
        return (<Completion*>(self.queues + self.params.cqes))[slot].result

    cpdef close(self):
        if self.queues != NULL:
            munmap(self.queues, MAPPED_BYTES)
        if self.submission != NULL:
            munmap(self.submission, MAPPED_BYTES)
        for fd in {self.fd, self.ring} - {-1}:
            unistd.close(fd)
        self.fd, self.ring, self.queues, self.submission = -1, -1, NULL, NULL

    cdef bint has_finished(self) except -1:
        cdef uint32_t* head = self.word(self.params.cq_head)
        self.check(uring_enter(self.ring, 0, ENTER_GETEVENTS) >= 0)
        return head[0] != self.word(self.params.cq_tail)[0]

    cdef void clear(self) noexcept:
        cdef uint64_t count
        unistd.read(self.fd, &count, sizeof(count))

    cdef inline uint32_t* word(self, uint32_t offset) except NULL:
        if self.queues == NULL:
            raise ValueError("it is closed")
        return <uint32_t*>(self.queues + offset)

    cdef void* map(self, size_t offset) except NULL:
        cdef int access = PROT_READ | PROT_WRITE
        cdef void* memory = mmap(NULL, MAPPED_BYTES, access, MAP_SHARED, self.ring, offset)
        self.check(memory != MAP_FAILED)
        return memory

    cdef int check(self, bint succeeded) except -1:
        cdef int code = errno
        if not succeeded:
            raise OSError(code, f"io_uring: {os.strerror(code)}")
        return 0
