"""TensorFlow 1's control flow nodes. The executor runs them itself, so they have no kernels.

`Switch` sends its input one way and marks the other output dead; ops with a dead input are
skipped; `Merge` takes whichever input is alive. `Enter`, `NextIteration` and `Exit` carry values
into, around and out of a loop.
"""

from __future__ import annotations

import functools

from nbtfdbg.graph import shapes
from nbtfdbg.graph.operation import Operation
from nbtfdbg.graph.registry import OpDef, register
from nbtfdbg.graph.shapes import Shape


class Routing(OpDef):
    """Passes a value on unchanged. `role` is the op type without any "Ref" prefix."""

    moves_elements = is_elementwise = is_view = True
    role = ""

    def shapes(self, op: Operation) -> list[Shape]:
        return [op.inputs[0].dims] * len(op.outputs)


class Enter(Routing):
    defaults = {"is_constant": False, "parallel_iterations": 10}

    def known_values(self, op: Operation) -> list | None:
        return [op.inputs[0].known_value] if op.attrs["is_constant"] else None


class Merge(Routing):
    def shapes(self, op: Operation) -> list[Shape]:
        return [functools.reduce(shapes.relax, [tensor.dims for tensor in op.inputs]), ()]


for _definition, _role, _signature in [
    (Routing(), "Switch", "data: {T}, pred: bool -> output_false: {T}, output_true: {T}"),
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


def role_of(op: Operation) -> str:
    """The op's part in control flow, or "" for an ordinary op."""
    definition = op.definition
    return definition.role if isinstance(definition, Routing) else ""
