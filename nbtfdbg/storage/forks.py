"""Replays of runs from a file, which another processor, version or engine may have made."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from typing import Any

from nbtfdbg.graph import signature
from nbtfdbg.graph.graph import Graph
from nbtfdbg.graph.operation import Operation, Tensor
from nbtfdbg.graph.registry import OpDef
from nbtfdbg.ops.control.control_flow import has_loops
from nbtfdbg.replay.fork import ExecutorFork, as_recorded
from nbtfdbg.runs.calls import Call
from nbtfdbg.runtime.loop_limit import LoopLimit
from nbtfdbg.runtime.observer import Observer

_SPARE_PASSES = 1000  # for runs whose loops left no statistics, as TensorFlow's do not


class CheckedFork(ExecutorFork):
    """Gives no kernel an op that does not fit its signature, and lets no loop run for ever.

    `passes` is the most that any run is recorded to have made through loops.
    """

    def __init__(self, graph: Graph, passes: int) -> None:
        super().__init__(graph, functools.cache(self._definition))
        ops = len(graph.get_operations())
        self._most_ops = ops * (2 * passes + _SPARE_PASSES) if has_loops(graph) else 0

    def run(self, call: Call, observers: Sequence[Observer]) -> list[Any]:
        limits = [LoopLimit(self._most_ops, "this recording")] if self._most_ops else []
        return super().run(call, [*observers, *limits])

    def _definition(self, op: Operation) -> OpDef | None:
        return op.definition if _fits(op) else None


class ForeignFork(CheckedFork):
    """Runs TensorFlow's steps on our kernels. Ops whose results the file has are not run."""

    is_exact = False

    def __init__(self, graph: Graph, calls: Sequence[Call]) -> None:
        super().__init__(graph, passes=0)
        self._given = {op for call in calls for op, _ in call.outcomes}

    def _definition(self, op: Operation) -> OpDef | None:
        ours = super()._definition(op)
        if ours is not None and op not in self._given:
            return ours
        sides = (_spelled("input", op.inputs), _spelled("output", op.outputs))
        described = ours or OpDef().variant(op.type, signature=" -> ".join(sides))
        return described.variant(op.type, execute=as_recorded, can_bind=_never, stateful=True)


def _never(op: Operation) -> bool:
    return False


def _spelled(name: str, tensors: Iterable[Tensor]) -> str:
    types = (t.dtype.base_dtype for t in tensors)
    known = ("unknown" if each.name.startswith("dtype") else each.name for each in types)
    return ", ".join(f"{name}_{number}: {dtype}" for number, dtype in enumerate(known))


def _fits(op: Operation) -> bool:
    if op.definition is None or (op.type == "Const" and op.attrs.get("value") is None):
        return False
    arguments = op.definition.arguments
    try:
        sides = [signature.spread(side, op.attrs) for side in (arguments.inputs, arguments.outputs)]
        return all(
            [dtype.base_dtype for _, dtype in side] == [t.dtype.base_dtype for t in tensors]
            for side, tensors in zip(sides, (op.inputs, op.outputs))
        )
    except (AttributeError, KeyError, TypeError):
        return False
