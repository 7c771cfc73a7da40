"""Conversion between element types."""

from __future__ import annotations

from typing import Any

import numpy as np

from nbtfdbg.graph.errors import UnimplementedError
from nbtfdbg.graph.fixes import Fix
from nbtfdbg.graph.operation import Operation, Tensor
from nbtfdbg.graph.registry import register
from nbtfdbg.kernels.copying import conversion_to
from nbtfdbg.kernels.program import Program
from nbtfdbg.ops.builder.build import cast
from nbtfdbg.ops.common.elementwise import Elementwise
from nbtfdbg.ops.common.hazards import Hazard, Scene, finite
from nbtfdbg.ops.common.idioms import scalar_constant
from nbtfdbg.ops.common.precision import converted


class Cast(Elementwise):
    def can_bind(self, op: Operation) -> bool:
        return super().can_bind(op) and not self._truncates(op)

    def bind(self, op: Operation, program: Program, /, *inputs: Any, **_: Any) -> Any:
        return converted(program, inputs[0], op.outputs[0].dtype.numpy)

    def compute(self, op: Operation, /, *inputs: Any, **_: Any) -> Any:
        source, target = op.inputs[0].dtype.base_dtype, op.outputs[0].dtype
        if self._truncates(op):
            raise UnimplementedError(None, op, "Cast rounds to nearest here; Truncate must be off.")
        if source is not target and not all(t.is_numeric or t.is_bool for t in (source, target)):
            raise UnimplementedError(None, op, f"{source.name} cannot be cast to {target.name}.")
        if source.is_complex and not target.is_complex:
            return np.array(inputs[0].real, target.numpy)
        return super().compute(op, *inputs)

    def _truncates(self, op: Operation) -> bool:
        source, target = op.inputs[0].dtype, op.outputs[0].dtype
        narrows = source.is_floating and target.is_floating and target.size < source.size
        return narrows and op.attrs["Truncate"]


def _gradient(grad: Tensor | None, x: Tensor, y: Tensor) -> Tensor | None:
    return cast(grad, x.dtype) if grad is not None and x.dtype.is_inexact else None


def _for_narrowing(scene: Scene) -> Fix:
    if scalar_constant(scene.op.inputs[0]) is not None:
        return Fix("narrow_constant", dtype=scene.dtype.name)
    return Fix("narrowing_cast", dtype=scene.dtype.name)


register(
    Cast(
        "Cast",
        "x: SrcT -> y: DstT",
        conversion_to,
        numpy=np.asarray,
        allowed_types=(),
        defaults={"Truncate": False},
        derivative=_gradient,
        hazards=[
            Hazard(
                finite,
                "{0} is beyond {largest}, the largest {dtype}",
                _for_narrowing,
                overflow=True,
            )
        ],
        gradient_hazards=[
            Hazard(
                finite,
                "the gradient {0} is cast back to {dtype}, which ends at {largest}",
                Fix("narrow_gradient"),
                overflow=True,
                within=["Cast"],
            )
        ],
    )
)
