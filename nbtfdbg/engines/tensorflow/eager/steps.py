"""One path of eager ops as a `Step`."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence

import tensorflow as tf

from nbtfdbg.engines.tensorflow import internals
from nbtfdbg.engines.tensorflow.eager.graphs import EagerGraph, Result
from nbtfdbg.engines.tensorflow.eager.nodes import Constant, Node
from nbtfdbg.engines.tensorflow.kernels import Reach, as_tensor, reach_of
from nbtfdbg.engines.tensorflow.steps import ARITHMETIC, Step
from nbtfdbg.graph.operation import Operation
from nbtfdbg.runs.calls import Call
from nbtfdbg.runs.run import Series
from nbtfdbg.runs.sequence import Runs


class EagerStep(Step):
    """What a function's step learns from its graph, this learns from the nodes."""

    shares_variables = False

    def __init__(
        self,
        name: str,
        runs: Runs,
        path: Sequence[Node],
        results: Sequence[Result],
        batch: Sequence[int],
    ) -> None:
        self.outline = outline = EagerGraph(path, results, batch)
        self._path, self._results = path, results
        fetches = tuple(op.outputs[0] for op in outline.results)
        series = Series(
            outline.graph, fetches, (outline.end,), runs, name, finish=lambda: outline.annotated
        )
        fed = [op.outputs[0] for op in outline.feeds.values()]
        super().__init__(outline, series, fed, list(outline.random.values()))

    def __post_init__(self) -> None:
        variables = self.outline.variables
        self.variables = list(variables.values())
        written = {slot for node in self._path for slot in node.written}
        self.written = [op for slot, op in variables.items() if slot in written]
        self.writes = bool(self.written)
        self.replaced = [variables[slot] for slot in _replaced(self._path) if slot in variables]

    @functools.cached_property
    def outside(self) -> list[Operation]:  # type: ignore[override]
        owned = (Reach.NOTHING, Reach.VARIABLES)
        ops = self.outline.annotated.get_operations()
        return [op for op in ops if reach_of(op) not in owned]

    @property
    def can_advance(self) -> bool:
        return self._is_repeatable

    @functools.cached_property
    def _is_repeatable(self) -> bool:
        return all(node.callee.is_repeatable for node in self._path if node.callee)

    def inexact(self) -> list[Operation]:
        return [] if self._is_repeatable else [op for op in self.outside if op not in self.taps]

    def advance(self, call: Call, handles: Mapping[Operation, tf.Tensor]) -> list[tf.Tensor]:
        """With the very kernels that the program ran."""
        outline, feeds = self.outline, call.request.feeds
        tensors = {slot: handles[op] for slot, op in outline.variables.items()}
        tensors |= {slot: as_tensor(feeds[op.outputs[0]]) for slot, op in outline.feeds.items()}
        drawn = dict(zip(outline.random, (outputs for _, outputs in call.outcomes)))
        for number, node in enumerate(self._path):
            inputs = [x.tensor if isinstance(x, Constant) else tensors[x] for x in node.sources]
            if isinstance(kept := drawn.get(number), list):
                outputs = list(map(as_tensor, kept))
            elif node.callee is not None:
                outputs = node.callee.call(*inputs)
            else:
                count = len(node.output_types)
                outputs = internals.execute_op(node.type_name, count, inputs, node.attr_values())
            tensors.update(enumerate(outputs or (), node.first_output))
            for slot in self._last_uses.get(number, ()):
                del tensors[slot]
        return [tensors[each.slot] for each in self._results]

    @functools.cached_property
    def _last_uses(self) -> dict[int, list[int]]:
        """The slots that can be freed after each op."""
        users = {
            x: n for n, node in enumerate(self._path) for x in node.sources if isinstance(x, int)
        }
        kept, freed = {each.slot for each in self._results}, dict[int, list[int]]()
        for slot in users.keys() - kept:
            freed.setdefault(users[slot], []).append(slot)
        return freed


def _replaced(path: Sequence[Node]) -> set[int]:
    """The variables that are set to floats in which a NaN of their own would not stay."""
    terms: dict[object, frozenset[object]] = {}  # for a slot, the variables that it is a sum of
    found: set[int] = set()
    for node in path:
        name = node.type_name
        if name == "ReadVariableOp":
            terms[node.first_output] = frozenset(node.sources)
        elif name in ARITHMETIC and (known := [terms[x] for x in node.sources if x in terms]):
            terms[node.first_output] = frozenset().union(*known)
        elif name == "AssignVariableOp" and tf.as_dtype(node.attr_values()["dtype"]).is_floating:
            found.update(x for x in node.written if x not in terms.get(node.sources[1], ()))
        elif "Scatter" in name and "Update" in name:
            found.update(node.written)
    return found
