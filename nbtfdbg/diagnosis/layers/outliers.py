"""The layer that went first when training failed, or else those that are unlike the others."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from nbtfdbg.diagnosis.layers.history import GRADIENT, OUTPUT, UPDATE, WEIGHTS, Loop, levels

FAR = 10  # times the usual level
_BLOWN_UP = 1000
_FEWEST_PEERS = 3
_LAST_FEW = 3  # samples
# As they come about within a step. With each, whether that goes from the last layer to the first.
_IN_A_STEP = (WEIGHTS, False), (OUTPUT, False), (GRADIENT, True), (UPDATE, True)


class Outlier(NamedTuple):
    """`layer` is a place in the loop's layers. `factor` compares its level with the usual one.

    `how` is "grew" (beside its own past, and stayed so until the blow-up), "spoiled" (by NaN or
    Inf), "kind" (beside the layers of its kind), or "all" (beside the nearest of all others).
    """

    layer: int
    quantity: int
    step: int
    how: str
    factor: float = math.nan


def outliers(loop: Loop) -> list[Outlier]:
    """The most telling first. Only the innermost layers count, since the rest repeat them."""
    sizes = levels(loop.rows)
    numbers = {layer.name: number for number, layer in enumerate(loop.layers)}
    is_known, is_repeat = ~np.isnan(sizes), np.zeros(sizes.shape, bool)
    for number, layer in enumerate(loop.layers):
        if layer.parent in numbers:
            parent = numbers[layer.parent]
            # A layer may spoil what its sublayers left sound.
            is_repeat[parent] |= is_known[number] & (
                np.isinf(sizes[number]) | ~np.isinf(sizes[parent])
            )
    sizes[is_repeat] = np.nan
    spoiled = _first(np.isinf(sizes), loop.steps, "spoiled")
    sound = sizes[:, : loop.steps.index(spoiled.step)] if spoiled else sizes
    usual = _usual_levels(sound)
    factors = sound / usual
    # A blow-up lasts. Gradients and updates vary too much to show one, though they may begin it.
    is_blown = (factors >= _BLOWN_UP) & (sound[:, -1:] >= _BLOWN_UP * usual)
    blown = np.flatnonzero(is_blown[..., [OUTPUT, WEIGHTS]].any(axis=(0, 2)))
    if spoiled is None and not blown.size:
        return sorted(_unlike(loop, sizes), key=lambda each: -_distance(each.factor))
    grown = _first_to_grow(factors[:, : blown[0] + 1] if blown.size else factors, loop.steps)
    return [each for each in (grown, spoiled) if each is not None]


def _first(flags: np.ndarray, steps: Sequence[int], how: str) -> Outlier | None:
    for column in np.flatnonzero(flags.any(axis=(0, 2))).tolist()[:1]:
        for quantity, is_backward in _IN_A_STEP:
            if layers := np.flatnonzero(flags[:, column, quantity]).tolist():
                return Outlier(layers[-1 if is_backward else 0], quantity, steps[column], how)
    return None


def _usual_levels(sizes: np.ndarray) -> np.ndarray:
    """For each step, the median of the first half of those before it."""
    usual = np.full(sizes.shape, np.nan)
    for column in range(1, sizes.shape[1]):
        usual[:, column] = np.median(sizes[:, : (column + 1) // 2], axis=1)
    return np.where(usual > 0, usual, np.nan)


def _first_to_grow(factors: np.ndarray, steps: Sequence[int]) -> Outlier | None:
    stays_far = np.logical_and.accumulate(factors[:, ::-1] >= FAR, axis=1)[:, ::-1]
    if (first := _first(stays_far, steps, "grew")) is None:
        return None
    at = np.s_[:, steps.index(first.step), first.quantity]
    factor = np.where(stays_far[at], factors[at], 0)
    # All weights are updated at once, so of those the one that grew most is named.
    layer = int(factor.argmax()) if first.quantity in (WEIGHTS, UPDATE) else first.layer
    return first._replace(layer=layer, factor=float(factor[layer]))


def _unlike(loop: Loop, sizes: np.ndarray) -> Iterator[Outlier]:
    """For each quantity, the layer whose median over the run is furthest from its peers'."""
    kinds = np.array([layer.kind for layer in loop.layers])
    for quantity in OUTPUT, GRADIENT, WEIGHTS, UPDATE:
        known = np.flatnonzero(~np.isnan(sizes[..., quantity]).all(axis=1))
        if len(known) < _FEWEST_PEERS:
            continue
        usual, found = np.nanmedian(sizes[known, :, quantity], axis=1), []
        usual[(sizes[known, -_LAST_FEW:, quantity] == 0).all(axis=1)] = 0  # it has died
        for number, layer in enumerate(known.tolist()):
            others = np.delete(usual, number)
            alike = others[(np.delete(kinds[known], number) == kinds[layer]) & (others > 0)]
            if len(alike) >= _FEWEST_PEERS:
                how, factor = "kind", usual[number] / np.median(alike)
            elif others.any():
                how, factor = "all", min(usual[number] / others[others > 0], key=_distance)
            else:
                continue
            found.append(Outlier(layer, quantity, loop.steps[-1], how, float(factor)))
        furthest = max(found, key=lambda each: _distance(each.factor), default=None)
        if furthest and _distance(furthest.factor) >= FAR:
            yield furthest


def _distance(factor: float) -> float:
    return max(factor, 1 / factor) if factor else math.inf
