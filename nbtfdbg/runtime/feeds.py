"""A user's `feed_dict` as arrays of the dtypes and shapes that the graph expects."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from nbtfdbg.graph import dtypes, shapes
from nbtfdbg.graph.fixes import Fix
from nbtfdbg.graph.graph import Graph
from nbtfdbg.graph.interrupts import keeping_settings
from nbtfdbg.graph.operation import Operand, Tensor
from nbtfdbg.graph.values import as_strings, require_in_range
from nbtfdbg.ops.builder.sparse_tensors import SparseTensor


class FeedError(ValueError):
    """A fed value does not fit its tensor."""

    def __init__(self, tensor: Tensor, problem: str, fix: Fix) -> None:
        super().__init__(f"Cannot feed {tensor.name}: {problem}.")
        self.op = tensor.op
        self.fix = fix


def prepare_feeds(graph: Graph, feed_dict: Mapping[Any, Any] | None) -> dict[Tensor, np.ndarray]:
    if feed_dict is not None and not isinstance(feed_dict, Mapping):
        raise TypeError(f"feed_dict must be a dict, not a {type(feed_dict).__name__}.")
    feeds = {}
    pending = list(feed_dict.items()) if feed_dict else []
    for key, value in pending:
        if type(key) is Tensor and key.op.graph is graph:
            feeds[key] = _as_fed(key, value)
            continue
        if isinstance(key, SparseTensor):
            if not isinstance(value, tuple | list):
                raise TypeError(f"Feed {key!r} a tf.SparseTensorValue, not {value!r:.60}.")
            key = key.parts
        if isinstance(key, tuple):  # such as the parts of a recurrent state
            if len(key) != len(value):
                raise ValueError(f"{len(value)} values were fed for {len(key)} tensors: {key}.")
            pending += zip(key, value)
            continue
        try:
            tensor = graph.as_graph_element(key, allow_operation=False)
        except (KeyError, TypeError, ValueError) as error:
            raise TypeError(f"A key of feed_dict is not a tensor here. {error.args[0]}") from None
        feeds[tensor] = _as_fed(tensor, value)
    return feeds


def _as_fed(tensor: Tensor, value: Any) -> np.ndarray:
    if isinstance(value, Operand):
        raise TypeError(
            f"The value fed for {tensor.name} is {value!r}, which is part of a graph. "
            "Feed data: an array, a number or a list."
        )
    dtype = tensor.dtype.base_dtype
    if isinstance(value, np.ndarray) and value.dtype == dtype.numpy != object:
        array = np.asarray(value, order="C")
    else:
        array = _converted(tensor, value)
    if array.shape != tensor.dims and not shapes.are_compatible(array.shape, tensor.dims):
        given, wanted = shapes.describe(array.shape), shapes.describe(tensor.dims)
        fix = Fix("reshape_feed", shape=wanted, name=tensor.op.name)
        raise FeedError(tensor, f"the value has shape {given}, where {wanted} is needed", fix)
    return array


@keeping_settings
def _converted(tensor: Tensor, value: Any) -> np.ndarray:
    dtype = tensor.dtype.base_dtype
    try:
        if dtype is dtypes.string:
            return as_strings(value)
        require_in_range(value, dtype.numpy)
        # A value too large for the dtype becomes Inf, as in TensorFlow; the verdict will say so.
        with np.errstate(over="ignore"):
            return np.asarray(value, None if dtype is dtypes.unknown else dtype.numpy, order="C")
    except (OverflowError, TypeError, ValueError) as error:
        fix = Fix("rectangular_feed", dtype=dtype.name)
        problem = f"the value does not convert to {dtype.name} ({str(error).rstrip('.')})"
        raise FeedError(tensor, problem, fix) from None
