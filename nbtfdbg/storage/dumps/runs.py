"""Dumped runs as a `Recording`, so that diagnosis and views need not know where they are from."""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, TypeVar, cast

import numpy as np

from nbtfdbg.diagnosis.analysis import Analysis
from nbtfdbg.diagnosis.findings import Finding
from nbtfdbg.diagnosis.ignoring import Ignored
from nbtfdbg.diagnosis.report import Report
from nbtfdbg.diagnosis.training.check import FEWEST_STEPS
from nbtfdbg.diagnosis.verdict import Verdict
from nbtfdbg.diagnosis.wording import advice_for, finding_at
from nbtfdbg.graph.fixes import Fix
from nbtfdbg.graph.operation import Operation, Tensor
from nbtfdbg.graph.walks import is_writer
from nbtfdbg.kernels.statistics import FIELDS, statistics_row
from nbtfdbg.runs.errors import NotKeptError
from nbtfdbg.runs.memory import DEFAULT_BUDGET
from nbtfdbg.runs.run import IterationChoice, Series, StoredRun
from nbtfdbg.runs.screening import NONFINITE
from nbtfdbg.runs.store import RunStore
from nbtfdbg.runs.trace import Trace
from nbtfdbg.runtime.observer import Table, TableLayout
from nbtfdbg.storage.dumps.entries import Entry, nearest_known, variable_behind
from nbtfdbg.storage.dumps.traces import build_trace

Dump = TypeVar("Dump")
_MOST_LISTED = 5
_ONLY_STATISTICS = (
    "has only statistics of some tensors, so their elements cannot be followed, and a NaN "
    "that was masked may be blamed"
)
_NO_SILENT_FAULTS = (
    "A dump is checked for NaN, Inf and errors, not for faults that stay finite. Run the program "
    "under %%tfrun for those."
)
_LACKS_RESULTS = (
    "lacks some fetches or variable updates, so a NaN or Inf in the last tensors before them "
    "counts as a fault, and a later one is not seen"
)


class DumpedRun(StoredRun):
    """A format's subclass supplies `graph`, `_entries` and the names of the fetches.

    TensorFlow optimises each run's graph anew, so runs of one series may have different ones.
    Each of `problems` completes a sentence about the run.
    """

    has_every_tensor = False
    has_attributes = True  # whether the graph's ops can be run again

    def __init__(
        self, fetch_names: Sequence[str], target_names: Sequence[str], problems: list[str]
    ) -> None:
        self.index = self.step = -1
        self.error = None
        self.has_partial_statistics = self.is_aftermath = False
        self.fetch_names, self.target_names = fetch_names, target_names
        self.problems = problems
        self.episode: int  # which of the programs that wrote to one folder made it
        self.analysis: DumpAnalysis

    def _entries(self, only: Tensor | None = None) -> Iterator[Entry]:
        """Reads what the dump has, in the order in which it was computed."""
        raise NotImplementedError

    def _doubt(self) -> str | None:
        return None

    @property
    def is_checked(self) -> bool:
        """Reading it is what shows its problems."""
        is_empty = not self.tables and bool(self.outcomes())
        return super().is_checked and not is_empty

    def tensor(self, name: Any, iteration: IterationChoice = None) -> np.ndarray:
        tensor = self.resolve(name)
        found = {entry.iteration: entry for entry in self._entries(self._first_read(tensor))}
        if not found:
            raise KeyError(f"The dump of run {self.index} does not have {tensor.name}.")
        array = self._choose(tensor, found, iteration).array
        if array is None:
            raise NotKeptError(f"The dump has the statistics of {tensor.name}, but not its value.")
        return array.copy()

    def trace(self) -> Trace:
        traced = self.analysis.traced
        if self not in traced:
            traced.clear()
            traced[self] = build_trace(self._entries(), self.has_attributes)
            traced[self].doubt = self._doubt()
        return traced[self]

    @functools.cached_property
    def tables(self) -> list[Table]:  # type: ignore[override]
        tables = []
        written = {variable_behind(t) for op in self.writers() for t in op.inputs}
        read: set[Operation] = set()
        for iteration, entries in itertools.groupby(self._entries(), lambda e: e.iteration):
            layout = TableLayout()
            rows: list[Any] = []
            for tensor, _, array, row, shape, update in entries:
                if update is not None and array is not None:
                    layout.variables[tensor.op] = len(rows)
                    rows.append(statistics_row(array))
                    continue
                if array is not None:
                    row, shape = statistics_row(array), array.shape
                elif not tensor.dtype.is_integer:
                    self.note(_ONLY_STATISTICS)
                layout.rows[tensor] = len(rows)
                layout.shapes[tensor] = shape if shape is not None else ()
                variable = variable_behind(tensor)
                if tensor.op.type == "ReadVariableOp" and tensor.op.inputs:
                    variable = variable_behind(tensor.op.inputs[0])
                    if variable is not None and variable not in read:
                        read.add(variable)
                        layout.rows[variable.outputs[0]] = len(rows)
                        layout.shapes[variable.outputs[0]] = layout.shapes[tensor]
                if variable is not None and (is_writer(tensor.op) or variable not in written):
                    layout.variables[variable] = len(rows)
                rows.append(row)
            shared = self.analysis.shared(layout)
            tables.append(Table(shared, iteration, np.array(rows).reshape(-1, len(FIELDS))))
        if not tables and self.fetch_names:
            self.note("has no values or statistics of tensors, so nothing in it was checked")
        return tables

    def outcomes(self) -> list[Tensor]:
        """tfdbg does not have a resource variable after its update, so its inputs stand for it."""
        known = {tensor for table in self.tables for tensor in table.layout.rows}
        wanted, missing = self.fetched(), False
        for op in self.writers():
            if not any(tensor in known for tensor in op.outputs):
                wanted += [tensor for tensor in op.inputs if variable_behind(tensor) is None]
                missing |= bool(op.outputs)
        missing |= any(t not in known and t.dtype.is_floating for t in wanted)
        if not self.fetch_names and not self.target_names:
            return [tensor for tensor in known if known.isdisjoint(_made_from(tensor))]
        if missing and known and self.error is None:
            self.note(_LACKS_RESULTS)
        return nearest_known(wanted, known.__contains__)

    def fetched(self) -> list[Tensor]:
        return [t for t in map(self._find, self.fetch_names) if isinstance(t, Tensor)]

    def targeted(self) -> list[Operation]:
        return [op for op in map(self._find, self.target_names) if isinstance(op, Operation)]

    def writers(self) -> list[Operation]:
        """An initializer that nothing needs is in the graph only to tell what it assigns."""
        known, wanted = self.analysis.writers, (*self.fetch_names, *self.target_names)
        if (self.graph, wanted) not in known:
            ops = self.graph.get_operations()
            needed = {control for op in ops for control in op.control_inputs}
            names = {name.partition(":")[0] for name in wanted}
            known[self.graph, wanted] = [
                op
                for op in filter(is_writer, ops)
                if op in needed or op.name in names or not op.name.endswith("/Assign")
            ]
        return known[self.graph, wanted]

    def _find(self, name: str) -> Any:
        try:
            return self.graph.as_graph_element(name)
        except (KeyError, ValueError):
            return None

    def _first_read(self, tensor: Tensor) -> Tensor:
        """A handle stands for the value that was read through it."""
        reads = [op.outputs[0] for op in tensor.consumers() if op.type == "ReadVariableOp"]
        dumped = (t for table in self.tables for t in table.layout.rows if t in reads)
        return next(dumped, tensor) if reads else tensor

    def note(self, problem: str) -> None:
        if problem not in self.problems:
            self.problems.append(problem)


def _made_from(tensor: Tensor) -> Iterator[Tensor]:
    return (output for op in tensor.consumers() for output in op.outputs)


def _writes(op: Operation, name: str) -> bool:
    variables = filter(None, map(variable_behind, op.inputs[:1]))
    return any(variable.name == name for variable in variables)


class DumpAnalysis(Analysis):
    """Keeps statistics once they are read, and the values of one run at a time."""

    def __init__(self) -> None:
        store = RunStore(DEFAULT_BUDGET)
        super().__init__(store, Verdict(store, Ignored()))
        self.problems: list[str] = []  # sentences on what is missing
        self.remarks: list[str] = []
        self.traced: dict[StoredRun, Trace] = {}
        self.writers: dict[Hashable, list[Operation]] = {}  # by graph and what was asked for
        self._layouts: dict[Hashable, TableLayout] = {}

    def report(self) -> Report:
        report = super().report()
        unchecked = [*self.problems, *self._problems_of_runs(), *report.unchecked]
        if any(self._trains(series) for series in self.store.series.values()):
            unchecked.append(_NO_SILENT_FAULTS)
        return dataclasses.replace(
            report,
            findings=self._distinct(report.findings),
            unchecked=tuple(unchecked),
            remarks=(*self.remarks, *report.remarks),
            scope="A dump is not checked for faults that stay finite.",
        )

    def _trains(self, series: Series) -> bool:
        """A TensorFlow 2 dump leaves out the updates, so any function's repeated calls may."""
        run = cast(DumpedRun, series.runs[0])
        return len(series.runs) >= FEWEST_STEPS and bool(not run.has_attributes or run.writers())

    def _distinct(self, findings: Sequence[Finding]) -> tuple[Finding, ...]:
        """Runs have graphs of their own, so the verdict may meet one fault in several."""
        kept: dict[Hashable, Finding] = {}
        faulty: set[int] = set()
        for finding in findings:
            run = cast(DumpedRun, finding.run)
            is_at_start = finding.kind == "nonfinite_at_start"
            # In a TensorFlow 2 dump, one call's result is the next one's argument, and any op may
            # have read a variable.
            is_argument = finding.op_type == "Placeholder" and not run.has_attributes
            if run.episode in faulty and (is_at_start or is_argument):
                continue
            if is_at_start:
                finding = self._spoiled_between_runs(finding) or finding
            kept.setdefault((run.episode, finding.kind, finding.op, finding.source), finding)
            if finding.kind != "error":
                faulty.add(run.episode)
        return tuple(kept.values())

    def _problems_of_runs(self) -> Iterator[str]:
        runs_with: dict[str, list[int]] = {}
        for run in self.runs:
            for problem in run.problems if isinstance(run, DumpedRun) else ():
                runs_with.setdefault(problem, []).append(run.index)
        for problem, (first, *others) in runs_with.items():
            also = f" So it is with {len(others):,} more." if others else ""
            yield f"The dump of run {first} {problem}.{also}"

    def _spoiled_between_runs(self, finding: Finding) -> Finding | None:
        """TensorFlow's dumps have no variable after its update, only in the next run."""
        run = cast(DumpedRun, finding.run)
        variable, fix = run.resolve(finding.op), Fix("record_updates")
        updates = []
        for earlier in reversed(self.runs[: run.index]):
            if not isinstance(earlier, DumpedRun) or earlier.episode != run.episode:
                continue
            updates += [(earlier, op) for op in earlier.writers() if _writes(op, finding.op)]
            rows = [row for _, row in earlier.rows_of(variable)]
            if rows and rows[0][NONFINITE].any():
                return None
            if rows and len(updates) == 1:
                ((writer, op),) = updates
                message = (
                    f"{op.name} left NaN or Inf in {finding.op}, which was finite until then. The "
                    "dump does not have what that op worked with, so it cannot tell why."
                )
                return finding_at(op, "nonfinite", writer, message, fix)
            if rows:
                message = (
                    f"Variable {finding.op} was finite when run {earlier.index} began, and is not "
                    f"in run {run.index}. The dump does not have the update that spoiled it."
                )
                advice = advice_for(run, fix)
                return dataclasses.replace(finding, kind="nonfinite", message=message, fix=advice)
        return None

    def chosen(self, dumps: list[Dump], labels: list[str], wanted: int | None) -> list[Dump]:
        """The `wanted` one of the dumps in a folder, or else all. A remark tells of the others."""
        if wanted is not None and not -len(dumps) <= wanted < len(dumps):
            raise ValueError(f"There is no dump {wanted}: they are 0 to {len(dumps) - 1}.")
        if len(dumps) > 1:
            latest = "; ".join([f"{n} has {x}" for n, x in enumerate(labels)][-_MOST_LISTED:])
            which = (
                "All are read here, and each counts its steps from 0"
                if wanted is None
                else f"This is dump {wanted % len(dumps)}"
            )
            self.remarks.append(
                f"The folder holds {len(dumps)} separate dumps: {latest}. {which}. Choose with "
                "`%tfdump DIR --dump NUMBER` or `nbtfdbg.open(DIR, dump=NUMBER)`."
            )
        return dumps if wanted is None else [dumps[wanted]]

    def add(self, run: DumpedRun, episode: int, series_key: Hashable) -> None:
        """Adds a run. Only the first of a series has its graph read now."""
        run.analysis, run.episode = self, episode
        key = episode, series_key
        series = self.store.series
        if key not in series:
            series[key] = Series(run.graph, tuple(run.fetched()), tuple(run.targeted()))
        run.series = series[key]
        self.store.number(run)

    def shared(self, layout: TableLayout) -> TableLayout:
        key = tuple(tuple(part.items()) for part in (layout.rows, layout.shapes, layout.variables))
        return self._layouts.setdefault(key, layout)
