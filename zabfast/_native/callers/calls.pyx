"""The calls that wait on one frame, and the loop that applies a frame and answers them."""

cimport cython
from cpython.ref cimport Py_REFCNT
from libc.math cimport INFINITY
from libc.stdint cimport uint32_t, uint64_t

from zabfast._native.cpython_internals.futures cimport SINGLE
from zabfast._native.platform cimport coarse_microseconds
from zabfast._native.wire.frame cimport Frame
from zabfast._native.wire.zxid cimport zxid_t

from zabfast.errors import ApplyError, NotCommitted, Refused


cdef enum:
    PULSE_MICROSECONDS = 20000
    PULSE_CHECK_MASK = 7  # read the clock on every eighth entry


@cython.final
cdef class Calls:
    """`on_answers(calls)` must see to it that `notify` soon runs."""

    def __cinit__(self, loop, get_loop, on_answers):
        self.loop, self.get_loop, self.on_answers = loop, get_loop, on_answers
        self.waiting, self.answered = [], []

    def __len__(self):
        return len(self.waiting) + len(self.answered)

    cpdef double start_clocks(self, double now) noexcept:
        """Start the timeouts of the calls added since last time. Returns their first deadline."""
        cdef double soonest = INFINITY
        cdef Py_ssize_t index
        cdef Pending call
        for index in range(self.started, len(self.waiting)):
            call = <Pending>self.waiting[index]
            call.deadline += now
            soonest = min(soonest, call.deadline)
        self.started = len(self.waiting)
        return soonest

    def overdue(self, double now):
        """Whether every call's time is up."""
        return all((<Pending>call).deadline <= now for call in self.waiting)

    def abandoned(self):
        """Whether every call has been cancelled or failed."""
        return all((<Pending>call).finished for call in self.waiting)

    def expire(self, double now, error_type, str reason, cause=None):
        """Fail the calls whose time is up. Returns the next deadline."""
        cdef double soonest = INFINITY
        cdef bint due = False
        cdef Pending call
        for call in self.waiting:
            if call.deadline > now:
                soonest = min(soonest, call.deadline)
                continue
            due = True
            if not call.finished:
                error = error_type(reason)
                error.__cause__ = cause
                call.reject(error)
        if due:
            self.on_answers(self)
        return soonest

    def answer_all(self, result):
        for call in self.waiting:
            (<Pending>call).resolve(result)
        self.finish()

    def answer(self, Frame frame not None, results):
        """Answer from the frame's `results`, one an entry. None stands for all None."""
        cdef Py_ssize_t index = 0
        cdef Pending call
        for call in self.waiting:
            if call.count == SINGLE:
                call.resolve(None if results is None else results[index])
                index += 1
            else:
                call.resolve(zxids_of(frame, index, call.count))
                index += call.count
        self.finish()

    def answer_to(self, zxid_t last, list results, dict failures, bint zxids=False):
        """Answer the calls of a client's part, which ends at `last`, as its member reported.

        `results` and `failures` go by call. With `zxids`, each result is its entry's zxid.
        """
        cdef zxid_t zxid = last + 1 - self.entries
        cdef Py_ssize_t index
        cdef Pending call
        for index in range(len(self.waiting)):
            call = <Pending>self.waiting[index]
            if failures and index in failures:
                call.reject(failures[index])
            elif call.count != SINGLE:
                call.resolve(range(zxid, zxid + call.count))
            else:
                call.resolve(zxid if zxids else None if results is None else results[index])
            zxid += 1 if call.count == SINGLE else call.count
        self.finish()

    cdef int notify(self, success) except -1:
        cdef Py_ssize_t index
        for call in self.waiting:
            if (<Pending>call).finished:
                (<Pending>call).notify(success)
        for index in range(len(self.answered)):
            if (call := self.answered[index]) is not None:
                (<Pending>call).notify(success)
                # The next call then takes its memory, and the garbage collector sees no growth.
                self.answered[index] = None
                if Py_REFCNT(call) > 1:
                    (<Pending>call).reveal()
        return 0

    cdef int enrol(self, Pending call, Py_ssize_t count, double timeout) except -1:
        call._loop, call.get_loop, call.count = self.loop, self.get_loop, count
        call.deadline = timeout  # until `start_clocks` adds the time
        self.waiting.append(call)
        call.hide()
        self.entries += 1 if count == SINGLE else count
        return 0

    cdef int finish(self) except -1:
        """Every call has its answer."""
        if self.waiting:
            self.answered, self.waiting = self.waiting, []
        self.on_answers(self)
        return 0


cdef zxids_of(Frame frame, size_t start, size_t count):
    return range(frame.header.first + start, frame.header.first + start + count)


@cython.final
cdef class Failure:
    """Stands among results for a call that raised."""

    cdef readonly object error

    def __cinit__(self, error):
        self.error = error


@cython.final
cdef class ApplyLoop:
    """Calls `apply` for each entry of a frame.

    An error that `is_fatal` ends the loop. Any other is its entry's result, on every replica alike.
    A frame is applied in one go, so `pulse` is called now and then to send heartbeats.
    """

    cdef object apply, is_fatal, pulse
    cdef uint64_t pulsed
    cdef readonly zxid_t failed_at  # the entry whose error was fatal

    def __cinit__(self, apply, is_fatal, pulse):
        self.apply, self.is_fatal, self.pulse = apply, is_fatal, pulse

    def run(self, Frame frame not None, Calls calls):
        """Apply `frame`, and answer its `calls` if they were made here."""
        cdef uint32_t index = 0
        cdef Pending call
        if calls is None:
            self.run_many(frame, 0, frame.header.count)
            return
        if calls.entries != frame.header.count:
            raise ValueError("these are not the frame's calls")
        for call in calls.waiting:
            if call.count == SINGLE:
                try:
                    result = self.run_one(frame, index)
                except Exception as error:
                    call.reject(self.as_apply_error(error, frame.header.first + index))
                else:
                    call.resolve(result)
                index += 1
            else:
                failure = self.run_many(frame, index, call.count)
                if failure is None:
                    call.resolve(zxids_of(frame, index, call.count))
                else:
                    call.reject(failure)
                index += call.count
        calls.finish()

    def run_parts(self, Frame frame not None, list parts not None):
        """Apply a frame of clients' calls. Gives a list for each part, with a result a call."""
        cdef uint32_t index, start = 0, count
        outcomes = []
        for part in parts:
            count, results = part.count, []
            if count > frame.header.count - start:
                raise ValueError("these are not the frame's parts")
            if part.bulk:
                failure = self.run_many(frame, start, count)
                results.append(None if failure is None else Failure(failure))
            else:
                for index in range(start, start + count):
                    try:
                        results.append(self.run_one(frame, index))
                    except Exception as error:
                        failure = self.as_apply_error(error, frame.header.first + index)
                        results.append(Failure(failure))
            outcomes.append(results)
            start += count
        return outcomes

    cdef inline run_one(self, Frame frame, uint32_t index):
        if index & PULSE_CHECK_MASK == PULSE_CHECK_MASK:
            if coarse_microseconds() - self.pulsed > PULSE_MICROSECONDS:
                self.pulsed = coarse_microseconds()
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
                failure = self.as_apply_error(error, frame.header.first + index)
                first_failure = first_failure or failure
        return first_failure

    cdef as_apply_error(self, error, zxid_t zxid):
        if self.is_fatal(error):
            self.failed_at = zxid
            raise error
        if type(error) is Refused:
            return NotCommitted(*error.args)
        failure = ApplyError(f"entry {zxid:#x} committed, and applying it raised {error!r}")
        failure.__cause__ = error
        return failure
