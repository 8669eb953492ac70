"""Results: copies that later commands cannot change, here or in another process."""

from zabfast._replicated.writer cimport is_atom

from copy import deepcopy

from zabfast._replicated import reader, writer
from zabfast._replicated.faults import TooDeep, Unavailable, Unfit


cdef enum:
    SHALLOW = 12  # a deeper value may have cycles

cdef object UNUSUAL = object()


def encode_value(value, classes):
    """Raises `Unfit` for a value that holds a class other than `classes` and the built-in ones."""
    output = writer.exact(classes)
    output.write(value)
    return output.take()


def decode_value(bytes data, classes):
    return reader.exact(data, classes).read()


def are_all_none(list results not None):
    for result in results:
        if result is not None:
            return False
    return True


cpdef detach(value, classes):
    """A copy of `value` that shares nothing mutable with it."""
    copy = quick_copy(value, SHALLOW)
    if copy is not UNUSUAL:
        return copy
    try:
        return decode_value(encode_value(value, classes), classes)
    except TooDeep as error:
        raise error.under("the result")
    except (Unavailable, Unfit):
        pass
    try:
        return deepcopy(value)  # a class that no annotation names is fine within one process
    except (TypeError, RecursionError) as error:
        raise TypeError(
            f"a {type(value).__name__} cannot be copied out of the state: return plain data"
        ) from error


cdef quick_copy(value, int depth):
    """For the commonest results, and UNUSUAL for the rest."""
    if is_atom(value):
        return value
    cls = type(value)
    if depth == 0:
        return UNUSUAL
    if cls is list or cls is tuple:
        items = []
        for item in value:
            if (item := quick_copy(item, depth - 1)) is UNUSUAL:
                return UNUSUAL
            items.append(item)
        return items if cls is list else tuple(items)
    if cls is dict:
        pairs = {}
        for key, item in (<dict>value).items():
            if not is_atom(key) or (item := quick_copy(item, depth - 1)) is UNUSUAL:
                return UNUSUAL
            pairs[key] = item
        return pairs
    if cls.__base__ is object and hasattr(cls, "__dataclass_fields__"):
        attributes = quick_copy(getattr(value, "__dict__", UNUSUAL), depth - 1)
        if attributes is not UNUSUAL and not hasattr(cls, "__slots__"):
            copy = object.__new__(cls)
            copy.__dict__.update(attributes)
            return copy
    return UNUSUAL
