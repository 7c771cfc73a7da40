"""Running sums and products along one axis."""

from __future__ import annotations

from typing import Any, Literal

import numpy as np

from nbtfdbg.graph import dtypes, shapes
from nbtfdbg.graph.faults import Explanation, Fault
from nbtfdbg.graph.operation import Operation, Tensor
from nbtfdbg.graph.registry import register
from nbtfdbg.graph.shapes import Shape
from nbtfdbg.kernels.program import Program
from nbtfdbg.kernels.reductions import accumulate
from nbtfdbg.ops.builder.build import apply, cast
from nbtfdbg.ops.common.elementwise import NUMBERS
from nbtfdbg.ops.common.precision import run_widened
from nbtfdbg.ops.common.shape_rules import ShapeRule, scalar
from nbtfdbg.ops.math import reduction_faults
from nbtfdbg.ops.math.reduction_faults import Terms


class Cumulative(ShapeRule):
    signature = "x: T, axis: Tidx -> out: T"
    defaults = {"exclusive": False, "reverse": False, "Tidx": dtypes.int32}
    static_inputs = ["axis"]
    allowed_types = NUMBERS
    kind: Literal["sum", "prod"]

    def shape_rule(self, op: Operation, shape: Shape, axis: Any) -> Shape:
        return shape

    def bind(self, op: Operation, program: Program, x: np.ndarray, axis: np.ndarray) -> np.ndarray:
        index = shapes.normalize_axis(scalar(axis, "the axis"), x.ndim)
        flags = op.attrs["exclusive"], op.attrs["reverse"]
        return run_widened(program, accumulate, x, index, self.kind, *flags)

    def terms(self, fault: Fault) -> Terms:
        box = [slice(index, index + 1) for index in fault.position]
        axis, attrs = np.asarray(fault.inputs[1]).item(), fault.op.attrs
        index, skipped = fault.position[axis], int(attrs["exclusive"])
        box[axis] = (
            slice(index + skipped, None) if attrs["reverse"] else slice(0, index + 1 - skipped)
        )
        return Terms(fault, box)


def _summed_backwards(op: Operation, tensor: Tensor) -> Tensor:
    flags = {"exclusive": op.attrs["exclusive"], "reverse": not op.attrs["reverse"]}
    return apply("Cumsum", tensor, op.inputs[1], **flags)


@register
class Cumsum(Cumulative):
    kind = "sum"
    is_monotone = True

    def gradient(self, op: Operation, grad: Tensor) -> list[Tensor | None]:
        return [_summed_backwards(op, grad), None]

    def explain(self, fault: Fault) -> Explanation | None:
        return reduction_faults.of_sum(self.terms(fault))


@register
class Cumprod(Cumulative):
    kind = "prod"

    def gradient(self, op: Operation, grad: Tensor) -> list[Tensor | None]:
        x, axis = op.inputs
        quotients = apply("DivNoNan", _summed_backwards(op, op.outputs[0] * grad), x)
        # A zero cannot be divided out. Only the first has a slope: the products without it.
        is_zero, reverse = apply("Equal", x, 0), op.attrs["reverse"]
        zeros_so_far = apply("Cumsum", cast(is_zero, dtypes.int32), axis, reverse=reverse)
        is_first = is_zero & apply("Equal", zeros_so_far, 1)
        flags = {"exclusive": op.attrs["exclusive"], "reverse": reverse}
        without = apply("Cumprod", apply("SelectV2", is_first, 1, x), axis, **flags)
        return [apply("SelectV2", is_first, _summed_backwards(op, without * grad), quotients), None]

    def explain(self, fault: Fault) -> Explanation | None:
        return reduction_faults.of_product(self.terms(fault))
