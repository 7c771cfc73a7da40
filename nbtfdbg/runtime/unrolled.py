"""A whole run, with every pass of its loops, as one compiled program."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from nbtfdbg.graph.errors import OpError
from nbtfdbg.graph.operation import Operation
from nbtfdbg.kernels.program import Program
from nbtfdbg.runtime.execution import Execution, evaluate
from nbtfdbg.runtime.nodes import Node
from nbtfdbg.runtime.observer import Iteration, Table, TableLayout


class Draw(NamedTuple):
    """A random op, which Python runs once the launches before `position` are done."""

    position: int
    node: Node
    inputs: list[Any]
    output: np.ndarray


class BoundTable(NamedTuple):
    """`stops` has where each op's launches end in the program."""

    layout: TableLayout
    iteration: Iteration
    rows: np.ndarray
    stops: dict[Operation, int]


@dataclass(eq=False)
class Unrolled:
    """`feeds` and `fetches` have a value for each of those slots."""

    program: Program
    feeds: list[tuple[int, np.ndarray]] = field(default_factory=list)
    fetches: list[tuple[int, Any]] = field(default_factory=list)
    draws: list[Draw] = field(default_factory=list)
    tables: list[BoundTable] = field(default_factory=list)
    nbytes: int = 0

    def run(self, execution: Execution) -> None:
        values, program, start = execution.values, self.program, 0
        for index, buffer in self.feeds:
            buffer[...] = values[index]
        try:
            for position, node, inputs, output in self.draws:
                program.run(start, position)
                start = position
                output[...] = evaluate(node.op, node.definition, execution.context, inputs)[0]
            program.run(start)
        except OpError:
            self._report_up_to(program.stopped_at or start, execution)
            raise
        execution.report_all([Table(x.layout, x.iteration, x.rows.copy()) for x in self.tables])
        for index, value in self.fetches:
            values[index] = value

    def _report_up_to(self, position: int, execution: Execution) -> None:
        for layout, iteration, rows, stops in self.tables:
            if done := {op for op, stop in stops.items() if stop <= position}:
                part = layout if len(done) == len(stops) else layout.part(done)
                execution.report_all([Table(part, iteration, rows.copy())])
