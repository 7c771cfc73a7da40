"""Batch normalisation as one op, and its gradient."""

from __future__ import annotations

from typing import Any

import numpy as np

from nbtfdbg.graph import dtypes, shapes
from nbtfdbg.graph.errors import Element
from nbtfdbg.graph.faults import Explanation, Fault, format_number
from nbtfdbg.graph.fixes import Fix
from nbtfdbg.graph.operation import Operation, Tensor
from nbtfdbg.graph.registry import register
from nbtfdbg.graph.shapes import Shape
from nbtfdbg.kernels import functions
from nbtfdbg.kernels.copying import copy
from nbtfdbg.kernels.elementwise import elementwise
from nbtfdbg.kernels.program import Program
from nbtfdbg.kernels.reductions import reduce
from nbtfdbg.ops.builder import build
from nbtfdbg.ops.builder.build import apply
from nbtfdbg.ops.common.precision import converted
from nbtfdbg.ops.common.shape_rules import ShapeRule, replaced
from nbtfdbg.ops.nn.bias import along_channels, channel_axis, channel_count, other_axes

_VARIANCE = 4  # its place among the inputs of both ops


def _scaled(x: Any, factor: Any) -> Any:
    return x * factor


def _squared_deviation(x: Any, mean: Any) -> Any:
    return (x - mean) * (x - mean)


def _over_deviation(x: Any, variance: Any, epsilon: Any) -> Any:
    return x * (1 / functions.sqrt(variance + epsilon))


def _normalized(x: Any, mean: Any, gain: Any, offset: Any) -> Any:
    return (x - mean) * gain + offset


def _blend(old: Any, new: Any, share: Any) -> Any:
    return (1 - share) * old + share * new


def _times_deviation(grad: Any, x: Any, mean: Any) -> Any:
    return grad * (x - mean)


def _slope(moment: Any, variance: Any, epsilon: Any, weight: Any) -> Any:
    return moment * weight / (variance + epsilon)


def _without_trend(grad: Any, x: Any, mean: Any, level: Any, slope: Any, gain: Any) -> Any:
    return (grad - level - (x - mean) * slope) * gain


class _Channels:
    """Launches on one node's images, and on vectors with one float32 for each channel."""

    def __init__(self, op: Operation, program: Program, x: np.ndarray) -> None:
        self.op, self.program, self.rank = op, program, x.ndim
        self.samples = int(np.prod([x.shape[axis] for axis in other_axes(op, x.ndim)]))

    def map(self, formula: Any, *inputs: np.ndarray | float) -> np.ndarray:
        arrays = [np.asarray(x, np.float32) if isinstance(x, float) else x for x in inputs]
        if any(x.ndim > 1 for x in arrays):
            arrays = [along_channels(self.op, x, self.rank) if x.ndim == 1 else x for x in arrays]
        return elementwise(self.program, formula, *arrays)

    def sum(self, images: np.ndarray) -> np.ndarray:
        return reduce(self.program, "sum", images, other_axes(self.op, self.rank))

    def mean(self, images: np.ndarray) -> np.ndarray:
        return reduce(self.program, "mean", images, other_axes(self.op, self.rank))


def _images_shape(op: Operation, x: Shape, *vectors: Shape) -> tuple[Shape, Shape]:
    """The shape of the images, and that of a vector over their channels."""
    x = shapes.with_rank(x, len(op.attrs["data_format"]))
    count = channel_count(op, x, *vectors)
    return replaced(x, channel_axis(op, len(x)), count), (count,)


def _channel(fault: Fault) -> int:
    """The channel of a bad element, in the images or in a vector."""
    return fault.position[channel_axis(fault.op, len(fault.position))]


def _explain_variance(fault: Fault, channel: int) -> Explanation | None:
    """For a variance that the op was given, rather than one that it measured."""
    variance, epsilon = Element(_VARIANCE, (channel,)), fault.op.attrs["epsilon"]
    if fault.at(variance) + epsilon > 0:
        return None
    return Explanation(
        f"it divides by the root of {fault.quote(variance)} = {format_number(fault.at(variance))} "
        f"plus an epsilon of {format_number(epsilon)}, which is not above 0",
        Fix("moving_variance"),
        [variance],
    )


class _Normalizing(ShapeRule):
    defaults = {"epsilon": float(np.float32(1e-4)), "data_format": "NHWC", "is_training": True}
    allowed_types = (dtypes.float16, dtypes.bfloat16, dtypes.float32)


@register
class FusedBatchNorm(_Normalizing):
    """The reserve spaces hold the mean and the variance by which the images were normalised."""

    signature = (
        "x: T, scale: T, offset: T, mean: T, variance: T -> "
        "y: T, batch_mean: T, batch_variance: T, reserve_space_1: T, reserve_space_2: T"
    )
    defaults = _Normalizing.defaults | {"exponential_avg_factor": 1.0}

    def shape_rule(self, op: Operation, x: Shape, *vectors: Shape) -> list[Shape]:
        ignores_old = op.attrs["is_training"] and op.attrs["exponential_avg_factor"] == 1
        images, vector = _images_shape(op, x, *(vectors[:2] if ignores_old else vectors))
        return [images, vector, vector, vector, vector, None][: len(op.outputs)]

    def bind(self, op: Operation, program: Program, *inputs: np.ndarray) -> list[np.ndarray]:
        self.output_shape(op, *inputs)
        x, scale, offset, mean, variance = (converted(program, x, np.float32) for x in inputs)
        channels = _Channels(op, program, x)
        running = old = [mean, variance]
        if op.attrs["is_training"]:
            mean = channels.mean(x)
            variance = channels.mean(channels.map(_squared_deviation, x, mean))
            unbiased = channels.samples / max(channels.samples - 1, 1)
            running = [mean, channels.map(_scaled, variance, unbiased)]
            if (share := op.attrs["exponential_avg_factor"]) != 1:
                running = [channels.map(_blend, *pair, share) for pair in zip(old, running)]
        gain = channels.map(_over_deviation, scale, variance, op.attrs["epsilon"])
        y = channels.map(_normalized, x, mean, gain, offset)
        unused = copy(program, np.zeros((), np.float32))
        results = zip((y, *running, mean, variance, unused), op.outputs)
        return [converted(program, value, output.dtype.numpy) for value, output in results]

    def gradient(self, op: Operation, grad: Tensor, *_: Tensor) -> list[Tensor | None]:
        statistics = op.outputs[3:5] if op.attrs["is_training"] else op.inputs[3:5]
        grads = apply(
            op.type.replace("Norm", "NormGrad"),
            *(grad, *op.inputs[:2], *statistics, *op.outputs[5:]),
            **{name: op.attrs[name] for name in _Normalizing.defaults},
        )
        return [*grads[:3], None, None]

    def explain(self, fault: Fault) -> Explanation | None:
        op, x = fault.op, fault.inputs[0]
        axis, channel = channel_axis(op, x.ndim), _channel(fault)
        if not op.attrs["is_training"]:
            return _explain_variance(fault, channel)
        name, samples = op.inputs[0].name, np.take(x, channel, axis)
        if not samples.size:
            return Explanation(
                f"{name} is empty, so the mean of each channel is 0 / 0",
                Fix("skip_empty_batches"),
            )
        if op.attrs["epsilon"] <= 0 and samples.min() == samples.max():
            return Explanation(
                f"channel {channel} of {name} is {format_number(samples.min())} throughout and "
                "epsilon is not above 0, so it divides 0 by 0",
                Fix("batch_norm_epsilon"),
                [Element(0, tuple(channel * (i == axis) for i in range(x.ndim)))],
            )
        return None


_WIDE_STATISTICS = (
    "x: T, scale: U, offset: U, mean: U, variance: U -> "
    "y: T, batch_mean: U, batch_variance: U, reserve_space_1: U, reserve_space_2: U"
)
register(FusedBatchNorm().variant("FusedBatchNormV2", signature=_WIDE_STATISTICS))
register(
    FusedBatchNorm().variant(
        "FusedBatchNormV3", signature=_WIDE_STATISTICS + ", reserve_space_3: U"
    )
)


@register
class FusedBatchNormGrad(_Normalizing):
    signature = (
        "y_backprop: T, x: T, scale: T, reserve_space_1: T, reserve_space_2: T -> x_backprop: T, "
        "scale_backprop: T, offset_backprop: T, reserve_space_3: T, reserve_space_4: T"
    )

    def shape_rule(self, op: Operation, grad: Shape, x: Shape, *vectors: Shape) -> list[Shape]:
        images, vector = _images_shape(op, shapes.merge(grad, x), *vectors[:3])
        return [images, vector, vector, (0,), (0,)]

    def bind(self, op: Operation, program: Program, *inputs: np.ndarray) -> list[np.ndarray]:
        self.output_shape(op, *inputs)
        grad, x, scale, mean, variance = (converted(program, x, np.float32) for x in inputs[:5])
        channels, epsilon = _Channels(op, program, x), op.attrs["epsilon"]
        if not channels.samples:  # nothing depends on the scale, though the statistics are NaN
            variance = np.ones_like(variance)
        for_offset = channels.sum(grad)
        moment = channels.sum(channels.map(_times_deviation, grad, x, mean))
        for_scale = channels.map(_over_deviation, moment, variance, epsilon)
        gain = channels.map(_over_deviation, scale, variance, epsilon)
        if op.attrs["is_training"]:
            weight = 1 / max(channels.samples, 1)
            level = channels.map(_scaled, for_offset, weight)
            slope = channels.map(_slope, moment, variance, epsilon, weight)
            for_x = channels.map(_without_trend, grad, x, mean, level, slope, gain)
        else:
            for_x = channels.map(_scaled, grad, gain)
        unused = np.zeros(0, np.float32)
        results = zip((for_x, for_scale, for_offset, unused, unused), op.outputs)
        return [converted(program, value, output.dtype.numpy) for value, output in results]

    def gradient(self, op: Operation, *grads: Tensor) -> list[Tensor | None]:
        rank, is_training = len(op.attrs["data_format"]), op.attrs["is_training"]
        axes = list(other_axes(op, rank))
        spread = [1 if axis in axes else -1 for axis in range(rank)]
        dy, x, up = (build.cast(t, dtypes.float32) for t in (*op.inputs[:2], grads[0]))
        scale, mean, variance, up_scale, up_offset = (
            apply("Reshape", vector, spread) for vector in (*op.inputs[2:5], *grads[1:3])
        )
        inverse = apply("Rsqrt", variance + op.attrs["epsilon"])
        normal = (x - mean) * inverse

        def average(images: Tensor) -> Tensor:
            return apply("Mean", images, axes, keep_dims=True)

        def backward(images: Tensor) -> Tensor:
            """The gradient for `x` from one for `normal`. This map is its own transpose."""
            if is_training:
                images = images - average(images) - normal * average(images * normal)
            return inverse * images

        for_dy = scale * backward(up) + up_scale * normal + up_offset
        scale_terms, for_x = up * backward(dy), backward(up_scale * dy)
        if is_training:
            crossed = up * average(dy * normal) + dy * average(up * normal)
            for_x -= scale * inverse * (backward(crossed) + normal * average(scale_terms))
        for_images = [build.cast(grad, op.inputs[0].dtype) for grad in (for_dy, for_x)]
        return [*for_images, apply("Sum", scale_terms, axes), *[None] * len(op.inputs[3:])]

    def explain(self, fault: Fault) -> Explanation | None:
        return _explain_variance(fault, _channel(fault))


_WIDE_GRADIENT = (
    "y_backprop: T, x: T, scale: float32, reserve_space_1: U, reserve_space_2: U{} -> "
    "x_backprop: T, scale_backprop: U, offset_backprop: U, reserve_space_{}: U, reserve_space_{}: U"
)
for _version, _names in (("V2", ("", 3, 4)), ("V3", (", reserve_space_3: U", 4, 5))):
    register(
        FusedBatchNormGrad().variant(
            f"FusedBatchNormGrad{_version}", signature=_WIDE_GRADIENT.format(*_names)
        )
    )
