"""The built-in rules. docs/silent-faults.md lists each with its thresholds."""

from nbtfdbg.diagnosis.training.rules import (
    arithmetic,  # noqa: F401
    broadcasting,  # noqa: F401
    connections,  # noqa: F401
    data,  # noqa: F401
    gradients,  # noqa: F401
    layers,  # noqa: F401
    losses,  # noqa: F401
    normalization,  # noqa: F401
    outputs,  # noqa: F401
    rates,  # noqa: F401
    scales,  # noqa: F401
    staleness,  # noqa: F401
    units,  # noqa: F401
    validation,  # noqa: F401
)
