"""A run planned once for its fetches and fed tensors, to be replayed on every call."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from nbtfdbg.graph.collector import pausing_collection
from nbtfdbg.graph.errors import InvalidArgumentError
from nbtfdbg.graph.fixes import Fix
from nbtfdbg.graph.interrupts import keeping_settings
from nbtfdbg.graph.operation import Tensor
from nbtfdbg.graph.state import VariableBuffer
from nbtfdbg.kernels.memory import copy_within_memory
from nbtfdbg.runtime.execution import Execution, PlanStep
from nbtfdbg.runtime.loops import Loop
from nbtfdbg.runtime.nodes import KernelProvider, Node, Slot, Subgraph
from nbtfdbg.runtime.observer import DEAD, Request
from nbtfdbg.runtime.schedule import Entry, Group, LoopSchedule, protect_reads, schedule
from nbtfdbg.runtime.segment import Segment
from nbtfdbg.runtime.steps import OpStep, step_for
from nbtfdbg.runtime.tables import FeedTable
from nbtfdbg.runtime.unrolling import Unrolling


class Plan:
    """Owns the buffers of its steps, so only one run may use it at a time.

    If it `is_compiled`, NumPy computes nothing in its runs, except while a segment is bound.
    """

    @keeping_settings
    @pausing_collection()
    def __init__(self, request: Request, provider: KernelProvider) -> None:
        subgraph = Subgraph(request.fetches, request.targets, list(request.feeds), provider)
        entries = schedule(subgraph.root)
        protect_reads(entries)
        self.slot_count = len(subgraph.slots)
        self.changes_state = any(map(_changes_state, subgraph.nodes.values()))
        self._steps = _steps(entries, stable := set[Slot]())
        self.is_compiled = all(isinstance(step, Segment) for step in self._steps)
        self._unrolling = Unrolling(subgraph, entries, stable)
        _free_spent_values(self._steps)
        self._feeds = {tensor: slot.index for tensor, slot in subgraph.feeds.items()}
        self._fetches = [(t, slot.index) for t, slot in zip(request.fetches, subgraph.fetches)]
        self._feed_table = FeedTable()

    def run(self, feeds: Mapping[Tensor, Any], execution: Execution) -> list[Any]:
        values = execution.values
        for tensor, value in feeds.items():
            values[self._feeds[tensor]] = value
        if execution.statistics_observers and feeds:
            variables, only = execution.variable_statistics, execution.measured_tensors
            execution.report(*self._feed_table(feeds, variables, only))
        unrolled = None if self.is_compiled else self._unrolling.step_for(execution)
        for step in self._steps if unrolled is None else [unrolled]:
            step.run(execution)
        return [_result(tensor, values[index]) for tensor, index in self._fetches]


def _changes_state(node: Node) -> bool:
    definition = node.definition
    return bool(node.updated) or (definition.stateful and definition.overrides("execute"))


def _steps(entries: list[Entry], stable: set[Slot]) -> list[PlanStep]:
    steps: list[PlanStep] = []
    for entry in entries:
        if isinstance(entry, Group):
            steps.append(Segment(entry, stable))
        elif isinstance(entry, LoopSchedule):
            enters = [_op_step(node, stable) for node in entry.enters]
            steps.append(Loop(enters, _steps(entry.body, stable)))
        else:
            steps.append(_op_step(entry, stable))
    return steps


def _free_spent_values(steps: list[PlanStep]) -> None:
    """Lets go of an op's result after its last use, so that a run does not hold them all."""
    single = [step for step in steps if isinstance(step, OpStep)]
    order = {step.node: position for position, step in enumerate(single)}
    for step in single:
        for slot in step.node.outputs:
            if not slot.is_fetched and all(user in order for user in slot.consumers):
                last = max(order[node] for node in (step.node, *slot.consumers))
                single[last].spent.append(slot.index)


def _op_step(node: Node, stable: set[Slot]) -> OpStep:
    if node.role in ("Enter", "Switch") and node.inputs[0] in stable:
        stable.update(node.outputs)
    return step_for(node)


def _result(tensor: Tensor, value: Any) -> Any:
    if value is DEAD:
        message = f"{tensor.name} has no value, since its branch of a cond was not taken."
        raise InvalidArgumentError(None, tensor.op, message, fix=Fix("fetch_inside_cond"))
    if isinstance(value, VariableBuffer):
        value = value.read()
    if isinstance(value, np.ndarray):
        return copy_within_memory(value) if value.ndim else value[()]
    return value
