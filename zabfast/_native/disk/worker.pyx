"""A queue of disk work, done strictly in order and off the event loop.

The loop queues frames and jobs, and later reaps them. In between, a thread in `serve` (or the
simulator, through `step`) does the work. Frames that wait side by side share one fdatasync, and
the thread takes the GIL only for jobs. After a failure, nothing more is done.

A job that raises `OutOfDescriptors` is run again, and all behind it wait. So a job must open its
files before it changes anything that it cannot change twice.
"""

cimport cython
from cpython.ref cimport PyObject
from libc.stdint cimport uint64_t
from libc.stdlib cimport free, realloc
from posix.unistd cimport usleep

from zabfast._native.disk.appender cimport Appender
from zabfast._native.platform cimport Doorbell
from zabfast._native.wire.frame cimport Envelope, Frame, last_of
from zabfast._native.wire.zxid cimport zxid_t

from collections import deque

from zabfast.errors import OutOfDescriptors


cdef enum:
    RETRY_MICROSECONDS = 10_000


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


cdef struct Tray:  # items of work, as borrowed pointers: a frame or a job, and NULL for the other
    Envelope** frames
    PyObject** jobs
    size_t done, count, capacity


cdef int grow(void** array, size_t capacity) except -1:
    cdef void* grown = realloc(array[0], capacity * sizeof(void*))
    if grown == NULL:
        raise MemoryError
    array[0] = grown
    return 0


@cython.final
cdef class Worker:
    cdef readonly Appender appender
    cdef public object on_submit  # lets the simulator schedule a `step`
    cdef public zxid_t durable  # the end of the last frame reaped
    cdef readonly uint64_t reaped
    cdef readonly bint starved  # the job in hand waits for a descriptor
    cdef object pending  # owns whatever the trays point to
    cdef object failure
    cdef Tray taken  # the thread's alone
    cdef pthread_mutex_t mutex  # guards the four fields below
    cdef pthread_cond_t submitted
    cdef Tray waiting
    cdef uint64_t finished
    cdef bint stopping

    def __cinit__(self):
        self.appender, self.pending = Appender(), deque()
        pthread_mutex_init(&self.mutex, NULL)
        pthread_cond_init(&self.submitted, NULL)

    def __dealloc__(self):
        free(self.waiting.frames)
        free(self.waiting.jobs)
        free(self.taken.frames)
        free(self.taken.jobs)

    @property
    def idle(self):
        return not self.pending

    def append(self, Frame frame not None):
        self.submit(frame, &frame.header.envelope, NULL)

    def run(self, job, then=None):
        """Call `job` off the loop after all that is queued, and `then` on the loop afterwards."""
        self.submit((job, then), NULL, <PyObject*>job)

    def reap(self):
        """Take note of finished work, in order. Raises what made the work fail, if anything did."""
        pthread_mutex_lock(&self.mutex)
        cdef uint64_t finished = self.finished
        pthread_mutex_unlock(&self.mutex)
        while self.reaped < finished and not self.stopping:
            item = self.pending.popleft()
            self.reaped += 1
            if type(item) is Frame:
                self.durable = last_of((<Frame>item).header)
            elif item[1] is not None:
                item[1]()
        if self.failure is not None:
            raise self.failure

    def stop(self):
        """Make `serve` return after the item in hand."""
        pthread_mutex_lock(&self.mutex)
        self.stopping = True
        pthread_mutex_unlock(&self.mutex)
        pthread_cond_signal(&self.submitted)

    def serve(self, Doorbell doorbell not None):
        """Work until stopped or failed, and ring `doorbell` whenever there is work to reap."""
        try:
            with nogil:
                while self.take(True):
                    self.work(doorbell)
                    if self.starved:
                        usleep(RETRY_MICROSECONDS)
        except Exception as error:
            self.failure = error
            doorbell.ring()

    def step(self):
        """Do what is queued now, on the caller's thread."""
        try:
            if self.failure is None and self.take(False):
                self.work(None)
                if self.on_submit is not None and (self.starved or self.waiting.count):
                    self.on_submit()
        except Exception as error:
            self.failure = error

    cdef int submit(self, item, Envelope* frame, PyObject* job) except -1:
        cdef Tray* tray = &self.waiting
        self.pending.append(item)
        pthread_mutex_lock(&self.mutex)
        try:
            if tray.count == tray.capacity:
                grow(<void**>&tray.frames, 2 * tray.capacity + 16)
                grow(<void**>&tray.jobs, 2 * tray.capacity + 16)
                tray.capacity = 2 * tray.capacity + 16
            tray.frames[tray.count], tray.jobs[tray.count] = frame, job
            tray.count += 1
        finally:
            pthread_mutex_unlock(&self.mutex)
        pthread_cond_signal(&self.submitted)
        if self.on_submit is not None:
            self.on_submit()
        return 0

    cdef bint take(self, bint wait) noexcept nogil:
        pthread_mutex_lock(&self.mutex)
        if not self.starved:
            while wait and not self.waiting.count and not self.stopping:
                pthread_cond_wait(&self.submitted, &self.mutex)
            self.taken, self.waiting = self.waiting, self.taken
            self.waiting.done = self.waiting.count = 0
        cdef bint stopping = self.stopping
        pthread_mutex_unlock(&self.mutex)
        return not stopping

    cdef int work(self, Doorbell doorbell) except -1 nogil:
        cdef size_t start = self.taken.done, end
        cdef bint stopping = False
        while start < self.taken.count and not stopping:
            end = start + 1
            if self.taken.frames[start] == NULL:
                with gil:
                    self.attempt(<object>self.taken.jobs[start])
                if self.starved:
                    self.taken.done = start
                    break
            else:
                while end < self.taken.count and self.taken.frames[end] != NULL:
                    end += 1
                self.appender.append(self.taken.frames + start, end - start)
            pthread_mutex_lock(&self.mutex)
            self.finished += end - start
            stopping = self.stopping
            pthread_mutex_unlock(&self.mutex)
            if doorbell is not None:
                doorbell.ring()
            start = end
        return 0

    cdef int attempt(self, job) except -1:
        try:
            if job is not None:
                job()
            self.starved = False
        except OutOfDescriptors:
            self.starved = True
        return 0
