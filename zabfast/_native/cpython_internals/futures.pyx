"""The two kinds of future, and a gauge of the GIL.

The standard futures cost more than all the rest of a write. These stand in for them, with the
private fields that `asyncio` and `concurrent.futures` look for, and two overwritten type slots.
"""

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from cpython.object cimport PyObject
from libc.math cimport INFINITY
from libc.stdint cimport uint64_t
from posix.time cimport nanosleep, timespec

from zabfast._native.platform cimport microseconds

import asyncio
import threading
from _thread import RLock
from concurrent.futures import Future
from contextvars import copy_context

from zabfast._log import log


cdef extern from "Python.h":
    int PyContext_Enter(object context) except -1
    int PyContext_Exit(object context) except -1
    bint PyCFunction_Check(object function)
    void PyObject_GC_Track(object value)
    void PyObject_GC_UnTrack(object value)
    bint PyObject_GC_IsTracked(object value)
    PyObject* Py_NewRef(object value)
    void PyErr_SetObject(object type, object value)
    object PyObject_SelfIter(object value)
    void Py_SET_TYPE(object value, void* type)
    ctypedef struct PyAsyncMethods:
        void* am_await
    ctypedef struct PyTypeObject:
        PyAsyncMethods* tp_as_async
        void* tp_iternext

cdef double WAIT_SLICE = 0.5  # seconds


@cython.freelist(16384)  # a burst of calls then looks like no growth to the garbage collector
@cython.binding(False)
cdef class Pending:
    """For `asyncio`. Finishing one wakes nobody, so that one callback can `notify` a frame's."""

    def __init__(self):
        raise TypeError("only a node makes these")

    def __repr__(self):
        state = self.failure or (f"result={self.value!r}" if self.finished else "waiting")
        return f"<Pending {state}>"

    def __await__(self):
        """For code that drives it by hand. `await` itself goes through the slots set below."""
        if not self.finished:
            self._asyncio_future_blocking = True
            yield self
        return self.result()

    def __iter__(self):
        return self.__await__()

    def send(self, value):
        return next(self)

    def throw(self, error, *rest):
        self.cancel()
        raise error

    def set_result(self, result):
        raise RuntimeError("only the node can finish a call")

    def set_exception(self, exception):
        raise RuntimeError("only the node can finish a call")

    def done(self):
        return self.finished

    def cancelled(self):
        return self.failure is not None and self.failure.cancelled()

    def result(self):
        if not self.finished:
            raise asyncio.InvalidStateError("the call has not finished")
        return self.value if self.failure is None else self.failure.result()

    def exception(self):
        if not self.finished:
            raise asyncio.InvalidStateError("the call has not finished")
        return None if self.failure is None else self.failure.exception()

    def cancel(self, msg=None):
        """Stop waiting. The write itself goes on."""
        if self.finished:
            return False
        self.finished, self.failure = True, self._loop.create_future()
        self.failure.cancel(msg)
        self.reveal()
        self._loop.call_soon(self._notify)
        return True

    def add_done_callback(self, callback, /, *, context=None):
        cdef bint from_task = self.yielded and PyCFunction_Check(callback)
        self.yielded = False
        if context is None:
            context = copy_context()
        if self.finished:
            self._loop.call_soon(callback, self, context=context)
        elif from_task and self.wakeup is None and self.callbacks is None:
            self.wakeup, self.context = callback, context
        elif self.callbacks is None:
            self.callbacks = [(callback, context)]
        else:
            self.callbacks.append((callback, context))

    def remove_done_callback(self, callback, /):
        cdef list before = self.callbacks or []
        self.callbacks = [each for each in before if each[0] != callback]
        return len(before) - len(self.callbacks)

    # `asyncio.gather` asks a cancelled future for these two.

    def _make_cancelled_error(self):
        return self.failure._make_cancelled_error()

    @property
    def _cancel_message(self):
        return None if self.failure is None else self.failure._cancel_message

    def _notify(self):
        self.notify(self)

    @cython.final
    cdef void hide(self) noexcept:
        """From the garbage collector, while a node holds it and it cannot be garbage.

        Calls in flight would outlive young collections, and so set off full ones again and again.
        """
        PyObject_GC_UnTrack(self)

    @cython.final
    cdef void reveal(self) noexcept:
        if not PyObject_GC_IsTracked(self):
            PyObject_GC_Track(self)

    @cython.final
    cdef int resolve(self, value) except -1:
        if not self.finished:
            self.finished, self.value = True, value
        return 0

    @cython.final
    cdef int reject(self, error) except -1:
        if not self.finished:
            self.finished, self.failure = True, self._loop.create_future()
            self.failure.set_exception(error)
            self.reveal()
        return 0

    @cython.final
    cdef int notify(self, success) except -1:
        """Run the callbacks, once each.

        A task looks at its future only to see whether it failed, and is much quicker about it
        with a real one. So it is shown `success`, and gets the result from `advance`.
        """
        if self.wakeup is not None:
            wakeup, self.wakeup = self.wakeup, None
            self.call(wakeup, self.context, success if self.failure is None else self)
        while self.callbacks:
            callback, context = self.callbacks.pop(0)
            self.call(callback, context, self)
        return 0

    @cython.final
    cdef int call(self, callback, context, argument) except -1:
        PyContext_Enter(context)
        try:
            callback(argument)
        except (SystemExit, KeyboardInterrupt):
            raise
        except BaseException as error:
            message = f"Exception in callback {callback!r}"
            self._loop.call_exception_handler({"message": message, "exception": error})
        finally:
            PyContext_Exit(context)
        return 0


@cython.final
cdef class FreshPending(Pending):
    """With `close` it is a coroutine too, which `create_task` and a `TaskGroup` insist on.

    But `asyncio.wait` refuses a coroutine. It first puts its futures in a set, so that is the
    moment at which one becomes a plain `Pending`.
    """

    def close(self):
        pass

    def __hash__(self):
        Py_SET_TYPE(self, <void*>Pending)
        return hash(self)


cdef PyObject* advance(Pending call) except? NULL:
    """One step of `await call`. NULL ends it, with the result in a StopIteration if not None."""
    if not call.finished:
        call._asyncio_future_blocking = call.yielded = True
        return Py_NewRef(call)
    if call.failure is not None:
        call.failure.result()
    if call.value is not None:
        PyErr_SetObject(StopIteration, StopIteration(call.value))
    return NULL


# A generator for each `await` would cost an allocation. So a call is its own iterator, and with
# a slot in place of `__next__`, which would pay for a traceback entry to raise each result.
for cls in Pending, FreshPending:
    (<PyTypeObject*>cls).tp_as_async.am_await = <void*>PyObject_SelfIter
    (<PyTypeObject*>cls).tp_iternext = <void*>advance
del cls


@cython.binding(False)
cdef class ReplyFields:
    """What `concurrent.futures.Future.__init__` would make, but only once something asks for it."""

    def __init__(self, callers):
        self._state, self.callers = "RUNNING", callers

    _condition = property(lambda self: (<ReplyFields>self).watch()[0])
    _waiters = property(lambda self: (<ReplyFields>self).watch()[1])
    _done_callbacks = property(lambda self: (<ReplyFields>self).watch()[2])

    def result(self, timeout=None):
        if self._state != "FINISHED":
            self.wait(timeout)
        if self._exception is not None:
            raise self._exception
        return self._result

    def exception(self, timeout=None):
        if self._state != "FINISHED":
            self.wait(timeout)
        return self._exception

    def finish(self, result, error=None):
        self.settle(result, error)

    @cython.final
    cdef int settle(self, result, error) except -1:
        self._result, self._exception = result, error
        if self.watchers is None:  # compiled code keeps the GIL, so none can come before the store
            self._state = "FINISHED"
        else:
            self.callers.wake(self._tell_watchers)
        return 0

    def _tell_watchers(self):
        error = self._exception
        lock, waiters, callbacks = self.watchers
        with lock:
            self._state = "FINISHED"
            for waiter in waiters:
                waiter.add_result(self) if error is None else waiter.add_exception(self)
        for callback in callbacks:
            try:
                callback(self)
            except Exception:
                log.exception("a future's callback raised")

    cdef tuple watch(self):
        if self.watchers is None:
            made = RLock(), [], []  # which may run the garbage collector, and so another thread
            self.watchers = self.watchers or made
        return self.watchers

    cdef wait(self, timeout):
        self.callers.check()
        finished = threading.Lock()
        finished.acquire()
        self.add_done_callback(wake := lambda _: finished.release())
        cdef double left = INFINITY if timeout is None else timeout
        # In slices, because a signal that comes just before a wait does not interrupt it.
        while not finished.acquire(timeout=min(max(left, 0), WAIT_SLICE)):
            PyErr_CheckSignals()
            left -= WAIT_SLICE
            with self._condition:
                if not left > 0 and self._state != "FINISHED":
                    self._done_callbacks.remove(wake)  # or polling would pile them up
                    raise TimeoutError


class Reply(ReplyFields, Future):
    """For threads. It cannot be cancelled, and `callers` checks and wakes those who wait."""


cdef object REPLY = Reply


cdef ReplyFields new_reply(callers):
    """`Reply(callers)`, at a third of the cost."""
    cdef ReplyFields reply = <ReplyFields>ReplyFields.__new__(REPLY)
    reply._state, reply.callers = "RUNNING", callers
    return reply


def time_to_regain_gil():
    """Lets go of the GIL just long enough for a waiting thread to take it. Gives seconds."""
    cdef timespec moment = timespec(0, 50_000)
    cdef uint64_t asked
    with nogil:
        nanosleep(&moment, NULL)
        asked = microseconds()
    return (microseconds() - asked) / 1e6
