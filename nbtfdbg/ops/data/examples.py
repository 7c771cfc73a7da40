"""Parsing `Example` messages, which is how most served models take their input."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from nbtfdbg.formats.examples import read_features
from nbtfdbg.graph import dtypes, shapes
from nbtfdbg.graph.dtypes import DType
from nbtfdbg.graph.errors import Element, InvalidArgumentError
from nbtfdbg.graph.faults import Explanation, Fault, format_position
from nbtfdbg.graph.fixes import Fix
from nbtfdbg.graph.operation import Operation
from nbtfdbg.graph.registry import OpDef, register
from nbtfdbg.graph.shapes import Shape, describe
from nbtfdbg.ops.common.shape_rules import product, total

_FIELDS = {dtypes.string: "bytes_list", dtypes.float32: "float_list", dtypes.int64: "int64_list"}


class _Batch:
    """The examples of a scalar or a vector of strings, read one feature at a time."""

    def __init__(self, op: Operation, serialized: np.ndarray) -> None:
        self._op, self._shape = op, serialized.shape
        self._examples: list[Any] = []
        for row, text in enumerate(serialized.flat):
            try:
                self._examples.append(read_features(text))
            except ValueError as error:
                raise self._error(row, str(error), Fix("serialize_example")) from None

    def _error(self, row: int, problem: str, fix: Fix) -> InvalidArgumentError:
        element = Element(0, (row,) if self._shape else ())
        message = f"{self._op.inputs[0].name}{format_position(element.position)} {problem}."
        return InvalidArgumentError(None, self._op, message, element=element, fix=fix)

    def _rows(self, key: bytes, dtype: DType) -> list[Any]:
        """Each example's values, or None where it lacks the feature."""
        if dtype not in _FIELDS:
            raise ValueError(f"a feature is string, float32 or int64, not {dtype.name}")
        name, field, rows = key.decode(), _FIELDS[dtype], []
        for row, features in enumerate(self._examples):
            kind = features[name].WhichOneof("kind") if name in features else None
            if kind not in (None, field):
                problem = f"has {kind} for the feature {name!r}, which is parsed as {dtype.name}"
                raise self._error(row, problem, Fix("feature_kind", field=field))
            rows.append(kind and list(getattr(features[name], field).value))
        return rows

    def ragged(self, key: bytes, dtype: DType) -> tuple[np.ndarray, np.ndarray]:
        """All the values, and where each example's values start and end."""
        rows = [row or [] for row in self._rows(key, dtype)]
        values = np.array([value for row in rows for value in row], dtype.numpy)
        return values, np.cumsum([0, *map(len, rows)])

    def sparse(self, key: bytes, dtype: DType) -> tuple[Any, Any, Any]:
        values, splits = self.ragged(key, dtype)
        lengths = np.diff(splits)
        rows = np.repeat(np.arange(len(lengths)), lengths)
        indices = np.stack([rows, np.arange(len(rows)) - splits[rows]], 1)
        return indices[:, 1 - len(self._shape) :], values, [*self._shape, lengths.max(initial=0)]

    def dense(self, key: bytes, dtype: DType, shape: Any, default: np.ndarray) -> np.ndarray:
        """A shape that starts with None takes any number of rows, and `default` pads it."""
        rows, is_padded = self._rows(key, dtype), shape[:1] == (None,)
        step = math.prod(shape[is_padded:])
        if default.size != 1 if is_padded else default.size and default.shape != shape:
            raise ValueError(f"the default for {key.decode()!r} does not fit {describe(shape)}")
        width = max((len(row or ()) for row in rows), default=0) if is_padded else step
        output = np.empty((len(rows), width), dtype.numpy)
        output[:] = default.ravel() if default.size else 0
        for index, row in enumerate(rows):
            if row is None and not default.size:
                problem = f"lacks the feature {key.decode()!r}, which has no default"
                raise self._error(index, problem, Fix("missing_feature"))
            if row is not None:
                if len(row) % max(step, 1) if is_padded else len(row) != step:
                    problem = f"has {len(row)} values for {key.decode()!r}, of {describe(shape)}"
                    raise self._error(index, problem, Fix("feature_length"))
                output[index, : len(row)] = row
        shape = (width // max(step, 1), *shape[1:]) if is_padded else shape
        return output.reshape(self._shape + shape)


class _Parser(OpDef):
    batch_ranks: Sequence[int]

    def keys(self, op: Operation, inputs: Sequence[Any]) -> Sequence[Sequence[bytes]]:
        """The names of the sparse, the dense and the ragged features."""
        raise NotImplementedError

    def _batch_shape(self, shape: Shape) -> Shape:
        if len(self.batch_ranks) == 1:
            return shapes.with_rank(shape, self.batch_ranks[0])
        if shape is not None and len(shape) not in self.batch_ranks:
            raise ValueError(f"the examples must be a scalar or a vector, not {describe(shape)}")
        return shape

    def _dense_shapes(self, op: Operation) -> list[Any]:
        found = [shape.sizes for shape in op.attrs["dense_shapes"]]
        if any(shape is None or None in shape[1:] for shape in found):
            raise ValueError("only the first size of a dense feature's shape may be unknown")
        return found

    def shapes(self, op: Operation) -> list[Shape]:
        batch, count = self._batch_shape(op.inputs[0].dims), len(op.attrs["sparse_types"])
        rank = None if batch is None else len(batch) + 1
        dense = [None if batch is None else batch + shape for shape in self._dense_shapes(op)]
        ragged = len(op.attrs.get("ragged_value_types", ()))
        splits = None if batch is None else (total([product(batch), 1]),)
        sparse = [shape for shape in [(None, rank), (None,), (rank,)] for _ in range(count)]
        return [*sparse, *dense, *[(None,)] * ragged, *[splits] * ragged]

    def compute(self, op: Operation, serialized: np.ndarray, *others: Any) -> list[Any]:
        self._batch_shape(serialized.shape)
        batch, attrs = _Batch(op, serialized), op.attrs
        sparse_keys, dense_keys, ragged_keys = self.keys(op, others)
        defaults = others[len(others) - len(attrs["Tdense"]) :]
        dense = zip(dense_keys, attrs["Tdense"], self._dense_shapes(op), defaults, strict=True)
        sparse = [batch.sparse(*f) for f in zip(sparse_keys, attrs["sparse_types"], strict=True)]
        ragged_types = attrs.get("ragged_value_types", ())
        ragged = [batch.ragged(*f) for f in zip(ragged_keys, ragged_types, strict=True)]
        return [*_by_part(sparse), *(batch.dense(*f) for f in dense), *_by_part(ragged)]

    def explain(self, fault: Fault) -> Explanation:
        return Explanation(
            f"that value is stored in one of the examples in {fault.op.inputs[0].name}",
            Fix("clean_examples"),
        )


def _by_part(features: Sequence[Sequence[Any]]) -> list[Any]:
    return [part for parts in zip(*features) for part in parts]


def _outputs(count: str) -> str:
    return (
        f"sparse_indices: {count}*int64, sparse_values: sparse_types..., "
        f"sparse_shapes: {count}*int64, dense_values: Tdense..."
    )


@register
class ParseExample(_Parser):
    signature = (
        "serialized: string, names: string, sparse_keys: Nsparse*string, "
        f"dense_keys: Ndense*string, dense_defaults: Tdense... -> {_outputs('Nsparse')}"
    )
    batch_ranks = (1,)

    def keys(self, op: Operation, inputs: Sequence[Any]) -> Sequence[Sequence[bytes]]:
        count = op.attrs["Nsparse"]
        keys = [key.item() for key in inputs[1 : 1 + count + op.attrs["Ndense"]]]
        return keys[:count], keys[count:], ()


@register
class ParseExampleV2(_Parser):
    signature = (
        "serialized: string, names: string, sparse_keys: string, dense_keys: string, "
        f"ragged_keys: string, dense_defaults: Tdense... -> {_outputs('num_sparse')}, "
        "ragged_values: ragged_value_types..., ragged_row_splits: ragged_split_types..."
    )
    batch_ranks = (0, 1)

    def keys(self, op: Operation, inputs: Sequence[Any]) -> Sequence[Sequence[bytes]]:
        return [keys.ravel().tolist() for keys in inputs[1:4]]


@register
class ParseSingleExample(_Parser):
    signature = f"serialized: string, dense_defaults: Tdense... -> {_outputs('num_sparse')}"
    batch_ranks = (0,)

    def keys(self, op: Operation, inputs: Sequence[Any]) -> Sequence[Sequence[bytes]]:
        return op.get_attr("sparse_keys"), op.get_attr("dense_keys"), ()
