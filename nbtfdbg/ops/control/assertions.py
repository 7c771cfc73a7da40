"""Ops that stop a run when a condition fails, and point at the element that failed it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from nbtfdbg.graph import dtypes, shapes
from nbtfdbg.graph.errors import Element, InvalidArgumentError
from nbtfdbg.graph.faults import format_number, format_position
from nbtfdbg.graph.fixes import Fix
from nbtfdbg.graph.operation import Operation, Tensor
from nbtfdbg.graph.registry import OpDef, register
from nbtfdbg.kernels.checks import require_all
from nbtfdbg.kernels.elementwise import elementwise
from nbtfdbg.kernels.functions import isfinite
from nbtfdbg.kernels.program import Program
from nbtfdbg.ops.arrays.sources import Unchanged
from nbtfdbg.ops.builder.build import apply, constant_value
from nbtfdbg.ops.common.checks import first_position
from nbtfdbg.ops.common.precision import FLOATS
from nbtfdbg.ops.data.printing import first_elements

# Stateful only in that they raise.
CHECK_TYPES = ("Assert", "CheckNumerics", "CheckNumericsV2")


@register
class Assert(OpDef):
    signature = "condition: bool, data: T... ->"
    defaults = {"summarize": 3}
    stateful = True

    def can_bind(self, op: Operation) -> bool:
        return True  # only the error reads `data`, so any dtype will do

    def bind(self, op: Operation, program: Program, *inputs: np.ndarray) -> tuple[()]:
        if inputs[0].shape not in ((), (1,)):
            shape = shapes.describe(inputs[0].shape)
            raise ValueError(f"the condition must be one bool, not {shape}; use tf.reduce_all")
        require_all(program, inputs[0], lambda: _assertion_error(op, inputs))
        return ()


def _shown(item: np.ndarray, count: int) -> str:
    return f"[{first_elements(item, count)}]" if item.ndim else first_elements(item, 1)


def _assertion_error(op: Operation, inputs: Sequence[np.ndarray]) -> InvalidArgumentError:
    shown = " ".join(_shown(item, op.attrs["summarize"]) for item in inputs[1:])
    message = f"An assertion failed: {shown}"
    element = _failing_element(op, inputs)
    if element is not None:
        where = op.inputs[element.input].name + format_position(element.position)
        message += f". It fails first for {where} = "
        message += format_number(inputs[element.input][element.position]) + "."
    fix = Fix("failed_assertion")
    return InvalidArgumentError(None, op, message, element=element, fix=fix)


def _failing_element(op: Operation, inputs: Sequence[np.ndarray]) -> Element | None:
    """Repeats the comparison behind the condition, if its operands are data or constants."""
    test = op.inputs[0].op
    if test.type == "All":
        test = test.inputs[0].op
    if test.definition is None or not test.definition.is_elementwise or test.definition.stateful:
        return None
    known = {tensor: index for index, tensor in enumerate(op.inputs)}
    operands = [inputs[known[t]] if t in known else constant_value(t) for t in test.inputs]
    shown = [t for t in test.inputs if t in known and t.dtype.base_dtype is not dtypes.string]
    if not shown or any(operand is None for operand in operands):
        return None
    failed = ~np.asarray(test.definition.compute(test, *operands))
    if not failed.any():  # the condition or a constant was fed
        return None
    index = known[min(shown, key=lambda tensor: tensor.op.type == "Const")]
    shape, position = inputs[index].shape, first_position(failed)
    aligned = zip(position[len(position) - len(shape) :], shape)
    return Element(index, tuple(0 if size == 1 else i for i, size in aligned))


@register
class CheckNumerics(Unchanged):
    signature = "tensor: T -> output: T"
    stateful = True
    allowed_types = FLOATS

    def known_values(self, op: Operation) -> list[np.ndarray | None]:
        return [None]

    def bind(self, op: Operation, program: Program, value: np.ndarray) -> np.ndarray:
        finite = elementwise(program, isfinite, value)
        require_all(program, finite, lambda: numerics_error(op, 0, value, op.attrs["message"]))
        return value

    def execute(self, op: Operation, context: Any, value: np.ndarray) -> np.ndarray:
        return OpDef.compute(self, op, value)

    def gradient(self, op: Operation, grad: Tensor) -> Tensor:
        return apply(op.type, grad, message=f"In the gradient of {op.name}: {op.attrs['message']}")


register(CheckNumerics().variant("CheckNumericsV2"))


def numerics_error(op: Operation, input: int, value: Any, heading: str) -> InvalidArgumentError:
    """The error of an op that refuses the NaN or Inf in `value`, one of its inputs."""
    counts = {
        "NaN": np.isnan(value).sum(),
        "+Inf": (value == np.inf).sum(),
        "-Inf": (value == -np.inf).sum(),
    }
    found = " and ".join(f"{count} {kind}" for kind, count in counts.items() if count)
    position = first_position(~np.isfinite(value))
    where = f", first at {format_position(position)}" if position else ""
    message = f"{heading}: {op.inputs[input].name} has {found}{where}.".removeprefix(": ")
    return InvalidArgumentError(None, op, message, element=Element(input, position))
