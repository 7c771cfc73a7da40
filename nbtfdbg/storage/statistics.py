"""The runs' tables of statistics. Those of one layout are stored together, as a block.

Most of a table is the same in every run (sizes, counts of NaN), so a block has its first table
whole, and of the others only the cells that vary.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from nbtfdbg.graph.graph import Graph
from nbtfdbg.kernels.statistics import FIELDS, MIN
from nbtfdbg.runs.run import StoredRun, Table
from nbtfdbg.runtime.observer import TableLayout
from nbtfdbg.storage.container import ArrayReader, ArrayWriter, check_limit
from nbtfdbg.storage.values import ints

MOST_STATISTICS_BYTES = 8 * 2**30
_TABLE_BYTES = 200  # of Python objects for each table, which count towards the limit


class StatisticsWriter:
    def __init__(self) -> None:
        self._numbers: dict[TableLayout, int] = {}
        self._blocks: list[tuple[TableLayout, int, list[np.ndarray]]] = []
        self._lists: dict[tuple[Any, ...], int] = {}

    def add(self, run: StoredRun, graph: int) -> int:
        """The number of the run's list of tables."""
        listed = []
        for layout, iteration, rows in run.tables:
            number = self._numbers.setdefault(layout, len(self._blocks))
            if number == len(self._blocks):
                self._blocks.append((layout, graph, []))
            self._blocks[number][2].append(rows)
            listed.append((number, iteration))
        return self._lists.setdefault(tuple(listed), len(self._lists))

    def finish(self, arrays: ArrayWriter) -> dict[str, Any]:
        size = sum(len(tables) * (tables[0].nbytes + _TABLE_BYTES) for *_, tables in self._blocks)
        check_limit("its statistics", size, MOST_STATISTICS_BYTES)
        blocks = [_encode_block(*block, arrays) for block in self._blocks]
        return {"blocks": blocks, "lists": list(self._lists)}


def _encode_block(
    layout: TableLayout, graph: int, tables: list[np.ndarray], arrays: ArrayWriter
) -> dict[str, Any]:
    cells = np.concatenate(tables).reshape(len(tables), tables[0].size)
    bits = cells.view(np.uint64)
    varying = np.flatnonzero((bits != bits[0]).any(axis=0))
    return {
        "graph": graph,
        "tensors": {tensor.name: row for tensor, row in layout.rows.items()},
        "variables": {op.name: row for op, row in layout.variables.items()},
        "fixed": {tensor.name: arrays.add(row) for tensor, row in layout.fixed.items()},
        "shapes": {tensor.name: shape for tensor, shape in layout.shapes.items()},
        "first": arrays.add(tables[0].reshape(-1, len(FIELDS))),
        "varying": arrays.add(varying),
        "cells": arrays.add(cells.take(varying, axis=1)),
    }


def decode_statistics(
    encoded: dict[str, Any], chosen: Sequence[int], graphs: Sequence[Graph], arrays: ArrayReader
) -> Iterator[list[Table]]:
    """The tables of each run. `chosen` has the number of each run's list."""
    blocks = encoded["blocks"]
    size = sum(len(arrays[b["cells"]]) * (arrays[b["first"]].nbytes + _TABLE_BYTES) for b in blocks)
    check_limit("its statistics", size, MOST_STATISTICS_BYTES)
    layouts = [_layout(block, graphs[block["graph"]], arrays) for block in blocks]
    tables = [iter(_checked(_tables(b, arrays), each)) for b, each in zip(blocks, layouts)]
    lists = [[(layouts[n], ints(i), tables[n]) for n, i in each] for each in encoded["lists"]]
    for number in chosen:
        yield [Table(layout, iteration, next(rest)) for layout, iteration, rest in lists[number]]


def _layout(block: dict[str, Any], graph: Graph, arrays: ArrayReader) -> TableLayout:
    tensor, op = graph.get_tensor_by_name, graph.get_operation_by_name
    layout = TableLayout(
        rows={tensor(name): int(row) for name, row in block["tensors"].items()},
        variables={op(name): int(row) for name, row in block["variables"].items()},
        fixed={tensor(n): arrays[row].reshape(len(FIELDS)) for n, row in block["fixed"].items()},
        shapes={tensor(name): ints(shape) for name, shape in block["shapes"].items()},
    )
    rows = range(len(arrays[block["first"]]))
    if not all(row in rows for row in (*layout.rows.values(), *layout.variables.values())):
        raise ValueError("a table lacks some of its rows")
    return layout


def _checked(tables: np.ndarray, layout: TableLayout) -> np.ndarray:
    """Only the rows that the layout names hold statistics."""
    used = (tables[:, row] for row in {*layout.rows.values(), *layout.variables.values()})
    if not all(np.isfinite(rows[..., :MIN]).all() for rows in (*used, *layout.fixed.values())):
        raise ValueError("a count of elements is not finite")
    return tables


def _tables(block: dict[str, Any], arrays: ArrayReader) -> np.ndarray:
    first, cells = arrays[block["first"]], arrays[block["cells"]]
    tables = np.empty((len(cells), first.size))
    tables[:] = first.reshape(-1)
    tables[:, arrays[block["varying"]]] = cells
    return tables.reshape(len(cells), len(first), len(FIELDS))
