"""Hash tables that are filled once, by `tf.tables_initializer()`."""

from __future__ import annotations

from typing import Any

from nbtfdbg.graph import dtypes
from nbtfdbg.graph.graph import get_default_graph
from nbtfdbg.graph.keys import GraphKeys
from nbtfdbg.graph.operation import Operation, Tensor
from nbtfdbg.ops.builder.build import apply, convert, name_scope
from nbtfdbg.ops.builder.sparse_tensors import SparseTensor
from nbtfdbg.ops.state import lookup_tables
from nbtfdbg.tf._api.control.control_flow import group

__all__ = ["tables_initializer"]


def tables_initializer(name: str = "init_all_tables") -> Operation:
    return group(*get_default_graph().get_collection(GraphKeys.TABLE_INITIALIZERS), name=name)


class KeyValueTensorInitializer:
    def __init__(
        self,
        keys: Any,
        values: Any,
        key_dtype: Any = None,
        value_dtype: Any = None,
        name: str | None = None,
    ) -> None:
        with name_scope(name, "key_value_init", [keys, values]):
            self._pairs = convert(keys, key_dtype, "keys"), convert(values, value_dtype, "values")
        self.key_dtype, self.value_dtype = (tensor.dtype for tensor in self._pairs)

    def initialize(self, table: StaticHashTable) -> Operation:
        return apply("LookupTableImportV2", table.resource_handle, *self._pairs)


class TextFileIndex:
    WHOLE_LINE, LINE_NUMBER = lookup_tables.WHOLE_LINE, lookup_tables.LINE_NUMBER


class TextFileInitializer:
    """Each index is the number of a column, or a `TextFileIndex`."""

    def __init__(
        self,
        filename: Any,
        key_dtype: Any,
        key_index: int,
        value_dtype: Any,
        value_index: int,
        vocab_size: int | None = None,
        delimiter: str = "\t",
        name: str | None = None,
        value_index_offset: int = 0,
    ) -> None:
        self.key_dtype, self.value_dtype = map(dtypes.as_dtype, (key_dtype, value_dtype))
        self._filename = filename
        self._attrs: dict[str, Any] = {
            "key_index": key_index,
            "value_index": value_index,
            "vocab_size": vocab_size,
            "delimiter": delimiter,
            "offset": value_index_offset,
            "name": name,
        }

    def initialize(self, table: StaticHashTable) -> Operation:
        path = convert(self._filename, dtypes.string, "asset_filepath")
        return apply("InitializeTableFromTextFileV2", table.resource_handle, path, **self._attrs)


class StaticHashTable:
    def __init__(self, initializer: Any, default_value: Any, name: str | None = None) -> None:
        self.key_dtype, self.value_dtype = initializer.key_dtype, initializer.value_dtype
        types = {"key_dtype": self.key_dtype, "value_dtype": self.value_dtype}
        with name_scope(name, "hash_table") as scope:
            self.default_value = convert(default_value, self.value_dtype)
            self.resource_handle = apply("HashTableV2", name=scope, **types)
            self.initializer = initializer.initialize(self)
        self.initializer.graph.add_to_collection(GraphKeys.TABLE_INITIALIZERS, self.initializer)

    def size(self, name: str | None = None) -> Tensor:
        return apply("LookupTableSizeV2", self.resource_handle, name=name)

    def export(self, name: str | None = None) -> tuple[Tensor, Tensor]:
        types = {"Tkeys": self.key_dtype, "Tvalues": self.value_dtype}
        return tuple(apply("LookupTableExportV2", self.resource_handle, name=name, **types))

    def lookup(self, keys: Any, name: str | None = None) -> Any:
        if isinstance(keys, SparseTensor):
            return keys.with_values(self.lookup(keys.values, name))
        keys = convert(keys, self.key_dtype)
        return apply("LookupTableFindV2", self.resource_handle, keys, self.default_value, name=name)

    __getitem__ = lookup
