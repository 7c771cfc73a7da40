"""Partitioners, which programs pass to spread a variable over servers. Here it stays whole."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

__all__ = [
    "fixed_size_partitioner",
    "min_max_variable_partitioner",
    "variable_axis_size_partitioner",
]


def fixed_size_partitioner(*args: Any, **kwargs: Any) -> Callable[..., list[int]]:
    """A partitioner that asks for one part along each axis, whatever the arguments."""
    return lambda shape, dtype: [1] * len(shape)


min_max_variable_partitioner = variable_axis_size_partitioner = fixed_size_partitioner
