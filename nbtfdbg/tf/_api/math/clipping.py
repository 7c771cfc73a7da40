"""Limits on values and on norms, mostly for gradients. Sparse gradients stay sparse."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from nbtfdbg.graph.operation import Operand, Tensor
from nbtfdbg.ops.builder.build import apply, cast, convert, name_scope
from nbtfdbg.ops.builder.slices import IndexedSlices
from nbtfdbg.tf._api.math.elementwise import maximum, minimum, on_values, sqrt
from nbtfdbg.tf._api.math.reductions import reduce_sum

__all__ = [
    "clip_by_average_norm", "clip_by_global_norm", "clip_by_norm", "clip_by_value", "global_norm",
]  # fmt: skip


def clip_by_value(t: Any, clip_value_min: Any, clip_value_max: Any, name: str | None = None) -> Any:
    """`t` with its elements moved into a range. NaN stays NaN."""
    with name_scope(name, "clip_by_value", [t, clip_value_min, clip_value_max]) as scope:

        def clip(values: Any) -> Tensor:
            values = convert(values, name="t")
            clipped = maximum(minimum(values, clip_value_max), clip_value_min, scope)
            values.shape.assert_is_compatible_with(clipped.shape)
            return clipped

        return on_values(t, clip)


def clip_by_norm(t: Any, clip_norm: Any, axes: Any = None, name: str | None = None) -> Any:
    """`t`, scaled down if its 2-norm over `axes` is above `clip_norm`."""
    with name_scope(name, "clip_by_norm", [t, clip_norm]) as scope:

        def clip(values: Any) -> Tensor:
            values = convert(values, name="t")
            if isinstance(clip_norm, float) and clip_norm == math.inf:
                return apply("Identity", values, name=scope)
            squares = reduce_sum(values * values, axes, keepdims=True)
            is_positive = squares > 0
            # The root never sees a 0, where its slope is infinite.
            root = sqrt(apply("SelectV2", is_positive, squares, 1))
            norm = apply("SelectV2", is_positive, root, squares)
            clipped = values * clip_norm / maximum(norm, clip_norm)
            values.shape.assert_is_compatible_with(clipped.shape)
            return apply("Identity", clipped, name=scope)

        return on_values(t, clip)


def clip_by_average_norm(t: Any, clip_norm: Any, name: str | None = None) -> Tensor:
    """`t`, scaled down if its 2-norm divided by its size is above `clip_norm`."""
    with name_scope(name, "clip_by_average_norm", [t, clip_norm]) as scope:
        t = convert(t, name="t")
        return clip_by_norm(t, clip_norm * cast(apply("Size", t), t.dtype), name=scope)


def _present(t_list: Sequence[Any]) -> list[Any]:
    if isinstance(t_list, Operand | str) or not isinstance(t_list, Sequence):
        raise TypeError(f"t_list must be a list of tensors, not {t_list!r}.")
    return [t.values if isinstance(t, IndexedSlices) else t for t in t_list if t is not None]


def global_norm(t_list: Sequence[Any], name: str | None = None) -> Tensor:
    """The 2-norm of all the tensors' elements together. None in the list is passed over."""
    values = _present(t_list)
    if not values:
        raise ValueError("t_list holds no tensor. Does the loss depend on these variables?")
    with name_scope(name, "global_norm", values):
        halves = [apply("L2Loss", tensor) for tensor in values]
        return sqrt(reduce_sum(apply("Pack", halves, name="stack")) * 2, name="global_norm")


def clip_by_global_norm(
    t_list: Sequence[Any], clip_norm: Any, use_norm: Any = None, name: str | None = None
) -> tuple[list[Any], Tensor]:
    """The tensors, scaled by one factor to a `global_norm` of at most `clip_norm`, and that norm.

    If the norm is not finite, every result is NaN.
    """
    values = _present(t_list)
    norm = global_norm(t_list, name) if use_norm is None else use_norm
    with name_scope(name, "clip_by_global_norm", [*values, clip_norm]):
        norm = convert(norm)
        limit = convert(clip_norm, norm.dtype, "clip_norm")
        limit = minimum(limit, norm.dtype.max)  # an infinite limit clips nothing
        # Unlike 1 / norm, this stays finite for a gradient that is all zeros.
        scale = limit / maximum(norm, limit) + (norm - norm)

        def clip(tensor: Any) -> Tensor:
            tensor = convert(tensor)
            return tensor * cast(scale, tensor.dtype)

        return [None if t is None else on_values(t, clip) for t in t_list], norm
