"""Ragged tensors, as saved text models have them: flat values, and where each level's rows end."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from nbtfdbg.graph import dtypes, shapes
from nbtfdbg.graph.operation import Operation
from nbtfdbg.graph.registry import register
from nbtfdbg.graph.shapes import Shape
from nbtfdbg.ops.common.checks import check_indices
from nbtfdbg.ops.common.shape_rules import ShapeRule


def _check_splits(levels: Sequence[np.ndarray], values: np.ndarray) -> None:
    counts = [*(splits.size - 1 for splits in levels[1:]), *values.shape[:1]]
    for splits, count in zip(levels, counts, strict=True):
        shapes.with_rank(splits.shape, 1)
        if splits[0] != 0 or splits[-1] != count or (np.diff(splits) < 0).any():
            raise ValueError(f"row splits must rise from 0 to {count}")


def _within_rows(lengths: np.ndarray) -> np.ndarray:
    """Counts from 0 in each row."""
    return np.arange(lengths.sum()) - np.repeat(lengths.cumsum() - lengths, lengths)


def _as_sparse(levels: Sequence[np.ndarray]) -> tuple[np.ndarray, list[int]]:
    """The index of each value, and the smallest shape that holds them."""
    shape = [len(levels[0]) - 1]
    indices = np.arange(shape[0])[:, None]
    for lengths in map(np.diff, levels):
        indices = np.column_stack([np.repeat(indices, lengths, 0), _within_rows(lengths)])
        shape.append(int(lengths.max(initial=0)))
    return indices, shape


@register
class RaggedTensorToSparse(ShapeRule):
    signature = (
        "rt_nested_splits: RAGGED_RANK*Tsplits, rt_dense_values: T"
        " -> sparse_indices: int64, sparse_values: T, sparse_dense_shape: int64"
    )
    defaults = {"Tsplits": dtypes.int64}

    def shape_rule(self, op: Operation, *inputs: Shape) -> list[Shape]:
        values = inputs[-1]
        rank = None if values is None else len(values) + len(inputs) - 1
        size = op.inputs[-1].shape.num_elements()
        return [(size, rank), (size,), (rank,)]

    def compute(self, op: Operation, *inputs: np.ndarray) -> list[Any]:
        *levels, values = inputs
        _check_splits(levels, values)
        outer, shape = _as_sparse(levels)
        inner = np.argwhere(np.ones(values.shape, bool))
        indices = np.hstack([outer[inner[:, 0]], inner[:, 1:]])
        return [indices, values.flatten(), [*shape, *values.shape[1:]]]


@register
class RaggedTensorToTensor(ShapeRule):
    """Pads or cuts the rows. A size of -1 in `shape` is that of the longest."""

    signature = (
        "shape: Tshape, values: T, default_value: T, "
        "row_partition_tensors: num_row_partition_tensors*Tindex -> result: T"
    )
    static_inputs = ("shape",)

    def shape_rule(self, op: Operation, wanted: Any, values: Shape, *_: Shape) -> Shape:
        if values is None:
            return None
        levels = sum(kind != "FIRST_DIM_SIZE" for kind in op.attrs["row_partition_types"])
        own = (None,) * (levels + 1) + values[1:]
        if not isinstance(wanted, list):
            return own if wanted is not None else (None,) * len(own)
        if len(wanted) != len(own):
            raise ValueError(f"the shape {wanted} is not of rank {len(own)}")
        return tuple(o if w is not None and w < 0 else w for w, o in zip(wanted, own))

    def _splits(self, op: Operation, partitions: Sequence[np.ndarray]) -> list[np.ndarray]:
        levels, rows = [], 0
        for kind, partition in zip(op.attrs["row_partition_types"], partitions, strict=True):
            if kind == "FIRST_DIM_SIZE":
                rows = partition.item()
                continue
            if kind == "VALUE_ROWIDS":
                if (np.diff(partition) < 0).any():
                    raise ValueError("the row of each value must not fall")
                partition = np.searchsorted(partition, np.arange(rows + 1))
            elif kind != "ROW_SPLITS":
                raise ValueError(f"rows are given by ROW_SPLITS or VALUE_ROWIDS, not {kind}")
            levels.append(partition)
            rows = partition[-1]
        return levels

    def compute(self, op: Operation, wanted: Any, values: Any, fill: Any, *partitions: Any) -> Any:
        levels = self._splits(op, partitions)
        _check_splits(levels, values)
        indices, outer = _as_sparse(levels)
        stated = self.output_shape(op, wanted, values)
        shape = [own if s is None else s for s, own in zip(stated, [*outer, *values.shape[1:]])]
        output = np.full(shape, fill)
        inside = (indices < shape[: len(outer)]).all(1)
        inner = [slice(min(sizes)) for sizes in zip(shape[len(outer) :], values.shape[1:])]
        output[(*indices[inside].T, *inner)] = values[(inside, *inner)]
        return output


@register
class RaggedGather(ShapeRule):
    signature = (
        "params_nested_splits: PARAMS_RAGGED_RANK*Tsplits, params_dense_values: Tvalues, "
        "indices: Tindices -> output_nested_splits: OUTPUT_RAGGED_RANK*Tsplits, "
        "output_dense_values: Tvalues"
    )
    defaults = {"Tsplits": dtypes.int64}

    def shape_rule(self, op: Operation, *inputs: Shape) -> list[Shape]:
        values = inputs[-2]
        return [*[(None,)] * (len(op.outputs) - 1), values and (None, *values[1:])]

    def compute(self, op: Operation, *inputs: np.ndarray) -> list[np.ndarray]:
        *levels, values, indices = inputs
        _check_splits(levels, values)
        check_indices(op, len(inputs) - 1, indices, len(levels[0]) - 1, "rows")
        counts = np.cumprod(indices.shape[:-1], dtype=np.int64)
        found = [np.arange(count + 1) * size for count, size in zip(counts, indices.shape[1:])]
        rows = indices.ravel()
        for splits in levels:
            lengths = np.diff(splits)[rows]
            found.append(np.append(0, lengths.cumsum()))
            rows = np.repeat(splits[rows], lengths) + _within_rows(lengths)
        return [*found, values[rows]]


@register
class RaggedRange(ShapeRule):
    signature = "starts: T, limits: T, deltas: T -> rt_nested_splits: Tsplits, rt_dense_values: T"
    defaults = {"T": dtypes.int32, "Tsplits": dtypes.int64}

    def shape_rule(self, op: Operation, *inputs: Shape) -> list[Shape]:
        [rows] = shapes.with_rank(shapes.broadcast((1,), *inputs), 1)
        return [(None if rows is None else rows + 1,), (None,)]

    def compute(self, op: Operation, *inputs: np.ndarray) -> list[np.ndarray]:
        self.output_shape(op, *inputs)
        starts, limits, deltas = np.broadcast_arrays(*map(np.atleast_1d, inputs))
        lengths = np.ceil((limits - starts) / deltas).clip(0)
        if not deltas.all() or not lengths.sum() <= op.outputs[0].dtype.max:
            raise ValueError("a range is endless or too long; no delta may be 0")
        lengths = lengths.astype(np.int64)
        values = starts.repeat(lengths) + deltas.repeat(lengths) * _within_rows(lengths)
        return [np.append(0, lengths.cumsum()), values]
