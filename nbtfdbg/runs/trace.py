"""Everything that happened in one run: each op's inputs and outputs, and where each came from."""

from __future__ import annotations

import functools
import traceback
import weakref
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from nbtfdbg.graph import dtypes
from nbtfdbg.graph.errors import OpError
from nbtfdbg.graph.faults import Explanation
from nbtfdbg.graph.operation import Operation, Tensor
from nbtfdbg.graph.registry import OpDef
from nbtfdbg.graph.state import VariableBuffer
from nbtfdbg.kernels.buffers import data_address
from nbtfdbg.runs.spill import Spill, SpillError
from nbtfdbg.runtime.executor import Executor
from nbtfdbg.runtime.observer import DEAD, Iteration, Observer, Request

Position = tuple[int, ...]


class Value:
    """What a tensor, or a `variable`, held at one moment.

    `array` may also be a container, or None for a variable without a value.
    """

    def __init__(
        self,
        tensor: Tensor,
        array: Any,
        event: Event | None = None,
        variable: Operation | None = None,
    ) -> None:
        self.tensor = tensor
        self.array = array
        self.variable = variable
        # A cycle would keep a dropped trace's arrays until Python's rare full collection.
        self._event = None if event is None else weakref.ref(event)

    @property
    def event(self) -> Event | None:
        """What made it: none if it was fed, or was in the variable when the run began."""
        if self._event is None:
            return None
        if (event := self._event()) is None:
            raise ReferenceError(f"Whoever keeps {self.name} must keep its trace too.")
        return event

    @property
    def name(self) -> str:
        return self.tensor.name

    @property
    def is_floating(self) -> bool:
        return _is_floating(self.array)

    @functools.cached_property
    def has_nonfinite(self) -> bool:
        return has_nonfinite(self.array)


def _is_floating(array: Any) -> bool:
    return isinstance(array, np.ndarray) and (
        array.dtype.kind == "c" or dtypes.is_floating(array.dtype)
    )


def has_nonfinite(array: Any) -> bool:
    return _is_floating(array) and not np.isfinite(array).all()


def bad_rows(array: np.ndarray) -> np.ndarray:
    """For each row, whether it has NaN or Inf."""
    if not has_nonfinite(array):
        return np.zeros(len(array), bool)
    return ~np.isfinite(array).reshape(len(array), -1).all(axis=1)


def _is_reshaped(output: np.ndarray, given: Any) -> bool:
    return (
        isinstance(given, np.ndarray)
        and (given.size, given.dtype) == (output.size, output.dtype)
        and given.flags.c_contiguous
        and output.flags.c_contiguous
        and data_address(given) == data_address(output)
    )


class Recalled(NamedTuple):
    """`size` elements that went through a container, from `source` to an op's output."""

    source: Value
    source_offset: int
    offset: int
    size: int


@dataclass(eq=False)
class Event:
    """One execution of one op. `written` has the new values of variables, by input number."""

    op: Operation
    definition: OpDef | None
    iteration: Iteration
    number: int
    inputs: list[Value]
    handles: frozenset[int] = frozenset()  # the inputs that were variables, not their values
    outputs: list[Value] = field(default_factory=list)
    written: dict[int, Value] = field(default_factory=dict)
    recalled: list[Recalled] = field(default_factory=list)
    # A dump lacks some of the op's inputs. `inputs` has the nearest values behind it instead.
    has_gaps: bool = False


@dataclass(eq=False)
class Trace:
    """`variables` has each as the run left it. If the run failed, its last event has no outputs.

    `doubt` says why these values may not be the ones that the program had. `drift` says that
    they are of a like state, to which rounding in the replay of earlier steps has led.
    """

    events: list[Event] = field(default_factory=list)
    values: dict[Tensor, dict[Iteration, Value]] = field(default_factory=dict)
    feeds: dict[Tensor, Value] = field(default_factory=dict)
    variables: dict[Operation, Value] = field(default_factory=dict)
    doubt: str | None = None
    drift: str | None = None
    is_partial: bool = False  # made from a dump, which may lack any value
    error: OpError | None = None  # stands for the run's own, if another engine raised that
    stopped_by: OpError | None = None  # what ended the replay early
    gap: tuple[Operation, Explanation] | None = None  # an op whose result the replay lacked
    # The variables that a failed run did not get to, which it needs to be run again with a cure.
    unreached: dict[Operation, np.ndarray] = field(default_factory=dict)
    spill: Spill = field(default_factory=Spill)


class Tracer(Observer):
    """Fills a `Trace`. The run's context must pass its `keep` and `recall` on to this."""

    wants_values = True

    def __init__(self) -> None:
        self.trace = Trace()
        self._latest: dict[Tensor, Value] = {}
        self._given: Sequence[Any] = ()
        self._kept: dict[int, tuple[np.ndarray, Value, int]] = {}
        self._owners: dict[int, VariableBuffer] = {}  # by the identity of their arrays

    def run_started(self, executor: Executor, request: Request) -> None:
        self._provider, self._state = executor.provider, executor.state
        for tensor, array in request.feeds.items():
            self.trace.feeds[tensor] = value = Value(tensor, array)
            self.trace.values[tensor] = {(): value}

    def before_op(self, op: Operation, iteration: Iteration, inputs: Sequence[Any]) -> None:
        self._given = inputs
        values = [self._input(tensor, given) for tensor, given in zip(op.inputs, inputs)]
        handles = frozenset(i for i, x in enumerate(inputs) if isinstance(x, VariableBuffer))
        events = self.trace.events
        events.append(Event(op, self._provider(op), iteration, len(events), values, handles))

    def after_op(self, op: Operation, iteration: Iteration, outputs: Sequence[Any]) -> None:
        event = self.trace.events[-1]
        updates = event.definition.updates if event.definition else ()
        for index, argument in enumerate(op.input_arguments() if updates else ()):
            if argument.name in updates and index in event.handles:
                event.written[index] = self._note_variable(self._given[index], event)
        for tensor, output in zip(op.outputs, outputs):
            if isinstance(output, VariableBuffer):
                value = self._variable(output)
            else:
                value = Value(tensor, self._lasting(event, output), event)
                self._look_before_spilled(value, output)
            event.outputs.append(value)
            self._latest[tensor] = value
            if output is not DEAD and tensor not in self.trace.feeds:
                self.trace.values.setdefault(tensor, {})[iteration] = value

    def run_ended(self, results: Sequence[Any] | None, error: BaseException | None) -> None:
        if isinstance(error, SpillError):
            self._abandon(error)
        elif isinstance(error, OpError):
            try:
                self._keep_unreached()
            except SpillError as failure:
                self._abandon(failure)
                raise

    def _keep_unreached(self) -> None:
        for buffer in self._state.variables.values():
            if buffer.op not in self.trace.variables and buffer.array is not None:
                self.trace.unreached[buffer.op] = self.trace.spill.copy(buffer.array)

    def _abandon(self, error: SpillError) -> None:
        """A notebook keeps its last error, and that must not keep the disk full."""
        self.trace, self._latest, self._kept = Trace(), {}, {}
        traceback.clear_frames(error.__traceback__)

    def keep(self, kept: np.ndarray, input: int, offset: int) -> None:
        self._kept[id(kept)] = kept, self.trace.events[-1].inputs[input], offset

    def recall(self, kept: np.ndarray, offset: int) -> None:
        if id(kept) in self._kept:
            _, source, source_offset = self._kept[id(kept)]
            self.trace.events[-1].recalled.append(
                Recalled(source, source_offset, offset, kept.size)
            )

    def _input(self, tensor: Tensor, given: Any) -> Value:
        if given is DEAD:
            return Value(tensor, DEAD)
        if isinstance(given, VariableBuffer):
            return self._variable(given)
        value = self.trace.feeds.get(tensor) or self._latest[tensor]
        owner = self._owners.get(id(given))
        if owner is not None and owner.array is given:
            # A read that shares a variable's memory sees what was written since.
            current = self._variable(owner)
            return value if value.array is current.array else current
        return value

    def _variable(self, buffer: VariableBuffer) -> Value:
        return self.trace.variables.get(buffer.op) or self._note_variable(buffer, None)

    def _note_variable(self, buffer: VariableBuffer, writer: Event | None) -> Value:
        array = None if buffer.array is None else self.trace.spill.copy(buffer.array)
        self._owners[id(buffer.array)] = buffer
        value = self.trace.variables[buffer.op] = Value(
            buffer.op.outputs[0], array, writer, buffer.op
        )
        self._look_before_spilled(value, buffer.array)
        return value

    def _look_before_spilled(self, value: Value, original: Any) -> None:
        """A diagnosis asks this of every value, which would read the whole file back."""
        if self.trace.spill.has_spilled:
            value.has_nonfinite = has_nonfinite(original)

    def _lasting(self, event: Event, output: Any) -> Any:
        """A copy that outlives the executor's buffers; the input's own if the op passed it on."""
        if not isinstance(output, np.ndarray) or event.op.type == "Const":
            return output
        for given, value in zip(self._given, event.inputs):
            array = given.array if isinstance(given, VariableBuffer) else given
            if array is output and not event.written:
                return value.array
            if not event.written and _is_reshaped(output, array):
                return value.array.reshape(output.shape)
        return self.trace.spill.copy(output)
