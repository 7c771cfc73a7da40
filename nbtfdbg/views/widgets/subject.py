"""What a widget shows, and the place in it that all of its panels agree on."""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable, Mapping, Set
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import numpy as np

from nbtfdbg.api.handles import Run
from nbtfdbg.api.recording import Recording
from nbtfdbg.diagnosis.analysis import Analysis
from nbtfdbg.diagnosis.findings import Finding, as_traced
from nbtfdbg.diagnosis.risks.witness import Witness
from nbtfdbg.experiments.what_if import WhatIf
from nbtfdbg.graph.graph import Graph
from nbtfdbg.graph.operation import Operation, Tensor
from nbtfdbg.runs.handles import held
from nbtfdbg.runs.run import Series, StoredRun
from nbtfdbg.runtime.profile import Profile
from nbtfdbg.views.queries.listing import Measured, measure, selectable
from nbtfdbg.views.queries.places import Place, first_place
from nbtfdbg.views.queries.timelines import Grid

Result = TypeVar("Result")


class Selection(NamedTuple):
    """A step, a tensor and one of its elements.

    `tensor` is a name; that of an op if it has no outputs. `iteration` is the pass through each
    enclosing loop. `series` numbers the sets of fetches in the order of their first runs.
    Below 0, it is the call of a map function that showed a finding: -1 for the first finding.
    After the findings come the risks, each with its witness in place of one step.
    """

    step: int = 0
    tensor: str | None = None
    index: tuple[int, ...] | None = None  # type: ignore[assignment]
    iteration: tuple[int, ...] | None = None
    series: int = 0


def selection_from_json(fields: dict[str, Any]) -> Selection:
    plain: dict[str, Any] = {k: tuple(v) if type(v) is list else v for k, v in fields.items()}
    return Selection(**plain)


@dataclass(eq=False)
class Subject:
    """A recording, or else a graph that never ran, or else one array."""

    recording: Analysis | None = None
    graph: Graph | None = None
    array: np.ndarray | None = None
    other: Analysis | None = None  # to compare with
    traced: Grid | None = None  # what Tensor Tracer gave for the longest series
    signatures: Mapping[str, Set[Operation]] = field(default_factory=dict)  # of a saved model
    _memos: dict[str, tuple[Hashable, Any]] = field(default_factory=dict)

    @property
    def all_series(self) -> list[Series]:
        """The traces of one `tf.function` share their runs, and count once."""
        found = self.recording.store.series.values() if self.recording else ()
        return list({id(series.runs): series for series in found}.values())

    @property
    def map_calls(self) -> dict[int, StoredRun]:
        """By the number of their series. They were made aside, and are not among the runs."""
        findings = enumerate(self.recording.findings if self.recording else ())
        return {~n: as_traced(each).run for n, each in findings if as_traced(each) is not each}

    @property
    def witnesses(self) -> dict[int, Witness]:
        """Those of the risks found so far, by the number of their series."""
        if self.recording is None:
            return {}
        report = self.recording.report()
        risks = enumerate(report.risks, len(report.findings))
        return {~number: risk.witness for number, risk in risks if risk.witness}

    def findings_in(self, selection: Selection) -> dict[int, Finding]:
        """Those of the selected run, by their number among all."""
        if self.recording is None:
            return {}
        run, findings = self.run_of(selection), enumerate(self.recording.findings)
        return {n: x for n, each in findings for x in (each, as_traced(each)) if x.run is run}

    def series_of(self, selection: Selection) -> Series:
        if selection.series < 0 and (call := self.map_calls.get(selection.series)):
            return call.series
        if selection.series < 0 and (witness := self.witnesses.get(selection.series)):
            return witness.run.series
        found = self.all_series
        if not 0 <= selection.series < len(found):
            raise LookupError(f"There is no series {selection.series}: {len(found)} were recorded.")
        return found[selection.series]

    def run_of(self, selection: Selection) -> StoredRun:
        runs = self.series_of(selection).runs
        if not 0 <= selection.step < len(runs):
            raise LookupError(f"There is no step {selection.step}: they are 0 to {len(runs) - 1}.")
        witness = self.witnesses.get(selection.series) if selection.series < 0 else None
        if witness and witness.run.step == selection.step:
            return witness.replayed
        return runs[selection.step]

    def graph_of(self, selection: Selection) -> Graph:
        return self.run_of(selection).graph if self.graph is None else self.graph

    def op_of(self, selection: Selection) -> Operation:
        if selection.tensor is None:
            raise LookupError("Choose a tensor first.")
        return self.graph_of(selection).get_operation_by_name(selection.tensor.partition(":")[0])

    def tensor_of(self, selection: Selection) -> Tensor | None:
        """None if what is selected is an op without outputs."""
        op = self.op_of(selection)
        name = selection.tensor or ""
        return op.graph.get_tensor_by_name(name) if ":" in name else None

    def at(self, run: StoredRun, **more: Any) -> Selection:
        numbers = [n for n, series in enumerate(self.all_series) if series.runs is run.series.runs]
        if isinstance(run, WhatIf):
            numbers = [n for n, each in self.witnesses.items() if each.has_given(run)] or numbers
        numbers = numbers or [n for n, call in self.map_calls.items() if call is run]
        if not numbers:
            raise ValueError(f"{run!r} is not of this widget's recording.")
        return Selection(run.step, series=numbers[0], **more)

    def selecting(self, place: Place) -> Selection:
        run, tensor, index, iteration = place
        return self.at(run, tensor=tensor, index=index, iteration=iteration)

    def measured(self, selection: Selection) -> dict[str, Measured]:
        """The statistics of each tensor in the selected run."""
        run = self.run_of(selection)
        return self.memo("measured", run, lambda: measure(run))

    def profile(self, selection: Selection) -> Profile:
        """The selected run's times, kept so that all panels give the same."""
        run = self.run_of(selection)
        return self.memo("profile", run, run.profile)

    def changed(
        self, selection: Selection, run: Run | StoredRun | None = None, **changes: Any
    ) -> Selection:
        if run is not None:
            changes = {"step": run.step, "series": self.at(held(run)).series, **changes}
        if "tensor" in changes:
            changes = {"index": None, "iteration": None, **changes}
        return selection._replace(**changes)

    def checked(self, selection: Selection) -> Selection:
        """The same place in plain names and numbers. Raises `LookupError` if there is none."""
        step, tensor, index, iteration, series = selection
        step, tensor = operator.index(step), getattr(tensor, "name", tensor)
        if not isinstance(tensor, str | None):
            raise TypeError(f"Expected a tensor or its name, but got {tensor!r:.80}.")
        if step < 0 and self.recording is not None:
            step += len(self.series_of(selection).runs)
        selection = Selection(step, tensor, _ints(index), _ints(iteration), operator.index(series))
        if self.recording is not None:
            self.run_of(selection)
        if tensor is not None and self.array is None and self.tensor_of(selection) is None:
            return selection._replace(tensor=selectable(self.op_of(selection)))
        return selection

    def memo(self, name: str, key: Hashable, compute: Callable[[], Result]) -> Result:
        """Keeps one result under each name, for as long as its `key` stays the same."""
        kept = self._memos.get(name)
        if kept is None or kept[0] != key:
            kept = self._memos[name] = key, compute()
        return kept[1]


def opened(given: Recording | Subject, place: dict[str, Any]) -> tuple[Subject, Selection]:
    """Where a widget begins: at the first finding, but for what `place` changes."""
    subject = given if isinstance(given, Subject) else Subject(held(given))
    if not isinstance(recording := subject.recording, Analysis):
        raise TypeError(f"Expected a Recording, but got {recording!r:.80}.")
    return subject, subject.changed(subject.selecting(first_place(recording)), **place)


def _ints(numbers: Any) -> tuple[int, ...] | None:
    if numbers is None:
        return None
    return tuple(map(operator.index, numbers if np.ndim(numbers) else [numbers]))
