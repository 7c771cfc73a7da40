"""Tensor Tracer's numbers, worked out from rows of statistics with no further pass over a tensor.

Statistics describe the finite elements and count the others. Here NaN and Inf spread again, as
they would in arithmetic on the whole tensor.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from nbtfdbg.kernels.compiler import helper, kernel
from nbtfdbg.kernels.intrinsics import advance
from nbtfdbg.kernels.program import Program
from nbtfdbg.kernels.statistics import FIELDS, MAX, MEAN, MIN, NAN, NEG_INF, POS_INF, SIZE, STD

NOT_COMPUTED = -1.0

_NAMES = ("size", "nan-inf", "max", "min", "max-abs", "norm", "mean", "var")
_SIZE, _NAN_INF, _MAX, _MIN, _MAX_ABS, _NORM, _MEAN, _VAR = range(len(_NAMES))
_ROW = len(FIELDS)
_SMALL = 1e-6


@helper
def _signature(kind: int, row: Any) -> float:
    infinite = row[POS_INF] + row[NEG_INF]
    if kind == _SIZE:
        return row[SIZE]
    if kind == _NAN_INF:
        return 1.0 if row[NAN] + infinite > 0 else 0.0
    if row[NAN] > 0:
        return math.nan
    has_finite = row[SIZE] > infinite
    high = math.inf if row[POS_INF] > 0 else row[MAX] if has_finite else -math.inf
    low = -math.inf if row[NEG_INF] > 0 else row[MIN] if has_finite else math.inf
    if kind == _MAX:
        return high
    if kind == _MIN:
        return low
    if kind == _MAX_ABS:
        return high if high >= -low else -low
    if kind == _MEAN:
        return high + low if infinite > 0 else row[MEAN]
    if kind == _VAR:
        return math.nan if infinite > 0 else row[STD] * row[STD]
    if infinite > 0 or not has_finite:
        return math.inf if infinite > 0 else 0.0
    return math.sqrt(row[SIZE] * (row[MEAN] * row[MEAN] + row[STD] * row[STD]))


@kernel
def _fill(start: int, stop: int, rows: Any, sources: Any, kind: int, out: Any, stride: int) -> None:
    for index in range(start, stop):
        row = sources[index]
        value = NOT_COMPUTED if row < 0 else _signature(kind, advance(rows, row * _ROW))
        out[index * stride] = value


class SignatureTable:
    """Turns statistics into `numbers`, which is [tensors, signatures], on buffers bound once.

    The column of a signature that statistics cannot give is left to the caller.
    """

    def __init__(self, tensors: int, signatures: Sequence[str]) -> None:
        self.numbers = np.full((tensors, len(signatures)), NOT_COMPUTED, np.float32)
        self._signatures = signatures
        self.arrange(np.full(tensors, -1, np.int64), 0)

    def arrange(self, sources: np.ndarray, row_count: int) -> None:
        """Says which of the coming rows each tensor has. A negative one gives `NOT_COMPUTED`."""
        assert len(sources) == len(self.numbers) and sources.max(initial=-1) < row_count
        self._rows, self._program = np.empty((row_count, _ROW)), Program()
        for column, name in enumerate(self._signatures):
            if name in _NAMES:
                out, stride = self.numbers.reshape(-1)[column:], len(self._signatures)
                kind = _NAMES.index(name)
                self._program.add(_fill, len(sources), self._rows, sources, kind, out, stride)

    def compute(self, tables: Sequence[np.ndarray]) -> np.ndarray:
        """The rows that `arrange` numbered are those of these tables, one after another."""
        if tables:
            np.concatenate(tables, out=self._rows)
        self._program.run()
        return self.numbers


def sparsity(value: np.ndarray) -> float:
    """The share of elements that are nearly zero: the one signature that needs the values."""
    if not value.size:
        return math.nan
    real = abs(value) if value.dtype.kind == "c" else value
    return np.count_nonzero(abs(real.astype(np.float32, copy=False)) < _SMALL) / value.size
