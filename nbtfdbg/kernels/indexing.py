"""Reading and combining rows that an index tensor picks. Every index is checked before its use.

All arrays must be C-contiguous. `error` makes what a run raises for an index out of range.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from nbtfdbg.kernels.compiler import Kernel, kernel
from nbtfdbg.kernels.copying import conversion_to, copy
from nbtfdbg.kernels.elementwise import elementwise
from nbtfdbg.kernels.formula import NARROW_TYPES
from nbtfdbg.kernels.intrinsics import advance
from nbtfdbg.kernels.program import ErrorFactory, Program

COMBINERS = ("update", "add", "sub", "mul", "min", "max")
_UPDATE, _ADD, _SUB, _MUL, _MIN, _MAX = range(len(COMBINERS))

_ROW_COST, _BYTE_COST = 3.0, 0.08  # nanoseconds
# Each band of a scatter reads all the indices, so bands pay only where rows are wide.
_MOST_BANDS, _WIDTH_PER_BAND = 8, 16


def _bits(array: np.ndarray) -> np.ndarray:
    """The array as unsigned integers, so that one compiled copy serves all types of a width."""
    return array.view(f"u{array.itemsize}")


def _require_contiguous(*arrays: np.ndarray) -> None:
    if not all(array.flags.c_contiguous for array in arrays):
        raise ValueError("indexing kernels need C-contiguous arrays")


@kernel
def _take(
    start: int,
    stop: int,
    out: Any,
    table: Any,
    indices: Any,
    tables_per_batch: int,
    rows: int,
    count: int,
    width: int,
) -> int:
    number, position = divmod(start, count)
    chosen = advance(indices, number // tables_per_batch * count)
    for task in range(start, stop):
        if position == count:
            number, position = number + 1, 0
            chosen = advance(indices, number // tables_per_batch * count)
        row = np.int64(chosen[position])
        if row < 0 or row >= rows:
            return 1
        source, target = advance(table, (number * rows + row) * width), advance(out, task * width)
        for i in range(width):
            target[i] = source[i]
        position += 1
    return 0


def take(
    program: Program,
    table: np.ndarray,
    indices: np.ndarray,
    axis: int = 0,
    batch_dims: int = 0,
    error: ErrorFactory | None = None,
) -> np.ndarray:
    """`np.take(table, indices, axis)`, done apart for each of `batch_dims` shared leading axes."""
    _require_contiguous(table, indices)
    before, after = table.shape[:axis], table.shape[axis + 1 :]
    if (
        not 0 <= batch_dims <= axis < table.ndim
        or before[:batch_dims] != indices.shape[:batch_dims]
    ):
        raise ValueError(
            f"indices of shape {indices.shape} do not fit axis {axis} of {table.shape}"
        )
    out = program.empty((*before, *indices.shape[batch_dims:], *after), table.dtype)
    if out.size:
        count, width = math.prod(indices.shape[batch_dims:]), math.prod(after)
        tasks = out.size // width
        sizes = math.prod(before[batch_dims:]), table.shape[axis], count, width
        cost = tasks * _ROW_COST + out.nbytes * _BYTE_COST
        program.add(_take, tasks, _bits(out), _bits(table), indices, *sizes, cost=cost, error=error)
    return out


@functools.cache
def _scatter_kernel(combiner: int) -> Kernel:
    @kernel(key=combiner)
    def scatter_rows(
        start: int,
        stop: int,
        table: Any,
        indices: Any,
        updates: Any,
        band: int,
        rows: int,
        count: int,
        width: int,
        skip_negative: int,
    ) -> int:
        for position in range(count):
            row = np.int64(indices[position])
            if row >= rows or (row < 0 and not skip_negative):
                return 1
        for position in range(count):
            row = np.int64(indices[position])
            if start * band <= row < stop * band:
                target, source = advance(table, row * width), advance(updates, position * width)
                for i in range(width):
                    old, new = target[i], source[i]
                    if combiner == _ADD:
                        target[i] = old + new
                    elif combiner == _SUB:
                        target[i] = old - new
                    elif combiner == _MUL:
                        target[i] = old * new
                    elif combiner == _MIN:
                        target[i] = new if (new < old) | (new != new) else old
                    elif combiner == _MAX:
                        target[i] = new if (new > old) | (new != new) else old
                    else:
                        target[i] = new
        return 0

    return scatter_rows


def scatter(
    program: Program,
    table: np.ndarray,
    indices: np.ndarray,
    updates: np.ndarray,
    combine: str = "add",
    error: ErrorFactory | None = None,
    skip_negative: bool = False,
) -> None:
    """Combines `updates[i]` into `table[indices[i]]`, in place. `combine` is one of `COMBINERS`.

    `updates` broadcasts to `indices.shape + table.shape[1:]`. One thread owns each row and applies
    its updates in order, so the bits do not depend on the number of threads. A bad index leaves
    `table` untouched. "min" and "max" pass a NaN on, and 16-bit floats are rounded only once.
    """
    _require_contiguous(table, indices)
    if updates.dtype != table.dtype:
        raise ValueError(f"{updates.dtype} updates do not fit a {table.dtype} table")
    updates = np.broadcast_to(updates, indices.shape + table.shape[1:])
    if not indices.size:
        return
    if combine != "update" and table.dtype in NARROW_TYPES:
        widen = conversion_to(NARROW_TYPES[table.dtype])
        wide, updates = elementwise(program, widen, table), elementwise(program, widen, updates)
        scatter(program, wide, indices, updates, combine, error, skip_negative)
        elementwise(program, conversion_to(table.dtype), wide, out=table)
        return
    if not updates.flags.c_contiguous:
        updates = copy(program, updates)
    if combine == "update":
        table, updates = _bits(table), _bits(updates)
    rows, width = len(table), math.prod(table.shape[1:])
    bands = max(1, min(rows, width // _WIDTH_PER_BAND, _MOST_BANDS))
    sizes = -(-rows // bands), rows, indices.size, width, int(skip_negative)
    cost = indices.size * _ROW_COST + 2 * updates.nbytes * _BYTE_COST
    scatter_rows = _scatter_kernel(COMBINERS.index(combine))
    program.add(scatter_rows, bands, table, indices, updates, *sizes, cost=cost, error=error)


@kernel
def _flatten(start: int, stop: int, out: Any, indices: Any, sizes: Any, depth: int) -> int:
    for task in range(start, stop):
        flat = 0
        for axis in range(depth):
            index = np.int64(indices[task * depth + axis])
            if index < 0 or index >= sizes[axis]:
                return 1
            flat = flat * sizes[axis] + index
        out[task] = flat
    return 0


def flat_indices(
    program: Program, indices: np.ndarray, sizes: Sequence[int], error: ErrorFactory | None = None
) -> np.ndarray:
    """The row-major numbers of the positions in `sizes` that the last axis of `indices` holds."""
    _require_contiguous(indices)
    if indices.shape[-1:] != (len(sizes),):
        raise ValueError(f"indices of shape {indices.shape} are no positions in {tuple(sizes)}")
    out = program.empty(indices.shape[:-1], np.int64)
    cost = out.size * _ROW_COST
    program.add(_flatten, out.size, out, indices, tuple(sizes), len(sizes), cost=cost, error=error)
    return out
