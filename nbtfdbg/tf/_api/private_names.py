"""What programs take from `tensorflow.python`, because `tf` itself has no name for it."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

from nbtfdbg.graph.operation import Tensor
from nbtfdbg.ops.builder.build import cast, convert, name_scope
from nbtfdbg.tf._api.framework import control_dependencies, identity
from nbtfdbg.tf._api.framework import get_static_value as constant_value
from nbtfdbg.tf._api.state.initializers import Zeros
from nbtfdbg.tf._api.state.variable_scopes import get_variable, variable_scope
from nbtfdbg.tf._api.state.variables import Variable
from nbtfdbg.tf.nest import is_nested as is_sequence

__all__ = [
    "assign_moving_average", "constant_value", "is_sequence", "list_local_devices",
    "with_dependencies",
]  # fmt: skip


class _Device(NamedTuple):
    name: str
    device_type: str


def list_local_devices(session_config: Any = None) -> list[_Device]:
    return [_Device("/device:CPU:0", "CPU")]


def with_dependencies(
    dependencies: Iterable[Any], output_tensor: Any, name: str | None = None
) -> Tensor:
    with control_dependencies(dependencies):
        return identity(output_tensor, name or "control_dependency")


def assign_moving_average(
    variable: Variable, value: Any, decay: Any, zero_debias: bool = True, name: str | None = None
) -> Any:
    """Moves `variable` towards `value`. `zero_debias` makes up for an average that began at 0."""
    with name_scope(name, "AssignMovingAvg", [variable, value, decay]) as scope:
        dtype = variable.dtype.base_dtype
        rate = cast(convert(1.0 - decay), dtype)
        if not zero_debias:
            return variable.assign_sub((variable - value) * rate, name=scope)
        with variable_scope(None, variable.op.name):
            biased, count = (
                get_variable(part, shape, dtype, Zeros, trainable=False)
                for part, shape in (("biased", variable.shape), ("local_step", []))
            )
        total = biased.assign_sub((biased - value) * rate)
        return variable.assign(total / (1 - (1 - rate) ** count.assign_add(1)), name=scope)


def __dir__() -> list[str]:
    return __all__
