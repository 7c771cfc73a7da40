"""Rearranging axes whose number is known, for functions that are built on fixed-rank ops."""

from __future__ import annotations

from collections.abc import Sequence

from nbtfdbg.graph.operation import Tensor
from nbtfdbg.ops.build import apply


def known_rank(x: Tensor, function: str) -> int:
    if x.rank is None:
        raise ValueError(f"{function} must know the rank of {x.name}. Give it one with set_shape.")
    return x.rank


def transposed(x: Tensor, order: Sequence[int], name: str | None = None) -> Tensor:
    return apply("Transpose", x, list(order), name=name or "transpose")
