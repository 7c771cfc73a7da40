"""An input pipeline, as an engine lets the diagnosis search it for what a step was fed."""

from __future__ import annotations

from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from nbtfdbg.graph.operation import Tensor
from nbtfdbg.graph.source import SourceLine
from nbtfdbg.runs.data_notes import NumpyWarning
from nbtfdbg.runs.run import StoredRun
from nbtfdbg.runs.trace import Position, Value

# The unit is the work of looking at one small element, which takes some microseconds.
MOST_WORK = 1_000_000
_AFTERWARDS = MOST_WORK // 20


class NotFollowedError(Exception):
    """Its text completes "It was not followed further back, since"."""


class SearchWork:
    """What is left for one finding. It is counted, so a slow machine gives the same verdict."""

    def __init__(self) -> None:
        self._left = MOST_WORK

    @property
    def is_spent(self) -> bool:
        return self._left <= 0

    def spend(self, units: int) -> None:
        self._left -= units

    def wind_down(self) -> None:
        """What was sought is found, and a little more work may find its like."""
        self._left = min(self._left, _AFTERWARDS)


class InSource(NamedTuple):
    """It was in the data that `maker`, such as "from_tensor_slices", was given or read."""

    maker: str
    stack: tuple[SourceLine, ...]
    example: int | None
    position: Position  # within the element
    number: float


class InPython(NamedTuple):
    """A generator or other Python function returned it, and was given none.

    `line` is where that is defined or else called, and `linenos` are those of its body. `warnings`
    came while the pipeline called it.
    """

    name: str
    line: SourceLine | None
    linenos: Container[int | None]
    warnings: Sequence[NumpyWarning]

    def contains(self, stack: Sequence[SourceLine]) -> bool:
        """For a call that the pipeline did not make. Keras looks at the first batches itself,
        and its workers have threads of their own."""
        own = self.line and (self.line.filename, self.line.function)
        return any((x.filename, x.function) == own and x.lineno in self.linenos for x in stack)


@dataclass(eq=False)
class InFunction:
    """It is in a result of `run`, a call of a map function that was made aside.

    `before` takes a value that the call was given or got from Python, and an element of that.
    It gives None for a tensor that the function captured.
    """

    run: StoredRun
    tensor: Tensor
    position: Position
    example: int | None
    is_exact: bool  # the program's call on this element must have been the same
    before: Callable[[Value, Position], Place | None]


Place = InSource | InPython | InFunction


class Found(NamedTuple):
    """`examples` are those of the source that came out with NaN or Inf in the same field.

    Unless it `is_same`, the fed row cannot be made again, and `place` is that of one like it.
    """

    place: Place
    examples: tuple[int, ...] = ()
    is_same: bool = True
    is_whole: bool = True  # every element was looked at


class Pipeline(Protocol):
    """Searching it changes nothing of the program's, and runs none of the user's Python.

    `feeds` are all the arrays that one step was given. Searches may raise `NotFollowedError`.
    """

    @property
    def nbytes(self) -> int:
        """Of the source's data, which this keeps alive."""

    @property
    def keeps_calls(self) -> bool:
        """Whether it keeps the latest results of Python functions, and so forgets older ones."""

    def keep(self) -> None:
        """From now on it forgets nothing, since a step may have gone wrong."""

    def find(
        self, feeds: Sequence[np.ndarray], fed: np.ndarray, position: Position, work: SearchWork
    ) -> Found | None:
        """Where a NaN or Inf in `fed` came from. None if that is not this pipeline's doing."""

    def first_bad(self, work: SearchWork) -> Found | None:
        """Where its first NaN or Inf comes from."""

    def examples(
        self, feeds: Sequence[np.ndarray], rows: Sequence[int], work: SearchWork
    ) -> list[int]:
        """The positions in the source of some rows, with any that come out equal to them."""
