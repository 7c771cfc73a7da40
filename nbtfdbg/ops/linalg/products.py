"""Matrix products and the cross product."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from nbtfdbg.graph import shapes
from nbtfdbg.graph.errors import Element
from nbtfdbg.graph.faults import Explanation, Fault, format_number
from nbtfdbg.graph.fixes import Fix
from nbtfdbg.graph.operation import Operation, Tensor
from nbtfdbg.graph.registry import OpDef, register
from nbtfdbg.graph.shapes import Dims, Shape
from nbtfdbg.kernels.elementwise import elementwise
from nbtfdbg.kernels.matmul import matmul
from nbtfdbg.kernels.program import Program
from nbtfdbg.ops.builder import build
from nbtfdbg.ops.builder.build import apply
from nbtfdbg.ops.common.checks import first_position
from nbtfdbg.ops.common.elementwise import COMPLEX, NUMBERS
from nbtfdbg.ops.common.precision import converted, run_widened
from nbtfdbg.ops.common.shape_rules import ShapeRule, require_rank_at_least


class _Product(OpDef):
    """`flags` names the two attributes that say whether to transpose each factor."""

    flags: tuple[str, str]
    gradient_type: str
    allowed_types = (*NUMBERS, *COMPLEX)

    def batch_shape(self, first: Shape, second: Shape) -> Shape:
        """The batch dimensions of the product, from those of its factors."""
        raise NotImplementedError

    def product(self, a: Tensor, b: Tensor, transpose_a: bool, transpose_b: bool) -> Tensor:
        flags = dict(zip(self.flags, (transpose_a, transpose_b)))
        return apply(self.gradient_type, a, b, name="MatMul", **flags)

    def shapes(self, op: Operation) -> list[Shape]:
        return [self._output_shape(op, op.inputs[0].dims, op.inputs[1].dims)]

    def _output_shape(self, op: Operation, a: Shape, b: Shape) -> Shape:
        (a_batch, (rows, a_inner)), (b_batch, (b_inner, columns)) = (
            _split_matrices(shape, op.attrs[flag]) for shape, flag in zip((a, b), self.flags)
        )
        if not shapes.are_compatible((a_inner,), (b_inner,)):
            raise ValueError(
                f"the first factor has {a_inner} columns, but the second has {b_inner} rows"
            )
        batch = self.batch_shape(a_batch, b_batch)
        return None if batch is None else (*batch, rows, columns)

    def bind(self, op: Operation, program: Program, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        self._output_shape(op, a.shape, b.shape)
        factors = [converted(program, x, op.outputs[0].dtype.numpy) for x in (a, b)]
        a, b = (x.swapaxes(-1, -2) if op.attrs[f] else x for x, f in zip(factors, self.flags))
        return run_widened(program, matmul, a, b)

    def compute(self, op: Operation, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        if not op.outputs[0].dtype.is_complex:
            return super().compute(op, a, b)
        self._output_shape(op, a.shape, b.shape)
        a, b = (
            (x.conj() if flag.startswith("adj") else x).swapaxes(-1, -2) if op.attrs[flag] else x
            for x, flag in zip((a, b), self.flags)
        )
        return a @ b

    def gradient(self, op: Operation, grad: Tensor) -> list[Tensor | None]:
        a, b = (build.cast(x, grad.dtype) for x in op.inputs)
        if not self.flags[0].startswith("adj"):  # an adjoint conjugates by itself
            a, b = build.conjugate(a), build.conjugate(b)
        flip_a, flip_b = (op.attrs[flag] for flag in self.flags)
        for_a = (b, grad, flip_b, True) if flip_a else (grad, b, False, not flip_b)
        for_b = (grad, a, True, flip_a) if flip_b else (a, grad, not flip_a, False)
        return [self.product(*for_a), self.product(*for_b)]

    def explain(self, fault: Fault) -> Explanation | None:
        return explain_infinite_term(fault, [self._terms(fault, input) for input in (0, 1)])

    def _terms(self, fault: Fault, input: int) -> list[Any]:
        """Indexes the row of the first factor, or column of the second, behind the bad element."""
        shape = np.shape(fault.inputs[input])
        batch = fault.element_of(input).position[:-2]
        outer = fault.position[input - 2]
        if fault.op.attrs[self.flags[input]] == bool(input):
            return [*batch, outer, np.arange(shape[-1])]
        return [*batch, np.arange(shape[-2]), outer]


def explain_infinite_term(
    fault: Fault, indices: Sequence[Sequence[Any]], inputs: Sequence[int] = (0, 1)
) -> Explanation | None:
    """For a sum of products. `indices` picks the terms from each of two inputs, as in NumPy."""
    first, second = np.broadcast_arrays(
        *(
            np.abs(np.asarray(fault.inputs[n][tuple(i)], np.float64))
            for n, i in zip(inputs, indices)
        )
    )
    is_infinite = np.isinf(first) | np.isinf(second)
    if not is_infinite.any():
        return None
    has_zero = is_infinite & (np.minimum(first, second) == 0)
    term = first_position(has_zero if has_zero.any() else is_infinite)
    pair = [
        Element(input, tuple(int(np.broadcast_to(axis, first.shape)[term]) for axis in index))
        for input, index in zip(inputs, indices)
    ]
    left, right = (f"{fault.quote(e)} = {format_number(fault.at(e))}" for e in pair)
    return Explanation(
        f"one of its terms multiplies {left} by {right}, and an infinity spoils every sum "
        "that it enters, even with a weight of 0",
        Fix("mask_out_of", source="the product"),
        pair,
    )


def _split_matrices(shape: Shape, transposed: bool) -> tuple[Shape, Dims]:
    if shape is None:
        return None, (None, None)
    if len(shape) < 2:
        raise ValueError(f"a factor of shape {shapes.describe(shape)} is not a matrix")
    return shape[:-2], shape[-2:][::-1] if transposed else shape[-2:]


@register
class MatMul(_Product):
    signature = "a: T, b: T -> product: T"
    flags = ("transpose_a", "transpose_b")
    gradient_type = "MatMul"
    defaults = dict.fromkeys((*flags, "grad_a", "grad_b"), False)

    def batch_shape(self, first: Shape, second: Shape) -> Shape:
        if first or second:
            raise ValueError("MatMul takes two matrices, and a factor has more than 2 dimensions")
        return ()


@register
class BatchMatMul(_Product):
    signature = "x: T, y: T -> output: T"
    flags = ("adj_x", "adj_y")
    gradient_type = "BatchMatMulV2"
    defaults = dict.fromkeys((*flags, "grad_x", "grad_y"), False)

    def batch_shape(self, first: Shape, second: Shape) -> Shape:
        return shapes.merge(first, second)


@register
class BatchMatMulV2(BatchMatMul):
    def batch_shape(self, first: Shape, second: Shape) -> Shape:
        return shapes.broadcast(first, second)

    def gradient(self, op: Operation, grad: Tensor) -> list[Tensor | None]:
        return build.unbroadcast(op.inputs, super().gradient(op, grad))


@register
class BatchMatMulV3(BatchMatMulV2):
    signature = "x: Ta, y: Tb -> output: Tout"

    def gradient(self, op: Operation, grad: Tensor) -> list[Tensor | None]:
        grads = zip(op.inputs, super().gradient(op, grad))
        return [None if g is None else build.cast(g, x.dtype) for x, g in grads]


def _minor(a: Any, b: Any, c: Any, d: Any) -> Any:
    return a * b - c * d


@register
class Cross(ShapeRule):
    signature = "a: T, b: T -> product: T"
    allowed_types = NUMBERS

    def shape_rule(self, op: Operation, a: Shape, b: Shape) -> Shape:
        both = shapes.merge(a, b)
        require_rank_at_least(both, 1)
        return None if both is None else shapes.merge(both, (*both[:-1], 3))

    def bind(self, op: Operation, program: Program, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        out = program.empty(self.output_shape(op, a, b), a.dtype)
        for i, j, k in ((0, 1, 2), (1, 2, 0), (2, 0, 1)):
            terms = a[..., j], b[..., k], a[..., k], b[..., j]
            elementwise(program, _minor, *terms, out=out[..., i])
        return out

    def gradient(self, op: Operation, grad: Tensor) -> list[Tensor]:
        return [apply("Cross", op.inputs[1], grad), apply("Cross", grad, op.inputs[0])]
