"""TensorFlow 1's control flow nodes. The executor runs them itself, so they have no kernels.

`Switch` sends its input one way and marks the other output dead; ops with a dead input are
skipped; `Merge` takes whichever input is alive. `Enter`, `NextIteration` and `Exit` carry values
into, around and out of a loop.

The gradient rules here serve bare nodes, as a file has them. What `tf.cond` built, and any
loop, is differentiated whole, in `tf._api.control.backprop`.
"""

from __future__ import annotations

import functools
from typing import NoReturn

import numpy as np

from nbtfdbg.graph import shapes
from nbtfdbg.graph.graph import Graph
from nbtfdbg.graph.operation import Operation, Tensor
from nbtfdbg.graph.registry import OpDef, register
from nbtfdbg.graph.shapes import Shape
from nbtfdbg.ops.builder.build import apply


class Routing(OpDef):
    """Passes a value on unchanged. `role` is the op type without any "Ref" prefix."""

    moves_elements = is_elementwise = is_view = True
    role = ""

    def shapes(self, op: Operation) -> list[Shape]:
        return [op.inputs[0].dims for _ in op.outputs]

    def compute(self, op: Operation, *_: object) -> NoReturn:
        """The executor routes values itself. A damaged dump can still ask for this."""
        raise ValueError("it has no meaning outside its cond or loop")


class Enter(Routing):
    defaults = {"is_constant": False, "parallel_iterations": 10}

    def known_values(self, op: Operation) -> list | None:
        return [op.inputs[0].known_value] if op.attrs["is_constant"] else None


class Switch(Routing):
    def known_values(self, op: Operation) -> list:
        return [op.inputs[0].known_value] * 2

    def gradient(self, op: Operation, *grads: Tensor | None) -> list[Tensor | None]:
        data, predicate = op.inputs
        if None in grads:  # a variable's handle has no zeros of its own
            dtype = next(grad.dtype for grad in grads if grad is not None)
            zeros = apply("ZerosLike", apply("ReadVariableOp", data, dtype=dtype))
            sides = apply("Switch", zeros, predicate)
            grads = tuple(side if grad is None else grad for grad, side in zip(grads, sides))
        return [apply("Merge", grads)[0], None]


class Merge(Routing):
    def shapes(self, op: Operation) -> list[Shape]:
        return [functools.reduce(shapes.relax, [tensor.dims for tensor in op.inputs]), ()]

    def gradient(self, op: Operation, grad: Tensor, _: None) -> list[Tensor]:
        chosen = [apply("Equal", op.outputs[1], index) for index in range(len(op.inputs))]
        return [apply("Switch", grad, is_chosen)[1] for is_chosen in chosen]


for _definition, _role, _signature in [
    (Switch(), "Switch", "data: {T}, pred: bool -> output_false: {T}, output_true: {T}"),
    (Merge(), "Merge", "inputs: {NT} -> output: {T}, value_index: int32"),
    (Enter(), "Enter", "data: {T} -> output: {T}"),
    (Routing(), "Exit", "data: {T} -> output: {T}"),
    (Routing(), "NextIteration", "data: {T} -> output: {T}"),
]:
    for _prefix, _types in [
        ("", {"T": "T", "NT": "N*T"}),
        ("Ref", {"T": "Ref(T)", "NT": "Ref(N*T)"}),
    ]:
        register(
            _definition.variant(_prefix + _role, role=_role, signature=_signature.format(**_types))
        )

register(Routing().variant("LoopCond", role="LoopCond", signature="input: bool -> output: bool"))
register(Routing().variant("ControlTrigger", role="ControlTrigger"))


@register
class ToBool(OpDef):
    """A condition that is not a bool: a scalar is true unless zero, anything else unless empty."""

    signature = "input: T -> output: bool"

    def shapes(self, op: Operation) -> list[Shape]:
        return [()]

    def compute(self, op: Operation, value: np.ndarray) -> bool:
        return bool(value.size if value.ndim else value)


def role_of(op: Operation) -> str:
    """The op's part in control flow, or "" for an ordinary op."""
    definition = op.definition
    return definition.role if isinstance(definition, Routing) else ""


def has_loops(graph: Graph) -> bool:
    return any(role_of(op) == "NextIteration" for op in graph.get_operations())
