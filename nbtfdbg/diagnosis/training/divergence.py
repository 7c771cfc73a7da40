"""Finds by trials what would have kept training from diverging."""

from __future__ import annotations

import dataclasses

import numpy as np

from nbtfdbg.diagnosis.findings import Finding
from nbtfdbg.diagnosis.training.causes import with_trial
from nbtfdbg.diagnosis.training.completion import completed
from nbtfdbg.diagnosis.training.keras_model import model_on
from nbtfdbg.diagnosis.training.programs import program_of
from nbtfdbg.diagnosis.training.remedies import Remedies, step_size
from nbtfdbg.diagnosis.training.sample import Sample
from nbtfdbg.diagnosis.training.trials import trials_of
from nbtfdbg.diagnosis.training.values import numbers, rms
from nbtfdbg.graph.fixes import Fix
from nbtfdbg.runs.errors import NotKeptError

_HUGE, _UNSCALED = 1e10, 10
_MOST_RUNS = 5000


def has_diverged(finding: Finding) -> bool:
    has_grown = finding.growth is not None and finding.growth.over == "step"
    is_huge = any(_HUGE < abs(each.value) < np.inf for each in finding.inputs)
    return finding.kind == "nonfinite" and finding.step > 0 and (has_grown or is_huge)


def with_cure(finding: Finding, effort: float) -> Finding:
    """The finding as it was, unless a change lets training stay finite and learn."""
    runs = [run for run in finding.run.series.runs.overview(_MOST_RUNS) if run.has_values]
    sound = [run for run in runs if run.index < finding.run.index]
    first = next((run for run in sound if run.series is finding.run.series), None)
    try:
        sample = first and Sample(first, completed(first.trace()))
        if not sample or not sample.updates or len((model := model_on(sample)).objectives) != 1:
            return finding
        program = program_of(runs, sample, model)
    except NotKeptError:
        return finding
    remedies = Remedies(sample, model)
    large = [x for x in model.inputs if x.is_floating and rms(numbers(x)) > _UNSCALED]
    scaled = [each for x in large[:1] for each in remedies.scaled_input(x, numbers(x))]
    size = max(map(step_size, sample.updates.values()))
    candidates = [each._replace(fix=Fix("standardise_features")) for each in scaled]
    with trials_of(program, runs, len(runs), effort) as trials:
        result = trials.best_of([*candidates, *remedies.rates(size, is_higher=False)])
    if result is None or not (result.helps or result.is_quicker):
        return finding
    tried = with_trial(finding, result, works=True)
    is_other = tried.fix != finding.fix and result.remedy not in candidates
    return (
        dataclasses.replace(tried, fix=f"{tried.fix} Or else: {finding.fix}") if is_other else tried
    )
