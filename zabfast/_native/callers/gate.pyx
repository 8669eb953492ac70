"""Where calls enter a node, to be dealt with together at the end of the loop's turn."""

from cpython.pythread cimport PyThread_get_thread_ident

from zabfast._native.callers.pending cimport SINGLE

from zabfast.errors import Stopped


cdef class Gate:
    """Calls add to `held`, and are refused from `limit` on. The subclass takes from it again."""

    def __init__(self, loop, size_t limit, double timeout):
        self.calls = Calls(loop)
        self.loop, self.limit, self.timeout = loop, limit, timeout
        self.thread = <size_t>PyThread_get_thread_ident()

    def wait(self, timeout=None):
        """Make a call that carries no entry, and adds 1 to `held`."""
        future = self.calls.enrol(SINGLE, self.vet(timeout))
        self.held += 1
        self.flush_soon()
        return future

    def shut(self, str reason not None):
        """Refuse every call from now on."""
        self.shut_because, self.limit = reason, 0

    def flush(self):
        """Runs once after each loop turn in which calls were made, and clears `flush_due`."""
        raise NotImplementedError

    def overflow(self):
        """The error for a call made while `held >= limit`."""
        raise NotImplementedError

    cpdef Calls take_calls(self):
        taken, self.calls = self.calls, Calls(self.loop)
        return taken

    cdef double vet(self, timeout) except -1:
        """Refuse a call, or give its timeout in seconds."""
        if self.held >= self.limit:
            raise self.overflow() if self.shut_because is None else Stopped(self.shut_because)
        if <size_t>PyThread_get_thread_ident() != self.thread:
            raise RuntimeError("a Node belongs to its loop's thread; threads use BlockingNode")
        cdef double seconds = self.timeout if timeout is None else <double>timeout
        if not seconds >= 0:
            raise ValueError(f"timeout must be a number of seconds, not {timeout}")
        return seconds

    cdef int flush_soon(self) except -1:
        if not self.flush_due:
            self.flush_due = True
            self.loop.call_soon(self.flush)
        return 0
