"""The parts of complex numbers, and Fourier transforms. A real number is its own real part."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from nbtfdbg.graph import dtypes
from nbtfdbg.graph.operation import Tensor
from nbtfdbg.ops.builder.build import apply, conjugate, convert, name_scope, zeros_like
from nbtfdbg.ops.builder.operators import operands
from nbtfdbg.ops.math.fourier import padded_to
from nbtfdbg.tf._api.arrays import arrays

__all__ = [
    "angle", "complex", "conj", "fft", "fft2d", "fft3d", "ifft", "ifft2d", "ifft3d", "imag", "real",
]  # fmt: skip


def _complex_type(x: Tensor) -> dtypes.DType:
    return dtypes.complex128 if x.dtype.base_dtype is dtypes.float64 else dtypes.complex64


def complex(real: Any, imag: Any, name: str | None = None) -> Tensor:
    with operands(real, imag, name or "Complex") as (real, imag, scope):
        return apply("Complex", real, imag, Tout=_complex_type(real), name=scope)


def _part(op_type: str, of_real: Callable[[Tensor], Tensor]) -> Callable[..., Tensor]:
    def part(input: Any, name: str | None = None) -> Tensor:
        with name_scope(name, op_type, [input]) as scope:
            x = convert(input, name="input")
            if x.dtype.is_complex:
                return apply(op_type, x, Tout=x.dtype.real_dtype, name=scope)
            return of_real(x)

    return part


real = _part("Real", lambda x: x)
imag = _part("Imag", zeros_like)
angle = _part("Angle", lambda x: apply("SelectV2", x < 0, math.pi, zeros_like(x)))


def conj(x: Any, name: str | None = None) -> Tensor:
    with name_scope(name, "Conj", [x]):
        return conjugate(convert(x, name="x"))


def _transform(op_type: str) -> Callable[..., Tensor]:
    def transform(input: Any, name: str | None = None) -> Tensor:
        return apply(op_type, input, name=name)

    return transform


def _real_transform(op_type: str, rank: int) -> Callable[..., Tensor]:
    def transform(input_tensor: Any, fft_length: Any = None, name: str | None = None) -> Tensor:
        """The input is cut or padded with zeros to suit `fft_length`."""
        is_inverse, last = op_type.startswith("I"), np.eye(rank, dtype=np.int32)[-1]
        with name_scope(name, op_type.lower(), [input_tensor]) as scope:
            x = convert(input_tensor)
            if fft_length is None:
                sizes = arrays.shape(x)[-rank:]
                lengths = apply("Maximum", sizes + last * (sizes - 2), 0) if is_inverse else sizes
            else:
                lengths = convert(fft_length, dtypes.int32)
                x = padded_to(x, lengths // (1 + last) + last if is_inverse else lengths)
            types = {"Treal": x.dtype.real_dtype} if is_inverse else {"Tcomplex": _complex_type(x)}
            return apply(op_type, x, lengths, name=scope, **types)

    return transform


_SUFFIXES = {1: "", 2: "2D", 3: "3D"}
fft, fft2d, fft3d = (_transform(f"FFT{suffix}") for suffix in _SUFFIXES.values())
ifft, ifft2d, ifft3d = (_transform(f"IFFT{suffix}") for suffix in _SUFFIXES.values())
rfft, rfft2d, rfft3d = (_real_transform(f"RFFT{s}", rank) for rank, s in _SUFFIXES.items())
irfft, irfft2d, irfft3d = (_real_transform(f"IRFFT{s}", rank) for rank, s in _SUFFIXES.items())
