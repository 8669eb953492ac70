"""The rules for a znode's path."""

from libc.stdint cimport uint8_t, uint32_t
from libc.string cimport memchr

from zabfast.zookeeper.wire.jute cimport Reader, Span, read_byte, reader


cdef inline Py_ssize_t last_slash(Span path) noexcept:
    cdef Py_ssize_t index = path.size - 1
    while index >= 0 and path.start[index] != c"/":
        index -= 1
    return index


cdef inline Span parent_of(Span path) noexcept:
    """For a path that holds a slash."""
    return Span(path.start, max(last_slash(path), 1))


cdef inline bint has_nul(Span path) noexcept:
    return path.size > 0 and memchr(path.start, 0, path.size) != NULL


cdef inline bint names_a_parent(Span path) noexcept:
    """The only check that a create or a delete passes before its parent is looked up."""
    return last_slash(path) >= 0 and not has_nul(path)


cdef inline bint _is_allowed_sequence(uint8_t lead, Reader* source) noexcept:
    """Read the rest of a character that is not ASCII. It must be in its shortest form."""
    cdef bint wide = lead >= 0xE0
    cdef uint32_t point = lead & 0x1F
    cdef uint8_t byte
    if not 0xC0 <= lead < 0xF0:
        return False
    for _ in range(1 + wide):
        byte = read_byte(source)
        if byte & 0xC0 != 0x80:
            return False
        point = point << 6 | byte & 0x3F
    if wide:
        return 0x800 <= point < 0xD800 or 0xF900 <= point < 0xFFF0
    return point >= 0xA0


cdef inline bint is_valid(Span path) noexcept:
    cdef Reader source = reader(path)
    cdef Py_ssize_t length = 0, dots = 0  # of the current name: "", "." and ".." are refused
    cdef uint8_t byte
    if read_byte(&source) != c"/":
        return False
    while source.left:
        byte = read_byte(&source)
        if byte == c"/":
            if length == dots <= 2:
                return False
            length = dots = 0
            continue
        if byte < 0x20 or byte >= 0x7F and not _is_allowed_sequence(byte, &source):
            return False
        length += 1
        dots += byte == c"."
    return path.size == 1 or not length == dots <= 2
