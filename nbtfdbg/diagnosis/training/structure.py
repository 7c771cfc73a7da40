"""What a graph tells without a replay: which ops ran, and which could write each variable."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Iterable, Sequence

from nbtfdbg.graph.graph import Graph
from nbtfdbg.graph.operation import Operation
from nbtfdbg.graph.walks import upstream
from nbtfdbg.ops.state.variables import DECLARATION_TYPES
from nbtfdbg.runs.run import Series

ASSIGNMENTS = ("Assign", "AssignVariableOp")


def needed_by(*series: Series) -> set[Operation]:
    wanted = (op for s in series for op in (*s.targets, *(tensor.op for tensor in s.fetches)))
    return upstream(wanted, with_control=True)


def collection(graph: Graph, key: str) -> set[Operation]:
    items = (getattr(item, "op", item) for item in graph.get_collection(key))
    return {item for item in items if isinstance(item, Operation)}


def has_gradients(ops: Iterable[Operation]) -> bool:
    return any(op.forward for op in ops)


def written_by(op: Operation) -> Operation | None:
    """The variable that `op` writes. For an optimizer's op, that is the weight and not a slot."""
    if op.definition is None or not op.definition.updates:
        return None
    while op.inputs and op.type not in DECLARATION_TYPES:
        op = op.inputs[0].op
        if op.type in ("Merge", "RefMerge"):  # may close a cycle
            return None
    return op if op.type in DECLARATION_TYPES else None


def _sets_afresh(op: Operation, variable: Operation) -> bool:
    """Whether the op is an initializer, or restores a checkpoint."""
    if op.type not in ASSIGNMENTS:
        return False
    if op.name == f"{variable.name}/Assign":
        return True
    types = {source.type for source in upstream([op.inputs[1].op])}
    return "RestoreV2" in types or types.isdisjoint((*DECLARATION_TYPES, "Placeholder"))


class Structure:
    """One graph, and all of the series that were recorded on it."""

    def __init__(self, graph: Graph, series: Sequence[Series]) -> None:
        self.graph = graph
        self.series = series
        self._writers: dict[Operation, list[Operation]] = defaultdict(list)
        for op in graph.get_operations():
            if variable := written_by(op):
                self._writers[variable].append(op)

    @functools.cached_property
    def ran(self) -> set[Operation]:
        return needed_by(*self.series)

    @functools.cached_property
    def updaters(self) -> dict[Operation, list[Operation]]:
        """For each variable that has any, the ops that change it without setting it afresh."""
        found = {
            v: [op for op in ops if not _sets_afresh(op, v)] for v, ops in self._writers.items()
        }
        return {variable: ops for variable, ops in found.items() if ops}

    @functools.cached_property
    def setters(self) -> dict[Operation, Operation]:
        """The variable of each op that sets one afresh."""
        return {
            op: variable
            for variable, ops in self._writers.items()
            for op in ops
            if op not in self.updaters.get(variable, ())
        }
