"""The tracer's numbers, worked out from rows of the statistics that recordings also use."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from nbtfdbg.kernels.statistics import MAX, MEAN, MIN, NAN, NEG_INF, POS_INF, SIZE, STD

NOT_COMPUTED = -1.0
_SMALL = 1e-6

Formula = Callable[[np.ndarray], np.ndarray]

# Each takes one column a tensor, and holds where all elements are finite and there are some.
_OF_FINITE: dict[str, Formula] = {
    "nan-inf": lambda stats: np.zeros(stats.shape[1]),
    "norm": lambda stats: np.hypot(stats[MEAN], stats[STD]) * np.sqrt(stats[SIZE]),
    "max": lambda stats: stats[MAX],
    "min": lambda stats: stats[MIN],
    "max-abs": lambda stats: np.maximum(abs(stats[MAX]), abs(stats[MIN])),
    "mean": lambda stats: stats[MEAN],
    "var": lambda stats: stats[STD] ** 2,
    "size": lambda stats: stats[SIZE],
}


def signature(name: str, rows: np.ndarray) -> np.ndarray:
    """One float64 for each row of a statistics table. NaN and Inf spread as in arithmetic."""
    stats = rows.T
    values = _OF_FINITE[name](stats)
    is_ordinary = np.count_nonzero(stats[SIZE]) == len(rows) and not np.count_nonzero(
        stats[NAN : NEG_INF + 1]
    )
    return values if is_ordinary else _with_special_cases(name, stats, values)


def _with_special_cases(name: str, stats: np.ndarray, values: np.ndarray) -> np.ndarray:
    has_nan, has_top, has_bottom = stats[NAN] > 0, stats[POS_INF] > 0, stats[NEG_INF] > 0
    has_inf = has_top | has_bottom
    has_no_finite = stats[SIZE] == stats[NAN] + stats[POS_INF] + stats[NEG_INF]
    if name == "size":
        return values
    if name == "nan-inf":
        return (has_nan | has_inf).astype(float)
    cases = {  # the first that applies decides
        "norm": [(has_inf, np.inf), (has_no_finite, 0.0)],
        "max": [(has_top, np.inf), (has_no_finite, -np.inf)],
        "min": [(has_bottom, -np.inf), (has_no_finite, np.inf)],
        "max-abs": [(has_inf, np.inf), (has_no_finite, -np.inf)],
        "mean": [(has_top & has_bottom, np.nan), (has_top, np.inf), (has_bottom, -np.inf)],
        "var": [(has_inf, np.nan)],
    }[name]
    conditions, results = zip((has_nan, np.nan), *cases)
    return np.select(conditions, results, values)


def sparsity(value: np.ndarray) -> float:
    """The share of elements that are nearly zero: the one signature that statistics lack."""
    if not value.size:
        return np.nan
    as_float = abs(value) if value.dtype.kind == "c" else value
    return np.count_nonzero(abs(as_float.astype(np.float32, copy=False)) < _SMALL) / value.size
