"""The built-in rules. docs/silent-faults.md lists each with its thresholds."""

from nbtfdbg.debug.diagnosis.silent.rules import (  # noqa: F401
    arithmetic,
    broadcasting,
    connections,
    gradients,
    losses,
    rates,
    scales,
    units,
)
