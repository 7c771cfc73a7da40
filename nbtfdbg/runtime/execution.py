"""One run in progress, and how a kernel is called within it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from nbtfdbg.graph import dtypes, shapes
from nbtfdbg.graph.errors import InvalidArgumentError, OpError, ResourceExhaustedError
from nbtfdbg.graph.operation import Operation, Tensor
from nbtfdbg.graph.state import RunContext, VariableBuffer
from nbtfdbg.runtime.nodes import Node
from nbtfdbg.runtime.observer import Iteration, Observer, TableLayout
from nbtfdbg.runtime.tables import VariableStatistics

KERNEL_FAILURES = (ValueError, IndexError, MemoryError)


class Execution:
    """The values of one run by slot, and who is looking on."""

    def __init__(
        self,
        values: list[Any],
        context: RunContext,
        observers: Sequence[Observer],
        variable_statistics: VariableStatistics,
        measured_tensors: frozenset[Tensor] | None = None,
    ) -> None:
        self.values = values
        self.context = context
        self.iteration: Iteration = ()
        self.variable_statistics = variable_statistics
        self.measured_tensors = measured_tensors  # None means all
        self.value_observers = [each for each in observers if each.wants_values]
        self.statistics_observers = [each for each in observers if each.wants_statistics]
        self.is_observed = bool(self.value_observers or self.statistics_observers)

    def before_op(self, op: Operation, inputs: Sequence[Any]) -> None:
        for observer in self.value_observers:
            observer.before_op(op, self.iteration, inputs)

    def after_op(self, op: Operation, outputs: Sequence[Any]) -> None:
        for observer in self.value_observers:
            observer.after_op(op, self.iteration, outputs)

    def report(self, layout: TableLayout, table: np.ndarray) -> None:
        for observer in self.statistics_observers:
            observer.statistics(layout, self.iteration, table)


class Step(Protocol):
    """A part of a plan."""

    def run(self, execution: Execution) -> None: ...


def dereference(node: Node, inputs: list[Any]) -> list[Any]:
    """Replaces the references that `node` only reads by their variables' arrays."""
    for index in node.dereferenced:
        if isinstance(inputs[index], VariableBuffer):
            inputs[index] = inputs[index].read()
    return inputs


def as_list(op: Operation, result: Any) -> list[Any]:
    """What a kernel returned, with one entry for each output."""
    if not op.outputs:
        return []
    is_bare = len(op.outputs) == 1 and not (type(result) in (list, tuple) and len(result) == 1)
    outputs = [result] if is_bare else list(result)
    if len(outputs) != len(op.outputs):
        raise ValueError(f"its kernel gave {len(outputs)} outputs, not {len(op.outputs)}")
    return outputs


def evaluate(op: Operation, definition: Any, context: RunContext, inputs: list[Any]) -> list[Any]:
    """Runs an op now. Its outputs have the dtypes and the layout that other kernels rely on."""
    try:
        outputs = as_list(op, definition.execute(op, context, *inputs))
        for index, tensor in enumerate(op.outputs):
            dtype = tensor.dtype
            if not dtype.is_ref and (not dtype.numpy.hasobject or dtype is dtypes.string):
                outputs[index] = np.asarray(outputs[index], dtype.numpy, "C")
        return outputs
    except KERNEL_FAILURES as error:
        raise kernel_error(op, inputs, error) from error


def kernel_error(op: Operation, inputs: Sequence[Any], error: Exception) -> OpError:
    """The error that the user sees when a kernel refuses its inputs."""
    given = ", ".join(
        f"{tensor.name} {shapes.describe(value.shape)}"
        for tensor, value in zip(op.inputs, inputs)
        if isinstance(value, np.ndarray)
    )
    kind = ResourceExhaustedError if isinstance(error, MemoryError) else InvalidArgumentError
    return kind(None, op, f"{op.type} cannot run on {given}: {str(error).strip(' .')}.")
