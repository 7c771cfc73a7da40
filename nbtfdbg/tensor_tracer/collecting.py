"""Tracing every run into memory, for `TensorTracer.collect` and `%%tfrun --trace`."""

from __future__ import annotations

import threading

import numpy as np

from nbtfdbg.graph.operation import Operation, Tensor
from nbtfdbg.tensor_tracer.flags import TRACE_BACK, Flags
from nbtfdbg.tensor_tracer.measuring import Probe, RunTracer
from nbtfdbg.tensor_tracer.passes import Passes
from nbtfdbg.tensor_tracer.reading import TensorTrace, has_nonfinite
from nbtfdbg.tensor_tracer.selection import Device, Selection

_MOST_BYTES = 32 * 2**20  # of the numbers of one set of fetches
_BYTES_PER_ROW = 256  # beside its numbers
_MOST_SERIES = 32


class _Series:
    """The runs with one set of fetches. Of whole values, only one run's are kept."""

    def __init__(
        self, fetches: tuple[Tensor, ...], targets: tuple[Operation, ...], flags: Flags
    ) -> None:
        self._seeks_origin = flags.trace_mode == TRACE_BACK
        graph = fetches[0].graph if fetches else targets[0].graph
        selection = Selection(graph, fetches, targets, flags, Device(), takes_any_shape=True)
        self._columns = tuple(flags.columns or ("nan-inf" if self._seeks_origin else "max-abs",))
        self.probe = Probe(selection, self._columns)
        self.probe.output = self._add if selection.traced else None
        self.runs = self.last_use = 0
        self._rows: dict[int, np.ndarray] = {}  # by step
        row_bytes = 4 * len(selection.traced) * len(self._columns) + _BYTES_PER_ROW
        self._most_rows = _MOST_BYTES // row_bytes
        self._stride = 1
        self._values: Passes[tuple[Tensor, np.ndarray]] = Passes()
        self._lock = threading.Lock()

    def _add(self, run: RunTracer) -> None:
        with self._lock:
            self.runs += 1
            self._rows[self.runs - 1] = run.numbers()
            if len(self._rows) > self._most_rows:
                self._thin()
            if not (self._seeks_origin and self._values):
                self._values = run.values

    def _thin(self) -> None:
        """Keeps evenly spaced steps, the last, and each tensor's first bad one with that before."""
        steps = np.array(list(self._rows))
        is_bad = has_nonfinite(np.array(list(self._rows.values())), self._columns)
        onsets = steps[is_bad.argmax(0)[is_bad.any(0)]].tolist()
        telling = {*onsets, *(step - 1 for step in onsets), self.runs - 1}
        while self.runs // self._stride > self._most_rows // 2:
            self._stride *= 2
        self._rows = {
            step: row
            for step, row in self._rows.items()
            if step % self._stride == 0 or step in telling
        }
        # Onsets, at most one for each tensor, must not make every step a thinning.
        self._most_rows = max(self._most_rows, 2 * len(telling))

    def trace(self) -> TensorTrace:
        names = [tensor.name for tensor in self.probe.tensors]
        with self._lock:
            steps, numbers = np.array(list(self._rows)), np.array(list(self._rows.values()))
        trace = TensorTrace(names, self._columns, steps, numbers)
        for tensor, value in self._values:
            trace.values.setdefault(tensor.name, []).append(value)
        if self._stride > 1:
            trace.cuts.append(
                f"Only {len(steps):,} of {steps[-1] + 1:,} steps are kept: one in "
                f"{self._stride:,}, the latest, and those in which a tensor first had NaN or Inf."
            )
        if self._values.cut:
            trace.cuts.append(self._values.cut)
        return trace


class Collector:
    def __init__(self, flags: Flags) -> None:
        self._flags = flags
        self._series: dict[tuple[frozenset[Tensor], frozenset[Operation]], _Series] = {}
        self._uses = self._dropped_runs = 0
        self._lock = threading.Lock()

    def observer(self) -> RunTracer:
        return RunTracer(self._probe_for)

    def traces(self) -> list[TensorTrace]:
        with self._lock:
            traces = [series.trace() for series in self._series.values() if series.runs]
        for trace in traces if self._dropped_runs else ():
            trace.cuts.append(
                f"At most {_MOST_SERIES} sets of fetches are kept; runs of rarer ones left out: "
                f"{self._dropped_runs:,}."
            )
        return traces

    def _probe_for(
        self, fetches: tuple[Tensor, ...], targets: tuple[Operation, ...]
    ) -> Probe | None:
        if not fetches and not targets:
            return None
        key = frozenset(fetches), frozenset(targets)
        with self._lock:
            if key not in self._series:
                self._make_room()
                self._series[key] = _Series(fetches, targets, self._flags)
            self._uses += 1
            self._series[key].last_use = self._uses
            return self._series[key].probe

    def _make_room(self) -> None:
        """Drops the rarest set, but no recent one: that may be a training loop that just began."""
        if len(self._series) >= _MOST_SERIES:
            by_age = sorted(self._series, key=lambda key: self._series[key].last_use)
            rarest = min(by_age[: _MOST_SERIES // 2], key=lambda key: self._series[key].runs)
            self._dropped_runs += self._series.pop(rarest).runs
