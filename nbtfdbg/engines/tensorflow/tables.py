"""Copies of TensorFlow's lookup tables, so that a replay finds in one what the step found."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from nbtfdbg.engines.tensorflow import internals

TABLE_READS = ("LookupTableFindV2", "LookupTableSizeV2", "LookupTableExportV2")
_ENTRY_BYTES = 100  # roughly, in a hash table


class TableCopy:
    """A table's contents at one moment. The dtypes are wire numbers."""

    def __init__(self, table: Any, key_dtype: int, value_dtype: int) -> None:
        self._types = key_dtype, value_dtype
        attrs = {"Tkeys": key_dtype, "Tvalues": value_dtype}
        self._keys, self._values = internals.execute_op("LookupTableExportV2", 2, [table], attrs)
        self.nbytes = internals.size_of(self._values) + _ENTRY_BYTES * self._keys.shape[0]

    @property
    def is_usable(self) -> bool:
        """A `DenseHashTable` gives its buckets, the empty ones included, and not its entries."""
        return self._keys.shape.rank == 1

    def contents(self) -> tuple[np.ndarray, np.ndarray]:
        return internals.view_of(self._keys), internals.view_of(self._values)

    @functools.cached_property
    def handle(self) -> Any:
        """Of a table of our own, made when a replay first needs it."""
        keys, values = self._types
        kind, attrs = "AnonymousHashTable", dict[str, Any](key_dtype=keys, value_dtype=values)
        if not self._keys.shape[0]:  # which the other kind would refuse as uninitialised
            kind = "AnonymousMutableHashTable"
        if self._values.shape.rank > 1:
            kind, attrs["value_shape"] = (
                "AnonymousMutableHashTableOfTensors",
                self._values.shape[1:],
            )
        (table,) = internals.execute_op(kind, 1, [], attrs)
        contents = [table, self._keys, self._values]
        if self._keys.shape[0]:
            internals.execute_op("LookupTableImportV2", 0, contents, {"Tin": keys, "Tout": values})
        return table
