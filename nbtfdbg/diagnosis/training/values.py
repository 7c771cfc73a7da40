"""Measures a replayed value, and follows it back to where it came from."""

from __future__ import annotations

from collections.abc import Callable, Iterable

import numpy as np

from nbtfdbg.diagnosis.training.op_types import RESHAPES
from nbtfdbg.graph.faults import format_number
from nbtfdbg.graph.model_spec import LayerSpec
from nbtfdbg.graph.operation import Operation
from nbtfdbg.graph.wording import some_of
from nbtfdbg.ops.common.idioms import SHAPE_READERS
from nbtfdbg.replay.causes import sources_of
from nbtfdbg.runs.spill import about_to_read
from nbtfdbg.runs.trace import Event, Value


def numbers(value: Value) -> np.ndarray:
    """In a dtype that NumPy computes with safely. A container counts as empty."""
    array = value.array
    if not isinstance(array, np.ndarray) or array.dtype.kind in "OSUc":
        return np.zeros(0)
    about_to_read(array)
    return array if array.dtype == np.float32 else array.astype(np.float64)


def size_of(value: Value) -> int:
    return value.array.size if isinstance(value.array, np.ndarray) else 0


def rms(array: np.ndarray) -> float:
    flat = np.ravel(array)
    return float(np.sqrt(np.einsum("i,i", flat, flat, dtype=np.float64) / max(flat.size, 1)))


def span(value: Value) -> str:
    return f"{format_number(numbers(value).min())} to {format_number(numbers(value).max())}"


def names_of(variables: Iterable[Operation]) -> str:
    return some_of(list(dict.fromkeys(map(called, variables))))


def layer_of(op: Operation) -> LayerSpec | None:
    """The innermost Keras layer that made an op, or that owns a variable."""
    if (model := op.graph.model) is None:
        return None
    owners = [layer for layer in model.layers if op in layer.variables]
    return owners[-1] if owners else model.layer_named(op.layer) if op.inputs else None


def called(op: Operation) -> str:
    """As its author knows it."""
    layer = layer_of(op)
    return f"`{layer.name}`" if layer and not layer.is_model else op.name


def op_of(value: Value) -> Operation:
    return value.variable or value.tensor.op


def source_of(value: Value, through: Iterable[str] = RESHAPES) -> Value:
    """The value that this one is a copy of."""
    while (event := value.event) and not value.variable:
        if event.op.type == "IdentityN" and "Identity" in through:
            value = event.inputs[event.outputs.index(value)]
        elif event.op.type in through:
            value = event.inputs[0]
        else:
            break
    return value


def made_by(value: Value, *types: str) -> Event | None:
    """The event behind any copies and reshapes, if it is of one of these types."""
    event = source_of(value).event
    return event if event and event.op.type in types else None


def operands(event: Event) -> list[Value]:
    return [] if event.op.type in SHAPE_READERS else sources_of(event)


def ancestors(
    values: Iterable[Value], step: Callable[[Event], Iterable[Value]] = operands
) -> list[Value]:
    """`values` and all that they were computed from, nearest first."""
    found = list(dict.fromkeys(values))
    seen = set(found)
    for value in found:
        for source in step(value.event) if value.event else ():
            if source not in seen:
                seen.add(source)
                found.append(source)
    return found


def stops_gradient(event: Event) -> bool:
    if event.op.type in ("Sign", "StopGradient"):
        return True
    definition, outputs = event.definition, event.outputs
    if outputs and all(size_of(value) and not value.is_floating for value in outputs):
        return True
    if definition is None or definition.moves_elements or event.recalled:
        return False
    return not (definition.is_differentiable or event.op.type.startswith(("Tensor", "Stack")))


def passing_gradient(event: Event) -> list[Value]:
    return [] if stops_gradient(event) else operands(event)


def variables_in(values: Iterable[Value]) -> list[Operation]:
    variables = {v.variable for v in values if v.variable and v.is_floating and size_of(v) > 1}
    return sorted(variables, key=lambda variable: variable.id)
