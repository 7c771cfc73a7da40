"""Numbering the distinct values of a vector, with a hash table."""

from typing import Any

import numpy as np

from nbtfdbg.kernels.compiler import kernel
from nbtfdbg.kernels.program import Program

_SPREAD = np.uint64(0x9E3779B97F4A7C15)  # odd, with well mixed bits


@kernel
def _number(
    start: int, stop: int, labels: Any, firsts: Any, table: Any, keys: Any, count: int, bits: int
) -> None:
    """One task does it all. `table` starts as zeros, and holds one more than each label.

    The number of labels goes in `firsts[count]`.
    """
    found = 0
    for position in range(count):
        key = keys[position]
        place = np.int64(np.uint64(key) * _SPREAD >> np.uint64(64 - bits))
        while table[place] and keys[firsts[table[place] - 1]] != key:
            place = (place + 1) & ((1 << bits) - 1)
        if not table[place]:
            firsts[found] = position
            found += 1
            table[place] = found
        labels[position] = table[place] - 1
    firsts[count] = found


def number_distinct(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where each distinct value first appears, in order, and which of them each element is.

    No NaN equals another.
    """
    if values.dtype.kind in "iu":
        keys = np.ascontiguousarray(values, np.int64)
    elif values.dtype == object:
        seen: dict[Any, int] = {}
        keys = np.fromiter(map(seen.setdefault, values.tolist(), range(len(values))), np.int64)
    else:
        keys = np.unique(values, return_inverse=True, equal_nan=False)[1]
    count = len(keys)
    bits = count.bit_length() + 1  # so the table is under half full
    labels, firsts = np.empty(count, np.int64), np.empty(count + 1, np.int64)
    program = Program()
    program.add(_number, 1, labels, firsts, np.zeros(1 << bits, np.int64), keys, count, bits)
    program.run()
    return firsts[: firsts[count]], labels
