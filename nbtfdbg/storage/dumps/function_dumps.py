"""Opens TensorFlow 2's debug events. Each eager op and each top-level call is one run."""

from __future__ import annotations

import bisect
import collections
from collections.abc import Hashable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nbtfdbg.formats import debug_events, dump_files
from nbtfdbg.formats.debug_events import Bookmark, FileSet
from nbtfdbg.graph import dtypes
from nbtfdbg.graph.graph import Graph
from nbtfdbg.graph.operation import Tensor
from nbtfdbg.storage.dumps.entries import Entry, partial_row
from nbtfdbg.storage.dumps.function_graphs import CallGraph, DumpedProgram, OpKey, add_bare_op
from nbtfdbg.storage.dumps.runs import DumpAnalysis, DumpedRun

_DEFAULT_BUFFER = 1000  # events that TensorFlow keeps unless told otherwise


class _Source(NamedTuple):
    """Where a tensor's record is: in a trace, or at `position` among an execution's outputs."""

    bookmark: Bookmark
    position: int | None = None

    def read(self) -> tuple[int, Any]:
        event = self.bookmark.read()
        if self.position is None:
            trace = event.graph_execution_trace
            return trace.tensor_debug_mode, trace.tensor_proto
        return event.execution.tensor_debug_mode, event.execution.tensor_protos[self.position]


class _Traced(NamedTuple):
    time: float
    op: OpKey
    slot: int
    dtype: dtypes.DType
    bookmark: Bookmark


def open_debug_events(path: Path, wanted: int | None = None) -> DumpAnalysis | None:
    sets = debug_events.file_sets(path)
    if not sets:
        return None
    recording = DumpAnalysis()
    for episode, files in enumerate(recording.chosen(sets, [x.stem.name for x in sets], wanted)):
        _Reader(recording, files, episode).read()
        recording.problems += files.problems
    return recording


class _Reader:
    """Makes one pass over the files, and keeps only where each tensor is."""

    def __init__(self, recording: DumpAnalysis, files: FileSet, episode: int) -> None:
        self._recording, self._files, self._episode = recording, files, episode
        self._program = DumpedProgram(files)
        self._graphs: dict[Hashable, Any] = {}
        self._made: dict[int, tuple[_Source, dtypes.DType]] = {}  # by the id of an eager tensor

    def read(self) -> None:
        traces = sorted(self._traces(), key=lambda traced: traced.time)
        start = count = 0
        for count, (event, bookmark) in enumerate(self._files.events("execution"), 1):  # noqa: B007
            # A call is written when it is over, so its traces are those since the one before.
            stop = start
            if event.execution.graph_id:
                stop = bisect.bisect(traces, event.wall_time, start, key=lambda traced: traced.time)
            self._add_execution(event.execution, bookmark, traces[start:stop])
            start = stop
        if traces[start:]:
            self._add_call(traces[-1].op[0], "", traces[start:], [], [])
        if _DEFAULT_BUFFER in (count, len(traces)):
            self._files.problems.append(
                f"TensorFlow kept only its last {_DEFAULT_BUFFER:,} events, so a fault may have "
                "begun earlier. Set circular_buffer_size=-1 to keep all."
            )

    def _traces(self) -> Iterator[_Traced]:
        for event, bookmark in self._files.events("graph_execution_traces"):
            trace = event.graph_execution_trace
            dtype = _dtype(trace.tensor_debug_mode, trace.tensor_proto)
            key = trace.tfdbg_context_id, trace.op_name
            yield _Traced(event.wall_time, key, trace.output_slot, dtype, bookmark)

    def _add_execution(self, execution: Any, bookmark: Bookmark, traces: list[_Traced]) -> None:
        given = [self._made.get(number) for number in execution.input_tensor_ids]
        made = [
            (_Source(bookmark, position), _dtype(execution.tensor_debug_mode, proto))
            for position, proto in enumerate(execution.tensor_protos)
        ]
        self._made.update(zip(execution.output_tensor_ids, made))
        if execution.graph_id:
            self._add_call(execution.graph_id, execution.op_type, traces, given, made)
            return
        stack = self._program.stack(execution.code_location)
        types = [tuple(each[1] if each else dtypes.unknown for each in x) for x in (given, made)]
        key = (execution.op_type, stack, *types)
        if key not in self._graphs:
            graph = Graph()
            inputs = [
                add_bare_op(graph, f"input_{i}", "Placeholder", (), [dtype]).outputs[0]
                for i, dtype in enumerate(types[0])
            ]
            name = execution.op_type or "Unknown"
            self._graphs[key] = add_bare_op(graph, name, name, inputs, types[1])
            self._graphs[key].stack = stack
        op = self._graphs[key]
        sources = _paired(op.inputs, given) + _paired(op.outputs, made)
        run = _FunctionRun(op.graph, sources, op.outputs, [op.name])
        self._recording.add(run, self._episode, key[:2])

    def _add_call(
        self, top: str, name: str, traces: list[_Traced], given: list[Any], made: list[Any]
    ) -> None:
        types = {traced.op: traced.dtype for traced in reversed(traces)}
        types = {traced.op: types[traced.op] for traced in traces}
        key = top, frozenset(types)
        if key not in self._graphs:
            self._graphs[key] = CallGraph(self._program, top, types)
        call = self._graphs[key]
        results = call.results[len(call.results) - len(made) :]
        sources = _paired(call.arguments, given) if len(call.arguments) == len(given) else []
        for traced in traces:
            outputs = call.ops[traced.op].outputs
            if 0 <= traced.slot < len(outputs):
                sources.append((outputs[traced.slot], _Source(traced.bookmark)))
        run = _FunctionRun(call.graph, sources + _paired(results, made), results, [])
        if not name:
            run.note("is of ops outside any finished call: it is still growing, or a call failed")
        self._recording.add(run, self._episode, name)


def _paired(tensors: Sequence[Tensor], found: Sequence[Any]) -> list[tuple[Tensor, _Source]]:
    pairs = [(tensor, each) for tensor, each in zip(tensors, found) if each]
    for tensor, (_, dtype) in pairs:
        if tensor.dtype is dtypes.unknown:
            tensor.dtype = dtype
    return [(tensor, source) for tensor, (source, _) in pairs]


def _dtype(mode: int, proto: Any) -> dtypes.DType:
    """Only floats have their health taken, so one is assumed where the mode does not say."""
    return dtypes.from_wire(proto.dtype) if mode == debug_events.FULL_TENSOR else dtypes.float32


class _FunctionRun(DumpedRun):
    has_attributes = False

    def __init__(
        self,
        graph: Graph,
        sources: list[tuple[Tensor, _Source]],
        results: Sequence[Tensor],
        targets: list[str],
    ) -> None:
        super().__init__([tensor.name for tensor in results], [] if results else targets, [])
        self._graph, self._sources = graph, sources

    @property
    def graph(self) -> Graph:
        return self._graph

    def _entries(self, only: Tensor | None = None) -> Iterator[Entry]:
        """An op that ran several times, in a loop or an inner function, has an iteration each."""
        totals = collections.Counter(tensor for tensor, _ in self._sources)
        seen: collections.Counter[Tensor] = collections.Counter()
        for tensor, source in self._sources:
            iteration = (seen[tensor],) if totals[tensor] > 1 else ()
            seen[tensor] += 1
            try:
                entry = only in (None, tensor) and self._entry(tensor, iteration, *source.read())
            except (OSError, ValueError):
                self.note("has tensors that are damaged or gone, which are left out")
                continue
            if entry:
                yield entry

    def _entry(self, tensor: Tensor, at: tuple[int, ...], mode: int, proto: Any) -> Entry | None:
        value = dump_files.value_of(proto)
        if not isinstance(value, np.ndarray):
            return None
        if mode == debug_events.FULL_TENSOR:
            return Entry(tensor, at, value)
        names = _HEALTH_FIELDS.get(mode, ())
        if not names or value.shape != (len(names),) or value.dtype.kind not in "fi":
            return None
        if mode == debug_events.CURT_HEALTH:
            self.counts_are_exact = False
            self.note("says only whether each tensor has NaN or Inf, which shows as one NaN")
        return Entry(tensor, at, None, partial_row(**dict(zip(names, value.tolist()))))


# What each element of a mode's vector is, as far as statistics have a name for it.
_HEALTH_FIELDS = {
    debug_events.CURT_HEALTH: ("_", "nan"),
    debug_events.CONCISE_HEALTH: ("_", "size", "neg_inf", "pos_inf", "nan"),
    debug_events.FULL_HEALTH: (*"____", "size", "neg_inf", "pos_inf", "nan", "_", "zeros", "_"),
}
