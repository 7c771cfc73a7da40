"""What a session keeps between runs, and what a stateful op sees of it during one."""

from __future__ import annotations

import secrets
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from nbtfdbg.graph.errors import FailedPreconditionError
from nbtfdbg.graph.fixes import Fix
from nbtfdbg.kernels.program import aligned_empty

if TYPE_CHECKING:
    from nbtfdbg.graph.operation import Operation


class VariableBuffer:
    """A variable's memory: the value of both a reference tensor and a resource handle.

    Kernels are bound to `array` and update it in place, so it is replaced only by an
    assignment of another shape.
    """

    def __init__(self, state: State, op: Operation) -> None:
        self.op = op
        self.array: np.ndarray | None = None
        self._state = state

    def read(self) -> np.ndarray:
        if self.array is None:
            raise FailedPreconditionError(
                None,
                self.op,
                f"Variable {self.op.name} is uninitialized: it was used before it had a value.",
                fix=Fix("initialize_variables"),
            )
        return self.array

    def assign(self, value: np.ndarray) -> None:
        self._state.version += 1
        current = self.array
        if current is not None and (current.shape, current.dtype) == (value.shape, value.dtype):
            current[...] = value
            return
        holds_objects = value.dtype == object
        fresh = np.empty_like(value) if holds_objects else aligned_empty(value.shape, value.dtype)
        fresh[...] = value
        self._state.layout += 1
        self.array = fresh

    def clear(self) -> None:
        if self.array is not None:
            self._state.layout += 1
            self.array = None


class LookupTable:
    """The contents of a hash table. Once a copy of the state shares it, it never changes again."""

    def __init__(self, entries: dict[Any, Any]) -> None:
        self.entries = entries
        self.is_shared = False


class State:
    """Variables, tables and random streams. A run is a pure function of these and its feeds."""

    def __init__(self, entropy: int | None = None) -> None:
        self.variables: dict[str, VariableBuffer] = {}
        self.tables: dict[str, LookupTable] = {}
        self.random_counters: dict[str, int] = {}
        self.entropy = secrets.randbits(64) if entropy is None else entropy
        self.layout = 0  # changes when a variable moves, which outdates bound kernels
        self.version = 0  # changes whenever anything here may have

    def variable(self, op: Operation) -> VariableBuffer:
        name = variable_name(op)
        if name not in self.variables:
            self.variables[name] = VariableBuffer(self, op)
        return self.variables[name]

    def share_tables(self) -> dict[str, LookupTable]:
        """The tables as they are now. Each is copied only when it is next written."""
        for table in self.tables.values():
            table.is_shared = True
        return dict(self.tables)

    def entries_to_write(self, name: str) -> dict[Any, Any]:
        table = self.tables.get(name)
        if table is None or table.is_shared:
            table = self.tables[name] = LookupTable(dict(table.entries) if table else {})
        return table.entries


def variable_name(op: Operation) -> str:
    """Variable ops with one `shared_name` are one variable."""
    return str(op.attrs.get("shared_name") or op.name)


class RunContext:
    """The part of a run that ops with state may use. Replay and tracing override its methods."""

    def __init__(self, state: State) -> None:
        self.state = state

    def advance_random(self, op: Operation, count: int) -> int:
        """Reserves `count` places in the op's random stream, and gives the first."""
        first = self.state.random_counters.get(op.name, 0)
        self.state.random_counters[op.name] = first + count
        return first

    def call_outside(self, op: Operation, function: Callable[[], list[Any]]) -> list[Any]:
        """Does what must never happen twice, such as calling the user's code or printing.

        A recording stores the result, and a replay uses it without calling `function`.
        """
        return function()

    def keep(self, value: np.ndarray, input: int, offset: int = 0) -> np.ndarray:
        """A copy of `value` for a container to hold; an input's memory is soon reused.

        `value` is the part of the op's input number `input` that starts at flat index `offset`.
        Saying so, here and in `recall`, lets a diagnosis follow an element through the container.
        """
        return value.copy()

    def recall(self, kept: np.ndarray, offset: int = 0) -> np.ndarray:
        """Notes that `kept` goes into the op's floating output, from flat index `offset` on."""
        return kept

    # Containers work on their elements only through the rest, which can so be made launches.

    def add(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            return np.asarray(first + second, first.dtype)

    def empty(self, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        return np.empty(shape, dtype)

    def fill(self, part: np.ndarray, value: Any) -> None:
        """`part` is of an array from `empty`."""
        part[...] = value
