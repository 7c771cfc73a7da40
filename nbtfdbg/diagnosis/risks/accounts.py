"""Puts a proof into words: what it takes, how near that is, and what to change."""

from __future__ import annotations

import contextlib
import dataclasses
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from nbtfdbg.diagnosis.findings import RISK, Finding
from nbtfdbg.diagnosis.nonfinite import accounts, guarding
from nbtfdbg.diagnosis.nonfinite.changes import magnitude
from nbtfdbg.diagnosis.risks import trends
from nbtfdbg.diagnosis.risks.proving import Budget, Proof, faults_in
from nbtfdbg.diagnosis.risks.step import ReplayedStep, is_numeric, peak
from nbtfdbg.diagnosis.risks.trends import Runaway
from nbtfdbg.diagnosis.risks.witness import Witness
from nbtfdbg.diagnosis.training.values import ancestors
from nbtfdbg.diagnosis.wording import advice_for
from nbtfdbg.experiments.what_if import WhatIf
from nbtfdbg.graph.faults import format_number
from nbtfdbg.graph.operation import Tensor
from nbtfdbg.graph.sampling import evenly
from nbtfdbg.graph.wording import significant, some_of
from nbtfdbg.kernels.statistics import MAX, MEAN, MIN, statistics_row
from nbtfdbg.replay.rerun import Rerun
from nbtfdbg.runs.errors import NotKeptError
from nbtfdbg.runs.run import StoredRun
from nbtfdbg.runs.trace import Value

_REPLAYED_POINTS = 6  # of a trend, where the steps have no statistics of the tensor
_EDIT_REPLAYS = 3  # as a rule
_EDGES = (0.0, 1.0, -1.0)  # of the domains of ops


class Watched(NamedTuple):
    """The tensor that tells how near a risk is: its `measure` has to reach `limit`."""

    tensor: Tensor
    measure: Callable[[np.ndarray], float]  # of a row of statistics
    limit: float
    sentence: str  # in which "{now}" stands for the measure


class Risk(NamedTuple):
    finding: Finding
    remoteness: float
    watched: Watched | None


def risk_of(
    step: ReplayedStep, proof: Proof, budget: Budget, runaway: Runaway | None = None
) -> Risk | None:
    """None if the fault does not come again, as on a GPU it may not."""
    op, proposal, amount = proof
    witness = Witness(step.run, proposal.by(amount))
    replay = witness.replay()
    path = next((path for each, path in faults_in(replay, step, proposal) if each is op), None)
    fault = path and accounts.describe(replay, replay.trace(), path, is_imagined=True)
    if not fault:
        return None
    # An epsilon that keeps a draw off one end of its range takes it past the other.
    is_drawn = any(draw.name == proposal.alterations[0].tensor for draw in step.draws)
    if not (proposal.fix or is_drawn) and budget.spend(step, _EDIT_REPLAYS):
        fault = _with_edit(fault, replay, step)
    condition, watched = proposal.condition.replace("{amount}", _number(amount)), None
    if proposal.of_weights and proposal.is_shift:
        watched = _drifting(step, proof)
    elif proposal.of_weights and not runaway and (driver := _driver(step, proof)):
        condition, watched = _growing(step, proof, replay, driver)
    elif not proposal.span:
        watched = _approaching(step, fault)
    subject = f"The gradient of {op.name}" if fault.forward_op else op.name
    made = format_number(fault.elements[0].value)
    spoiled = some_of([value.name for value in replay.spoiled()], 3)
    shown = f"A replay of step {step.run.step} with that change spoils {spoiled}. {fault.message}"
    finding = dataclasses.replace(
        fault,
        kind=RISK,
        run=step.run,
        message=f"{subject} would make {made} {condition}.",
        fix=advice_for(step.run, proposal.fix) if proposal.fix else fault.fix,
        details=(*_on_runaway(runaway), shown, *fault.details),
        growth=runaway and runaway.growth,
        rows=(),
        witness=dataclasses.replace(witness, condition=condition),
    )
    return Risk(finding, 0 if runaway else proof.remoteness, watched)


def _with_edit(fault: Finding, replay: WhatIf, step: ReplayedStep) -> Finding:
    spoiled = {value.name for value in replay.spoiled()}
    changed, sound = Rerun.of(replay, replay.trace()), Rerun.of(step.run, step.trace)
    for cure, outcome in guarding.tried(fault, changed, sound):
        if spoiled.isdisjoint(outcome.nonfinite):
            return guarding.told(fault, cure, "NaN or Inf in the witness")
    return fault


def with_margins(step: ReplayedStep, risks: list[Risk], budget: Budget) -> list[Risk]:
    """Says how far each has to go, and if it is closing in, when it arrives. Those come earlier."""
    tensors = list(dict.fromkeys(risk.watched.tensor for risk in risks if risk.watched))
    rows = _recorded(step, tensors, budget)
    told = []
    for finding, remoteness, watched in risks:
        if watched and (own := rows[watched.tensor]):
            by_step = {at: float(watched.measure(row)) for at, row in sorted(own.items())}
            sentence = watched.sentence.replace("{now}", _number(by_step[max(by_step)], 3))
            if (steps := trends.steps_until(by_step, watched.limit)) is not None:
                sentence += f" At the rate since step {min(by_step)}, that takes {_steps(steps)}."
                remoteness = min(remoteness, 0.5 + math.log10(1 + steps) / 4)
            finding = dataclasses.replace(finding, details=(sentence, *finding.details))
        told.append(Risk(finding, remoteness, watched))
    return told


def _recorded(
    step: ReplayedStep, tensors: list[Tensor], budget: Budget
) -> dict[Tensor, dict[int, np.ndarray]]:
    """Statistics by step. Real TensorFlow's steps have few, so some of those are replayed."""
    runs = trends.later_half(step.run)
    rows = {t: {run.step: row for run in runs for _, row in run.rows_of(t)} for t in tensors}
    if lacking := [tensor for tensor in tensors if step.run.step not in rows[tensor]]:
        for run in evenly([run for run in runs if run.has_values], _REPLAYED_POINTS):
            if run is step.run or budget.spend(step):
                for tensor, value in _values_in(step, run, lacking):
                    rows[tensor][run.step] = statistics_row(value.array)
    return rows


def _values_in(
    step: ReplayedStep, run: StoredRun, tensors: list[Tensor]
) -> Iterator[tuple[Tensor, Value]]:
    with contextlib.suppress(NotKeptError):
        trace = step.trace if run is step.run else run.trace()
        for tensor in tensors:
            passes = trace.values.get(run.graph.namesake(tensor), {})
            yield from ((tensor, value) for value in [*passes.values()][-1:] if is_numeric(value))


def _driver(step: ReplayedStep, proof: Proof) -> Value | None:
    """The output of the last layer before the op, with its bias."""
    behind = ancestors(step.inputs_of(proof.op))
    layers = (v for v in behind if v.event and v in step.from_data and step.weights_in(v.event))
    return next(layers, None)


def _growing(
    step: ReplayedStep, proof: Proof, replay: WhatIf, driver: Value
) -> tuple[str, Watched]:
    assert driver.event is not None
    then = peak([*replay.trace().values[driver.tensor].values()][-1])
    users = (user.type for user in driver.tensor.consumers())
    noun = "logits" if any("Softmax" in user or user == "Sigmoid" for user in users) else "values"
    layer = driver.event.op.layer
    name = f"the {noun} of layer `{layer}`" if layer else f"the {noun} in {driver.name}"
    times = _number(then / peak(driver) if peak(driver) else proof.amount)
    sentence = f"Now {name} reach {{now}}, and in the replay they reach {_number(then, 3)}."
    watched = Watched(driver.tensor, magnitude, then, sentence)
    sign = ", with the other sign" if proof.proposal.alterations[0].scale < 0 else ""
    return f"once {name} are {times} times as large as now{sign}", watched


def _drifting(step: ReplayedStep, proof: Proof) -> Watched:
    alteration = proof.proposal.by(proof.amount)[0]
    weight = next(each for each in step.weights if each.name == alteration.tensor)
    limit = float(weight.array.mean(dtype=np.float64)) + alteration.offset
    mean = "" if weight.array.size == 1 else "the mean of "
    name = f"{mean}`{weight.tensor.op.name}`"
    sentence = f"Now {name} is {{now}}, and in the replay it is {_number(limit, 3)}."
    return Watched(weight.tensor, lambda row: row[MEAN], limit, sentence)


def _approaching(step: ReplayedStep, fault: Finding) -> Watched | None:
    """The input that the change took to the edge of the op's domain, or past it."""
    for name, _, bad in reversed(fault.inputs):
        tensor = step.run.graph.get_tensor_by_name(name)
        values = [v for v in step.trace.values.get(tensor, {}).values() if v in step.varying]
        if not (values and is_numeric(values[-1]) and math.isfinite(bad)):
            continue
        row = statistics_row(values[-1].array)
        for edge in _EDGES:
            if bad <= edge < row[MIN]:
                sentence = f"Now the least of {name} is {{now}}, and the op fails at {edge:g}."
                return Watched(tensor, lambda row: row[MIN], edge, sentence)
            if row[MAX] < edge <= bad:
                sentence = f"Now the greatest of {name} is {{now}}, and the op fails at {edge:g}."
                return Watched(tensor, lambda row: row[MAX], edge, sentence)
    return None


def _on_runaway(runaway: Runaway | None) -> Iterator[str]:
    if runaway is not None:
        growth, rate = runaway.growth, runaway.rate
        pace = f"{_number(rate)} times" if rate >= 2 else f"{_number(100 * (rate - 1))}%"
        yield (
            f"{growth.tensor} grows by {pace} a step, and is now "
            f"{format_number(growth.magnitudes[-1])}. At this rate it overflows within "
            f"{_steps(runaway.steps)}."
        )


def _steps(count: float) -> str:
    return "about one more step" if count < 1.5 else f"about {_number(round(count))} more steps"


def _number(value: float, digits: int = 2) -> str:
    rounded = significant(value, digits)
    return f"{rounded:,.0f}" if 10**digits <= abs(rounded) < 1e7 else f"{rounded:g}"
