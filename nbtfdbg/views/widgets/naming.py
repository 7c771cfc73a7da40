"""Python for a value on the screen, in terms of the user's own variables."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nbtfdbg.api.recording import Recording
from nbtfdbg.diagnosis.analysis import Analysis
from nbtfdbg.runs.handles import held


class Variable(NamedTuple):
    """One that `is_new` was made for want of any that held the value."""

    name: str
    is_new: bool


def variable_for(recording: Analysis) -> Variable:
    def holds(value: object) -> bool:
        return type(value) is Recording and held(value) is recording

    return _variable(holds, "recording", lambda: Recording(recording))


def variable_equal_to(array: np.ndarray) -> Variable:
    def holds(value: object) -> bool:
        if type(value) is not np.ndarray or (value.shape, value.dtype) != (
            array.shape,
            array.dtype,
        ):
            return False
        if array.dtype.hasobject:
            return value.tolist() == array.tolist()
        return value.dtype == array.dtype and value.tobytes() == array.tobytes()

    return _variable(holds, "array", array.copy)


def _variable(holds: Callable[[object], bool], stem: str, make: Callable[[], object]) -> Variable:
    names = vars(sys.modules["__main__"])  # In a notebook, these are the cells' variables.
    for name, value in list(names.items()):
        if not name.startswith("_") and holds(value):  # IPython gives `_` to the next result.
            return Variable(name, False)
    numbered = (f"{stem}_{number}" for number in itertools.count(1))
    name = next(each for each in numbered if each not in names)
    names[name] = make()
    return Variable(name, True)
