"""Tracing every run into memory, for `TensorTracer.collect` and `%%tfrun --trace`."""

from __future__ import annotations

import numpy as np

from nbtfdbg.debug.tracing.flags import TRACE_BACK, Flags
from nbtfdbg.debug.tracing.measuring import Probe, RunTracer
from nbtfdbg.debug.tracing.reading import TensorTrace
from nbtfdbg.debug.tracing.selection import Selection
from nbtfdbg.graph.operation import Operation, Tensor


class _Series:
    """The runs with one set of fetches. Of whole values, only one run's are kept."""

    def __init__(
        self, fetches: tuple[Tensor, ...], targets: tuple[Operation, ...], flags: Flags
    ) -> None:
        self._seeks_origin = flags.trace_mode == TRACE_BACK
        graph = fetches[0].graph if fetches else targets[0].graph
        selection = Selection(graph, fetches, targets, flags, "cpu", takes_any_shape=True)
        columns = flags.columns or ("nan-inf" if self._seeks_origin else "max-abs",)
        self.probe = Probe(selection, flags, columns)
        self.probe.output = self._add if selection.traced else None
        self.rows: list[np.ndarray] = []
        self._values: list[tuple[Tensor, np.ndarray]] = []

    def _add(self, run: RunTracer) -> None:
        self.rows.append(run.numbers())
        if not (self._seeks_origin and self._values):
            self._values = run.values

    def trace(self) -> TensorTrace:
        names = [tensor.name for tensor in self.probe.tensors]
        steps, numbers = np.arange(len(self.rows)), np.array(self.rows)
        trace = TensorTrace(names, tuple(self.probe.columns), steps, numbers)
        for tensor, value in self._values:
            trace.values.setdefault(tensor.name, []).append(value)
        return trace


class Collector:
    def __init__(self, flags: Flags) -> None:
        self._flags = flags
        self._series: dict[tuple[frozenset[Tensor], frozenset[Operation]], _Series] = {}

    def observer(self) -> RunTracer:
        return RunTracer(self._probe_for)

    def traces(self) -> list[TensorTrace]:
        return [series.trace() for series in list(self._series.values()) if series.rows]

    def _probe_for(
        self, fetches: tuple[Tensor, ...], targets: tuple[Operation, ...]
    ) -> Probe | None:
        if not fetches and not targets:
            return None
        key = frozenset(fetches), frozenset(targets)
        if key not in self._series:
            self._series.setdefault(key, _Series(fetches, targets, self._flags))
        return self._series[key].probe
