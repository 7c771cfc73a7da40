"""Buckets and crosses, from which an Estimator's feature columns are made."""

from __future__ import annotations

import functools
import itertools
from typing import Any

import numpy as np

from nbtfdbg.graph import shapes
from nbtfdbg.graph.operation import Operation
from nbtfdbg.graph.registry import register
from nbtfdbg.graph.shapes import Shape
from nbtfdbg.kernels.fingerprint import fingerprints
from nbtfdbg.kernels.memory import require_room
from nbtfdbg.ops.arrays.sparse_layout import entries_and_rank, from_rows
from nbtfdbg.ops.common.checks import check_indices
from nbtfdbg.ops.common.shape_rules import ShapeRule

_ROW_BYTES = 200  # of the lists that hold one row's features and crosses
_WORD, _MULTIPLIER = 2**64, 0xC6A4A7935BD1E995


@register
class Bucketize(ShapeRule):
    signature = "input: T -> output: int32"
    is_elementwise = True

    def shape_rule(self, op: Operation, x: Shape) -> Shape:
        return x

    def compute(self, op: Operation, x: np.ndarray) -> Any:
        boundaries = np.array(op.attrs["boundaries"], np.float32)
        if (np.diff(boundaries) < 0).any():
            raise ValueError(f"the boundaries {op.attrs['boundaries']} must rise")
        return np.searchsorted(boundaries, x if x.dtype.kind == "f" else np.float32(x), "right")


def _mixed(value: int) -> int:
    value = value * _MULTIPLIER % _WORD
    return value ^ value >> 47


def _chained(so_far: int, number: int) -> int:
    """The hash that TensorFlow's models were trained with, so it cannot be any other."""
    return _mixed(_mixed(so_far ^ _MULTIPLIER ^ _mixed(number) * _MULTIPLIER))


@register
class SparseCross(ShapeRule):
    """In each row, every combination of one feature from each column, joined or hashed."""

    signature = (
        "indices: N*int64, values: sparse_types..., shapes: N*int64, dense_inputs: dense_types..."
        " -> output_indices: int64, output_values: out_type, output_shape: int64"
    )

    def shape_rule(self, op: Operation, *inputs: Shape) -> list[Shape]:
        count = op.attrs["N"]
        for column in range(count):
            shapes.merge(entries_and_rank(*inputs[column : 3 * count : count])[1:], (2,))
        for dense in inputs[3 * count :]:
            shapes.with_rank(dense, 2)
        return [(None, 2), (None,), (2,)]

    def _features(self, op: Operation, values: np.ndarray) -> Any:
        is_hashed = op.attrs["hashed_output"] and values.dtype == object
        return (fingerprints(values) if is_hashed else values).tolist()

    def _crossed(self, op: Operation, features: Any) -> bytes | int:
        if not op.attrs["hashed_output"]:
            return b"_X_".join(f if isinstance(f, bytes) else b"%d" % f for f in features)
        hashed = functools.reduce(_chained, features, op.attrs["hash_key"] % _WORD)
        return hashed % (op.attrs["num_buckets"] or 2**63 - 1)

    def compute(self, op: Operation, *inputs: np.ndarray) -> list[np.ndarray]:
        self.output_shape(op, *inputs)
        count, columns = op.attrs["N"], []
        for column in range(count):
            indices, values, shape = inputs[column : 3 * count : count]
            check_indices(op, column, indices[:, :1], shape[0], "rows")
            require_room(int(shape[0]) * _ROW_BYTES)
            columns.append([list[Any]() for _ in range(shape[0])])
            for row, value in zip(indices[:, 0], self._features(op, values)):
                columns[-1][row].append(value)
        columns += [self._features(op, dense) for dense in inputs[3 * count :]]
        if len(batches := sorted({len(column) for column in columns})) > 1:
            raise ValueError(f"the columns have different numbers of rows: {batches}")
        rows = [[self._crossed(op, f) for f in itertools.product(*row)] for row in zip(*columns)]
        return from_rows(rows, op.outputs[1].dtype.numpy)
