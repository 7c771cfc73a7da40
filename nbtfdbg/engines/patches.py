"""Changes to another library's classes and modules, which keep their signatures and are undone."""

from __future__ import annotations

import functools
import inspect
import threading
from collections.abc import Callable
from typing import Any

from nbtfdbg.runtime.guard import Admit, guard

Hook = Callable[..., None]


class Patches:
    """Each step of undoing can be taken twice, and before its change was made, so that an
    interrupt at any point leaves nothing that `undo` cannot put back."""

    def __init__(self, admit: Admit) -> None:
        self.admit = admit
        self.lock = threading.RLock()
        self._undo: list[Callable[[], None]] = []

    def wrap(self, owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
        """Makes calls go to `wrapper(original, *arguments)`, which must guard its own work.

        For a method, the arguments begin with the instance. It is patched in the class that has it.
        The patch is a plain function, since a bound method of a proxy cannot be copied or pickled.
        """

        def wrapped(original: Callable[..., Any]) -> Callable[..., Any]:
            def call(*arguments: Any, **keywords: Any) -> Any:
                return wrapper(original, *arguments, **keywords)

            return _disguised(call, original)

        self.replace(owner, name, wrapped)

    def replace(self, owner: Any, name: str, make: Callable[[Any], Callable[..., Any]]) -> None:
        """Puts `make(original)` in its place. This is for private functions that every step calls:
        it saves a call, and loses the signature."""
        owner = next(each for each in getattr(owner, "__mro__", [owner]) if name in vars(each))
        original = vars(owner)[name]
        patched = make(original)

        def restore() -> None:
            # If someone has patched over ours, theirs stays, and ours passes calls through.
            if vars(owner).get(name) is patched:
                setattr(owner, name, original)

        self.on_undo(restore)
        setattr(owner, name, patched)

    def observe(
        self, owner: Any, name: str, before: Hook | None = None, after: Hook | None = None
    ) -> None:
        """Gives the arguments of each call to `before`, and if it returns, to `after`."""
        guarded = guard(f"A call of {name} was not followed", self.admit)

        def observed(original: Callable[..., Any]) -> Callable[..., Any]:
            def call(*arguments: Any, **keywords: Any) -> Any:
                if before is not None:
                    with guarded:
                        before(*arguments, **keywords)
                result = original(*arguments, **keywords)
                if after is not None:
                    with guarded:
                        after(*arguments, **keywords)
                return result

            return _disguised(call, original)

        self.replace(owner, name, observed)

    def on_undo(self, step: Callable[[], None]) -> None:
        self._undo.append(step)

    def undo(self) -> None:
        while self._undo:
            with guard("A patch was not undone", self.admit):
                self._undo[-1]()
            del self._undo[-1]


def _disguised(patch: Callable[..., Any], original: Callable[..., Any]) -> Callable[..., Any]:
    functools.update_wrapper(patch, original)
    if not hasattr(original, "__wrapped__"):  # `getfullargspec` does not look behind that
        patch.__signature__ = inspect.signature(original)  # type: ignore[attr-defined]
    return patch


class SharedPatches:
    """Patches that `install` makes, and that stay for as long as anything holds them."""

    def __init__(self, install: Callable[[Patches], None], admit: Admit) -> None:
        self._install = install
        self._patches = Patches(admit)
        self.holders: tuple[Any, ...] = ()

    def hold(self, holder: object) -> None:
        with self._patches.lock:
            if not self.holders:
                self._patches.undo()  # what an interrupt may have left
            self.holders = (*self.holders, holder)
            if len(self.holders) == 1:
                self._install(self._patches)

    def release(self, holder: object) -> None:
        with self._patches.lock:
            self.holders = tuple(each for each in self.holders if each is not holder)
            if not self.holders:
                self._patches.undo()

    def hold_with(self, patches: Patches) -> None:
        """Until those are undone."""
        holder = object()
        patches.on_undo(lambda: self.release(holder))
        self.hold(holder)
