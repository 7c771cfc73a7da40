"""Steps that are far too large or too small, and a penalty that outweighs the data."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from nbtfdbg.diagnosis.training import parts
from nbtfdbg.diagnosis.training.causes import LONG_TRAINING
from nbtfdbg.diagnosis.training.evidence import Evidence
from nbtfdbg.diagnosis.training.model import Optimizer
from nbtfdbg.diagnosis.training.registry import Diagnostic, Rank, Remedy, rule
from nbtfdbg.diagnosis.training.remedies import LEAST_SCALE, step_size
from nbtfdbg.diagnosis.training.values import called, names_of, numbers, op_of, rms
from nbtfdbg.graph.faults import format_number
from nbtfdbg.graph.fixes import Fix
from nbtfdbg.graph.model_spec import Component
from nbtfdbg.graph.source import SourceLine
from nbtfdbg.replay.optimizers import rate_setter
from nbtfdbg.runs.spans import ReplayedRun

_LARGE_STEP, _RAISED, _SPIKE, _DIVERGED, _ROUGH_STEP = 0.2, 1.5, 3, 10, 0.05
_TINY_STEP, _TINY_RATE, _WARMING, _SLOW_STEP, _FEWEST_SLOW_STEPS = 3e-5, 5e-5, 3, 1.5e-4, 30
_MODEST_STEP = 4e-3
_DOMINANT, _SHRUNK = 3, 0.3
_WIPED = 0.05  # the share of a weight that decay takes in a step
_DECAYED, _RAISED_RATE = 100, 10
# For each of Keras's settings, the range beyond which it is suspected, and a usual value.
_SETTINGS = {
    "weight_decay": (0, 0.2, 0.004),
    "epsilon": (0, 0.05, 1e-7),
    "momentum": (0, 0.985, 0.9),
    "beta_1": (0, 0.995, 0.9),
    "clipnorm": (0.02, np.inf, 1.0),
    "global_clipnorm": (0.02, np.inf, 1.0),
    "clipvalue": (0.002, np.inf, 1.0),
}


def _rate_of(optimizer: Optimizer) -> str:
    rate = optimizer.learning_rate
    return "" if rate is None else f" from {format_number(rate)}"


def _has_risen(evidence: Evidence) -> bool:
    """Beyond what noise, or one odd batch, would explain."""
    losses, error = evidence.losses, evidence.loss_error
    late = losses[-len(losses) // 3 :]
    if error is None:
        return bool(late.min() >= _DIVERGED * losses[0])
    usual = max(losses[0], losses[-2:].mean() / error)  # or that of a constant prediction
    high = np.sort(losses)[-max(len(losses) // 10, 2)]
    is_spike = losses[1:3].max() >= _DIVERGED * usual or high >= _SPIKE * usual
    return bool(is_spike or np.median(late) >= _RAISED * usual)


@rule("optimizer_setting", Rank.SETTING)
def optimizer_setting(evidence: Evidence) -> Iterator[Diagnostic]:
    if (optimizer := next(iter(evidence.model.optimizers.values()), None)) is None:
        return
    for name, (low, high, usual) in _SETTINGS.items():
        value = optimizer.settings.get(name)
        if isinstance(value, float | int) and not low <= value <= high:
            decay = value * (optimizer.learning_rate or 0) if name == "weight_decay" else 0
            effect = f" Each step takes {decay:.0%} off every weight." if decay >= _WIPED else ""
            yield Diagnostic(
                optimizer.op,
                f"The optimizer has {name}={value:g}, which is far from what is usual.{effect}",
                Fix("set_optimizer", name=name, value=f"{usual:g}"),
                is_sure=decay >= _WIPED and (evidence.is_poor or evidence.is_adversarial),
                remedies=evidence.remedies.optimizer_setting(name, value, usual),
            )


@rule("penalty_dominates", Rank.SETTING)
def penalty_dominates(evidence: Evidence) -> Iterator[Diagnostic]:
    sample, model = evidence.first, evidence.models[evidence.first]
    penalties = parts.penalties(sample, model)
    on_weights = [each for each in penalties if each.weights]
    penalties = on_weights or penalties
    if not (penalties and model.layers and model.loss and sample.from_data):
        return
    total = sum(each.size for each in penalties)
    fit = abs(numbers(model.loss).sum() - total)
    if not (total >= fit / _DOMINANT or evidence.may_guess) or not total > 0 < fit:
        return
    largest = max(penalties, key=lambda each: each.size)
    weights = [x for x in largest.weights if x in model.layers] or list(model.layers)
    kept = max(
        rms(numbers(evidence.last.trace.variables.get(variable, update.old)))
        / max(rms(update.before), 1e-30)
        for variable, update in sample.updates.items()
        if variable in weights
    )
    has_shrunk = kept <= _SHRUNK and total >= _DOMINANT * fit
    yield Diagnostic(
        largest.event.op if largest.event.op.stack else weights[0],
        f"The regularisation penalty on {names_of(largest.weights) or 'activations'} is too "
        f"strong: the penalties began at {format_number(total)}, against {format_number(fit)} for "
        f"the fit to the data, and the weights are now {kept:.0%} of their first size.",
        Fix("lower_penalty"),
        is_sure=has_shrunk and evidence.error is not None and evidence.is_poor,
        is_guess=not on_weights or total < fit / _DOMINANT,
        remedies=list(evidence.first_remedies.penalties(penalties, fit)),
    )


@rule("learning_rate_too_high", Rank.SETTING)
def learning_rate_too_high(evidence: Evidence) -> Iterator[Diagnostic]:
    losses = evidence.losses
    if evidence.is_adversarial or len(losses) < 3 or losses[0] <= 0:
        return
    steps = [
        (step_size(update), variable, model.optimizers[variable])
        for sample, model in evidence.models.items()
        for variable, update in sample.updates.items()
        if variable in model.layers or not model.layers
    ]
    if not steps or evidence.shows("loss_maximised"):
        return
    size, variable, optimizer = max(steps, key=lambda step: step[0])
    has_risen = (evidence.is_poor or (evidence.loss_error or 0) >= 1) and _has_risen(evidence)
    rise = f", and the loss rose from {format_number(losses[0])} to {format_number(losses.max())}"
    is_suspected = size >= _LARGE_STEP and (has_risen or evidence.may_guess)
    if is_suspected or (size >= _ROUGH_STEP and evidence.may_guess):
        yield Diagnostic(
            optimizer.op,
            f"The learning rate is too high, and the updates overshoot: one step changed "
            f"{called(variable)} by {format_number(size)} times its own size"
            f"{rise if has_risen else ''}.",
            Fix("lower_rate_tenfold", from_rate=_rate_of(optimizer)),
            is_sure=is_suspected and has_risen,
            is_guess=not is_suspected,
            remedies=evidence.first_remedies.rates(size, is_higher=False),
            stack=optimizer.stack if evidence.model.spec else (),
        )


@rule("learning_rate_schedule", Rank.SETTING)
def learning_rate_schedule(evidence: Evidence) -> Iterator[Diagnostic]:
    optimizers = [next(iter(x.optimizers.values()), None) for x in evidence.models.values()]
    rates = [each.learning_rate for each in optimizers if each and each.learning_rate is not None]
    last, optimizer = evidence.last.run, optimizers[-1]
    if len(rates) < 3 or optimizer is None or not isinstance(last, ReplayedRun):
        return
    is_decayed = rates[0] > _DECAYED * max(rates[1:]) and not evidence.is_good
    if is_decayed or (max(rates) > _RAISED_RATE * rates[0] > 0 and evidence.may_guess):
        at, how = (1, "decays too fast") if is_decayed else (np.argmax(rates), "rises too high")
        specs = evidence.model.spec.optimizers if evidence.model.spec else []
        schedule = rate_setter(next(iter(specs), None), evidence.model.fit, not is_decayed)
        period = schedule and is_decayed and schedule.settings.get("decay_steps")
        setting = (
            f" It has decay_steps={period}, of {evidence.step_count:,} steps." if period else ""
        )
        yield Diagnostic(
            optimizer.op,
            f"The learning rate's schedule {how}: "
            f"it began at {format_number(rates[0])}, and was {format_number(rates[at])} by step "
            f"{evidence.steps[at]}.{setting}",
            Fix("slower_decay") if is_decayed else Fix("lower_schedule"),
            is_sure=False,
            remedies=[Remedy(evidence.remedies.steady_rate(rates[0]), against=last)],
            is_guess=not is_decayed,
            stack=_schedules_lines(evidence, optimizer, schedule),
        )


def _schedules_lines(
    evidence: Evidence, optimizer: Optimizer, setter: Component | None
) -> tuple[SourceLine, ...]:
    fit, job = evidence.model.fit, evidence.last.run.job
    if job and fit and setter and setter in fit.callbacks:
        return setter.stack or job.stack
    return (setter and setter.stack) or (optimizer.stack if evidence.model.spec else ())


@rule("learning_rate_too_low", Rank.LAST_RESORT)
def learning_rate_too_low(evidence: Evidence) -> Iterator[Diagnostic]:
    if evidence.is_good or not all(sample.updates for sample in evidence.samples):
        return
    sizes = [max(map(step_size, sample.updates.values())) for sample in evidence.samples]
    steps = evidence.steps[-1] - evidence.steps[0] + 1
    pace = max(map(evidence.movement, evidence.last.updates)) / LEAST_SCALE / steps
    updates = evidence.last.updates
    gradients = {v: rms(numbers(u.gradient)) for v, u in updates.items() if u.gradient}
    pushed = [variable for variable, size in gradients.items() if size]
    # Near a minimum the steps are small because the gradient is. An overflow may skip them.
    moved = sum(rms(updates[v].after - updates[v].before) for v in pushed)
    is_tiny = max(sizes) < _TINY_STEP and pace < 10 * _TINY_STEP
    has_failed = evidence.is_poor or (evidence.is_adversarial and evidence.is_new)
    is_tiny &= has_failed and moved < _TINY_RATE * sum(gradients.values()) < np.inf
    is_warming = sizes[-1] > _WARMING * sizes[0] and _rate_rises(evidence)
    # Fine-tuning takes small steps on purpose.
    is_untrained = evidence.began_untrained and evidence.score is not None
    is_slow = max(sizes) < _SLOW_STEP and is_untrained and steps >= _FEWEST_SLOW_STEPS
    is_guess = evidence.may_guess and max(sizes) < _MODEST_STEP
    if not pushed or not (is_tiny or (not is_warming and (is_slow or is_guess))):
        return
    optimizer = evidence.model.optimizers[pushed[0]]
    change = f"at most {max(sizes):.0e} of their size" if max(sizes) else "nothing at all"
    yield Diagnostic(
        optimizer.op,
        f"The learning rate is too low: the weights have gradients, but a step changes them by "
        f"{change}, which is too little to learn much.",
        Fix("raise_rate", from_rate=_rate_of(optimizer)),
        is_sure=is_tiny and not is_warming and not evidence.is_falling,
        is_guess=not (is_tiny or is_slow),
        remedies=() if is_warming else evidence.first_remedies.rates(max(sizes), is_higher=True),
        stack=optimizer.stack if evidence.model.spec else (),
    )


def _rate_rises(evidence: Evidence) -> bool:
    """Or may, where it is not known."""
    ends = (evidence.models[each].optimizers.values() for each in (evidence.first, evidence.last))
    first, last = (next(iter(each)).learning_rate for each in ends)
    return first is None or last is None or last > first


@rule("loss_not_falling", Rank.UNEXPLAINED)
def loss_not_falling(evidence: Evidence) -> Iterator[Diagnostic]:
    # With no inputs, as in fitting a mean, a constant is all that there is to learn.
    has_inputs = evidence.model.layers or evidence.model.inputs
    if evidence.is_stuck and has_inputs:
        objective = evidence.reported_loss
        yield Diagnostic(
            op_of(objective),
            f"The model has learned nothing in {evidence.step_count:,} steps, and no rule found a "
            "reason: its loss is not falling, and a constant prediction would do as well.",
            Fix("train_longer"),
            is_sure=evidence.step_count >= LONG_TRAINING,
        )
