"""Binds a whole run at once, if the shapes of its feeds decide its path through the graph.

It goes through the schedule as a run would, but with buffers in place of the values that change.
Counters, conditions and indices are then worked out on the way. Control flow and containers only
hand buffers on, so nothing is left of them. Each op keeps its kernel, and so its bits.
"""

from __future__ import annotations

import contextlib
import itertools
import math
import operator
from collections.abc import Container, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from nbtfdbg.graph.collector import pausing_collection
from nbtfdbg.graph.errors import OpError
from nbtfdbg.graph.operation import Operation
from nbtfdbg.graph.state import RunContext, State, VariableBuffer
from nbtfdbg.kernels.copying import copy
from nbtfdbg.kernels.elementwise import elementwise
from nbtfdbg.kernels.program import Program
from nbtfdbg.kernels.statistics import statistics
from nbtfdbg.ops.control.containers import ContainerOp
from nbtfdbg.ops.state.random import Sampler
from nbtfdbg.ops.state.variables import Declaration
from nbtfdbg.runtime.arena import Arena
from nbtfdbg.runtime.binding import bind
from nbtfdbg.runtime.execution import Execution, dereference, evaluate
from nbtfdbg.runtime.nodes import Level, Node, Slot, Subgraph
from nbtfdbg.runtime.observer import DEAD, Iteration, TableLayout
from nbtfdbg.runtime.schedule import Entry, Group, LoopSchedule
from nbtfdbg.runtime.steps import is_measured
from nbtfdbg.runtime.tables import TableBinder
from nbtfdbg.runtime.unrolled import BoundTable, Draw, Unrolled

# Unrolling takes as long as some tens of runs, so it waits for so many with the same shapes.
RUNS_BEFORE_UNROLLING = 16
_MOST_SHAPES, _MOST_UNROLLED = 256, 8
_MOST_NODES, _MOST_BYTES = 100_000, 256 * 2**20
_LARGEST_FOLDED = 4096  # elements


class _CannotUnrollError(Exception):
    """Something needs a value that only a run has, or there is too much of it."""


class Unrolling:
    """Decides which of a plan's runs are unrolled. `stable` is as in a `Segment`."""

    def __init__(self, subgraph: Subgraph, entries: list[Entry], stable: Container[Slot]) -> None:
        self._subgraph, self._entries, self._stable = subgraph, entries, stable
        self._feeds = [slot.index for slot in subgraph.feeds.values()]
        self._is_open = any(isinstance(entry, LoopSchedule) for entry in entries)
        self._counts: dict[tuple[Any, ...], int] = {}
        self._unrolled: dict[tuple[Any, ...], Unrolled] = {}
        self._layout = -1

    def step_for(self, execution: Execution) -> Unrolled | None:
        """One that stands for all of the plan's, for the feeds that are in their slots."""
        if execution.value_observers or execution.measures_carried:
            return None
        if self._layout != execution.context.state.layout:
            self._layout, self._counts, self._unrolled = execution.context.state.layout, {}, {}
        if not (self._is_open or self._unrolled):
            return None
        key = tuple(np.shape(execution.values[index]) for index in self._feeds)
        if key not in self._unrolled and self._is_open:
            if len(self._counts) > _MOST_SHAPES:
                self._counts.clear()
            self._counts[key] = self._counts.get(key, 0) + 1
            if self._counts[key] > RUNS_BEFORE_UNROLLING:
                self._unroll(key, execution)
        return self._unrolled.get(key)

    @pausing_collection()
    def _unroll(self, key: tuple[Any, ...], execution: Execution) -> None:
        room = _MOST_BYTES - sum(each.nbytes for each in self._unrolled.values())
        try:
            walk = _Walk(self._subgraph, self._stable, execution, room)
            self._unrolled[key] = walk.through(self._entries)
            self._is_open = len(self._unrolled) < _MOST_UNROLLED
        except (_CannotUnrollError, OpError):  # the plan's own steps raise that in its place
            self._is_open = False


class _BindingContext(RunContext):
    """Makes launches of what a container op does to its elements."""

    def __init__(self, state: State, program: Program, arena: Arena) -> None:
        super().__init__(state)
        self.changing_inputs: Sequence[bool] = ()
        self._program, self._arena = program, arena
        self._changing: dict[int, np.ndarray] = {}
        self._copies: dict[int, tuple[np.ndarray, np.ndarray]] = {}  # each with its original

    def lasting(self, buffer: np.ndarray) -> np.ndarray:
        """One that is not ours may be a variable's. Until that is written, passes share a copy."""
        if self._arena.owns(buffer):
            return buffer
        if id(buffer) not in self._copies:
            self._arena.hold(copied := copy(self._program, buffer))
            self._copies[id(buffer)] = copied, buffer
        return self._copies[id(buffer)][0]

    def note_write(self) -> None:
        for copied, _ in self._copies.values():
            self._arena.release(copied)
        self._copies = {}

    def is_changing(self, output: object) -> bool:
        return id(output) in self._changing

    def _as_changing(self, buffer: np.ndarray) -> np.ndarray:
        return self._changing.setdefault(id(buffer), buffer)

    def keep(self, value: np.ndarray, input: int, offset: int = 0) -> np.ndarray:
        if self.changing_inputs[input]:
            self._arena.hold(value := self._as_changing(self.lasting(value)))
        return value

    def add(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        if not (self.is_changing(first) or self.is_changing(second)):
            return super().add(first, second)
        _require(first.dtype in (np.float32, np.float64))
        return self._as_changing(elementwise(self._program, operator.add, first, second))

    def empty(self, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        _require(_is_numbers(dtype))
        return self._as_changing(self._program.empty(shape, dtype))

    def fill(self, part: np.ndarray, value: Any) -> None:
        copy(self._program, value, out=part)


class _Table(NamedTuple):
    binder: TableBinder
    stops: dict[Operation, int]


class _Walk:
    def __init__(
        self, subgraph: Subgraph, stable: Container[Slot], execution: Execution, room: int
    ) -> None:
        self._subgraph, self._stable = subgraph, stable
        self._execution, self._room = execution, room
        self._arena = Arena()
        self._program = Program(self._arena.allocate)
        self._context = _BindingContext(execution.context.state, self._program, self._arena)
        self._result = Unrolled(self._program)
        self._values: dict[Slot, Any] = {}
        self._changing: set[Slot] = set()  # those whose values only a run has
        self._uses: dict[Slot, float] = {}  # that are left, of those that hold a buffer
        self._layouts: dict[tuple[Any, ...], TableLayout] = {}
        self._rows: dict[int, tuple[np.ndarray, np.ndarray]] = {}  # by identity, with the buffer
        self._visits = itertools.count()

    def through(self, entries: list[Entry]) -> Unrolled:
        result = self._result
        for slot in self._subgraph.feeds.values():
            fed = self._execution.values[slot.index]
            _require(isinstance(fed, np.ndarray) and _is_numbers(fed.dtype))
            result.feeds.append((slot.index, buffer := self._program.empty(fed.shape, fed.dtype)))
            self._set(slot, buffer, True, math.inf)
        self._visit_all(entries, ())
        for slot in self._subgraph.fetches:
            _require(isinstance(self._values[slot], np.ndarray | VariableBuffer))
            result.fetches.append((slot.index, self._values[slot]))
        result.nbytes = self._arena.nbytes
        return result

    def _visit_all(self, entries: Sequence[Entry], iteration: Iteration) -> None:
        """All between two loops share a table, since a run spends its time in Python on those."""
        for is_loop, same in itertools.groupby(entries, lambda x: isinstance(x, LoopSchedule)):
            stretch = list(same)
            with self._table_of([] if is_loop else stretch, iteration) as table:
                for entry in stretch:
                    if isinstance(entry, LoopSchedule):
                        self._visit_loop(entry, iteration)
                    elif isinstance(entry, Group):
                        self._visit_group(entry.nodes, table)
                    elif entry.role == "Exit" and is_measured(entry):
                        with self._table_of([entry], iteration[:-1]) as outside:
                            self._visit(entry, outside, {}, is_alone=True)
                    else:
                        self._visit(entry, table if is_measured(entry) else None, {}, is_alone=True)

    @contextlib.contextmanager
    def _table_of(self, entries: Sequence[Entry], iteration: Iteration) -> Iterator[_Table | None]:
        execution = self._execution
        if not execution.statistics_observers:
            yield None
            return
        groups = (each.nodes if isinstance(each, Group) else [each] for each in entries)
        nodes = [node for group in groups for node in group if isinstance(node, Node)]
        binder = TableBinder(self._program, nodes, execution.variable_statistics, self._measure)
        yield (table := _Table(binder, {}))
        if (layout := table.binder.layout).shapes or layout.variables:
            layout = self._layouts.setdefault(_key_of(layout), layout)
            self._result.tables.append(
                BoundTable(layout, iteration, table.binder.table, table.stops)
            )

    def _measure(self, program: Program, array: np.ndarray, row: np.ndarray) -> None:
        """A buffer that one pass hands to the next is read only once."""
        if id(array) in self._rows:
            copy(program, self._rows[id(array)][0], out=row)
            return
        statistics(program, array, row)
        if self._arena.owns(array):  # any other may be a variable's, and change
            self._rows[id(array)] = row, array

    def _visit_loop(self, loop: LoopSchedule, outer: Iteration) -> None:
        nodes = [entry for entry in loop.body if isinstance(entry, Node)]
        back_edges = [node.outputs[0] for node in nodes if node.role == "NextIteration"]
        self._values |= dict.fromkeys(back_edges, DEAD)
        self._visit_all(loop.enters, (*outer, 0))
        for number in itertools.count():
            self._visit_all(loop.body, (*outer, number))
            alive = [self._values[slot] is not DEAD for slot in back_edges]
            if not any(alive):
                break
            _require(all(alive))
            for enter in loop.enters:
                if not enter.op.attrs["is_constant"]:
                    self._finish(enter, None, ())
        for enter in loop.enters:
            self._release(enter.outputs[0])

    def _visit_group(self, nodes: Sequence[Node], table: _Table | None) -> None:
        """A segment copies in what is not another segment's, and a variable may be among that."""
        own = set(nodes)
        given = dict.fromkeys(s for node in nodes for s in node.inputs if s.producer not in own)
        copies = {
            slot: self._context.lasting(self._values[slot])
            for slot in given
            if slot in self._changing and slot not in self._stable
            if isinstance(self._values[slot], np.ndarray)
        }
        for buffer in copies.values():
            self._arena.hold(buffer)
        for node in nodes:
            self._visit(node, table, copies, is_alone=False)
        for buffer in copies.values():
            self._arena.release(buffer)

    def _visit(
        self, node: Node, table: _Table | None, copies: Mapping[Slot, np.ndarray], is_alone: bool
    ) -> None:
        _require(next(self._visits) < _MOST_NODES and self._arena.nbytes < self._room)
        if self._is_dead(node):
            self._finish(node, None, ())
        else:
            inputs = dereference(node, [copies.get(s, self._values[s]) for s in node.inputs])
            outputs, changing = self._outputs(node, inputs, is_alone)
            if table is not None:
                table.binder.add(node, inputs, outputs, None, is_known=not any(changing))
                table.stops[node.op] = len(self._program)
            self._finish(node, outputs, changing)
            if node.updated:
                self._context.note_write()
        for slot in node.inputs:
            self._use(slot)
        self._arena.next_op()

    def _is_dead(self, node: Node) -> bool:
        if node.role == "Merge":
            return all(self._values[slot] is DEAD for slot in node.inputs)
        needed = () if node.role == "ControlTrigger" else (*node.inputs, *node.controls)
        return any(self._values[slot] is DEAD for slot in needed)

    def _outputs(
        self, node: Node, inputs: list[Any], is_alone: bool
    ) -> tuple[list[Any], list[bool]]:
        """With each, whether it changes from run to run."""
        op, definition, context = node.op, node.definition, self._context
        changing = [slot in self._changing for slot in node.inputs]
        if node.role:
            return self._routed(node, inputs, changing)
        if isinstance(definition, ContainerOp):
            names = (argument.name for argument in op.input_arguments())
            _require(set(itertools.compress(names, changing)) <= set(definition.unread_inputs))
            context.changing_inputs = changing
            outputs = evaluate(op, definition, context, inputs)
            return outputs, list(map(context.is_changing, outputs))
        if _is_folded(node, inputs, any(changing), is_alone):
            return evaluate(op, definition, context, inputs), [False] * len(op.outputs)
        _require(node.level is Level.DYNAMIC and not any(changing[n] for n in node.static))
        if isinstance(definition, Sampler):
            _require(inputs[0].ndim == 1 and inputs[0].min(initial=0) >= 0)
            output = self._program.empty(inputs[0].tolist(), op.outputs[0].dtype.numpy)
            self._result.draws.append(Draw(len(self._program), node, inputs, output))
            return [output], [True]
        # Alone, it is computed by NumPy, whose sums need not have our kernels' bits.
        _require(node.can_bind and (definition.moves_elements or not is_alone))
        return bind(node, self._program, inputs), [True] * len(op.outputs)

    def _routed(
        self, node: Node, inputs: list[Any], changing: list[bool]
    ) -> tuple[list[Any], list[bool]]:
        if node.role == "Switch":
            value, predicate = inputs
            _require(not changing[1] and predicate.size == 1)
            return [DEAD, value] if predicate else [value, DEAD], changing[:1] * 2
        if node.role == "Merge":
            index = next(index for index, value in enumerate(inputs) if value is not DEAD)
            return [inputs[index], np.array(index, np.int32)], [changing[index], False]
        if node.role == "NextIteration" and changing[0] and isinstance(inputs[0], np.ndarray):
            return [self._context.lasting(inputs[0])], changing
        return inputs, changing

    def _finish(self, node: Node, outputs: Sequence[Any] | None, changing: Sequence[bool]) -> None:
        """Without `outputs`, the node is dead."""
        lasts = node.role == "Enter" and node.op.attrs["is_constant"]
        for number, slot in enumerate(node.outputs):
            uses = math.inf if lasts or slot.is_fetched else len(slot.consumers)
            if outputs is None:
                self._set(slot, DEAD, False, 0)
            else:
                self._set(slot, outputs[number], changing[number], uses)
        if node.done:
            self._values[node.done] = DEAD if outputs is None else True

    def _set(self, slot: Slot, value: Any, is_changing: bool, uses: float) -> None:
        is_buffer = is_changing and isinstance(value, np.ndarray)
        if is_buffer and uses:
            self._arena.hold(value)
        self._release(slot)
        self._values[slot] = value
        if is_buffer and uses:
            self._uses[slot] = uses
        if is_buffer or isinstance(value, VariableBuffer):
            self._changing.add(slot)
        else:
            self._changing.discard(slot)

    def _use(self, slot: Slot) -> None:
        if slot in self._uses:
            self._uses[slot] -= 1
            if not self._uses[slot]:
                self._release(slot)

    def _release(self, slot: Slot) -> None:
        if self._uses.pop(slot, None) is not None:
            self._arena.release(self._values[slot])


def _is_folded(node: Node, inputs: Sequence[Any], has_changing: bool, is_alone: bool) -> bool:
    """Counters and shapes are. So is what the plan's steps would not have a kernel do either."""
    definition = node.definition
    if definition.reads_only_shapes or isinstance(definition, Declaration):
        return True
    if has_changing or definition.stateful:
        return False
    arrays = [each for each in inputs if isinstance(each, np.ndarray)]
    is_counting = all(x.dtype.kind in "biu" and x.size <= _LARGEST_FOLDED for x in arrays)
    is_counting &= all(t.dtype.is_integer or t.dtype.is_bool for t in node.op.outputs)
    return is_alone or node.level < Level.DYNAMIC or is_counting


def _key_of(layout: TableLayout) -> tuple[Any, ...]:
    """So that the passes of a loop share their layouts."""
    fixed: Iterator[Any] = ((tensor, row.tobytes()) for tensor, row in layout.fixed.items())
    return *layout.rows.items(), *layout.variables.items(), *layout.shapes.items(), *fixed


def _is_numbers(dtype: np.dtype) -> bool:
    return not dtype.hasobject and dtype.itemsize <= 8


def _require(condition: object) -> None:
    if not condition:
        raise _CannotUnrollError
