"""The future of one call, in the duck-typed form that `asyncio.isfuture` accepts.

An `asyncio.Future` schedules a handle on the loop for each waiter, which costs more than all the
rest of a write. These are settled in silence, and then a whole frame's are notified by one handle.
"""

cimport cython
from cpython.object cimport PyObject

import asyncio
from contextvars import copy_context


cdef extern from "Python.h":
    int PyContext_Enter(object context) except -1
    int PyContext_Exit(object context) except -1
    bint PyCFunction_Check(object function)
    PyObject* Py_NewRef(object value)
    void PyErr_SetObject(object type, object value)
    ctypedef struct PyTypeObject:
        void* tp_iternext


@cython.final
cdef class Pending:
    def __init__(self):
        raise TypeError("only a node makes these")

    def __repr__(self):
        state = self.failure or (f"result={self.value!r}" if self.settled else "waiting")
        return f"<Pending {state}>"

    def __await__(self):
        return self

    def get_loop(self):
        return self._loop

    def done(self):
        return self.settled

    def cancelled(self):
        return self.failure is not None and self.failure.cancelled()

    def result(self):
        if not self.settled:
            raise asyncio.InvalidStateError("the call has not finished")
        return self.value if self.failure is None else self.failure.result()

    def exception(self):
        if not self.settled:
            raise asyncio.InvalidStateError("the call has not finished")
        return None if self.failure is None else self.failure.exception()

    def cancel(self, msg=None):
        """Stop waiting. The write itself goes on."""
        if self.settled:
            return False
        self.settled, self.failure = True, self._loop.create_future()
        self.failure.cancel(msg)
        self._loop.call_soon(self._notify)
        return True

    def add_done_callback(self, callback, /, *, context=None):
        cdef bint from_task = self.yielded and PyCFunction_Check(callback)
        self.yielded = False
        if context is None:
            context = copy_context()
        if self.settled:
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

    cdef int resolve(self, value) except -1:
        if not self.settled:
            self.settled, self.value = True, value
        return 0

    cdef int reject(self, error) except -1:
        if not self.settled:
            self.settled, self.failure = True, self._loop.create_future()
            self.failure.set_exception(error)
        return 0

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


cdef PyObject* advance(Pending call) except? NULL:
    """One step of `await call`. NULL ends it, with the result in a StopIteration if not None."""
    if not call.settled:
        call._asyncio_future_blocking = call.yielded = True
        return Py_NewRef(call)
    if call.failure is not None:
        call.failure.result()
    if call.value is not None:
        PyErr_SetObject(StopIteration, StopIteration(call.value))
    return NULL


# As `__next__` it would have to raise each result, and pay for a traceback entry every time.
(<PyTypeObject*>Pending).tp_iternext = <void*>advance
