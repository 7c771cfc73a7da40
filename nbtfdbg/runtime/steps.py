"""The steps of a plan that run in Python: single ops and control flow nodes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from nbtfdbg.graph import dtypes
from nbtfdbg.graph.errors import InvalidArgumentError
from nbtfdbg.graph.fixes import Fix
from nbtfdbg.runtime.execution import Execution, array_outputs, dereference, evaluate, picker
from nbtfdbg.runtime.nodes import Node, only_carries
from nbtfdbg.runtime.observer import DEAD, TableLayout
from nbtfdbg.runtime.tables import measure


def _has_rows(node: Node) -> bool:
    return not only_carries(node.op) or any(
        slot.is_fetched or tensor.dtype not in (dtypes.resource, dtypes.variant)
        for slot, tensor in zip(node.outputs, node.op.outputs)
    )


def _carries_in_loop(node: Node) -> bool:
    return only_carries(node.op) and node.output_frame.parent is not None


def is_measured(node: Node) -> bool:
    """Of a node in no group, if no observer names the tensors that it wants."""
    return _has_rows(node) and not _carries_in_loop(node)


class OpStep:
    """Runs one op that cannot be bound ahead of time, unless one of its inputs is dead."""

    def __init__(self, node: Node) -> None:
        self.node = node
        self.inputs = [slot.index for slot in node.inputs]
        self.outputs = [slot.index for slot in node.outputs]
        self.pick_inputs = picker(self.inputs)
        self.spent: list[int] = []  # slots that nothing reads after this step
        self.required = [slot.index for slot in (*node.inputs, *node.controls) if slot.guard]
        self.arrays = array_outputs(node.op)
        self._layout: TableLayout | None = None
        self._has_rows, self._carries_in_loop = _has_rows(node), _carries_in_loop(node)

    def run(self, execution: Execution) -> None:
        node, values = self.node, execution.values
        for index in self.required:
            if values[index] is DEAD:
                self.mark_dead(values)
                return
        inputs = self.pick_inputs(values)
        if node.dereferenced:
            inputs = dereference(node, list(inputs))
        if execution.value_observers:
            execution.before_op(node.op, inputs)
        outputs = self._outputs(execution, inputs)
        for position, index in enumerate(self.outputs):
            values[index] = outputs[position]
        if node.done:
            values[node.done.index] = True
        for index in self.spent:
            values[index] = None
        if execution.value_observers:
            execution.after_op(node.op, outputs)
        if self._carries_in_loop and not execution.measures_carried:
            return
        if execution.statistics_observers and self._has_rows:
            self._measure(execution, inputs, outputs)

    def mark_dead(self, values: list[Any]) -> None:
        for index in self.outputs:
            values[index] = DEAD
        if self.node.done:
            values[self.node.done.index] = DEAD

    def _outputs(self, execution: Execution, inputs: Sequence[Any]) -> Sequence[Any]:
        node = self.node
        outputs = evaluate(node.op, node.definition, execution.context, inputs, self.arrays)
        return [output.copy() for output in outputs] if node.copies_output else outputs

    def _measure(self, execution: Execution, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        self._layout, table = measure(
            self.node.op.outputs,
            outputs,
            [inputs[index] for index in self.node.updated],
            execution.variable_statistics,
            self._layout,
            execution.measured_tensors,
        )
        if len(table):
            execution.report(self._layout, table)


class _PassOn(OpStep):
    def _outputs(self, execution: Execution, inputs: Sequence[Any]) -> Sequence[Any]:
        return inputs


class _Exit(_PassOn):
    def run(self, execution: Execution) -> None:
        inside = execution.iteration
        execution.iteration = inside[:-1]  # observers see its value as one outside the loop
        super().run(execution)
        execution.iteration = inside


class _NextIteration(OpStep):
    def _outputs(self, execution: Execution, inputs: Sequence[Any]) -> Sequence[Any]:
        """The next pass overwrites the buffer that an array is in."""
        return [value.copy() if isinstance(value, np.ndarray) else value for value in inputs]


class _Switch(OpStep):
    def _outputs(self, execution: Execution, inputs: Sequence[Any]) -> Sequence[Any]:
        value, predicate = inputs
        if predicate.size != 1:
            message = f"A condition must be one bool, but this has shape {list(predicate.shape)}."
            raise InvalidArgumentError(None, self.node.op, message, fix=Fix("use_where"))
        return (DEAD, value) if predicate else (value, DEAD)


class _Merge(OpStep):
    def __init__(self, node: Node) -> None:
        super().__init__(node)
        self.required = []
        self._positions = [np.array(position, np.int32) for position in range(len(node.inputs))]

    def run(self, execution: Execution) -> None:
        if all(execution.values[index] is DEAD for index in self.inputs):
            self.mark_dead(execution.values)
        else:
            super().run(execution)

    def _outputs(self, execution: Execution, inputs: Sequence[Any]) -> Sequence[Any]:
        index = next(index for index, value in enumerate(inputs) if value is not DEAD)
        return inputs[index], self._positions[index]


class _ControlTrigger(OpStep):
    def __init__(self, node: Node) -> None:
        super().__init__(node)
        self.required = []

    def _outputs(self, execution: Execution, inputs: Sequence[Any]) -> Sequence[Any]:
        return ()


_STEP_OF_ROLE = {
    "": OpStep,
    "ControlTrigger": _ControlTrigger,
    "Enter": _PassOn,
    "Exit": _Exit,
    "LoopCond": _PassOn,
    "Merge": _Merge,
    "NextIteration": _NextIteration,
    "Switch": _Switch,
}


def step_for(node: Node) -> OpStep:
    return _STEP_OF_ROLE[node.role](node)
