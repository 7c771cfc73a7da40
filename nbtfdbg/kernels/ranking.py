"""The largest elements of each row. NaN ranks above every number, and ties go to the first."""

import math
from typing import Any

import numpy as np

from nbtfdbg.kernels.compiler import helper, kernel
from nbtfdbg.kernels.intrinsics import advance
from nbtfdbg.kernels.program import Program

_COMPARISON_COST = 2.0  # nanoseconds


@helper
def _outranks(row: Any, first: Any, second: Any) -> Any:
    a, b = row[first], row[second]
    if a != a:
        return b == b or first < second
    return a > b or (a == b and first < second)


@helper
def _sink(row: Any, heap: Any, size: int, slot: int, item: Any) -> None:
    """Puts `item` at or below `slot` of a heap whose root is its lowest-ranking position."""
    while 2 * slot + 1 < size:
        child = 2 * slot + 1
        if child + 1 < size and _outranks(row, heap[child], heap[child + 1]):
            child += 1
        if _outranks(row, heap[child], item):
            break
        heap[slot] = heap[child]
        slot = child
    heap[slot] = item


@kernel
def _top_positions(start: int, stop: int, out: Any, x: Any, length: int, k: int) -> None:
    for task in range(start, stop):
        row, heap = advance(x, task * length), advance(out, task * k)
        for slot in range(k - 1, -1, -1):
            _sink(row, heap, k, slot, slot)
        for position in range(k, length):
            if _outranks(row, position, heap[0]):
                _sink(row, heap, k, np.int64(0), position)
        for size in range(k - 1, 0, -1):
            item = heap[size]
            heap[size] = heap[0]
            _sink(row, heap, size, np.int64(0), item)


def top_positions(program: Program, x: np.ndarray, k: int) -> np.ndarray:
    """Where the `k` largest are along the last axis of a contiguous `x`, largest first (int64)."""
    length = x.shape[-1]
    if not 0 <= k <= length:
        raise ValueError(f"there are no {k} largest among {length} elements")
    out = program.empty((*x.shape[:-1], k), np.int64)
    if out.size:
        cost = (x.size + 4 * out.size * math.log2(k)) * _COMPARISON_COST
        program.add(_top_positions, out.size // k, out, x, length, k, cost=cost)
    return out


@kernel
def _in_top(start: int, stop: int, out: Any, x: Any, targets: Any, length: int, k: int) -> None:
    for task in range(start, stop):
        row, target = advance(x, task * length), targets[task]
        out[task] = 0
        if 0 <= target < length:
            score, better, unusable = row[target], 0, 0
            for i in range(length):
                better += row[i] > score
                unusable += not math.isfinite(row[i])
            out[task] = unusable == 0 and better < k


def in_top(program: Program, x: np.ndarray, targets: np.ndarray, k: int) -> np.ndarray:
    """Whether fewer than `k` of each row beat its target. False beside NaN, Inf or a bad target."""
    rows, length = x.shape
    if targets.shape != (rows,):
        raise ValueError(f"{rows} rows need as many targets, not shape {targets.shape}")
    out = program.empty((rows,), np.bool_)
    cost = x.size * _COMPARISON_COST
    program.add(_in_top, rows, out.view(np.uint8), x, targets, length, k, cost=cost)
    return out
