"""Tries proposals on a step, and finds the least change with which each op spoils a result."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nbtfdbg.diagnosis.nonfinite.accounts import culprit_of
from nbtfdbg.diagnosis.nonfinite.origins import Path, Search, Start
from nbtfdbg.diagnosis.risks.proposals import Proposal
from nbtfdbg.diagnosis.risks.step import ReplayedStep
from nbtfdbg.diagnosis.risks.suspects import is_heeded
from nbtfdbg.diagnosis.risks.witness import Witness
from nbtfdbg.diagnosis.training.values import ancestors
from nbtfdbg.experiments.what_if import WhatIf
from nbtfdbg.graph.operation import Operation
from nbtfdbg.graph.wording import significant
from nbtfdbg.replay.causes import TracedElement, element_at, sources_of
from nbtfdbg.runs.trace import Event, Value

_WORK = 60_000  # in ops, for one search; see `ReplayedStep.work`
_SETUP = 300  # what any replay costs
_FEWEST_REPLAYS = 4  # that a search gets, however large the step
_PRECISION = 1.2  # the ratio to which the least amount is found


class Budget:
    """Counts work and not seconds, so that a slow machine finds the same risks."""

    def __init__(self) -> None:
        self._spent = self._replays = 0

    def spend(self, step: ReplayedStep, replays: int = 1) -> bool:
        """Takes what so many replays cost, if that is left."""
        cost = replays * (step.work + _SETUP)
        if self._spent + cost > _WORK and self._replays + replays > _FEWEST_REPLAYS:
            return False
        self._spent, self._replays = self._spent + cost, self._replays + replays
        return True


class Proof(NamedTuple):
    """`op` is the forward op, even if its gradient is what failed."""

    op: Operation
    proposal: Proposal
    amount: float

    @property
    def remoteness(self) -> float:
        least, _ = self.proposal.span or (1, 1)
        return self.proposal.remoteness + math.log10(self.amount / least)


@dataclass
class Prover:
    """`untried` are the ops with a proposal for which there was no budget, and no other proof."""

    step: ReplayedStep
    budget: Budget

    def __post_init__(self) -> None:
        self.untried: set[Operation] = set()
        self._tried: dict[Proposal, dict[float, set[Operation]]] = {}

    def prove(self, proposals: Sequence[Proposal]) -> list[Proof]:
        """Each is first tried in full, since most prove nothing. What is left of the budget goes
        to finding how little is enough."""
        proven: set[Operation] = set()
        proven_outright: set[Operation] = set()  # and not by an amount, which may be a remote one
        for proposal in proposals:
            if proposal.aimed_at and proposal.aimed_at <= (
                proven if proposal.span else proven_outright
            ):
                continue
            culprits = self._culprits(proposal, (proposal.span or (1, 1))[1])
            if culprits is None:
                self.untried |= proposal.aimed_at
            else:
                proven |= culprits
                proven_outright |= set() if proposal.span else culprits
        best: dict[Operation, Proof] = {}
        for proposal in self._tried:
            narrowed: set[Operation] = set()
            while found := set().union(*self._tried[proposal].values()) - narrowed:
                narrowed.add(op := min(found, key=lambda each: each.id))
                if op not in best or best[op].remoteness > proposal.remoteness:
                    proof = Proof(op, proposal, self._least_amount(proposal, op))
                    best[op] = min(best.get(op, proof), proof, key=lambda each: each.remoteness)
        self.untried -= set(best)
        return list(best.values())

    def _least_amount(self, proposal: Proposal, op: Operation) -> float:
        tried = self._tried[proposal]
        high = min(amount for amount, culprits in tried.items() if op in culprits)
        low = max([(proposal.span or (1, 1))[0], *(amount for amount in tried if amount < high)])
        while high > _PRECISION * low:
            # Rounded as it will be told, so that the witness is just what the words say.
            middle = significant(math.sqrt(low * high))
            if (culprits := self._culprits(proposal, middle)) is None:
                break
            low, high = (low, middle) if op in culprits else (middle, high)
        return high

    def _culprits(self, proposal: Proposal, amount: float) -> set[Operation] | None:
        """None if the budget is spent."""
        if not self.budget.spend(self.step):
            return None
        replay = Witness(self.step.run, proposal.by(amount)).replay()
        found = {op for op, _ in faults_in(replay, self.step, proposal)}
        self._tried.setdefault(proposal, {})[amount] = found
        return found


def faults_in(
    replay: WhatIf, step: ReplayedStep, proposal: Proposal
) -> Iterator[tuple[Operation, Path]]:
    """Each op that the change made spoil a fetch or variable, with a path from it."""
    if replay.error is not None:
        return
    trace, sinks = replay.trace(), replay.spoiled()
    # One fault may hide another, so the suspects that are bad on the way are followed back too.
    on_the_way = ancestors(sinks, _bad_sources)
    suspected = (v for v in on_the_way if v.event and v.event.op.original in proposal.aimed_at)
    firsts = {value.tensor.op.original: value for value in suspected}
    search = Search(trace, _start_of)
    for value in (*sinks[:1], *sinks[-1:], *firsts.values()):
        is_nan = np.isnan(value.array)
        is_bad = is_nan if is_nan.any() else np.isinf(value.array)
        path = search.path_to(element_at(value, is_bad.argmax()))
        if path.start in (Start.OP, Start.ON_PURPOSE):
            culprit = culprit_of(path.start, path.elements())
            if culprit and culprit.value.event and _counts(culprit.op, proposal):
                yield culprit.op.original, path


def _counts(op: Operation, proposal: Proposal) -> bool:
    """A proposal that aims at no op follows a trend, which may end anywhere."""
    if not proposal.aimed_at:
        return True
    return op.original in proposal.aimed_at if proposal.is_drastic else is_heeded(op)


def _bad_sources(event: Event) -> list[Value]:
    return [value for value in sources_of(event) if value.has_nonfinite]


def _start_of(element: TracedElement) -> Start:
    """The recorded step was sound, so each infinity that it began with is a mask."""
    event = element.value.event
    if event is not None and event.op.type != "Const":
        return Start.OP
    return Start.ON_PURPOSE if element.badness == "Inf" else Start.FEED
