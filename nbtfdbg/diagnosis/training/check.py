"""Applies every rule to each training loop of a recording, and orders what they find."""

from __future__ import annotations

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from nbtfdbg.diagnosis.findings import Finding
from nbtfdbg.diagnosis.training import rules  # noqa: F401 (registers them)
from nbtfdbg.diagnosis.training.evidence import Evidence, FailedReplayError
from nbtfdbg.diagnosis.training.registry import RULES, Diagnostic, Rank
from nbtfdbg.diagnosis.training.structure import Structure, has_gradients, needed_by
from nbtfdbg.diagnosis.wording import finding_at
from nbtfdbg.graph.fixes import Fix
from nbtfdbg.graph.wording import some_of
from nbtfdbg.runs.errors import NotKeptError
from nbtfdbg.runs.run import Series, StoredRun
from nbtfdbg.runtime.guard import guard

FEWEST_STEPS = 3
_MOST_SERIES = 4  # each costs four replays
_NOT_CHECKED = "A loop was not checked for silent faults"


class SilentCheck:
    """The verdict on some runs, all of them finite. `scope` says what was looked at, and
    `unchecked` what could not be. `failed_replays` are runs whose engine let an error pass."""

    def __init__(self, runs: Sequence[StoredRun], is_ignored: Callable[[Finding], bool]) -> None:
        self.unchecked: list[str] = []
        self.failed_replays: list[StoredRun] = []
        self._steps = self._losses = self._replays = 0
        self._found: list[tuple[Finding, bool]] = []
        loops = []
        with guard(_NOT_CHECKED, self.unchecked.append):
            loops = _loops(runs)
        for structure, steps in loops[:_MOST_SERIES]:
            of_graph = [other for each, other in loops if each is structure]
            with guard(_NOT_CHECKED, self.unchecked.append), np.errstate(all="ignore"):
                self._examine(structure, steps, _have_several_objectives(of_graph))
        if left := len(loops[_MOST_SERIES:]):
            self.unchecked.append(f"{left:,} shorter loops were not checked for silent faults.")
        self._found.sort(key=lambda found: RULES[found[0].kind].rank)
        kept = [(finding, is_sure) for finding, is_sure in self._found if not is_ignored(finding)]
        self.findings = _grouped(finding for finding, is_sure in kept if is_sure)
        self.ignored = [f for f, is_sure in self._found if is_sure and is_ignored(f)]
        told = {finding.kind for finding in self.findings}
        self.notes = _grouped(finding for finding, _ in kept if finding.kind not in told)

    @property
    def scope(self) -> str:
        if not self._steps and self.unchecked:
            return "Silent faults could not be checked."
        if not self._steps:
            return f"Silent faults were not checked: that takes {FEWEST_STEPS} training steps."
        losses = f"the loss of {self._steps:,} steps"
        if self._losses < self._steps:
            losses = f"{self._steps:,} steps: the loss of {self._losses:,}"
        return (
            f"{len(RULES)} rules for silent faults were applied to {losses} "
            f"and the values, gradients and updates of {self._replays} of them."
        )

    def _examine(self, structure: Structure, runs: Sequence[StoredRun], alternates: bool) -> None:
        try:
            evidence = Evidence(structure, runs, alternates)
        except NotKeptError as error:
            if isinstance(error, FailedReplayError):
                self.failed_replays.append(error.run)
            loop = ", ".join(runs[0].series.names)
            self.unchecked.append(f"The loop of {loop} was not checked for silent faults: {error}.")
            return
        self._steps += evidence.step_count
        self._losses += evidence.step_count - max(len(runs) - len(evidence.losses), 0)
        self._replays += len(evidence.samples)
        if doubt := next(filter(None, (each.trace.doubt for each in evidence.samples)), None):
            self.unchecked.append(
                f"A step that was checked for silent faults is in doubt: {doubt}."
            )
        is_explained = False
        for kind, rule in sorted(RULES.items(), key=lambda item: item[1].rank):
            if is_explained and rule.rank is Rank.LAST_RESORT:
                break
            with guard(f"The rule {kind} could not be applied", self.unchecked.append):
                diagnostics = evidence.diagnostics(kind)
                self._found += [(_finding(evidence, kind, d), d.is_sure) for d in diagnostics]
                is_explained |= evidence.shows(kind)


def _loops(runs: Sequence[StoredRun]) -> list[tuple[Structure, Sequence[StoredRun]]]:
    """The steps of each training loop, longest first."""
    programs: dict[object, list[StoredRun]] = defaultdict(list)
    for run in runs:
        if run.error is None:
            programs[run.series.program].append(run)
    loops = []
    for own in programs.values():
        # A function is traced again for a short last batch. Its usual trace stands for all.
        usual = Counter(run.series for run in own).most_common(1)[0][0]
        series: dict[Series, list[StoredRun]] = defaultdict(list)
        for run in own:
            series[run.series if usual.function is None else usual].append(run)
        repeated = [each for each in series if len(series[each]) >= FEWEST_STEPS]
        if not repeated:
            continue
        graph = next(run.graph for run in own if run.series is usual)
        differentiated = {op.forward for op in graph.get_operations()} - {None}
        if not differentiated:
            continue
        structure = Structure(graph, list(series))
        chosen = [each for each in repeated if has_gradients(needed_by(each))]
        if not has_gradients(structure.ran):  # perhaps the training op was forgotten
            idle = [each for each in repeated if not differentiated.isdisjoint(needed_by(each))]
            chosen = sorted(idle, key=lambda each: len(series[each]))[-1:]
        loops += [(structure, _last_attempt(structure, series[each])) for each in chosen]
    return sorted(loops, key=lambda loop: -len(loop[1]))


def _last_attempt(structure: Structure, runs: Sequence[StoredRun]) -> Sequence[StoredRun]:
    """The runs since the variables were last initialised, if there are enough of them."""
    repeated = (each for each in structure.series if len(each.runs) > 1 and not each.fetches)
    resets = (each for each in repeated if not needed_by(each).isdisjoint(structure.initializers))
    starts = (run.index for each in resets for run in each.runs if run.index < runs[-1].index)
    start = max(starts, default=-1)
    attempt = [run for run in runs if run.index > start]
    return attempt if len(attempt) >= FEWEST_STEPS else runs


def _have_several_objectives(loops: Sequence[Sequence[StoredRun]]) -> bool:
    """Loops that differ only in what else they fetch train the same objective."""
    gradients = {frozenset(op for op in needed_by(runs[0].series) if op.forward) for runs in loops}
    return len(gradients) > 1


def _finding(evidence: Evidence, kind: str, diagnostic: Diagnostic) -> Finding:
    details = (evidence.outcome,) if evidence.outcome else ()
    run = diagnostic.run or evidence.first.run
    fix = diagnostic.fix if isinstance(diagnostic.fix, Fix) else str(diagnostic.fix)
    return finding_at(diagnostic.op, kind, run, str(diagnostic.message), fix, details=details)


def _grouped(findings: Iterable[Finding]) -> list[Finding]:
    """The first of each kind, which names the others."""
    groups: dict[tuple[str, object], dict[str, Finding]] = defaultdict(dict)
    for finding in findings:
        groups[finding.kind, finding.run.series.program].setdefault(finding.op, finding)
    grouped = []
    for first, *others in (group.values() for group in groups.values()):
        places = [
            f.op if f.source in (None, first.source) else f"{f.op} ({f.source})" for f in others
        ]
        also = (f"The same goes for {some_of(places)}.",) if others else ()
        grouped.append(dataclasses.replace(first, details=(*also, *first.details)))
    return grouped
