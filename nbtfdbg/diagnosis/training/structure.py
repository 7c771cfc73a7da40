"""What a graph tells without a replay: which ops ran, and which could write each variable."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence

from nbtfdbg.diagnosis.training.op_types import ASSIGNMENTS
from nbtfdbg.graph.graph import Graph
from nbtfdbg.graph.operation import Operation
from nbtfdbg.graph.walks import upstream
from nbtfdbg.ops.state.variables import DECLARATION_TYPES
from nbtfdbg.runs.run import Series


def needed_by(*series: Series) -> set[Operation]:
    wanted = (op for s in series for op in (*s.targets, *(tensor.op for tensor in s.fetches)))
    return upstream(wanted, with_control=True)


def collection(graph: Graph, key: str) -> set[Operation]:
    items = (getattr(item, "op", item) for item in graph.get_collection(key))
    return {item for item in items if isinstance(item, Operation)}


def has_gradients(ops: Iterable[Operation]) -> bool:
    return any(op.forward for op in ops)


def _written_by(op: Operation) -> Operation | None:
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
    """One graph, and all of the series that were recorded on it.

    `initializers` has the variable of each op that sets one afresh, and `updaters` the other ops
    that write each variable, if there are any.
    """

    def __init__(self, graph: Graph, series: Sequence[Series]) -> None:
        self.graph, self.series = graph, series
        self.ran = needed_by(*series)
        self.initializers: dict[Operation, Operation] = {}
        self.updaters: dict[Operation, list[Operation]] = {}
        writers = defaultdict(list)
        for op in graph.get_operations():
            if variable := _written_by(op):
                writers[variable].append(op)
        for variable, ops in writers.items():
            self.initializers |= {op: variable for op in ops if _sets_afresh(op, variable)}
            if updaters := [op for op in ops if op not in self.initializers]:
                self.updaters[variable] = updaters
