"""The statistics of a tensor, in about the time it takes to read it.

Blocks are summarised on their own and then merged, so the result does not depend on threads. One
vector pass serves a block of ordinary numbers. Its sums show when they cannot be trusted (NaN,
Inf, squares out of range, a large mean with a small spread), and only then is it read again.
"""

import functools
import math
import threading
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from nbtfdbg.kernels.buffers import data_address
from nbtfdbg.kernels.compiler import helper, kernel
from nbtfdbg.kernels.copying import contiguous
from nbtfdbg.kernels.denormals import KEEP
from nbtfdbg.kernels.elementwise import elementwise
from nbtfdbg.kernels.formula import FLOAT32, FLOAT64, NARROW_TYPES, Expr
from nbtfdbg.kernels.intrinsics import advance, pointer_at, switch_denormals
from nbtfdbg.kernels.moments import power_of_two_below, scan, shifted_sums
from nbtfdbg.kernels.program import Program


class TensorStats(NamedTuple):
    """Counts, and `min`, `max`, `mean` and `std` of the finite elements (NaN if there are none)."""

    size: int
    nan: int
    pos_inf: int
    neg_inf: int
    zeros: int
    min: float
    max: float
    mean: float
    std: float


FIELDS = TensorStats._fields
SIZE, NAN, POS_INF, NEG_INF, ZEROS, MIN, MAX, MEAN, STD = range(len(FIELDS))
_ROW = len(FIELDS)

_BLOCK = 8192
_CONVERTED_AT_ONCE = 128 * _BLOCK
_WORTH_A_LAUNCH = 16  # arrays
_COST = 0.06  # nanoseconds for each element
# Squares of float32 values in this range neither overflow in a block's sum nor lose digits.
_SMALLEST_UNSCALED, _LARGEST_UNSCALED = 2.0**-50, 2.0**50
# A variance below this share of the mean square has lost too many digits in the subtraction.
_CANCELLATION = 1 / 128


@helper
def _count_nonfinite(x: Any, size: int, row: Any) -> None:
    nan = positive = negative = 0
    low, high = math.inf, -math.inf
    for i in range(size):
        value = np.float64(x[i])
        nan += value != value
        positive += value == math.inf
        negative += value == -math.inf
        if abs(value) < math.inf:
            low = value if value < low else low
            high = value if value > high else high
    row[NAN], row[POS_INF], row[NEG_INF], row[MIN], row[MAX] = nan, positive, negative, low, high


@helper
def _finite_count(row: Any) -> Any:
    return row[SIZE] - row[NAN] - row[POS_INF] - row[NEG_INF]


@helper
def _largest(low: float, high: float) -> float:
    return high if high > -low else -low


@helper
def _summarize(x: Any, size: int, row: Any) -> None:
    # Until the end, MEAN holds a sum and STD a sum of squares.
    scan(x, size, advance(row, ZEROS))
    row[SIZE] = size
    row[NAN] = row[POS_INF] = row[NEG_INF] = 0.0
    if math.isnan(row[STD]) or _largest(row[MIN], row[MAX]) == math.inf:
        _count_nonfinite(x, size, row)
    count, low, high = _finite_count(row), row[MIN], row[MAX]
    if not low < high:
        row[MEAN], row[STD] = low, 0.0
        if count == 0:
            row[MIN] = row[MAX] = row[MEAN] = row[STD] = math.nan
        return
    largest, scale, pivot = _largest(low, high), 1.0, 0.0
    is_trusted = count == size and _SMALLEST_UNSCALED < largest < _LARGEST_UNSCALED
    if not is_trusted:
        scale = 1 / power_of_two_below(largest, x)
    for _ in range(3):
        if not is_trusted:
            pivot = shifted_sums(x, size, scale, pivot, advance(row, MEAN))
        offset, mean_square = row[MEAN] / count, row[STD] / count
        variance = mean_square - offset * offset
        pivot += offset
        if variance > _CANCELLATION * mean_square:
            break
        is_trusted = False
    mean = pivot / scale
    row[MEAN] = low if mean < low else high if mean > high else mean
    row[STD] = math.sqrt(variance if variance > 0 else 0.0) / scale


@helper
def _summarize_range(start: int, stop: int, x: Any, size: int, rows: Any) -> None:
    mode = switch_denormals(KEEP)  # a denormal in the data is reported as what it is
    for block in range(start, stop):
        left = size - block * _BLOCK
        length = left if left < _BLOCK else _BLOCK
        _summarize(advance(x, block * _BLOCK), length, advance(rows, block * _ROW))
    switch_denormals(mode)


@kernel
def _summarize_blocks(start: int, stop: int, x: Any, size: int, rows: Any) -> None:
    _summarize_range(start, stop, x, size, rows)


@kernel
def _summarize_blocks_at(
    start: int, stop: int, address: Any, like: Any, size: int, rows: Any
) -> None:
    """Of an array whose address is given anew for each run."""
    _summarize_range(start, stop, pointer_at(like, address[0]), size, rows)


@kernel
def _summarize_each(start: int, stop: int, x: Any, size: int, rows: Any) -> None:
    """Of arrays that lie one after another, and are no larger than a block."""
    mode = switch_denormals(KEEP)
    for number in range(start, stop):
        _summarize(advance(x, number * size), size, advance(rows, number * _ROW))
    switch_denormals(mode)


@kernel
def _merge(start: int, stop: int, rows: Any, blocks: int, out: Any) -> None:
    mode = switch_denormals(KEEP)
    low, high, pivot = math.inf, -math.inf, math.nan
    out[SIZE] = out[NAN] = out[POS_INF] = out[NEG_INF] = out[ZEROS] = 0.0
    for block in range(blocks):
        row = advance(rows, block * _ROW)
        for field in range(MIN):
            out[field] += row[field]
        low = row[MIN] if row[MIN] < low else low
        high = row[MAX] if row[MAX] > high else high
    count = _finite_count(out)
    scale = 1 / power_of_two_below(_largest(low, high), rows)
    # Pooled one block at a time, so that equal means leave no rounding error.
    seen = squares = 0.0
    for block in range(blocks):
        row = advance(rows, block * _ROW)
        weight, mean, spread = _finite_count(row), row[MEAN] * scale, row[STD] * scale
        if weight:
            gap = mean - pivot if seen else 0.0
            share = weight / (seen + weight)
            pivot = pivot + gap * share if seen else mean
            squares += weight * spread * spread + seen * share * gap * gap
            seen += weight
    out[MIN], out[MAX] = (low, high) if count else (math.nan, math.nan)
    out[MEAN], out[STD] = pivot / scale, math.sqrt(squares / count) / scale
    switch_denormals(mode)


def _float_for(dtype: np.dtype) -> np.dtype:
    return FLOAT32 if dtype.itemsize <= 2 or dtype == FLOAT32 else FLOAT64


def _as_float(x: Expr) -> Expr:
    return x.astype(_float_for(x.dtype))


def statistics(program: Program, x: np.ndarray, row: np.ndarray) -> None:
    """Launches what fills `row`, which is one float64 for each of `FIELDS`."""
    flat = contiguous(program, x).reshape(-1)
    blocks = max(-(-flat.size // _BLOCK), 1)
    rows = row.reshape(1, _ROW) if blocks == 1 else program.empty((blocks, _ROW), FLOAT64)
    if flat.dtype in (FLOAT32, FLOAT64):
        program.add(_summarize_blocks, blocks, flat, flat.size, rows, cost=flat.size * _COST)
    else:
        floats = None
        for start in range(0, blocks * _BLOCK, _CONVERTED_AT_ONCE):
            part = flat[start : start + _CONVERTED_AT_ONCE]
            out = None if floats is None else floats[: part.size]
            floats = elementwise(program, _as_float, part, out=out)
            own = rows[start // _BLOCK : (start + _CONVERTED_AT_ONCE) // _BLOCK]
            program.add(_summarize_blocks, len(own), floats, part.size, own, cost=part.size * _COST)
    if blocks > 1:
        program.add(_merge, 1, rows, blocks, row)


class Meter:
    """Measures arrays like these again and again, in one native call, on one thread at a time.

    Binding takes longer than reading a batch does. So small arrays are copied into buffers that
    were bound, and large ones are read at their addresses. `can_meter` must hold of all.
    """

    def __init__(self, arrays: Sequence[np.ndarray]) -> None:
        self._program, self._rows = Program(), np.empty((len(arrays), _ROW))
        self._addresses = np.zeros(len(arrays), np.int64)
        self._buffers: list[np.ndarray | None] = []
        for number, (x, row) in enumerate(zip(arrays, self._rows)):
            self._buffers.append(buffer := np.empty(x.shape, x.dtype) if x.size <= _BLOCK else None)
            if buffer is not None:
                statistics(self._program, buffer, row)
                continue
            blocks, add = -(-x.size // _BLOCK), self._program.add
            rows, like = self._program.empty((blocks, _ROW), FLOAT64), np.empty(1, x.dtype)
            address = self._addresses[number:]
            add(_summarize_blocks_at, blocks, address, like, x.size, rows, cost=x.size * _COST)
            add(_merge, 1, rows, blocks, row)

    def __call__(self, arrays: Iterable[np.ndarray]) -> np.ndarray:
        for number, (x, buffer) in enumerate(zip(arrays, self._buffers)):
            if buffer is None:
                self._addresses[number] = data_address(x)
            else:
                buffer[...] = x
        self._program.run()
        return self._rows.copy()


def can_meter(x: np.ndarray) -> bool:
    if x.size <= _BLOCK:
        return x.dtype.kind in "biuf" or x.dtype in NARROW_TYPES
    return x.dtype in (FLOAT32, FLOAT64) and x.flags.c_contiguous


def statistics_row(x: np.ndarray) -> np.ndarray:
    """`FIELDS` of an array, now. Complex numbers count by size; what is no number has only one."""
    if x.dtype.kind == "c":
        x = np.abs(x)
    if can_meter(x):
        return _meter_for(x.size, x.dtype, threading.get_ident())([x.reshape(-1)])[0]
    if x.dtype.kind not in "biuf" and x.dtype not in NARROW_TYPES:
        return np.array([x.size, 0, 0, 0, 0, *[math.nan] * 4])
    program, row = Program(), np.empty(_ROW)
    statistics(program, x, row)
    program.run()
    return row


@functools.lru_cache(maxsize=512)
def _meter_for(size: int, dtype: np.dtype, thread: int) -> Meter:
    return Meter([np.broadcast_to(np.zeros((), dtype), size)])


def statistics_rows(arrays: Sequence[np.ndarray]) -> np.ndarray:
    """The `statistics_row` of each. Small ones of a kind share a launch."""
    rows, kinds = np.empty((len(arrays), _ROW)), defaultdict(list)
    for number, x in enumerate(arrays):
        kinds[x.shape, x.dtype].append(number)
    for (shape, dtype), numbers in kinds.items():
        size = math.prod(shape)
        if len(numbers) < _WORTH_A_LAUNCH or not 0 < size <= _BLOCK or dtype.kind not in "biuf":
            rows[numbers] = [statistics_row(arrays[number]) for number in numbers]
            continue
        stack = np.array([arrays[number] for number in numbers], _float_for(dtype))
        program, own = Program(), np.empty((len(numbers), _ROW))
        program.add(_summarize_each, len(numbers), stack, size, own)
        program.run()
        rows[numbers] = own
    return rows


def stats_from_row(row: np.ndarray) -> TensorStats:
    fields = row.tolist()
    return TensorStats._make([*map(int, fields[:MIN]), *fields[MIN:]])


def tensor_stats(array: ArrayLike) -> TensorStats:
    """How many elements are NaN, infinite or zero, and the range and moments of the finite ones."""
    x = np.asarray(array)
    if x.dtype.kind in "iuf":
        native = FLOAT64 if x.itemsize > 8 else x.dtype.newbyteorder("=")
        x = np.require(x, native, "A")
    return stats_from_row(statistics_row(x.ravel("K")))
