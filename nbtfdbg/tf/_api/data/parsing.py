"""Tensors from serialized examples and raw bytes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from nbtfdbg.graph import dtypes
from nbtfdbg.graph.operation import Tensor
from nbtfdbg.graph.shapes import TensorShape
from nbtfdbg.ops.builder.build import apply, convert, name_scope
from nbtfdbg.ops.builder.sparse_tensors import SparseTensor
from nbtfdbg.tf._api.arrays import arrays

__all__ = [
    "FixedLenFeature", "VarLenFeature", "decode_raw", "parse_example", "parse_single_example",
]  # fmt: skip


class FixedLenFeature(NamedTuple):
    shape: Any
    dtype: Any
    default_value: Any = None


class VarLenFeature(NamedTuple):
    dtype: Any


def _default(feature: FixedLenFeature) -> Tensor:
    if feature.default_value is None:
        return convert([], feature.dtype)
    shape = np.array(TensorShape(feature.shape).as_list(), np.int32)
    return arrays.reshape(convert(feature.default_value, feature.dtype), shape)


def parse_example(
    serialized: Any, features: Mapping[str, Any], name: str | None = None, example_names: Any = None
) -> dict[str, Any]:
    """A tensor for each `FixedLenFeature`, and a `SparseTensor` for each `VarLenFeature`."""
    sparse = {key: f for key, f in sorted(features.items()) if isinstance(f, VarLenFeature)}
    dense = {key: f for key, f in sorted(features.items()) if isinstance(f, FixedLenFeature)}
    if not features or len(sparse) + len(dense) < len(features):
        raise ValueError("features must map names to tf.FixedLenFeature or tf.VarLenFeature.")
    with name_scope(name, "ParseExample", [serialized]):
        outputs = apply(
            "ParseExampleV2",
            *(serialized, [] if example_names is None else example_names),
            *(list(sparse), list(dense), [], list(map(_default, dense.values()))),
            num_sparse=len(sparse),
            sparse_types=[dtypes.as_dtype(feature.dtype) for feature in sparse.values()],
            dense_shapes=[TensorShape(feature.shape) for feature in dense.values()],
            ragged_value_types=[],
            ragged_split_types=[],
        )
    count = len(sparse)
    found = {key: SparseTensor(*outputs[i : 3 * count : count]) for i, key in enumerate(sparse)}
    return found | dict(zip(dense, outputs[3 * count :]))


def parse_single_example(
    serialized: Any, features: Mapping[str, Any], name: str | None = None, example_names: Any = None
) -> dict[str, Any]:
    serialized = apply("EnsureShape", serialized, shape=TensorShape([]))
    return parse_example(serialized, features, name or "ParseSingleExample", example_names)


def decode_raw(
    input_bytes: Any, out_type: Any, little_endian: bool = True, name: str | None = None
) -> Tensor:
    return apply(
        "DecodeRaw", input_bytes, out_type=out_type, little_endian=little_endian, name=name
    )
