"""Arithmetic on small integer tensors that are only partly known, such as `tf.shape(x) * 2`."""

from __future__ import annotations

import numpy as np

from nbtfdbg.graph.operation import Operation, Tensor

_LARGEST_SIZE = 64  # elements; this is for shapes and axes, not for data


def partly_known(op: Operation) -> list[tuple[np.ndarray, np.ndarray]] | None:
    """For each input, its value with 1 for each unknown element, and the mask of those.

    None if nothing is known of an input, or the op is about more than a few integers or bools.
    """
    if not all(map(_is_shape_like, (*op.inputs, *op.outputs))):
        return None
    operands = []
    for tensor in op.inputs:
        if tensor.known_value is None:
            return None
        known = tensor.known_value.astype(object)
        unknown = np.array([item is None for item in known.flat], bool).reshape(known.shape)
        operands.append((np.where(unknown, 1, known).astype(tensor.dtype.numpy), unknown))
    return operands


def with_unknowns(value: np.ndarray, unknown: np.ndarray | np.bool_) -> np.ndarray:
    """`value` as a `Tensor.known_value` that has None wherever `unknown` is set."""
    if not np.any(unknown):
        return value
    return np.where(unknown, np.array(None), value.astype(object))


def _is_shape_like(tensor: Tensor) -> bool:
    size = tensor.shape.num_elements()
    is_exact = tensor.dtype.is_integer or tensor.dtype.is_bool
    return is_exact and size is not None and size <= _LARGEST_SIZE
