cimport cython


cdef class Pending:
    cdef object __weakref__
    cdef readonly object _loop
    cdef readonly object get_loop  # shared by all, since a task would bind a method at each `await`
    cdef public bint _asyncio_future_blocking
    cdef bint finished
    cdef object value
    cdef object failure  # a real future that holds the error or the cancellation, if any
    cdef bint yielded  # an `await` has just suspended, so the next callback is its task's
    cdef object wakeup, context  # of the task that awaits it, if that came first
    cdef list callbacks  # all others, as (callback, context)

    cdef Py_ssize_t count  # of a propose_many's entries, or SINGLE
    cdef double deadline

    @cython.final
    cdef void hide(self) noexcept

    @cython.final
    cdef void reveal(self) noexcept

    @cython.final
    cdef int resolve(self, value) except -1

    @cython.final
    cdef int reject(self, error) except -1

    @cython.final
    cdef int notify(self, success) except -1

    @cython.final
    cdef int call(self, callback, context, argument) except -1


@cython.final
cdef class FreshPending(Pending):
    pass


cdef class ReplyFields:
    cdef readonly str _state
    cdef readonly object _result, _exception
    cdef object callers
    cdef tuple watchers  # a lock, the waiters of `concurrent.futures.wait`, and the callbacks

    @cython.final
    cdef int settle(self, result, error) except -1

    cdef tuple watch(self)
    cdef wait(self, timeout)


cdef ReplyFields new_reply(callers)


cdef enum:
    SINGLE = -1
