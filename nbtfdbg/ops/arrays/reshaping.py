"""Ops that give a tensor's elements another shape or order."""

from __future__ import annotations

import itertools
import math
from typing import Any

import numpy as np

from nbtfdbg.graph import dtypes, shapes
from nbtfdbg.graph.operation import Operation, Tensor
from nbtfdbg.graph.registry import register
from nbtfdbg.graph.shapes import Shape, describe, normalize_axis
from nbtfdbg.kernels import indexing
from nbtfdbg.kernels.copying import contiguous
from nbtfdbg.kernels.elementwise import elementwise
from nbtfdbg.kernels.functions import where
from nbtfdbg.kernels.program import Program
from nbtfdbg.ops.arrays.sources import Identity
from nbtfdbg.ops.builder.build import apply, constant_value, shape_of, sum_to_shape_of
from nbtfdbg.ops.common.checks import check_indices, require_indices
from nbtfdbg.ops.common.shape_rules import (
    ShapeRule,
    of_rank,
    product,
    rank_of,
    replaced,
    require_rank_at_least,
    scalar,
    sizes,
    vector,
)
from nbtfdbg.ops.common.views import Assembly, Movement, Pieces, View


def reshape_like(value: Tensor, model: Tensor) -> Tensor:
    return apply("Reshape", value, shape_of(model))


class Reshaping(View):
    """Keeps the elements and their order."""

    def view(self, op: Operation, x: np.ndarray, *others: np.ndarray) -> np.ndarray:
        return x.reshape(self.output_shape(op, x, *others))

    def gradient(self, op: Operation, grad: Tensor) -> list[Tensor]:
        return [reshape_like(grad, op.inputs[0])]


@register
class Reshape(Reshaping):
    signature = "tensor: T, shape: Tshape -> output: T"
    defaults = {"Tshape": dtypes.int32}
    static_inputs = ("shape",)

    def shape_rule(self, op: Operation, x: Any, shape: Any) -> Shape:
        wanted = vector([shape] if isinstance(shape, int) else shape, "the new shape")
        if wanted is None:
            return None
        if wanted.count(-1) > 1 or any(size is not None and size < -1 for size in wanted):
            raise ValueError(f"{describe(wanted)} is no shape: one size may be -1, and none less")
        result = tuple(None if size == -1 else size for size in wanted)
        if x is None or None in x or result.count(None) > 1:
            return result
        stated = [size for size in result if size is not None]
        if None in result:
            # Beside a size of 0 any size would do, so the other sizes of both shapes decide.
            elements = math.prod(size for size in x if size or 0 not in stated)
            missing = elements // math.prod(size for size in stated if size)
            if None in wanted and 0 in stated:
                return result
            result = replaced(result, result.index(None), missing)
        if product(result) != math.prod(x):
            raise ValueError(
                f"the {math.prod(x)} elements of shape {describe(x)} "
                f"cannot be arranged as {describe(wanted)}"
            )
        return result


@register
class ExpandDims(Reshaping):
    signature = "input: T, dim: Tdim -> output: T"
    defaults = {"Tdim": dtypes.int32}
    static_inputs = ("dim",)

    def shape_rule(self, op: Operation, x: Shape, axis: Any) -> Shape:
        axis = scalar(axis, "the axis")
        if x is None or axis is None:
            return None if x is None else of_rank(len(x) + 1)
        axis = normalize_axis(axis, len(x) + 1)
        return (*x[:axis], 1, *x[axis:])


@register
class Squeeze(Reshaping):
    signature = "input: T -> output: T"
    defaults = {"squeeze_dims": []}

    def shape_rule(self, op: Operation, x: Shape) -> Shape:
        if x is None:
            return None
        axes = {normalize_axis(axis, len(x)) for axis in op.attrs["squeeze_dims"]}
        if not axes:
            return None if None in x else tuple(size for size in x if size != 1)
        for axis in axes:
            if x[axis] not in (1, None):
                raise ValueError(f"axis {axis} of {describe(x)} is not 1, so cannot be squeezed")
        return tuple(size for axis, size in enumerate(x) if axis not in axes)


@register
class EnsureShape(Identity):
    def shapes(self, op: Operation) -> list[Shape]:
        return [shapes.merge(op.inputs[0].dims, op.attrs["shape"].sizes)]

    def view(self, op: Operation, value: np.ndarray) -> np.ndarray:
        shapes.merge(value.shape, op.attrs["shape"].sizes)
        return value


@register
class Transpose(View):
    signature = "x: T, perm: Tperm -> y: T"
    defaults = {"Tperm": dtypes.int32}
    static_inputs = ("perm",)

    def shape_rule(self, op: Operation, x: Shape, perm: Any) -> Shape:
        perm = vector(perm, "perm", rank_of(x))
        if x is None or perm is None or None in perm:
            return of_rank(rank_of(perm))
        return tuple(x[axis] for axis in _distinct_axes(perm, len(x)))

    def view(self, op: Operation, x: np.ndarray, perm: np.ndarray) -> np.ndarray:
        self.output_shape(op, x, perm)
        return x.transpose(perm.tolist())

    def gradient(self, op: Operation, grad: Tensor) -> list[Tensor]:
        perm = op.inputs[1]
        if (known := constant_value(perm)) is not None:
            return [apply("Transpose", grad, np.argsort(known % max(len(known), 1)))]
        length = apply("Size", perm, out_type=perm.dtype)
        return [apply("Transpose", grad, apply("InvertPermutation", perm % length))]


def _distinct_axes(axes: list[int], rank: int) -> list[int]:
    normalized = [normalize_axis(axis, rank) for axis in axes]
    if len(set(normalized)) < len(axes):
        raise ValueError(f"{axes} names an axis twice")
    return normalized


@register
class BroadcastTo(View):
    signature = "input: T, shape: Tidx -> output: T"
    defaults = {"Tidx": dtypes.int32}
    static_inputs = ("shape",)

    def shape_rule(self, op: Operation, x: Shape, shape: Any) -> Shape:
        target = sizes(shape, "the shape")
        if x is None or target is None:
            return target
        needed = (None,) * (len(target) - len(x)) + tuple(None if n == 1 else n for n in x)
        if not shapes.are_compatible(needed, target):
            raise ValueError(f"shape {describe(x)} cannot be broadcast to {describe(target)}")
        return shapes.merge(needed, target)

    def view(self, op: Operation, x: np.ndarray, shape: np.ndarray) -> np.ndarray:
        return np.broadcast_to(x, self.output_shape(op, x, shape))

    def gradient(self, op: Operation, grad: Tensor) -> list[Tensor]:
        return [sum_to_shape_of(op.inputs[0], grad)]


@register
class Tile(Assembly):
    signature = "input: T, multiples: Tmultiples -> output: T"
    defaults = {"Tmultiples": dtypes.int32}
    static_inputs = ("multiples",)

    def shape_rule(self, op: Operation, x: Shape, multiples: Any) -> Shape:
        multiples = sizes(multiples, "multiples", rank_of(x))
        if x is None:
            return of_rank(rank_of(multiples))
        return tuple(map(product, zip(x, multiples)))

    def pieces(self, op: Operation, output: np.ndarray, x: np.ndarray, multiples: Any) -> Pieces:
        copies = [size for pair in zip(multiples.tolist(), x.shape) for size in pair]
        yield output.reshape(copies), np.expand_dims(x, tuple(range(0, len(copies), 2)))

    def gradient(self, op: Operation, grad: Tensor) -> list[Tensor]:
        x, multiples = op.inputs
        pairs = apply("Pack", [multiples, shape_of(x, multiples.dtype.base_dtype)], axis=1)
        copies = apply("Reshape", grad, apply("Reshape", pairs, [-1]))
        summed = apply("Sum", copies, apply("Range", 0, apply("Size", pairs), 2))
        summed.set_shape(x.dims)
        return [summed]


@register
class ReverseV2(View):
    signature = "tensor: T, axis: Tidx -> output: T"
    defaults = {"Tidx": dtypes.int32}
    static_inputs = ("axis",)

    def shape_rule(self, op: Operation, x: Shape, axes: Any) -> Shape:
        axes = vector(axes, "axis")
        if x is not None and axes is not None and None not in axes:
            _distinct_axes(axes, len(x))
        return x

    def view(self, op: Operation, x: np.ndarray, axes: np.ndarray) -> np.ndarray:
        self.output_shape(op, x, axes)
        return np.flip(x, axes.tolist()) if axes.size else x

    def gradient(self, op: Operation, grad: Tensor) -> list[Tensor]:
        return [apply("ReverseV2", grad, op.inputs[1])]


def _mirrored(step: Any, length: Any) -> Any:
    length = length.astype(step.dtype)
    return where(step < length, length - 1 - step, step)


@register
class ReverseSequence(Movement):
    signature = "input: T, seq_lengths: Tlen -> output: T"
    defaults = {"batch_dim": 0, "Tlen": dtypes.int64}

    def shape_rule(self, op: Operation, x: Shape, lengths: Shape) -> Shape:
        lengths = shapes.with_rank(lengths, 1)
        if x is None:
            return None
        batch, _ = _distinct_axes([op.attrs["batch_dim"], op.attrs["seq_dim"]], len(x))
        return replaced(x, batch, *shapes.merge((x[batch],), lengths) or ())

    def bind(self, op: Operation, program: Program, x: Any, lengths: Any) -> np.ndarray:
        self.output_shape(op, x, lengths)
        axes = op.attrs["batch_dim"], op.attrs["seq_dim"]
        steps = np.arange(x.shape[axes[1]])
        require_indices(op, program, 1, lengths, len(steps) + 1, "possible lengths")
        sources = elementwise(program, _mirrored, steps, lengths[:, None])
        rows = contiguous(program, np.moveaxis(x, axes, (0, 1)))
        return np.moveaxis(indexing.take(program, rows, sources, 1, 1), (0, 1), axes)

    def compute(self, op: Operation, x: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        self.output_shape(op, x, lengths)
        axes = op.attrs["batch_dim"], op.attrs["seq_dim"]
        steps = np.arange(x.shape[axes[1]])
        check_indices(op, 1, lengths, len(steps) + 1, "possible lengths")
        sources = np.where(steps < lengths[:, None], lengths[:, None] - 1 - steps, steps)
        rows = np.arange(len(lengths))[:, None]
        return np.moveaxis(np.moveaxis(x, axes, (0, 1))[rows, sources], (0, 1), axes)

    def gradient(self, op: Operation, grad: Tensor) -> list[Tensor]:
        axes = {name: op.attrs[name] for name in ("batch_dim", "seq_dim")}
        return [apply("ReverseSequence", grad, op.inputs[1], **axes)]


@register
class Roll(Assembly):
    signature = "input: T, shift: Tshift, axis: Taxis -> output: T"
    static_inputs = ("shift", "axis")

    def shape_rule(self, op: Operation, x: Shape, shift: Any, axis: Any) -> Shape:
        require_rank_at_least(x, 1)
        if None not in (shift, axis) and (np.shape(shift) != np.shape(axis) or np.ndim(axis) > 1):
            raise ValueError("shift and axis must be two numbers, or two vectors of one length")
        return x

    def pieces(self, op: Operation, output: Any, x: Any, shifts: Any, axes: Any) -> Pieces:
        totals = [0] * x.ndim
        for shift, axis in zip(shifts.ravel().tolist(), axes.ravel().tolist()):
            totals[normalize_axis(axis, x.ndim)] += shift
        halves = []
        for shift, size in zip(totals, x.shape):
            cut = shift % max(size, 1)
            wrapped = [(slice(cut), slice(-cut, None))] if cut else []
            halves.append([(slice(cut, None), slice(size - cut)), *wrapped])
        for block in itertools.product(*halves):
            target, source = zip(*block)
            yield output[target], x[source]

    def gradient(self, op: Operation, grad: Tensor) -> list[Tensor]:
        return [apply("Roll", grad, -op.inputs[1], op.inputs[2])]


@register
class Bitcast(ShapeRule):
    """The same bytes as another dtype. A last axis makes up any difference in width."""

    signature = "input: T -> output: type"

    def shape_rule(self, op: Operation, x: Shape) -> Shape:
        old, new = op.attrs["T"], op.attrs["type"]
        if not all(dtype.is_numeric or dtype.is_bool for dtype in (old, new)):
            raise ValueError(f"the bytes of {old.name} cannot be read as {new.name}")
        if x is None or old.size == new.size:
            return x
        if old.size > new.size:
            return (*x, old.size // new.size)
        if x[-1:] not in ((None,), (new.size // old.size,)):
            raise ValueError(f"the last axis of {describe(x)} must be {new.size // old.size}")
        return x[:-1]

    def compute(self, op: Operation, x: np.ndarray) -> np.ndarray:
        shape = self.output_shape(op, x)
        return x.flatten().view(op.outputs[0].dtype.numpy).reshape(shape)
