"""A group of ops bound to buffers for one set of input shapes."""

from __future__ import annotations

import bisect
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from nbtfdbg.graph.errors import OpError
from nbtfdbg.graph.operation import Operation
from nbtfdbg.kernels.copying import contiguous, copy
from nbtfdbg.kernels.program import Program
from nbtfdbg.runtime.arena import Arena
from nbtfdbg.runtime.execution import (
    KERNEL_FAILURES,
    Execution,
    as_list,
    dereference,
    evaluate,
    kernel_error,
)
from nbtfdbg.runtime.nodes import Level, Node, Slot
from nbtfdbg.runtime.tables import TableBinder


class _BoundOp(NamedTuple):
    op: Operation
    inputs: list[Any]
    outputs: list[Any]
    stop: int  # its launches end here in the program


class Binding:
    """One compiled program for `nodes`, with shape arithmetic already folded.

    If an op refuses its inputs' shapes, the ops before it still run, and then its error is
    raised: observers see a failed run in the same way whenever the failure was noticed.
    """

    def __init__(
        self,
        nodes: Sequence[Node],
        inputs: Mapping[Slot, Any],
        last_uses: Mapping[Slot, float],
        execution: Execution,
    ) -> None:
        arena = Arena()
        self.failure: OpError | None = None
        self._program = Program(arena.allocate)
        self._ops: list[_BoundOp] = []
        binder = None
        if execution.statistics_observers:
            binder = TableBinder(self._program, nodes, execution.variable_statistics)
        values = dict(inputs)
        spent_at: dict[float, list[np.ndarray]] = defaultdict(list)
        for position, node in enumerate(nodes):
            try:
                arguments = dereference(node, [values[slot] for slot in node.inputs])
                if node.level < Level.DYNAMIC:
                    outputs = evaluate(node.op, node.definition, execution.context, arguments)
                else:
                    outputs = bind(node, self._program, arguments)
            except OpError as error:
                self.failure = error
                break
            if binder is not None:
                binder.add(node, arguments, outputs, execution.measured_tensors)
            for slot, output in zip(node.outputs, outputs):
                values[slot] = output
                if isinstance(output, np.ndarray) and node.level is Level.DYNAMIC:
                    arena.hold(output)
                    spent_at[last_uses[slot]].append(output)
            for spent in spent_at.pop(position, ()):
                arena.release(spent)
            arena.next_op()
            self._ops.append(_BoundOp(node.op, arguments, outputs, len(self._program)))
        self._stop = self._ops[-1].stop if self._ops else 0
        self._statistics = None if binder is None else (binder.layout, binder.table)
        self.nbytes = arena.nbytes
        self.exports = [
            (slot.index, values.get(slot)) for slot, use in last_uses.items() if use == math.inf
        ]

    def run(self, execution: Execution) -> None:
        try:
            if execution.value_observers:
                self._run_op_by_op(execution)
            elif self._stop:
                self._program.run(0, self._stop)
            if self.failure is not None:
                raise self.failure
        except OpError:
            self._report_before_failure(execution)
            raise
        if self._statistics is not None:
            layout, table = self._statistics
            if layout.shapes or layout.variables:
                execution.report(layout, table.copy())

    def _run_op_by_op(self, execution: Execution) -> None:
        start = 0
        for op, inputs, outputs, stop in self._ops:
            execution.before_op(op, inputs)
            self._program.run(start, stop)
            execution.after_op(op, outputs)
            start = stop

    def _report_before_failure(self, execution: Execution) -> None:
        if self._statistics is None:
            return
        layout, table = self._statistics
        stopped_at = self._program.stopped_at
        count = len(self._ops)
        if stopped_at is not None:
            count = bisect.bisect(self._ops, stopped_at, key=lambda bound: bound.stop)
        execution.report(layout.part({bound.op for bound in self._ops[:count]}), table.copy())


def bind(node: Node, program: Program, inputs: list[Any]) -> list[Any]:
    """Adds the node's launches. Its outputs have the layout that other kernels rely on."""
    try:
        outputs = as_list(node.op, node.definition.bind(node.op, program, *inputs))
        for index, output in enumerate(outputs):
            if isinstance(output, np.ndarray):
                must_copy = node.copies_output or _leaks_variable(node, inputs, output)
                outputs[index] = (copy if must_copy else contiguous)(program, output)
        return outputs
    except KERNEL_FAILURES as error:
        raise kernel_error(node.op, inputs, error) from error


def _leaks_variable(node: Node, inputs: Sequence[Any], output: np.ndarray) -> bool:
    """Whether an op that should make a new value, having nothing to do, returned a variable."""
    return not node.definition.is_view and any(
        np.may_share_memory(value, output)
        for index, (slot, value) in enumerate(zip(node.inputs, inputs))
        if slot.shares_variable or index in node.dereferenced
    )
