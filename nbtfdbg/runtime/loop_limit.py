"""Stops a run that nobody asked for, such as a replay with changes, if a loop does not end."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from nbtfdbg.graph.errors import ResourceExhaustedError
from nbtfdbg.graph.operation import Operation
from nbtfdbg.runtime.observer import Iteration, Observer


class LoopLimit(Observer):
    wants_values = True

    def __init__(self, most_ops: int, purpose: str) -> None:
        self._most_ops = most_ops
        self._purpose = purpose
        self._ops = 0

    def before_op(self, op: Operation, iteration: Iteration, inputs: Sequence[Any]) -> None:
        self._ops += bool(iteration)
        if self._ops > self._most_ops:
            limit = f"the limit of {self._most_ops:,} for {self._purpose}"
            raise ResourceExhaustedError(None, op, f"Its loops run more ops than {limit}.")
