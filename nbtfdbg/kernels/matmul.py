"""Matrix products, with broadcast batch dimensions and factors of any strides."""

import functools

import numpy as np

from nbtfdbg.kernels.contraction import Axis, Contraction, contract
from nbtfdbg.kernels.program import Program

_Ints = tuple[int, ...]


def matmul(program: Program, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The product of `a`, which is [..., m, k], and `b`, which is [..., k, n]."""
    shape, loops = _plan(a.shape, a.strides, b.shape, b.strides, a.itemsize)
    out = program.empty(shape, a.dtype)
    contract(program, loops, a, b, out)
    return out


@functools.lru_cache(maxsize=256)
def _plan(
    a_shape: _Ints, a_strides: _Ints, b_shape: _Ints, b_strides: _Ints, itemsize: int
) -> tuple[_Ints, Contraction]:
    if len(a_shape) < 2 or len(b_shape) < 2 or a_shape[-1] != b_shape[-2]:
        raise ValueError(f"Cannot multiply matrices of shapes {a_shape} and {b_shape}.")
    (m, k), n = a_shape[-2:], b_shape[-1]
    shape = (*np.broadcast_shapes(a_shape[:-2], b_shape[:-2]), m, n)

    def broadcast_strides(sizes: _Ints, strides: _Ints) -> list[int]:
        moves = [0 if size == 1 else stride // itemsize for size, stride in zip(sizes, strides)]
        return [0] * (len(shape) - len(sizes)) + moves

    *a_batch, a_row, a_step = broadcast_strides(a_shape, a_strides)
    *b_batch, b_step, b_column = broadcast_strides(b_shape, b_strides)
    batch: list[Axis] = []
    rows = [Axis(m, a=a_row, out=n)]
    out_stride = m * n
    for size, a_stride, b_stride in reversed(list(zip(shape, a_batch, b_batch))):
        # Matrices that meet the same `b` are one tall matrix, for which it is packed only once.
        (batch if b_stride else rows).insert(0, Axis(size, a_stride, b_stride, out_stride))
        out_stride *= size
    steps = Axis(k, a=a_step, b=b_step)
    columns = Axis(n, b=b_column if n > 1 else 1, out=1)
    return shape, Contraction(tuple(batch), tuple(rows), (steps,), columns)
