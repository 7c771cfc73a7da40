"""Lists, tuples, named tuples and dicts of things, as fetches and loop variables come."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any


def flatten(structure: Any) -> list[Any]:
    """The leaves, in order. A dict's come in the order of their keys, where those sort."""
    if isinstance(structure, list | tuple):
        return [leaf for item in structure for leaf in flatten(item)]
    if isinstance(structure, Mapping):
        return [leaf for key in _ordered_keys(structure) for leaf in flatten(structure[key])]
    return [structure]


def map_structure(function: Callable[[Any], Any], structure: Any) -> Any:
    """The same structure with `function` applied to each leaf, in `flatten`'s order."""
    if isinstance(structure, list | tuple):
        items = [map_structure(function, item) for item in structure]
        is_named = hasattr(structure, "_fields")
        return type(structure)(*items) if is_named else type(structure)(items)
    if hasattr(structure, "keys") and isinstance(structure, Mapping):  # which alone is slow
        mapped = {key: map_structure(function, structure[key]) for key in _ordered_keys(structure)}
        result = structure.copy() if isinstance(structure, dict) else dict(structure)
        result.update(mapped)
        return result
    return function(structure)


def pack_like(structure: Any, leaves: Iterable[Any]) -> Any:
    """The inverse of `flatten`."""
    remaining = iter(leaves)
    return map_structure(lambda _: next(remaining), structure)


def _ordered_keys(mapping: Mapping[Any, Any]) -> list[Any]:
    return sorted(mapping) if all(isinstance(key, str) for key in mapping) else list(mapping)
