"""The geometry of a window that slides over images of shape [batch, *pixels, channels].

A window lies at a *position* of the output, and each of its *taps* reads one *pixel*.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

Ints = tuple[int, ...]


class Run(NamedTuple):
    """Along one axis: targets that all draw on the same taps, since the rest fall outside.

    Target number `i` reads, through tap number `j`, at `source + i * per_target + j * per_tap`.
    """

    targets: range
    taps: range
    source: int
    per_target: int
    per_tap: int


# A box of targets: one run for each axis.
Region = tuple[Run, ...]


@dataclass(frozen=True)
class Window:
    """Each field has an entry for each axis of pixels. `padding` is before and after the image."""

    size: Ints
    strides: Ints
    dilations: Ints
    padding: tuple[tuple[int, int], ...]

    def __post_init__(self) -> None:
        if len(set(map(len, (self.size, self.strides, self.dilations, self.padding)))) != 1:
            raise ValueError(f"The numbers of axes differ in {self}.")
        if min(*self.size, *self.strides, *self.dilations) < 1:
            raise ValueError(f"Sizes, strides and dilations must be positive in {self}.")
        if min(map(min, self.padding)) < 0:
            raise ValueError(f"Padding must not be negative in {self}.")

    def output_shape(self, image_shape: Ints, channels: int) -> Ints:
        """The shape of a result that has `channels` values for each position in each image."""
        if len(image_shape) != len(self.size) + 2:
            raise ValueError(f"Images of shape {image_shape} do not have the axes of {self}.")
        positions = itertools.starmap(self._positions, enumerate(image_shape[1:-1]))
        return (image_shape[0], *positions, channels)

    def output_regions(self, pixels: Ints) -> Iterator[Region]:
        """Covers the positions, and says which pixels each one reads."""
        return itertools.product(*itertools.starmap(self._output_runs, enumerate(pixels)))

    def input_regions(self, pixels: Ints) -> Iterator[Region]:
        """Covers the pixels, and says by which positions each one is read."""
        return itertools.product(*itertools.starmap(self._input_runs, enumerate(pixels)))

    def _positions(self, axis: int, length: int) -> int:
        span = (self.size[axis] - 1) * self.dilations[axis] + 1
        return max((length + sum(self.padding[axis]) - span) // self.strides[axis] + 1, 0)

    def _output_runs(self, axis: int, length: int) -> Iterator[Run]:
        positions, taps = range(self._positions(axis, length)), range(self.size[axis])
        moves = self.strides[axis], self.dilations[axis]
        return _cut_at_edges(Run(positions, taps, -self.padding[axis][0], *moves), length)

    def _input_runs(self, axis: int, length: int) -> Iterator[Run]:
        stride, dilation = self.strides[axis], self.dilations[axis]
        common = math.gcd(stride, dilation)
        for phase in range(min(stride, length)):
            # Pixels that are a stride apart meet the same taps. The last tap has the first source.
            padded = phase + self.padding[axis][0]
            backwards = reversed(range(self.size[axis]))
            last = next((tap for tap in backwards if (padded - tap * dilation) % stride == 0), -1)
            pixels, taps = range(phase, length, stride), range(last, -1, -stride // common)
            whole = Run(pixels, taps, (padded - last * dilation) // stride, 1, dilation // common)
            yield from _cut_at_edges(whole, self._positions(axis, length))


def _cut_at_edges(run: Run, sources: int) -> Iterator[Run]:
    """Cuts a run into those that read only within `range(sources)`."""
    starts = run.source + np.arange(len(run.targets)) * run.per_target
    lows, highs = (
        np.clip(-((starts - edge) // run.per_tap), 0, len(run.taps)) for edge in (0, sources)
    )
    firsts = np.flatnonzero(np.diff(lows, prepend=-1) | np.diff(highs, prepend=-1)).tolist()
    for first, stop in itertools.pairwise([*firsts, len(starts)]):
        yield run._replace(
            targets=run.targets[first:stop],
            taps=run.taps[lows[first] : highs[first]],
            source=int(starts[first] + lows[first] * run.per_tap),
        )


def contiguous_strides(shape: Ints) -> Ints:
    """The strides of a C-contiguous array, counted in elements."""
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def check_gradient(grad_shape: Ints, output_shape: Ints) -> None:
    """Kernels trust shapes, so a gradient that does not fit its output is refused here."""
    if grad_shape != output_shape:
        raise ValueError(f"The gradient has shape {grad_shape}, but the output {output_shape}.")
