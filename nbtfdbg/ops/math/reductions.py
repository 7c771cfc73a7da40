"""Sums, means, products, norms and extremes over axes, and the positions of extremes."""

from __future__ import annotations

import math
import operator
from typing import Any, Literal

import numpy as np

from nbtfdbg.graph import dtypes, shapes
from nbtfdbg.graph.faults import Explanation, Fault
from nbtfdbg.graph.operation import Operation, Tensor
from nbtfdbg.graph.registry import register
from nbtfdbg.graph.shapes import Shape
from nbtfdbg.kernels import functions
from nbtfdbg.kernels.elementwise import elementwise
from nbtfdbg.kernels.program import Program
from nbtfdbg.kernels.reductions import Kind, position_of_extreme, reduce
from nbtfdbg.ops.builder.build import apply, cast, constant_value, shape_of
from nbtfdbg.ops.common.elementwise import COMPLEX, FLOATS, NUMBERS
from nbtfdbg.ops.common.precision import converted, run_widened, widened_floats
from nbtfdbg.ops.common.shape_rules import ShapeRule, is_small, of_rank, replaced, scalar
from nbtfdbg.ops.math import reduction_faults
from nbtfdbg.ops.math.reduction_faults import Terms

_FLOAT16_OVERFLOW = 65520  # the least number that rounds to Inf


def distinct_axes(axes: Any, rank: int) -> list[int]:
    """Axes counted from 0, in order."""
    found = sorted(shapes.normalize_axis(axis, rank) for axis in np.ravel(axes))
    if len(set(found)) < len(found):
        raise ValueError(f"the axes {np.ravel(axes).tolist()} name a dimension twice")
    return found


class Reduction(ShapeRule):
    signature = "input: T, reduction_indices: Tidx -> output: T"
    defaults = {"keep_dims": False, "Tidx": dtypes.int32}
    static_inputs = ["reduction_indices"]
    allowed_types: Any = NUMBERS
    kind: Kind

    def shape_rule(self, op: Operation, shape: Shape, axes: Any) -> Shape:
        if shape is None:
            return None
        listed = np.ravel(np.array(axes, object)).tolist()
        if None in listed:
            if op.attrs["keep_dims"]:
                return tuple(1 if size == 1 else None for size in shape)
            count = op.inputs[1].shape.num_elements()
            return None if count is None else of_rank(max(len(shape) - count, 0))
        reduced = distinct_axes(listed, len(shape))
        if op.attrs["keep_dims"]:
            return tuple(1 if axis in reduced else size for axis, size in enumerate(shape))
        return tuple(size for axis, size in enumerate(shape) if axis not in reduced)

    def known_values(self, op: Operation) -> list[np.ndarray | None] | None:
        tensor = op.inputs[0]
        if tensor.dtype.is_floating or self.kind == "mean" or not is_small(tensor.dims):
            return None
        x, axes = map(constant_value, op.inputs)
        if x is None or axes is None or x.size == 0:
            return None
        reduced = tuple(distinct_axes(axes, x.ndim))
        result = getattr(np, self.kind)(x, reduced, keepdims=op.attrs["keep_dims"])
        return [np.asarray(result).astype(x.dtype)]

    def bind(self, op: Operation, program: Program, x: np.ndarray, axes: np.ndarray) -> np.ndarray:
        shape = self.output_shape(op, x, axes)
        return self.reduced(program, x, distinct_axes(axes, x.ndim)).reshape(shape)

    def compute(self, op: Operation, x: np.ndarray, axes: np.ndarray) -> np.ndarray:
        if x.dtype.kind != "c":
            return super().compute(op, x, axes)
        if op.attrs["T"] not in self.allowed_types:
            raise ValueError("it takes no complex numbers")
        shape = self.output_shape(op, x, axes)
        return np.reshape(getattr(np, self.kind)(x, tuple(distinct_axes(axes, x.ndim))), shape)

    def reduced(self, program: Program, x: np.ndarray, axes: list[int]) -> np.ndarray:
        if all(x.shape[axis] == 1 for axis in axes):
            return x
        result = reduce(program, self.kind, widened_floats(program, x), axes)
        return converted(program, result, x.dtype)

    def terms(self, fault: Fault) -> Terms:
        """The input elements behind the bad one."""
        x, axes = fault.inputs
        reduced = distinct_axes(axes, np.ndim(x))
        given = list(fault.position)
        if not fault.op.attrs["keep_dims"]:
            for axis in reduced:
                given.insert(axis, 0)
        parts = [
            slice(0, size) if axis in reduced else slice(index, index + 1)
            for axis, (index, size) in enumerate(zip(given, np.shape(x)))
        ]
        return Terms(fault, parts)


def with_kept_dims(op: Operation, tensor: Tensor) -> Tensor:
    """`tensor`, shaped like a reduction's output, in a shape that broadcasts to its input."""
    x, axes = op.inputs
    if op.attrs["keep_dims"] or op.outputs[0].dims == ():
        return tensor
    known = constant_value(axes)
    if known is not None and x.rank is not None:
        reduced = distinct_axes(known, x.rank)
        if reduced != list(range(len(reduced))):  # broadcasting adds leading axes by itself
            for axis in reduced:
                tensor = apply("ExpandDims", tensor, axis)
        return tensor
    shape = shape_of(x)
    sizes = apply("SelectV2", _reduced_flags(x, axes), 1, shape)
    return apply("Reshape", tensor, sizes)


def _reduced_flags(x: Tensor, axes: Tensor) -> Tensor:
    """For each dimension of `x`, whether it is among `axes`."""
    rank = apply("Rank", x)
    listed = cast(apply("Reshape", axes, [-1, 1]), dtypes.int32) % rank
    return apply("Any", apply("Equal", listed, apply("Range", 0, rank, 1)), 0)


def _spread(op: Operation, grad: Tensor) -> Tensor:
    x = op.inputs[0]
    spread = apply("BroadcastTo", with_kept_dims(op, grad), shape_of(x))
    spread.set_shape(x.dims)
    return spread


@register
class Sum(Reduction):
    kind = "sum"
    allowed_types = (*NUMBERS, *COMPLEX)
    is_monotone = True

    def gradient(self, op: Operation, grad: Tensor) -> list[Tensor | None]:
        return [_spread(op, grad), None]

    def explain(self, fault: Fault) -> Explanation | None:
        return reduction_faults.of_sum(self.terms(fault))


@register
class Mean(Reduction):
    kind = "mean"
    is_monotone = True
    allowed_types = (*NUMBERS, *COMPLEX)

    def reduced(self, program: Program, x: np.ndarray, axes: list[int]) -> np.ndarray:
        count = math.prod(x.shape[axis] for axis in axes)
        if x.dtype == np.float16:
            # TensorFlow holds the sum and the count in float16, and its overflows must reproduce.
            total = run_widened(program, reduce, "sum", x, axes)
            stored = np.array(count if count < _FLOAT16_OVERFLOW else math.inf, x.dtype)
            return elementwise(program, operator.truediv, total, stored)
        if x.dtype.kind not in "iu":
            return super().reduced(program, x, axes)
        wide = converted(program, x, np.uint64 if x.dtype.kind == "u" else np.int64)
        divisor = np.array(max(count, 1), wide.dtype)
        total = reduce(program, "sum", wide, axes)
        return converted(
            program, elementwise(program, functions.trunc_divide, total, divisor), x.dtype
        )

    def gradient(self, op: Operation, grad: Tensor) -> list[Tensor | None]:
        sizes = [
            apply("Size", x) if x.shape.num_elements() is None else x.shape.num_elements()
            for x in (op.inputs[0], op.outputs[0])
        ]
        # With no terms there is nothing to spread to, and dividing by 0 would be a false alarm.
        count = apply("Maximum", sizes[0] // apply("Maximum", sizes[1], 1), 1)
        return [_spread(op, grad / cast(count, grad.dtype)), None]

    def explain(self, fault: Fault) -> Explanation | None:
        terms = self.terms(fault)
        return reduction_faults.of_empty_mean(terms) or reduction_faults.of_sum(terms)


@register
class Prod(Reduction):
    kind = "prod"
    allowed_types = (*NUMBERS, *COMPLEX)

    def gradient(self, op: Operation, grad: Tensor) -> list[Tensor | None]:
        # Each factor's slope is the product of the others. Dividing by it would fail at zeros.
        x, axes = op.inputs
        is_reduced = _reduced_flags(x, axes)
        both = apply("DynamicPartition", apply("Range", 0, apply("Rank", x), 1),
                     cast(is_reduced, dtypes.int32), num_partitions=2)  # fmt: skip
        order = apply("ConcatV2", both, 0)
        moved = apply("Transpose", x, order)
        sizes = [apply("Prod", apply("GatherV2", shape_of(x), part, 0), 0) for part in both]
        rows = apply("Reshape", moved, sizes)
        before = apply("Cumprod", rows, 1, exclusive=True)
        after = apply("Cumprod", rows, 1, exclusive=True, reverse=True)
        others = apply("Reshape", before * after, shape_of(moved))
        result = with_kept_dims(op, grad) * apply(
            "Transpose", others, apply("InvertPermutation", order)
        )
        result.set_shape(x.dims)
        return [result, None]

    def explain(self, fault: Fault) -> Explanation | None:
        return reduction_faults.of_product(self.terms(fault))


@register
class Max(Reduction):
    kind: Kind = "max"
    is_monotone = True

    def gradient(self, op: Operation, grad: Tensor) -> list[Tensor | None]:
        """Elements that tie share the gradient equally."""
        x, axes = op.inputs
        is_extreme = cast(apply("Equal", with_kept_dims(op, op.outputs[0]), x), grad.dtype)
        ties = apply("Sum", is_extreme, axes, keep_dims=True)
        result = is_extreme / ties * with_kept_dims(op, grad)
        result.set_shape(x.dims)
        return [result, None]

    def explain(self, fault: Fault) -> Explanation | None:
        return reduction_faults.of_empty_extreme(self.terms(fault), self.kind)


register(Max().variant("Min", kind="min"))


@register
class EuclideanNorm(Reduction):
    kind = "sum"
    allowed_types = FLOATS
    output_range = (0, math.inf)

    def reduced(self, program: Program, x: np.ndarray, axes: list[int]) -> np.ndarray:
        wide = widened_floats(program, x)
        total = reduce(program, "sum", elementwise(program, operator.mul, wide, wide), axes)
        return converted(program, elementwise(program, functions.sqrt, total), x.dtype)

    def gradient(self, op: Operation, grad: Tensor) -> list[Tensor | None]:
        norm, grad = (with_kept_dims(op, tensor) for tensor in (op.outputs[0], grad))
        return [apply("DivNoNan", op.inputs[0], norm) * grad, None]

    def explain(self, fault: Fault) -> Explanation | None:
        return reduction_faults.of_norm(self.terms(fault))

    def explain_gradient(self, forward: Operation, fault: Fault) -> Explanation | None:
        return reduction_faults.of_norm_gradient(forward, fault)


@register
class All(Reduction):
    signature = "input: bool, reduction_indices: Tidx -> output: bool"
    kind = "all"


register(All().variant("Any", kind="any"))


@register
class ArgMax(ShapeRule):
    signature = "input: T, dimension: Tidx -> output: output_type"
    defaults = {"Tidx": dtypes.int32, "output_type": dtypes.int64}
    static_inputs = ["dimension"]
    allowed_types = (*NUMBERS, dtypes.bool)
    kind: Literal["max", "min"] = "max"

    def shape_rule(self, op: Operation, shape: Shape, axis: Any) -> Shape:
        if shape is None:
            return None
        axis = scalar(axis, "the axis")
        if axis is None:
            return of_rank(max(len(shape) - 1, 0))
        return replaced(shape, shapes.normalize_axis(axis, len(shape)))

    def bind(self, op: Operation, program: Program, x: np.ndarray, axis: np.ndarray) -> np.ndarray:
        self.output_shape(op, x, axis)
        index, dtype = shapes.normalize_axis(axis.item(), x.ndim), op.outputs[0].dtype
        if x.shape[index] == 0:
            raise ValueError(f"axis {index} of shape {shapes.describe(x.shape)} is empty")
        if not dtype.is_integer or x.shape[index] - 1 > dtype.max:
            raise ValueError(f"{dtype.name} cannot hold positions up to {x.shape[index] - 1}")
        x = widened_floats(program, x)
        return position_of_extreme(program, self.kind, x, index, dtype.numpy)


register(ArgMax().variant("ArgMin", kind="min"))
