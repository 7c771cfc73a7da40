"""The axes of tensors whose rank is known, for functions that are built on fixed-rank ops."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from nbtfdbg.graph.operation import Tensor
from nbtfdbg.ops.builder.build import apply, shape_of


def known_rank(x: Tensor, function: str) -> int:
    if x.rank is None:
        raise ValueError(f"{function} must know the rank of {x.name}. Give it one with set_shape.")
    return x.rank


def transposed(x: Tensor, order: Sequence[int], name: str | None = None) -> Tensor:
    return apply("Transpose", x, list(order), name=name or "transpose")


def sizes_of(x: Tensor, function: str) -> list[Any]:
    """Each size of `x`: a number where it is known, and otherwise a scalar tensor."""
    known_rank(x, function)
    known = x.shape.as_list()
    at_run_time = shape_of(x) if None in known else known
    return [at_run_time[axis] if size is None else size for axis, size in enumerate(known)]
