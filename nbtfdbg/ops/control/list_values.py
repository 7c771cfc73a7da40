"""The run-time value of a tensor list: immutable, yet cheap to change one element of.

Entries sit in a shallow tree of dicts, and a change copies only the path to its entry. Places
that were never set take no memory, so the mostly empty lists of gradients are cheap to add.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from nbtfdbg.graph.dtypes import DType, as_dtype
from nbtfdbg.graph.shapes import Shape, describe
from nbtfdbg.ops.control.containers import Entry, is_known, merge_shapes

_BITS = 6  # of an index, for each level of the tree
_WIDTH = 1 << _BITS

_Tree = dict[int, Any]


class TensorList:
    """`length` places, each with an entry or unset. An unset place reads as zeros."""

    __slots__ = ("_tree", "capacity", "element_dtype", "element_shape", "length")

    # To ops that only move elements, a list is a scalar.
    shape, ndim, size, dtype = (), 0, 1, np.dtype(object)

    def __init__(
        self,
        element_dtype: DType,
        element_shape: Shape,
        length: int = 0,
        capacity: int = -1,
        tree: _Tree | None = None,
    ) -> None:
        if length < 0:
            raise ValueError(f"a list cannot have {length} elements")
        self.element_dtype = as_dtype(element_dtype)
        self.element_shape = element_shape
        self.length = length
        self.capacity = capacity  # negative for no limit
        self._tree: _Tree = {} if tree is None else tree

    def _changed(self, tree: _Tree, length: int) -> TensorList:
        return TensorList(self.element_dtype, self.element_shape, length, self.capacity, tree)

    def get(self, index: int) -> Entry | None:
        node: Any = self._tree
        if self.length <= _WIDTH:
            return node.get(index)
        for shift in range(_top(self.length), -1, -_BITS):
            if (node := node.get(index >> shift)) is None:
                break
        return node

    def items(self) -> Iterator[tuple[int, Entry]]:
        """The places that are set, in no particular order."""
        return _items(self._tree, _top(self.length))

    def with_entries(self, items: Iterable[tuple[int, Entry]]) -> TensorList:
        """A list with these places set, and long enough to have them."""
        tree, length = dict(self._tree), self.length
        for index, entry in items:
            if index < 0:
                raise ValueError(f"a list has no element {index}")
            merge_shapes(self.element_shape, entry.shape)
            if index >= length:
                tree, length = _rerooted(tree, length, index + 1), index + 1
            if length <= _WIDTH:
                tree[index] = entry
            else:
                tree = _put(tree, _top(length), index, entry)
        return self._changed(tree, length)

    def pushed(self, entry: Entry) -> TensorList:
        if 0 <= self.capacity <= self.length:
            raise ValueError(f"the list is full, with {self.length} elements")
        merge_shapes(self.element_shape, entry.shape)
        index = self.length
        if index < _WIDTH:
            return self._changed({**self._tree, index: entry}, index + 1)
        tree = _put(_rerooted(self._tree, index, index + 1), _top(index + 1), index, entry)
        return self._changed(tree, index + 1)

    def popped(self) -> TensorList:
        last = self.length - 1
        if last < _WIDTH:
            return self._changed({**self._tree, last: None}, last)
        tree = _put(self._tree, _top(self.length), last, None)
        return self._changed(_rerooted(tree, self.length, last), last)

    def resized(self, length: int) -> TensorList:
        if length < 0:
            raise ValueError(f"a list cannot have {length} elements")
        tree = self._tree
        dropped = range(length, self.length)
        is_short = len(dropped) < _WIDTH  # a long stretch may be almost all unset
        for index in dropped if is_short else (index for index, _ in self.items()):
            if index in dropped and self.get(index) is not None:
                tree = _put(tree, _top(self.length), index, None)
        return self._changed(_rerooted(tree, self.length, length), length)

    def full_shape(self, stated: Shape, entries: Iterable[Entry | None]) -> Any:
        """The shape of the elements, taken from `entries` if the list and the op leave it open."""
        shape = merge_shapes(self.element_shape, stated)
        if not is_known(shape):
            shape = functools.reduce(merge_shapes, (e.shape for e in entries if e), shape)
        if not is_known(shape):
            raise ValueError(
                f"no element that is set completes the element shape {describe(shape)}"
            )
        return shape

    def zeros_like(self) -> TensorList:
        return self._changed({}, self.length).with_entries(
            (index, Entry(entry.shape, _zero_terms(entry))) for index, entry in self.items()
        )

    def __add__(self, other: TensorList) -> TensorList:
        if (self.length, self.element_dtype) != (other.length, other.element_dtype):
            raise ValueError(f"{self!r} and {other!r} cannot be added")
        total = self._changed(_sum(self._tree, other._tree, _top(self.length)), self.length)
        total.element_shape = merge_shapes(self.element_shape, other.element_shape)
        return total

    def __repr__(self) -> str:
        element = f"{self.element_dtype.name} {describe(self.element_shape)}"
        return f"<TensorList of {self.length} {element}>"


def _zero_terms(entry: Entry) -> tuple[TensorList, ...]:
    """A list inside a list keeps its length."""
    return tuple(term.zeros_like() for term in entry.terms[:1] if isinstance(term, TensorList))


def _top(length: int) -> int:
    """How far an index is shifted at the root. A short list's tree is a single dict."""
    return 0 if length <= _WIDTH else ((length - 1).bit_length() - 1) // _BITS * _BITS


def _rerooted(tree: _Tree, length: int, new_length: int) -> _Tree:
    """The tree with as many levels as the new length has."""
    if length <= _WIDTH and new_length <= _WIDTH:
        return tree
    added = (_top(new_length) - _top(length)) // _BITS
    for _ in range(abs(added)):
        tree = {0: tree} if added > 0 else tree.get(0, {})
    return tree


def _put(node: _Tree, shift: int, index: int, entry: Entry | None) -> _Tree:
    key = index >> shift
    return {**node, key: _put(node.get(key, {}), shift - _BITS, index, entry) if shift else entry}


def _items(node: _Tree, shift: int) -> Iterator[tuple[int, Entry]]:
    for key, child in node.items():
        if shift:
            yield from _items(child, shift - _BITS)
        elif child is not None:
            yield key, child


def _sum(first: _Tree, second: _Tree, shift: int) -> _Tree:
    total = dict(first)
    for key, child in second.items():
        if (present := total.get(key)) is None:
            total[key] = child
        elif child is not None:
            total[key] = _sum(present, child, shift - _BITS) if shift else present.plus(child)
    return total
