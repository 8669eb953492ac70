cimport cython
from cpython.ref cimport PyObject
from libc.stdint cimport uint64_t

from zabfast._native.disk.appender cimport Appender
from zabfast._native.platform cimport Doorbell
from zabfast._native.wire.frame cimport Envelope, Frame
from zabfast._native.wire.zxid cimport zxid_t


cdef extern from "<pthread.h>" nogil:
    ctypedef struct pthread_mutex_t:
        pass
    ctypedef struct pthread_cond_t:
        pass
    int pthread_mutex_init(pthread_mutex_t*, void*)
    int pthread_mutex_lock(pthread_mutex_t*)
    int pthread_mutex_unlock(pthread_mutex_t*)
    int pthread_cond_init(pthread_cond_t*, void*)
    int pthread_cond_signal(pthread_cond_t*)
    int pthread_cond_wait(pthread_cond_t*, pthread_mutex_t*)


cdef struct Tray:  # items of work, as borrowed pointers: a frame, or else a job
    Envelope** frames
    PyObject** jobs
    size_t done, count, capacity


@cython.final
cdef class Worker:
    cdef readonly Appender appender
    cdef readonly object uring
    cdef public object on_submit  # lets the simulator schedule a `step`
    cdef public zxid_t durable  # the end of the last frame reaped
    cdef readonly size_t unwritten_bytes
    cdef readonly uint64_t reaped
    cdef readonly bint starved  # the job in hand waits for a descriptor

    # An item is queued, and then either the kernel is writing it or the thread has it.
    cdef list queued, writing
    cdef size_t queued_bytes
    cdef bint needs_thread
    cdef object started  # owns whatever the trays point to
    cdef uint64_t collected
    cdef object failure

    cdef Tray taken  # the thread's alone
    cdef pthread_mutex_t mutex  # guards the four fields below
    cdef pthread_cond_t submitted
    cdef Tray waiting
    cdef uint64_t finished
    cdef bint stopping

    cpdef void append(self, Frame frame)
    cpdef void flush(self)
    cdef void reap_write(self, outcome)
    cdef void note(self, item)
    cdef void hand_over(self, item)
    cdef bint take(self, bint wait) noexcept nogil
    cdef int work(self, Doorbell doorbell) except -1 nogil
    cdef int attempt(self, job) except -1
