"""Copies between arrays of any strides."""

import functools
from collections.abc import Callable

import numpy as np

from nbtfdbg.kernels.elementwise import elementwise
from nbtfdbg.kernels.formula import Expr
from nbtfdbg.kernels.program import Program


def _itself(x: Expr) -> Expr:
    return x


@functools.cache
def conversion_to(dtype: np.dtype) -> Callable[[Expr], Expr]:
    return lambda x: x.astype(dtype)


def copy(program: Program, source: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
    """Launches a copy of `source` into a new buffer, or broadcasts it into `out`."""
    if out is None:
        out = program.empty(source.shape, source.dtype)
    elif out.dtype != source.dtype:
        raise ValueError(f"Cannot copy {source.dtype} into {out.dtype}.")
    bits = f"u{source.itemsize}"  # one kernel serves all dtypes of a size
    elementwise(program, _itself, source.view(bits), out=out.view(bits))
    return out


def contiguous(program: Program, x: np.ndarray) -> np.ndarray:
    """`x`, or a copy of it if it is not C-contiguous."""
    return x if x.flags.c_contiguous else copy(program, x)
