"""Every program of the suite. Each file adds its own to `PROGRAMS`."""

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

__all__ = ["PROGRAMS"]
