"""Calls a layer and leaves no mark. A call may keep losses and shapes, set any attribute of the
user's, and draw seeds."""

from __future__ import annotations

import contextlib
import gc
import operator
import random
from collections import OrderedDict
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from nbtfdbg.engines.keras import versions

_MAPPINGS = (OrderedDict, dict)
_CONTAINERS = (*_MAPPINGS, list, set, tuple)


@contextlib.contextmanager
def preserved(layer: versions.Layer) -> Iterator[None]:
    """Puts back the attributes of the layer and all that it holds of Keras's, and the global random
    generators. Keras's name counters and its own generator are a thread's or a graph's."""
    with contextlib.ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state(legacy=False))
        for thing in _reachable(layer):
            if restore := _restorer(thing):
                stack.callback(restore)
        yield


def _reachable(layer: versions.Layer) -> list[object]:
    found: list[Any] = [layer]
    seen = {id(layer)}
    for thing in found:
        for part in _parts_of(thing):
            if not isinstance(part, str | int | float | None) and id(part) not in seen:
                seen.add(id(part))
                found.append(part)
    return found


def _parts_of(thing: Any) -> list[object]:
    kind = _kind_of(thing)
    if kind is None and isinstance(thing, _CONTAINERS):
        # Keras 2's proxy of a dict has a copy of its own, which `vars` does not show.
        return gc.get_referents(thing)
    parts = _contents(thing, kind) if kind else []
    if (kind or versions.is_of_keras(thing)) and hasattr(thing, "__dict__"):
        parts.append(vars(thing))
    return parts


def _kind_of(thing: object) -> Any:
    return next((kind for kind in _CONTAINERS if issubclass(type(thing), kind)), None)


def _contents(container: Any, kind: Any) -> list[object]:
    """By the methods of `kind`, since those of Keras's subclasses track what passes through."""
    return [*kind.__iter__(container), *(kind.values(container) if kind in _MAPPINGS else ())]


def _restorer(thing: Any) -> Callable[[], None] | None:
    if isinstance(thing, np.random.Generator):
        state = thing.bit_generator.state
        return lambda: setattr(thing.bit_generator, "state", state)
    if (kind := _kind_of(thing)) in (None, tuple):
        return None
    before = _contents(thing, kind)

    def restore() -> None:
        now, half = _contents(thing, kind), len(before) // 2
        if len(now) != len(before) or not all(map(operator.is_, now, before)):
            kind.clear(thing)
            kind.__init__(thing, zip(before[:half], before[half:]) if kind in _MAPPINGS else before)

    return restore
