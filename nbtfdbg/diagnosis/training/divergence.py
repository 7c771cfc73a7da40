"""Finds by trials what would have kept training from diverging."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator

import numpy as np

from nbtfdbg.diagnosis.findings import Finding, grows_by_step, has_huge_input
from nbtfdbg.diagnosis.training.causes import with_trial
from nbtfdbg.diagnosis.training.completion import completed
from nbtfdbg.diagnosis.training.keras_model import model_on
from nbtfdbg.diagnosis.training.model import ModelInfo
from nbtfdbg.diagnosis.training.outliers import outliers_in, quantities_in
from nbtfdbg.diagnosis.training.programs import kept_rows, program_of
from nbtfdbg.diagnosis.training.registry import Diagnostic
from nbtfdbg.diagnosis.training.remedies import Remedies, step_size
from nbtfdbg.diagnosis.training.rules.staleness import idle_norms, not_told_of_training
from nbtfdbg.diagnosis.training.sample import Sample
from nbtfdbg.diagnosis.training.trials import OUT_OF_WORK, not_tried, trials_of
from nbtfdbg.diagnosis.training.values import numbers, op_of, rms, source_of, span
from nbtfdbg.diagnosis.wording import advice_for, finding_at, stack_for
from nbtfdbg.experiments.trials.bench import TrialProgram
from nbtfdbg.graph.fixes import Fix
from nbtfdbg.runs.errors import NotKeptError
from nbtfdbg.runs.trace import Value

_UNSCALED = 10
_MOST_RUNS = 5000


def has_diverged(finding: Finding) -> bool:
    has_grown = grows_by_step(finding.growth) or has_huge_input(finding)
    return finding.kind == "nonfinite" and finding.step > 0 and has_grown


def with_causes(
    finding: Finding, effort: float, is_ignored: Callable[[Finding], bool]
) -> list[Finding]:
    """A lower rate can make up for a mistake, so the mistake is told and advised first."""
    first, *rest = _with_cure(finding, effort) if effort else [finding]
    if (mistake := _unnormalised(finding)) is None or is_ignored(mistake):
        return [first, *rest]
    fix = f"{mistake.fix} If that is not enough: {first.fix}"
    return [dataclasses.replace(first, fix=fix), mistake, *rest]


def _unnormalised(finding: Finding) -> Finding | None:
    """Training may diverge too soon for the rule to be applied, but one step shows this."""
    run, spec = finding.run, finding.run.graph.model
    if not (spec and run.has_values and any(x.kind == "BatchNormalization" for x in spec.layers)):
        return None
    try:
        sample = Sample(run, completed(run.trace()))
    except NotKeptError:
        return None
    if not (idle := idle_norms(sample, spec)):
        return None
    found = not_told_of_training(sample, spec, idle, run.step + 1, idle[0].weights[0])
    if not found.is_sure:
        return None
    told = (
        f"{found.message} Values that it should normalise are free to grow, and training diverges."
    )
    mistake = finding_at(found.op, "never_in_training_mode", run, told, found.fix)
    return dataclasses.replace(mistake, source=found.stack[0], callers=found.stack[1:])


def _with_cure(finding: Finding, effort: float) -> list[Finding]:
    """The finding as it was, unless a change lets training stay finite and learn.

    In Keras, it then points at the line to change. Elsewhere it keeps the line of the op that
    overflowed, and is followed by one that does.
    """
    if finding.run.series.is_large and effort <= 1:  # the work allowed would not cover one trial
        return _with_details(finding, [not_tried(OUT_OF_WORK)])
    runs = [run for run in finding.run.series.runs.overview(_MOST_RUNS) if run.has_values]
    sound = [run for run in runs if run.index < finding.run.index]
    first = next((run for run in sound if run.series is finding.run.series), None)
    try:
        sample = first and Sample(first, completed(first.trace()))
        if not sample or not sample.updates or len((model := model_on(sample)).objectives) != 1:
            return [finding]
        program = program_of(runs, sample, model)
    except NotKeptError as error:
        return _with_details(finding, [not_tried(str(error))])
    remedies, size = Remedies(sample, model), max(map(step_size, sample.updates.values()))
    found = [(kind, x) for kind, x in _on_the_data(program, sample, model) if x.remedies]
    suspects = {x.remedies[0].change: (kind, x) for kind, x in found}
    of_data = [each.remedies[0] for _, each in found]
    with trials_of(program, runs, len(runs), effort) as trials:
        results = (trials.best_of(each) for each in (of_data, remedies.rates(size, False)))
        result = next((x for x in results if x and (x.helps or x.is_quicker)), None)
    if result is None:
        return _with_details(finding, [not_tried(trials.obstacle)] if trials.obstacle else [])
    tried = with_trial(finding, result, works=True)
    kind, cause = suspects.get(result.remedy.change) or _too_high(model)
    if result.remedy.change in suspects:
        message, fix = f"{finding.message} {cause.message}", advice_for(finding.run, cause.fix)
        tried = dataclasses.replace(tried, message=message, fix=fix)
    elif tried.fix != finding.fix:
        tried = dataclasses.replace(tried, fix=f"{finding.fix} {tried.fix}")
    stack = cause.stack or stack_for(cause.op, finding.run)[0]
    is_keras = finding.run.job or (model.spec and model.spec.optimizers)
    if (
        not stack
        or stack[0] == finding.source
        or (is_keras and result.remedy.change not in suspects)
    ):
        return [tried]  # where Keras's rate is at fault, that is the line already
    if is_keras:
        return [dataclasses.replace(tried, source=stack[0], callers=stack[1:])]
    told = f"{cause.message} That is why training diverges."
    second = finding_at(cause.op, kind, sample.run, told, result.remedy.fix or cause.fix)
    return [tried, dataclasses.replace(second, source=stack[0], callers=stack[1:])]


def _with_details(finding: Finding, sentences: list[str]) -> list[Finding]:
    return [dataclasses.replace(finding, details=(*finding.details, *sentences))]


def _too_high(model: ModelInfo) -> tuple[str, Diagnostic]:
    optimizer, fix = next(iter(model.optimizers.values())), Fix("lower_rate_tenfold", from_rate="")
    told = "The learning rate is too high."
    return "learning_rate_too_high", Diagnostic(optimizer.op, told, fix, stack=optimizer.stack)


def _on_the_data(
    program: TrialProgram, sample: Sample, model: ModelInfo
) -> Iterator[tuple[str, Diagnostic]]:
    """Each with the kind of its finding."""
    remedies = Remedies(sample, model)
    rows: dict[Value, np.ndarray | None] = {}
    for each in quantities_in(sample, model):
        kept = rows[each.value] = kept_rows(program, each.value)
        if kept is not None and (outliers := outliers_in(each, kept, sample.run)):
            yield "outliers", outliers
    for value in (x for x in model.inputs if x.is_floating and rms(numbers(x)) > _UNSCALED):
        kept = rows.get(value)
        yield (
            "unscaled_input",
            Diagnostic(
                op_of(source_of(value)),
                f"The inputs are not scaled: they span {span(value)}.",
                Fix("standardise_features"),
                remedies=remedies.scaled_input(value, numbers(value) if kept is None else kept),
            ),
        )
    for head in model.heads:
        if head.labels in rows and rms(labels := numbers(head.labels)) > _UNSCALED:
            yield (
                "unscaled_targets",
                Diagnostic(
                    op_of(head.labels),
                    f"The targets are not scaled: they span {span(head.labels)}.",
                    Fix("standardise_targets"),
                    remedies=remedies.scaled_targets(head, labels),
                ),
            )
