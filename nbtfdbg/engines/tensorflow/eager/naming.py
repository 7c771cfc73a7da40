"""Names for eager ops and variables, which TensorFlow mostly leaves without."""

from __future__ import annotations

import inspect
import re
from collections.abc import Iterable

import tensorflow as tf

from nbtfdbg.engines.tensorflow import internals
from nbtfdbg.graph.libraries import is_users

_UNFIT = re.compile(r"[^\w./-]|^[_./-]+")
_UNNAMED = "Variable"


def op_name(given: object, op_type: str) -> str:
    """A name that ends in a slash is a scope that the op's function opened, and so is whole."""
    name = given if isinstance(given, str) and given else op_type
    whole = name[:-1] if name.endswith("/") else internals.eager_scope() + name
    return _UNFIT.sub("", whole) or op_type


def variable_name(handle: tf.Tensor) -> str:
    """One that was given none goes by the global that holds it, if there is one."""
    name, frame = _UNNAMED, inspect.currentframe()
    while frame is not None and not is_users(frame.f_code.co_filename):
        arguments = frame.f_locals.get("arguments")
        held = [*frame.f_locals.values(), *(arguments if type(arguments) is tuple else ())]
        names = (each.name for each in held if internals.is_variable_of(each, handle))
        name, frame = next(names, name).partition(":")[0], frame.f_back
    if name == _UNNAMED and frame is not None:
        scope = list(frame.f_globals.items())
        name = next((key for key, x in scope if internals.is_variable_of(x, handle)), name)
    return _UNFIT.sub("", name) or _UNNAMED


class Names:
    """Numbers the names that come again, as a graph does."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._counts = dict.fromkeys(taken, 0)

    def fresh(self, wish: str) -> str:
        name = wish
        while name in self._counts:
            self._counts[wish] += 1
            name = f"{wish}_{self._counts[wish]}"
        self._counts[name] = 0
        return name
