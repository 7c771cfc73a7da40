"""Sums of products over strided axes: the one kernel behind matrix products and convolutions.

    out[batch, row, column] = sum over step of a[batch, row, step] * b[batch, step, column]

The batch, the rows and the steps may each be several axes with any strides, which may overlap, as
the patches of an image do. The kernel sees each group as a table of offsets.

The order of a sum depends on the sizes alone: not on strides, addresses or the number of threads.
"""

import functools
import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from nbtfdbg.kernels import tile as tiles
from nbtfdbg.kernels.compiler import Kernel, kernel
from nbtfdbg.kernels.intrinsics import advance
from nbtfdbg.kernels.program import Program
from nbtfdbg.kernels.threads import thread_count
from nbtfdbg.kernels.tile import MAX_DEPTH, STRIP_BYTES, TALL, Tile, reserve_panels

_DTYPES = frozenset(map(np.dtype, (np.float32, np.float64, np.int32, np.int64)))

# A task's part of `a` stays in the second-level cache, and repays packing its part of `b`.
_MAX_BLOCK_ROWS = 256
_MAX_BLOCK_BYTES = 2048
_TASKS_PER_THREAD = 8

# A long sum with few outputs is cut into parts, so that threads can share it.
_MIN_PART_DEPTH = 1024
_MAX_PARTS = 32
_MAX_OUTPUTS_TO_CUT = 1 << 16

_NANOSECONDS_PER_VECTOR = 0.2
_NANOSECONDS_PER_TASK = 50


class Axis(NamedTuple):
    """A loop: its length, and how many elements each turn moves on in each array."""

    size: int
    a: int = 0
    b: int = 0
    out: int = 0


class Contraction(NamedTuple):
    """The loops of a product, and the offsets in `a`, `b` and `out` at which they start.

    Rows do not move in `b`, nor steps in `out`. Columns are adjacent in `out`. In `a` they do not
    move, or else they are adjacent, which gives each column a sum of its own inputs.
    """

    batch: tuple[Axis, ...]
    rows: tuple[Axis, ...]
    steps: tuple[Axis, ...]
    columns: Axis
    origin: tuple[int, int, int] = (0, 0, 0)


def contract(
    program: Program, loops: Contraction, a: np.ndarray, b: np.ndarray, out: np.ndarray
) -> None:
    """Writes those elements of the contiguous buffer `out` that `loops` reaches."""
    if not a.dtype == b.dtype == out.dtype or a.dtype not in _DTYPES:
        raise TypeError(f"Cannot multiply arrays of {a.dtype} and {b.dtype}.")
    launch = _plan(loops, tiles.NATIVE_TILE, out.itemsize, out.size, thread_count())
    if launch is None:
        return
    parts = launch.parts
    sums = out if parts == 1 else program.empty((parts, out.size), out.dtype)
    program.add(launch.kernel, launch.tasks, a, b, sums, *launch.arguments, cost=launch.cost)
    if parts > 1:
        add_parts = Contraction((), (), (Axis(parts, b=out.size),), Axis(out.size, b=1, out=1))
        contract(program, add_parts, np.ones(1, out.dtype), sums, out)


class _Launch(NamedTuple):
    kernel: Kernel
    tasks: int
    parts: int
    cost: float
    arguments: tuple[Any, ...]


@functools.lru_cache(maxsize=256)
def _plan(
    loops: Contraction, tile: Tile, itemsize: int, out_size: int, threads: int
) -> _Launch | None:
    batch, rows, steps = (math.prod(axis.size for axis in axes) for axes in loops[:3])
    columns = loops.columns.size
    outputs = batch * rows * columns
    if not outputs:
        return None
    parts = 1
    if outputs == out_size <= _MAX_OUTPUTS_TO_CUT and steps >= 2 * _MIN_PART_DEPTH:
        parts = min(1 << (steps // _MIN_PART_DEPTH).bit_length() - 1, _MAX_PARTS)
    width = tile.panel_bytes // itemsize
    row_blocks, column_blocks = _cut(batch * parts, rows, columns * itemsize, tile, threads)
    tasks = batch * parts * row_blocks * column_blocks
    vectors = batch * max(rows, TALL) * (steps + 4) * -(-columns * itemsize // tile.vector_bytes)

    a_origin, b_origin, out_origin = loops.origin
    arguments = (
        offsets(((axis.size, axis.a) for axis in loops.batch), a_origin),
        offsets(((axis.size, axis.b) for axis in loops.batch), b_origin),
        offsets(((axis.size, axis.out) for axis in loops.batch), out_origin),
        offsets((axis.size, axis.a) for axis in loops.rows),
        offsets((axis.size, axis.out) for axis in loops.rows),
        offsets((axis.size, axis.a) for axis in loops.steps),
        offsets((axis.size, axis.b) for axis in loops.steps),
        # Blocks of rows are even, which tall and short tiles cover without waste.
        _bounds(rows, row_blocks, 2),
        _bounds(columns, column_blocks, width),
        _bounds(steps, parts, 1),
        row_blocks,
        column_blocks,
        parts,
        out_size,
        loops.columns.b,
        STRIP_BYTES // itemsize,
    )
    cost = vectors * _NANOSECONDS_PER_VECTOR + tasks * _NANOSECONDS_PER_TASK
    return _Launch(_kernel(tile, loops.columns.a), tasks, parts, cost, arguments)


def offsets(loops: Iterable[tuple[int, int]], origin: int = 0) -> np.ndarray:
    """The offsets that nested loops of given sizes and strides visit, in order."""
    offsets = np.array([origin], np.int64)
    for size, stride in loops:
        offsets = (offsets[:, None] + np.arange(size) * stride).ravel()
    return offsets


def _bounds(size: int, blocks: int, multiple: int) -> np.ndarray:
    """Where nearly equal blocks begin and end, if each begins on a multiple."""
    return np.minimum(np.arange(blocks + 1) * -(-size // multiple) // blocks * multiple, size)


def _cut(products: int, rows: int, row_bytes: int, tile: Tile, threads: int) -> tuple[int, int]:
    """Into how many blocks of rows and of columns to cut each product."""
    wanted = threads * _TASKS_PER_THREAD
    row_blocks = -(-rows // _MAX_BLOCK_ROWS)
    # Cutting between strips repeats no packing, so it is nearly free.
    column_blocks = min(-(-row_bytes // STRIP_BYTES), -(-wanted // (products * row_blocks)))
    column_blocks = max(column_blocks, -(-row_bytes // _MAX_BLOCK_BYTES))
    while (tasks := products * row_blocks * column_blocks) < 2 * wanted and tasks % threads:
        height, panels = rows // row_blocks, row_bytes // column_blocks // tile.panel_bytes
        if panels >= 2 and panels * 16 >= height:
            column_blocks += 1
        elif height >= 2 * TALL:
            row_blocks += 1
        else:
            break
    return row_blocks, column_blocks


@functools.cache
def _kernel(tile: Tile, per_column: int) -> Kernel:
    pack, multiply = tiles.packer(tile), tiles.multiplier(tile, bool(per_column))

    @kernel(key=(tile, per_column))
    def sum_products(
        start: int,
        stop: int,
        a: Any,
        b: Any,
        out: Any,
        a_batch: Any,
        b_batch: Any,
        out_batch: Any,
        a_rows: Any,
        out_rows: Any,
        a_steps: Any,
        b_steps: Any,
        row_bounds: Any,
        column_bounds: Any,
        step_bounds: Any,
        row_blocks: int,
        column_blocks: int,
        parts: int,
        part_size: int,
        b_stride: int,
        strip: int,
    ) -> None:
        panels = reserve_panels(b)
        for task in range(start, stop):
            rest, column_block = divmod(task, column_blocks)
            rest, row_block = divmod(rest, row_blocks)
            item, part = divmod(rest, parts)
            row, end_row = row_bounds[row_block], row_bounds[row_block + 1]
            first_step, end_step = step_bounds[part], step_bounds[part + 1]
            end_column = column_bounds[column_block + 1]
            step = first_step
            # Summing in rounds keeps the panels in cache, and rounding errors small.
            rounds = max((end_step - step + MAX_DEPTH - 1) // MAX_DEPTH, 1)
            while rounds:
                # A multiple of 16 keeps the squares of a transposed `b` whole.
                depth = min(((end_step - step - 1) // rounds + 16) & -16, end_step - step)
                column = column_bounds[column_block]
                while column < end_column:
                    columns = min(strip, end_column - column)
                    source = advance(b, b_batch[item] + column * b_stride)
                    pack(panels, depth, columns, source, advance(b_steps, step), b_stride)
                    multiply(
                        panels,
                        depth,
                        columns,
                        advance(a, a_batch[item] + column * per_column),
                        advance(a_rows, row),
                        advance(a_steps, step),
                        advance(out, out_batch[item] + part * part_size + column),
                        advance(out_rows, row),
                        end_row - row,
                        step > first_step,
                    )
                    column += strip
                step += depth
                rounds -= 1

    return sum_products
