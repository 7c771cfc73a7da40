"""Inverses, determinants, linear systems and decompositions."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from nbtfdbg.graph.operation import Tensor
from nbtfdbg.ops.builder import build
from nbtfdbg.ops.builder.build import apply, convert, name_scope
from nbtfdbg.tf._api.math.diagonals import eye
from nbtfdbg.tf._api.math.products import matmul, matrix_transpose

__all__ = [
    "cholesky",
    "cholesky_solve",
    "matrix_determinant",
    "matrix_inverse",
    "matrix_solve",
    "matrix_solve_ls",
    "matrix_triangular_solve",
    "qr",
    "self_adjoint_eig",
    "self_adjoint_eigvals",
    "svd",
]


class LogMatrixDeterminant(NamedTuple):
    sign: Tensor
    log_abs_determinant: Tensor


class Qr(NamedTuple):
    q: Tensor
    r: Tensor


def matrix_inverse(input: Any, adjoint: bool = False, name: str | None = None) -> Tensor:
    return apply("MatrixInverse", input, adjoint=adjoint, name=name)


def matrix_determinant(input: Any, name: str | None = None) -> Tensor:
    return apply("MatrixDeterminant", input, name=name)


def slogdet(input: Any, name: str | None = None) -> LogMatrixDeterminant:
    return LogMatrixDeterminant(*apply("LogMatrixDeterminant", input, name=name))


def logdet(matrix: Any, name: str | None = None) -> Tensor:
    """The logarithm of the determinant's magnitude."""
    with name_scope(name, "logdet", [matrix]):
        return slogdet(matrix).log_abs_determinant


def cholesky(input: Any, name: str | None = None) -> Tensor:
    return apply("Cholesky", input, name=name)


def matrix_solve(matrix: Any, rhs: Any, adjoint: bool = False, name: str | None = None) -> Tensor:
    return apply("MatrixSolve", matrix, rhs, adjoint=adjoint, name=name)


def matrix_triangular_solve(
    matrix: Any, rhs: Any, lower: bool = True, adjoint: bool = False, name: str | None = None
) -> Tensor:
    with name_scope(name, "triangular_solve", [matrix, rhs]):
        return apply("MatrixTriangularSolve", matrix, rhs, lower=lower, adjoint=adjoint)


def cholesky_solve(chol: Any, rhs: Any, name: str | None = None) -> Tensor:
    with name_scope(name, "cholesky_solve", [chol, rhs]):
        return matrix_triangular_solve(chol, matrix_triangular_solve(chol, rhs), adjoint=True)


def matrix_solve_ls(
    matrix: Any, rhs: Any, l2_regularizer: Any = 0.0, fast: bool = True, name: str | None = None
) -> Tensor:
    """Least squares. `fast` uses the normal equations, and needs a matrix of full rank."""
    with name_scope(name, "matrix_solve_ls", [matrix, rhs]):
        matrix = convert(matrix, name="matrix")
        if not fast:
            return matmul(pinv(matrix, np.finfo(matrix.dtype.numpy).eps), rhs)
        rows, columns = (matrix.dims or (None, None))[-2:]
        if rows is None and columns is not None:
            rows = columns  # a batch of examples, of which there are normally enough
        if rows is None or columns is None:
            raise ValueError(f"matrix_solve_ls must know how many columns {matrix.name} has.")
        is_tall = rows >= columns
        ridge = eye(min(rows, columns), dtype=matrix.dtype) * l2_regularizer
        factor = cholesky(matmul(matrix, matrix, is_tall, not is_tall) + ridge)
        if is_tall:
            return cholesky_solve(factor, matmul(matrix, rhs, transpose_a=True))
        return matmul(matrix, cholesky_solve(factor, rhs), transpose_a=True)


def pinv(a: Any, rcond: Any = None, validate_args: bool = False, name: str | None = None) -> Tensor:
    """The pseudo-inverse. Singular values below `rcond` times the largest count as 0."""
    with name_scope(name, "pinv", [a]):
        a = convert(a, name="a")
        values, left, right = svd(a)
        if rcond is None:
            size = build.cast(apply("Max", build.shape_of(a)[-2:], 0), a.dtype)
            rcond = size * (10 * np.finfo(a.dtype.numpy).eps)
        cutoff = apply("Max", values, -1) * rcond
        divisors = apply("SelectV2", values > cutoff[..., None], values, np.inf)
        return matmul(right / divisors[..., None, :], left, adjoint_b=True)


def adjoint(matrix: Any, name: str | None = None) -> Tensor:
    return matrix_transpose(matrix, name or "adjoint", conjugate=True)


def self_adjoint_eig(tensor: Any, name: str | None = None) -> tuple[Tensor, Tensor]:
    """The eigenvalues in rising order, and the eigenvectors as columns."""
    values, vectors = apply("SelfAdjointEigV2", tensor, name=name)
    return values, vectors


def self_adjoint_eigvals(tensor: Any, name: str | None = None) -> Tensor:
    return apply("SelfAdjointEigV2", tensor, compute_v=False, name=name)[0]


def svd(
    tensor: Any, full_matrices: bool = False, compute_uv: bool = True, name: str | None = None
) -> Any:
    """`s, u, v`, where `tensor` is `u @ diag(s) @ v^T`; or only `s`."""
    outputs = apply("Svd", tensor, full_matrices=full_matrices, compute_uv=compute_uv, name=name)
    return tuple(outputs) if compute_uv else outputs[0]


def qr(input: Any, full_matrices: bool = False, name: str | None = None) -> Qr:
    return Qr(*apply("Qr", input, full_matrices=full_matrices, name=name))
