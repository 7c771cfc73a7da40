"""Reducing and counting rows by group."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from nbtfdbg.graph import dtypes
from nbtfdbg.graph.operation import Tensor
from nbtfdbg.ops.builder.build import apply, cast, constant, convert, name_scope
from nbtfdbg.tf._api.arrays import arrays, creation

__all__ = [
    "bincount",
    "confusion_matrix",
    "histogram_fixed_width",
    "segment_max",
    "segment_mean",
    "segment_min",
    "segment_prod",
    "segment_sum",
    "sparse_segment_mean",
    "sparse_segment_sqrt_n",
    "sparse_segment_sum",
    "unsorted_segment_max",
    "unsorted_segment_mean",
    "unsorted_segment_min",
    "unsorted_segment_prod",
    "unsorted_segment_sqrt_n",
    "unsorted_segment_sum",
]


def _sorted(op_type: str) -> Callable[..., Tensor]:
    def segment(data: Any, segment_ids: Any, name: str | None = None) -> Tensor:
        """Reduces the rows of `data` that share an id. The ids must be sorted."""
        return apply(op_type, data, segment_ids, name=name)

    return segment


def _unsorted(op_type: str) -> Callable[..., Tensor]:
    def unsorted_segment(
        data: Any, segment_ids: Any, num_segments: Any, name: str | None = None
    ) -> Tensor:
        """Reduces the rows of `data` that share an id. Rows with a negative id are left out."""
        return apply(op_type, data, segment_ids, num_segments, name=name)

    return unsorted_segment


def _sparse(op_type: str) -> Callable[..., Tensor]:
    def sparse_segment(
        data: Any,
        indices: Any,
        segment_ids: Any,
        name: str | None = None,
        num_segments: Any = None,
        sparse_gradient: bool = False,
    ) -> Tensor:
        """Reduces the rows `data[indices]` that share an id. The ids must be sorted."""
        suffix, stated = ("", []) if num_segments is None else ("WithNumSegments", [num_segments])
        inputs = data, indices, segment_ids, *stated
        return apply(op_type + suffix, *inputs, sparse_gradient=sparse_gradient, name=name)

    return sparse_segment


segment_sum = _sorted("SegmentSum")
segment_mean = _sorted("SegmentMean")
segment_prod = _sorted("SegmentProd")
segment_max = _sorted("SegmentMax")
segment_min = _sorted("SegmentMin")
unsorted_segment_sum = _unsorted("UnsortedSegmentSum")
unsorted_segment_prod = _unsorted("UnsortedSegmentProd")
unsorted_segment_max = _unsorted("UnsortedSegmentMax")
unsorted_segment_min = _unsorted("UnsortedSegmentMin")
sparse_segment_sum = _sparse("SparseSegmentSum")
sparse_segment_mean = _sparse("SparseSegmentMean")
sparse_segment_sqrt_n = _sparse("SparseSegmentSqrtN")


def _sums_and_sizes(data: Any, ids: Any, num_segments: Any) -> tuple[Tensor, Tensor]:
    """Each segment's sum, and its number of rows (at least 1) in a shape that broadcasts to it."""
    data, ids = convert(data), convert(ids)
    sums = unsorted_segment_sum(data, ids, num_segments)
    sizes = unsorted_segment_sum(creation.ones_like(ids, data.dtype), ids, num_segments)
    column = arrays.concat([[-1], creation.ones([arrays.rank(sums) - 1], dtypes.int32)], 0)
    return sums, apply("Maximum", arrays.reshape(sizes, column), 1)


def unsorted_segment_mean(
    data: Any, segment_ids: Any, num_segments: Any, name: str | None = None
) -> Tensor:
    with name_scope(name, "UnsortedSegmentMean", [data, segment_ids]):
        sums, sizes = _sums_and_sizes(data, segment_ids, num_segments)
        means = sums / sizes
        means.set_shape(sums.dims)
        return means


def unsorted_segment_sqrt_n(
    data: Any, segment_ids: Any, num_segments: Any, name: str | None = None
) -> Tensor:
    with name_scope(name, "UnsortedSegmentSqrtN", [data, segment_ids]):
        sums, sizes = _sums_and_sizes(data, segment_ids, num_segments)
        scaled = sums / apply("Sqrt", sizes)
        scaled.set_shape(sums.dims)
        return scaled


def _count_of(*labels: Tensor) -> Tensor:
    """One more than the largest label, or 0 if there are none."""
    flat = arrays.concat([[-1], *(arrays.reshape(part, [-1]) for part in labels)], 0)
    return apply("Max", flat, 0) + 1


def bincount(
    arr: Any,
    weights: Any = None,
    minlength: Any = None,
    maxlength: Any = None,
    dtype: Any = dtypes.int32,
) -> Tensor:
    with name_scope(None, "bincount", [arr, weights]):
        arr = cast(convert(arr, name="arr"), dtypes.int32)
        size = _count_of(arr)
        if minlength is not None:
            size = apply("Maximum", minlength, size)
        if maxlength is not None:
            size = apply("Minimum", maxlength, size)
        return apply("Bincount", arr, size, constant([], dtype) if weights is None else weights)


def histogram_fixed_width(
    values: Any,
    value_range: Any,
    nbins: Any = 100,
    dtype: Any = dtypes.int32,
    name: str | None = None,
) -> Tensor:
    name = name or "histogram_fixed_width"
    return apply("HistogramFixedWidth", values, value_range, nbins, dtype=dtype, name=name)


def confusion_matrix(
    labels: Any,
    predictions: Any,
    num_classes: Any = None,
    dtype: Any = dtypes.int32,
    name: str | None = None,
    weights: Any = None,
) -> Tensor:
    """Counts of each pair, with a row for each label and a column for each prediction."""
    with name_scope(name, "confusion_matrix", [labels, predictions, num_classes, weights]):
        labels, predictions = (
            arrays.reshape(cast(convert(x), dtypes.int64), [-1]) for x in (labels, predictions)
        )
        classes = _count_of(labels, predictions) if num_classes is None else convert(num_classes)
        classes, dtype = cast(classes, dtypes.int64), dtypes.as_dtype(dtype)
        if weights is None:
            values = creation.ones_like(labels, dtype)
        else:
            values = arrays.reshape(cast(convert(weights), dtype), [-1])
        return apply("ScatterNd", arrays.stack([labels, predictions], 1), values, [classes] * 2)
