"""Static shapes, in which the rank or any dimension may be unknown."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Iterator
from typing import Any, ClassVar

# How op definitions see a shape: None for an unknown rank, or for an unknown dimension.
Dims = tuple[int | None, ...]
Shape = Dims | None

MOST_SIZES = 100_000


def _size(value: Any) -> int | None:
    value = value.value if isinstance(value, Dimension) else value
    if value is None:
        return None
    size = operator.index(value)
    if size < 0:
        raise ValueError(f"A dimension cannot be negative, but one is {size}.")
    return size


def _arithmetic(function: Callable[[int, int], int]) -> Callable[[Dimension, Any], Any]:
    def method(self: Dimension, other: Any) -> Any:
        other = other.value if isinstance(other, Dimension) else other
        if other is not None and not hasattr(other, "__index__"):
            return NotImplemented
        unknown = self.value is None or other is None
        return Dimension(None if unknown else function(int(self), other))

    return method


def _comparison(function: Callable[[Any, Any], bool]) -> Callable[[Dimension, Any], Any]:
    def method(self: Dimension, other: Any) -> bool | None:
        other = other.value if isinstance(other, Dimension) else other
        return None if self.value is None or other is None else function(self.value, other)

    return method


class Dimension:
    """One size of a shape, as TensorFlow 1 programs expect it: `x.shape[0].value`."""

    def __init__(self, value: Any) -> None:
        self.value = _size(value)

    def __index__(self) -> int:
        if self.value is None:
            raise TypeError("This dimension is not known until the graph runs; use tf.shape.")
        return self.value

    def is_compatible_with(self, other: Any) -> bool:
        return self.value is None or _size(other) in (None, self.value)

    def __bool__(self) -> bool:
        return bool(self.value)

    def __hash__(self) -> int:
        return hash(self.value)

    def __repr__(self) -> str:
        return f"Dimension({self.value})"

    def __str__(self) -> str:
        return "?" if self.value is None else str(self.value)

    __int__ = __index__
    __add__ = __radd__ = _arithmetic(operator.add)
    __mul__ = __rmul__ = _arithmetic(operator.mul)
    __sub__ = _arithmetic(operator.sub)
    __rsub__ = _arithmetic(lambda right, left: left - right)
    __floordiv__ = _arithmetic(operator.floordiv)
    __rfloordiv__ = _arithmetic(lambda right, left: left // right)
    __mod__ = _arithmetic(operator.mod)
    __eq__ = _comparison(operator.eq)
    __ne__ = _comparison(operator.ne)
    __lt__ = _comparison(operator.lt)
    __le__ = _comparison(operator.le)
    __gt__ = _comparison(operator.gt)
    __ge__ = _comparison(operator.ge)


class TensorShape:
    """What is known of a tensor's shape before the graph runs. `sizes` is the plain form."""

    # `tf.disable_v2_behavior()` makes indexing give `Dimension` objects instead of numbers.
    gives_dimensions: ClassVar[bool] = False

    def __init__(self, dims: Any) -> None:
        if isinstance(dims, TensorShape):
            dims = dims.sizes
        elif dims is not None:
            dims = tuple(map(_size, dims if isinstance(dims, Iterable) else [dims]))
        self.sizes: Shape = dims

    @property
    def rank(self) -> int | None:
        return None if self.sizes is None else len(self.sizes)

    ndims = rank

    @property
    def dims(self) -> list[Dimension] | None:
        return None if self.sizes is None else [Dimension(size) for size in self.sizes]

    def as_list(self) -> list[Any]:
        if self.sizes is None:
            raise ValueError("The rank of this shape is unknown, so it has no list of sizes.")
        return list(self.sizes)

    def is_fully_defined(self) -> bool:
        return self.sizes is not None and None not in self.sizes

    def num_elements(self) -> int | None:
        return math.prod(self.as_list()) if self.is_fully_defined() else None

    def is_compatible_with(self, other: Any) -> bool:
        return are_compatible(self.sizes, TensorShape(other).sizes)

    def assert_is_compatible_with(self, other: Any) -> None:
        self.merge_with(other)

    def assert_is_fully_defined(self) -> None:
        if not self.is_fully_defined():
            raise ValueError(f"Shape {self} has unknown sizes.")

    def merge_with(self, other: Any) -> TensorShape:
        return TensorShape(merge(self.sizes, TensorShape(other).sizes))

    def most_specific_compatible_shape(self, other: Any) -> TensorShape:
        return TensorShape(relax(self.sizes, TensorShape(other).sizes))

    def concatenate(self, other: Any) -> TensorShape:
        tail = TensorShape(other).sizes
        return TensorShape(None if self.sizes is None or tail is None else self.sizes + tail)

    def with_rank(self, rank: int) -> TensorShape:
        return TensorShape(with_rank(self.sizes, rank))

    def with_rank_at_least(self, rank: int) -> TensorShape:
        if self.sizes is not None and len(self.sizes) < rank:
            raise ValueError(f"Shape {self} has fewer than {rank} dimensions.")
        return self

    def assert_has_rank(self, rank: int) -> None:
        self.with_rank(rank)

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, slice):
            return TensorShape(None if self.sizes is None else self.sizes[key])
        size = None if self.sizes is None else self.sizes[key]
        return Dimension(size) if self.gives_dimensions else size

    def __iter__(self) -> Iterator[Any]:
        return (self[axis] for axis in range(len(self)))

    def __len__(self) -> int:
        return len(self.as_list())

    def __bool__(self) -> bool:
        return self.sizes is not None

    def __add__(self, other: Any) -> TensorShape:
        return self.concatenate(other)

    def __radd__(self, other: Any) -> TensorShape:
        return TensorShape(other).concatenate(self)

    def __eq__(self, other: object) -> bool:
        try:
            return self.sizes == TensorShape(other).sizes
        except (TypeError, ValueError):
            return False

    def __hash__(self) -> int:
        return hash(self.sizes)

    def __repr__(self) -> str:
        return f"TensorShape({None if self.sizes is None else list(self)})"

    def __str__(self) -> str:
        if self.sizes is None:
            return "<unknown>"
        return "(" + ", ".join(map(str, self)) + (",)" if len(self) == 1 else ")")


def describe(shape: Shape) -> str:
    """A shape as messages show it: `[?,10]`."""
    if shape is None:
        return "[...]"
    return "[" + ",".join("?" if size is None else str(size) for size in shape) + "]"


def are_compatible(first: Shape, second: Shape) -> bool:
    if first is None or second is None:
        return True
    pairs = zip(first, second)
    return len(first) == len(second) and all(a == b or None in (a, b) for a, b in pairs)


def merge(first: Shape, second: Shape) -> Shape:
    """All that is known of a shape which both arguments describe."""
    if first is None or second is None or first == second:
        return second if first is None else first
    if not are_compatible(first, second):
        raise ValueError(f"shapes {describe(first)} and {describe(second)} do not agree")
    return tuple(b if a is None else a for a, b in zip(first, second))


def relax(first: Shape, second: Shape) -> Shape:
    """What is known of a shape that is one or the other."""
    if first is None or second is None or len(first) != len(second):
        return None
    return tuple(a if a == b else None for a, b in zip(first, second))


def unknown_sizes(count: int) -> Dims:
    """`count` is often the stated length of a vector of sizes, which may be any number."""
    if count > MOST_SIZES:
        raise ValueError(f"a list of {count:,} sizes is longer than the limit of {MOST_SIZES:,}")
    return (None,) * count


def with_rank(shape: Shape, rank: int) -> Dims:
    if shape is None:
        return unknown_sizes(rank)
    if len(shape) != rank:
        raise ValueError(f"shape {describe(shape)} has rank {len(shape)}, where {rank} is needed")
    return shape


def broadcast(*shapes: Shape) -> Shape:
    """NumPy's broadcasting rule, on partly known shapes."""
    ranked = [shape for shape in shapes if shape is not None]
    if len(ranked) < len(shapes):
        return None
    result: list[int | None] = []
    for axis in range(-max(map(len, ranked), default=0), 0):
        sizes = {shape[axis] for shape in ranked if -axis <= len(shape)} - {1}
        known = sizes - {None}
        if len(known) > 1:
            listed = " and ".join(map(describe, shapes))
            raise ValueError(f"shapes {listed} cannot be broadcast together")
        result.append((known or sizes or {1}).pop())
    return tuple(result)


def normalize_axis(axis: Any, rank: int) -> int:
    if not -rank <= int(axis) < rank:
        raise ValueError(f"axis {int(axis)} does not exist in a tensor of rank {rank}")
    return int(axis) % rank
