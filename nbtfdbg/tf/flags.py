"""`tf.flags`: Abseil's flags, which are imported at first use and parsed at first read."""

from __future__ import annotations

import importlib
import sys
from typing import Any

__all__ = ["FLAGS"]


def _abseil() -> Any:
    return importlib.import_module("absl.flags")


class _Flags:
    """Ignores arguments that it does not know, such as those of a notebook's kernel."""

    def __getattr__(self, name: str) -> Any:
        values = _abseil().FLAGS
        if name in values and not values.is_parsed():
            values(sys.argv, known_only=True)
        return getattr(values, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(_abseil().FLAGS, name, value)

    def __delattr__(self, name: str) -> None:
        delattr(_abseil().FLAGS, name)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return _abseil().FLAGS(*args, **kwargs)

    def __getitem__(self, name: str) -> Any:
        return _abseil().FLAGS[name]

    def __contains__(self, name: str) -> bool:
        return name in _abseil().FLAGS

    def __iter__(self) -> Any:
        return iter(_abseil().FLAGS)


FLAGS = _Flags()


def __dir__() -> list[str]:
    return [name for name in dir(_abseil()) if name[0].isupper()]


def __getattr__(name: str) -> Any:
    if name.startswith("_"):
        raise AttributeError(name)
    return getattr(_abseil(), name)
