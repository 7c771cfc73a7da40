"""A tensor of any rank as one plane of cells, and summaries that lose no bad element."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nbtfdbg.graph.faults import position_of

ROLES = ("rows", "columns", "facets", "colour", "slider")
_MOST_SAMPLES = 1 << 18
_DIGIT_SAMPLES = 256
_FEWEST_DIGITS, _MOST_DIGITS = 4, 17


class Axis(NamedTuple):
    """The `length` indices from `start` by `step` that are shown of an axis of `size`.

    `reach` has the same three numbers for a range that was asked for. A slider moves in that.
    """

    role: str
    size: int
    start: int
    step: int
    length: int
    reach: tuple[int, int, int] | None = None

    @property
    def indices(self) -> range:
        return range(self.start, self.start + self.step * self.length, self.step)


class Plane(NamedTuple):
    """`cells` is [rows, columns, channels]. Facets of `facet` cells lie `across` to a line."""

    cells: np.ndarray
    axes: list[Axis]
    facet: tuple[int, int]
    across: int

    def index_at(self, row: int, column: int, channel: int = 0) -> tuple[int, ...] | None:
        """None for the blank after the last facet."""
        (line, row), (place, column) = divmod(row, self.facet[0]), divmod(column, self.facet[1])
        offsets = {"rows": row, "columns": column, "facets": line * self.across + place}
        offsets["colour"] = channel
        if any(offsets.get(axis.role, 0) >= axis.length for axis in self.axes):
            return None
        return tuple(axis.indices[offsets.get(axis.role, 0)] for axis in self.axes)


def _split(text: str, shape: Sequence[int]) -> list[str]:
    parts = [part.strip() for part in text.strip().strip("[]").split(",")]
    parts = parts[:-1] if not parts[-1] else parts
    if "..." in parts:
        gap = parts.index("...")
        parts[gap : gap + 1] = [":"] * (len(shape) - len(parts) + 1)
    if len(parts) > len(shape):
        raise ValueError(
            f"The slice has {len(parts)} parts, but the tensor's rank is {len(shape)}."
        )
    return parts + [":"] * (len(shape) - len(parts))


def parse_slice(text: str, shape: Sequence[int]) -> list[int | range]:
    """NumPy's basic indexing, without new axes: an index or a range for each axis."""
    chosen: list[int | range] = []
    for part, size in zip(_split(text, shape), shape):
        try:
            bounds = [int(bound) if bound.strip() else None for bound in part.split(":")]
            chosen.append(range(size)[slice(*bounds) if len(bounds) > 1 else int(part)])
        except IndexError:
            raise ValueError(f"Index {part} is outside an axis of size {size}.") from None
        except (TypeError, ValueError):
            raise ValueError(f"{part!r} is not an index or a range such as 0:10:2.") from None
    return chosen


def default_roles(parts: Sequence[int | range]) -> list[str]:
    """The last two axes make the plane, unless the shape is that of images with channels last."""
    free = [n for n, part in enumerate(parts) if isinstance(part, range) and len(part) != 1]
    sizes = [len(part) for n in free if isinstance(part := parts[n], range)]
    wanted = ["facets"] if len(free) == 1 else ["rows", "columns"]
    if len(free) > 2 and sizes[-1] == 3 and min(sizes[-3:-1]) > 8:
        wanted.append("colour")
    elif len(parts) == 4 and free[-3:] == [1, 2, 3] and sizes[-3] == sizes[-2] != sizes[-1]:
        wanted.append("facets")
    roles = dict(zip(reversed(free), reversed(wanted)))
    return [roles.get(n, "slider") for n in range(len(parts))]


def choose_axes(
    shape: Sequence[int], text: str, roles: Sequence[str] | None, focus: Sequence[int] | None
) -> list[Axis]:
    """A slider that `text` does not set stands at `focus`, or else at the start. A range that
    `text` gives is never lost: it is shown as facets, or else is a slider's reach."""
    parts, focus = parse_slice(text, shape), focus if len(focus or ()) == len(shape) else None
    is_given = [part != ":" and ":" in part for part in _split(text, shape)]
    if roles is None or len(roles) != len(shape):
        roles = default_roles(parts)
        spare = (n for n, role in enumerate(roles) if role == "slider" and is_given[n])
        if "facets" not in roles and (first := next(spare, None)) is not None:
            roles[first] = "facets"
    if not set(roles) <= set(ROLES) or any(roles.count(role) > 1 for role in ROLES[:-1]):
        raise ValueError(f"Roles are {', '.join(ROLES)}, and only the last can be used twice.")
    axes = []
    for number, (size, part, role) in enumerate(zip(shape, parts, roles)):
        reach = None
        if is_given[number] and isinstance(part, range):
            reach = part.start, part.step, len(part)
        if isinstance(part, int):
            part = range(part, part + 1)
        elif role == "slider":
            at = focus[number] if focus and focus[number] in part else None
            part = part[:1] if at is None else range(at, at + 1)
        if role == "colour" and len(part) not in (1, 3, 4):
            raise ValueError(f"Colour takes an axis of 1, 3 or 4 channels, not {len(part)}.")
        axes.append(Axis(role, size, part.start, part.step, len(part), reach))
    return axes


def plane_of(array: np.ndarray, axes: list[Axis]) -> Plane:
    ranges = [axis.indices for axis in axes]
    cut = array[(*(slice(r.start, r.stop if r.stop >= 0 else None, r.step) for r in ranges), ...)]
    order = ("slider", "facets", "rows", "columns", "colour")
    lengths = {axis.role: axis.length for axis in axes}
    count, height, width, channels = (lengths.get(role, 1) for role in order[1:])
    if not all(map(len, ranges)):
        return Plane(np.empty((0, 0, 1), array.dtype), axes, (1, 1), 1)
    moved = cut.transpose(sorted(range(len(axes)), key=lambda n: order.index(axes[n].role)))
    facets = moved.reshape(count, height, width, channels)
    if height == width == 1:  # A vector is wrapped at a round number, so that indices add up.
        across = min(count, 10 ** max(round(math.log10(count) / 2), 1))
    else:
        across = min(count, math.ceil(math.sqrt(2 * count * height / width)))
    if blanks := -count % across:
        blank = np.full((blanks, *facets.shape[1:]), b"" if is_text(array) else 0, array.dtype)
        facets = np.concatenate([facets, blank])
    lines = facets.reshape(-1, across, height, width, channels).swapaxes(1, 2)
    return Plane(lines.reshape(-1, across * width, channels), axes, (height, width), across)


def is_text(array: np.ndarray) -> bool:
    return array.dtype.kind in "OSUT"


def as_real(array: np.ndarray) -> np.ndarray:
    """What colours stand for: a string's length, a complex number's size, or else the number."""
    if is_text(array):
        lengths = (len(item) if isinstance(item, str | bytes) else 0 for item in array.flat)
        return np.fromiter(lengths, np.float32, array.size).reshape(array.shape)
    if array.dtype.kind == "c":
        array = np.abs(array)
    is_narrow = array.itemsize <= 2 or array.dtype == np.float32
    return np.asarray(array, np.float32 if is_narrow else np.float64)


def pooled(cells: np.ndarray, block: Sequence[int]) -> np.ndarray:
    """Of each block of the first axes, the most extreme: NaN, else the greatest in magnitude."""
    high = low = cells
    for axis, size in enumerate(block):
        high, low = reduced(np.maximum, high, size, axis), reduced(np.minimum, low, size, axis)
    return np.where(-low > high, low, high)


def reduced(function: np.ufunc, array: np.ndarray, size: int, axis: int = 0) -> np.ndarray:
    """Reduces each stretch of `size` along an axis. `reduceat` is slower on all but the last."""
    if size == 1:
        return array
    array = array.swapaxes(0, axis)
    whole = len(array) // size * size
    parts = [function.reduce(array[:whole].reshape(-1, size, *array.shape[1:]), 1)]
    if whole < len(array):
        parts.append(function.reduce(array[whole:], 0, keepdims=True))
    return np.concatenate(parts).swapaxes(0, axis)


def colour_limit(real: np.ndarray) -> float:
    """The magnitude at which colours saturate: the largest, unless that would wash out the rest."""
    sizes = np.abs(sample(real), dtype=float)
    sizes = sizes[np.isfinite(sizes) & (sizes > 0)]
    if not sizes.size:
        return 1.0
    return float(min(sizes.max(), 1.5 * np.quantile(sizes, 0.98, method="higher")))


def telling_digits(real: np.ndarray, is_integer: bool) -> int:
    """All of an integer's, or else the fewest that tell nine in ten of the numbers apart."""
    if is_integer:
        return max(len(f"{np.abs(real).max(initial=0):.0f}"), _FEWEST_DIGITS)
    distinct = np.unique(sample(real, _DIGIT_SAMPLES))
    numbers = distinct[np.isfinite(distinct)].tolist()
    for digits in range(_FEWEST_DIGITS, _MOST_DIGITS):
        if len({f"{number:.{digits}g}" for number in numbers}) >= 0.9 * len(numbers):
            return digits
    return _MOST_DIGITS


def sample(array: np.ndarray, most: int = _MOST_SAMPLES) -> np.ndarray:
    """Drawn at random, since a stride could keep meeting the same column."""
    if array.size <= most:
        return array.ravel()
    return array.flat[np.sort(np.random.default_rng(0).integers(array.size, size=most))]


def histogram(
    real: np.ndarray, low: float, high: float, bins: int, most: int = _MOST_SAMPLES
) -> np.ndarray:
    """Of the finite elements between their extremes, from a sample if there are very many."""
    if not low <= high:
        return np.zeros(bins, np.int32)
    values = sample(real, most).astype(float)
    values = np.r_[values[np.isfinite(values)], [low, high] if real.size > most else []]
    # Halved first, or the width of the range could overflow.
    width = high / 2 - low / 2
    shares = (values / 2 - low / 2) / width if width else np.full(len(values), 0.5)
    places = (shares * bins).astype(int).clip(0, bins - 1)
    return np.bincount(places, minlength=bins).astype(np.int32)


def next_bad(real: np.ndarray, after: Sequence[int] | None = None) -> tuple[int, ...] | None:
    """The next NaN or Inf in row-major order, going round at the end."""
    is_bad = ~np.isfinite(real).ravel()
    if not is_bad.any():
        return None
    start = 0 if after is None else int(np.ravel_multi_index(tuple(after), real.shape)) + 1
    flat = start + is_bad[start:].argmax() if is_bad[start:].any() else is_bad.argmax()
    return position_of(flat, real.shape)


def viewable(given: object) -> np.ndarray:
    if hasattr(given, "graph") and not hasattr(given, "numpy"):
        raise TypeError("A graph's tensor has no value of its own. Give a recording of its run.")
    array = np.asarray(given)
    is_strings = array.dtype != object or all(isinstance(x, str | bytes) for x in array.flat)
    if not is_strings or array.dtype.names or array.dtype.kind in "mM":
        raise TypeError(f"Expected an array of numbers or strings, but got {given!r:.80}.")
    return array
