"""A `Recording` from a file. Its verdict is the stored one, and its replays are checked."""

from __future__ import annotations

import dataclasses
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from nbtfdbg.diagnosis.analysis import Analysis
from nbtfdbg.diagnosis.report import Effort, Report
from nbtfdbg.graph.collector import pausing_collection
from nbtfdbg.graph.interrupts import keeping_settings
from nbtfdbg.kernels.memory import within_memory
from nbtfdbg.runs.errors import NotKeptError
from nbtfdbg.runs.jobs import PHASES, Job
from nbtfdbg.runs.memory import DEFAULT_BUDGET
from nbtfdbg.runs.run import IterationChoice
from nbtfdbg.runs.spans import ReplayedRun, Span
from nbtfdbg.runs.store import RunStore
from nbtfdbg.runs.trace import Trace
from nbtfdbg.storage import container as archive
from nbtfdbg.storage.container import MALFORMED, ArrayReader, UnreadableError
from nbtfdbg.storage.graphs import SourceReader, decode_graph
from nbtfdbg.storage.layers import decode_loops
from nbtfdbg.storage.reports import decode_report
from nbtfdbg.storage.series import decode_series
from nbtfdbg.storage.spans import SpanReader
from nbtfdbg.storage.statistics import decode_statistics
from nbtfdbg.storage.values import counts, decode_error


@keeping_settings
def open_saved(path: Path) -> Analysis | None:
    if not archive.is_recording(path):
        return None
    try:
        with pausing_collection(), within_memory():
            return decode_recording(*archive.read(path))
    except (UnreadableError, MemoryError) as error:
        raise ValueError(f"Cannot open {path}: {error}.") from None
    except MALFORMED as error:
        raise ValueError(f"Cannot open {path}: it is damaged ({error!r:.200}).") from None


class SavedRun(ReplayedRun):
    __slots__ = ("doubts", "is_recomputed", "job", "position")
    doubts: dict[int, str]  # by run, shared with the verdict

    def tensor(self, name: Any, iteration: IterationChoice = None) -> np.ndarray:
        self.trace()
        if doubt := self.doubts.get(self.index):
            warnings.warn(_sentence(self.index, doubt), RuntimeWarning, stacklevel=2)
        return super().tensor(name, iteration)

    def trace(self) -> Trace:
        trace = super().trace()
        if trace.stopped_by is not None and self.error is None:
            trace.doubt = f"its replay stopped, since {trace.stopped_by.message.rstrip('.')}"
        if trace.doubt:
            self.doubts[self.index] = trace.doubt
        return trace

    def kept_place(self) -> tuple[Span, int]:
        if self.place is None and self.is_recomputed:
            raise NotKeptError(
                f"The file lacks the values of run {self.index} (step {self.step}). Of "
                "TensorFlow's runs it has those with findings and a few more; see .caveats."
            )
        return super().kept_place()


def _sentence(index: int, doubt: str) -> str:
    return (
        f"The values of run {index} are not the recorded ones: {doubt}. Another processor or "
        "version may round differently. Statistics and findings are as they were recorded."
    )


class _SavedVerdict:
    """`doubts` are on the runs whose replays have differed since the file was opened."""

    def __init__(self, report: Report) -> None:
        self.doubts: dict[int, str] = {}
        self._report = report

    def seek_risks(self) -> None:
        """The file has them."""

    def report(self, effort: Effort) -> Report:
        if not self.doubts:
            return self._report
        sentence = _sentence(*min(self.doubts.items()))
        if others := len(self.doubts) - 1:
            sentence += f" So it is with {others:,} more of the runs that were replayed."
        return dataclasses.replace(self._report, remarks=(sentence, *self._report.remarks))


def decode_recording(document: dict[str, Any], arrays: ArrayReader) -> Analysis:
    sources = SourceReader(document["sources"])
    graphs = [decode_graph(each, arrays, sources) for each in document["graphs"]]
    store = RunStore(DEFAULT_BUDGET)
    store.series.update(decode_series(document, graphs).items())
    columns, runs, jobs = document["runs"], [], {phase: Job(phase) for phase in PHASES}
    for tables, number, has_partial_statistics, is_recomputed, position, error, phase in zip(
        decode_statistics(document["statistics"], columns["tables"], graphs, arrays),
        *(columns[name] for name in ("series", "thinned", "recomputed", "position", "error")),
        columns.get("phase", [None] * len(columns["series"])),
        strict=True,
    ):
        series = store.series[number]
        run = SavedRun(series, tables, error and decode_error(error, series.graph))
        run.has_partial_statistics = bool(has_partial_statistics)
        run.is_recomputed = bool(is_recomputed)
        run.position = None if position is None else counts(position)
        run.job = None if phase is None else jobs[phase]
        store.number(run)
        runs.append(run)
    SpanReader(document["replay"], graphs, arrays).place(runs, store.memory)
    verdict = _SavedVerdict(decode_report(document["verdict"], runs, sources))
    for run in runs:
        run.doubts = verdict.doubts
    analysis = Analysis(store, verdict)
    if document.get("layers") is not None:
        analysis.surveys.saved = decode_loops(document["layers"], runs, arrays)
    return analysis
