"""Inverses, determinants, Cholesky factors and linear systems, for batches of matrices.

The eliminations are written out, because `numpy.linalg` works in float64 and stops at the first
bad matrix: it would hide the overflows and zero pivots that a float32 program meets.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from nbtfdbg.graph import dtypes, shapes
from nbtfdbg.graph.errors import Element, InvalidArgumentError
from nbtfdbg.graph.faults import Explanation, Fault, format_number, format_position
from nbtfdbg.graph.fixes import Fix
from nbtfdbg.graph.operation import Operation, Tensor
from nbtfdbg.graph.registry import OpDef, register
from nbtfdbg.graph.shapes import Shape
from nbtfdbg.ops.builder import build
from nbtfdbg.ops.builder.build import apply
from nbtfdbg.ops.common.checks import first_position

RIDGE = Fix("add_ridge")


def square_shape(shape: Shape) -> Shape:
    if shape is None:
        return None
    if len(shape) < 2 or not shapes.are_compatible(shape[-2:-1], shape[-1:]):
        raise ValueError(f"shape {shapes.describe(shape)} is not that of square matrices")
    size = shape[-1] if shape[-2] is None else shape[-2]
    return (*shape[:-2], size, size)


def _diagonal(matrices: np.ndarray) -> np.ndarray:
    return np.diagonal(matrices, axis1=-2, axis2=-1)


class _Factors(NamedTuple):
    """LU with row exchanges: L below the diagonal of `packed`, and U on and above it."""

    packed: np.ndarray
    order: np.ndarray
    sign: np.ndarray

    @property
    def pivots(self) -> np.ndarray:
        return _diagonal(self.packed)


def _factorize(matrices: np.ndarray) -> _Factors:
    square_shape(matrices.shape)
    batch, size = matrices.shape[:-2], matrices.shape[-1]
    count = int(np.prod(batch))
    packed, each = matrices.reshape(count, size, size).copy(), np.arange(count)
    order, sign = np.tile(np.arange(size), (count, 1)), np.ones(count, matrices.dtype)
    for k in range(size):
        best = k + np.abs(packed[:, k:, k]).argmax(axis=1)
        for rows in (packed, order):
            rows[each, k], rows[each, best] = rows[each, best], rows[each, k]
        sign[best != k] *= -1
        pivot = packed[:, k, k, None]
        packed[:, k + 1 :, k] /= np.where(pivot == 0, 1, pivot)
        packed[:, k + 1 :, k + 1 :] -= packed[:, k + 1 :, k, None] * packed[:, k, None, k + 1 :]
    return _Factors(
        packed.reshape(matrices.shape), order.reshape(*batch, size), sign.reshape(batch)
    )


def _substitute(triangle: np.ndarray, rhs: np.ndarray, lower: bool, unit: bool = False) -> Any:
    """Solves a triangular system. With `unit`, the diagonal counts as ones."""
    batch = np.broadcast_shapes(triangle.shape[:-2], rhs.shape[:-2])
    solution, size = np.broadcast_to(rhs, batch + rhs.shape[-2:]).copy(), triangle.shape[-1]
    for k in range(size) if lower else reversed(range(size)):
        row, known = slice(k, k + 1), slice(0, k) if lower else slice(k + 1, size)
        solution[..., row, :] -= triangle[..., row, known] @ solution[..., known, :]
        if not unit:
            solution[..., row, :] /= triangle[..., row, row]
    return solution


def _oriented(op: Operation, matrices: np.ndarray) -> np.ndarray:
    return matrices.swapaxes(-1, -2) if op.attrs["adjoint"] else matrices


def _require_invertible(op: Operation, matrices: np.ndarray, pivots: np.ndarray) -> None:
    unusable = ~(np.abs(pivots) > 0)
    if not unusable.any():
        return
    *batch, k = first_position(unusable)
    matrix = matrices[tuple(batch)]
    is_finite = np.isfinite(matrix)
    position = (k, k) if is_finite.all() else first_position(~is_finite)
    cause = f"pivot {k} is 0" if is_finite.all() else f"it holds {format_number(matrix[position])}"
    raise InvalidArgumentError(
        None,
        op,
        f"The matrix {op.inputs[0].name}{format_position(batch)} is not invertible: {cause}.",
        element=Element(0, (*batch, *position)),
        fix=RIDGE if is_finite.all() else Fix("find_source"),
    )


def _solve(op: Operation, matrices: np.ndarray, rhs: np.ndarray) -> np.ndarray:
    factors = _factorize(_oriented(op, matrices))
    _require_invertible(op, matrices, factors.pivots)
    rhs = np.take_along_axis(rhs, factors.order[..., None], axis=-2)
    return _substitute(factors.packed, _substitute(factors.packed, rhs, True, unit=True), False)


def product(a: Tensor, b: Tensor, adj_x: bool = False, adj_y: bool = False) -> Tensor:
    return apply("BatchMatMulV2", a, b, adj_x=adj_x, adj_y=adj_y, name="MatMul")


def transposed(matrices: Tensor) -> Tensor:
    return apply("Einsum", [matrices], equation="...ij->...ji", name="transpose")


def _culprit(fault: Fault, batch: tuple[int, ...]) -> tuple[str, np.ndarray]:
    """The name and the values of the matrix behind a bad element."""
    return fault.op.inputs[0].name + format_position(batch), fault.inputs[0][batch]


class _OnMatrices(OpDef):
    signature = "input: T -> output: T"
    allowed_types = (dtypes.float32, dtypes.float64)

    def shapes(self, op: Operation) -> list[Shape]:
        return [square_shape(op.inputs[0].dims)]

    def compute(self, op: Operation, *inputs: np.ndarray) -> Any:
        square_shape(inputs[0].shape)
        with np.errstate(all="ignore"):
            return self.evaluate(op, *inputs)

    def evaluate(self, op: Operation, /, *inputs: Any, **_: Any) -> Any:
        raise NotImplementedError


class _Inverting(_OnMatrices):
    defaults = {"adjoint": False}
    has_singular_inputs = True

    def explain(self, fault: Fault) -> Explanation | None:
        batch = fault.element_of(0).position[:-2]
        name, matrix = _culprit(fault, batch)
        pivots = np.abs(self.pivots(matrix))
        k = int(pivots.argmin())
        if not pivots[k] < 1:
            return None
        return Explanation(
            f"the matrix {name} is nearly singular: it divides by pivots as small as "
            f"{format_number(pivots[k])}",
            RIDGE,
            [Element(0, (*batch, k, k))],
        )

    def pivots(self, matrix: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            return _factorize(matrix).pivots


@register
class MatrixInverse(_Inverting):
    def evaluate(self, op: Operation, matrices: np.ndarray) -> np.ndarray:
        identity = np.eye(matrices.shape[-1], dtype=matrices.dtype)
        return _solve(op, matrices, np.broadcast_to(identity, matrices.shape))

    def gradient(self, op: Operation, grad: Tensor) -> Tensor:
        inverse = op.outputs[0]
        result = -product(inverse, product(grad, inverse, adj_y=True), adj_x=True)
        return transposed(result) if op.attrs["adjoint"] else result


@register
class MatrixSolve(_Inverting):
    signature = "matrix: T, rhs: T -> output: T"
    join_batches: Any = staticmethod(shapes.merge)

    def shapes(self, op: Operation) -> list[Shape]:
        return [self.solution_shape(op.inputs[0].dims, op.inputs[1].dims)]

    def solution_shape(self, matrices: Shape, rhs: Shape) -> Shape:
        matrices = square_shape(matrices)
        if matrices is None or rhs is None:
            return None
        if len(rhs) < 2 or not shapes.are_compatible(matrices[-1:], rhs[-2:-1]):
            raise ValueError(
                f"matrices of shape {shapes.describe(matrices)} do not fit right-hand sides of "
                f"shape {shapes.describe(rhs)}"
            )
        rows = matrices[-1] if rhs[-2] is None else rhs[-2]
        return (*self.join_batches(matrices[:-2], rhs[:-2]), rows, rhs[-1])

    def evaluate(self, op: Operation, matrices: np.ndarray, rhs: np.ndarray) -> np.ndarray:
        self.solution_shape(matrices.shape, rhs.shape)
        return _solve(op, matrices, rhs) if rhs.size else rhs.copy()

    def gradient(self, op: Operation, grad: Tensor) -> list[Any]:
        attrs = {name: op.attrs[name] for name in self.defaults}
        attrs["adjoint"] = not op.attrs["adjoint"]
        for_rhs = apply(op.type, op.inputs[0], grad, **attrs)
        solution = op.outputs[0]
        left, right = (solution, for_rhs) if op.attrs["adjoint"] else (for_rhs, solution)
        return [-product(left, right, adj_y=True), for_rhs]


@register
class MatrixTriangularSolve(MatrixSolve):
    defaults = {"lower": True, "adjoint": False}
    join_batches = staticmethod(shapes.broadcast)

    def evaluate(self, op: Operation, matrices: np.ndarray, rhs: np.ndarray) -> np.ndarray:
        self.solution_shape(matrices.shape, rhs.shape)
        return _substitute(_oriented(op, matrices), rhs, op.attrs["lower"] != op.attrs["adjoint"])

    def gradient(self, op: Operation, grad: Tensor) -> list[Any]:
        for_matrices, for_rhs = super().gradient(op, grad)
        band = (-1, 0) if op.attrs["lower"] else (0, -1)
        return build.unbroadcast(op.inputs, [apply("MatrixBandPart", for_matrices, *band), for_rhs])

    def pivots(self, matrix: np.ndarray) -> np.ndarray:
        return _diagonal(matrix)


@register
class MatrixDeterminant(_OnMatrices):
    def shapes(self, op: Operation) -> list[Shape]:
        shape = square_shape(op.inputs[0].dims)
        return [None if shape is None else shape[:-2]] * len(op.outputs)

    def evaluate(self, op: Operation, matrices: np.ndarray) -> Any:
        factors = _factorize(matrices)
        determinant = factors.sign * np.prod(factors.pivots, axis=-1, dtype=np.float64)
        return np.asarray(determinant, matrices.dtype)

    def gradient(self, op: Operation, grad: Tensor) -> Tensor:
        return _scaled_inverse(op, grad * op.outputs[0])

    def explain(self, fault: Fault) -> Explanation | None:
        name, matrix = _culprit(fault, fault.position)
        digits = np.linalg.slogdet(matrix.astype(np.float64))[1] / np.log(10)
        if not np.isfinite(digits):
            return None
        return Explanation(
            f"the determinant of {name} is about 1e{digits:.0f}, which {matrix.dtype} cannot hold",
            Fix("log_determinant"),
        )


def _scaled_inverse(op: Operation, scale: Tensor) -> Tensor:
    scale = apply("ExpandDims", apply("ExpandDims", scale, -1), -1)
    return scale * apply("MatrixInverse", op.inputs[0], adjoint=True)


@register
class LogMatrixDeterminant(MatrixDeterminant):
    signature = "input: T -> sign: T, log_abs_determinant: T"
    has_singular_inputs = True

    def evaluate(self, op: Operation, matrices: np.ndarray) -> Any:
        factors = _factorize(matrices)
        sign = factors.sign * np.prod(np.sign(factors.pivots), axis=-1)
        return [np.asarray(sign), np.asarray(np.log(np.abs(factors.pivots)).sum(axis=-1))]

    def gradient(self, op: Operation, *grads: Tensor) -> Tensor:
        return _scaled_inverse(op, grads[1])

    def explain(self, fault: Fault) -> Explanation | None:
        if fault.value != -np.inf:
            return None
        name, _ = _culprit(fault, fault.position)
        return Explanation(f"the matrix {name} is singular, so this is log(0)", RIDGE)


def _cholesky(matrices: np.ndarray) -> np.ndarray:
    """The factor. A matrix that has none gets NaN on the diagonal from its first bad column on."""
    lower = np.zeros_like(matrices)
    for k in range(matrices.shape[-1]):
        column = matrices[..., k:, k] - (lower[..., k:, :k] @ lower[..., k, :k, None])[..., 0]
        root = np.sqrt(np.where(column[..., :1] > 0, column[..., :1], np.nan))
        lower[..., k:, k] = column / root
        lower[..., k, k] = root[..., 0]
    return lower


@register
class Cholesky(_OnMatrices):
    has_singular_inputs = True

    def evaluate(self, op: Operation, matrices: np.ndarray) -> np.ndarray:
        lower = _cholesky(matrices)
        lower[np.isnan(_diagonal(lower)).any(axis=-1)] = np.nan
        return np.tril(lower)

    def gradient(self, op: Operation, grad: Tensor) -> Tensor:
        lower = op.outputs[0]
        inner = product(lower, grad, adj_x=True)
        inner = apply("MatrixBandPart", inner, -1, 0) - 0.5 * apply("MatrixBandPart", inner, 0, 0)
        half = apply("MatrixTriangularSolve", lower, inner, adjoint=True)
        whole = apply("MatrixTriangularSolve", lower, transposed(half), adjoint=True)
        return 0.5 * (whole + transposed(whole))

    def explain(self, fault: Fault) -> Explanation | None:
        batch = fault.position[:-2]
        name, matrix = _culprit(fault, batch)
        if not np.isfinite(matrix).all():
            return None
        with np.errstate(all="ignore"):
            k = int(np.isnan(_diagonal(_cholesky(matrix))).argmax())
        smallest = np.linalg.eigvalsh(matrix.astype(np.float64))[0]
        return Explanation(
            f"the matrix {name} is not positive definite in {matrix.dtype}: factorising fails at "
            f"row {k}, and its smallest eigenvalue is {format_number(smallest)}",
            RIDGE.then(Fix("learn_triangular")),
            [Element(0, (*batch, k, k))],
        )
