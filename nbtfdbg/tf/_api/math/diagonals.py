"""Diagonals, bands and identity matrices."""

from __future__ import annotations

from typing import Any

import numpy as np

from nbtfdbg.graph import dtypes
from nbtfdbg.graph.operation import Tensor
from nbtfdbg.ops.builder.build import apply, cast, convert, name_scope

__all__ = [
    "diag", "diag_part", "eye", "matrix_band_part", "matrix_diag", "matrix_diag_part",
    "matrix_set_diag",
]  # fmt: skip


def diag(diagonal: Any, name: str | None = None) -> Tensor:
    return apply("Diag", diagonal, name=name)


def diag_part(input: Any, name: str | None = None) -> Tensor:
    return apply("DiagPart", input, name=name)


def _padding(x: Tensor, value: Any) -> Any:
    return bool(value) if x.dtype.is_bool and isinstance(value, int) else value


def matrix_diag(
    diagonal: Any,
    name: str | None = "diag",
    k: Any = 0,
    num_rows: Any = -1,
    num_cols: Any = -1,
    padding_value: Any = 0,
    align: str = "RIGHT_LEFT",
) -> Tensor:
    diagonal = convert(diagonal)
    inputs = diagonal, k, num_rows, num_cols, _padding(diagonal, padding_value)
    return apply("MatrixDiagV3", *inputs, align=align, name=name)


def matrix_diag_part(
    input: Any,
    name: str | None = "diag_part",
    k: Any = 0,
    padding_value: Any = 0,
    align: str = "RIGHT_LEFT",
) -> Tensor:
    x = convert(input)
    return apply("MatrixDiagPartV3", x, k, _padding(x, padding_value), align=align, name=name)


def matrix_set_diag(
    input: Any, diagonal: Any, name: str | None = "set_diag", k: Any = 0, align: str = "RIGHT_LEFT"
) -> Tensor:
    return apply("MatrixSetDiagV3", input, diagonal, k, align=align, name=name)


def matrix_band_part(input: Any, num_lower: Any, num_upper: Any, name: str | None = None) -> Tensor:
    return apply("MatrixBandPart", input, num_lower, num_upper, name=name)


def eye(
    num_rows: Any,
    num_columns: Any = None,
    batch_shape: Any = None,
    dtype: Any = dtypes.float32,
    name: str | None = None,
) -> Tensor:
    with name_scope(name, "eye", [num_rows, num_columns, batch_shape]):
        sizes = num_rows, num_rows if num_columns is None else num_columns
        shape = convert([cast(convert(size), dtypes.int32) for size in sizes], name="shape")
        if batch_shape is not None:
            batch = cast(convert(batch_shape, preferred_dtype=dtypes.int32), dtypes.int32)
            shape = apply("ConcatV2", [batch, shape], 0, name="concat")
        ones = apply("Fill", shape, np.ones((), dtypes.as_dtype(dtype).numpy), name="ones")
        return matrix_band_part(ones, 0, 0, "diag")
