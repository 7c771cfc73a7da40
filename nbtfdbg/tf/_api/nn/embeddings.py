"""`tf.nn.embedding_lookup`."""

from __future__ import annotations

from typing import Any

from nbtfdbg.graph import dtypes
from nbtfdbg.graph.operation import Tensor
from nbtfdbg.ops.builder.build import apply, cast, convert, name_scope
from nbtfdbg.tf._api.arrays import arrays, creation
from nbtfdbg.tf._api.arrays.indexing import dynamic_partition, gather
from nbtfdbg.tf._api.nn.layout import known_rank


def embedding_lookup(
    params: Any,
    ids: Any,
    partition_strategy: str = "mod",
    name: str | None = None,
    validate_indices: bool = True,
    max_norm: Any = None,
) -> Tensor:
    """The rows of `params` for `ids`. A list of tensors is one table cut into shards."""
    shards = list(params) if isinstance(params, list | tuple) else [params]
    if params is None or not shards:
        raise ValueError("embedding_lookup needs a table to look in.")
    with name_scope(name, "embedding_lookup", [shards, ids]) as scope:
        ids = convert(ids, name="ids")
        if len(shards) == 1:
            rows = gather(shards[0], ids, name=scope)
        else:
            rows = _lookup_in_shards(shards, ids, partition_strategy, scope)
        if max_norm is not None:
            rows = _clipped(rows, known_rank(ids, "embedding_lookup with max_norm"), max_norm)
        return apply("Identity", rows)


def _lookup_in_shards(shards: list[Any], ids: Tensor, strategy: str, name: str) -> Tensor:
    flat, count = arrays.reshape(ids, [-1]), len(shards)
    if strategy == "mod":
        owners, rows = flat % count, flat // count
    elif strategy == "div":
        # The shards hold consecutive ids, and the first `extra` of them hold one more.
        total = cast(apply("AddN", [arrays.shape(shard)[0] for shard in shards]), flat.dtype)
        base, extra = total // count, total % count
        owners = apply("Maximum", flat // (base + 1), (flat - extra) // apply("Maximum", base, 1))
        rows = flat - owners * base - apply("Minimum", owners, extra)
    else:
        raise ValueError(f"partition_strategy must be 'mod' or 'div', not {strategy!r}.")
    owners = cast(owners, dtypes.int32)
    origins = dynamic_partition(creation.range(arrays.size(flat)), owners, count)
    parts = list(map(gather, shards, dynamic_partition(rows, owners, count)))
    joined = apply("ParallelDynamicStitch", origins, parts, name=name)
    result = arrays.reshape(joined, arrays.concat([arrays.shape(ids), arrays.shape(joined)[1:]], 0))
    result.set_shape(ids.shape.concatenate(joined.shape[1:]))
    return result


def _clipped(rows: Tensor, first_axis: int, max_norm: Any) -> Tensor:
    axes = list(range(first_axis, known_rank(rows, "embedding_lookup with max_norm")))
    limit = convert(max_norm, rows.dtype)
    squares = apply("Sum", rows * rows, axes, keep_dims=True)
    # The maximum comes before the root, so that a row of zeros has a finite gradient.
    return rows * limit / apply("Sqrt", apply("Maximum", squares, limit * limit))
