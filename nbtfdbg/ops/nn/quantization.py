"""Rounding floats to the levels of a small integer type, as quantisation-aware models do."""

from __future__ import annotations

from typing import Any

import numpy as np

from nbtfdbg.graph import shapes
from nbtfdbg.graph.errors import InvalidArgumentError
from nbtfdbg.graph.faults import Explanation, Fault, format_number
from nbtfdbg.graph.fixes import Fix
from nbtfdbg.graph.operation import Operation, Tensor
from nbtfdbg.graph.registry import register
from nbtfdbg.graph.shapes import Shape
from nbtfdbg.kernels.elementwise import elementwise
from nbtfdbg.kernels.functions import floor, maximum, minimum, where
from nbtfdbg.kernels.program import Program
from nbtfdbg.kernels.reductions import reduce
from nbtfdbg.ops.builder.build import apply, zeros_like
from nbtfdbg.ops.common.elementwise import split_by
from nbtfdbg.ops.common.shape_rules import ShapeRule, require_rank_at_least


def _nudged(low: Any, high: Any, first: Any, last: Any) -> tuple[Any, Any, Any]:
    """The range, moved so that 0 is one of the levels `first` to `last`, and their step."""
    step = (high - low) / (last - first)
    zero = floor(minimum(maximum(first - low / step, first), last) + 0.5)
    is_unset = (low == 0) & (high == 0)
    ends = (where(is_unset, 0, (level - zero) * step) for level in (first, last))
    return next(ends), next(ends), where(is_unset, 1, step)


def _rounded(x: Any, low: Any, high: Any, step: Any) -> Any:
    zero = floor(0.5 - low / step)
    return floor((maximum(minimum(x, high), low) - low) * (1 / step) - zero + 0.5) * step


def _split_by_range(grad: Any, x: Any, low: Any, high: Any) -> tuple[Any, Any, Any]:
    """The gradient where `x` is in the range, below it and above it. No range passes it all."""
    is_set = low != high
    below, above = (x < low) & is_set, (x > high) & is_set
    return where(below | above, 0, grad), where(below, grad, 0), where(above, grad, 0)


class _Ranged(ShapeRule):
    """The range is in attributes, or in inputs that are scalars or have an entry a channel."""

    range_rank: int

    def checked(self, x: Shape, limits: Any) -> Shape:
        """The shape of each limit."""
        require_rank_at_least(x, self.range_rank)
        shape = (None,) * self.range_rank if x is None else x[len(x) - self.range_rank :]
        for limit in limits:
            shape = shapes.merge(shape, limit) or ()
        return shape

    def levels(self, op: Operation, program: Program, limits: Any) -> Any:
        if not 2 <= op.attrs["num_bits"] <= 16:
            raise ValueError(f"num_bits must be from 2 to 16, not {op.attrs['num_bits']}")
        stated = [] if limits else [op.attrs["min"], op.attrs["max"]]
        if stated and not stated[0] < stated[1]:
            raise InvalidArgumentError(None, op, f"The range {stated} is empty.")
        numbers = [*stated, op.attrs["narrow_range"], 2 ** op.attrs["num_bits"] - 1]
        return elementwise(program, _nudged, *limits, *(np.array(n, np.float32) for n in numbers))


class _FakeQuant(_Ranged):
    def shape_rule(self, op: Operation, x: Shape, *limits: Shape) -> Shape:
        self.checked(x, limits)
        return x

    def bind(self, op: Operation, program: Program, x: np.ndarray, *limits: np.ndarray) -> Any:
        self.output_shape(op, x, *limits)
        return elementwise(program, _rounded, x, *self.levels(op, program, limits))

    def gradient(self, op: Operation, grad: Tensor) -> Any:
        attrs = {name: op.attrs[name] for name in self.defaults}
        return apply(f"{self.type}Gradient", grad, *op.inputs, **attrs)

    def explain(self, fault: Fault) -> Explanation | None:
        ends = [fault.element_of(input) for input in range(1, len(fault.inputs))]
        if not ends:
            return None
        low, high = (f"{fault.quote(end)} = {format_number(fault.at(end))}" for end in ends)
        return Explanation(
            f"the range from {low} to {high} leaves no finite step between its levels",
            Fix("empty_quantization_range"),
            ends,
        )


class _FakeQuantGradient(_Ranged):
    def shape_rule(self, op: Operation, grad: Shape, x: Shape, *limits: Shape) -> list[Shape]:
        return [shapes.merge(grad, x), *[self.checked(x, limits)] * len(limits)]

    def bind(self, op: Operation, program: Program, grad: Any, x: Any, *limits: Any) -> list[Any]:
        self.output_shape(op, grad, x, *limits)
        low, high, _ = self.levels(op, program, limits)
        inside, *outside = elementwise(program, _split_by_range, grad, x, low, high)
        axes = list(range(x.ndim - self.range_rank))
        sums = (reduce(program, "sum", part, axes) if axes else part for part in outside)
        return [inside, *(total.reshape(limit.shape) for limit, total in zip(limits, sums))]


_LIMITS = ", min: float32, max: float32"
_FOR_ALL = "backprops_wrt_input: float32, backprop_wrt_min: float32, backprop_wrt_max: float32"
for _form, _rank, _limits, _grads, _range in [
    ("Args", 0, "", "backprops: float32", {"min": -6.0, "max": 6.0}),
    ("Vars", 0, _LIMITS, _FOR_ALL, {}),
    ("VarsPerChannel", 1, _LIMITS, _FOR_ALL, {}),
]:
    _fields = {"range_rank": _rank, "defaults": {"num_bits": 8, "narrow_range": False, **_range}}
    _type, _inputs = f"FakeQuantWithMinMax{_form}", f"inputs: float32{_limits}"
    register(_FakeQuant().variant(_type, signature=f"{_inputs} -> outputs: float32", **_fields))
    _signature = f"gradients: float32, {_inputs} -> {_grads}"
    register(_FakeQuantGradient().variant(f"{_type}Gradient", signature=_signature, **_fields))


class _QuantizeAndDequantize(ShapeRule):
    """Scales to a range that is symmetric about 0, or starts there, and rounds."""

    def shape_rule(self, op: Operation, x: Shape, *_: Shape) -> Shape:
        return x

    def compute(self, op: Operation, x: np.ndarray, low: Any, high: Any, *stated: Any) -> Any:
        attrs, bits = op.attrs, stated[0].item() if stated else op.attrs["num_bits"]
        if not 0 < bits < 62:
            raise ValueError(f"num_bits must be from 1 to 61, not {bits}")
        kept = [] if attrs["axis"] == -1 else [shapes.normalize_axis(attrs["axis"], x.ndim)]
        others = tuple(axis for axis in range(x.ndim) if axis not in kept)
        if not x.size:
            return x.copy()
        if attrs["range_given"]:
            shape = [size if axis in kept else 1 for axis, size in enumerate(x.shape)]
            low, high = low.reshape(shape), high.reshape(shape)
            if (low > high).any():
                raise ValueError("input_min is above input_max")
        else:
            low, high = x.min(others, keepdims=True), x.max(others, keepdims=True)
        least = attrs["narrow_range"] - 2 ** (bits - 1) if attrs["signed_input"] else 0
        most = 2 ** (bits - attrs["signed_input"]) - 1
        unlimited = op.outputs[0].dtype.max
        below, above = (
            np.where(level * end > 0, level / end, unlimited)
            for level, end in ((least, low), (most, high))
        )
        scale, step = np.minimum(below, above), np.where(below < above, low / least, high / most)
        if attrs["range_given"]:
            low = np.where(below < above, low, least * step)
            x = x.clip(low, np.where(below < above, most * step, high))
        rounds_up = attrs.get("round_mode") == "HALF_UP"
        return (np.floor(x * scale + 0.5) if rounds_up else np.rint(x * scale)) * step


class _PassingGradient(_QuantizeAndDequantize):
    def gradient(self, op: Operation, grad: Tensor) -> list[Tensor | None]:
        return [grad, *[None] * (len(op.inputs) - 1)]


_RANGED = "input: T, input_min: T, input_max: T"
_SHARED: dict[str, Any] = {"signed_input": True, "narrow_range": False, "axis": -1}
_V2 = _PassingGradient().variant(
    "QuantizeAndDequantizeV2",
    signature=f"{_RANGED} -> output: T",
    defaults=_SHARED | {"num_bits": 8, "range_given": False, "round_mode": "HALF_TO_EVEN"},
)
register(_V2)
register(
    _V2.variant(
        "QuantizeAndDequantizeV3",
        signature=f"{_RANGED}, num_bits: int32 -> output: T",
        defaults=_SHARED | {"range_given": True},
    )
)


@register
class QuantizeAndDequantizeV4(_QuantizeAndDequantize):
    """Passes no gradient where the input is outside the range that it was given."""

    signature, defaults = _V2.signature, _V2.defaults

    def gradient(self, op: Operation, grad: Tensor) -> list[Tensor | None]:
        x, low, high = op.inputs
        if (axis := op.attrs["axis"]) != -1:
            sizes = apply("OneHot", axis, apply("Rank", x), -1, 1)
            low, high = (apply("Reshape", end, sizes) for end in (low, high))
        return [split_by((x >= low) & (x <= high), grad)[0], *map(zeros_like, op.inputs[1:])]
