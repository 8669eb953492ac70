"""A queue of disk work, done strictly in order and off the event loop.

The loop queues frames and jobs, and later reaps them. In between, a thread in `serve` (or the
simulator, through `step`) does the work. Frames that wait side by side share one fdatasync, and
the thread takes the GIL only for jobs. With a `uring`, frames that have the disk to
themselves go straight to the kernel instead. After a failure, nothing more is done.

A job that raises `OutOfDescriptors` is run again, and all behind it wait. So a job must open its
files before it changes anything that it cannot change twice.
"""

cimport cython
from libc.stdlib cimport free, realloc
from posix.unistd cimport usleep

from zabfast._native.disk.appender cimport DIRECT_BYTES
from zabfast._native.disk.record cimport Prefix

from collections import deque

from zabfast.errors import OutOfDescriptors


cdef enum:
    RETRY_MICROSECONDS = 10_000


cdef int grow(void** array, size_t capacity) except -1:
    cdef void* grown = realloc(array[0], capacity * sizeof(void*))
    if grown == NULL:
        raise MemoryError
    array[0] = grown
    return 0


@cython.final
cdef class Worker:
    def __cinit__(self, uring=None):
        self.appender, self.uring, self.queued, self.started = Appender(), uring, [], deque()
        pthread_mutex_init(&self.mutex, NULL)
        pthread_cond_init(&self.submitted, NULL)

    def __dealloc__(self):
        free(self.waiting.frames)
        free(self.waiting.jobs)
        free(self.taken.frames)
        free(self.taken.jobs)

    @property
    def idle(self):
        return not (self.queued or self.writing or self.started)

    cpdef void append(self, Frame frame):
        """It waits for `flush`, so that the frames of one event share a write."""
        cdef size_t size = sizeof(Prefix) + (<Frame?>frame).size
        self.queued.append(frame)
        self.queued_bytes += size
        self.unwritten_bytes += size

    def run(self, job, then=None):
        """Call `job` off the loop after all that is queued, and `then` on the loop afterwards."""
        self.queued.append((job, then))
        self.needs_thread = True
        self.flush()

    cpdef void flush(self):
        """Start on what is queued, or leave that to the `flush` after the next `reap`."""
        if not self.queued or self.writing is not None or self.stopping or self.failure is not None:
            return
        if self.appender.direct is not None and self.uring is not None:
            if not self.needs_thread and self.queued_bytes <= DIRECT_BYTES:
                if self.started:  # if it got these too, a busy thread would keep the work for ever
                    return
                if self.appender.submit(self.uring, self.queued, self.queued_bytes):
                    self.writing, self.queued, self.queued_bytes = self.queued, [], 0
                    return
        for item in self.queued:
            self.hand_over(item)
        self.queued, self.queued_bytes, self.needs_thread = [], 0, False
        pthread_cond_signal(&self.submitted)
        if self.on_submit is not None:
            self.on_submit()

    def reap(self):
        """Take note of finished work, in order. Raises what made the work fail, if anything did."""
        # Asked even with no write under way, or a signal that came late would never be cleared.
        if self.uring is not None and (outcome := self.uring.outcome()) is not None:
            self.reap_write(outcome)
        pthread_mutex_lock(&self.mutex)
        cdef uint64_t finished = self.finished
        pthread_mutex_unlock(&self.mutex)
        while self.collected < finished and not self.stopping:
            self.collected += 1
            self.note(self.started.popleft())
        if self.failure is not None:
            raise self.failure

    def is_writing(self):
        """After `stop`: whether the kernel still has a write."""
        if self.writing is not None and self.uring.outcome() is not None:
            self.writing, self.appender.submitted = None, False
        return self.writing is not None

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
        """Do what has been flushed, on the caller's thread."""
        try:
            if self.failure is None and self.take(False):
                self.work(None)
                if self.on_submit is not None and (self.starved or self.waiting.count):
                    self.on_submit()
        except Exception as error:
            self.failure = error

    cdef void reap_write(self, outcome):
        frames, self.writing = self.writing, None
        try:
            is_durable = self.appender.complete(outcome)
        except OSError as error:
            self.failure = error
            return
        if is_durable:
            for frame in frames:
                self.note(frame)
        else:
            self.queued[:0], self.needs_thread = frames, True

    cdef void note(self, item):
        self.reaped += 1
        if type(item) is Frame:
            self.durable = (<Frame>item).last
            self.unwritten_bytes -= sizeof(Prefix) + (<Frame>item).size
        elif item[1] is not None:
            item[1]()

    cdef void hand_over(self, item):
        cdef Tray* tray = &self.waiting
        cdef Envelope* frame = &(<Frame>item).header.envelope if type(item) is Frame else NULL
        job = item[0] if frame == NULL else None
        self.started.append(item)
        pthread_mutex_lock(&self.mutex)
        try:
            if tray.count == tray.capacity:
                grow(<void**>&tray.frames, 2 * tray.capacity + 16)
                grow(<void**>&tray.jobs, 2 * tray.capacity + 16)
                tray.capacity = 2 * tray.capacity + 16
            tray.frames[tray.count], tray.jobs[tray.count] = frame, <PyObject*>job
            tray.count += 1
        finally:
            pthread_mutex_unlock(&self.mutex)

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
