"""Eigenvalues, singular values and QR. The signs of the vectors may differ from TensorFlow's."""

from __future__ import annotations

from typing import Any

import numpy as np

from nbtfdbg.graph import dtypes
from nbtfdbg.graph.errors import Element, InvalidArgumentError
from nbtfdbg.graph.faults import Explanation, Fault, format_number, format_position
from nbtfdbg.graph.fixes import Fix
from nbtfdbg.graph.operation import Operation, Tensor
from nbtfdbg.graph.registry import register
from nbtfdbg.graph.shapes import Shape
from nbtfdbg.ops.builder.build import apply
from nbtfdbg.ops.common.checks import first_position
from nbtfdbg.ops.common.shape_rules import ShapeRule, require_rank_at_least
from nbtfdbg.ops.linalg.solvers import product, square_shape, transposed


class _Decomposition(ShapeRule):
    allowed_types = (dtypes.float32, dtypes.float64)

    def factors(self, op: Operation, matrices: np.ndarray) -> Any:
        """The outputs that were asked for, from finite matrices."""
        raise NotImplementedError

    def compute(self, op: Operation, matrices: np.ndarray) -> list[np.ndarray]:
        self.output_shape(op, matrices)
        is_bad = ~np.isfinite(matrices).all(axis=(-2, -1))
        with np.errstate(all="ignore"):
            found = self.factors(op, np.where(is_bad[..., None, None], 0, matrices))
        for factor in found:
            factor[is_bad] = np.nan
        unwanted = [np.zeros(0, matrices.dtype)] * (len(op.outputs) - len(found))
        return [*map(np.ascontiguousarray, found), *unwanted]


def _sizes(op: Operation, shape: Any) -> tuple[Any, ...]:
    """The batch, rows, columns, the smaller of those two, and the widths of the two bases."""
    require_rank_at_least(shape, 2)
    *batch, rows, columns = shape
    least = None if None in (rows, columns) else min(rows, columns)
    widths = (rows, columns) if op.attrs["full_matrices"] else (least, least)
    return batch, rows, columns, least, *widths


def _require_thin(op: Operation) -> None:
    rows, columns = (op.inputs[0].dims or (None, None))[-2:]
    if op.attrs["full_matrices"] and (rows is None or rows != columns):
        raise NotImplementedError(f"{op.name} has no gradient unless full_matrices is false.")


def _inverse_or_zero(x: Tensor) -> Tensor:
    return x / (x * x + 1e-20)


def _inverse_gaps(values: Tensor) -> Tensor:
    """`1 / (values[j] - values[i])` at `[i, j]`, with 0 for equal values."""
    return _inverse_or_zero(values[..., None, :] - values[..., None])


@register
class SelfAdjointEigV2(_Decomposition):
    """Reads only the lower triangle."""

    signature = "input: T -> e: T, v: T"
    defaults = {"compute_v": True}

    def shape_rule(self, op: Operation, x: Shape) -> list[Shape]:
        x = square_shape(x)
        return [None if x is None else x[:-1], x if op.attrs["compute_v"] else (0,)]

    def compute(self, op: Operation, matrices: np.ndarray) -> list[np.ndarray]:
        self.output_shape(op, matrices)
        lower = np.tril(matrices)
        if not np.isfinite(lower).all():
            position = first_position(~np.isfinite(lower))
            raise InvalidArgumentError(
                None,
                op,
                f"{op.inputs[0].name}{format_position(position)} is "
                f"{format_number(lower[position])}, so the matrix has no eigenvalues.",
                element=Element(0, position),
                fix=Fix("find_source"),
            )
        return super().compute(op, lower)

    def factors(self, op: Operation, matrices: np.ndarray) -> Any:
        return np.linalg.eigh(matrices)[: 2 if op.attrs["compute_v"] else 1]

    def gradient(self, op: Operation, for_values: Tensor, for_vectors: Tensor) -> Tensor:
        inner = apply("MatrixDiag", for_values)
        if op.attrs["compute_v"]:
            values, vectors = op.outputs
            inner += _inverse_gaps(values) * product(vectors, for_vectors, adj_x=True)
        else:
            _, vectors = apply(op.type, op.inputs[0])
        grad = product(vectors, product(inner, vectors, adj_y=True))
        lower = apply("MatrixBandPart", grad + transposed(grad), -1, 0)
        return lower - apply("MatrixBandPart", grad, 0, 0)


@register
class Svd(_Decomposition):
    signature = "input: T -> s: T, u: T, v: T"
    defaults = {"compute_uv": True, "full_matrices": False}

    def shape_rule(self, op: Operation, x: Shape) -> list[Shape]:
        if x is None:
            return [None] * 3
        batch, rows, columns, least, left, right = _sizes(op, x)
        bases: list[Shape] = [(*batch, rows, left), (*batch, columns, right)]
        return [(*batch, least), *(bases if op.attrs["compute_uv"] else [(0,), (0,)])]

    def factors(self, op: Operation, matrices: np.ndarray) -> Any:
        if not op.attrs["compute_uv"]:
            return [np.linalg.svd(matrices, compute_uv=False)]
        left, values, right = np.linalg.svd(matrices, op.attrs["full_matrices"])
        return values, left, right.swapaxes(-1, -2)

    def gradient(self, op: Operation, for_values: Tensor, for_u: Tensor, for_v: Tensor) -> Tensor:
        if not op.attrs["compute_uv"]:
            _, u, v = apply(op.type, op.inputs[0])
            return product(u * for_values[..., None, :], v, adj_y=True)
        _require_thin(op)
        values, u, v = op.outputs
        gaps, across = _inverse_gaps(values * values), values[..., None, :]

        def turn_and_rest(basis: Tensor, grad: Tensor) -> tuple[Tensor, Tensor]:
            """The effects of moving a basis within its own span, and out of it."""
            within = product(basis, grad, adj_x=True)
            outside = grad - product(basis, within)
            return gaps * (within - transposed(within)) * across, outside * _inverse_or_zero(across)

        (u_turn, u_rest), (v_turn, v_rest) = turn_and_rest(u, for_u), turn_and_rest(v, for_v)
        inner = apply("MatrixDiag", for_values) + u_turn + transposed(v_turn)
        return product(product(u, inner) + u_rest, v, adj_y=True) + product(u, v_rest, adj_y=True)


@register
class Qr(_Decomposition):
    signature = "input: T -> q: T, r: T"
    defaults = {"full_matrices": False}

    def shape_rule(self, op: Operation, x: Shape) -> list[Shape]:
        if x is None:
            return [None] * 2
        batch, rows, columns, _, width, _ = _sizes(op, x)
        return [(*batch, rows, width), (*batch, width, columns)]

    def factors(self, op: Operation, matrices: np.ndarray) -> Any:
        return np.linalg.qr(matrices, "complete" if op.attrs["full_matrices"] else "reduced")

    def gradient(self, op: Operation, for_q: Tensor, for_r: Tensor) -> Tensor:
        _require_thin(op)
        q, r = op.outputs
        # The columns of a wide matrix beyond its leading square only pass through Q.
        size = apply("Shape", q)[-1]
        extra, for_extra = op.inputs[0][..., size:], for_r[..., size:]
        r, for_r = r[..., :size], for_r[..., :size]
        for_q += product(extra, for_extra, adj_y=True)
        mixed = product(r, for_r, adj_y=True) - product(for_q, q, adj_x=True)
        lower = apply("MatrixBandPart", mixed, -1, 0)
        symmetric = lower + transposed(lower) - apply("MatrixBandPart", mixed, 0, 0)
        rhs = transposed(for_q + product(q, symmetric))
        leading = transposed(apply("MatrixTriangularSolve", r, rhs, lower=False))
        return apply("ConcatV2", [leading, product(q, for_extra)], -1)

    def explain_gradient(self, forward: Operation, fault: Fault) -> Explanation | None:
        if fault.op.type != "MatrixTriangularSolve":
            return None
        return Explanation(
            f"the columns of {forward.inputs[0].name} are not independent, so R has a diagonal "
            "entry at or near 0, by which the gradient of a QR factorisation divides",
            Fix("dependent_columns"),
        )
