"""Ops that make a tensor from a shape and a few numbers."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from nbtfdbg.graph import dtypes, shapes
from nbtfdbg.graph.errors import UnimplementedError
from nbtfdbg.graph.operation import Operation, Tensor
from nbtfdbg.graph.registry import OpDef, register
from nbtfdbg.graph.shapes import Shape
from nbtfdbg.kernels.elementwise import elementwise
from nbtfdbg.kernels.functions import where
from nbtfdbg.kernels.program import Program
from nbtfdbg.ops.builder.build import apply
from nbtfdbg.ops.common.shape_rules import ShapeArithmetic, ShapeRule, count, scalar, sizes
from nbtfdbg.ops.common.views import View
from nbtfdbg.ops.control.containers import as_container
from nbtfdbg.ops.control.list_values import TensorList


@register
class Fill(View):
    signature = "dims: index_type, value: T -> output: T"
    defaults = {"index_type": dtypes.int32}
    static_inputs = ("dims",)

    def shape_rule(self, op: Operation, dims: Any, value: Shape) -> Shape:
        if value != (1,):  # old graphs use a vector of one as a scalar
            shapes.with_rank(value, 0)
        return sizes([dims] if isinstance(dims, int) else dims, "the shape")

    def view(self, op: Operation, dims: np.ndarray, value: np.ndarray) -> np.ndarray:
        shape = self.output_shape(op, dims, value)
        return np.broadcast_to(value.reshape(()), shape)

    def gradient(self, op: Operation, grad: Tensor) -> list[Tensor | None]:
        return [None, apply("Sum", apply("Reshape", grad, [-1]), 0)]


class FilledLike(OpDef):
    signature = "x: T -> y: T"
    reads_only_shapes = True
    value = 0

    def shapes(self, op: Operation) -> list[Shape]:
        return [op.inputs[0].dims]

    def bind(self, op: Operation, program: Program, x: np.ndarray) -> np.ndarray:
        return np.broadcast_to(np.array(self.value, x.dtype), x.shape)

    def compute(self, op: Operation, x: np.ndarray) -> Any:
        dtype = op.outputs[0].dtype
        if dtype.is_numeric or dtype.is_bool:
            return np.full(x.shape, self.value, dtype.numpy)
        if dtype is dtypes.string and self.value == 0:
            return np.full(x.shape, b"", object)
        if dtype is dtypes.variant and self.value == 0:
            return as_container(x, TensorList).zeros_like()
        raise UnimplementedError(None, op, f"{self.type} is not available for {dtype.name}.")


register(FilledLike().variant("ZerosLike", value=0))
register(FilledLike().variant("OnesLike", value=1))


@register
class Range(ShapeArithmetic):
    signature = "start: Tidx, limit: Tidx, delta: Tidx -> output: Tidx"
    defaults = {"Tidx": dtypes.int32}
    static_inputs = ("start", "limit", "delta")

    def shape_rule(self, op: Operation, *bounds: Any) -> Shape:
        start, limit, delta = map(scalar, bounds, self.static_inputs)
        if None in (start, limit, delta):
            return (None,)
        if not all(map(math.isfinite, (start, limit, delta))) or not delta:
            raise ValueError(f"there is no range from {start} to {limit} in steps of {delta}")
        if (limit - start) * delta < 0:
            raise ValueError(f"steps of {delta} lead from {start} away from {limit}")
        dtype = op.outputs[0].dtype
        if dtype.is_integer:
            return (len(range(start, limit, delta)),)
        # Rounding in the op's own precision decides whether the last step is taken.
        start, limit, delta = np.array([start, limit, delta], dtype.numpy)
        with np.errstate(over="ignore", invalid="ignore"):
            steps = float(limit / delta - start / delta)
        if not math.isfinite(steps):
            raise ValueError(f"there are too many steps of {delta} from {start} to {limit}")
        return (math.ceil(steps),)

    def compute(self, op: Operation, start: np.ndarray, limit: Any, delta: Any) -> np.ndarray:
        (length,) = self.output_shape(op, start, limit, delta)
        return start.reshape(()) + np.arange(length).astype(start.dtype) * delta.reshape(())


@register
class LinSpace(ShapeRule):
    signature = "start: T, stop: T, num: Tidx -> output: T"
    defaults = {"Tidx": dtypes.int32}
    static_inputs = ("num",)

    def shape_rule(self, op: Operation, start: Shape, stop: Shape, num: Any) -> Shape:
        shapes.with_rank(start, 0)
        shapes.with_rank(stop, 0)
        length = count(num, "num")
        if length == 0:
            raise ValueError("num must be at least 1")
        return (length,)

    def compute(self, op: Operation, start: np.ndarray, stop: Any, num: Any) -> np.ndarray:
        (length,) = self.output_shape(op, start, stop, num)
        values = np.full(length, start)
        if length > 1:
            step = (stop - start) / start.dtype.type(length - 1)
            values[1:] += step * np.arange(1, length).astype(start.dtype)
            values[-1] = stop
        return values


def _one_hot(index: Any, position: Any, on: Any, off: Any) -> Any:
    return where(index.astype(np.int64) == position, on, off)


@register
class OneHot(ShapeRule):
    """An index outside `[0, depth)` is no error: it gives a row that is off throughout."""

    signature = "indices: TI, depth: int32, on_value: T, off_value: T -> output: T"
    is_monotone = True
    defaults = {"axis": -1, "TI": dtypes.int64}
    static_inputs = ("depth",)
    moves_elements = True

    def shape_rule(self, op: Operation, indices: Shape, depth: Any, *values: Shape) -> Shape:
        for value in values:
            shapes.with_rank(value, 0)
        depth = count(depth, "depth")
        if indices is None:
            return None
        axis = shapes.normalize_axis(op.attrs["axis"], len(indices) + 1)
        return (*indices[:axis], depth, *indices[axis:])

    def bind(self, op: Operation, program: Program, *inputs: np.ndarray) -> np.ndarray:
        return elementwise(program, _one_hot, *self._compared(op, *inputs), *inputs[2:])

    def compute(self, op: Operation, *inputs: np.ndarray) -> np.ndarray:
        return np.where(np.equal(*self._compared(op, *inputs)), *inputs[2:])

    def _compared(self, op: Operation, indices: np.ndarray, *others: Any) -> list[np.ndarray]:
        """The indices and the positions along the new axis, shaped to broadcast together."""
        shape = self.output_shape(op, indices, *others)
        axis = op.attrs["axis"] % len(shape)
        positions = np.arange(shape[axis]).reshape(shape[axis], *[1] * (indices.ndim - axis))
        return [np.expand_dims(indices, axis), positions]
