"""Packets through TLS, with no Python call for each record of 16 KiB.

OpenSSL does all of the protocol. Its functions are those that pyOpenSSL calls, found by address, so
the build needs no OpenSSL. They run with the GIL held: a record takes about a microsecond, and
getting the GIL back from a busy thread takes milliseconds.
"""

cimport cython
from cpython.bytearray cimport PyByteArray_AS_STRING, PyByteArray_Resize
from cpython.bytes cimport PyBytes_FromStringAndSize
from cpython.memoryview cimport PyMemoryView_GET_BUFFER
from cpython.object cimport PyObject
from libc.stdint cimport uintptr_t

from zabfast._native.wire.frame cimport allocate

import threading

from cryptography.hazmat.bindings._rust import _openssl


cdef extern from "Python.h":
    Py_ssize_t Py_REFCNT(PyObject*)


cdef enum:
    RECORD_BYTES = 1 << 14
    RECORD_OVERHEAD = 22
    LANDING_BYTES = 1 << 18
    PIECE_BYTES = 1 << 20  # sent at once. Smaller ones wake the other end more often

ctypedef int (*Transfer)(void* handle, const char* data, int size) noexcept
ctypedef int (*GetError)(void* ssl, int result) noexcept
ctypedef long (*GetData)(void* bio, char** data) noexcept
ctypedef void* (*NewBio)(const char* data, int size) noexcept
ctypedef long (*SetEof)(void* bio, int result) noexcept
ctypedef void (*SetBio)(void* ssl, void* incoming, void* outgoing) noexcept
ctypedef void (*Clear)() noexcept


cdef void* address(pointer) except NULL:
    return <void*><uintptr_t>int(_openssl.ffi.cast("uintptr_t", pointer))


cdef void* function(str name) except NULL:
    return address(_openssl.ffi.addressof(_openssl.lib, name))


cdef Transfer SSL_read = <Transfer>function("SSL_read")
cdef Transfer SSL_write = <Transfer>function("SSL_write")
cdef Transfer BIO_read = <Transfer>function("BIO_read")
cdef NewBio BIO_new_mem_buf = <NewBio>function("BIO_new_mem_buf")
cdef SetEof BIO_set_mem_eof_return = <SetEof>function("BIO_set_mem_eof_return")
cdef SetBio SSL_set_bio = <SetBio>function("SSL_set_bio")
cdef GetData BIO_get_mem_data = <GetData>function("BIO_get_mem_data")
cdef GetError SSL_get_error = <GetError>function("SSL_get_error")
cdef Clear ERR_clear_error = <Clear>function("ERR_clear_error")
cdef int SSL_ERROR_WANT_READ = _openssl.lib.SSL_ERROR_WANT_READ


@cython.final
@cython.internal
cdef class Buffers:
    """A thread's channels share these, so they stay in the CPU's cache.

    One that is still held, by a channel with bytes unread or a transport with bytes unsent, is left
    to its holder and replaced. So a small amount never goes in one that it would keep alive.
    """

    cdef object landing  # a view, where encrypted bytes arrive
    cdef bytearray spare

    def __cinit__(self):
        self.landing, self.spare = memoryview(allocate(LANDING_BYTES)), bytearray()

    cdef object free_landing(self):
        if Py_REFCNT(<PyObject*>PyMemoryView_GET_BUFFER(self.landing).obj) > 1:
            self.landing = memoryview(allocate(LANDING_BYTES))
        return self.landing

    cdef bytearray lend(self, Py_ssize_t size):
        if size < RECORD_BYTES:
            return allocate(size)
        if Py_REFCNT(<PyObject*>self.spare) > 1 or not size <= len(self.spare) <= 2 * size:
            self.spare = allocate(size)
        return self.spare


cdef object per_thread = threading.local()


cdef Buffers buffers():
    try:
        return per_thread.buffers
    except AttributeError:
        per_thread.buffers = Buffers()
        return per_thread.buffers


@cython.final
cdef class Records:
    """Stands in for an `Inbox` and for `send`. `connection` is pyOpenSSL's, with no socket.

    `explain` is given what a failed call of OpenSSL returned, and makes the error to raise.
    """

    cdef object connection  # owns the three below
    cdef void* ssl
    cdef void* incoming
    cdef void* outgoing
    cdef object arrived  # owns the bytes that `incoming` has yet to give
    cdef object inbox, send, explain
    cdef bint has_more  # OpenSSL may hold bytes that the inbox has not had
    cdef public object failure

    def __cinit__(self, connection, inbox, send, explain):
        self.connection, self.inbox, self.send, self.explain = connection, inbox, send, explain
        self.ssl = address(connection._ssl)
        self.incoming, self.outgoing = address(connection._into_ssl), address(connection._from_ssl)
        connection._into_ssl = None  # `filled` will free it

    def write(self, packet):
        """Does nothing after a failure, which `take` reports."""
        cdef const char* data = packet
        cdef Py_ssize_t size = len(packet), done = 0
        while done < size and self.failure is None:
            self.encrypt(data + done, min(size - done, PIECE_BYTES))
            done += PIECE_BYTES

    def flush(self):
        """Send what OpenSSL has written of its own accord."""
        cdef bytearray wire = bytearray()
        if self.collect(wire, 0):
            self.send(wire)

    def space(self):
        return buffers().free_landing()

    def filled(self, int count):
        """OpenSSL reads a large amount where it has landed."""
        if not 0 <= count <= LANDING_BYTES:
            raise ValueError("more bytes than there was space")
        arrived = buffers().landing.obj
        cdef char* unread
        cdef long left = BIO_get_mem_data(self.incoming, &unread)
        if left or count < LANDING_BYTES // 4:
            arrived = unread[:left] + PyBytes_FromStringAndSize(arrived, count)
            count = len(arrived)
        cdef void* incoming = BIO_new_mem_buf(arrived, count)
        if incoming == NULL:
            raise MemoryError
        BIO_set_mem_eof_return(incoming, -1)  # its end is not the connection's
        SSL_set_bio(self.ssl, incoming, self.outgoing)
        self.incoming, self.arrived, self.has_more = incoming, arrived, True

    def take(self):
        """What came before a failure is given first: it may say why the other end left."""
        while (packet := self.inbox.take()) is None:
            if self.failure is not None:
                raise self.failure
            if not self.has_more:
                break
            self.inbox.filled(self.decrypt(self.inbox.space()))
        return packet

    cdef int encrypt(self, const char* data, Py_ssize_t size) except -1:
        cdef Py_ssize_t room = size + (size // RECORD_BYTES + 1) * RECORD_OVERHEAD
        cdef bytearray wire = buffers().lend(room)
        cdef Py_ssize_t done = 0, used = 0
        cdef int count
        # A record at a time, so that OpenSSL's own buffers stay small.
        while done < size:
            count = SSL_write(self.ssl, data + done, min(size - done, RECORD_BYTES))
            if count <= 0:
                self.failure = self.explain(count)
                return 0
            done += count
            used += self.collect(wire, used)
        self.send(memoryview(wire)[:used])
        return 0

    cdef Py_ssize_t decrypt(self, space) except -1:
        cdef char* data = <char*>PyMemoryView_GET_BUFFER(space).buf
        cdef Py_ssize_t size = len(space), used = 0
        cdef int count
        ERR_clear_error()  # as SSL_get_error asks, or another's error could pass for ours
        while used < size:
            count = SSL_read(self.ssl, data + used, min(size - used, RECORD_BYTES))
            if count <= 0:
                self.has_more = False
                if SSL_get_error(self.ssl, count) != SSL_ERROR_WANT_READ:
                    self.failure = self.explain(count)
                break
            used += count
        if not BIO_get_mem_data(self.incoming, &data):
            self.arrived = None
        return used

    cdef int collect(self, bytearray wire, Py_ssize_t offset) except -1:
        cdef char* data
        cdef int count = BIO_get_mem_data(self.outgoing, &data)
        if offset + count > len(wire):
            PyByteArray_Resize(wire, offset + count)
        if count and BIO_read(self.outgoing, PyByteArray_AS_STRING(wire) + offset, count) != count:
            raise MemoryError
        return count
