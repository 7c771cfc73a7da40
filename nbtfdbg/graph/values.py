"""Python values as the arrays that tensors hold."""

from __future__ import annotations

from typing import Any

import numpy as np

from nbtfdbg.graph import dtypes
from nbtfdbg.graph.dtypes import DType
from nbtfdbg.graph.interrupts import keeping_settings
from nbtfdbg.graph.shapes import Dimension, TensorShape

_KIND_ORDER = {"b": 0, "i": 1, "u": 1, "f": 2, "V": 2, "c": 3}  # "V" is bfloat16
_NUMPY_WRAPS_INTEGERS = np.lib.NumpyVersion(np.__version__) < "2.0.0"


def require_in_range(value: object, numpy_type: np.dtype) -> None:
    """Call this before NumPy converts Python numbers. NumPy 1 makes 44 of 300, as a uint8."""
    if not _NUMPY_WRAPS_INTEGERS or numpy_type.kind not in "iu":
        return
    limits, pending = np.iinfo(numpy_type), [value]
    below, above = limits.min - 1, limits.max + 1
    for item in pending:
        if isinstance(item, list | tuple | range):
            pending += item
        elif isinstance(item, int | float) and (item <= below or item >= above):
            raise OverflowError(f"Python integer {int(item)} out of bounds for {numpy_type}")


def as_strings(value: Any) -> np.ndarray:
    """An object array of `bytes`, which is how string tensors are held."""

    def encode(item: Any) -> bytes:
        if not isinstance(item, str | bytes):
            raise TypeError(f"Expected strings, but got {item!r:.80}.")
        return item.encode() if isinstance(item, str) else bytes(item)

    items = np.asarray(value, dtype=object)
    return np.array([encode(item) for item in items.flat], dtype=object).reshape(items.shape)


@keeping_settings
def as_constant(value: Any, dtype: DType | None = None) -> np.ndarray:
    """A new array for a `Const`. Python floats become float32 and ints int32 where they fit.

    Python values convert only without loss of kind, so that 0.5 never silently becomes 0.
    """
    if isinstance(value, TensorShape):
        value = np.array([int(Dimension(size)) for size in value.as_list()], np.int32)
    if dtype is dtypes.string:
        return as_strings(value)
    is_numpy = isinstance(value, np.ndarray | np.generic)
    array = np.asarray(value)
    if array.dtype.kind in "SU" or (array.dtype == object and array.size):
        if isinstance(array.flat[0] if array.size else "", str | bytes):
            if dtype is not None:
                raise TypeError(f"Expected {dtype.name}, but got the text {value!r:.80}.")
            return as_strings(value)
        array, is_numpy = _numbers_from_objects(array), False
    if dtype is None:
        dtype = dtypes.as_dtype(array.dtype) if is_numpy else _default_type(array)
    elif array.size and not is_numpy and _loses_kind(array, dtype):
        raise TypeError(f"Expected {dtype.name}, but got {value!r:.80}.")
    with np.errstate(over="ignore", invalid="ignore"):
        return np.array(array, dtype=dtype.numpy, order="C")


def _numbers_from_objects(array: np.ndarray) -> np.ndarray:
    items = [item.value if isinstance(item, Dimension) else item for item in array.flat]
    if any(item is None for item in items):
        raise ValueError(
            "None cannot be part of a tensor. For a size that is only known when the graph runs, "
            "use -1 in a reshape, or tf.shape(x)."
        )
    numbers = np.array(items).reshape(array.shape)
    if numbers.dtype.kind not in _KIND_ORDER:
        raise TypeError(f"{array.tolist()!r:.80} cannot be made into a tensor.")
    return numbers


def _default_type(array: np.ndarray) -> DType:
    if array.dtype == np.float64:
        return dtypes.float32
    if array.dtype == np.int64 and np.array_equal(array, array.astype(np.int32)):
        return dtypes.int32
    return dtypes.as_dtype(array.dtype)


def _loses_kind(array: np.ndarray, dtype: DType) -> bool:
    return _KIND_ORDER[array.dtype.kind] > _KIND_ORDER.get(dtype.numpy.kind, -1)
