"""Runs kernels that accumulate on wide types, so that a 16-bit result is rounded only once."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from nbtfdbg.graph import dtypes
from nbtfdbg.kernels.copying import conversion_to
from nbtfdbg.kernels.elementwise import elementwise
from nbtfdbg.kernels.program import Program

FLOATS = (dtypes.float16, dtypes.bfloat16, dtypes.float32, dtypes.float64)


def converted(program: Program, x: np.ndarray, dtype: Any) -> np.ndarray:
    return x if x.dtype == dtype else elementwise(program, conversion_to(np.dtype(dtype)), x)


def widened(program: Program, x: np.ndarray) -> np.ndarray:
    """`x` as a float or signed integer of at least 32 bits."""
    if x.dtype.kind in "iu":
        return converted(program, x, np.int64 if x.itemsize == 8 else np.int32)
    return converted(program, x, np.float64 if x.itemsize == 8 else np.float32)


def widened_floats(program: Program, x: np.ndarray) -> np.ndarray:
    """`x` as float32 if it holds 16-bit floats, and otherwise as it is."""
    return x if x.dtype.kind in "biu" else widened(program, x)


def run_widened(program: Program, kernel: Callable[..., np.ndarray], *arguments: Any) -> np.ndarray:
    """`kernel(program, *arguments)` with arrays widened, and the result in the first one's type."""
    dtype = next(x.dtype for x in arguments if isinstance(x, np.ndarray))
    wide = [widened(program, x) if isinstance(x, np.ndarray) else x for x in arguments]
    return converted(program, kernel(program, *wide), dtype)
