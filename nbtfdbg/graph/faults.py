"""What an op definition is told about a NaN or Inf that it made, and what it answers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from nbtfdbg.graph.errors import Element
from nbtfdbg.graph.fixes import Fix

if TYPE_CHECKING:
    from nbtfdbg.graph.operation import Operation


@dataclass(frozen=True)
class Fault:
    """`result[position]` is NaN or Inf, and `op` made it so.

    `result` is an output or an updated variable. Variables among `inputs` are plain arrays, as
    they were before the op. The inputs behind this element are finite, or are infinities that the
    program wrote on purpose, such as a mask. Complex arrays come as their magnitudes.
    """

    op: Operation
    inputs: Sequence[Any]
    result: np.ndarray
    position: tuple[int, ...]
    names: Sequence[str] | None = None  # for the inputs, if there are better ones than their own

    @property
    def value(self) -> float:
        return float(self.result[self.position])

    def element_of(self, input: int) -> Element:
        """The element of an input that broadcasts to the bad one."""
        shape = np.shape(self.inputs[input])
        aligned = self.position[len(self.position) - len(shape) :] if shape else ()
        return Element(input, tuple(0 if size == 1 else i for i, size in zip(aligned, shape)))

    def largest_of(self, input: int) -> Element:
        """The finite element of an input that has the greatest magnitude."""
        magnitudes = np.abs(np.asarray(self.inputs[input], np.float64))
        flat = np.where(np.isfinite(magnitudes), magnitudes, -1).argmax()
        return Element(input, position_of(flat, magnitudes.shape))

    def at(self, element: Element) -> float:
        return float(self.inputs[element.input][element.position])

    def quote(self, element: Element) -> str:
        """An input element as messages name it: `probs:0[12,4]`."""
        names = self.names or [tensor.name for tensor in self.op.inputs]
        return names[element.input] + format_position(element.position)


@dataclass(frozen=True)
class Explanation:
    """Why an op made NaN or Inf, and what to change.

    `reason` completes the sentence "Log made 3 -Inf, because ...".
    `overflow` says that nothing is wrong with the op except the size of its inputs, so that the
    debugger should look for what made them large.
    """

    reason: str
    fix: Fix
    evidence: Sequence[Element] = ()
    overflow: bool = False


def as_real(value: Any) -> Any:
    """Complex numbers as their magnitudes, which is how a diagnosis sees them. NaN stays NaN."""
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind == "c":
        return np.where(np.isnan(value), np.nan, np.abs(value))
    return value


def position_of(flat_index: int | np.integer, shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(map(int, np.unravel_index(flat_index, shape)))


def format_position(position: Sequence[int]) -> str:
    return "[" + ",".join(map(str, position)) + "]" if len(position) else ""


def format_number(value: Any) -> str:
    if isinstance(value, int | np.integer | complex):
        return str(value)
    number = float(as_real(value))
    if np.isfinite(number):
        return f"{number:.4g}"
    return "NaN" if np.isnan(number) else "+Inf" if number > 0 else "-Inf"
