"""One run in progress, and how a kernel is called within it."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

from nbtfdbg.graph import dtypes, shapes
from nbtfdbg.graph.errors import InvalidArgumentError, OpError, ResourceExhaustedError
from nbtfdbg.graph.operation import Operation, Tensor
from nbtfdbg.graph.registry import OpDef
from nbtfdbg.graph.state import RunContext, State, VariableBuffer
from nbtfdbg.kernels.denormals import flushing_denormals
from nbtfdbg.kernels.memory import within_memory
from nbtfdbg.runtime.nodes import Node
from nbtfdbg.runtime.observer import Iteration, Observer, Table, TableLayout
from nbtfdbg.runtime.tables import VariableStatistics

# A file may give a node any attributes, so a kernel can fail in any of these ways.
KERNEL_FAILURES = (ValueError, LookupError, ArithmeticError, TypeError, AttributeError, MemoryError)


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
        self.measures_carried = any(
            each.measured_tensors is not None for each in self.statistics_observers
        )

    def before_op(self, op: Operation, inputs: Sequence[Any]) -> None:
        for observer in self.value_observers:
            observer.before_op(op, self.iteration, inputs)

    def after_op(self, op: Operation, outputs: Sequence[Any]) -> None:
        for observer in self.value_observers:
            observer.after_op(op, self.iteration, outputs)

    def report(self, layout: TableLayout, rows: np.ndarray) -> None:
        self.report_all([Table(layout, self.iteration, rows)])

    def report_all(self, tables: Sequence[Table]) -> None:
        for observer in self.statistics_observers:
            observer.statistics(tables)


class PlanStep(Protocol):
    """A part of a plan."""

    def run(self, execution: Execution) -> None: ...


def picker(slots: Sequence[int]) -> Callable[[list[Any]], Sequence[Any]]:
    """Takes the values in these slots, several times faster than a comprehension."""
    if len(slots) > 1:
        return operator.itemgetter(*slots)
    return operator.itemgetter(slice(slots[0], slots[0] + 1) if slots else slice(0))


def dereference(node: Node, inputs: list[Any]) -> list[Any]:
    """Replaces the references that `node` only reads by their variables' arrays."""
    for index in node.dereferenced:
        if isinstance(inputs[index], VariableBuffer):
            inputs[index] = inputs[index].read()
    return inputs


def as_list(op: Operation, result: Any) -> list[Any]:
    """What a kernel returned, with one entry for each output."""
    count = len(op.outputs)
    if count == 1 and not (type(result) in (list, tuple) and len(result) == 1):
        return [result]
    outputs = list(result) if count else []
    if len(outputs) != count:
        raise ValueError(f"its kernel gave {len(outputs)} outputs, not {count}")
    return outputs


def array_outputs(op: Operation) -> list[tuple[int, np.dtype]]:
    """The positions and dtypes of the outputs that are arrays, not variables or containers."""
    return [(t.value_index, t.dtype.numpy) for t in op.outputs if holds_array(t)]


def holds_array(tensor: Tensor) -> bool:
    dtype = tensor.dtype
    return not dtype.is_ref and (not dtype.numpy.hasobject or dtype is dtypes.string)


def evaluate(
    op: Operation,
    definition: Any,
    context: RunContext,
    inputs: Sequence[Any],
    arrays: list[tuple[int, np.dtype]] | None = None,
) -> list[Any]:
    """Runs an op now. Its outputs have the dtypes and the layout that other kernels rely on.

    A caller that runs the op often passes its `array_outputs`.
    """
    try:
        outputs = as_list(op, definition.execute(op, context, *inputs))
        for index, dtype in array_outputs(op) if arrays is None else arrays:
            outputs[index] = np.asarray(outputs[index], dtype, "C")
        return outputs
    except KERNEL_FAILURES as error:
        raise kernel_error(op, inputs, error) from error


def evaluate_aside(op: Operation, definition: OpDef | None, inputs: Sequence[Any]) -> list[Any]:
    """What a run would compute, outside any. Empty if the op refuses these inputs."""
    with (
        contextlib.suppress(OpError, NotImplementedError),
        flushing_denormals(),
        np.errstate(all="ignore"),
        within_memory(),
    ):
        return evaluate(op, definition, RunContext(State()), inputs)
    return []


def kernel_error(op: Operation, inputs: Sequence[Any], error: Exception) -> OpError:
    """The error that the user sees when a kernel refuses its inputs."""
    given = ", ".join(
        f"{tensor.name} {shapes.describe(value.shape)}"
        for tensor, value in zip(op.inputs, inputs)
        if isinstance(value, np.ndarray)
    )
    kind = ResourceExhaustedError if isinstance(error, MemoryError) else InvalidArgumentError
    cause = str(error).strip(" .") or type(error).__name__
    if isinstance(error, KeyError):
        cause = f"it lacks the attribute {cause}"
    elif isinstance(error, TypeError | AttributeError):
        cause = f"an attribute or input is of the wrong kind ({cause})"
    return kind(None, op, f"{op.type} cannot run{f' on {given}' if given else ''}: {cause}.")
