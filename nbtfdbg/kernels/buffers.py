"""Memory for kernels: aligned arrays and their addresses."""

import ctypes
import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

CACHE_LINE = 64

_read_pointer = ctypes.c_size_t.from_address
_DATA_FIELD = object.__basicsize__


def data_address(array: np.ndarray) -> int:
    """The address of the first element.

    This reads the field that NumPy's `PyArray_DATA` reads; `array.ctypes.data` is ten times slower.
    """
    return _read_pointer(id(array) + _DATA_FIELD).value


def aligned_empty(shape: Sequence[int], dtype: DTypeLike) -> np.ndarray:
    """An uninitialised C-contiguous array that starts on a cache line."""
    dtype = np.dtype(dtype)
    if dtype.hasobject:
        return np.empty(shape, dtype)
    memory = np.empty(math.prod(shape) * dtype.itemsize + CACHE_LINE, np.uint8)
    return np.ndarray(shape, dtype, memory, -data_address(memory) % CACHE_LINE)
