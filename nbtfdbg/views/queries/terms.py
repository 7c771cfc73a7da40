"""The input elements that made one element of a result, whether or not it is finite."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from nbtfdbg.graph.operation import Operation
from nbtfdbg.ops.math.reductions import distinct_axes
from nbtfdbg.ops.nn.bias import channel_axis
from nbtfdbg.ops.nn.sliding import Sliding
from nbtfdbg.replay.causes import TracedElement, bad_causes, direct_sources
from nbtfdbg.runs.trace import Event, Position, Value

MOST_TERMS = 4
# For each of an op's first inputs, a NumPy index. Together they broadcast to the terms.
Indices = Sequence[Sequence[Any]]


class Making(NamedTuple):
    """A term is one element, or the factors of a product. `regions` are the slices they are in.

    `kind` is "given" (by a feed, a constant or a variable), "direct" (the terms are all there is),
    "causes" (the NaN and Inf that spoiled it), "largest" (of `total` terms), or "mixed" (unknown).
    """

    kind: str
    terms: Sequence[Sequence[TracedElement]] = ()
    total: int = 0
    regions: Sequence[tuple[Value, str]] = ()


def making_of(spot: TracedElement) -> Making:
    event = spot.value.event
    if event is None or not event.inputs:
        return Making("given")
    is_known = all(isinstance(source.array, np.ndarray) for source in event.inputs)
    rule = _RULES.get(event.op.type) if is_known and event.definition else None
    direct = None if rule else direct_sources(spot)
    if direct is not None:
        return Making("direct", [[each] for each in direct[: 4 * MOST_TERMS]], len(direct))
    if rule:
        arrays = [source.array for source in event.inputs]
        making = _largest(event, rule(event.op, spot.position, *arrays))
    else:
        making = Making("mixed")
    if making.kind != "direct" and spot.badness and (causes := bad_causes(spot)):
        return making._replace(kind="causes", terms=[[cause] for cause in causes])
    return making


def _largest(event: Event, indices: Indices) -> Making:
    sources = event.inputs[: len(indices)]
    shape = np.broadcast_shapes(*(np.shape(axis) for index in indices for axis in index))
    sizes = np.ones(shape)
    for source, index in zip(sources, indices):
        factor = np.asarray(source.array[tuple(index)])
        sizes *= abs(factor) if factor.dtype.kind == "c" else factor.astype(float)
    sizes = sizes * _EXTREMES[event.op.type] if event.op.type in _EXTREMES else abs(sizes)
    ranks = -np.where(np.isnan(sizes), np.inf, sizes).ravel()
    best = np.argpartition(ranks, MOST_TERMS)[:MOST_TERMS] if ranks.size > MOST_TERMS else None
    order = np.arange(ranks.size) if best is None else np.sort(best)
    terms = [
        [
            TracedElement(
                source, tuple(int(np.broadcast_to(axis, shape).flat[term]) for axis in index)
            )
            for source, index in zip(sources, indices)
        ]
        for term in order[np.argsort(ranks[order], kind="stable")]
    ]
    if event.op.type in _BIASES:
        return Making("direct", [[each] for each in terms[0]], 2)
    regions = [(s, _region(s, index)) for s, index in zip(sources, indices) if ranks.size]
    return Making("largest", terms, ranks.size, regions)


def _region(source: Value, index: Sequence[Any]) -> str:
    def part(axis: Any, size: int) -> str:
        low, high = np.min(axis), np.max(axis) + 1
        return str(low) if high - low == 1 else ":" if high - low == size else f"{low}:{high}"

    return f"[{','.join(map(part, index, source.array.shape))}]" if index else ""


def _product(op: Operation, at: Position, a: np.ndarray, b: np.ndarray) -> Indices:
    flags = ("transpose_a", "transpose_b") if "transpose_a" in op.attrs else ("adj_x", "adj_y")
    indices = []
    for number, (factor, flag) in enumerate(zip((a, b), flags)):
        batch = zip(at[len(at) - factor.ndim : -2], factor.shape)
        is_row = op.attrs[flag] == bool(number)
        matrix = [at[number - 2], np.arange(factor.shape[-1 if is_row else -2])]
        indices.append([min(i, size - 1) for i, size in batch] + matrix[:: 1 if is_row else -1])
    return indices


def _along(shape: Position, axes: Sequence[int], others: Sequence[int]) -> Indices:
    """All of `axes`, at `others` on the remaining axes."""
    rest = iter(others)
    return [np.ix_(*(range(size) if n in axes else [next(rest)] for n, size in enumerate(shape)))]


def _reduction(op: Operation, at: Position, x: np.ndarray, axes: np.ndarray) -> Indices:
    reduced = distinct_axes(axes, x.ndim)
    kept = [i for n, i in enumerate(at) if n not in reduced] if op.attrs.get("keep_dims") else at
    return _along(x.shape, reduced, kept)


def _row(op: Operation, at: Position, logits: np.ndarray, *_: np.ndarray) -> Indices:
    return _along(logits.shape, [logits.ndim - 1], at)


def _bias(op: Operation, at: Position, x: np.ndarray, bias: np.ndarray) -> Indices:
    return [at, [at[channel_axis(op, x.ndim)]]]


def _bias_gradient(op: Operation, at: Position, x: np.ndarray) -> Indices:
    return _along(x.shape, [n for n in range(x.ndim) if n != channel_axis(op, x.ndim)], at)


def _window(op: Operation, at: Position, x: np.ndarray, filters: Any = None) -> Indices:
    layout = Sliding(op.attrs, x.ndim - 2)
    images, (image, *position, channel) = layout.channels_last(x.shape), layout.channels_last(at)
    size = layout.spatial("ksize", op.attrs["ksize"]) if filters is None else filters.shape[:-2]
    window = layout.window(images, size)
    starts = [p * s - pad[0] for p, s, pad in zip(position, window.strides, window.padding)]
    taps = [
        np.array([tap for tap in range(count) if 0 <= start + tap * gap < length], int)
        for count, start, gap, length in zip(size, starts, window.dilations, images[1:])
    ]
    is_dense = filters is not None and op.type.startswith("Conv")
    *grid, depth = np.ix_(*taps, np.arange(filters.shape[-2] if is_dense else 1))
    pixels = [start + tap * gap for start, tap, gap in zip(starts, grid, window.dilations)]
    if filters is None:
        return [layout.own_shape((image, *pixels, channel))]
    if is_dense:
        group = channel * (images[-1] // filters.shape[-2]) // filters.shape[-1]
        read, weights = group * filters.shape[-2] + depth, (depth, channel)
    else:
        read, weights = channel // filters.shape[-1], divmod(channel, filters.shape[-1])
    return [layout.own_shape((image, *pixels, read)), (*grid, *weights)]


_BIASES = ("BiasAdd", "BiasAddV1")
# Ops in which the greatest (1) or least (-1) term counts most, rather than the largest in size.
_EXTREMES = {"Min": -1, "ArgMin": -1} | dict.fromkeys(
    ("Max", "ArgMax", "MaxPool", "MaxPool3D", "Softmax", "LogSoftmax"), 1
)
_TYPES: dict[Callable[..., Indices], str] = {
    _product: "MatMul BatchMatMul BatchMatMulV2 BatchMatMulV3",
    _reduction: "Sum Mean Prod Max Min ArgMax ArgMin All Any EuclideanNorm",
    _row: "Softmax LogSoftmax SoftmaxCrossEntropyWithLogits SparseSoftmaxCrossEntropyWithLogits",
    _bias: " ".join(_BIASES),
    _bias_gradient: "BiasAddGrad",
    _window: "Conv2D Conv3D DepthwiseConv2dNative MaxPool AvgPool MaxPool3D AvgPool3D",
}
_RULES = {op_type: rule for rule, types in _TYPES.items() for op_type in types.split()}
