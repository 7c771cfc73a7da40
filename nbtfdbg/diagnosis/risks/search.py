"""Finds a recording's risks, in the last sound step of each of its loops.

Ranges are carried through the step to see which ops are suspects. Plausible changes to its data and
weights are proposed for those, and tried in replays. No witness, no risk.
"""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence

import numpy as np

from nbtfdbg.diagnosis.findings import LOUD_KINDS, RISK, Finding
from nbtfdbg.diagnosis.ignoring import Ignored
from nbtfdbg.diagnosis.nonfinite.circumstances import cure_for_divergence
from nbtfdbg.diagnosis.risks import batches, trends
from nbtfdbg.diagnosis.risks.accounts import Risk, risk_of, with_margins
from nbtfdbg.diagnosis.risks.proposals import Proposal, proposals_for, scaling
from nbtfdbg.diagnosis.risks.proving import Budget, Proof, Prover
from nbtfdbg.diagnosis.risks.ranges import Ranges, largest_of
from nbtfdbg.diagnosis.risks.step import ReplayedStep, peak
from nbtfdbg.diagnosis.risks.suspects import NEAR, Danger, RiskyOp, may_have_suspects, suspects_in
from nbtfdbg.diagnosis.training.structure import has_gradients, needed_by
from nbtfdbg.graph.fixes import Fix
from nbtfdbg.graph.operation import Operation
from nbtfdbg.graph.wording import some_of
from nbtfdbg.runs.errors import NotKeptError
from nbtfdbg.runs.run import StoredRun
from nbtfdbg.runs.store import RunStore
from nbtfdbg.runtime.guard import guard

_MOST_LOOPS, _MOST_RISKS = 6, 10
_MOST_ARCHIVED = 200  # steps, among which to look for one with values
_LAST_STEPS = 8


class RiskSearch:
    """`risks` come likeliest first. `remarks` say what could not be searched."""

    def __init__(self, store: RunStore, faults: Sequence[Finding], ignored: Ignored) -> None:
        self.remarks: list[str] = []
        self._budget = Budget()
        self._untried: list[Operation] = []
        self._found: list[Risk] = []
        loud = [each for each in faults if each.kind in LOUD_KINDS]
        # An op that has failed is no longer a risk.
        self._blamed = {each.source or each.forward_op or each.op for each in loud}
        self._reported: set[Hashable] = set()
        most = 0 if ignored.has_kind(RISK) else _MOST_LOOPS
        for run in itertools.islice(_last_sound_steps(store, loud, ignored), most):
            failure = f"Run {run.index} was not searched for risks"
            with guard(failure, self.remarks.append), np.errstate(all="ignore"):
                try:
                    self._search(run)
                except NotKeptError as error:
                    self.remarks.append(f"{failure}. {error}")
        found = (risk.finding for risk in sorted(self._found, key=lambda risk: risk.remoteness))
        self.risks = tuple(itertools.filterfalse(ignored.covers, found))
        if names := [op.name for op in self._untried if self._is_open(op)]:
            self.remarks.append(
                f"The search for risks reached its limit of work before it had cleared "
                f"{some_of(list(dict.fromkeys(names)))}."
            )

    def _search(self, run: StoredRun) -> None:
        runaways, graph = trends.runaways(run), run.graph  # which gives the series all its ops
        ops = needed_by(run.series) if graph is run.series.graph else graph.get_operations()
        is_idle = not (run.series.fetches or has_gradients(ops))  # as an initializer is
        if not runaways and (is_idle or not may_have_suspects(ops)):
            return
        trace = run.trace()
        if trace.is_partial or not trace.events:
            return
        if trace.doubt or trace.stopped_by or trace.error:
            why = trace.doubt or "its replay stopped early"
            self.remarks.append(f"Run {run.index} was not searched for risks: {why}.")
            return
        step = ReplayedStep(run)
        if runaways and self._follow(step, runaways):
            return  # no other margin means anything while training diverges
        ranges = Ranges(step)
        suspects = [each for each in suspects_in(step, ranges) if self._is_open(each.op)]
        self._keep(step, self._prove(step, proposals_for(step, ranges, suspects)))
        self._try_at_start(step, [each for each in suspects if self._is_open(each.op)])

    def _follow(self, step: ReplayedStep, runaways: Sequence[trends.Runaway]) -> bool:
        """Lets what is running away go on, until something overflows."""
        names = {each.growth.tensor for each in runaways if each.is_variable}
        growing = [value for value in step.state if value.name in names]
        if fetched := [each for each in runaways if not each.is_variable]:
            growing = growing or [v for v in step.state if peak(step.after(v)) > peak(v)]
        if not (growing := [value for value in growing if peak(value)]):
            return False
        names = {value.name for value in growing}
        runaway = next(iter(fetched or (each for each in runaways if each.growth.tensor in names)))
        if trained := [value for value in growing if value in step.weights]:
            update = step.after(max(trained, key=peak)).event
            feeds = [value for value in step.data if value.is_floating]
            what, fix = "the weights go", cure_for_divergence(step.run, step.trace, update, feeds)
        else:
            what, fix = f"`{growing[0].tensor.op.name}` goes", Fix("bound_feedback")
        most = (1 - 1e-6) * min(largest_of(value.array.dtype) / peak(value) for value in growing)
        proposal = scaling(growing, most, f"if {what} on growing, by a factor of {{amount}}", 0)
        proofs = self._prove(step, [dataclasses.replace(proposal, fix=fix)])
        # A sum overflows just before its terms do, but it is they that ran away.
        close = (proof for proof in proofs if proof.amount <= NEAR * min(p.amount for p in proofs))
        first = sorted(close, key=lambda proof: proof.op.id)[:1]
        self._keep(step, first, runaway)
        return bool(first)

    def _try_at_start(self, last: ReplayedStep, suspects: Sequence[RiskyOp]) -> None:
        """Biases begin at 0, and only then does a blank example stay blank through the layers."""
        learned = (
            each for each in suspects if not last.learned.isdisjoint(last.inputs_of(each.op))
        )
        poles = {each.op.name for each in learned if each.danger is Danger.POLE}
        first = last.run.series.runs[0]
        if not poles or first is last.run or not first.has_values or first.error:
            return
        with contextlib.suppress(NotKeptError):
            if self._budget.spend(last) and not first.trace().doubt:
                step = ReplayedStep(first)
                aimed_at = {op.original for op in step.events_of if op.original.name in poles}
                proposals = [
                    Proposal(
                        each.alterations,
                        f"{each.condition} while the biases are still 0",
                        each.remoteness,
                        aimed_at=aimed_at,
                    )
                    for each in batches.blank_examples(step)
                    if aimed_at and not all(map(peak, step.weights))
                ]
                self._keep(step, self._prove(step, proposals))

    def _prove(self, step: ReplayedStep, proposals: Sequence[Proposal]) -> list[Proof]:
        prover = Prover(step, self._budget)
        proofs = prover.prove(proposals)
        self._untried += sorted(prover.untried, key=lambda op: op.id)
        return sorted(proofs, key=lambda proof: proof.remoteness)

    def _keep(
        self, step: ReplayedStep, proofs: Sequence[Proof], runaway: trends.Runaway | None = None
    ) -> None:
        risks: list[Risk] = []
        for proof in proofs:
            if len(self._found) + len(risks) >= _MOST_RISKS or not self._is_open(proof.op):
                continue
            if risk := risk_of(step, proof, self._budget, runaway):
                self._reported.add(_place_of(proof.op))
                risks.append(risk)
        self._found += with_margins(step, risks, self._budget)

    def _is_open(self, op: Operation) -> bool:
        return (op.source or op.name) not in self._blamed and _place_of(op) not in self._reported


def _place_of(op: Operation) -> Hashable:
    """What is equal for the ops that one change to the source would guard."""
    return (op.source, op.type) if op.source else op.name


def _last_sound_steps(
    store: RunStore, faults: Sequence[Finding], ignored: Ignored
) -> Iterator[StoredRun]:
    """Of each loop, the longest first. A program that has diverged has none."""
    heeded, faulty = [x for x in faults if not ignored.covers(x)], {x.run for x in faults}
    ends = {each.run.series.program: each.run.index for each in reversed(heeded)}
    ends |= {each.run.series.program: 0 for each in heeded if each.growth}
    loops = {series.runs: None for series in store.series.values()}
    for runs in sorted(loops, key=len, reverse=True):
        sound = (
            run
            for run in reversed(runs.overview(_MOST_ARCHIVED))
            if run.has_values and run.has_every_tensor and not (run.error or run.is_aftermath)
            if run.index < ends.get(run.series.program, len(store.runs)) and run not in faulty
        )
        last = list(itertools.islice(sound, _LAST_STEPS))
        # Steps of two kinds may take turns. One that comes once is a short last batch, or the like.
        for rank, (series, count) in enumerate(Counter(run.series for run in last).most_common()):
            if count > 1 or not rank:
                yield next(run for run in last if run.series is series)
