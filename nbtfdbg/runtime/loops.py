"""The step that runs a loop."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

from nbtfdbg.graph.errors import InvalidArgumentError
from nbtfdbg.runtime.carrying import shortened
from nbtfdbg.runtime.execution import Execution, PlanStep
from nbtfdbg.runtime.nodes import Node
from nbtfdbg.runtime.observer import DEAD
from nbtfdbg.runtime.steps import OpStep


class Loop:
    """Runs its body, one pass after another, until no value goes round again."""

    def __init__(self, enters: Sequence[OpStep], body: Sequence[PlanStep]) -> None:
        self._node_by_node = enters, body
        self._shortened = shortened(enters), shortened(body)
        self._first_pass_only = [step for step in enters if not step.node.op.attrs["is_constant"]]
        nodes = [step.node for step in body if isinstance(step, OpStep)]
        back_edges = [node for node in nodes if node.role == "NextIteration"]
        self._back_edges = [node.outputs[0].index for node in back_edges]
        # The plan takes these to be alive, which a file's wiring need not bear out.
        self._needed_next = [
            (node.outputs[0].index, node)
            for node in back_edges
            if not all(user.guard for user in node.outputs[0].consumers)
        ]
        self._needed_after = [
            (node.outputs[0].index, node)
            for node in nodes
            if node.role == "Exit" and not node.guard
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
            _require_alive(self._needed_next, values, "goes round again")
            if next_pass == 1:
                for enter in self._first_pass_only:
                    enter.mark_dead(values)
            execution.iteration = (*outer, next_pass)
        execution.iteration = outer
        _require_alive(self._needed_after, values, "ends")


def _require_alive(needed: list[tuple[int, Node]], values: list[Any], when: str) -> None:
    for index, node in needed:
        if values[index] is DEAD:
            message = f"{node.op.name} has no value when its loop {when}: the loop is miswired."
            raise InvalidArgumentError(None, node.op, message)
