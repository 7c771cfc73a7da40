"""Complex numbers from their parts, and back. Arithmetic on them is with each op's real form."""

from __future__ import annotations

from typing import Any

import numpy as np

from nbtfdbg.graph import dtypes
from nbtfdbg.graph.operation import Operation, Tensor
from nbtfdbg.graph.registry import register
from nbtfdbg.ops.arrays.reshaping import Transpose
from nbtfdbg.ops.builder.build import apply, cast, conjugate
from nbtfdbg.ops.common.elementwise import COMPLEX, define


def _joined(real: np.ndarray, imaginary: np.ndarray) -> np.ndarray:
    """Not `real + 1j * imaginary`, in which an infinite part would make the other NaN."""
    parts = np.stack(np.broadcast_arrays(real, imaginary), -1)
    return parts.view(np.result_type(real, np.complex64))[..., 0]


define(
    "Complex",
    "real: T, imag: T -> out: Tout",
    None,
    numpy=_joined,
    derivative=lambda grad, x, y, z: [apply(p, grad, Tout=x.dtype) for p in ("Real", "Imag")],
    allowed_types=(dtypes.float32, dtypes.float64),
    defaults={"T": dtypes.float32, "Tout": dtypes.complex64},
)
define(
    "Conj",
    "input: T -> output: T",
    None,
    numpy=np.conj,
    derivative=lambda grad, x, y: conjugate(grad),
    allowed_types=COMPLEX,
    defaults={"T": dtypes.complex64},
)


def _define_part(op_type: str, function: Any, derivative: Any, signature: str = "") -> None:
    define(
        op_type,
        signature or "input: T -> output: Tout",
        None,
        numpy=function,
        derivative=derivative,
        allowed_types=COMPLEX,
        defaults={"T": dtypes.complex64, "Tout": dtypes.float32},
    )


def _magnitude_gradient(grad: Tensor, x: Tensor, magnitude: Tensor) -> Tensor:
    return cast(apply("DivNoNan", grad, magnitude), x.dtype) * x


_define_part("Real", lambda x: x.real.copy(), lambda grad, x, y: cast(grad, x.dtype))
_define_part("Imag", lambda x: x.imag.copy(), lambda grad, x, y: cast(grad, x.dtype) * 1j)
_define_part("Angle", np.angle, lambda grad, x, y: cast(grad, x.dtype) * 1j / conjugate(x))
_define_part("ComplexAbs", np.abs, _magnitude_gradient, "x: T -> y: Tout")


@register
class ConjugateTranspose(Transpose):
    def compute(self, op: Operation, x: np.ndarray, perm: np.ndarray) -> Any:
        moved = self.view(op, x, perm)
        return moved.conj() if x.dtype.kind == "c" else moved

    def gradient(self, op: Operation, grad: Tensor) -> list[Tensor]:
        return super().gradient(op, conjugate(grad))
