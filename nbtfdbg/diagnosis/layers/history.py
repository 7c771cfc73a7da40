"""What was measured of the layers, as users get it and as the panel and the saved file do."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nbtfdbg.kernels.statistics import (
    FIELDS,
    MAX,
    MEAN,
    MIN,
    NAN,
    NEG_INF,
    SIZE,
    STD,
    TensorStats,
    stats_from_row,
)
from nbtfdbg.runs.run import Series

QUANTITIES = "output", "gradient", "weights", "update"
OUTPUT, GRADIENT, WEIGHTS, UPDATE = range(len(QUANTITIES))
NOTHING = np.array([0] * MIN + [np.nan] * (len(FIELDS) - MIN))  # the statistics of no elements


@dataclass(frozen=True)
class LayerHistory:
    """One layer on each of some `steps`. `gradient`, `weights` and `update` are over all of its
    trainable weights together. What a layer lacks has a `size` of 0."""

    steps: list[int]
    output: list[TensorStats]
    gradient: list[TensorStats]
    weights: list[TensorStats]
    update: list[TensorStats]

    def __repr__(self) -> str:
        reach = f", from {self.steps[0]:,} to {self.steps[-1]:,}" if self.steps else ""
        return f"<LayerHistory of {len(self.steps)} steps{reach}>"


class Layer(NamedTuple):
    """A Keras layer, or a name scope, whose `kind` is empty. `parent` is another's `name`."""

    name: str
    path: str
    kind: str
    parent: str | None


@dataclass(frozen=True, eq=False)
class Loop:
    """The layers of one training loop, each before its own. `rows` is [layers, steps, QUANTITIES,
    FIELDS]. `lead_up` are the steps that end with its first fault, if it has one."""

    series: Series
    layers: Sequence[Layer]
    steps: Sequence[int]
    rows: np.ndarray
    lead_up: range = range(0)
    doubt: str | None = None


def histories(loops: Sequence[Loop]) -> dict[str, LayerHistory]:
    """A layer that is in several loops goes by the first that trains it."""
    chosen: dict[str, dict[str, tuple[Loop, np.ndarray]]] = {}  # by name, and then by path
    for loop in loops:
        for layer, rows in zip(loop.layers, loop.rows):
            paths = chosen.setdefault(layer.name, {})
            earlier = paths.get(layer.path)
            if earlier is None or (_is_trained(rows) and not _is_trained(earlier[1])):
                paths[layer.path] = loop, rows
    return {
        (name if len(paths) == 1 else path): LayerHistory(
            list(loop.steps), *(list(map(stats_from_row, each)) for each in rows.swapaxes(0, 1))
        )
        for name, paths in chosen.items()
        for path, (loop, rows) in paths.items()
    }


def _is_trained(rows: np.ndarray) -> bool:
    return bool(rows[:, GRADIENT, SIZE].any())


def pooled(parts: np.ndarray) -> np.ndarray:
    """The statistics of several tensors together, from theirs along the first axis."""
    if len(parts) == 1:
        return parts[0]
    counts = parts[..., SIZE] - parts[..., NAN : NEG_INF + 1].sum(-1)
    whole = np.zeros(parts.shape[1:])
    whole[..., :MIN] = parts[..., :MIN].sum(0)
    whole[..., MIN] = np.fmin.reduce(parts[..., MIN], initial=np.nan)
    whole[..., MAX] = np.fmax.reduce(parts[..., MAX], initial=np.nan)
    with np.errstate(all="ignore"):
        shares, unit = counts / counts.sum(0), np.fmax(-whole[..., MIN], whole[..., MAX])
        unit = np.where(unit == 0, 1, unit)  # or the squares could overflow
        means, spreads = (np.nan_to_num(parts[..., field]) / unit for field in (MEAN, STD))
        mean = (shares * means).sum(0)
        whole[..., MEAN] = mean * unit
        whole[..., STD] = np.sqrt((shares * (spreads**2 + (means - mean) ** 2)).sum(0)) * unit
    return whole


def levels(rows: np.ndarray) -> np.ndarray:
    """The root mean square of each of the QUANTITIES, and the update's over that of the weights.

    It is Inf where there is NaN or Inf, and NaN where there is nothing to measure.
    """
    sizes = np.hypot(rows[..., MEAN], rows[..., STD])
    weights = sizes[..., WEIGHTS]
    sizes[..., UPDATE] /= np.where(weights > 0, weights, np.nan)
    return np.where(rows[..., NAN : NEG_INF + 1].any(-1), np.inf, sizes)
