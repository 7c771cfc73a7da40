"""Inputs and initial weights that are constant, or far too large or small."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from nbtfdbg.diagnosis.training.evidence import Evidence
from nbtfdbg.diagnosis.training.op_types import RESHAPES
from nbtfdbg.diagnosis.training.registry import Diagnostic, Rank, rule
from nbtfdbg.diagnosis.training.values import numbers, op_of, rms, source_of, span
from nbtfdbg.graph.faults import format_number
from nbtfdbg.graph.fixes import Fix
from nbtfdbg.graph.operation import Operation
from nbtfdbg.runs.trace import Value

_LARGE_INPUT, _SMALL_INPUT = 30, 0.01
_LARGE_GAIN, _SMALL_GAIN, _FADED = 4, 0.3, 1e-3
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
        extent = span(value)
        if sizes.max() >= _LARGE_INPUT:
            is_sure = evidence.is_stuck or _starts_far_off(evidence) or evidence.shows(*_SYMPTOMS)
            if sizes.min() < sizes.max() / _LARGE_INPUT:
                extent += f", with column {sizes.argmax()} far larger than column {sizes.argmin()}"
        elif len(inputs) == 1 and 0 < np.abs(array).max() < _SMALL_INPUT:
            is_sure = evidence.is_stuck
        else:
            continue
        yield Diagnostic(
            _data_behind(value),
            f"{value.name} enters the model with values from {extent}. Initial weights and "
            "learning rates are made for values of about 1.",
            Fix("standardise_features"),
            is_sure,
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
    if large and (_starts_far_off(evidence) or evidence.shows(*_SYMPTOMS)):
        blamed = sorted(large, key=lambda v: gains[v] < max(gains.values()) / 2)
    elif len(small) > 1 and np.prod([gains[v] for v in small]) <= _FADED and evidence.is_stuck:
        blamed = small
    else:
        return
    for variable in blamed:
        verdict = "large" if variable in large else "small"
        size, gain = scales[variable], gains[variable]
        yield Diagnostic(
            variable,
            f"The weights in {variable.name} start too {verdict}: at about {format_number(size)} "
            f"each, the layer multiplies the size of its input by {format_number(gain)}.",
            Fix("scale_initial_weights", deviation=size / gain),
        )
