"""Applies every rule to each training loop of a recording, and orders what they find."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from nbtfdbg.diagnosis.findings import Finding
from nbtfdbg.diagnosis.training import rules  # noqa: F401 (registers them)
from nbtfdbg.diagnosis.training.causes import AT_CHANCE, REAL_TRAINING, Suspicion, choose
from nbtfdbg.diagnosis.training.evidence import Evidence, FailedReplayError
from nbtfdbg.diagnosis.training.registry import RULES, Diagnostic, Rank
from nbtfdbg.diagnosis.training.structure import Structure, has_gradients, needed_by
from nbtfdbg.diagnosis.training.trials import not_tried, trials_of
from nbtfdbg.diagnosis.training.values import layer_of
from nbtfdbg.diagnosis.wording import finding_at
from nbtfdbg.experiments.trials.bench import TrialProgram
from nbtfdbg.graph.fixes import Fix
from nbtfdbg.graph.operation import Operation
from nbtfdbg.graph.source import SourceLine
from nbtfdbg.graph.wording import some_of
from nbtfdbg.runs.errors import NotKeptError
from nbtfdbg.runs.jobs import TRAINING
from nbtfdbg.runs.run import Series, StoredRun
from nbtfdbg.runtime.guard import guard

Loop = tuple[Structure, Sequence[StoredRun]]
FEWEST_STEPS = 3
_MOST_SERIES = 4  # each costs four replays
_NOT_CHECKED = "A loop was not checked for silent faults"


class _Case(NamedTuple):
    """What is left of a loop's evidence once the rules are done. It holds no trace."""

    suspicions: Sequence[Suspicion]
    program: TrialProgram | None
    runs: Sequence[StoredRun]
    steps: int
    is_at_chance: bool

    @property
    def is_open(self) -> bool:
        return self.program is not None and any(each.can_be_tried for each in self.suspicions)

    def gaps(self, obstacle: str) -> list[str]:
        """The caveat, if a trial that `obstacle` prevented might have made a finding."""
        is_doubted = self.is_at_chance or any(x.rank is Rank.UNEXPLAINED for x in self.suspicions)
        is_explained = any(each.diagnostic.is_sure for each in self.suspicions)
        if obstacle and is_doubted and not is_explained and self.steps >= REAL_TRAINING:
            doubt = f"After {self.steps:,} steps the model may be no better than a guess."
            return [f"{doubt} {not_tried(obstacle)}"]
        is_awaited = any(each.awaits_trial for each in self.suspicions)
        return [not_tried(obstacle)] if obstacle and is_awaited else []


class SilentCheck:
    """The verdict on some runs, all of them finite. `scope` says what was looked at, and
    `unchecked` what could not be. `failed_replays` are runs whose engine let an error pass.

    Only if someone `will_try` the remedies are the batches kept for that.
    """

    def __init__(
        self,
        runs: Sequence[StoredRun],
        is_ignored: Callable[[Finding], bool],
        will_try: bool = False,
    ) -> None:
        self.unchecked: list[str] = []
        self.remarks: list[str] = []
        self.failed_replays: list[StoredRun] = []
        self._is_ignored, self._will_try = is_ignored, will_try
        self._steps = self._losses = self._replays = self._rules = 0
        self.cases: list[_Case] = []
        self.ignored: list[Finding] = []
        loops = []
        with guard(_NOT_CHECKED, self.unchecked.append):
            loops = _loops(runs)
        for structure, steps in loops[:_MOST_SERIES]:
            later = [run for run in runs if run.index > steps[0].index]
            with guard(_NOT_CHECKED, self.unchecked.append), np.errstate(all="ignore"):
                self._examine(structure, steps, loops, later)
        if left := len(loops[_MOST_SERIES:]):
            self.unchecked.append(f"{left:,} shorter loops were not checked for silent faults.")
        self.conclude()

    def conclude(self) -> None:
        suspicions = [each for case in self.cases for each in case.suspicions]
        suspicions = [each for each in suspicions if not each.diagnostic.is_guess]
        suspicions.sort(key=lambda x: (not (x.finding.trial and x.diagnostic.is_sure), x.rank))
        self.findings = _grouped(each.finding for each in suspicions if each.diagnostic.is_sure)
        told = {finding.kind for finding in self.findings}
        self.notes = _grouped(each.finding for each in suspicions if each.finding.kind not in told)

    @property
    def awaits_trials(self) -> bool:
        return any(case.is_open for case in self.cases)

    def tried(self, effort: float) -> SilentCheck:
        """The verdict once remedies have been tried, with `effort` times the usual work."""
        tried = copy.copy(self)
        tried.cases, tried.remarks, tried.unchecked = [], [], [*self.unchecked]
        for case in self.cases:
            if case.program and case.is_open:
                with (
                    guard("Fixes could not be tried", tried.unchecked.append),
                    trials_of(case.program, case.runs, case.steps, effort) as trials,
                ):
                    case = case._replace(suspicions=choose(case.suspicions, trials, case.steps))
                    if gaps := case.gaps(trials.obstacle):
                        tried.unchecked += gaps
                    elif trials.obstacle:
                        tried.remarks.append(not_tried(trials.obstacle))
                    unsure = (x.diagnostic for x in case.suspicions if not x.diagnostic.is_sure)
                    tried.unchecked += [each.blind_spot for each in unsure if each.blind_spot]
            tried.cases.append(case._replace(program=None))
        tried.conclude()
        return tried

    @property
    def scope(self) -> str:
        if not self._steps and self.unchecked:
            return "Silent faults could not be checked."
        if not self._steps:
            return (
                f"Silent faults were not checked: that takes {FEWEST_STEPS} training steps with "
                "automatic gradients."
            )
        losses = f"the loss of {self._steps:,} steps"
        if self._losses < self._steps:
            losses = f"{self._steps:,} steps: the loss of {self._losses:,}"
        return (
            f"{self._rules} rules for silent faults were applied to {losses} "
            f"and the values, gradients and updates of {self._replays} of them."
        )

    def _examine(
        self,
        structure: Structure,
        runs: Sequence[StoredRun],
        loops: Sequence[Loop],
        later: Sequence[StoredRun],
    ) -> None:
        try:
            evidence = Evidence(structure, runs, _alternates(runs, loops), later)
        except NotKeptError as error:
            if isinstance(error, FailedReplayError):
                self.failed_replays.append(error.run)
            loop = ", ".join(runs[0].series.names)
            self.unchecked.append(f"The loop of {loop} was not checked for silent faults: {error}.")
            return
        self._steps += evidence.step_count
        self._losses += evidence.step_count - max(len(runs) - len(evidence.losses), 0)
        applied = sum(evidence.is_long or not each.needs_trend for each in RULES.values())
        self._rules = max(self._rules, applied)
        self._replays += len(evidence.samples)
        if doubt := next(filter(None, (each.trace.doubt for each in evidence.samples)), None):
            self.unchecked.append(
                f"A step that was checked for silent faults is in doubt: {doubt}."
            )
        with contextlib.closing(evidence):
            suspicions = list(self._suspicions(evidence))
        if _is_continued(evidence, loops):  # so how far it got is no fault
            suspicions = [each for each in suspicions if each.diagnostic.is_sure]
        is_open = any(each.can_be_tried for each in suspicions)
        program = evidence.program if is_open and self._will_try else None
        is_at_chance = (evidence.error or 0) >= AT_CHANCE and not evidence.is_adversarial
        case = _Case(suspicions, program, runs, evidence.step_count, is_at_chance)
        if is_open and self._will_try:
            self.unchecked += case.gaps(evidence.obstacle)
        elif is_open and is_at_chance and case.steps >= REAL_TRAINING:
            self.unchecked += case.gaps("trials are turned off")
        self.cases.append(case)

    def _suspicions(self, evidence: Evidence) -> Iterator[Suspicion]:
        is_explained = False
        for kind, rule in sorted(RULES.items(), key=lambda item: item[1].rank):
            found: list[Suspicion] = []
            failure = f"The rule {kind} could not be applied"
            with guard(failure, self.unchecked.append):
                try:
                    diagnostics = evidence.diagnostics(kind)
                except NotKeptError as error:
                    diagnostics = []
                    self.unchecked.append(f"{failure}: {str(error).rstrip('.')}.")
                found = [Suspicion(_finding(evidence, kind, each), each) for each in diagnostics]
            for finding, diagnostic in found:
                if is_explained and rule.rank >= Rank.LAST_RESORT:  # until a trial says otherwise
                    diagnostic = diagnostic._replace(is_sure=False, is_guess=True)
                if not self._is_ignored(finding):
                    yield Suspicion(finding, diagnostic)
                elif diagnostic.is_sure:
                    self.ignored.append(finding)
            is_explained |= any(each.diagnostic.is_sure for each in found)


def _loops(runs: Sequence[StoredRun]) -> list[Loop]:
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
        is_fit = own[0].phase == TRAINING  # which has no gradient if every layer is frozen
        if not (differentiated or is_fit):
            continue
        structure = Structure(graph, list(series))
        chosen = [each for each in repeated if is_fit or has_gradients(needed_by(each))]
        if not (is_fit or has_gradients(structure.ran)):  # perhaps the training op was forgotten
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


def _alternates(runs: Sequence[StoredRun], loops: Sequence[Loop]) -> bool:
    """Whether another objective is trained meanwhile. Loops that differ only in what else they
    fetch train the same one."""

    def gradients(each: Sequence[StoredRun]) -> set[Operation]:
        return {op for op in needed_by(each[0].series) if op.forward}

    others = [each for _, each in loops if each is not runs]
    if runs[0].series.function is not None:
        return any(x[0].index < runs[-1].index and runs[0].index < x[-1].index for x in others)
    same_graph = (each for each in others if each[0].graph is runs[0].graph)
    return any(gradients(each) != gradients(runs) for each in same_graph)


def _is_continued(evidence: Evidence, loops: Sequence[Loop]) -> bool:
    """Whether a later loop goes on with the same model, as fine-tuning does."""
    weights = set(map(evidence.last.run.identity, evidence.last.updates))
    later = (runs[-1] for _, runs in loops if runs[0].index > evidence.runs[-1].index)
    return any(not weights.isdisjoint(run.variables_used()) for run in later)


def _finding(evidence: Evidence, kind: str, diagnostic: Diagnostic) -> Finding:
    details = (evidence.outcome,) if evidence.outcome else ()
    run = diagnostic.run or evidence.first.run
    fix = diagnostic.fix if isinstance(diagnostic.fix, Fix) else str(diagnostic.fix)
    message, trial = str(diagnostic.message), diagnostic.trial
    lines = diagnostic.stack or _lines_for(diagnostic.op)
    finding = finding_at(diagnostic.op, kind, run, message, fix, details=details, trial=trial)
    if not lines:
        return finding
    return dataclasses.replace(finding, source=lines[0], callers=lines[1:], details=details)


def _lines_for(op: Operation) -> tuple[SourceLine, ...]:
    """A variable of TensorFlow 2 is blamed where it or its layer was made."""
    layer, model = layer_of(op), op.graph.model
    if layer and not op.inputs:
        return layer.stack
    return model.variable_stacks.get(op, ()) if model else ()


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
