"""The observer that takes one run's numbers and values."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from nbtfdbg.graph.graph import Graph
from nbtfdbg.graph.operation import Operation, Tensor
from nbtfdbg.graph.state import State, VariableBuffer, variable_name
from nbtfdbg.kernels.decimals import DecimalText
from nbtfdbg.kernels.signatures import SignatureTable, sparsity
from nbtfdbg.kernels.statistics import NAN, NEG_INF, statistics_row
from nbtfdbg.runtime.executor import Executor
from nbtfdbg.runtime.observer import Iteration, Observer, Request, Table, TableLayout
from nbtfdbg.tensor_tracer.flags import TRACE_BACK, VALUE_MODES, Flags, warn
from nbtfdbg.tensor_tracer.passes import Passes
from nbtfdbg.tensor_tracer.selection import Selection, within_steps
from nbtfdbg.tf._api.training.global_step import get_global_step

_MOST_LAYOUTS = 4096  # shapes that keep changing make new ones without end
_BYTES_PER_SHAPE = 256  # in a layout, which each pass of a loop may have of its own


class _Places(NamedTuple):
    """Where one layout's traced tensors are: in `rows` of its tables, or `fixed` in it."""

    cache_indices: np.ndarray
    rows: np.ndarray
    fixed: np.ndarray
    key: bytes  # the same for layouts of the same tensors, whatever their shapes


class _Current(threading.local):
    """The run that this thread is making, for the ops that hand its trace to the host."""

    run: RunTracer | None = None


class Probe:
    """What is taken from each run of one selection, and where it goes."""

    def __init__(self, selection: Selection, columns: Sequence[str]) -> None:
        self.flags, self.columns, self.graph = selection.flags, columns, selection.graph
        self.tensors = selection.traced
        self.cache_indices = {tensor: index for index, tensor in enumerate(self.tensors)}
        self.emitting = frozenset(selection.emitting)
        self.output: Callable[[RunTracer], None] | None = None
        self._signatures = SignatureTable(len(self.tensors), columns)
        self.lock = threading.Lock()  # sessions of one graph share the buffers
        self._places: dict[TableLayout, _Places] = {}
        self._layouts: tuple[TableLayout, ...] = ()
        self._fixed: list[np.ndarray] = []
        self.current = _Current()

    def move_to(self, graph: Graph) -> None:
        """Another engine's graph is copied anew as it grows, and runs are of any of the copies."""
        with self.lock:
            if graph is not self.graph:
                self.graph, self.tensors = graph, list(map(graph.namesake, self.tensors))
                self.cache_indices = {tensor: index for index, tensor in enumerate(self.tensors)}
                self.emitting = frozenset(map(graph.namesake, self.emitting))

    @functools.cached_property
    def text(self) -> DecimalText:
        return DecimalText(self._signatures.numbers)

    def compute(self, tables: Mapping[TableLayout, np.ndarray]) -> np.ndarray:
        """The numbers, in a buffer that `lock` guards. A later table overrides an earlier one."""
        layouts = tuple(tables)
        if layouts != self._layouts:  # most runs have the layouts of the one before
            sources, count = np.full(len(self.tensors), -1, np.int64), 0
            places = list(map(self.places_in, layouts))
            self._fixed = [place.fixed for place in places if len(place.fixed)]
            fixed_start = sum(map(len, tables.values()))
            for (indices, rows, fixed, _), table in zip(places, tables.values()):
                fixed_rows = np.arange(fixed_start, fixed_start + len(fixed))
                sources[indices] = np.concatenate((rows + count, fixed_rows))
                count, fixed_start = count + len(table), fixed_start + len(fixed)
            self._signatures.arrange(sources, fixed_start)
            self._layouts = layouts
        return self._signatures.compute([*tables.values(), *self._fixed])

    def places_in(self, layout: TableLayout) -> _Places:
        if places := self._places.get(layout):
            return places
        if len(self._places) >= _MOST_LAYOUTS:
            self._places.clear()
        varying = [tensor for tensor in layout.rows if tensor in self.emitting]
        fixed = [tensor for tensor in layout.fixed if tensor in self.emitting]
        indices = np.array([self.cache_indices[tensor] for tensor in varying + fixed], np.intp)
        places = self._places[layout] = _Places(
            indices,
            np.array([layout.rows[tensor] for tensor in varying], np.intp),
            np.array([layout.fixed[tensor] for tensor in fixed]),
            indices.tobytes(),
        )
        return places


Choice = Callable[[tuple[Tensor, ...], tuple[Operation, ...]], Probe | None]


class RunTracer(Observer):
    """Traces a run if `choose` gives a probe for its fetches, and otherwise asks for nothing.

    `values` lists what the mode prints in full, in the order it was computed.
    """

    def __init__(self, choose: Choice) -> None:
        self._choose = choose
        self._is_active = False

    def run_started(self, executor: Executor, request: Request) -> None:
        probe = self._choose(request.fetches, request.targets)
        if probe is None or probe.output is None:
            return
        probe.move_to(executor.graph)
        self._is_active, self.probe, mode = True, probe, probe.flags.trace_mode
        self.wants_statistics, self.measured_tensors = bool(probe.columns), probe.emitting
        self.wants_values = mode in VALUE_MODES or "sparsity" in probe.columns
        self.is_complete = self.was_handed_to_host = False
        self.values: Passes[tuple[Tensor, np.ndarray]] = Passes()
        self._tables: Passes[tuple[TableLayout, np.ndarray]] = Passes()
        self._newest: dict[bytes, tuple[TableLayout, np.ndarray]] = {}
        self._sparsities: dict[int, float] = {}
        self._latest: dict[Tensor, tuple[np.ndarray, bool]] = {}
        self._outer_run, probe.current.run = probe.current.run, self
        self.step = _global_step(probe, executor.state) if _shows_steps(probe.flags) else 0
        if self.wants_values:
            for tensor, value in request.feeds.items():
                self._take(tensor, value, is_fed=True)

    def statistics(self, tables: Sequence[Table]) -> None:
        for layout, _, rows in tables:
            self._take_table(layout, rows)

    def _take_table(self, layout: TableLayout, table: np.ndarray) -> None:
        indices, _, _, key = self.probe.places_in(layout)
        self._newest.pop(key, None)  # so that it comes last
        self._newest[key] = layout, table
        if len(indices) and not self.probe.flags.compact_trace:
            nbytes = table.nbytes + _BYTES_PER_SHAPE * len(layout.shapes)
            self._tables.add(key, (layout, table), nbytes, records=len(indices))

    def after_op(self, op: Operation, iteration: Iteration, outputs: Sequence[Any]) -> None:
        for tensor, value in zip(op.outputs, outputs):
            self._take(tensor, value)

    def run_ended(self, results: Sequence[Any] | None, error: BaseException | None) -> None:
        if not self._is_active:
            return
        probe, self.is_complete = self.probe, error is None
        probe.current.run = self._outer_run
        try:
            if probe.output is not None:
                probe.output(self)
        except OSError as failure:  # the program matters more than its trace
            probe.output = None
            warn(f"The tracer has stopped, since it cannot write: {failure}.")

    @property
    def cut(self) -> str | None:
        """What `values` or `each_number` leaves out of a long loop."""
        return self.values.cut or self._tables.cut

    def numbers(self) -> np.ndarray:
        """[tensors, signatures] in float32. In a loop the last pass counts."""
        probe = self.probe
        with probe.lock:
            numbers = probe.compute(dict(self._newest.values())).copy()
        for index, share in self._sparsities.items():
            numbers[index, probe.columns.index("sparsity")] = share
        return numbers

    def numbers_text(self) -> str:
        """The one signature of each tensor, with spaces between."""
        with self.probe.lock:
            self.probe.compute(dict(self._newest.values()))
            return self.probe.text()

    def each_number(self) -> Iterator[tuple[Tensor, np.ndarray]]:
        """The one signature of a tensor, as a vector, each time that it was computed."""
        probe = self.probe
        for layout, table in self._tables:
            with probe.lock:
                indices = probe.places_in(layout).cache_indices
                numbers = probe.compute({layout: table})[indices]
            yield from zip((probe.tensors[index] for index in indices), numbers)

    def _take(self, tensor: Tensor, value: Any, is_fed: bool = False) -> None:
        probe = self.probe
        if isinstance(value, VariableBuffer) and tensor.dtype.is_ref:
            value = value.array
        if not isinstance(value, np.ndarray):
            self._latest.pop(tensor, None)
        elif probe.flags.trace_mode == TRACE_BACK:
            self._trace_back(tensor, value, () if is_fed else tensor.op.inputs)
        elif tensor in probe.emitting and "sparsity" in probe.columns:
            self._sparsities[probe.cache_indices[tensor]] = sparsity(value)
        elif tensor in probe.emitting:
            self.values.add(tensor, (tensor, value.copy()), value.nbytes)

    def _trace_back(self, tensor: Tensor, value: np.ndarray, inputs: Sequence[Tensor]) -> None:
        latest, depth = self._latest, self.probe.flags.trace_stack_size
        is_bad = bool(statistics_row(value)[NAN : NEG_INF + 1].any())
        latest[tensor] = value.copy(), is_bad
        if not is_bad or tensor not in self.probe.emitting:
            return
        if any(latest[each][1] for each in inputs if each in latest):
            return
        shown = [tensor]
        if inputs and depth > 0:
            ops = within_steps([tensor.op], lambda op: (each.op for each in op.inputs), depth - 1)
            shown += [each for op in ops for each in op.inputs if each in latest]
        for each in dict.fromkeys(shown):
            array = latest[each][0]
            self.values.add((tensor, each), (each, array), array.nbytes)


def _shows_steps(flags: Flags) -> bool:
    return flags.inspect_trace or "summary" in flags.trace_mode


def _global_step(probe: Probe, state: State) -> int:
    """The global step before the run, or 0 if the graph has none or it has no value yet."""
    step = get_global_step(probe.graph)
    buffer = None if step is None else state.variables.get(variable_name(step.op))
    return 0 if buffer is None or buffer.array is None else int(buffer.array)
