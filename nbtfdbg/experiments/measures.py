"""How far apart two values are, and which values of two traces belong together."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from nbtfdbg.graph.faults import position_of
from nbtfdbg.runs.trace import Position, Trace, Value
from nbtfdbg.runtime.observer import Iteration


class Key(NamedTuple):
    """Names a value in any trace. `is_update` marks a variable as the step left it."""

    tensor: str
    iteration: Iteration = ()
    is_update: bool = False


class Gap(NamedTuple):
    """The largest difference, where it is, and the largest finite magnitude on either side."""

    absolute: float
    position: Position | None
    scale: float

    @property
    def relative(self) -> float:
        return self.absolute / self.scale if self.scale else np.inf if self.absolute else 0.0


def keyed_values(trace: Trace) -> dict[Key, Value]:
    """Every array of a step: feeds, variables, results in the order of execution, updates."""
    found = sorted(_values(trace), key=lambda item: _order(item[1]))
    return {key: value for key, value in found if isinstance(value.array, np.ndarray)}


def _values(trace: Trace) -> Iterator[tuple[Key, Value]]:
    for tensor, passes in trace.values.items():
        for iteration, value in passes.items():
            if value.variable is None or (value.tensor is tensor and value.event is None):
                yield Key(tensor.name, iteration), value
    for value in trace.variables.values():
        yield Key(value.name, (), value.event is not None), value


def _order(value: Value) -> int:
    return value.event.number if value.event else -1 if value.variable else -2


def widened(array: np.ndarray) -> np.ndarray:
    return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64)


def differences(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The size of each difference. NaN equals NaN, and is infinitely far from any other number."""
    if a.dtype == object or b.dtype == object:
        return np.asarray(a != b, np.float64)
    with np.errstate(all="ignore"):
        x, y = widened(a), widened(b)
        sizes = np.asarray(np.abs(x - y))
        if a.dtype.kind in "iu":  # large integers can differ by less than float64 resolves
            return np.maximum(sizes, a != b)
        if np.isfinite(sizes).all():
            return sizes
        is_same = (x == y) | (np.isnan(x) & np.isnan(y))
        return np.where(is_same, 0.0, np.where(np.isnan(sizes), np.inf, sizes))


def signed_differences(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """`a - b` for real numbers, but 0 where both have the same NaN or Inf. Else `differences`."""
    sizes = differences(a, b)
    if a.dtype.kind in "Oc" or b.dtype.kind in "Oc":
        return sizes
    with np.errstate(all="ignore"):
        return np.where(sizes == 0, 0.0, widened(a) - widened(b))


def largest(array: np.ndarray) -> float:
    if array.dtype == object:
        return 1.0
    sizes = np.abs(widened(array))
    return float(np.max(sizes, initial=0.0, where=np.isfinite(sizes)))


def gap_between(a: np.ndarray, b: np.ndarray) -> Gap:
    if a.shape != b.shape:
        return Gap(np.inf, None, 0.0)
    if np.array_equal(a, b):
        return Gap(0.0, None, 0.0)
    sizes = differences(a, b)
    position = position_of(sizes.argmax(), sizes.shape)
    return Gap(float(sizes[position]), position, max(largest(a), largest(b)))
