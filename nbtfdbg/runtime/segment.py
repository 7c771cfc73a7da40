"""The step that runs a group of ops as one compiled program."""

from __future__ import annotations

import enum
import math
import operator
from typing import Any

import numpy as np

from nbtfdbg.kernels.buffers import aligned_empty
from nbtfdbg.runtime.binding import Binding
from nbtfdbg.runtime.execution import Execution, holds_array, picker
from nbtfdbg.runtime.nodes import Level, Slot
from nbtfdbg.runtime.observer import DEAD
from nbtfdbg.runtime.schedule import Group
from nbtfdbg.runtime.settings import like_a_kernel

# Bindings for other shapes are kept within these limits, so that batches of varying length
# neither rebind on every step nor fill the memory.
_MOST_BINDINGS = 128
_MOST_BYTES = 256 * 2**20

_shape_of, _bytes_of = operator.attrgetter("shape"), np.ndarray.tobytes

# A binding, and its buffer for each slot that is copied in.
_Bound = tuple[Binding, list[tuple[int, np.ndarray]]]


class _Match(enum.Enum):
    """What must be the same about an input for a binding to be used again."""

    NOTHING = enum.auto()  # a constant, or a mark that an op ran
    VALUE = enum.auto()  # binding reads it
    IDENTITY = enum.auto()  # another program's buffer, read where it is
    SHAPE = enum.auto()  # a new array each time, copied in


class Segment:
    """Binds its group once for each set of input shapes, and then only replays the program.

    `stable` holds the slots whose values are buffers of earlier segments, and gains this one's.
    """

    def __init__(self, group: Group, stable: set[Slot]) -> None:
        self._nodes = nodes = group.nodes
        positions = {node: position for position, node in enumerate(nodes)}
        read_while_binding = {node.inputs[index] for node in nodes for index in node.static}
        needed = dict.fromkeys(slot for node in nodes for slot in (*node.inputs, *node.controls))
        self._inputs = [
            (slot, _match(slot, slot in read_while_binding, slot in stable))
            for slot in needed
            if slot.producer not in positions
        ]
        self._guarded = [slot.index for slot, _ in self._inputs if slot.guard]
        compared = [s for s, match in self._inputs if match in (_Match.VALUE, _Match.SHAPE)]
        by_value = [s for s, match in self._inputs if match is _Match.VALUE]
        self._in_place = picker([s.index for s, match in self._inputs if match is _Match.IDENTITY])
        self._by_shape = picker([slot.index for slot in compared if _is_array(slot)])
        self._by_value = picker([slot.index for slot in by_value if _is_array(slot)])
        self._handles = [(s.index, s in by_value) for s in compared if not _is_array(s)]
        self._last_uses = {
            slot: math.inf
            if slot.is_fetched
            else max((positions.get(user, math.inf) for user in slot.consumers), default=position)
            for node, position in positions.items()
            for slot in node.outputs
        }
        self._marks = [node.done.index for node in nodes if node.done]
        self._outputs = [slot.index for slot, use in self._last_uses.items() if use == math.inf]
        self._outputs += self._marks
        self._bindings: dict[tuple[Any, ...], _Bound] = {}
        self._key: list[Any] | None = None  # that of `_bound`, unless it must not be used again
        self._bound: _Bound
        self._layout = -1
        if not group.isolated:
            stable.update(self._last_uses)

    def run(self, execution: Execution) -> None:
        values = execution.values
        for index in self._guarded:
            if values[index] is DEAD:
                for output in self._outputs:
                    values[output] = DEAD
                return
        key: list[Any] = [
            *map(id, self._in_place(values)),
            *map(_shape_of, self._by_shape(values)),
            *map(_bytes_of, self._by_value(values)),
        ]
        for index, by_value in self._handles:
            value = values[index]
            if not isinstance(value, np.ndarray):
                key.append(id(value))
            else:  # fed in a variable's place
                key.append((value.shape, value.tobytes()) if by_value else value.shape)
        if key != self._key or self._layout != execution.context.state.layout:
            self._choose_binding(key, execution)
        binding, copies = self._bound
        for index, buffer in copies:
            buffer[...] = values[index]
        binding.run(execution)
        for index, value in binding.exports:
            values[index] = value
        for index in self._marks:
            values[index] = True

    def _choose_binding(self, key: list[Any], execution: Execution) -> None:
        self._key = None
        if self._layout != execution.context.state.layout:
            self._layout = execution.context.state.layout
            self._bindings.clear()
        found = self._bindings.pop(tuple(key), None)
        binding, _ = self._bound = found or self._bind(execution)
        if binding.failure is None:
            self._bindings[tuple(key)] = self._bound  # the most recently used come last
            self._key = key

    @like_a_kernel
    def _bind(self, execution: Execution) -> _Bound:
        self._make_room()
        inputs, copies = {}, []
        for slot, match in self._inputs:
            value = execution.values[slot.index]
            if isinstance(value, np.ndarray) and match is _Match.VALUE:
                value = value.copy()
            elif isinstance(value, np.ndarray) and match is _Match.SHAPE:
                holds_objects = value.dtype == object
                value = value.copy() if holds_objects else aligned_empty(value.shape, value.dtype)
                copies.append((slot.index, value))
            inputs[slot] = value
        return Binding(self._nodes, inputs, self._last_uses, execution), copies

    def _make_room(self) -> None:
        bindings = self._bindings
        while len(bindings) >= _MOST_BINDINGS or (
            len(bindings) > 1 and self._nbytes() > _MOST_BYTES
        ):
            del bindings[next(iter(bindings))]

    def _nbytes(self) -> int:
        return sum(
            binding.nbytes + sum(buffer.nbytes for _, buffer in copies)
            for binding, copies in self._bindings.values()
        )


def _is_array(slot: Slot) -> bool:
    return slot.tensor is not None and holds_array(slot.tensor)


def _match(slot: Slot, is_read_while_binding: bool, is_stable: bool) -> _Match:
    if slot.tensor is None or slot.level is Level.CONSTANT:
        return _Match.NOTHING
    if slot.level is Level.SHAPED or is_read_while_binding:
        return _Match.VALUE
    return _Match.IDENTITY if is_stable else _Match.SHAPE
