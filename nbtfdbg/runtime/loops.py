"""Loops, and the short way for the control flow nodes that make up most of their steps."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from nbtfdbg.runtime.execution import Execution, Step
from nbtfdbg.runtime.observer import DEAD
from nbtfdbg.runtime.steps import OpStep


class Loop:
    """Runs its body, one pass after another, until no value goes round again."""

    def __init__(self, enters: Sequence[OpStep], body: Sequence[Step]) -> None:
        self._enters = _with_routes(enters)
        self._body = _with_routes(body)
        self._first_pass_only = [step for step in enters if not step.node.op.attrs["is_constant"]]
        self._back_edges = [
            step.outputs[0]
            for step in body
            if isinstance(step, OpStep) and step.node.role == "NextIteration"
        ]

    def run(self, execution: Execution) -> None:
        values, outer = execution.values, execution.iteration
        for index in self._back_edges:
            values[index] = DEAD
        execution.iteration = (*outer, 0)
        for step in self._enters:
            step.run(execution)
        for next_pass in itertools.count(1):
            for step in self._body:
                step.run(execution)
            if all(values[index] is DEAD for index in self._back_edges):
                break
            if next_pass == 1:
                for enter in self._first_pass_only:
                    enter.mark_dead(values)
            execution.iteration = (*outer, next_pass)
        execution.iteration = outer


# What a node does with a value. A dead one passes like any other.
_PASS, _COPY, _MERGE, _SWITCH, _EXIT = range(5)
_MOVE_OF_TYPE = {
    "Enter": _PASS,
    "Identity": _PASS,
    "LoopCond": _PASS,
    "NextIteration": _COPY,
    "Merge": _MERGE,
    "Switch": _SWITCH,
    "Exit": _EXIT,
}


class _Routes:
    """Consecutive nodes that only move a value. They take no call each, unless looked at."""

    def __init__(self, steps: Sequence[OpStep]) -> None:
        self._steps = steps
        self._moves = [
            (
                _move_of(step),
                step.inputs[0],
                step.inputs[-1],
                step.outputs[0],
                step.outputs[-1],
                step,
            )
            for step in steps
        ]

    def run(self, execution: Execution) -> None:
        if execution.value_observers or execution.measures_carried:
            for step in self._steps:
                step.run(execution)
            return
        values = execution.values
        predicate: Any = None
        is_true = False
        for move, source, second_source, output, second_output, step in self._moves:
            value = values[source]
            if move == _COPY:
                values[output] = value.copy() if type(value) is np.ndarray else value
            elif move == _MERGE:
                values[output] = values[second_source] if value is DEAD else value
            elif move == _SWITCH:
                if values[second_source] is not predicate:
                    if values[second_source] is DEAD or values[second_source].ndim:
                        step.run(execution)
                        continue
                    predicate = values[second_source]
                    is_true = bool(predicate)
                if is_true:
                    values[output], values[second_output] = DEAD, value
                else:
                    values[output], values[second_output] = value, DEAD
            elif move == _PASS or value is DEAD:
                values[output] = value
            else:
                step.run(execution)  # a loop's result is measured


def _move_of(step: Step) -> int | None:
    """None unless the step is that simple: no references, no control edges and no wide merge."""
    if not isinstance(step, OpStep):
        return None
    node = step.node
    if node.dereferenced or node.controls or node.done or len(node.inputs) > 2:
        return None
    if node.role == "Merge" and (node.outputs[1].consumers or len(node.inputs) != 2):
        return None
    return _MOVE_OF_TYPE.get(node.role or node.op.type)


def _with_routes(steps: Sequence[Any]) -> list[Step]:
    joined: list[Step] = []
    for is_route, group in itertools.groupby(steps, lambda step: _move_of(step) is not None):
        run = list(group)
        joined += [_Routes(run)] if is_route else run
    return joined
