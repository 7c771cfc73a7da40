"""What users hold are thin handles (see `api`). This is how our own code gets at what is behind."""

from __future__ import annotations

from typing import Any, Generic, TypeVar, overload

Held = TypeVar("Held")


class Handle(Generic[Held]):
    def __init__(self, held: Held) -> None:
        self._held = held


@overload
def held(thing: Handle[Held]) -> Held: ...


@overload
def held(thing: Handle[Held] | Held) -> Held: ...


def held(thing: Any) -> Any:
    """What a handle stands for. Anything else stands for itself."""
    return thing._held if isinstance(thing, Handle) else thing  # noqa: SLF001
