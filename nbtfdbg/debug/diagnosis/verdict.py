"""Decides which faults to report, as runs come in."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from nbtfdbg.debug.diagnosis import coarse, errors, harmless, nonfinite
from nbtfdbg.debug.diagnosis.causes import Spot, spot_at
from nbtfdbg.debug.diagnosis.ignoring import Ignored
from nbtfdbg.debug.diagnosis.origins import Path, Search, Start
from nbtfdbg.debug.diagnosis.screening import Screen, Sink, Suspect, is_failure
from nbtfdbg.debug.diagnosis.silent.check import SilentCheck
from nbtfdbg.debug.diagnosis.silent.registry import RULES
from nbtfdbg.debug.diagnosis.wording import some_of
from nbtfdbg.debug.experiments.confirming import confirmed
from nbtfdbg.debug.findings import LOUD_KINDS, Finding
from nbtfdbg.debug.run import NotKeptError, Run
from nbtfdbg.debug.trace import Trace
from nbtfdbg.graph.operation import Operation

_MOST_CONFIRMED = 3  # each costs a few replays

_NEARLY_INFINITE = 1e30


class Verdict:
    """Findings in the order of their runs, since a later fault often comes of an earlier one.

    Silent faults come after those. Looking for them takes several replays, so `update` leaves it
    for later while `is_hurried`, and `is_preliminary` then says that it is still to do.
    """

    def __init__(self, runs: Sequence[Run], ignored: Ignored) -> None:
        self.silent = SilentCheck((), ignored.covers)
        self.is_hurried = self.is_preliminary = False
        self._silent_basis: Any = None
        self._ignored = ignored
        self._loud: list[Finding] = []
        self._caveats: list[str] = []
        self._runs = runs
        self._screen = Screen()
        self._screened = self._examined = 0
        self._blamed: set[Operation] = set()
        self._reported: set[Any] = set()
        self._on_purpose: dict[Operation, Finding] = {}
        self._variables: dict[Any, Start] = {}  # what each bad one counts as from now on

    @property
    def findings(self) -> list[Finding]:
        # An overflow that shows its growth has already told that the rate is too high.
        diverged = {f.run.graph for f in self._loud if f.growth and f.growth.over == "step"}
        silent = (
            finding
            for finding in self.silent.findings
            if finding.kind != "learning_rate_too_high" or finding.run.graph not in diverged
        )
        return [*self._heeded(self._loud), *silent]

    @property
    def caveats(self) -> list[str]:
        skipped = self._screen.unexamined
        repeats = (
            f"The same things went wrong again in {skipped:,} more runs, which were not examined."
        )
        misspelt = self._ignored.caveats({*LOUD_KINDS, *RULES}, {run.graph for run in self._runs})
        ignored = [*filter(self._ignored.covers, self._loud), *self.silent.ignored]
        names = some_of(list(dict.fromkeys(f"{each.kind} at {each.op}" for each in ignored)))
        told = [repeats] * bool(skipped) + [f"Findings were ignored: {names}."] * bool(ignored)
        return self._caveats + told + self.silent.caveats + misspelt

    @property
    def scope(self) -> str:
        """How far silent faults were looked for."""
        return "Silent faults are not checked yet." if self.is_preliminary else self.silent.scope

    def notes(self) -> list[Finding]:
        masked = harmless.masked_notes(self._screen.oddities)
        notes = dict(masked) | self._on_purpose
        unblamed = [note for op, note in notes.items() if op.original not in self._blamed]
        return [*self.silent.notes, *self._heeded(unblamed)]

    def _heeded(self, findings: list[Finding]) -> list[Finding]:
        return [finding for finding in findings if not self._ignored.covers(finding)]

    def screen(self) -> None:
        """Pins the runs that `update` will want to replay."""
        for run in self._runs[self._screened :]:
            if not run._is_settled:
                break
            self._screen.look(run)
            self._screened += 1

    def loud_findings(self) -> list[Finding]:
        """The NaNs, Infs and errors so far. Unlike `update`, it is cheap enough for every step."""
        self.screen()
        for suspect in self._screen.suspects[self._examined :]:
            self._examine(suspect)
            self._examined += 1
        return self._heeded(self._loud)

    def update(self) -> None:
        self.loud_findings()
        self._check_silent()

    def _check_silent(self) -> None:
        """Judges each graph by its runs before any NaN or Inf, and anew when there are more."""
        spoiled = (finding.run for finding in reversed(self._loud) if finding.kind != "error")
        ends = {run.graph: run.index for run in spoiled}
        runs = [run for run in self._runs if run.index < ends.get(run.graph, self._screened)]
        runs = [run for run in runs if run._has_every_tensor]
        basis = len(runs), dict(RULES)
        self.is_preliminary = self.is_hurried and basis != self._silent_basis
        if not self.is_hurried and basis != self._silent_basis:
            self.silent, self._silent_basis = SilentCheck(runs, self._ignored.covers), basis

    def _examine(self, suspect: Suspect) -> None:
        run = suspect.run
        try:
            trace = run._trace()
        except NotKeptError as error:
            self._caveats.append(f"Run {run.index} could not be examined. {error}")
            trace = Trace()
        if trace.doubt:
            self._caveats.append(f"The account of run {run.index} may be wrong: {trace.doubt}.")
        search = Search(trace, functools.partial(self._start_of, run))
        if is_failure(run.error):
            spot = errors.offending_spot(run, trace)
            path = search.path_to(spot) if spot and spot.badness else None
            cause = nonfinite.describe(run, trace, path, is_refused=True) if path else None
            finding = errors.describe(run, trace, spot, cause)
            self._report((type(run.error), run.graph, finding.op), finding, trace)
            if path and cause and path.start is not Start.KNOWN_FAULT:
                self._report(_kinship(cause), cause, trace)
        spoiled: dict[Operation, Start] = {}
        for sink in suspect.sinks:
            spot = _first_bad_spot(trace, sink)
            if spot is None:
                self._report_untraced(run, trace, sink)
                continue
            is_harmless = self._judge(run, trace, search.path_to(spot))
            if isinstance(sink.holder, Operation) and spoiled.get(sink.holder) is None:
                spoiled[sink.holder] = Start.ON_PURPOSE if is_harmless else Start.KNOWN_FAULT
        self._variables.update((run._identity(op), start) for op, start in spoiled.items())

    def _judge(self, run: Run, trace: Trace, path: Path) -> bool:
        """Reports a path if it is news, and tells whether it is harmless."""
        if path.start is Start.KNOWN_FAULT:
            return False
        spots = path.spots()
        culprit = nonfinite.culprit_of(path.start, spots)
        if culprit is None:
            source = spots[0].value.tensor.op
            self._on_purpose.setdefault(source, harmless.on_purpose_note(run, spots))
            return True
        op = nonfinite.op_of(culprit).original  # an op shares its fault with its gradient
        if op not in self._blamed and (finding := nonfinite.describe(run, trace, path)):
            self._blamed.add(op)
            if not self._is_aftermath(finding):
                self._report(_kinship(finding), finding, trace)
        return False

    def _is_aftermath(self, finding: Finding) -> bool:
        """Max pooling turns NaN into the lowest float, which overflows again further on."""
        is_huge = any(_NEARLY_INFINITE < abs(each.value) < np.inf for each in finding.inputs)
        return is_huge and any(other.run.graph is finding.run.graph for other in self._loud)

    def _report(self, key: Any, finding: Finding, trace: Trace | None = None) -> None:
        """With the `trace` that it was found in, a finding is put to the test."""
        if key not in self._reported:
            self._reported.add(key)
            if trace is not None and len(self._loud) < _MOST_CONFIRMED:
                finding = confirmed(finding, trace)
            self._loud.append(finding)

    def _report_untraced(self, run: Run, trace: Trace, sink: Sink) -> None:
        if trace.is_partial:
            if finding := coarse.describe(run, sink, coarse.FOR_DUMPS):
                self._report(_kinship(finding), finding)
        elif not self._loud:
            is_cut = not run._has_values and not run._is_thinned
            finding = coarse.describe(run, sink, coarse.FOR_LONG_LOOPS) if is_cut else None
            self._report(run, finding or nonfinite.untraced(run, trace, sink))

    def _start_of(self, run: Run, spot: Spot) -> Start:
        value, is_infinite = spot.value, spot.badness == "Inf"
        if value.event is not None:
            is_written = is_infinite and value.event.op.type == "Const"
            return Start.ON_PURPOSE if is_written else Start.OP
        if value.variable is None:
            is_mask = is_infinite and harmless.was_harmlessly_fed(value.tensor, run, self._screen)
            return Start.ON_PURPOSE if is_mask else Start.FEED
        if known := self._variables.get(run._identity(value.variable)):
            return known
        is_initial = is_infinite and harmless.starts_infinite(value.variable)
        return Start.ON_PURPOSE if is_initial else Start.VARIABLE


def _kinship(finding: Finding) -> Any:
    """What is equal in findings that one change would cure. Only the first of them is reported."""
    run = finding.run
    if finding.kind == "nonfinite_at_start":
        return finding.kind
    if finding.growth and finding.growth.over == "step":
        return run._series  # once training diverges, one op after another overflows
    op = run.graph.get_operation_by_name(finding.op).original
    is_data = finding.op_type == "Placeholder"
    return op if is_data else (run.graph, op.type, op.stack, finding.fix)


def _first_bad_spot(trace: Trace, sink: Sink) -> Spot | None:
    if isinstance(sink.holder, Operation):
        value = trace.variables.get(sink.holder)
    else:
        value = next(reversed(trace.values.get(sink.holder, {}).values()), None)
    if value is None or not value.has_nonfinite:
        return None
    is_bad = np.isnan(value.array) if sink.is_nan else np.isinf(value.array)
    return spot_at(value, is_bad.argmax()) if is_bad.any() else None
