"""Building, converting and computing with sparse tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from nbtfdbg.graph import dtypes
from nbtfdbg.graph.operation import Tensor
from nbtfdbg.graph.shapes import TensorShape
from nbtfdbg.ops.builder.build import apply, cast, constant_shape, convert, name_scope
from nbtfdbg.ops.builder.sparse_tensors import SparseTensor, SparseTensorValue
from nbtfdbg.tf._api.arrays import arrays, creation
from nbtfdbg.tf._api.arrays.indexing import gather, sparse_to_dense
from nbtfdbg.tf._api.framework import placeholder
from nbtfdbg.tf._api.nn.embeddings import embedding_lookup
from nbtfdbg.tf._api.nn.layout import known_rank
from nbtfdbg.tf._api.renamed import renamed

__all__ = [
    "SparseTensor", "SparseTensorValue", "edit_distance", "sparse_add", "sparse_concat",
    "sparse_fill_empty_rows", "sparse_placeholder", "sparse_reduce_max", "sparse_reduce_sum",
    "sparse_reorder", "sparse_reshape", "sparse_retain", "sparse_slice",
    "sparse_tensor_dense_matmul", "sparse_tensor_to_dense", "sparse_to_indicator",
    "sparse_transpose",
]  # fmt: skip

_SPARSE = SparseTensor | SparseTensorValue


def _sparse(value: Any) -> SparseTensor:
    if not isinstance(value, _SPARSE):
        raise TypeError(f"A SparseTensor is needed, not {value!r:.60}; see tf.sparse.from_dense.")
    return value if isinstance(value, SparseTensor) else SparseTensor.from_value(value)


def _shaped(sparse: SparseTensor, shape: Any) -> SparseTensor:
    sparse.set_shape(shape)
    return sparse


def sparse_placeholder(dtype: Any, shape: Any = None, name: str | None = None) -> SparseTensor:
    """Feed it a `SparseTensorValue`, or any `(indices, values, dense_shape)`."""
    known, prefix = TensorShape(shape), f"{name}/" if name else None
    sizes = prefix and prefix + "shape"
    if known.is_fully_defined():
        stated = np.array(known.as_list(), np.int64)
        dense_shape = apply(
            "PlaceholderWithDefault", stated, shape=TensorShape([known.rank]), name=sizes
        )
    else:
        dense_shape = placeholder(dtypes.int64, [known.rank], sizes)
    values = placeholder(dtype, [None], prefix and prefix + "values")
    indices = placeholder(dtypes.int64, [None, known.rank], prefix and prefix + "indices")
    return _shaped(SparseTensor(indices, values, dense_shape), known)


def sparse_tensor_to_dense(
    sp_input: Any, default_value: Any = None, validate_indices: bool = True, name: str | None = None
) -> Tensor:
    x = _sparse(sp_input)
    if default_value is None:
        default_value = b"" if x.dtype is dtypes.string else np.zeros((), x.dtype.numpy)
    dense = sparse_to_dense(
        x.indices, x.dense_shape, x.values, default_value, validate_indices, name
    )
    dense.set_shape(x.shape)
    return dense


def from_dense(tensor: Any, name: str | None = None) -> SparseTensor:
    with name_scope(name, "dense_to_sparse", [tensor]):
        x = convert(tensor)
        indices = apply("Where", apply("NotEqual", x, apply("ZerosLike", x)))
        shape = arrays.shape(x, out_type=dtypes.int64)
        return _shaped(SparseTensor(indices, apply("GatherNd", x, indices), shape), x.shape)


def sparse_to_indicator(sp_input: Any, vocab_size: Any, name: str | None = None) -> Tensor:
    """For each row of ids, which of the `vocab_size` ids it has."""
    x = _sparse(sp_input)
    with name_scope(name, "SparseToIndicator", x.parts):
        indices = arrays.concat([x.indices[:, :-1], cast(x.values, dtypes.int64)[:, None]], 1)
        shape = arrays.concat([x.dense_shape[:-1], [cast(convert(vocab_size), dtypes.int64)]], 0)
        return sparse_to_dense(indices, shape, True, False, validate_indices=False)


def sparse_tensor_dense_matmul(
    sp_a: Any, b: Any, adjoint_a: bool = False, adjoint_b: bool = False, name: str | None = None
) -> Tensor:
    """One factor is sparse and the other dense, in either order."""
    if isinstance(b, _SPARSE) and not isinstance(sp_a, _SPARSE):
        product = sparse_tensor_dense_matmul(b, sp_a, not adjoint_b, not adjoint_a, name)
        return arrays.transpose(product, conjugate=True)
    a, flags = _sparse(sp_a), {"adjoint_a": adjoint_a, "adjoint_b": adjoint_b}
    product = apply("SparseTensorDenseMatMul", *a.parts, b, name=name, **flags)
    product.set_shape([a.shape.with_rank(2).as_list()[adjoint_a], None])
    return product


def sparse_add(a: Any, b: Any, threshold: Any = None, thresh: Any = None) -> Any:
    """The sum is sparse only if both are."""
    a, b = (a, b) if isinstance(a, _SPARSE) else (b, a)
    a = _sparse(a)
    if not isinstance(b, _SPARSE):
        return apply("SparseTensorDenseAdd", *a.parts, b)
    threshold = renamed("threshold", threshold, "thresh", thresh)
    least = convert(0 if threshold is None else threshold, a.dtype.real_dtype)
    return _shaped(SparseTensor(*apply("SparseAdd", *a.parts, *_sparse(b).parts, least)), a.shape)


def sparse_concat(
    axis: Any = None,
    sp_inputs: Sequence[Any] = (),
    name: str | None = None,
    expand_nonconcat_dim: bool = False,
    concat_dim: Any = None,
    expand_nonconcat_dims: bool | None = None,
) -> SparseTensor:
    axis, inputs = renamed("axis", axis, "concat_dim", concat_dim), list(map(_sparse, sp_inputs))
    if not inputs:
        raise ValueError("sparse_concat needs something to join.")
    indices, values, sizes = map(list, zip(*(x.parts for x in inputs)))
    if expand_nonconcat_dim or expand_nonconcat_dims:
        largest, rank = apply("Max", apply("Pack", sizes), 0), arrays.size(sizes[0])
        is_joined = apply("Equal", creation.range(rank), axis % rank)
        sizes = [apply("SelectV2", is_joined, own, largest) for own in sizes]
    joined = SparseTensor(
        *apply("SparseConcat", indices, values, sizes, concat_dim=axis, name=name)
    )
    if all(x.shape.is_fully_defined() for x in inputs):
        known = np.array([x.shape.as_list() for x in inputs])
        shape = known.max(0)
        shape[axis] = known[:, axis].sum()
        joined.set_shape(shape.tolist())
    return joined


def sparse_reorder(sp_input: Any, name: str | None = None) -> SparseTensor:
    x = _sparse(sp_input)
    indices, values = apply("SparseReorder", *x.parts, name=name)
    return _shaped(SparseTensor(indices, values, x.dense_shape), x.shape)


def sparse_transpose(sp_input: Any, perm: Any = None, name: str | None = None) -> SparseTensor:
    x = _sparse(sp_input)
    with name_scope(name, "SparseTranspose", x.parts):
        perm = creation.range(arrays.size(x.dense_shape))[::-1] if perm is None else convert(perm)
        moved = SparseTensor(gather(x.indices, perm, axis=1), x.values, gather(x.dense_shape, perm))
        order = constant_shape(perm)
        if x.shape.rank is not None and order is not None and None not in order:
            moved.set_shape([x.shape[axis] for axis in order])
        return sparse_reorder(moved)


def sparse_reshape(sp_input: Any, shape: Any, name: str | None = None) -> SparseTensor:
    x, shape = _sparse(sp_input), cast(convert(shape), dtypes.int64)
    indices, sizes = apply("SparseReshape", x.indices, x.dense_shape, shape, name=name)
    return _shaped(SparseTensor(indices, x.values, sizes), constant_shape(shape))


def sparse_slice(sp_input: Any, start: Any, size: Any, name: str | None = None) -> SparseTensor:
    return SparseTensor(*apply("SparseSlice", *_sparse(sp_input).parts, start, size, name=name))


def sparse_retain(sp_input: Any, to_retain: Any) -> SparseTensor:
    x, kept = _sparse(sp_input), apply("Where", to_retain)[:, 0]
    retained = SparseTensor(gather(x.indices, kept), gather(x.values, kept), x.dense_shape)
    return _shaped(retained, x.shape)


def sparse_fill_empty_rows(
    sp_input: Any, default_value: Any, name: str | None = None
) -> tuple[SparseTensor, Tensor]:
    """The filled tensor, and which of its rows were empty."""
    x = _sparse(sp_input)
    indices, values, was_empty, _ = apply("SparseFillEmptyRows", *x.parts, default_value, name=name)
    return _shaped(SparseTensor(indices, values, x.dense_shape), x.shape), was_empty


def _reduction(op_type: str) -> Any:
    def sparse_reduce(
        sp_input: Any,
        axis: Any = None,
        keepdims: bool | None = None,
        reduction_axes: Any = None,
        keep_dims: bool | None = None,
    ) -> Tensor:
        """A dense result, from the stored entries only."""
        x, axis = _sparse(sp_input), renamed("axis", axis, "reduction_axes", reduction_axes)
        axis = creation.range(arrays.size(x.dense_shape)) if axis is None else axis
        keepdims = renamed("keepdims", keepdims, "keep_dims", keep_dims)
        return apply(op_type, *x.parts, axis, keep_dims=keepdims)

    return sparse_reduce


sparse_reduce_sum, sparse_reduce_max = _reduction("SparseReduceSum"), _reduction("SparseReduceMax")


def edit_distance(
    hypothesis: Any, truth: Any, normalize: bool = True, name: str | None = "edit_distance"
) -> Tensor:
    """The Levenshtein distance between the sequences along the last axis."""
    parts = *_sparse(hypothesis).parts, *_sparse(truth).parts
    return apply("EditDistance", *parts, normalize=normalize, name=name)


_COMBINERS = {"sum": "Sum", "mean": "Mean", "sqrtn": "SqrtN"}


def embedding_lookup_sparse(
    params: Any,
    sp_ids: Any,
    sp_weights: Any,
    partition_strategy: str = "mod",
    name: str | None = None,
    combiner: str | None = None,
    max_norm: Any = None,
    allow_fast_lookup: bool = False,  # a hint about speed, which changes no result
) -> Tensor:
    """Combines the embeddings of the ids in each row, up to the last row that has any."""
    ids, combiner = _sparse(sp_ids), combiner or "mean"
    if combiner not in _COMBINERS:
        raise ValueError(f"combiner must be one of {list(_COMBINERS)}, not {combiner!r}.")
    with name_scope(name, "embedding_lookup_sparse", ids.parts) as scope:
        distinct, places = apply("Unique", ids.values)
        table = embedding_lookup(params, distinct, partition_strategy, max_norm=max_norm)
        rows = ids.indices[:, 0]
        if sp_weights is None:
            return apply(f"SparseSegment{_COMBINERS[combiner]}", table, places, rows, name=scope)
        weights = cast(_sparse(sp_weights).values, table.dtype)
        weights = arrays.reshape(weights, [-1] + [1] * (known_rank(table, scope) - 1))
        total = apply("SegmentSum", gather(table, places) * weights, rows)
        if combiner == "sum":
            return total
        scale = apply("SegmentSum", weights if combiner == "mean" else weights * weights, rows)
        scale = scale if combiner == "mean" else apply("Sqrt", scale)
        return apply("DivNoNan", total, scale, name=scope)
