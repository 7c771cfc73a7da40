"""Ops that add a border to a tensor: a constant one, or a mirror image."""

from __future__ import annotations

from typing import Any

import numpy as np

from nbtfdbg.graph import dtypes, shapes
from nbtfdbg.graph.operation import Operation, Tensor
from nbtfdbg.graph.registry import register
from nbtfdbg.graph.shapes import Shape, describe, unknown_sizes
from nbtfdbg.kernels.copying import copy
from nbtfdbg.kernels.elementwise import elementwise
from nbtfdbg.kernels.program import Program
from nbtfdbg.ops.arrays.slicing import window
from nbtfdbg.ops.builder.build import apply, shape_of
from nbtfdbg.ops.common.shape_rules import ShapeRule, of_rank, rank_of, sizes, total
from nbtfdbg.ops.common.views import Assembly, Pieces, along, zero_like


def margins(value: Any, name: str, rank: int | None) -> Any:
    """A static input that holds a (before, after) pair for each of `rank` axes."""
    if value is None:
        return None if rank is None else [(size, size) for size in unknown_sizes(rank)]
    if not isinstance(value, list) or rank not in (None, len(value)):
        raise ValueError(f"{name} needs shape [{rank},2], but has {describe(np.shape(value))}")
    return [sizes(pair, f"each row of {name}", 2) for pair in value]


def _padded_shape(x: Shape, paddings: Any) -> Shape:
    pairs = margins(paddings, "paddings", rank_of(x))
    if x is None:
        return of_rank(rank_of(pairs))
    return tuple(total([size, *pair]) for size, pair in zip(x, pairs))


@register
class Pad(Assembly):
    signature = "input: T, paddings: Tpaddings -> output: T"
    defaults = {"Tpaddings": dtypes.int32}
    static_inputs = ("paddings",)

    def shape_rule(self, op: Operation, x: Shape, paddings: Any, value: Shape = ()) -> Shape:
        shapes.with_rank(value, 0)
        return _padded_shape(x, paddings)

    def pieces(
        self, op: Operation, output: Any, x: Any, paddings: Any, value: Any = None
    ) -> Pieces:
        value = zero_like(op, output) if value is None else value
        inside = output
        for axis, (before, _) in enumerate(paddings.tolist()):
            end = before + x.shape[axis]
            yield along(inside, axis, slice(before)), value
            yield along(inside, axis, slice(end, None)), value
            inside = along(inside, axis, slice(before, end))
        yield inside, x

    def gradient(self, op: Operation, grad: Tensor) -> list[Tensor]:
        x, paddings = op.inputs[:2]
        return [apply("Slice", grad, paddings[:, 0], shape_of(x, paddings.dtype.base_dtype))]


register(
    Pad().variant(
        "PadV2", signature="input: T, paddings: Tpaddings, constant_values: T -> output: T"
    )
)


def _edge(op: Operation) -> int:
    """How many elements at the edge a mirror image leaves out."""
    if op.attrs["mode"] not in ("REFLECT", "SYMMETRIC"):
        raise ValueError(f"mode must be REFLECT or SYMMETRIC, not {op.attrs['mode']!r}")
    return int(op.attrs["mode"] == "REFLECT")


def _check_mirror(op: Operation, inner: Shape, paddings: Any) -> None:
    edge = _edge(op)
    for size, pair in zip(inner or (), paddings or ()):
        if size is not None and (size < 0 or any(n and n > size - edge for n in pair)):
            raise ValueError(f"an axis of size {size} is too short to mirror by {describe(pair)}")


def _mirrors(op: Operation, padded: np.ndarray, paddings: np.ndarray) -> list[tuple[Any, Any]]:
    """Pairs of views, (border, what it mirrors), in an order in which they can be filled."""
    pairs, edge = [], _edge(op)
    for axis, (before, after) in enumerate(paddings.tolist()):
        end = padded.shape[axis] - after
        for border, source in (
            (slice(end, None), slice(end - edge - after, end - edge)),
            (slice(before), slice(before + edge, 2 * before + edge)),
        ):
            target = along(padded, axis, border)
            if target.size:
                pairs.append((target, np.flip(along(padded, axis, source), axis)))
        padded = along(padded, axis, slice(before, end))
    return pairs[::-1]


@register
class MirrorPad(Assembly):
    signature = "input: T, paddings: Tpaddings -> output: T"
    defaults = {"Tpaddings": dtypes.int32}
    static_inputs = ("paddings",)

    def shape_rule(self, op: Operation, x: Shape, paddings: Any) -> Shape:
        shape = _padded_shape(x, paddings)
        _check_mirror(op, x, paddings)
        return shape

    def pieces(self, op: Operation, output: np.ndarray, x: np.ndarray, paddings: Any) -> Pieces:
        yield window(output, [before for before, _ in paddings.tolist()], x.shape), x
        yield from _mirrors(op, output, paddings)

    def gradient(self, op: Operation, grad: Tensor) -> list[Tensor]:
        return [apply("MirrorPadGrad", grad, op.inputs[1], mode=op.attrs["mode"])]


def _add(x: Any, y: Any) -> Any:
    return x + y


@register
class MirrorPadGrad(ShapeRule):
    """Adds each border to the elements that it mirrors, and cuts it off."""

    signature = MirrorPad.signature
    defaults = MirrorPad.defaults
    static_inputs = ("paddings",)

    def shape_rule(self, op: Operation, x: Any, paddings: Any) -> Shape:
        pairs = margins(paddings, "paddings", rank_of(x))
        if x is None:
            return of_rank(rank_of(pairs))
        inner = tuple(None if None in (n, *pair) else n - sum(pair) for n, pair in zip(x, pairs))
        _check_mirror(op, inner, pairs)
        return inner

    def bind(self, op: Operation, program: Program, x: np.ndarray, paddings: Any) -> np.ndarray:
        shape = self.output_shape(op, x, paddings)
        sums = copy(program, x)
        for border, source in reversed(_mirrors(op, sums, paddings)):
            elementwise(program, _add, source, border, out=source)
        return window(sums, [before for before, _ in paddings.tolist()], shape)

    def gradient(self, op: Operation, grad: Tensor) -> list[Tensor]:
        return [apply("MirrorPad", grad, op.inputs[1], mode=op.attrs["mode"])]
