"""The steps of a plan that run in Python: single ops, control flow nodes and loops."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from nbtfdbg.graph.errors import InvalidArgumentError
from nbtfdbg.runtime.execution import Execution, Step, dereference, evaluate
from nbtfdbg.runtime.nodes import Node
from nbtfdbg.runtime.observer import DEAD, TableLayout
from nbtfdbg.runtime.tables import measure


class OpStep:
    """Runs one op that cannot be bound ahead of time, unless one of its inputs is dead."""

    def __init__(self, node: Node) -> None:
        self.node = node
        self.outputs = [slot.index for slot in node.outputs]
        self._inputs = [slot.index for slot in node.inputs]
        self._required = [slot.index for slot in (*node.inputs, *node.controls) if slot.guard]
        self._layout: TableLayout | None = None

    def run(self, execution: Execution) -> None:
        node, values = self.node, execution.values
        if self._is_dead(values):
            self.mark_dead(values)
            return
        inputs = dereference(node, [values[index] for index in self._inputs])
        if execution.value_observers:
            execution.before_op(node.op, inputs)
        outputs = self._outputs(execution, inputs)
        for index, output in zip(self.outputs, outputs):
            values[index] = output
        if node.done:
            values[node.done.index] = True
        if execution.value_observers:
            execution.after_op(node.op, outputs)
        if execution.statistics_observers:
            written = [inputs[index] for index in node.updated]
            self._layout, table = measure(
                node.op.outputs, outputs, written, execution.variable_statistics, self._layout
            )
            if len(table):
                execution.report(self._layout, table)

    def mark_dead(self, values: list[Any]) -> None:
        for index in self.outputs:
            values[index] = DEAD
        if self.node.done:
            values[self.node.done.index] = DEAD

    def _is_dead(self, values: list[Any]) -> bool:
        for index in self._required:  # noqa: SIM110 (a generator costs more than the op)
            if values[index] is DEAD:
                return True
        return False

    def _outputs(self, execution: Execution, inputs: list[Any]) -> Sequence[Any]:
        node = self.node
        outputs = evaluate(node.op, node.definition, execution.context, inputs)
        return [output.copy() for output in outputs] if node.copies_output else outputs


class _PassOn(OpStep):
    def _outputs(self, execution: Execution, inputs: list[Any]) -> Sequence[Any]:
        return inputs


class _Exit(_PassOn):
    def run(self, execution: Execution) -> None:
        inside = execution.iteration
        execution.iteration = inside[:-1]  # observers see its value as one outside the loop
        super().run(execution)
        execution.iteration = inside


class _NextIteration(OpStep):
    def _outputs(self, execution: Execution, inputs: list[Any]) -> Sequence[Any]:
        # The next pass overwrites the buffer that this value is in.
        return [value.copy() if isinstance(value, np.ndarray) else value for value in inputs]


class _Switch(OpStep):
    def _outputs(self, execution: Execution, inputs: list[Any]) -> Sequence[Any]:
        value, predicate = inputs
        if predicate.size != 1:
            message = f"A condition must be one bool, but this has shape {list(predicate.shape)}."
            raise InvalidArgumentError(None, self.node.op, message, fix="Use tf.where instead.")
        return (DEAD, value) if predicate else (value, DEAD)


class _Merge(OpStep):
    def _is_dead(self, values: list[Any]) -> bool:
        return all(values[index] is DEAD for index in self._inputs)

    def _outputs(self, execution: Execution, inputs: list[Any]) -> Sequence[Any]:
        index = next(index for index, value in enumerate(inputs) if value is not DEAD)
        return inputs[index], np.array(index, np.int32)


class _ControlTrigger(_PassOn):
    def _is_dead(self, values: list[Any]) -> bool:
        return False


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


class Loop:
    """Runs its body, one pass after another, until no value goes round again."""

    def __init__(self, enters: Sequence[OpStep], body: Sequence[Step]) -> None:
        self._enters = enters
        self._body = body
        self._first_pass_only = [step for step in enters if not step.node.op.attrs["is_constant"]]
        self._back_edges = [step.outputs[0] for step in body if isinstance(step, _NextIteration)]

    def run(self, execution: Execution) -> None:
        values, outer = execution.values, execution.iteration
        for index in self._back_edges:
            values[index] = DEAD
        execution.iteration = (*outer, 0)
        for enter in self._enters:
            enter.run(execution)
        while True:
            for step in self._body:
                step.run(execution)
            if all(values[index] is DEAD for index in self._back_edges):
                break
            if execution.iteration[-1] == 0:
                for enter in self._first_pass_only:
                    enter.mark_dead(values)
            execution.iteration = (*outer, execution.iteration[-1] + 1)
        execution.iteration = outer
