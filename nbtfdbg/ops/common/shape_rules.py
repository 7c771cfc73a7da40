"""One shape rule for an op, which serves both while the graph is built and when it runs."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from nbtfdbg.graph.operation import Operation, Tensor
from nbtfdbg.graph.registry import OpDef
from nbtfdbg.graph.shapes import Dims, Shape, describe, unknown_sizes
from nbtfdbg.kernels.memory import require_room
from nbtfdbg.ops.builder.build import constant_value

_LARGEST_KNOWN_VALUE = 64  # elements; known values exist for shapes and axes, not for data
_BYTES_PER_NUMBER = 64  # in a Python list


class ShapeRule(OpDef):
    """An op whose static shapes and run-time checks both come from `shape_rule`."""

    def shape_rule(self, op: Operation, /, *inputs: Any, **_: Any) -> Any:
        """The output's shape, or a list of shapes. Raises `ValueError` if the inputs cannot fit.

        Each of `static_inputs` comes as Python numbers in nested lists, and every other input as
        its shape. Before a run, None stands for whatever is unknown, in whole or in part.
        """
        return [None] * len(op.outputs)

    def shapes(self, op: Operation) -> Sequence[Shape]:
        pairs = zip(op.inputs, self.static_flags(op))
        result = self.shape_rule(op, *(_listed(t) if static else t.dims for t, static in pairs))
        return result if isinstance(result, list) else [result]

    def output_shape(self, op: Operation, /, *inputs: Any, **_: Any) -> Any:
        """What `shape_rule` says of these arrays. A kernel calls this first, as its check."""
        if not self.static_inputs:
            return self.shape_rule(op, *[x.shape for x in inputs])
        pairs = zip(inputs, self.static_flags(op))
        return self.shape_rule(op, *(_numbers(x) if static else x.shape for x, static in pairs))

    def static_flags(self, op: Operation) -> list[bool]:
        return [argument.name in self.static_inputs for argument in op.input_arguments()]


class ShapeArithmetic(ShapeRule):
    """An op that is mostly used on shapes and axes, so that its value is worth knowing early."""

    def known_values(self, op: Operation) -> Sequence[np.ndarray | None] | None:
        inputs = [constant_value(tensor) for tensor in op.inputs]
        if any(x is None for x in inputs) or not all(is_small(t.dims) for t in op.outputs):
            return None
        return as_list(self.compute(op, *inputs))


def is_small(dims: Any) -> bool:
    return dims is not None and None not in dims and math.prod(dims) <= _LARGEST_KNOWN_VALUE


def partial_value(tensor: Tensor) -> np.ndarray | None:
    """A tensor's known value; else, if it is small, an array of None in its shape."""
    if tensor.known_value is None and is_small(tensor.dims):
        return np.full(tensor.shape.as_list(), None)
    return tensor.known_value


def _listed(tensor: Tensor) -> Any:
    value = partial_value(tensor)
    return None if value is None else _numbers(value)


def _numbers(array: np.ndarray) -> Any:
    """Even an array with no elements may make many lists."""
    require_room(math.prod(filter(None, array.shape)) * _BYTES_PER_NUMBER)
    return array.tolist()


def as_list(outputs: Any) -> list[Any]:
    return list(outputs) if isinstance(outputs, list | tuple) else [outputs]


def scalar(value: Any, name: str) -> Any:
    """A static input that must be one number."""
    if type(value) is int:
        return value
    flat = np.ravel(np.array(value, object))
    if flat.size != 1:
        raise ValueError(f"{name} must be one number, but has shape {describe(np.shape(value))}")
    return flat[0]


def vector(value: Any, name: str, length: int | None = None) -> Any:
    """A static input that must be a list of numbers."""
    if value is None:
        return None if length is None else list(unknown_sizes(length))
    is_flat = type(value) is list and value and type(value[0]) is int  # `ndim` is slow on lists
    if not is_flat and np.ndim(value) != 1:
        raise ValueError(f"{name} must be a vector, but has shape {describe(np.shape(value))}")
    if length not in (None, len(value)):
        raise ValueError(f"{name} must have {length} entries, but has {len(value)}")
    return value


def sizes(value: Any, name: str, length: int | None = None) -> Any:
    """A static input that must be a shape."""
    listed = vector(value, name, length)
    if listed is not None and any(size is not None and size < 0 for size in listed):
        raise ValueError(f"{name} cannot be negative, but is {describe(listed)}")
    return None if listed is None else tuple(listed)


def count(value: Any, name: str) -> Any:
    """A static input that must be one number, zero or more."""
    return sizes([scalar(value, name)], name)[0]


def rank_of(shape: Shape) -> int | None:
    return None if shape is None else len(shape)


def of_rank(rank: int | None) -> Shape:
    return None if rank is None else unknown_sizes(rank)


def require_rank_at_least(shape: Shape, rank: int) -> None:
    if shape is not None and len(shape) < rank:
        raise ValueError(f"shape {describe(shape)} has fewer than the {rank} dimensions needed")


def product(factors: Sequence[Any]) -> Any:
    return None if None in factors else math.prod(factors)


def total(terms: Sequence[Any]) -> Any:
    return None if None in terms else sum(terms)


def quotient(size: int | None, parts: int | None) -> int | None:
    if size is None or parts is None:
        return None
    if parts < 1 or size % parts:
        raise ValueError(f"a size of {size} does not divide into {parts} equal parts")
    return size // parts


def replaced(shape: Dims, axis: int, *new: int | None) -> Dims:
    """`shape` with one dimension replaced by any number of others."""
    return (*shape[:axis], *new, *shape[axis + 1 :])
