"""Records each call of a `tf.function` that is made from eager code."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import re
import threading
import weakref
from collections.abc import Callable, Collection, Sequence
from typing import Any

import tensorflow as tf

from nbtfdbg.bridge import internals, taps
from nbtfdbg.bridge.activation import Patches, Watch, watches
from nbtfdbg.bridge.kernels import UNDER_XLA, as_array, as_tensor
from nbtfdbg.bridge.mirror import journal_for
from nbtfdbg.bridge.replay import Values
from nbtfdbg.bridge.steps import Step, Translation, admit_inexact, definition_of, translating
from nbtfdbg.debug.run import Run, Series
from nbtfdbg.graph.operation import Operation, Tensor


class _Calling(threading.local):
    """The `tf.function` that this thread is in, and the trace of it that was chosen."""

    function: Any = None
    concrete: Any = None


_calling = _Calling()


def install(patches: Patches) -> None:
    patches.wrap(internals.Function, "_call", _noting("function"))
    patches.wrap(internals.ConcreteFunction, "_call_flat", _noting("concrete"))
    patches.wrap(internals.Context, "call_function", _call_function)


def _noting(role: str) -> Callable[..., Any]:
    def call(original: Callable[..., Any], callee: Any, /, *arguments: Any, **keywords: Any) -> Any:
        before = getattr(_calling, role)
        setattr(_calling, role, callee)
        try:
            return original(callee, *arguments, **keywords)
        finally:
            setattr(_calling, role, before)

    return call


def _call_function(
    original: Callable[..., Any], context: Any, name: bytes, inputs: list[Any], output_count: int
) -> Any:
    concrete, owner = _calling.concrete, _calling.function
    active = watches() if concrete and concrete.graph.name != internals.INITIALIZER_NAME else ()
    found = [
        (f, f.step_for(concrete, owner or concrete, inputs)) for f in map(functions_of, active)
    ]
    recorders = [(functions, step) for functions, step in found if step is not None]
    if not recorders:
        for watch in watches():
            functions_of(watch).note_writes(inputs)
        return original(context, name, inputs, output_count)
    # Under a gradient tape TensorFlow calls a variant with more outputs, which has no taps.
    tapped = recorders[0][1].tapped_name if name == concrete.name else None
    with contextlib.ExitStack() as stack:
        calls = [stack.enter_context(each.recording_call(step, inputs)) for each, step in recorders]
        extra = sum(len(op.outputs) for op in recorders[0][1].taps) if tapped else 0
        results = original(context, tapped or name, inputs, output_count + extra) or []
        for (call, outputs), (_, step) in zip(calls, recorders):
            outputs += [results[index] for index in step.result_numbers]
            if tapped:
                call.tapped = taps.by_op(step.taps, results[output_count:])
    return results[:output_count] or None


class Variable:
    """Stands for one of TensorFlow's variables, whichever function uses it."""

    def __init__(self, handle: Any, dtype: Any) -> None:
        self.handle = handle
        self.dtype = dtype


def functions_of(watch: Watch) -> Functions:
    return watch.part(Functions, lambda: Functions(watch))


class Functions:
    """What one recording knows of eager TensorFlow."""

    def __init__(self, watch: Watch) -> None:
        self._recording = watch.recording
        self._journal = journal_for(watch, _read)
        self._steps: dict[Any, FunctionStep | None] = {}
        self._runs: dict[Any, list[Run]] = {}  # a function's traces share their step numbers
        self._variables: dict[int, Variable] = {}  # by the identity of their handles

    def step_for(self, concrete: Any, owner: Any, inputs: Sequence[Any]) -> FunctionStep | None:
        if concrete not in self._steps:
            self._steps[concrete] = None
            with translating(self._recording, f"The function {concrete.graph.name}"):
                step = FunctionStep.of(concrete, inputs, self._runs.setdefault(owner, []))
                self._steps[concrete], self._recording._series[step] = step, step.series
                admit_inexact(self._recording, step, concrete.graph.name)
        return self._steps[concrete]

    def recording_call(self, step: FunctionStep, inputs: Sequence[Any]) -> Any:
        variables = {}
        for number, op in step.variable_inputs.items():
            handle = inputs[number]
            if id(handle) not in self._variables:
                self._variables[id(handle)] = Variable(handle, op.attrs["dtype"].as_datatype_enum)
            variables[op] = self._variables[id(handle)]
        feeds = {tensor: as_array(inputs[number]) for number, tensor in step.fed_inputs.items()}
        return self._journal.recording_call(step, feeds, variables)

    def note_writes(self, inputs: Sequence[Any]) -> None:
        """Any variable among `inputs` may have been changed outside a recorded call."""
        for handle in inputs:
            if variable := self._variables.get(id(handle)):
                self._journal.note_write(variable)


def _read(variables: Collection[Variable]) -> Values:
    """Views, which last: TensorFlow copies a variable's memory before it writes under a reader."""
    values: Values = {}
    with internals.our_own_work():
        for variable in variables:
            try:
                attrs = {"dtype": variable.dtype}
                (value,) = internals.execute_op("ReadVariableOp", 1, [variable.handle], attrs)
                values[variable] = as_array(value)
            except tf.errors.OpError:
                values[variable] = None  # it has no value yet
    return values


class FunctionStep(Step):
    """One trace of a function. Its inputs go by number, captures after arguments."""

    concrete: Any
    variable_inputs: dict[int, Operation]
    fed_inputs: dict[int, Tensor]
    result_numbers: list[int]
    tapped_name: bytes | None

    @classmethod
    def of(cls, concrete: Any, inputs: Sequence[Any], runs: list[Run]) -> FunctionStep:
        """The step for one recording, which keeps its calls in `runs`."""
        variables = _variables_among(concrete.graph, inputs)
        if concrete not in _patterns or _patterns[concrete][0] != variables:
            _patterns[concrete] = variables, cls._pattern(concrete, variables)
        step = copy.copy(_patterns[concrete][1])
        step.concrete, step.series = concrete, dataclasses.replace(step.series, runs=runs)
        return step

    @classmethod
    def _pattern(cls, concrete: Any, variables: dict[int, tuple[str, Any]]) -> FunctionStep:
        """All that recordings share. It lacks `concrete`, which it must not keep alive."""
        translation, names = _translate(concrete, variables)
        theirs, graph = concrete.graph, translation.graph

        def our_name(op: Any) -> str:
            return names.get(op.name, op.name)

        ours = [graph.get_operation_by_name(our_name(t.op)) for t in theirs.inputs]
        results = {
            number: graph.get_operation_by_name(our_name(t.op)).outputs[t.value_index]
            for number, t in enumerate(theirs.outputs)
            if t.dtype not in (tf.resource, tf.variant)
        }
        targets = tuple(graph.get_operation_by_name(our_name(op)) for op in theirs.control_outputs)
        fed = {number: op.outputs[0] for number, op in enumerate(ours) if number not in variables}
        step = cls(
            translation,
            Series(graph, tuple(results.values()), targets, function=theirs.name),
            [*fed.values()],
        )
        step.fed_inputs, step.result_numbers = fed, list(results)
        step.variable_inputs = {number: ours[number] for number in variables}
        step.taps, step.tapped_name = taps.tap_function(concrete, step)
        return step

    @property
    def can_advance(self) -> bool:
        return not self.outside and self.has_one_device

    def advance(self, feeds: dict[Tensor, Any], handles: dict[Operation, Any]) -> None:
        inputs = {number: as_tensor(feeds[tensor]) for number, tensor in self.fed_inputs.items()}
        inputs |= {number: handles[op] for number, op in self.variable_inputs.items()}
        internals.call_flat(self.concrete, [inputs[number] for number in sorted(inputs)])


# Translating takes a tenth of a second or more, so it is not done again for each recording.
_patterns: weakref.WeakKeyDictionary[Any, tuple[Any, FunctionStep]] = weakref.WeakKeyDictionary()


def _translate(
    concrete: Any, variables: dict[int, tuple[str, Any]]
) -> tuple[Translation, dict[str, str]]:
    """Also gives the new name of each node that was renamed."""
    theirs, graph_def = concrete.graph, definition_of(concrete.graph)
    wishes = {theirs.inputs[number].op.name: name for number, (name, _) in variables.items()}
    names = _rename(graph_def, wishes | _result_names(theirs))
    nodes = {node.name: node for node in graph_def.node}
    for number, (_, dtype) in variables.items():
        _declare_variable(nodes[names[theirs.inputs[number].op.name]], dtype)
    translation = Translation(theirs, graph_def, {new: old for old, new in names.items()})
    if any(map(internals.is_compiled, [concrete.function_def, *graph_def.library.function])):
        for op in translation.graph.get_operations():
            if op.type.startswith(("StatelessRandom", "StatelessTruncated")):
                op.attrs[UNDER_XLA] = True
    return translation, names


def _variables_among(theirs: Any, inputs: Sequence[Any]) -> dict[int, tuple[str, Any]]:
    """The name and dtype of each input that is a variable, and not an iterator or a table."""
    copies = (getattr(variable, "values", [variable]) for variable in theirs.variables)
    names = {id(each.handle): each.name.partition(":")[0] for group in copies for each in group}
    return {
        number: (names.get(id(handle), placeholder.op.name), dtype)
        for number, (placeholder, handle) in enumerate(zip(theirs.inputs, inputs))
        if handle.dtype == tf.resource and (dtype := internals.variable_dtype(handle)) is not None
    }


def _result_names(theirs: Any) -> dict[str, str]:
    """A function that returns a dict, as Keras's do, has its results named by their keys."""
    results = theirs.structured_outputs
    if not isinstance(results, dict):
        return {}
    return {
        value.op.name: str(key) for key, value in results.items() if isinstance(value, tf.Tensor)
    }


def _rename(graph_def: Any, wishes: dict[str, str]) -> dict[str, str]:
    """Gives nodes the names wished for, with a number where one is taken. Tells what each got."""
    taken = {node.name for node in graph_def.node} - set(wishes)
    names: dict[str, str] = {}
    for old, wish in wishes.items():
        name = stem = re.sub(r"[^\w./-]", "_", wish)
        while name in taken:
            name = f"{stem}_{len(taken)}" if name == stem else f"{name}_"
        taken.add(names.setdefault(old, name))
    for node in graph_def.node:
        node.name = names.get(node.name, node.name)
        for index, reference in enumerate(node.input):
            source = reference.lstrip("^").partition(":")[0]
            node.input[index] = reference.replace(source, names.get(source, source), 1)
    return names


def _declare_variable(placeholder: Any, dtype: Any) -> None:
    placeholder.op = "VarHandleOp"
    placeholder.ClearField("attr")
    placeholder.attr["dtype"].type = dtype
    placeholder.attr["shape"].shape.unknown_rank = True
