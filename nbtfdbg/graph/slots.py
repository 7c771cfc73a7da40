"""Where graph objects call upward. The layers above fill these in."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

Item = TypeVar("Item")

# Python's operators on tensors, by name: "add", "lt", "getitem".
operators: dict[str, Callable[..., Any]] = {}
# Conversion to TensorFlow's messages: "graph" and "node".
exporters: dict[str, Callable[..., Any]] = {}


class DefaultStack(threading.local):
    """The objects made default by the enclosing `with` blocks of this thread."""

    def __init__(self) -> None:
        self.items: list[Any] = []

    def top(self) -> Any:
        return self.items[-1] if self.items else None

    @contextlib.contextmanager
    def pushed(self, item: Item) -> Iterator[Item]:
        items = self.items
        items.append(item)
        try:
            yield item
        finally:
            # An interactive session stays the default beyond the block in which it was made.
            del items[max(i for i, other in enumerate(items) if other is item)]


sessions = DefaultStack()


def session_for(name: str, session: Any) -> Any:
    """The session given, or else the default one."""
    session = sessions.top() if session is None else session
    if session is None:
        raise ValueError(
            f"There is no default session to run {name} in. "
            "Pass session=, or call this inside `with tf.Session():`."
        )
    return session
