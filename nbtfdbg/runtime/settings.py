"""The settings under which NumPy stands in for a kernel."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar

import numpy as np

from nbtfdbg.graph.interrupts import keeping_settings
from nbtfdbg.kernels.denormals import flushing_denormals
from nbtfdbg.kernels.memory import within_memory

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def like_a_kernel(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Within it denormals are zero, NumPy warns of nothing, and arrays must fit in memory."""

    @functools.wraps(function)
    def call(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        with flushing_denormals(), np.errstate(all="ignore"), within_memory():
            return function(*arguments, **keywords)

    return keeping_settings(call)
