"""`Recording.save`."""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from pathlib import Path
from typing import Any

from nbtfdbg.diagnosis.analysis import Analysis
from nbtfdbg.graph.collector import pausing_collection
from nbtfdbg.graph.disclosure import Disclosure
from nbtfdbg.graph.graph import Graph
from nbtfdbg.graph.interrupts import keeping_settings
from nbtfdbg.replay.replayer import Keyframe
from nbtfdbg.runs.errors import NotKeptError
from nbtfdbg.runs.spans import ReplayedRun, Span
from nbtfdbg.runtime.guard import guard
from nbtfdbg.storage import container as archive
from nbtfdbg.storage.container import ArrayWriter, UnreadableError, UnsavableError
from nbtfdbg.storage.dumps.runs import DumpAnalysis
from nbtfdbg.storage.graphs import SourceWriter, encode_graph
from nbtfdbg.storage.reading import decode_recording
from nbtfdbg.storage.reports import disclosed_report, encode_report
from nbtfdbg.storage.series import encode_series
from nbtfdbg.storage.spans import SpanWriter
from nbtfdbg.storage.statistics import StatisticsWriter
from nbtfdbg.storage.values import encode_error

# Each of TensorFlow's runs costs a replay and a copy of the variables. Findings' runs are always
# kept, and others while these last.
_MOST_RECOMPUTED_RUNS = 8
_MOST_RECOMPUTED_BYTES = 256 * 2**20


@keeping_settings
def save(recording: Analysis, path: Path, whole_sources: bool) -> None:
    if isinstance(recording, DumpAnalysis):
        raise ValueError(
            "A recording that was opened from a dump cannot be saved: its values are the dump's "
            "files. Share the dump's folder, or a page from `nbtfdbg report FOLDER`."
        )
    if path.exists() and not path.is_file():
        raise ValueError(f"Cannot save to {path}: it is a folder or a device, not a file.")
    try:
        with recording.store.lock:
            fill = _Writer(recording, whole_sources).document
            with pausing_collection():
                archive.write(path.resolve(), fill, check=decode_recording)
    except (UnreadableError, UnsavableError) as error:
        raise ValueError(f"Cannot save to {path}: {error}.") from None
    except ValueError as error:  # `zipfile` refuses to close what an interrupt left half open
        if isinstance(error.__context__, KeyboardInterrupt):
            raise error.__context__ from None
        raise


class _Writer:
    def __init__(self, recording: Analysis, whole_sources: bool) -> None:
        self._report = recording.report()
        self._remarks: list[str] = []  # on what the file lacks
        self._runs: list[Any] = list(recording.runs)
        used = {run.series for run in self._runs}
        self._series = [each for each in recording.store.series.values() if each in used]
        graphs = dict.fromkeys(run.graph for run in self._runs)
        self._graphs = {graph: number for number, graph in enumerate(graphs)}
        self._disclosure = Disclosure(whole_sources)
        for graph in graphs:
            self._disclosure.add_graph(graph)

    def document(self, arrays: ArrayWriter) -> dict[str, Any]:
        sources, statistics = SourceWriter(), StatisticsWriter()
        runs, replay = self._columns(statistics), self._replay(arrays)
        return {
            "verdict": self._verdict(sources),
            "series": encode_series(self._series, self._number_of),
            "runs": runs,
            "statistics": statistics.finish(arrays),
            "replay": replay,
            "graphs": [encode_graph(g, arrays, sources, self._disclosure) for g in self._graphs],
            "sources": sources.files(),
        }

    def _verdict(self, sources: SourceWriter) -> dict[str, Any]:
        report = dataclasses.replace(self._report, remarks=(*self._report.remarks, *self._remarks))
        return encode_report(disclosed_report(report, self._disclosure), sources, self._disclosure)

    def _number_of(self, graph: Graph) -> int:
        return self._graphs[graph]

    def _columns(self, statistics: StatisticsWriter) -> dict[str, Any]:
        runs = self._runs
        numbers = {series: n for n, series in enumerate(self._series)}
        return {
            "series": [numbers[run.series] for run in runs],
            "tables": [statistics.add(run, self._number_of(run.graph)) for run in runs],
            "thinned": [run.has_partial_statistics for run in runs],
            "recomputed": [run.is_recomputed for run in runs],
            "position": [run.position for run in runs],
            "error": [r.error and encode_error(r.error, self._disclosure, r.graph) for r in runs],
        }

    def _replay(self, arrays: ArrayWriter) -> dict[str, Any]:
        spans = SpanWriter(arrays, self._number_of)
        members: dict[Span, dict[int, ReplayedRun]] = defaultdict(dict)
        for run in self._runs:
            if run.place is not None:
                members[run.place[0]][run.place[1]] = run
        foreign: list[ReplayedRun] = []
        for span, runs in members.items():
            if isinstance(span.keyframe, Keyframe):
                spans.add(span.keyframe, [(runs[n], call) for n, call in enumerate(span.calls)])
            else:
                foreign += runs.values()
        if foreign:
            self._add_foreign(spans, foreign)
        return spans.finish()

    def _add_foreign(self, spans: SpanWriter, runs: list[ReplayedRun]) -> None:
        """Only TensorFlow can get from one of its steps to the next, so a few are kept apart."""
        needed = dict.fromkeys(finding.run for finding in self._report.findings)
        longest_first = sorted(self._series, key=lambda each: -len(each.runs))
        ends = [run for each in longest_first for run in (*each.runs[:1], *each.runs[-1:])]
        wanted = dict.fromkeys(
            [*needed, *ends[:2], *(note.run for note in self._report.notes), *ends]
        )
        usable: dict[Any, ReplayedRun] = {run: run for run in runs}
        kept: list[int] = []
        size = 0
        for run in (usable[each] for each in wanted if each in usable):
            is_full = len(kept) >= _MOST_RECOMPUTED_RUNS or size >= _MOST_RECOMPUTED_BYTES
            if run in needed or not is_full:
                failure = f"The values of run {run.index} could not be saved"
                with guard(failure, self._remarks.append):
                    try:
                        keyframe, call = run.portable()
                    except NotKeptError as error:
                        self._remarks.append(f"{failure}. {error}")
                        continue
                    spans.add(keyframe, [(run, call)])
                    kept.append(run.index)
                    size += sum(array.nbytes for array in keyframe.variables.values())
        listed = ", ".join(map(str, sorted(kept))) or "none"
        self._remarks.append(
            f"Of TensorFlow's {len(runs):,} runs, the file has the values of these, which are "
            f"recomputed on nbtfdbg's kernels: {listed}. The others have only the statistics of "
            "their inputs and outputs."
        )
