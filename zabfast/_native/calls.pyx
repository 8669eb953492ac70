"""The calls that wait on one frame, and the loop that applies a frame and answers them."""

cimport cython
from libc.math cimport INFINITY
from libc.stdint cimport uint32_t, uint64_t

from zabfast._native.clock cimport microseconds
from zabfast._native.frame cimport Frame
from zabfast._native.zxid cimport zxid_t

from asyncio import InvalidStateError

from zabfast.errors import ApplyError


cdef enum:
    PULSE_MICROSECONDS = 20000
    PULSE_CHECK_MASK = 7  # read the clock on every eighth entry


cdef inline int resolve(future, result) except -1:
    try:
        future.set_result(result)
    except InvalidStateError:
        pass  # cancelled or timed out
    return 0


cdef int reject(future, error) except -1:
    if not future.done():
        future.set_exception(error)
    return 0


@cython.final
cdef class Calls:
    def __cinit__(self):
        self.futures, self.counts, self.deadlines = [], [], []

    def __len__(self):
        return len(self.futures)

    cpdef int add(self, future, count, timeout) except -1:
        self.futures.append(future)
        self.counts.append(count)
        self.entries += 1 if count is None else <size_t>count
        self.deadlines.append(timeout)  # until `start_clocks` makes it a deadline
        return 0

    def start_clocks(self, double now):
        """Start the timeouts of the calls added since last time. Returns their first deadline."""
        cdef double soonest = INFINITY
        cdef Py_ssize_t index
        timeout = deadline = None
        for index in range(self.started, len(self.deadlines)):
            if self.deadlines[index] is not timeout:
                timeout = self.deadlines[index]
                deadline = now + <double>timeout
                soonest = min(soonest, <double>deadline)
            self.deadlines[index] = deadline
        self.started = len(self.deadlines)
        return soonest

    def overdue(self, double now):
        """Whether every call's time is up."""
        return max(self.deadlines) <= now

    def abandoned(self):
        """Whether every call has been cancelled or failed."""
        return all(future.done() for future in self.futures)

    def expire(self, double now, error_type, str reason):
        """Fail the calls whose time is up. Returns the next deadline."""
        cdef double deadline, soonest = INFINITY
        for future, deadline in zip(self.futures, self.deadlines):
            if deadline <= now:
                reject(future, error_type(reason))
            else:
                soonest = min(soonest, deadline)
        return soonest

    def answer_all(self, result):
        for future in self.futures:
            resolve(future, result)

    def answer(self, Frame frame not None, results):
        """Answer from the frame's `results`, one an entry. None stands for all None."""
        cdef Py_ssize_t index = 0
        for future, count in zip(self.futures, self.counts):
            if count is None:
                resolve(future, None if results is None else results[index])
                index += 1
            else:
                first = frame.header.first + index
                resolve(future, range(first, first + count))
                index += count


@cython.final
cdef class ApplyLoop:
    """Calls `apply` for each entry of a frame.

    An error that `is_fatal` ends the loop; any other belongs to its entry, on every replica alike.
    A frame is applied in one go, so `pulse` is called now and then to show that the node lives.
    """

    cdef object apply, is_fatal, pulse
    cdef uint64_t pulsed

    def __cinit__(self, apply, is_fatal, pulse):
        self.apply, self.is_fatal, self.pulse = apply, is_fatal, pulse

    def run(self, Frame frame not None, Calls calls):
        """Apply `frame`, and answer its `calls` if they were made here."""
        cdef uint32_t index = 0
        cdef Py_ssize_t call
        if calls is None:
            self.run_many(frame, 0, frame.header.count)
            return
        if calls.entries != frame.header.count:
            raise ValueError("these are not the frame's calls")
        for call in range(len(calls.futures)):
            future, count = calls.futures[call], calls.counts[call]
            if count is None:
                try:
                    result = self.run_one(frame, index)
                except Exception as error:
                    reject(future, self.excuse(error, frame.header.first + index))
                else:
                    resolve(future, result)
                index += 1
            else:
                first = frame.header.first + index
                failure = self.run_many(frame, index, count)
                if failure is None:
                    resolve(future, range(first, first + count))
                else:
                    reject(future, failure)
                index += count

    cdef inline run_one(self, Frame frame, uint32_t index):
        if index & PULSE_CHECK_MASK == PULSE_CHECK_MASK:
            if microseconds() - self.pulsed > PULSE_MICROSECONDS:
                self.pulsed = microseconds()
                self.pulse()
        return self.apply(frame.header.first + index, frame.entry(index))

    cdef run_many(self, Frame frame, uint32_t start, uint32_t count):
        """Returns the first failure, if any."""
        cdef uint32_t index
        first_failure = None
        for index in range(start, start + count):
            try:
                self.run_one(frame, index)
            except Exception as error:
                failure = self.excuse(error, frame.header.first + index)
                first_failure = first_failure or failure
        return first_failure

    cdef excuse(self, error, zxid_t zxid):
        if self.is_fatal(error):
            raise error
        failure = ApplyError(f"entry {zxid:#x} committed, and applying it raised {error!r}")
        failure.__cause__ = error
        return failure
