"""The arrays and frames that the user gave Keras, and which of their rows a batch has.

Keras shuffles out of sight, so rows are recognised by a hash of their values.
"""

from __future__ import annotations

import weakref
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from nbtfdbg.graph.model_spec import DataField
from nbtfdbg.graph.values import as_strings
from nbtfdbg.runs.jobs import Batch
from nbtfdbg.runs.trace import bad_rows

ROLES = ("inputs", "targets", "sample weights")
_CHUNK = 2**22  # elements that are converted at once
_IN_MEMORY = ("numpy", "pandas", "tensorflow")


def fields_in(batch: object) -> Iterator[tuple[DataField, Any]]:
    """The leaves of a batch, of its spec or of the user's data, in TensorFlow's order."""
    for role, part in zip(ROLES, batch if isinstance(batch, tuple | list) else [batch]):
        yield from ((DataField(role, keys), leaf) for keys, leaf in _leaves(part, ()))


def _leaves(part: object, keys: tuple[str | int, ...]) -> Iterator[tuple[Any, Any]]:
    if isinstance(part, Mapping):
        for key in sorted(part):
            yield from _leaves(part[key], (*keys, key))
    elif isinstance(part, tuple | list) and not any(map(np.isscalar, part[:1])):
        for number, each in enumerate(part):
            yield from _leaves(each, (*keys, number) if len(part) > 1 else keys)
    elif part is not None:
        yield keys, part


def stream_in(data: object) -> weakref.ref[object] | None:
    """If it is a dataset, a generator or a `PyDataset`, and not arrays or a nest of them."""
    is_stream = not (isinstance(data, Mapping | tuple | list) or hasattr(type(data), "shape"))
    return weakref.ref(data) if is_stream and type(data).__weakrefoffset__ else None


class _Frames:
    """The names of the columns of those fields that are frames or series."""

    def __init__(self, data: object) -> None:
        self._columns: dict[DataField, Sequence[object]] = {
            field: leaf.columns if leaf.ndim > 1 else [leaf.name]
            for field, leaf in fields_in(data)
            if type(leaf).__module__.startswith("pandas")
        }

    def column(self, field: DataField, number: int) -> str | None:
        names = self._columns.get(field, ())
        return str(names[number]) if number < len(names) and names[number] is not None else None


class OneBatch(_Frames):
    """What `train_on_batch` is given is the batch itself."""

    def examples_in(self, batch: Batch) -> list[list[int]]:
        return [[row] for row in range(max(map(len, batch.values()), default=0))]

    def nonfinite_examples(self, batch: Batch, field: DataField) -> list[int]:
        return np.flatnonzero(bad_rows(batch[field])).tolist()


class _Index(NamedTuple):
    """Of each example, a hash of some fields. Of each of those, the examples with NaN or Inf."""

    hashes: np.ndarray
    nonfinite: dict[DataField, list[int]]


class Arrays(_Frames):
    """It reads the arrays only when it is first asked, which takes about a second for a gigabyte.

    A dataset or a generator has none, and is never drawn from.
    """

    def __init__(self, data: object) -> None:
        super().__init__(data)
        self._held = {field: leaf for field, leaf in fields_in(data) if _is_array(leaf)}
        self._arrays = weakref.WeakValueDictionary[DataField, Any](self._held)
        self._fields = set(self._held)
        self._index: _Index | None = None

    def let_go(self) -> None:
        """From now on they serve for as long as the user keeps them."""
        self._held = {}

    def examples_in(self, batch: Batch) -> list[list[int]] | None:
        if (index := self._indexed(batch)) is None:
            return None
        hashes = sum(_hashes(_as_rows(batch[field]), field) for field in index.nonfinite)
        near = np.flatnonzero(np.isin(index.hashes, hashes))
        return [near[index.hashes[near] == each].tolist() for each in np.asarray(hashes)]

    def nonfinite_examples(self, batch: Batch, field: DataField) -> list[int]:
        index = self._indexed(batch)
        return index.nonfinite.get(field, []) if index else []

    def _indexed(self, batch: Batch) -> _Index | None:
        arrays = dict(self._arrays.items())
        if self._index is None and arrays.keys() == self._fields:
            given = ((f, _as_rows(np.asarray(x))) for f, x in arrays.items() if f in batch)
            alike = {f: rows for f, rows in given if rows.shape[1] == _as_rows(batch[f]).shape[1]}
            self._index = _index_of(alike, batch) if alike else None
        return self._index if self._index and self._index.nonfinite.keys() <= batch.keys() else None


def _is_array(leaf: Any) -> bool:
    is_in_memory = any(base.__module__.startswith(_IN_MEMORY) for base in type(leaf).__mro__)
    return is_in_memory and hasattr(leaf, "__array__") and len(leaf.shape) > 0


def _index_of(arrays: Mapping[DataField, np.ndarray], batch: Batch) -> _Index:
    hashes, nonfinite = np.zeros(min(map(len, arrays.values())), np.uint64), {}
    for field, rows in arrays.items():
        is_bad, step = np.zeros(len(hashes), bool), max(_CHUNK // max(rows.shape[1], 1), 1)
        for start in range(0, len(hashes), step):
            part = slice(start, min(start + step, len(hashes)))
            converted = _converted(rows[part], batch[field].dtype)
            hashes[part] += _hashes(converted, field)
            is_bad[part] = bad_rows(converted)
        nonfinite[field] = np.flatnonzero(is_bad).tolist()
    return _Index(hashes, nonfinite)


def _as_rows(array: np.ndarray) -> np.ndarray:
    return array.reshape(len(array), -1) if array.size else array.reshape(len(array), 0)


def _converted(rows: np.ndarray, dtype: np.dtype) -> np.ndarray:
    with np.errstate(all="ignore"):
        return as_strings(rows) if dtype.hasobject else rows.astype(dtype)


def _hashes(rows: np.ndarray, field: DataField) -> np.ndarray:
    if rows.dtype.hasobject:
        return np.array([hash((field, *row)) for row in rows], np.int64).view(np.uint64)
    words = np.ascontiguousarray(rows).view(f"u{min(rows.itemsize, 4)}")
    generator = np.random.default_rng(abs(hash(field)))
    return words @ generator.integers(0, 2**64, words.shape[1], np.uint64)
