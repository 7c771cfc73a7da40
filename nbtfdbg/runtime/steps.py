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
        self.spent: list[int] = []  # slots that nothing reads after this step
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
        for index in self.spent:
            values[index] = None
        if execution.value_observers:
            execution.after_op(node.op, outputs)
        if execution.statistics_observers:
            written = [inputs[index] for index in node.updated]
            self._layout, table = measure(
                node.op.outputs,
                outputs,
                written,
                execution.variable_statistics,
                self._layout,
                execution.measured_tensors,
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


class _Routing(OpStep):
    """A loop spends most of its steps here, so `run` has a short way for the usual case: nobody
    looks on, and the node has no references or control edges. Deadness then passes like a value.
    """

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        self._is_plain = not (node.dereferenced or node.controls or node.done)


class _PassOn(_Routing):
    def run(self, execution: Execution) -> None:
        if self._is_plain and not execution.is_observed:
            values = execution.values
            values[self.outputs[0]] = values[self._inputs[0]]
        else:
            super().run(execution)

    def _outputs(self, execution: Execution, inputs: list[Any]) -> Sequence[Any]:
        return inputs


class _Exit(_PassOn):
    def run(self, execution: Execution) -> None:
        if execution.values[self._inputs[0]] is DEAD:
            self.mark_dead(execution.values)
            return
        inside = execution.iteration
        execution.iteration = inside[:-1]  # observers see its value as one outside the loop
        super().run(execution)
        execution.iteration = inside


class _NextIteration(_Routing):
    def run(self, execution: Execution) -> None:
        if self._is_plain and not execution.is_observed:
            values = execution.values
            values[self.outputs[0]] = _for_next_pass(values[self._inputs[0]])
        else:
            super().run(execution)

    def _outputs(self, execution: Execution, inputs: list[Any]) -> Sequence[Any]:
        return [_for_next_pass(inputs[0])]


def _for_next_pass(value: Any) -> Any:
    """The next pass overwrites the buffer that an array is in."""
    return value.copy() if isinstance(value, np.ndarray) else value


class _Switch(_Routing):
    def run(self, execution: Execution) -> None:
        values = execution.values
        predicate = values[self._inputs[1]]
        if not self._is_plain or execution.is_observed or predicate is DEAD or predicate.ndim:
            super().run(execution)
            return
        if_false, if_true = self.outputs
        value = values[self._inputs[0]]
        values[if_false], values[if_true] = (DEAD, value) if predicate else (value, DEAD)

    def _outputs(self, execution: Execution, inputs: list[Any]) -> Sequence[Any]:
        value, predicate = inputs
        if predicate.size != 1:
            message = f"A condition must be one bool, but this has shape {list(predicate.shape)}."
            raise InvalidArgumentError(None, self.node.op, message, fix="Use tf.where instead.")
        return (DEAD, value) if predicate else (value, DEAD)


class _Merge(_Routing):
    def __init__(self, node: Node) -> None:
        super().__init__(node)
        self._positions = [np.array(position, np.int32) for position in range(len(node.inputs))]

    def run(self, execution: Execution) -> None:
        if not self._is_plain or execution.is_observed:
            super().run(execution)
            return
        values, (output, position) = execution.values, self.outputs
        for index, number in zip(self._inputs, self._positions):
            if (value := values[index]) is not DEAD:
                values[output], values[position] = value, number
                return
        self.mark_dead(values)

    def _is_dead(self, values: list[Any]) -> bool:
        return all(values[index] is DEAD for index in self._inputs)

    def _outputs(self, execution: Execution, inputs: list[Any]) -> Sequence[Any]:
        index = next(index for index, value in enumerate(inputs) if value is not DEAD)
        return inputs[index], self._positions[index]


class _ControlTrigger(OpStep):
    def _outputs(self, execution: Execution, inputs: list[Any]) -> Sequence[Any]:
        return ()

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
