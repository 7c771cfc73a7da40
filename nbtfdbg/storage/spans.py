"""What replay needs, to and from JSON: a keyframe, and the calls that follow on from it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from nbtfdbg.graph.errors import AbortedError
from nbtfdbg.graph.graph import Graph
from nbtfdbg.graph.operation import Tensor
from nbtfdbg.graph.state import LookupTable
from nbtfdbg.replay.replayer import Replayer
from nbtfdbg.runs.calls import Call, Keyframe, Outcome
from nbtfdbg.runs.memory import Memory
from nbtfdbg.runs.spans import ReplayedRun, Span
from nbtfdbg.runtime.observer import Request
from nbtfdbg.storage.container import ArrayReader, ArrayWriter, UnsavableError, is_storable
from nbtfdbg.storage.forks import CheckedFork, ForeignFork
from nbtfdbg.storage.values import counts, decode, encode


class SpanWriter:
    def __init__(self, arrays: ArrayWriter, graphs: Mapping[Graph, int]) -> None:
        self._arrays, self._graphs = arrays, graphs
        self._spans: list[dict[str, Any]] = []
        self._requests: dict[tuple[Any, ...], int] = {}
        self._tables: dict[LookupTable, int] = {}

    def add(self, keyframe: Keyframe, calls: Sequence[tuple[ReplayedRun, Call]]) -> None:
        tables, add = self._tables, self._arrays.add
        self._spans.append(
            {
                "graph": self._graphs[calls[0][0].graph],
                "recomputed": calls[0][0].is_recomputed,
                "variables": {
                    op.name: add(x) for op, x in keyframe.variables.items() if is_storable(x)
                },
                "tables": {
                    name: tables.setdefault(table, len(tables))
                    for name, table in keyframe.tables.items()
                },
                "random_counters": {name: int(n) for name, n in keyframe.random_counters.items()},
                "entropy": str(keyframe.entropy),
                "calls": [self._call(run, call) for run, call in calls],
            }
        )

    def finish(self) -> dict[str, Any]:
        requests = [
            {
                "graph": self._graphs[graph],
                "fetches": [tensor.name for tensor in fetches],
                "targets": [op.name for op in targets],
                "fed": [tensor.name for tensor in fed],
                "refused": is_refused,
                "changes_state": changes_state,
            }
            for graph, fetches, targets, fed, is_refused, changes_state in self._requests
        ]
        tables = [
            encode([list(table.entries), list(table.entries.values())], self._arrays)
            for table in self._tables
        ]
        return {"requests": requests, "tables": tables, "spans": self._spans}

    def _call(self, run: ReplayedRun, call: Call) -> tuple[Any, ...]:
        asked, add = call.request, self._arrays.add
        how = asked.refusal is not None, bool(call.changed_state)
        key = run.series.graph, asked.fetches, asked.targets, tuple(asked.feeds), *how
        stored = [_checked_feed(t, x if is_storable(x) else None) for t, x in asked.feeds.items()]
        feeds = tuple(None if array is None else add(array) for array in stored)
        outcomes = tuple(
            (op.name, encode(outcome, self._arrays) if isinstance(outcome, list) else None)
            for op, outcome in call.outcomes
        )
        return run.index, self._requests.setdefault(key, len(self._requests)), feeds, outcomes


class SpanReader:
    def __init__(
        self, encoded: dict[str, Any], graphs: Sequence[Graph], arrays: ArrayReader
    ) -> None:
        self._encoded, self._graphs, self._arrays = encoded, graphs, arrays
        self._requests = list(map(self._request, encoded["requests"]))
        self._tables = [
            LookupTable(dict(zip(*decode(table, arrays), strict=True)))
            for table in encoded["tables"]
        ]
        for table in self._tables:
            table.is_shared = True

    def place(self, runs: Sequence[ReplayedRun], memory: Memory) -> None:
        """Gives the runs their means of replay."""
        passes = max((len({table.iteration for table in run.tables}) for run in runs), default=0)
        replayers = [Replayer(partial(CheckedFork, graph, passes)) for graph in self._graphs]
        for encoded in self._encoded["spans"]:
            graph = self._graphs[encoded["graph"]]
            span = Span(replayers[encoded["graph"]], self._keyframe(encoded, graph), memory)
            for number, (index, *call) in enumerate(encoded["calls"]):
                span.calls.append(self._call(runs[index], graph, *call))
                runs[index].place = span, number
            if encoded["recomputed"]:
                span.replayer = Replayer(partial(ForeignFork, graph, span.calls))

    def _request(self, encoded: dict[str, Any]) -> tuple[Any, ...]:
        graph = self._graphs[encoded["graph"]]
        return (
            tuple(map(graph.get_tensor_by_name, encoded["fetches"])),
            tuple(map(graph.get_operation_by_name, encoded["targets"])),
            tuple(map(graph.get_tensor_by_name, encoded["fed"])),
            encoded["refused"],
            encoded["changes_state"],
        )

    def _keyframe(self, encoded: dict[str, Any], graph: Graph) -> Keyframe:
        op_named = graph.get_operation_by_name
        return Keyframe(
            variables={op_named(n): self._arrays[x] for n, x in encoded["variables"].items()},
            tables={name: self._tables[number] for name, number in encoded["tables"].items()},
            random_counters=counts(encoded["random_counters"]),
            entropy=int(encoded["entropy"]),
        )

    def _call(
        self, run: ReplayedRun, graph: Graph, request: int, values: list[Any], outcomes: list[Any]
    ) -> Call:
        fetches, targets, fed, is_refused, changes_state = self._requests[request]
        stored = (None if number is None else self._arrays[number] for number in values)
        feeds = dict(zip(fed, map(_checked_feed, fed, stored), strict=True))
        refusal: Any = run.error if is_refused else None
        results = tuple(self._outcome(graph, *each) for each in outcomes or ())
        return Call(Request(fetches, targets, feeds, refusal), results, changes_state)

    def _outcome(self, graph: Graph, name: str, results: list[Any] | None) -> Outcome:
        op = graph.get_operation_by_name(name)
        if results is None:
            return op, AbortedError(None, op, "The recorded run got no result here.")
        return op, decode(results, self._arrays)


def _checked_feed(tensor: Tensor, array: np.ndarray | None) -> np.ndarray | None:
    """A handle of TensorFlow's has no value to store."""
    dtype = np.dtype(object) if array is None else array.dtype
    if dtype != tensor.dtype.numpy and not tensor.dtype.numpy.hasobject:
        raise UnsavableError(f"{tensor.name} is {tensor.dtype.name}, but is fed {dtype}")
    return array
