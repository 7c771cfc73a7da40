"""What one replayed step tells of its layers."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from nbtfdbg.diagnosis.layers.gradients import Gradients
from nbtfdbg.diagnosis.layers.history import (
    GRADIENT,
    NOTHING,
    OUTPUT,
    QUANTITIES,
    UPDATE,
    WEIGHTS,
    Layer,
    pooled,
)
from nbtfdbg.diagnosis.layers.parts import parts_of
from nbtfdbg.diagnosis.training.sample import Sample
from nbtfdbg.diagnosis.training.values import numbers, size_of
from nbtfdbg.graph.operation import Operation, Tensor
from nbtfdbg.kernels.statistics import statistics_row
from nbtfdbg.runs.trace import Trace, Value


class Reading(NamedTuple):
    """`rows` is [layers, QUANTITIES, FIELDS]."""

    layers: Sequence[Layer]
    rows: np.ndarray


def reading_of(sample: Sample) -> Reading:
    gradients = Gradients(sample)
    parts = parts_of(sample, gradients)
    # Each weight is measured once, with those that are in the same layers.
    owners: dict[Operation, list[int]] = defaultdict(list)
    for number, part in enumerate(parts):
        for weight in part.weights:
            owners[weight].append(number)
    groups: dict[tuple[int, ...], list[Operation]] = defaultdict(list)
    for weight, its_owners in owners.items():
        groups[tuple(its_owners)].append(weight)
    shares: list[list[np.ndarray]] = [[] for _ in parts]
    for members, weights in groups.items():
        measured = _of_weights(sample, gradients, weights)
        for number in members:
            shares[number].append(measured)
    rows = np.tile(NOTHING, (len(parts), len(QUANTITIES), 1))
    for own, part, share in zip(rows, parts, shares):
        if share:
            own[:] = pooled(np.array(share))
        own[OUTPUT] = _together(each.array for each in _passes(sample.trace, part.output))
    return Reading([part.layer for part in parts], rows)


def _of_weights(sample: Sample, gradients: Gradients, weights: Sequence[Operation]) -> np.ndarray:
    used = [weight for weight in weights if weight in sample.variables]
    pairs = [(numbers(sample.variables[w]), numbers(sample.trace.variables[w])) for w in used]
    rows = np.tile(NOTHING, (len(QUANTITIES), 1))
    rows[GRADIENT] = _together(map(gradients.of, used))
    rows[WEIGHTS] = _together(before for before, _ in pairs)
    rows[UPDATE] = _together(new - old for old, new in pairs if new.shape == old.shape)
    return rows


def _together(arrays: Iterable[np.ndarray | None]) -> np.ndarray:
    flat = [each.reshape(-1) for each in arrays if each is not None]
    if not flat:
        return NOTHING
    return statistics_row(np.concatenate(flat) if len(flat) > 1 else flat[0])


def _passes(trace: Trace, tensor: Tensor | None) -> list[Value]:
    values = {} if tensor is None else trace.values.get(tensor, {})
    return [each for each in values.values() if size_of(each)]


def ranges_in(trace: Trace) -> dict[str, np.ndarray]:
    """The statistics of every tensor, over all of its passes."""
    passes = ((tensor, _passes(trace, tensor)) for tensor in trace.values)
    return {tensor.name: _together(x.array for x in values) for tensor, values in passes if values}


def value_behind(sample: Sample, layers: Container[str], quantity: int) -> Value | None:
    """What to open for some layers: the first value with NaN or Inf, or else the last one's
    output, or what belongs to their largest weight."""
    gradients, trace = Gradients(sample), sample.trace
    parts = [part for part in parts_of(sample, gradients) if part.layer.name in layers]
    weights = [weight for part in parts for weight in part.weights if weight in sample.variables]
    if quantity == OUTPUT:
        values = [value for part in parts for value in _passes(trace, part.output)]
    elif quantity == GRADIENT:
        values = [term for weight in weights for term in gradients.terms(weight)]
    else:
        states = sample.variables if quantity == WEIGHTS else trace.variables
        values = [states[weight] for weight in weights]
    usual = values[-1:] if quantity == OUTPUT else sorted(values, key=size_of)[-1:]
    return next(iter([*(each for each in values if each.has_nonfinite), *usual]), None)
