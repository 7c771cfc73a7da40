"""Ops that bring values into a graph, or pass them on unchanged."""

from __future__ import annotations

from typing import Any

import numpy as np

from nbtfdbg.graph import dtypes, shapes
from nbtfdbg.graph.errors import InvalidArgumentError
from nbtfdbg.graph.fixes import Fix
from nbtfdbg.graph.operation import Operation, Tensor
from nbtfdbg.graph.registry import OpDef, register
from nbtfdbg.graph.shapes import Shape, TensorShape
from nbtfdbg.ops.common.views import View


@register
class Const(OpDef):
    signature = "-> output: dtype"

    def shapes(self, op: Operation) -> list[Shape]:
        return [op.attrs["value"].shape]

    def known_values(self, op: Operation) -> list[np.ndarray]:
        return [op.attrs["value"]]

    def compute(self, op: Operation) -> np.ndarray:
        return op.attrs["value"]


@register
class Placeholder(OpDef):
    signature = "-> output: dtype"
    defaults = {"shape": TensorShape(None)}
    stateful = True

    def shapes(self, op: Operation) -> list[Shape]:
        return [op.attrs["shape"].sizes]

    def compute(self, op: Operation) -> None:
        tensor = op.outputs[0]
        raise InvalidArgumentError(
            None,
            op,
            f"This run needs a value for placeholder {op.name!r} "
            f"({tensor.dtype.name} {shapes.describe(tensor.dims)}), and none was fed.",
            fix=Fix("feed_placeholder", name=op.name),
        )


@register
class NoOp(OpDef):
    def bind(self, op: Operation, program: Any, *inputs: Any) -> tuple[()]:
        return ()


class Unchanged(View):
    """Gives its input, whatever that is: a variable or a container too."""

    signature = "input: T -> output: T"
    is_elementwise = True

    def shapes(self, op: Operation) -> list[Shape]:
        return [op.inputs[0].dims]

    def known_values(self, op: Operation) -> list[np.ndarray | None]:
        return [op.inputs[0].known_value]

    def view(self, op: Operation, value: Any) -> Any:
        return value


@register
class Identity(Unchanged):
    def gradient(self, op: Operation, grad: Tensor) -> Tensor:
        return grad


register(Identity().variant("RefIdentity", signature="input: Ref(T) -> output: Ref(T)"))
register(Unchanged().variant("StopGradient"))


@register
class PlaceholderWithDefault(Identity):
    signature = "input: dtype -> output: dtype"

    def shapes(self, op: Operation) -> list[Shape]:
        return [op.attrs["shape"].sizes]

    def known_values(self, op: Operation) -> list[np.ndarray | None]:
        return [None]


@register
class PreventGradient(Unchanged):
    defaults = {"message": ""}

    def gradient(self, op: Operation, grad: Tensor) -> Tensor:
        raise LookupError(f"{op.name} cannot be differentiated. {op.attrs['message']}")


@register
class IdentityN(OpDef):
    """Several identities in one op. An inlined call with several results ends in one."""

    signature = "input: T... -> output: T..."
    moves_elements = is_view = is_pairwise = True

    def can_bind(self, op: Operation) -> bool:
        return all(t.dtype.numpy != object or t.dtype is dtypes.resource for t in op.inputs)

    def bind(self, op: Operation, program: Any, *values: Any) -> tuple[Any, ...]:
        return values

    def known_values(self, op: Operation) -> list[np.ndarray | None]:
        return [tensor.known_value for tensor in op.inputs]

    def shapes(self, op: Operation) -> list[Shape]:
        return [tensor.dims for tensor in op.inputs]

    def compute(self, op: Operation, *values: Any) -> tuple[Any, ...]:
        return values

    def gradient(self, op: Operation, *grads: Tensor) -> tuple[Tensor, ...]:
        return grads


register(Unchanged().variant("Snapshot"))
register(Unchanged().variant("GuaranteeConst"))
register(Unchanged().variant("DeepCopy", signature="x: T -> y: T"))
