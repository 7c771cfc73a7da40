"""Ops that pick parts of a tensor by index."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from nbtfdbg.graph import dtypes, shapes
from nbtfdbg.graph.operation import Operation, Tensor
from nbtfdbg.graph.registry import register
from nbtfdbg.graph.shapes import Shape, describe, normalize_axis
from nbtfdbg.kernels import indexing
from nbtfdbg.kernels.program import Program
from nbtfdbg.ops.builder.build import apply, cast, constant, constant_value, shape_of
from nbtfdbg.ops.builder.slices import IndexedSlices
from nbtfdbg.ops.common.checks import check_indices, index_error
from nbtfdbg.ops.common.shape_rules import of_rank, require_rank_at_least, scalar
from nbtfdbg.ops.common.views import Movement, zero_like

_FIRST_AXIS = np.array(0)


def require_integers(op: Operation, input: int) -> None:
    tensor = op.inputs[input]
    if not tensor.dtype.is_integer:
        raise ValueError(f"indices must be integers, but {tensor.name} is {tensor.dtype.name}")


def _batch_dims(op: Operation, indices_rank: int) -> int:
    stated = op.attrs.get("batch_dims", 0)
    if abs(stated) > indices_rank:
        raise ValueError(f"batch_dims is {stated}, but the indices have {indices_rank} axes")
    return stated + indices_rank if stated < 0 else stated


def _counted(axis: int) -> str:
    return f"entries along axis {axis}" if axis else "rows"


@register
class GatherV2(Movement):
    signature = "params: Tparams, indices: Tindices, axis: Taxis -> output: Tparams"
    defaults = {"batch_dims": 0}
    static_inputs = ("axis",)

    def shape_rule(self, op: Operation, params: Shape, indices: Shape, axis: Any = 0) -> Shape:
        require_integers(op, 1)
        require_rank_at_least(params, 1)
        if params is None or indices is None:
            return None
        axis, batch_dims = scalar(axis, "the axis"), _batch_dims(op, len(indices))
        if axis is None:
            return of_rank(len(params) + len(indices) - 1 - batch_dims)
        axis = normalize_axis(axis, len(params))
        if axis < batch_dims:
            raise ValueError(f"axis {axis} is one of the {batch_dims} batch axes")
        batch: Any = shapes.merge(params[:batch_dims], indices[:batch_dims])
        return (*batch, *params[batch_dims:axis], *indices[batch_dims:], *params[axis + 1 :])

    def _layout(self, op: Operation, params: Any, indices: Any, axis: Any) -> tuple[Any, int, int]:
        """The output's shape, the axis and the number of batch axes. `op` may be any gather."""
        shape = self.shape_rule(op, params.shape, indices.shape, axis.tolist())
        return shape, axis.item() % params.ndim, _batch_dims(op, indices.ndim)

    def bind(
        self, op: Operation, program: Program, params: Any, indices: Any, axis: Any = _FIRST_AXIS
    ) -> np.ndarray:
        _, axis, batch_dims = self._layout(op, params, indices, axis)

        def error() -> Exception:
            return index_error(op, 1, indices, params.shape[axis], _counted(axis))

        return indexing.take(program, params, indices, axis, batch_dims, error)

    def compute(self, op: Operation, params: Any, indices: Any, axis: Any = _FIRST_AXIS) -> Any:
        shape, axis, batch_dims = self._layout(op, params, indices, axis)
        output = np.empty(shape, params.dtype)
        if output.size:
            check_indices(op, 1, indices, params.shape[axis], _counted(axis))
            for batch in np.ndindex(shape[:batch_dims]):
                chosen = indices[(*batch, ...)].astype(np.intp)
                output[batch] = params[batch].take(chosen, axis - batch_dims)
        return output

    def gradient(self, op: Operation, grad: Tensor) -> list[Any]:
        params, indices, *rest = op.inputs
        axis = rest[0] if rest else 0
        known, batch_dims = constant_value(axis), op.attrs.get("batch_dims", 0)
        shape = shape_of(params)
        if known == 0 and not batch_dims:
            count = apply("Reshape", apply("Size", indices), [1])
            values = apply("Reshape", grad, apply("ConcatV2", [count, shape[1:]], 0))
            return [IndexedSlices(values, apply("Reshape", indices, count), shape)]
        # Gathering the numbers of the slices tells to which slice each part of `grad` belongs.
        axis = cast(rest[0], dtypes.int32)
        leading = shape[: axis % apply("Size", shape) + 1]
        count = apply("Prod", leading, 0)
        numbers = apply("Reshape", apply("Range", 0, count, 1), leading)
        sources = apply("GatherV2", numbers, indices, -1, batch_dims=batch_dims)
        return [apply("Reshape", apply("UnsortedSegmentSum", grad, sources, count), shape)]


register(
    GatherV2().variant(
        "Gather",
        signature="params: Tparams, indices: Tindices -> output: Tparams",
        defaults={"validate_indices": True},
    )
)


def gather_or_zeros(table: Tensor, indices: Tensor) -> Tensor:
    """The rows of `table` at `indices`, and a row of zeros for each negative index."""
    one_row = apply("ConcatV2", [[1], shape_of(table)[1:]], 0)
    zeros = apply("Fill", one_row, constant(0, table.dtype))
    rows = apply("Maximum", cast(indices, dtypes.int64) + 1, 0)
    return apply("GatherV2", apply("ConcatV2", [zeros, table], 0), rows, 0)


def slices_shape(tensor: Shape, indices: Shape) -> Shape:
    """The shape of the parts of `tensor` at the positions along the last axis of `indices`."""
    require_rank_at_least(tensor, 1)
    require_rank_at_least(indices, 1)
    if tensor is None or indices is None or (depth := indices[-1]) is None:
        return None
    if depth > len(tensor):
        raise ValueError(f"{describe(tensor)} has too few axes for positions of {depth} numbers")
    return (*indices[:-1], *tensor[depth:])


def as_rows(tensor: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """`tensor` with the axes that the positions in `indices` cover merged into one."""
    depth = indices.shape[-1]
    return tensor.reshape(math.prod(tensor.shape[:depth]), *tensor.shape[depth:])


def ignores_bad_positions(op: Operation) -> bool:
    policy = op.attrs["bad_indices_policy"]
    if policy not in ("", "DEFAULT", "ERROR", "IGNORE"):
        raise ValueError(f"bad_indices_policy must be DEFAULT, ERROR or IGNORE, not {policy!r}")
    return policy == "IGNORE"


def _position_error(op: Operation, input: int, indices: np.ndarray, shape: Any) -> Exception:
    limits = np.array(shape[: indices.shape[-1]], np.int64)
    return index_error(op, input, indices, limits, "entries along that axis")


def bind_row_numbers(op: Operation, program: Program, input: int, indices: Any, shape: Any) -> Any:
    """Which of `as_rows` each position means. `indices` is input number `input` of `op`."""
    sizes = shape[: indices.shape[-1]]
    return indexing.flat_indices(
        program, indices, sizes, lambda: _position_error(op, input, indices, shape)
    )


def row_numbers(op: Operation, input: int, indices: np.ndarray, shape: Any) -> np.ndarray:
    """`bind_row_numbers` for a NumPy kernel. A position that the op ignores gives -1."""
    sizes = shape[: indices.shape[-1]]
    steps = np.array([math.prod(sizes[axis + 1 :]) for axis in range(len(sizes))], np.int64)
    rows = np.asarray(indices.astype(np.int64) @ steps)
    is_outside = (indices < 0) | (indices >= np.array(sizes, np.int64))
    if np.count_nonzero(is_outside):
        if not ignores_bad_positions(op):
            raise _position_error(op, input, indices, shape)
        rows[is_outside.any(-1)] = -1
    return rows


@register
class GatherNd(Movement):
    signature = "params: Tparams, indices: Tindices -> output: Tparams"
    defaults = {"bad_indices_policy": ""}

    def shape_rule(self, op: Operation, params: Shape, indices: Shape) -> Shape:
        require_integers(op, 1)
        ignores_bad_positions(op)
        return slices_shape(params, indices)

    def can_bind(self, op: Operation) -> bool:
        return super().can_bind(op) and op.attrs["bad_indices_policy"] != "IGNORE"

    def bind(self, op: Operation, program: Program, params: Any, indices: Any) -> np.ndarray:
        self.output_shape(op, params, indices)
        rows = bind_row_numbers(op, program, 1, indices, params.shape)
        return indexing.take(program, as_rows(params, indices), rows)

    def compute(self, op: Operation, params: np.ndarray, indices: np.ndarray) -> np.ndarray:
        shape = self.output_shape(op, params, indices)
        rows = row_numbers(op, 1, indices, params.shape)
        if not ignores_bad_positions(op):
            return as_rows(params, indices).take(rows.ravel(), 0).reshape(shape)
        output = np.full(shape, zero_like(op, params))
        output[rows >= 0] = as_rows(params, indices)[rows[rows >= 0]]
        return output

    def gradient(self, op: Operation, grad: Tensor) -> list[Any]:
        params, indices = op.inputs
        shape = shape_of(params, indices.dtype.base_dtype)
        if indices.rank == 2 and indices.shape[1] == 1 and not ignores_bad_positions(op):
            return [IndexedSlices(grad, apply("Reshape", indices, [-1]), shape)]
        policy = op.attrs["bad_indices_policy"]
        return [apply("ScatterNd", indices, grad, shape, bad_indices_policy=policy)]
