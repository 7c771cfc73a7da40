"""One trace of a `tf.function` as a `Step`."""

from __future__ import annotations

import copy
import dataclasses
import math
import re
import weakref
from collections.abc import Mapping, Sequence
from typing import Any

import tensorflow as tf

from nbtfdbg.engines.tensorflow import internals, taps
from nbtfdbg.engines.tensorflow.kernels import UNDER_XLA, as_tensor, source_of
from nbtfdbg.engines.tensorflow.steps import Step, Translation, definition_of
from nbtfdbg.engines.tensorflow.tables import TABLE_READS, TableCopy
from nbtfdbg.graph import dtypes
from nbtfdbg.graph.operation import Operation, Tensor
from nbtfdbg.ops.control.containers import ContainerOp
from nbtfdbg.runs.calls import Call
from nbtfdbg.runs.errors import NotKeptError
from nbtfdbg.runs.run import Series
from nbtfdbg.runs.sequence import Runs

_INDEX_ARGUMENTS = ("indices", "labels", "segment_ids")
_SLICES = ("StridedSlice", "Slice", "Split", "SplitV", "Unpack", "GatherV2")
_MOST_ELEMENTS_READ = 2**18


class FunctionStep(Step):
    """Its inputs go by number, captures after arguments. `table_inputs` are those of the fed
    that it only looks things up in, with the dtypes of their keys and values."""

    variable_inputs: dict[int, Operation]
    fed_inputs: dict[int, Tensor]
    table_inputs: dict[int, tuple[int, int]]
    result_numbers: list[int]
    may_change_tables: bool
    tapped_copy: Any  # the `AtomicFunction` that also returns the taps, if there are any
    _function: internals.RuntimeFunction
    _can_advance: bool

    @classmethod
    def of(cls, atomic: Any, inputs: Sequence[Any], runs: Runs) -> FunctionStep:
        """The step of an `AtomicFunction` for one recording, which keeps its calls in `runs`."""
        variables = _variables_among(atomic.graph, inputs)
        known = _patterns.get(atomic.graph)
        if known is None or known[0] != variables:
            known = _patterns[atomic.graph] = variables, cls._pattern(atomic, variables, inputs)
        step = copy.copy(known[1])
        step.series = dataclasses.replace(step.series, runs=runs)
        return step

    @classmethod
    def _pattern(
        cls, atomic: Any, variables: dict[int, tuple[str, Any]], inputs: Sequence[Any]
    ) -> FunctionStep:
        """All that recordings share."""
        translation, names = _translate(atomic.graph, variables)
        theirs, graph = atomic.graph, translation.graph
        signature = atomic.cached_definition.signature

        def ours(op: Any) -> Operation:
            return graph.get_operation_by_name(names.get(op.name, op.name))

        # A gradient tape adds inputs and outputs to the graph, for another variant of the function.
        arguments = [ours(tensor.op) for tensor in theirs.inputs[: len(signature.input_arg)]]
        outputs = theirs.outputs[: len(signature.output_arg)]
        results = {
            number: ours(tensor.op).outputs[tensor.value_index]
            for number, tensor in enumerate(outputs)
            if tensor.dtype not in (tf.resource, tf.variant)
        }
        targets = tuple(map(ours, theirs.control_outputs))
        fed = {n: op.outputs[0] for n, op in enumerate(arguments) if n not in variables}
        series = Series(graph, tuple(results.values()), targets, function=theirs.name)
        step = cls(translation, series, [*fed.values()])
        step.fed_inputs, step.result_numbers = fed, list(results)
        step.variable_inputs = {number: arguments[number] for number in variables}
        returned = (source_of(ours(t.op).outputs[0]) for t in outputs if t.dtype == tf.variant)
        step.returns_containers = any(isinstance(t.op.definition, ContainerOp) for t in returned)
        step._take_tables(inputs)
        step.may_change_tables = any(op.type not in TABLE_READS for op in step.outside)
        step.replaced += [
            op
            for number, op in step.variable_inputs.items()
            if op in step.partly_replaced and _is_small(inputs[number])
        ]
        handles = {number for number, tensor in fed.items() if tensor.dtype is dtypes.resource}
        is_closed = not step.outside and handles.issubset(step.table_inputs)
        step._can_advance = is_closed and step.has_one_device
        step._function = internals.RuntimeFunction(atomic)
        step.taps, step.tapped_copy = taps.tap_function(atomic, step)
        is_compiled = any(map(_is_compiled, internals.descendants([atomic])))
        if is_compiled:
            for op in step.ops:
                if op.type.startswith(("StatelessRandom", "StatelessTruncated")):
                    op.attrs[UNDER_XLA] = True
        if is_compiled or tf.config.list_logical_devices("GPU"):
            series.index_feeds = _index_feeds(step)
        return step

    def _take_tables(self, inputs: Sequence[Any]) -> None:
        """A table that the step does not change is an input like any other."""
        self.table_inputs = {}
        for number, handle in self.fed_inputs.items():
            users = [op for op in self.outside if op.inputs and source_of(op.inputs[0]) is handle]
            finds = [op for op in users if op.type == "LookupTableFindV2"]
            if finds and all(op.type in TABLE_READS for op in users):
                keys, values = (finds[0].attrs[name].as_datatype_enum for name in ("Tin", "Tout"))
                try:
                    is_usable = TableCopy(inputs[number], keys, values).is_usable
                except tf.errors.OpError:  # it is not initialised, which the call will say
                    is_usable = False
                if is_usable:
                    self.table_inputs[number] = keys, values
                    self.outside = [op for op in self.outside if op not in users]

    @property
    def can_advance(self) -> bool:
        return self._can_advance

    def advance(self, call: Call, handles: Mapping[Operation, Any]) -> list[Any]:
        feeds = call.request.feeds
        if any(feeds[self.fed_inputs[number]] is None for number in self.table_inputs):
            raise NotKeptError("A step cannot be taken again, since its table was not copied.")
        inputs = {number: as_tensor(feeds[tensor]) for number, tensor in self.fed_inputs.items()}
        inputs |= {number: handles[op] for number, op in self.variable_inputs.items()}
        outputs = self._function(*(inputs[number] for number in sorted(inputs)))
        return [outputs[number] for number in self.result_numbers]


# Translating takes a tenth of a second or more, so it is not done again for each recording.
_patterns: weakref.WeakKeyDictionary[Any, tuple[Any, FunctionStep]] = weakref.WeakKeyDictionary()


def _is_small(variable: Any) -> bool:
    """A step that sets a few rows of a large one must not pay for reading all of it."""
    _, shape = internals.variable_type(variable) or (None, None)
    return shape is not None and None not in shape and math.prod(shape) <= _MOST_ELEMENTS_READ


def _is_compiled(atomic: Any) -> bool:
    return internals.is_compiled(atomic.cached_definition)


def _index_feeds(step: FunctionStep) -> dict[Tensor, bool]:
    """The feeds whose elements become indices, one by one. For each, whether it is cut up on the
    way, so that its columns may have different ranges."""
    pending = [
        (tensor, False)
        for op in step.ops
        if op.definition is not None
        for tensor, argument in zip(op.inputs, op.input_arguments())
        if argument.name in _INDEX_ARGUMENTS and tensor.dtype.is_integer
    ]
    found = set(pending)
    for tensor, is_cut in pending:
        op = tensor.op
        if op.definition and (op.definition.is_elementwise or op.definition.moves_elements):
            sources = {(source, is_cut or op.type in _SLICES) for source in op.inputs} - found
            pending += sources
            found |= sources
    feeds = (feed for feed in step.fed if feed.dtype.is_floating or feed.dtype.is_integer)
    return {feed: (feed, True) in found for feed in feeds if {(feed, True), (feed, False)} & found}


def _translate(
    theirs: Any, variables: dict[int, tuple[str, Any]]
) -> tuple[Translation, dict[str, str]]:
    """Also gives the new name of each node that was renamed."""
    graph_def = definition_of(theirs)
    wishes = {theirs.inputs[number].op.name: name for number, (name, _) in variables.items()}
    names = _rename(graph_def, wishes | _result_names(theirs))
    nodes = {node.name: node for node in graph_def.node}
    for number, (_, dtype) in variables.items():
        _declare_variable(nodes[names[theirs.inputs[number].op.name]], dtype)
    return Translation(theirs, graph_def, {new: old for old, new in names.items()}), names


def _variables_among(theirs: Any, inputs: Sequence[Any]) -> dict[int, tuple[str, Any]]:
    """The name and dtype of each input that is a variable, and not an iterator or a table."""
    copies = (getattr(variable, "values", [variable]) for variable in theirs.variables)
    names = {id(each.handle): each.name.partition(":")[0] for group in copies for each in group}
    return {
        number: (names.get(id(handle), placeholder.op.name), kind[0])
        for number, (placeholder, handle) in enumerate(zip(theirs.inputs, inputs))
        if placeholder.dtype == tf.resource and (kind := internals.variable_type(handle))
        if id(handle) in names or internals.is_initialized_variable(handle)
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
