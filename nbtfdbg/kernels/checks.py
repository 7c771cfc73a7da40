"""Launches that stop a program when its data is not as an op requires."""

from typing import Any

import numpy as np

from nbtfdbg.kernels.compiler import kernel
from nbtfdbg.kernels.copying import contiguous
from nbtfdbg.kernels.program import ErrorFactory, Program

_COST = 0.1  # nanoseconds for each element


@kernel
def _any_outside(start: int, stop: int, values: Any, low: int, limit: int) -> int:
    outside: Any = 0
    for i in range(start, stop):
        value = np.int64(values[i])
        outside |= (value < low) | (value >= limit)
    return outside


def require_in_range(
    program: Program, indices: np.ndarray, limit: int, error: ErrorFactory, low: int = 0
) -> None:
    """Makes the program raise `error()` unless all `indices` are in `[low, limit)`."""
    indices = contiguous(program, indices)
    size = indices.size
    program.add(_any_outside, size, indices, low, limit, cost=size * _COST, error=error)


def require_all(program: Program, conditions: np.ndarray, error: ErrorFactory) -> None:
    """Makes the program raise `error()` unless all `conditions` are true."""
    require_in_range(program, conditions.view(np.uint8), 256, error, low=1)
