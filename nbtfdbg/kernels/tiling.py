"""Cuts a walk over several strided arrays of one shape into tiles of rows and columns."""

import functools
import math
from typing import NamedTuple

_Ints = tuple[int, ...]

# How an array moves from one column to the next.
STILL, DENSE, STRIDED = "still", "dense", "strided"

# The table that a kernel reads: these words, then one record for each axis of the grid of tiles
# (its length, then a stride for each array; columns first, then rows), then each array's strides
# along a row and down a column.
AXES, COLUMNS, ROWS, TILE_COLUMNS, TILE_ROWS, GRID = range(6)

_TILE_ELEMENTS = 2048
_STRIDED_COLUMNS = 64  # few enough that a transposed array's cache lines last until the next row


class Tiling(NamedTuple):
    tasks: int
    motions: tuple[str, ...]
    table: _Ints


class _Axis(NamedTuple):
    size: int
    strides: _Ints


@functools.lru_cache(maxsize=4096)
def tile(shape: _Ints, strides: tuple[_Ints, ...]) -> Tiling:
    """`strides` has, for each array, its stride in elements along each axis."""
    axes = _merged([_Axis(size, tuple(by)) for size, *by in zip(shape, *strides) if size != 1])
    columns = axes.pop() if axes else _Axis(1, (1,) * len(strides))
    motions = tuple({0: STILL, 1: DENSE}.get(stride, STRIDED) for stride in columns.strides)
    tile_columns = min(columns.size, _TILE_ELEMENTS)
    if STRIDED in motions and axes:
        array = motions.index(STRIDED)
        axes.sort(key=lambda axis: abs(axis.strides[array]) == 1)
        tile_columns = min(tile_columns, _STRIDED_COLUMNS)
    rows = axes.pop() if axes else _Axis(1, (0,) * len(strides))
    tile_rows = min(rows.size, _TILE_ELEMENTS // tile_columns)
    grid = [_in_steps_of(columns, tile_columns), _in_steps_of(rows, tile_rows), *reversed(axes)]
    table = [len(grid), columns.size, rows.size, tile_columns, tile_rows]
    for axis in grid:
        table += [axis.size, *axis.strides]
    table += [*columns.strides, *rows.strides]
    return Tiling(math.prod(axis.size for axis in grid), motions, tuple(table))


def _merged(axes: list[_Axis]) -> list[_Axis]:
    """Joins neighbouring axes that every array walks as one."""
    merged = axes[:1]
    for inner in axes[1:]:
        outer = merged[-1]
        if all(a == b * inner.size for a, b in zip(outer.strides, inner.strides)):
            merged[-1] = _Axis(outer.size * inner.size, inner.strides)
        else:
            merged.append(inner)
    return merged


def _in_steps_of(axis: _Axis, step: int) -> _Axis:
    return _Axis(-(-axis.size // step), tuple(stride * step for stride in axis.strides))
