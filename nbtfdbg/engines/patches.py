"""Changes to another library's classes and modules, which keep their signatures and are undone."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import wrapt

from nbtfdbg.runtime.guard import Admit, guard

Hook = Callable[..., None]


class Patches:
    """Each step of undoing can be taken twice, and before its change was made, so that an
    interrupt at any point leaves nothing that `undo` cannot put back."""

    def __init__(self, admit: Admit) -> None:
        self._admit = admit
        self._undo: list[Callable[[], None]] = []

    def wrap(self, owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
        """Makes calls go to `wrapper(original, *arguments)`, which must guard its own work.

        For a method, the arguments begin with the instance.
        """
        original = vars(owner)[name]

        def call(_: Any, instance: Any, arguments: Any, keywords: Any) -> Any:
            if instance is None:
                return wrapper(original, *arguments, **keywords)
            return wrapper(original, instance, *arguments, **keywords)

        def restore() -> None:
            # If someone has patched over ours, theirs stays, and ours passes calls through.
            if vars(owner).get(name) is patched:
                setattr(owner, name, original)

        patched = wrapt.FunctionWrapper(original, call)
        self.on_undo(restore)
        setattr(owner, name, patched)

    def observe(
        self, owner: Any, name: str, before: Hook | None = None, after: Hook | None = None
    ) -> None:
        """Gives the arguments of each call to `before`, and if it returns, to `after`."""
        failure, admit = f"A call of {name} was not followed", self._admit

        def observed(original: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
            if before is not None:
                with guard(failure, admit):
                    before(*arguments, **keywords)
            result = original(*arguments, **keywords)
            if after is not None:
                with guard(failure, admit):
                    after(*arguments, **keywords)
            return result

        self.wrap(owner, name, observed)

    def on_undo(self, step: Callable[[], None]) -> None:
        self._undo.append(step)

    def undo(self) -> None:
        while self._undo:
            with guard("A patch was not undone", self._admit):
                self._undo[-1]()
            del self._undo[-1]
