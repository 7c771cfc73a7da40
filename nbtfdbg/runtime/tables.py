"""Gathering statistics of every tensor into tables, with as few passes over memory as possible."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from nbtfdbg.graph.operation import Tensor
from nbtfdbg.graph.state import State, VariableBuffer
from nbtfdbg.kernels.copying import copy
from nbtfdbg.kernels.program import Program
from nbtfdbg.kernels.statistics import FIELDS, Meter, can_meter, statistics, statistics_row
from nbtfdbg.runtime.nodes import Level, Node
from nbtfdbg.runtime.observer import TableLayout


class VariableStatistics:
    """The current row of each variable. Writes keep it up to date, so reads cost no pass."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._rows: dict[VariableBuffer, np.ndarray] = {}
        self._version = state.version

    def row(self, variable: VariableBuffer) -> np.ndarray:
        if variable not in self._rows:
            self._rows[variable] = statistics_row(variable.read())
        return self._rows[variable]

    def update(self, variable: VariableBuffer) -> None:
        if variable in self._rows and variable.array is not None:
            self._rows[variable][:] = statistics_row(variable.array)

    def catch_up(self) -> None:
        """Takes in whatever was written since `mark_current`, while nobody was looking."""
        if self._version != self._state.version:
            for variable in self._rows:
                self.update(variable)

    def mark_current(self) -> None:
        self._version = self._state.version


def measure(
    tensors: Sequence[Tensor],
    values: Sequence[Any],
    written: Sequence[Any],
    variables: VariableStatistics,
    previous: TableLayout | None,
    only: frozenset[Tensor] | None = None,
) -> tuple[TableLayout, np.ndarray]:
    """A table of values that exist already. Reuses the `previous` layout if that still fits."""
    layout = TableLayout()
    rows: list[np.ndarray] = []
    for variable in written if only is None else ():
        if isinstance(variable, VariableBuffer) and variable.array is not None:
            variables.update(variable)
            layout.variables[variable.op] = len(rows)
            rows.append(variables.row(variable))
    for tensor, value in zip(tensors, values):
        if only is not None and tensor not in only:
            continue
        if isinstance(value, np.ndarray):
            layout.rows[tensor], layout.shapes[tensor] = len(rows), value.shape
            rows.append(statistics_row(value))
        elif isinstance(value, VariableBuffer) and value.array is not None:
            layout.rows[tensor], layout.shapes[tensor] = len(rows), value.array.shape
            rows.append(variables.row(value) if only is None else statistics_row(value.array))
    if previous and (previous.shapes, previous.variables) == (layout.shapes, layout.variables):
        layout = previous
    return layout, np.array(rows).reshape(len(rows), len(FIELDS))


class FeedTable:
    """Measures a plan's feeds, which mostly have the shapes of the last."""

    def __init__(self) -> None:
        self._known: tuple[list[Any], TableLayout, Meter | None] | None = None

    def __call__(
        self,
        feeds: Mapping[Tensor, Any],
        variables: VariableStatistics,
        only: frozenset[Tensor] | None,
    ) -> tuple[TableLayout, np.ndarray]:
        arrays = list(feeds.values())
        kinds = [
            x.flags.c_contiguous and (x.shape, x.dtype) for x in arrays if type(x) is np.ndarray
        ]
        known_kinds, layout, meter = self._known or (None, None, None)
        if layout and meter and kinds == known_kinds:
            return layout, meter(arrays)
        layout, table = measure(list(feeds), arrays, (), variables, layout, only)
        is_steady = kinds == known_kinds and only is None and len(kinds) == len(arrays)
        meter = Meter(arrays) if is_steady and all(map(can_meter, arrays)) else None
        self._known = kinds, layout, meter
        return layout, table


class TableBinder:
    """Adds the launches that fill one table, each right behind the op whose output it reads."""

    def __init__(
        self,
        program: Program,
        nodes: Sequence[Node],
        known: VariableStatistics,
        launch: Callable[[Program, np.ndarray, np.ndarray], None] = statistics,
    ) -> None:
        self.layout = TableLayout()
        self._launch = launch
        self._program = program
        self._known = known
        most = sum(len(node.outputs) + len(node.updated) for node in nodes)
        self._table = np.zeros((most, len(FIELDS)))
        self._used = 0
        self._variables: dict[int, VariableBuffer] = {}  # by the identity of their arrays
        self._rows: dict[int, tuple[int, np.ndarray]] = {}  # likewise; the array keeps it unique

    @property
    def table(self) -> np.ndarray:
        return self._table[: self._used]

    def add(
        self,
        node: Node,
        inputs: Sequence[Any],
        outputs: Sequence[Any],
        only: frozenset[Tensor] | None,
        is_known: bool = False,
    ) -> None:
        """Measures the op's outputs and the variables that it writes, or `only` some tensors.
        If it `is_known`, they have their values already."""
        for variable in (inputs[index] for index in node.updated):
            if isinstance(variable, VariableBuffer) and only is not None:
                self._rows.pop(id(variable.array), None)
            elif isinstance(variable, VariableBuffer):
                statistics(self._program, variable.read(), self._known.row(variable))
                self.layout.variables.pop(variable.op, None)
                self._variable_row(variable)
        for value in (*inputs, *outputs):
            if isinstance(value, VariableBuffer) and value.array is not None:
                self._variables[id(value.array)] = value
        for tensor, value in zip(node.op.outputs, outputs):
            array = value.array if isinstance(value, VariableBuffer) else value
            if not isinstance(array, np.ndarray) or (only is not None and tensor not in only):
                continue
            self.layout.shapes[tensor] = array.shape
            is_variable = id(array) in self._variables
            if is_variable and only is None:
                self.layout.rows[tensor] = self._variable_row(self._variables[id(array)])
            elif is_variable and id(array) in self._rows:  # read again, and not written since
                self.layout.rows[tensor] = self._rows[id(array)][0]
            elif node.level < Level.DYNAMIC and not is_variable:
                self.layout.fixed[tensor] = statistics_row(array)
            elif is_known:
                self.layout.rows[tensor] = row = self._new_row()
                self._table[row] = statistics_row(array)
            else:
                self.layout.rows[tensor] = self._array_row(node, inputs, array)

    def _new_row(self) -> int:
        self._used += 1
        return self._used - 1

    def _variable_row(self, variable: VariableBuffer) -> int:
        if variable.op not in self.layout.variables:
            row = self.layout.variables[variable.op] = self._new_row()
            copy(self._program, self._known.row(variable), out=self._table[row])
        return self.layout.variables[variable.op]

    def _array_row(self, node: Node, inputs: Sequence[Any], array: np.ndarray) -> int:
        # A view of all of its input, such as a reshape or a transpose, has the same elements.
        sources = [x for i, x in enumerate(inputs) if i not in node.static]
        source = sources[0] if node.definition.is_view else None
        source = array if node.definition.is_pairwise else source
        is_whole = isinstance(source, np.ndarray) and source.size == array.size
        if is_whole and id(source) in self._rows and node.definition.moves_elements:
            row = self._rows[id(source)][0]
        else:
            row = self._new_row()
            self._launch(self._program, array, self._table[row])
        self._rows[id(array)] = row, array
        return row
