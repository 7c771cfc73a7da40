"""Inputs and initial weights that are constant, or far too large or small."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from nbtfdbg.diagnosis.training.evidence import Evidence
from nbtfdbg.diagnosis.training.registry import Rank, Remark, rule
from nbtfdbg.diagnosis.training.sample import (
    LOOKUPS,
    PRODUCTS,
    RESHAPES,
    Sample,
    maker,
    numbers,
    rms,
    size_of,
    source_of,
)
from nbtfdbg.graph.faults import format_number
from nbtfdbg.graph.operation import Operation
from nbtfdbg.runs.trace import Value

_LARGE_INPUT, _SMALL_INPUT = 30, 0.01
_LARGE_GAIN, _SMALL_GAIN, _FADED = 4, 0.3, 1e-3
_WILD = 5  # times the error of a constant prediction
_FEWEST_EXAMPLES = 8
_SYMPTOMS = ("saturated_units", "dead_units", "exploding_gradient", "learning_rate_too_high")


def _entries(sample: Sample) -> list[Value]:
    """The data as it enters the model, after any preprocessing."""
    events = sample.of_type(*PRODUCTS, *LOOKUPS, "ConcatV2", "Mul")
    entered = (
        value
        for event in events
        if not sample.learned.isdisjoint(event.inputs)
        if event.op.type != "Mul"
        or any(source_of(x).variable in sample.updates for x in event.inputs)
        for value in event.inputs
    )
    entries = (v for v in entered if v in sample.from_data and v not in sample.learned)
    return [value for value in dict.fromkeys(entries) if size_of(value) > 1]


def _data_behind(value: Value) -> Operation:
    """The op that made the value, or where the data came in if it was only rearranged since."""
    return maker(source_of(value, (*RESHAPES, "Transpose", "Unpack", "StridedSlice")))


def _starts_wild(evidence: Evidence) -> bool:
    error = evidence.relative_error(evidence.first)
    return error is not None and error >= _WILD


@rule("constant_input", Rank.SETTING)
def constant_input(evidence: Evidence) -> Iterator[Remark]:
    entries = [_entries(sample) for sample in evidence.samples]
    arrays = [numbers(value) for values in entries for value in values]
    if not evidence.is_poor or not all(entries) or min(map(len, arrays)) < _FEWEST_EXAMPLES:
        return
    if all((array == array[:1]).all() for array in arrays):
        value, array = entries[0][0], arrays[0]
        what = f"nothing but {format_number(array.max())}" if not np.ptp(array) else "the same row"
        yield Remark(
            _data_behind(value),
            f"{value.name} holds {what} for all {len(array):,} examples of a batch, so the model "
            "cannot tell them apart.",
            "Check how batches are filled and preprocessed, and which array is fed here.",
        )


@rule("unscaled_input", Rank.SETTING)
def unscaled_input(evidence: Evidence) -> Iterator[Remark]:
    entries = [value for value in _entries(evidence.first) if value.is_floating]
    for value in entries if evidence.is_long else ():
        array = numbers(value)
        columns = array.reshape(-1, array.shape[-1] if array.ndim > 1 else 1)
        sizes = np.sqrt(np.square(columns, dtype=np.float64).mean(0))
        span = f"{format_number(array.min())} to {format_number(array.max())}"
        if sizes.max() >= _LARGE_INPUT:
            is_held_up = evidence.is_stuck or (evidence.is_poor and _starts_wild(evidence))
            is_sure = is_held_up or evidence.shows(*_SYMPTOMS)
            if sizes.min() < sizes.max() / _LARGE_INPUT:
                span += f", with column {sizes.argmax()} far larger than column {sizes.argmin()}"
        elif len(entries) == 1 and 0 < np.abs(array).max() < _SMALL_INPUT:
            is_sure = evidence.is_stuck
        else:
            continue
        yield Remark(
            _data_behind(value),
            f"{value.name} enters the model with values from {span}. Initial weights and "
            "learning rates are made for values of about 1.",
            "Standardise each feature, once: subtract its mean and divide by its deviation.",
            is_sure,
        )


def _gains(sample: Sample) -> dict[Operation, float]:
    """By how much each layer's weights multiply the size of an input with no pattern."""
    gains = {}
    for variable, product in sample.layers.items():
        weights = sample.updates[variable].before
        is_turned = product.op.attrs.get("transpose_b") or product.inputs[0] not in sample.from_data
        units = weights.shape[0 if is_turned and weights.ndim == 2 and sample.from_data else -1]
        if product.op.type == "DepthwiseConv2dNative":
            units *= weights.shape[-2]
        gains[variable] = rms(weights) * (weights.size / units) ** 0.5
    return gains


@rule("initial_weights", Rank.SETTING)
def initial_weights(evidence: Evidence) -> Iterator[Remark]:
    sample = evidence.first
    if not evidence.is_long or evidence.is_good:
        return
    gains = _gains(sample)
    # A one-hot input rightly has large weights, so the result must be large too.
    sizes = {v: min(gains[v], 2 * rms(numbers(sample.layers[v].outputs[0]))) for v in gains}
    large = [variable for variable in gains if sizes[variable] >= _LARGE_GAIN]
    small = [variable for variable in gains if 0 < gains[variable] <= _SMALL_GAIN]
    is_wild = evidence.is_poor and _starts_wild(evidence)
    if large and (is_wild or evidence.shows(*_SYMPTOMS)):
        variables, verdict = (
            sorted(large, key=lambda v: gains[v] < max(gains.values()) / 2),
            "large",
        )
    elif len(small) > 1 and np.prod([gains[v] for v in small]) <= _FADED and evidence.is_stuck:
        variables, verdict = small, "small"
    else:
        return
    for variable in variables:
        size, gain = rms(sample.updates[variable].before), gains[variable]
        yield Remark(
            variable,
            f"The weights in {variable.name} start too {verdict}: at about {format_number(size)} "
            f"each, the layer multiplies the size of its input by {format_number(gain)}.",
            f"Draw them with a deviation of about {size / gain:.2g}, which is 1/sqrt(inputs), or "
            "use tf.glorot_uniform_initializer().",
        )
