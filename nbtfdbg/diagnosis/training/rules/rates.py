"""Steps that are far too large or too small, and a penalty that outweighs the data."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from nbtfdbg.diagnosis.training.evidence import Evidence
from nbtfdbg.diagnosis.training.model import Optimizer
from nbtfdbg.diagnosis.training.op_types import ADDITIONS
from nbtfdbg.diagnosis.training.registry import Diagnostic, Rank, rule
from nbtfdbg.diagnosis.training.sample import Update
from nbtfdbg.diagnosis.training.values import numbers, op_of, rms, size_of
from nbtfdbg.graph.faults import format_number
from nbtfdbg.graph.fixes import Fix

_LEAST_SCALE = 0.1  # what a step is measured against in weights that start near 0
_LARGE_STEP, _RAISED, _SPIKE, _DIVERGED = 0.2, 1.5, 3, 10
_TINY_STEP, _TINY_RATE, _WARMING = 3e-5, 5e-5, 3
_DOMINANT, _SHRUNK = 3, 0.3


def _step_size(update: Update) -> float:
    return rms(update.after - update.before) / max(rms(update.before), _LEAST_SCALE)


def _rate_of(optimizer: Optimizer) -> str:
    rate = optimizer.learning_rate
    return "" if rate is None else f" from {format_number(rate)}"


def _has_risen(evidence: Evidence) -> bool:
    """Beyond what noise, or one odd batch, would explain."""
    losses, error = evidence.losses, evidence.error
    late = losses[-len(losses) // 3 :]
    if error is None:
        return bool(late.min() >= _DIVERGED * losses[0])
    usual = max(losses[0], losses[-2:].mean() / error)  # or that of a constant prediction
    high = np.sort(losses)[-max(len(losses) // 10, 2)]
    is_spike = losses[1:3].max() >= _DIVERGED * usual or high >= _SPIKE * usual
    return bool(is_spike or np.median(late) >= _RAISED * usual)


@rule("learning_rate_too_high", Rank.SETTING)
def learning_rate_too_high(evidence: Evidence) -> Iterator[Diagnostic]:
    losses = evidence.losses
    if not evidence.is_poor or evidence.is_adversarial or len(losses) < 3 or losses[0] <= 0:
        return
    steps = [
        (_step_size(update), variable, model.optimizers[variable])
        for sample, model in evidence.models.items()
        for variable, update in sample.updates.items()
        if variable in model.layers or not model.layers
    ]
    if not steps or not _has_risen(evidence) or evidence.shows("loss_maximised"):
        return
    size, variable, optimizer = max(steps, key=lambda step: step[0])
    if size >= _LARGE_STEP:
        yield Diagnostic(
            optimizer.op,
            f"The updates overshoot: one step changed {variable.name} by {format_number(size)} "
            f"times its own size, and the loss rose from {format_number(losses[0])} to "
            f"{format_number(losses.max())}.",
            Fix("lower_rate_tenfold", from_rate=_rate_of(optimizer)),
        )


@rule("learning_rate_too_low", Rank.LAST_RESORT)
def learning_rate_too_low(evidence: Evidence) -> Iterator[Diagnostic]:
    if not evidence.is_poor or not all(sample.updates for sample in evidence.samples):
        return
    sizes = [max(map(_step_size, sample.updates.values())) for sample in evidence.samples]
    steps = evidence.steps[-1] - evidence.steps[0] + 1
    pace = max(map(evidence.movement, evidence.last.updates)) / _LEAST_SCALE / steps
    if not (max(sizes) < _TINY_STEP and pace < 10 * _TINY_STEP):
        return
    updates = evidence.last.updates
    gradients = {v: rms(numbers(u.gradient)) for v, u in updates.items() if u.gradient}
    pushed = [variable for variable, size in gradients.items() if size]
    # Near a minimum the steps are small because the gradient is. An overflow may skip them.
    moved = sum(rms(updates[v].after - updates[v].before) for v in pushed)
    if not moved < _TINY_RATE * sum(gradients.values()) < np.inf:
        return
    optimizer = evidence.model.optimizers[pushed[0]]
    is_warming = sizes[-1] > _WARMING * sizes[0]
    change = f"at most {max(sizes):.0e} of their size" if max(sizes) else "nothing at all"
    yield Diagnostic(
        optimizer.op,
        f"The weights have gradients, but a step changes them by {change}, which is too little "
        "to learn anything.",
        Fix("raise_rate", from_rate=_rate_of(optimizer)),
        not is_warming and not evidence.is_falling,
    )


@rule("penalty_dominates", Rank.SETTING)
def penalty_dominates(evidence: Evidence) -> Iterator[Diagnostic]:
    sample, model = evidence.first, evidence.models[evidence.first]
    if evidence.error is None or not evidence.is_poor or not model.layers:
        return
    kept = max(
        rms(update.before + evidence.changes.get(variable, 0)) / max(rms(update.before), 1e-30)
        for variable, update in sample.updates.items()
        if variable in model.layers
    )
    if not kept <= _SHRUNK:
        return
    for event in model.terms:
        if event.op.type not in (*ADDITIONS, "AddN") or size_of(event.outputs[0]) != 1:
            continue
        fit = sum(abs(numbers(x).item()) for x in event.inputs if x in sample.from_data)
        for penalty in (x for x in event.inputs if x not in sample.from_data):
            if numbers(penalty).item() >= _DOMINANT * fit > 0 and penalty in sample.learned:
                yield Diagnostic(
                    op_of(penalty),
                    f"The penalty {penalty.name} began at {format_number(penalty.array.item())}, "
                    f"against {format_number(fit)} for the fit to the data, and has shrunk the "
                    f"weights to {kept:.0%} of their size.",
                    Fix("lower_penalty"),
                )


@rule("loss_not_falling", Rank.LAST_RESORT)
def loss_not_falling(evidence: Evidence) -> Iterator[Diagnostic]:
    if evidence.is_stuck and not evidence.is_falling:
        objective = evidence.model.objectives[0]
        yield Diagnostic(
            op_of(objective),
            f"{objective.name} is not falling, and no rule found a reason.",
            Fix("train_longer"),
            is_sure=False,
        )
