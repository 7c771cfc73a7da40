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
from nbtfdbg.runs.run import StoredRun
from nbtfdbg.runtime.observer import Table, TableLayout
from nbtfdbg.storage.container import ArrayReader, ArrayWriter, check_limit
from nbtfdbg.storage.values import ints

MOST_STATISTICS_BYTES = 8 * 2**30
_TABLE_BYTES = 200  # of Python objects for each table, which count towards the limit


class StatisticsWriter:
    def __init__(self) -> None:
        # For each layout, the number of its block, that of its graph, and its tables.
        self._blocks: dict[TableLayout, tuple[int, int, list[np.ndarray]]] = {}
        self._lists: dict[tuple[Any, ...], int] = {}

    def add(self, run: StoredRun, graph: int) -> int:
        """The number of the run's list of tables."""
        listed = []
        for layout, iteration, rows in run.tables:
            number, _, tables = self._blocks.setdefault(layout, (len(self._blocks), graph, []))
            tables.append(rows)
            listed.append((number, iteration))
        return self._lists.setdefault(tuple(listed), len(self._lists))

    def finish(self, arrays: ArrayWriter) -> dict[str, Any]:
        blocks = [(layout, graph, tables) for layout, (_, graph, tables) in self._blocks.items()]
        size = sum(len(tables) * (tables[0].nbytes + _TABLE_BYTES) for *_, tables in blocks)
        check_limit("its statistics", size, MOST_STATISTICS_BYTES)
        encoded = [_encode_block(*block, arrays) for block in blocks]
        return {"blocks": encoded, "lists": list(self._lists)}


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
    decoded = [_decode_block(block, graphs[block["graph"]], arrays) for block in blocks]
    lists = [[(decoded[n], ints(iteration)) for n, iteration in each] for each in encoded["lists"]]
    for number in chosen:
        yield [Table(layout, iteration, next(rest)) for (layout, rest), iteration in lists[number]]


def _decode_block(
    block: dict[str, Any], graph: Graph, arrays: ArrayReader
) -> tuple[TableLayout, Iterator[np.ndarray]]:
    tensor, op = graph.get_tensor_by_name, graph.get_operation_by_name
    layout = TableLayout(
        rows={tensor(name): int(row) for name, row in block["tensors"].items()},
        variables={op(name): int(row) for name, row in block["variables"].items()},
        fixed={tensor(n): arrays[row].reshape(len(FIELDS)) for n, row in block["fixed"].items()},
        shapes={tensor(name): ints(shape) for name, shape in block["shapes"].items()},
    )
    first, cells = arrays[block["first"]], arrays[block["cells"]]
    named = {*layout.rows.values(), *layout.variables.values()}  # only these hold statistics
    if not all(0 <= row < len(first) for row in named):
        raise ValueError("a table lacks some of its rows")
    flat = np.empty((len(cells), first.size))
    flat[:] = first.reshape(-1)
    flat[:, arrays[block["varying"]]] = cells
    tables = flat.reshape(len(cells), len(first), len(FIELDS))
    used = (tables[:, row] for row in named)
    if not all(np.isfinite(rows[..., :MIN]).all() for rows in (*used, *layout.fixed.values())):
        raise ValueError("a count of elements is not finite")
    return layout, iter(tables)
