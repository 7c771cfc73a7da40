"""Every program of the suite. Each file adds its own to `PROGRAMS`."""

from differential.library import IS_KERAS_3
from differential.program import PROGRAMS
from differential.programs import (  # noqa: F401
    callbacks,
    data,
    eager,
    faults,
    function_bodies,
    functions,
    layers,
    losses,
    optimizers,
    randomness,
    saving,
    sessions,
    strategies,
    training,
)

for name in [name for name, each in PROGRAMS.items() if each.needs_keras_3 and not IS_KERAS_3]:
    del PROGRAMS[name]

__all__ = ["PROGRAMS"]
