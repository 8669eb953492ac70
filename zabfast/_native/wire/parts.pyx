"""Frames of clients' calls. Behind the entries, a table says whose they are.

A client sends frames of one part. The leader gathers those that arrive together into one frame,
which is ordinary data to everything that reads the log.
"""

cimport cython
from cpython.bytearray cimport PyByteArray_AS_STRING, PyByteArray_Resize
from libc.stdint cimport uint32_t, uint64_t
from libc.string cimport memcpy

from zabfast._native.wire.draft cimport Draft
from zabfast._native.wire.frame cimport (
    RAGGED, Frame, Header, Share, adopt, allocate, client_origin, share_count, shares_of,
)

from zabfast._native.wire import frame as kinds

cdef uint32_t DATA = kinds.DATA


@cython.final
@cython.no_gc
@cython.freelist(8)
cdef class Part:
    """Consecutive entries that a session numbered as one."""

    cdef readonly uint64_t session, sequence
    cdef readonly uint64_t confirmed  # the client has the results of its parts up to this one
    cdef readonly uint32_t count
    cdef readonly bint bulk  # the entries are one call, which wants no result but a failure


def parts_of(Frame frame not None):
    cdef Share* shares = shares_of(frame.header)
    cdef size_t index
    cdef Part part
    parts = []
    for index in range(share_count(frame.header)):
        part = Part.__new__(Part)
        part.session, part.sequence = shares[index].session, shares[index].sequence
        part.confirmed, part.count = shares[index].confirmed, shares[index].count
        part.bulk = shares[index].bulk
        parts.append(part)
    return parts


def enclose(Frame frame not None, uint64_t confirmed, bint bulk):
    """A frame of one part, from a frame that was sealed as a member's would be."""
    cdef Header* header = frame.header
    cdef Share share = Share(header.session, header.sequence, confirmed, header.count, bulk)
    cdef size_t size = <char*>shares_of(header) - <char*>header
    cdef bytearray buffer = allocate(size + sizeof(Share))
    memcpy(PyByteArray_AS_STRING(buffer), header, size)
    memcpy(PyByteArray_AS_STRING(buffer) + size, &share, sizeof(Share))
    return finish(buffer)


def gather(list frames not None):
    """One frame with the entries and the parts of all these."""
    cdef Draft draft = Draft()
    cdef Frame frame
    cdef uint32_t index, start, end
    cdef size_t size, table = 0
    for frame in frames:
        table += share_count(frame.header) * sizeof(Share)
        if frame.header.stride != RAGGED:
            draft.add(frame.payload(), frame.header.stride, frame.header.count)
            continue
        start = 0
        for index in range(frame.header.count):
            end = frame.ends()[index]
            draft.add(frame.payload() + start, end - start, 1)
            start = end
    cdef bytearray buffer = (<Frame>draft.seal(DATA, client_origin(), 0, 0)).buffer
    cdef size_t at = len(buffer)
    PyByteArray_Resize(buffer, at + table)
    for frame in frames:
        size = share_count(frame.header) * sizeof(Share)
        memcpy(PyByteArray_AS_STRING(buffer) + at, shares_of(frame.header), size)
        at += size
    return finish(buffer)


cdef Frame finish(bytearray buffer):
    cdef Frame frame = adopt(buffer)
    frame.header.envelope.size, frame.header.envelope.kind = len(buffer), DATA
    frame.header.origin, frame.header.session, frame.header.sequence = client_origin(), 0, 0
    frame.seal()
    return frame
