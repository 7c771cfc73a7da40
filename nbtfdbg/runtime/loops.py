"""The step that runs a loop."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from nbtfdbg.runtime.carrying import shortened
from nbtfdbg.runtime.execution import Execution, Step
from nbtfdbg.runtime.observer import DEAD
from nbtfdbg.runtime.steps import OpStep


class Loop:
    """Runs its body, one pass after another, until no value goes round again."""

    def __init__(self, enters: Sequence[OpStep], body: Sequence[Step]) -> None:
        self._node_by_node = enters, body
        self._shortened = shortened(enters), shortened(body)
        self._first_pass_only = [step for step in enters if not step.node.op.attrs["is_constant"]]
        self._back_edges = [
            step.outputs[0]
            for step in body
            if isinstance(step, OpStep) and step.node.role == "NextIteration"
        ]

    def run(self, execution: Execution) -> None:
        values, outer = execution.values, execution.iteration
        is_looked_at = execution.value_observers or execution.measures_carried
        enters, body = self._node_by_node if is_looked_at else self._shortened
        for index in self._back_edges:
            values[index] = DEAD
        execution.iteration = (*outer, 0)
        for step in enters:
            step.run(execution)
        for next_pass in itertools.count(1):
            for step in body:
                step.run(execution)
            for index in self._back_edges:
                if values[index] is not DEAD:
                    break
            else:
                break
            if next_pass == 1:
                for enter in self._first_pass_only:
                    enter.mark_dead(values)
            execution.iteration = (*outer, next_pass)
        execution.iteration = outer
