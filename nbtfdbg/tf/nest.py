"""`tf.nest`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from nbtfdbg.graph.nesting import flatten, pack_like
from nbtfdbg.tf._api.control.control_flow import require_same_structure
from nbtfdbg.tf._api.namespaces import namespace

__all__ = ["assert_same_structure", "flatten", "is_nested", "map_structure", "pack_sequence_as"]


def is_nested(seq: Any) -> bool:
    return isinstance(seq, list | tuple | Mapping)


def assert_same_structure(nest1: Any, nest2: Any, check_types: bool = True) -> None:
    """Lists and tuples count as alike, whatever `check_types` is."""
    require_same_structure(nest1, nest2, "The arguments")


def pack_sequence_as(structure: Any, flat_sequence: Sequence[Any]) -> Any:
    if (count := len(flatten(structure))) != len(flat_sequence):
        raise ValueError(f"The structure has {count} leaves, but {len(flat_sequence)} were given.")
    return pack_like(structure, flat_sequence)


def map_structure(func: Callable[..., Any], *structure: Any, check_types: bool = True) -> Any:
    for other in structure[1:]:
        assert_same_structure(structure[0], other)
    return pack_like(structure[0], map(func, *map(flatten, structure)))


__getattr__, __dir__ = namespace(__name__)
