"""NumPy's arrays and scalars, as simpler values."""

from pickle import PickleBuffer  # only a wrapper, which spares the bytes a copy
from typing import Any

import numpy as np
from numpy.lib.format import descr_to_dtype, dtype_to_descr
from numpy.typing import NDArray

Array = np.ndarray
SCALARS = {np.dtype(code).type for code in np.typecodes["All"]} - {np.object_, np.void}


def split(array: NDArray[Any]) -> tuple[object, ...]:
    """A view is stored as a view, so that it goes on sharing its base's memory."""
    base = array.base
    if type(base) is not Array or not base.flags.forc:
        return split_whole(array), array.flags.writeable
    offset = array.ctypes.data - base.ctypes.data if array.size else 0
    return (_describe(array), array.shape, base, offset, array.strides), array.flags.writeable


def join(parts: Any) -> NDArray[Any]:
    layout, writeable = parts
    if len(layout) == 5:
        description, shape, base, offset, strides = layout
        array = Array(shape, _dtype(description), base, offset, strides)
    else:
        array = join_whole(layout)
    array.flags.writeable = writeable and array.flags.writeable
    return array


def split_whole(array: NDArray[Any]) -> tuple[object, ...]:
    description = _describe(array)
    order: Any = "F" if array.flags.fnc else "C"
    return description, array.shape, order, PickleBuffer(array.ravel(order).view(np.uint8).data)


def join_whole(parts: Any) -> NDArray[Any]:
    description, shape, order, data = parts
    return np.frombuffer(data, _dtype(description)).reshape(shape, order=order).copy(order)


def split_scalar(scalar: np.generic) -> tuple[object, ...]:
    return split_whole(np.asarray(scalar))


def join_scalar(parts: Any) -> object:
    return join_whole(parts)[()]


def _describe(array: NDArray[Any]) -> object:
    if array.dtype.hasobject:
        raise TypeError("it holds Python objects")
    return dtype_to_descr(array.dtype)


def _dtype(description: Any) -> np.dtype[Any]:
    dtype = descr_to_dtype(description)
    if dtype.hasobject or not dtype.itemsize:
        raise TypeError(f"an array of {dtype} is not stored")
    return dtype
