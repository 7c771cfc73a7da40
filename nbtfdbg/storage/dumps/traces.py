"""A `Trace` from the values that a dump has. Gaps are recomputed, or else bridged."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from nbtfdbg.graph.operation import Operation, Tensor
from nbtfdbg.graph.registry import OpDef
from nbtfdbg.graph.walks import is_writer
from nbtfdbg.ops.control.control_flow import role_of
from nbtfdbg.runs.trace import Event, Trace, Value, has_nonfinite
from nbtfdbg.runtime.execution import evaluate_aside
from nbtfdbg.runtime.observer import Iteration
from nbtfdbg.storage.dumps.entries import Entry, nearest_known, variable_behind


def build_trace(entries: Iterable[Entry], has_attributes: bool) -> Trace:
    builder = _Builder(has_attributes)
    for entry in entries:
        if entry.array is not None and entry.update is not None:
            builder.add_update(*entry.update, entry.tensor, entry.iteration, entry.array)
        elif entry.array is not None:
            if has_attributes:
                builder.recompute_behind(entry.tensor.op)
            builder.add(entry.tensor, entry.iteration, entry.array)
    return builder.trace


class _Builder:
    def __init__(self, has_attributes: bool) -> None:
        self.trace = Trace(is_partial=True)
        self._has_attributes = has_attributes
        self._latest: dict[Tensor, Value] = {}
        self._events: dict[tuple[Operation, Iteration], Event] = {}
        self._tried: set[Operation] = set()

    def add(self, tensor: Tensor, iteration: Iteration, array: np.ndarray) -> None:
        op, trace, variable = tensor.op, self.trace, variable_behind(tensor)
        if variable is not None and not is_writer(op):
            value = trace.variables.setdefault(
                variable, Value(variable.outputs[0], array, None, variable)
            )
        elif op.type.startswith("Placeholder") and not op.inputs:
            value = trace.feeds[tensor] = Value(tensor, array)
        else:
            if op.type == "ReadVariableOp" and op.inputs:
                self._note_read(op, iteration, array)
            event = self._events.get((op, iteration)) or self._new_event(op, iteration, array)
            passed_on = (x.array for x in event.inputs if _is_same(op, x.array, array))
            value = Value(tensor, next(passed_on, array), event)
            if variable is not None:
                value = Value(variable.outputs[0], array, event, variable)
                trace.variables[variable] = event.written[0] = value
            event.outputs[tensor.value_index] = value
        self._latest[tensor] = value
        trace.values.setdefault(tensor, {})[iteration] = value

    def add_update(
        self, op: Operation, input: int, handle: Tensor, iteration: Iteration, array: np.ndarray
    ) -> None:
        event = self._events.get((op, iteration)) or self._new_event(op, iteration)
        value = Value(handle, array, event, handle.op)
        self.trace.variables[handle.op] = event.written[input] = value

    def _note_read(self, op: Operation, iteration: Iteration, array: np.ndarray) -> None:
        """What is read through a handle is all that a dump has of that variable."""
        variable = variable_behind(op.inputs[0]) or op.inputs[0].op
        known = self.trace.variables.get(variable)
        if known is not None and _is_same(op, known.array, array):
            return
        writers = (w for w in op.control_inputs if is_writer(w) and w.inputs)
        writer = next((w for w in writers if variable_behind(w.inputs[0]) is variable), None)
        event = None if writer is None else self._new_event(writer, iteration)
        value = Value(variable.outputs[0], array, event, variable)
        if event is not None:
            event.written[0] = value
        self.trace.variables[variable] = value
        self.trace.values.setdefault(value.tensor, {(): value})

    def _value(self, tensor: Tensor, iteration: Iteration) -> Value | None:
        if (variable := variable_behind(tensor) or tensor.op) in self.trace.variables:
            return self.trace.variables[variable]
        # TensorFlow runs passes side by side, so the latest value may be a later pass's.
        return self.trace.values.get(tensor, {}).get(iteration) or self._latest.get(tensor)

    def _new_event(self, op: Operation, iteration: Iteration, made: Any = None) -> Event:
        tensors = self._merged(op, iteration) if role_of(op) == "Merge" else op.inputs
        given = [
            self._value(t, _before(iteration) if role_of(t.op) == "NextIteration" else iteration)
            for t in tensors
        ]
        inputs = [value for value in given if value is not None]
        definition = op.definition
        can_run = definition is not None and (
            self._has_attributes or _runs_without_attributes(op, definition)
        )
        is_read = op.type == "ReadVariableOp" and len(op.inputs) == 1
        has_gaps = len(inputs) < len(given) or not (can_run or is_read)
        if not has_gaps and can_run and has_nonfinite(made):
            has_gaps = _is_at_odds(op, inputs, made)
        if has_gaps:
            behind = nearest_known(tensors, lambda t: self._value(t, iteration) is not None)
            inputs = [value for t in behind if (value := self._value(t, iteration))]
            if can_run and made is not None and (filled := _filled(op, given, inputs, made)):
                inputs, has_gaps = filled, False
        handles = frozenset(
            index
            for index, argument in enumerate(() if has_gaps else op.input_arguments())
            if op.inputs[index].dtype.name == "resource" or argument.is_ref
        )
        events = self.trace.events
        event = Event(op, None if has_gaps else definition, iteration, len(events), inputs, handles)
        event.has_gaps = has_gaps
        event.outputs = [Value(tensor, None, event) for tensor in op.outputs]
        events.append(event)
        self._events[op, iteration] = event
        return event

    def _merged(self, op: Operation, iteration: Iteration) -> tuple[Tensor, ...]:
        """The one input that a `Merge` passed on, if that can be told."""
        back = [tensor for tensor in op.inputs if role_of(tensor.op) == "NextIteration"]
        if back:
            is_first = not (iteration and iteration[-1])
            return tuple(tensor for tensor in op.inputs if (tensor in back) != is_first)
        alive = [tensor for tensor in op.inputs if iteration in self.trace.values.get(tensor, ())]
        return tuple(alive[:1]) or op.inputs

    def recompute_behind(self, op: Operation) -> None:
        """Runs the undumped ops before `op` whose inputs are all at hand."""
        missing, pending = [], [op]
        for current in pending:
            for tensor in current.inputs:
                if tensor not in self._latest and tensor.op not in self._tried:
                    self._tried.add(tensor.op)
                    missing.append(tensor.op)
                    pending.append(tensor.op)
        for each in sorted(missing, key=lambda op: op.id):
            given = [self._latest.get(tensor) for tensor in each.inputs]
            # A variable may have changed since, and a loop's values differ from pass to pass.
            arrays = [v.array for v in given if v and not v.variable and not _is_in_loop(v)]
            is_fed = each.type.startswith("Placeholder")
            if _is_pure(each) and len(arrays) == len(given) and not is_fed:
                results = evaluate_aside(each, each.definition, arrays)
                for tensor, array in zip(each.outputs, results):
                    if isinstance(array, np.ndarray) and tensor not in self._latest:
                        self.add(tensor, (), array)


def _runs_without_attributes(op: Operation, definition: OpDef) -> bool:
    """Nothing but the dump says that such an op has the inputs and outputs of its type."""
    inputs, outputs = definition.arguments
    counts = (len(op.input_arguments()), len(outputs))
    fits = counts == (len(op.inputs), len(op.outputs)) and not any(a.has_type_list for a in inputs)
    return fits and (definition.is_elementwise or op.type == "Identity")


def _is_pure(op: Operation) -> bool:
    return op.definition is not None and not (op.definition.stateful or role_of(op))


def _is_at_odds(op: Operation, inputs: Sequence[Value], made: np.ndarray) -> bool:
    """Whether an op cannot have made this of these inputs, as when one of their files is wrong."""
    if not _is_pure(op) or not inputs or any(t.dtype.name == "resource" for t in op.inputs):
        return False
    results = evaluate_aside(op, op.definition, [value.array for value in inputs])
    return not any(np.shape(result) == made.shape for result in results)


def _filled(
    op: Operation, given: Sequence[Value | None], candidates: Sequence[Value], made: np.ndarray
) -> list[Value] | None:
    """The inputs of an op whose argument came through an unrecorded call, if one fits."""
    missing = [tensor for tensor, value in zip(op.inputs, given) if value is None]
    if len(missing) != 1 or missing[0].op.type != "Unknown" or not has_nonfinite(made):
        return None
    for candidate in reversed(candidates):
        inputs = [value or candidate for value in given]
        if all(value.array.dtype == made.dtype for value in inputs):
            for result in evaluate_aside(op, op.definition, [value.array for value in inputs])[:1]:
                if result.shape == made.shape and np.allclose(result, made, 1e-3, 0, True):
                    return inputs
    return None


def _before(iteration: Iteration) -> Iteration:
    return (*iteration[:-1], iteration[-1] - 1) if iteration else ()


def _is_in_loop(value: Value) -> bool:
    return value.event is not None and bool(value.event.iteration)


def _is_same(op: Operation, given: np.ndarray, made: np.ndarray) -> bool:
    """Whether an op that only passes values on did so. Diagnosis tells that by identity."""
    passes_on = role_of(op) or op.type in ("Identity", "ReadVariableOp", "_Recv", "_HostRecv")
    is_like = passes_on and (given.shape, given.dtype) == (made.shape, made.dtype)
    return bool(is_like) and given.tobytes() == made.tobytes()
