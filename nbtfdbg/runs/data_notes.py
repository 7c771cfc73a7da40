"""What was seen of the user's data before it reached a step, perhaps in an earlier cell."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from nbtfdbg.graph.source import SourceLine

if TYPE_CHECKING:
    import numpy as np

    from nbtfdbg.runs.pipelines import Pipeline


@dataclass(eq=False)
class NumpyWarning:
    """One on making NaN or Inf, such as "divide by zero encountered in log".

    If it came within a call by a pipeline, `was_harmful` is whether that returned either.
    """

    text: str
    stack: tuple[SourceLine, ...]
    was_harmful: bool | None = None

    @property
    def makes(self) -> str:
        return "NaN" if self.text.startswith("invalid") else "Inf"


class BadEntry(NamedTuple):
    """The first NaN or Inf in an array or frame. `rows` are all that have one."""

    position: tuple[int, ...]
    number: float
    column: str | None
    rows: tuple[int, ...]


@dataclass(eq=False)
class Adaptation:
    """A call of `adapt` that left NaN or Inf in a layer's `statistics`, which go by name.

    What it was given is an array that has the `entry`, a `pipeline`, or else not known.
    """

    layer: str
    stack: tuple[SourceLine, ...]
    statistics: Mapping[str, np.ndarray]
    entry: BadEntry | None = None
    pipeline: Pipeline | None = None


Note = NumpyWarning | Adaptation
