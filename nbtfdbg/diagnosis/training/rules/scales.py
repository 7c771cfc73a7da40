"""Inputs and initial weights that are constant, or far too large or small."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from nbtfdbg.diagnosis.examples import the_data
from nbtfdbg.diagnosis.training.evidence import Evidence
from nbtfdbg.diagnosis.training.op_types import RESHAPES
from nbtfdbg.diagnosis.training.registry import Diagnostic, Rank, rule
from nbtfdbg.diagnosis.training.values import called, layer_of, numbers, op_of, rms, source_of, span
from nbtfdbg.experiments.trials.tasks import Task
from nbtfdbg.graph.faults import format_number
from nbtfdbg.graph.fixes import Fix
from nbtfdbg.graph.operation import Operation
from nbtfdbg.runs.trace import Value

_LARGE_INPUT, _SMALL_INPUT, _ODD_SIZE, _LARGE_TARGET = 30, 0.01, 5, 50
_LARGE_GAIN, _SMALL_GAIN, _FADED = 4, 0.3, 1e-3
_HUGE_GAIN = 12
_FAR_OFF = 5  # times the error of a constant prediction
_FEWEST_EXAMPLES = 8
_SYMPTOMS = ("saturated_units", "dead_units", "exploding_gradient", "learning_rate_too_high")


def _data_behind(value: Value) -> Operation:
    """The op that made the value, or where the data came in if it was only rearranged since."""
    return op_of(source_of(value, (*RESHAPES, "Transpose", "Unpack", "StridedSlice")))


def _starts_far_off(evidence: Evidence) -> bool:
    return evidence.is_poor and (evidence.initial_error or 0) >= _FAR_OFF


@rule("constant_input", Rank.SETTING)
def constant_input(evidence: Evidence) -> Iterator[Diagnostic]:
    inputs = [model.inputs for model in evidence.models.values()]
    arrays = [numbers(value) for values in inputs for value in values]
    if not evidence.is_poor or not all(inputs) or min(map(len, arrays)) < _FEWEST_EXAMPLES:
        return
    if all((array == array[:1]).all() for array in arrays):
        value, array = inputs[0][0], arrays[0]
        what = f"nothing but {format_number(array.max())}" if not np.ptp(array) else "the same row"
        yield Diagnostic(
            _data_behind(value),
            f"{value.name} holds {what} for all {len(array):,} examples of a batch, so the model "
            "cannot tell them apart.",
            Fix("check_batches"),
        )


@rule("unscaled_input", Rank.SETTING)
def unscaled_input(evidence: Evidence) -> Iterator[Diagnostic]:
    inputs = [value for value in evidence.models[evidence.first].inputs if value.is_floating]
    for value in inputs:
        array = numbers(value)
        columns = array.reshape(-1, array.shape[-1] if array.ndim > 1 else 1)
        sizes = np.sqrt(np.square(columns, dtype=np.float64).mean(0))
        extent, is_guess = span(value), False
        if sizes.max() >= _LARGE_INPUT:
            is_sure = evidence.is_stuck or _starts_far_off(evidence) or evidence.shows(*_SYMPTOMS)
            if sizes.min() < sizes.max() / _LARGE_INPUT:
                extent += f", with column {sizes.argmax()} far larger than column {sizes.argmin()}"
        elif len(inputs) == 1 and 0 < np.abs(array).max() < _SMALL_INPUT:
            is_sure, extent = evidence.is_stuck, f"{extent}, which is too small"
        elif evidence.may_guess and not 1 / _ODD_SIZE < sizes.max() < _ODD_SIZE:
            is_sure, is_guess = False, True
        else:
            continue
        op, fix = _data_behind(value), Fix("standardise_features")
        told = f"The input is badly scaled: {_named(evidence, value)} from {extent}."
        if (layer := layer_of(op)) and layer.kind == "Rescaling" and np.abs(array).max() < 1:
            told = f"The input seems to be rescaled twice: {called(op)} gives values from {extent}."
            fix = Fix("rescale_once")
        yield Diagnostic(
            op,
            f"{told} Initial weights and learning rates are made for values of about 1.",
            fix,
            is_sure,
            remedies=evidence.remedies.scaled_input(value, evidence.examples(value)),
            is_guess=is_guess,
        )


def _named(evidence: Evidence, value: Value) -> str:
    name = the_data(evidence.first.run, source_of(value).tensor)
    return f"{name} {'have' if name.endswith((' inputs', ' targets')) else 'has'} values"


@rule("unscaled_targets", Rank.SETTING)
def unscaled_targets(evidence: Evidence) -> Iterator[Diagnostic]:
    for head in evidence.model.heads if not evidence.is_good else ():
        is_free = head.task is head.loss_task is Task.REGRESSION and head.activation is None
        if not (is_free and head.labels.is_floating):
            continue
        labels = evidence.examples(head.labels)
        if not 1 / _LARGE_TARGET < rms(labels) < _LARGE_TARGET:
            yield Diagnostic(
                op_of(head.labels),
                f"The targets are badly scaled: {_named(evidence, head.labels)} from "
                f"{span(head.labels)}. A new model gives values of about 1, and takes too long to "
                "move so far from that scale.",
                Fix("standardise_targets"),
                is_sure=False,
                remedies=evidence.remedies.scaled_targets(head, labels),
            )


@rule("initial_weights", Rank.SETTING)
def initial_weights(evidence: Evidence) -> Iterator[Diagnostic]:
    if evidence.is_good:
        return
    layers = evidence.models[evidence.first].layers
    scales = {variable: rms(evidence.first.updates[variable].before) for variable in layers}
    # By how much each layer multiplies the size of an input with no pattern.
    gains = {variable: scales[variable] * layers[variable].fan_in ** 0.5 for variable in layers}
    # A one-hot input rightly has large weights, so the result must be large too.
    sizes = {v: min(gains[v], 2 * rms(numbers(layers[v].product.outputs[0]))) for v in gains}
    large = [variable for variable in gains if sizes[variable] >= _LARGE_GAIN]
    small = [variable for variable in gains if 0 < gains[variable] <= _SMALL_GAIN]
    # Weights that were trained before are rightly of any size.
    is_untrained = evidence.began_untrained
    if large:
        blamed = sorted(large, key=lambda v: gains[v] < max(gains.values()) / 2)
        is_huge = evidence.score is None and max(sizes.values()) >= _HUGE_GAIN and evidence.is_new
        is_sure = is_huge or _starts_far_off(evidence) or evidence.shows(*_SYMPTOMS)
    else:
        blamed = small
        is_sure = (
            len(small) > 1 and np.prod([gains[v] for v in small]) <= _FADED and evidence.is_stuck
        )
    if not (is_sure or (is_untrained and (large or evidence.may_guess))):
        return
    remedies = evidence.remedies.initial_weights(blamed)
    for variable in blamed:
        verdict = "large" if variable in large else "small"
        size, gain = scales[variable], gains[variable]
        yield Diagnostic(
            variable,
            f"The initial weights of {called(variable)} are too {verdict}: at about "
            f"{format_number(size)} each, the layer multiplies the size of its input by "
            f"{format_number(gain)}.",
            Fix("scale_initial_weights", deviation=size / gain),
            is_sure,
            remedies=remedies if variable is blamed[0] else (),
            is_guess=not (is_sure or large),
        )
