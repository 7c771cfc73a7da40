"""Appending to whichever kind of list a graph program has."""

from __future__ import annotations

from typing import Any

import numpy as np

from nbtfdbg import tf
from nbtfdbg.graph.operation import Tensor
from nbtfdbg.ops.builder.build import apply, convert
from nbtfdbg.ops.control.tensor_lists import ANY_SHAPE, NO_LIMIT, length


def dynamic_list_append(target: Any, element: Any) -> Any:
    """The list with `element` at its end. Use the result: a graph's lists do not change."""
    if isinstance(target, tf.TensorArray):
        return target.write(target.size(), element)
    if isinstance(target, Tensor):
        if target.dtype is not tf.variant:
            raise TypeError(f"{target!r} is not a tensor list. To join tensors, use tf.concat.")
        return apply("TensorListPushBack", target, element)
    target.append(element)
    return target


class TensorList:
    """Holds a tensor list's handle in `list_`, and replaces it at each change."""

    def __init__(self, shape: Any, dtype: Any) -> None:
        self.shape = shape
        self.dtype = tf.as_dtype(dtype)
        self.clear()

    def clear(self) -> None:
        shape = _element_shape(self.shape)
        self.list_ = apply("EmptyTensorList", shape, NO_LIMIT, element_dtype=self.dtype)

    def append(self, value: Any) -> None:
        self.list_ = dynamic_list_append(self.list_, convert(value, self.dtype))

    def pop(self) -> Tensor:
        self.list_, last = apply(
            "TensorListPopBack", self.list_, ANY_SHAPE, element_dtype=self.dtype
        )
        return last

    def count(self) -> Tensor:
        return length(self.list_)

    def __getitem__(self, key: Any) -> Tensor:
        return apply("TensorListGetItem", self.list_, key, ANY_SHAPE, element_dtype=self.dtype)

    def __setitem__(self, key: Any, value: Any) -> None:
        self.list_ = apply("TensorListSetItem", self.list_, key, convert(value, self.dtype))

    # Python would otherwise iterate by indexing, and add ops for ever.
    __iter__ = None


def _element_shape(shape: Any) -> Any:
    if isinstance(shape, Tensor):
        return shape
    sizes = tf.TensorShape(shape).sizes
    if sizes is None:
        return ANY_SHAPE
    return np.array([ANY_SHAPE if size is None else size for size in sizes], np.int32)
