"""Hash tables. Their contents are session state, and a handle only names them."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from nbtfdbg.graph import dtypes, shapes
from nbtfdbg.graph.dtypes import DType
from nbtfdbg.graph.errors import FailedPreconditionError, NotFoundError, UnimplementedError
from nbtfdbg.graph.faults import Explanation, Fault
from nbtfdbg.graph.fixes import Fix
from nbtfdbg.graph.operation import Operation, Tensor
from nbtfdbg.graph.registry import OpDef, register
from nbtfdbg.graph.shapes import Shape, TensorShape, describe
from nbtfdbg.graph.state import LookupTable, RunContext, variable_name
from nbtfdbg.graph.values import require_in_range
from nbtfdbg.ops.control.containers import ContainerOp, as_container

WHOLE_LINE, LINE_NUMBER = -2, -1  # in place of a column of a text file


@dataclass(frozen=True)
class TableHandle:
    op: Operation

    @property
    def name(self) -> str:
        return variable_name(self.op)

    @property
    def is_mutable(self) -> bool:
        return self.op.type.startswith("Mutable")

    @property
    def value_shape(self) -> tuple[Any, ...]:
        return self.op.attrs.get("value_shape", TensorShape([])).sizes or ()

    def entries(self, op: Operation, context: RunContext) -> dict[Any, Any]:
        if table := context.state.tables.get(self.name):
            return table.entries
        if self.is_mutable:
            return {}
        message = f"Table {self.op.name} is not initialized: it was used before it was filled."
        fix = Fix("initialize_tables")
        raise FailedPreconditionError(None, op, message, fix=fix)

    def pairs(self, keys: np.ndarray, values: np.ndarray) -> Iterator[tuple[Any, Any]]:
        """Python values, which no later op can overwrite."""
        if values.shape != keys.shape + self.value_shape:
            needed = describe(keys.shape + self.value_shape)
            raise ValueError(f"these keys need values of shape {needed}")
        return zip(keys.ravel().tolist(), values.reshape(keys.size, *self.value_shape).tolist())

    def fill(self, op: Operation, context: RunContext, keys: Any, values: Any) -> None:
        """Replaces the contents. Those of an immutable table are set only once."""
        entries = dict(self.pairs(keys, values))
        if not self.is_mutable:
            for key, value in self.pairs(keys, values) if len(entries) < keys.size else ():
                if entries[key] != value:
                    message = f"The key {key!r:.80} has two values: {value!r} and {entries[key]!r}."
                    raise FailedPreconditionError(None, op, message, fix=Fix("duplicate_key"))
            if table := context.state.tables.get(self.name):
                if table.entries.keys() == entries.keys():
                    return
                message = f"Table {self.op.name} is already initialized, with other keys."
                raise FailedPreconditionError(None, op, message, fix=Fix("mutable_table"))
        context.state.tables[self.name] = LookupTable(entries)


def _table(handle: Any, *tensors: Tensor) -> TableHandle:
    """Checks that `tensors`, the keys and perhaps the values, have the table's dtypes."""
    table = as_container(handle, TableHandle)
    for part, tensor in zip(("key", "value"), tensors):
        held = table.op.attrs[f"{part}_dtype"]
        if held is not tensor.dtype.base_dtype:
            raise ValueError(f"the table's {part}s are {held.name}, not {tensor.dtype.name}")
    return table


def _writable(op: Operation, context: RunContext, table: TableHandle) -> dict[Any, Any]:
    if not table.is_mutable:
        raise UnimplementedError(None, op, f"Table {table.op.name} is immutable.")
    return context.state.entries_to_write(table.name)


def _register_both(definition: OpDef, op_type: str, **changes: Any) -> None:
    """The first version of each op takes a reference to a string for its handle."""
    register(definition.variant(f"{op_type}V2", **changes))
    signature = definition.signature.replace("resource", "Ref(string)")
    register(definition.variant(op_type, **changes, signature=signature))


def _both_versions(kind: type[OpDef]) -> type[OpDef]:
    _register_both(kind(), kind.__name__)
    return kind


@_both_versions
class HashTable(ContainerOp):
    signature = "-> table_handle: resource"
    defaults = {"container": "", "shared_name": "", "use_node_name_sharing": False}

    def shapes(self, op: Operation) -> list[Shape]:
        return [(2,) if op.outputs[0].dtype.is_ref else ()]

    def compute(self, op: Operation) -> TableHandle:
        return TableHandle(op)


_register_both(HashTable(), "MutableHashTable")
_register_both(
    HashTable(),
    "MutableHashTableOfTensors",
    defaults={**HashTable.defaults, "value_shape": TensorShape([])},
)


@_both_versions
class LookupTableFind(ContainerOp):
    signature = "table_handle: resource, keys: Tin, default_value: Tout -> values: Tout"

    def shapes(self, op: Operation) -> list[Shape]:
        handle, keys, _ = op.inputs
        if "key_dtype" not in handle.op.attrs or keys.dims is None:
            return [None]
        return [keys.dims + TableHandle(handle.op).value_shape]

    def execute(
        self, op: Operation, context: RunContext, handle: Any, keys: Any, default: Any
    ) -> np.ndarray:
        table = _table(handle, *op.inputs[1:])
        entries, shape = table.entries(op, context), keys.shape + table.value_shape
        defaults = table.pairs(keys, np.broadcast_to(default, shape))
        return np.array(list(itertools.starmap(entries.get, defaults)), default.dtype).reshape(
            shape
        )

    def explain(self, fault: Fault) -> Explanation:
        keys = fault.inputs[1]
        key = np.asarray(keys[fault.position[: np.ndim(keys)]], object).item()
        return Explanation(
            f"that is the table's value for the key {key!r:.80}",
            Fix("check_table"),
        )


@_both_versions
class LookupTableImport(ContainerOp):
    signature = "table_handle: resource, keys: Tin, values: Tout ->"

    def execute(
        self, op: Operation, context: RunContext, handle: Any, keys: Any, values: Any
    ) -> None:
        _table(handle, *op.inputs[1:]).fill(op, context, keys, values)


@_both_versions
class InitializeTable(LookupTableImport):
    signature = "table_handle: resource, keys: Tkey, values: Tval ->"


@_both_versions
class LookupTableInsert(ContainerOp):
    signature = "table_handle: resource, keys: Tin, values: Tout ->"

    def execute(
        self, op: Operation, context: RunContext, handle: Any, keys: Any, values: Any
    ) -> None:
        table = _table(handle, *op.inputs[1:])
        _writable(op, context, table).update(table.pairs(keys, values))


@register
class LookupTableRemoveV2(ContainerOp):
    signature = "table_handle: resource, keys: Tin ->"

    def execute(self, op: Operation, context: RunContext, handle: Any, keys: Any) -> None:
        entries = _writable(op, context, _table(handle, op.inputs[1]))
        for key in keys.ravel().tolist():
            entries.pop(key, None)


@_both_versions
class LookupTableSize(ContainerOp):
    signature = "table_handle: resource -> size: int64"

    def execute(self, op: Operation, context: RunContext, handle: Any) -> int:
        table = context.state.tables.get(_table(handle).name)
        return len(table.entries) if table else 0


@_both_versions
class LookupTableExport(ContainerOp):
    signature = "table_handle: resource -> keys: Tkeys, values: Tvalues"

    def shapes(self, op: Operation) -> list[Shape]:
        source = op.inputs[0].op
        is_table = "key_dtype" in source.attrs
        return [(None,), (None, *TableHandle(source).value_shape) if is_table else None]

    def execute(self, op: Operation, context: RunContext, handle: Any) -> list[Any]:
        table = _table(handle, *op.outputs)
        entries = table.entries(op, context)
        values = np.array(list(entries.values()), op.outputs[1].dtype.numpy)
        return [list(entries), values.reshape(len(entries), *table.value_shape)]


@_both_versions
class InitializeTableFromTextFile(ContainerOp):
    """`key_index` and `value_index` are each a column, `WHOLE_LINE` or `LINE_NUMBER`."""

    signature = "table_handle: resource, filename: string ->"
    defaults = {"vocab_size": -1, "delimiter": "\t", "offset": 0}

    def execute(self, op: Operation, context: RunContext, handle: Any, filename: Any) -> None:
        table = _table(handle)
        shapes.with_rank(filename.shape, 0)
        if table.name not in context.state.tables:
            # A replay must see the file as it was then.
            columns = context.call_outside(op, lambda: self._read(op, table, filename.item()))
            table.fill(op, context, *columns)

    def _read(self, op: Operation, table: TableHandle, path: bytes) -> list[Any]:
        name, size = path.decode(errors="replace"), op.attrs["vocab_size"]
        try:
            with open(path, "rb") as file:
                lines = [line.rstrip(b"\r\n") for line in file]
        except OSError as error:
            message = f"Cannot read the vocabulary {name}: {error.strerror}."
            raise NotFoundError(None, op, message) from None
        if len(lines) < size:
            raise ValueError(f"vocab_size is {size}, but {name} has only {len(lines)} lines")
        lines = lines[: None if size < 0 else size]
        if b"" in lines:
            raise ValueError(f"line {lines.index(b'') + 1} of {name} is empty")
        return [
            _column(op, name, lines, op.attrs[f"{part}_index"], table.op.attrs[f"{part}_dtype"])
            for part in ("key", "value")
        ]


def _column(op: Operation, name: str, lines: list[bytes], index: int, dtype: DType) -> np.ndarray:
    if index == LINE_NUMBER:
        if not dtype.is_integer:
            raise ValueError(f"line numbers cannot be {dtype.name}")
        return np.arange(len(lines), dtype=dtype.numpy) + op.attrs["offset"]
    column, delimiter = np.empty(len(lines), dtype.numpy), op.get_attr("delimiter")
    parse: Any = bytes if dtype is dtypes.string else int if dtype.is_integer else float
    for number, line in enumerate(lines):
        try:
            value = parse(line if index == WHOLE_LINE else line.split(delimiter)[index])
            require_in_range(value, column.dtype)
            column[number] = value
        except (IndexError, OverflowError, ValueError):
            place = f"line {number + 1} of {name}, {line!r:.80},"
            raise ValueError(f"{place} has no {dtype.name} in column {max(index, 0)}") from None
    return column
