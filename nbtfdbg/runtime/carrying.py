"""The short way for the nodes that only carry values, which make up most of a loop's steps.

Each class here does for many nodes of one kind what their `OpStep`s would do one at a time.
A dead value is passed on like any other.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nbtfdbg.ops.control.containers import ContainerOp
from nbtfdbg.runtime.execution import KERNEL_FAILURES, Execution, PlanStep, as_list, kernel_error
from nbtfdbg.runtime.nodes import Node
from nbtfdbg.runtime.observer import DEAD
from nbtfdbg.runtime.steps import OpStep

_SEQUENCES = (list, tuple)


class _Moves:
    """Control flow nodes of one kind, none of which needs another's output."""

    def __init__(self, steps: Sequence[OpStep]) -> None:
        self._steps = steps
        self._slots = [self._slots_of(step) for step in steps]

    def _slots_of(self, step: OpStep) -> tuple[Any, ...]:
        return step.inputs[0], step.outputs[0]

    def run(self, execution: Execution) -> None:
        values = execution.values
        for source, output in self._slots:
            values[output] = values[source]


class _NextIterations(_Moves):
    def run(self, execution: Execution) -> None:
        values, array_type = execution.values, np.ndarray
        for source, output in self._slots:
            value = values[source]
            values[output] = value.copy() if type(value) is array_type else value


class _Merges(_Moves):
    def _slots_of(self, step: OpStep) -> tuple[Any, ...]:
        return *step.inputs, step.outputs[0]

    def run(self, execution: Execution) -> None:
        values = execution.values
        for first, second, output in self._slots:
            values[output] = values[second] if values[first] is DEAD else values[first]


class _Switches(_Moves):
    """They all have the same predicate."""

    def _slots_of(self, step: OpStep) -> tuple[Any, ...]:
        return step.inputs[0], *step.outputs

    def run(self, execution: Execution) -> None:
        values = execution.values
        predicate = values[self._steps[0].inputs[1]]
        if predicate is DEAD or predicate.ndim:
            for step in self._steps:
                step.run(execution)
        elif predicate:
            for source, if_false, if_true in self._slots:
                values[if_false], values[if_true] = DEAD, values[source]
        else:
            for source, if_false, if_true in self._slots:
                values[if_false], values[if_true] = values[source], DEAD


class _Exits(_Moves):
    def _slots_of(self, step: OpStep) -> tuple[Any, ...]:
        return step.inputs[0], step.outputs[0], step

    def run(self, execution: Execution) -> None:
        values, is_measured = execution.values, bool(execution.statistics_observers)
        for source, output, step in self._slots:
            if is_measured and values[source] is not DEAD:
                step.run(execution)  # a loop's result is measured
            else:
                values[output] = values[source]


class _ContainerCalls:
    """Container ops, in their order."""

    def __init__(self, steps: Sequence[OpStep]) -> None:
        self._calls = [
            (
                step,
                step.node.definition.execute,
                step.node.op,
                step.pick_inputs,
                step.outputs,
                [(step.outputs[position], dtype) for position, dtype in step.arrays],
                step.node.done,
            )
            for step in steps
        ]

    def run(self, execution: Execution) -> None:
        values, context = execution.values, execution.context
        for step, execute, op, pick_inputs, outputs, arrays, done in self._calls:
            for index in step.required:
                if values[index] is DEAD:
                    step.mark_dead(values)
                    break
            else:
                try:
                    result = execute(op, context, *pick_inputs(values))
                    if len(outputs) == 1 and type(result) not in _SEQUENCES:
                        values[outputs[0]] = result
                    else:
                        for index, value in zip(outputs, as_list(op, result)):
                            values[index] = value
                    for index, dtype in arrays:
                        values[index] = np.asarray(values[index], dtype, "C")
                except KERNEL_FAILURES as error:
                    raise kernel_error(op, pick_inputs(values), error) from error
                if done:
                    values[done.index] = True


_MOVES_OF_TYPE = {
    "Enter": _Moves,
    "Identity": _Moves,
    "LoopCond": _Moves,
    "NextIteration": _NextIterations,
    "Merge": _Merges,
    "Switch": _Switches,
    "Exit": _Exits,
}


def _moves_for(node: Node) -> type[_Moves] | None:
    """None unless the node is that simple: no control edges and no wide merge."""
    if node.controls or node.done:
        return None
    if node.role == "Merge" and (node.outputs[1].consumers or len(node.inputs) != 2):
        return None
    return _MOVES_OF_TYPE.get(node.role or node.op.type)


def _sorted_by_kind(steps: Sequence[OpStep]) -> list[PlanStep]:
    """Nodes that are equally far down their chains do not depend on each other."""
    depths: dict[Node, int] = {}
    batches: dict[tuple[Any, ...], list[OpStep]] = defaultdict(list)
    for step in steps:
        node = step.node
        depths[node] = depth = 1 + max((depths.get(before, 0) for before in node.after), default=0)
        predicate = step.inputs[1] if node.role == "Switch" else None
        batches[depth, _moves_for(node), predicate].append(step)
    return [key[1](batches[key]) for key in sorted(batches, key=lambda key: key[0])]


def _as_calls(steps: Sequence[OpStep]) -> list[PlanStep]:
    return [_ContainerCalls(steps)]


def _joiner(step: PlanStep) -> Callable[[Sequence[Any]], list[PlanStep]]:
    if not isinstance(step, OpStep) or step.node.dereferenced:
        return list
    if isinstance(step.node.definition, ContainerOp):
        return _as_calls
    return _sorted_by_kind if _moves_for(step.node) else list


def shortened(steps: Sequence[PlanStep]) -> list[PlanStep]:
    """Steps with the same effect inside a loop, if nobody looks at the values that it carries."""
    return [step for join, run in itertools.groupby(steps, _joiner) for step in join(list(run))]
