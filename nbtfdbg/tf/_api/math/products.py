"""Matrix and tensor products."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from nbtfdbg.graph import dtypes, shapes
from nbtfdbg.graph.operation import Operand, Tensor
from nbtfdbg.ops.builder import build
from nbtfdbg.ops.builder.build import apply, convert, name_scope
from nbtfdbg.tf._api.math.diagonals import matrix_diag_part
from nbtfdbg.tf._api.nn.layout import known_rank, transposed

__all__ = ["cross", "einsum", "matmul", "matrix_transpose", "tensordot", "trace"]

_ELLIPSIS = "..."


def _factors(a: Any, b: Any) -> tuple[Tensor, Tensor]:
    hint = b.as_tensor().dtype if isinstance(b, Operand) and not isinstance(a, Operand) else None
    first = convert(a, name="a", preferred_dtype=hint)
    return first, convert(b, name="b", preferred_dtype=first.dtype)


def matmul(
    a: Any,
    b: Any,
    transpose_a: bool = False,
    transpose_b: bool = False,
    adjoint_a: bool = False,
    adjoint_b: bool = False,
    a_is_sparse: bool = False,
    b_is_sparse: bool = False,
    output_type: Any = None,
    grad_a: bool = False,
    grad_b: bool = False,
    name: str | None = None,
) -> Tensor:
    """The matrix product. The `_is_sparse` and `grad_` arguments are hints that change nothing."""
    if (transpose_a and adjoint_a) or (transpose_b and adjoint_b):
        raise ValueError("A factor of matmul can be transposed or adjoint, but not both.")
    flip_a, flip_b = transpose_a or adjoint_a, transpose_b or adjoint_b
    with name_scope(name, "MatMul", [a, b]) as scope:
        a, b = _factors(a, b)
        is_batched = any(x.rank is None or x.rank > 2 for x in (a, b))
        if a.dtype.is_complex:  # MatMul transposes, where a batched product takes adjoints
            flags = (transpose_a, transpose_b) if is_batched else (adjoint_a, adjoint_b)
            a, b = (apply("Conj", x) if flag else x for x, flag in zip((a, b), flags))
        if output_type is not None and dtypes.as_dtype(output_type) is not a.dtype.base_dtype:
            attrs = {"adj_x": flip_a, "adj_y": flip_b, "Tout": output_type}
            return apply("BatchMatMulV3", a, b, name=scope, **attrs)
        if is_batched:
            return apply("BatchMatMulV2", a, b, adj_x=flip_a, adj_y=flip_b, name=scope)
        return apply("MatMul", a, b, transpose_a=flip_a, transpose_b=flip_b, name=scope)


def matvec(
    a: Any,
    b: Any,
    transpose_a: bool = False,
    adjoint_a: bool = False,
    a_is_sparse: bool = False,
    b_is_sparse: bool = False,
    name: str | None = None,
) -> Tensor:
    with name_scope(name, "MatVec", [a, b]):
        a, b = _factors(a, b)
        product = matmul(a, apply("ExpandDims", b, -1), transpose_a, adjoint_a=adjoint_a)
        return apply("Squeeze", product, squeeze_dims=[-1])


def matrix_transpose(
    a: Any, name: str | None = "matrix_transpose", conjugate: bool = False
) -> Tensor:
    """Swaps the last two axes. Real numbers are their own conjugates."""
    with name_scope(name, "matrix_transpose", [a]):
        a = convert(a, name="a")
        if conjugate and a.dtype.is_complex:
            a = apply("Conj", a)
        if a.rank is not None and a.rank < 2:
            raise ValueError(f"{a.name} has shape {shapes.describe(a.dims)}, so is not a matrix.")
        if a.rank is None:
            return apply("Einsum", [a], equation="...ij->...ji", name="transpose")
        return transposed(a, [*range(a.rank - 2), a.rank - 1, a.rank - 2])


def cross(a: Any, b: Any, name: str | None = None) -> Tensor:
    return apply("Cross", a, b, name=name)


def trace(x: Any, name: str | None = None) -> Tensor:
    with name_scope(name, "Trace", [x]) as scope:
        return apply("Sum", matrix_diag_part(x), [-1], name=scope)


def tensordot(a: Any, b: Any, axes: Any, name: str | None = None) -> Tensor:
    """Sums products over `axes`: a count of `a`'s last and `b`'s first axes, or a list for each."""
    with name_scope(name, "Tensordot", [a, b]) as scope:
        a, b = _factors(a, b)
        ranks = known_rank(a, "tensordot"), known_rank(b, "tensordot")
        a_axes, b_axes = _contracted_axes(axes, *ranks)
        a_free = [axis for axis in range(ranks[0]) if axis not in a_axes]
        b_free = [axis for axis in range(ranks[1]) if axis not in b_axes]
        for i, j in zip(a_axes, b_axes):
            if not a.shape[i : i + 1].is_compatible_with(b.shape[j : j + 1]):
                raise ValueError(f"Axis {i} of {a!r} and axis {j} of {b!r} differ in size.")
        product = matmul(_as_matrix(a, a_free, a_axes), _as_matrix(b, b_axes, b_free))
        if len(a_free) == len(b_free) == 1:
            return product
        sizes = _sizes(a, a_free) + _sizes(b, b_free)
        return apply("Reshape", product, convert(sizes, dtypes.int32, "shape"), name=scope)


def _contracted_axes(axes: Any, a_rank: int, b_rank: int) -> tuple[list[int], list[int]]:
    axes = build.constant_value(axes) if isinstance(axes, Operand) else axes
    if axes is None:
        raise ValueError("tensordot needs axes that are known when the graph is built.")
    if not isinstance(axes, list | tuple) and np.ndim(axes) == 0:
        if not 0 <= axes <= min(a_rank, b_rank):
            raise ValueError(f"Cannot sum over {axes} axes of ranks {a_rank} and {b_rank}.")
        return list(range(a_rank - axes, a_rank)), list(range(axes))
    if len(axes) != 2 or np.size(axes[0]) != np.size(axes[1]):
        raise ValueError(f"axes must be a number or two lists of one length, not {axes}.")
    first, second = (
        [shapes.normalize_axis(axis, rank) for axis in np.ravel(listed)]
        for listed, rank in zip(axes, (a_rank, b_rank))
    )
    return first, second


def _sizes(x: Tensor, axes: Sequence[int]) -> list[Any]:
    """Numbers where they are known, and tensors elsewhere."""
    sizes = x.shape.as_list()
    return [build.shape_of(x)[axis] if sizes[axis] is None else sizes[axis] for axis in axes]


def _as_matrix(x: Tensor, rows: list[int], columns: list[int]) -> Tensor:
    order = rows + columns
    ordered = x if order == sorted(order) else transposed(x, order)
    if len(rows) == len(columns) == 1:
        return ordered
    return apply("Reshape", ordered, [math.prod(_sizes(x, axes)) for axes in (rows, columns)])


def einsum(
    equation: str, *inputs: Any, optimize: str = "greedy", name: str | None = None
) -> Tensor:
    """Einstein summation. More than two operands are multiplied from left to right."""
    left, arrow, result = "".join(equation.split()).partition("->")
    terms = left.split(",")
    if len(terms) != len(inputs):
        raise ValueError(f"{equation!r} has {len(terms)} operands, but {len(inputs)} were given.")
    if not arrow:
        unrepeated = sorted(x for x in left if x.isalpha() and left.count(x) == 1)
        result = (_ELLIPSIS if _ELLIPSIS in left else "") + "".join(unrepeated)
    operands = list(inputs)
    with name_scope(name, "einsum", operands):
        while len(operands) > 2:
            pair, later = ",".join(terms[:2]), "".join([*terms[2:], result])
            kept = dict.fromkeys(x for x in pair if x.isalpha() and x in later)
            terms[:2] = [(_ELLIPSIS if _ELLIPSIS in pair else "") + "".join(kept)]
            operands[:2] = [apply("Einsum", operands[:2], equation=f"{pair}->{terms[0]}")]
        return apply("Einsum", operands, equation=f"{','.join(terms)}->{result}")
