"""Normalisations that erase their input, or whose stored statistics do not fit it."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from nbtfdbg.diagnosis.examples import the_data
from nbtfdbg.diagnosis.training import parts
from nbtfdbg.diagnosis.training.evidence import Evidence
from nbtfdbg.diagnosis.training.op_types import FUSED_NORMS
from nbtfdbg.diagnosis.training.registry import Diagnostic, Rank, Remedy, rule
from nbtfdbg.diagnosis.training.sample import Sample
from nbtfdbg.diagnosis.training.values import (
    ancestors,
    called,
    layer_of,
    numbers,
    op_of,
    size_of,
    source_of,
    span,
)
from nbtfdbg.experiments.trials import changes
from nbtfdbg.experiments.trials.changes import Change
from nbtfdbg.graph.faults import format_number
from nbtfdbg.graph.fixes import Fix
from nbtfdbg.graph.operation import Operation
from nbtfdbg.graph.wording import significant
from nbtfdbg.runs.trace import Value

_BATCH_NORM = "BatchNormalization"
_CENTRING = (_BATCH_NORM, "LayerNormalization", "GroupNormalization")
_OTHER_SCALE = 16  # times; a new kind of image stays well within this, and 255 does not
_FEWEST_PER_CHANNEL = 16
_PIXEL = 255


@rule("normalised_to_nothing", Rank.MISTAKE, needs_trend=True)
def normalised_to_nothing(evidence: Evidence) -> Iterator[Diagnostic]:
    """A short last batch may have one example, so every replayed step must show it."""
    found = [{op.layer: op for op in _means_of_one(each)} for each in evidence.samples]
    if not all(found) or evidence.is_good:
        return
    passages = {x.layer.name: x for x in parts.removable_layers(evidence.last, evidence.model)}
    for op in found[-1].values():
        layer = layer_of(op)
        is_of_batch = layer is not None and layer.kind == _BATCH_NORM
        over = "a batch of one example" if is_of_batch else "an axis of size 1"
        passage = passages.get(layer.name) if layer else None
        yield Diagnostic(
            op,
            f"{called(op)} normalises over {over}. A number less its own mean is 0, so nothing of "
            "its input gets through.",
            Fix("larger_batches") if is_of_batch else Fix("normalise_other_axis"),
            is_sure=is_of_batch or evidence.is_poor,  # a residual connection may lead around it
            remedies=evidence.remedies.without(passage) if passage and not is_of_batch else (),
        )


def _means_of_one(sample: Sample) -> Iterator[Operation]:
    for event in sample.of_type("Mean", *FUSED_NORMS):
        given, layer, op = event.inputs[0], layer_of(event.op), event.op
        if op.type in FUSED_NORMS:
            centres, mean = bool(op.attrs.get("is_training")), event.outputs[1]
        elif layer is not None and layer.kind in _CENTRING:
            centres, mean = not layer.settings.get("rms_scaling"), event.outputs[0]
        else:
            continue
        if centres and given in sample.from_data and size_of(mean) == size_of(given) > 0:
            yield op


@rule("missing_preprocessing", Rank.SETTING)
def missing_preprocessing(evidence: Evidence) -> Iterator[Diagnostic]:
    """The first batch normalisation of a pretrained model remembers the scale of its old data."""
    sample = evidence.first
    passages = parts.removable_layers(sample, evidence.models[sample])
    norm = next((each for each in passages if each.layer.kind == _BATCH_NORM), None)
    ratio = norm and _against_stored_deviation(sample, norm)
    if not (norm and ratio) or 1 / _OTHER_SCALE < ratio < _OTHER_SCALE:
        return
    behind = ancestors([norm.source])
    entering = [x for x in behind if x.is_floating and source_of(x) in sample.data]
    if len({source_of(each) for each in entering}) != 1:
        return
    value, how = entering[0], "more" if ratio > 1 else "less"
    yield Diagnostic(
        op_of(source_of(value)),
        f"The pretrained layers are given data on another scale than they learned on. What "
        f"reaches `{norm.layer.name}` varies {format_number(significant(max(ratio, 1 / ratio)))} "
        f"times {how} than its stored statistics say, with values from {span(value)} in "
        f"{the_data(sample.run, source_of(value).tensor)}.",
        Fix("preprocess_as_pretrained") if ratio > 1 else Fix("rescaled_before_pretrained"),
        is_sure=not evidence.is_good,
        remedies=() if evidence.is_good else list(_rescalings(value, ratio)),
    )


def _against_stored_deviation(sample: Sample, norm: parts.Passage) -> float | None:
    """Of the typical channel. None unless the layer only reads statistics that it once learned."""
    variable = next((x for x in norm.layer.variables if "moving_variance" in x.name), None)
    stored = sample.trace.variables.get(variable) if variable else None
    if stored is None or stored.event is not None or (numbers(stored) == 1).all():
        return None
    given, variances, axis = numbers(norm.source), numbers(stored), norm.layer.settings.get("axis")
    given = np.moveaxis(given, axis if isinstance(axis, int) else -1, -1)
    if given.shape[-1] != variances.size or given.size < _FEWEST_PER_CHANNEL * variances.size:
        return None
    ratios = given.reshape(-1, variances.size).var(0, np.float64) / variances
    ratios = ratios[np.isfinite(ratios)]
    return float(np.sqrt(np.median(ratios))) if ratios.size else None


def _rescalings(value: Value, ratio: float) -> Iterator[Remedy]:
    """The usual ones for pixels, if that is about what it takes."""
    factor = significant(1 / ratio)
    forms = {f"times {factor:g}": (factor, 0.0)}
    if 1 / _OTHER_SCALE < _PIXEL / ratio < _OTHER_SCALE and numbers(value).min() >= 0:
        forms = {"/ 127.5 - 1": (2 / _PIXEL, -1.0), "/ 255": (1 / _PIXEL, 0.0)}
    elif 1 / _OTHER_SCALE < _PIXEL * ratio < _OTHER_SCALE:
        forms = {"* 255": (_PIXEL, 0.0)}
    for words, (scale, shift) in forms.items():
        rewrite = changes.affine(value.tensor, scale, shift)
        yield Remedy(Change(f"With the inputs {words}", [rewrite]))
