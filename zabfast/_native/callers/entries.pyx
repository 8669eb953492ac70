"""What may be an entry: a buffer whose bytes are the whole of its value."""

import re
import sys

cdef object field_name = re.compile(":[^:]*:")


def as_bytes(data):
    """`data` itself if it is `bytes`, and otherwise a copy."""
    if type(data) is bytes:
        return data
    view = memoryview(data)
    if type(data) is not bytearray:
        check(view.obj, "O" in view.format and "O" in field_name.sub("", view.format))
    return view.tobytes()


def as_entries(entries):
    """A list of `bytes`, or a plain NumPy array whose rows are the entries and are not copied."""
    if isinstance(entries, (bytes, bytearray, memoryview, str)):
        raise TypeError("propose_many takes a sequence of entries; for one entry, use propose")
    if not hasattr(entries, "__array_interface__"):
        return [each if type(each) is bytes else as_bytes(each) for each in entries]
    import numpy  # here, so that programs without arrays do not pay for it

    rows = numpy.asarray(entries)
    check(entries, rows.dtype.hasobject)
    return rows


cdef check(array, bint has_objects):
    if has_objects:
        raise TypeError("an array of Python objects holds only their addresses: encode them first")
    masked = sys.modules.get("numpy.ma")  # until that is imported, there are no masked arrays
    if isinstance(array, getattr(masked, "MaskedArray", ())):
        raise TypeError("a masked array would lose its mask: pass array.filled(value) instead")
