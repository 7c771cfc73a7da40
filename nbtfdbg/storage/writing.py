"""`Recording.save`."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from nbtfdbg.diagnosis.analysis import Analysis
from nbtfdbg.diagnosis.layers.history import Loop
from nbtfdbg.diagnosis.report import Report
from nbtfdbg.diagnosis.soundness import last_sound_run
from nbtfdbg.graph.collector import pausing_collection
from nbtfdbg.graph.disclosure import Disclosure
from nbtfdbg.graph.interrupts import keeping_settings
from nbtfdbg.runs.calls import Call
from nbtfdbg.runs.errors import NotKeptError
from nbtfdbg.runs.run import Series
from nbtfdbg.runs.spans import ReplayedRun, Span
from nbtfdbg.runs.store import RunStore
from nbtfdbg.runtime.guard import guard
from nbtfdbg.storage import container as archive
from nbtfdbg.storage.container import ArrayWriter, UnreadableError, UnsavableError
from nbtfdbg.storage.dumps.runs import DumpAnalysis
from nbtfdbg.storage.graphs import SourceWriter, encode_graph
from nbtfdbg.storage.layers import encode_loops, loops_to_save
from nbtfdbg.storage.reading import decode_recording
from nbtfdbg.storage.reports import disclosed_report, encode_report
from nbtfdbg.storage.series import encode_series
from nbtfdbg.storage.spans import SpanWriter
from nbtfdbg.storage.statistics import StatisticsWriter
from nbtfdbg.storage.values import encode_error

# Each of TensorFlow's runs costs a replay and a copy of the variables. The runs of findings and
# risks are always kept, and others while these last.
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
            report, runs = recording.with_risks(), list(recording.runs)
            loops, remarks = None, list(report.remarks)
            with guard("The layers could not be measured", remarks.append):
                loops = loops_to_save(recording.surveys)
            report = dataclasses.replace(report, remarks=tuple(remarks))
            fill = functools.partial(_document, recording.store, runs, report, loops, whole_sources)
            with pausing_collection():
                archive.write(path.resolve(), fill, check=decode_recording)
    except (UnreadableError, UnsavableError) as error:
        raise ValueError(f"Cannot save to {path}: {error}.") from None
    except ValueError as error:  # `zipfile` refuses to close what an interrupt left half open
        if isinstance(error.__context__, KeyboardInterrupt):
            raise error.__context__ from None
        raise


def _document(
    store: RunStore,
    runs: list[Any],
    report: Report,
    loops: Sequence[Loop] | None,
    whole_sources: bool,
    arrays: ArrayWriter,
) -> dict[str, Any]:
    used = {run.series for run in runs}
    series = [each for each in store.series.values() if each in used]
    series_numbers = {each: number for number, each in enumerate(series)}
    graphs = {graph: n for n, graph in enumerate(dict.fromkeys(run.graph for run in runs))}
    disclosure = Disclosure(whole_sources)
    for graph in graphs:
        disclosure.add_graph(graph)
    sources, statistics, spans = SourceWriter(), StatisticsWriter(), SpanWriter(arrays, graphs)
    columns = {
        "series": [series_numbers[run.series] for run in runs],
        "tables": [statistics.add(run, graphs[run.graph]) for run in runs],
        "thinned": [run.has_partial_statistics for run in runs],
        "recomputed": [run.is_recomputed for run in runs],
        "position": [run.position for run in runs],
        "phase": [run.phase for run in runs],
        "error": [run.error and encode_error(run.error, disclosure, run.graph) for run in runs],
    }
    if foreign := _add_own(spans, runs):
        remarks = _add_foreign(spans, foreign, report, series)
        report = dataclasses.replace(report, remarks=(*report.remarks, *remarks))
    replay = spans.finish()
    return {
        "verdict": encode_report(disclosed_report(report, disclosure), sources, disclosure),
        "series": encode_series(series, graphs),
        "runs": columns,
        "statistics": statistics.finish(arrays),
        "replay": replay,
        "layers": None if loops is None else encode_loops(loops, arrays, disclosure),
        "graphs": [encode_graph(graph, arrays, sources, disclosure) for graph in graphs],
        "sources": sources.files(),
    }


def _add_own(spans: SpanWriter, runs: Sequence[ReplayedRun]) -> list[ReplayedRun]:
    """Adds the spans that our own kernels replay, and gives the runs of the others."""
    members: dict[Span, dict[int, ReplayedRun]] = defaultdict(dict)
    for run in runs:
        if run.place is not None:
            members[run.place[0]][run.place[1]] = run
    foreign: list[ReplayedRun] = []
    for span, placed in members.items():
        if type(span.calls[0]) is Call:  # and not what another engine has added to
            spans.add(span.keyframe, [(placed[n], call) for n, call in enumerate(span.calls)])
        else:
            foreign += placed.values()
    return foreign


def _add_foreign(
    spans: SpanWriter, runs: list[ReplayedRun], report: Report, series: list[Series]
) -> list[str]:
    """Only TensorFlow can get from one of its steps to the next, so a few are kept apart.

    Gives remarks on what the file lacks.
    """
    needed = dict.fromkeys(finding.run for finding in (*report.findings, *report.risks))
    remarks: list[str] = []
    if report.findings:  # for `restore`
        failure = "The last sound state could not be saved"
        with guard(failure, remarks.append), contextlib.suppress(NotKeptError):
            needed[last_sound_run(report.findings, runs)] = None
    longest_first = sorted(series, key=lambda each: -len(each.runs))
    ends = [run for each in longest_first for run in (*each.runs[:1], *each.runs[-1:])]
    wanted = dict.fromkeys([*needed, *ends[:2], *(note.run for note in report.notes), *ends])
    usable: dict[Any, ReplayedRun] = {run: run for run in runs}
    kept: list[int] = []
    size = 0
    for run in (usable[each] for each in wanted if each in usable):
        is_full = len(kept) >= _MOST_RECOMPUTED_RUNS or size >= _MOST_RECOMPUTED_BYTES
        if run in needed or not is_full:
            failure = f"The values of run {run.index} could not be saved"
            with guard(failure, remarks.append):
                try:
                    keyframe, call = run.portable()
                except NotKeptError as error:
                    remarks.append(f"{failure}. {error}")
                    continue
                spans.add(keyframe, [(run, call)])
                kept.append(run.index)
                size += sum(array.nbytes for array in keyframe.variables.values())
    listed = ", ".join(map(str, sorted(kept))) or "none"
    remarks.append(
        f"Of TensorFlow's {len(runs):,} runs, the file has the values of these, which are "
        f"recomputed on nbtfdbg's kernels: {listed}. The others have only the statistics of "
        "their inputs and outputs."
    )
    return remarks
