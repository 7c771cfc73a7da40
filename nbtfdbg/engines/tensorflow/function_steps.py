"""One trace of a `tf.function` as a `Step`."""

from __future__ import annotations

import copy
import dataclasses
import weakref
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from nbtfdbg.engines.activation import admit_blind_spot
from nbtfdbg.engines.keras.specs import spec_of
from nbtfdbg.engines.keras.training import running_job
from nbtfdbg.engines.keras.versions import BATCH_FUNCTIONS
from nbtfdbg.engines.tensorflow import internals, rewriting, taps
from nbtfdbg.engines.tensorflow.drawing import Drawing, fields_of
from nbtfdbg.engines.tensorflow.function_graphs import FunctionGraph, Variables
from nbtfdbg.engines.tensorflow.internals import AtomicFunction
from nbtfdbg.engines.tensorflow.kernels import (
    UNDER_XLA,
    Reach,
    as_array,
    as_tensor,
    reach_of,
    source_of,
)
from nbtfdbg.engines.tensorflow.replay import StepCall
from nbtfdbg.engines.tensorflow.steps import Step
from nbtfdbg.engines.tensorflow.tables import TABLE_READS, TableCopy
from nbtfdbg.graph import dtypes
from nbtfdbg.graph.model_spec import ModelSpec
from nbtfdbg.graph.operation import Operation, Tensor
from nbtfdbg.ops.control.containers import ContainerOp
from nbtfdbg.ops.state.random import PHILOX
from nbtfdbg.runs.calls import Call
from nbtfdbg.runs.errors import NotKeptError
from nbtfdbg.runs.run import Series
from nbtfdbg.runs.sequence import Runs
from nbtfdbg.runtime.guard import guard

Inputs = Sequence[tf.Tensor | None]  # None for one that is not known before the call
_OPAQUE = (dtypes.resource, dtypes.variant)
_INDEX_ARGUMENTS = ("indices", "labels", "segment_ids")
_SLICES = ("StridedSlice", "Slice", "Split", "SplitV", "Unpack", "GatherV2")
_MOST_ELEMENTS_READ = 2**18


class FunctionStep(Step):
    """Its inputs go by number, captures after arguments. `table_inputs` are those of the fed
    that it only looks things up in, with the dtypes of their keys and values.

    For a function that draws its batches, the inputs and outputs are those of the `Drawing`'s body.
    """

    shares_variables = False
    variable_inputs: dict[int, Operation]
    fed_inputs: dict[int, Tensor]
    table_inputs: dict[int, tuple[int, int]]
    result_numbers: list[int]
    output_types: list[int]
    may_change_tables: bool
    tapped_copies: list[AtomicFunction]  # the first also returns the taps, and may call the second
    _idle_inputs: dict[int, np.ndarray | None]
    _function: internals.RuntimeFunction | None  # takes the outputs of the taps too

    @classmethod
    def of(
        cls, atomic: AtomicFunction, drawing: Drawing | None, inputs: Inputs, runs: Runs
    ) -> FunctionStep:
        """The step of an `AtomicFunction` for one recording, which keeps its calls in `runs`."""
        body = drawing.body_in(atomic) if drawing else atomic
        basis = drawing, _variables_among(atomic.graph, body.graph, inputs)
        known = _patterns.get(atomic.graph)
        if known is None or known[0] != basis:
            known = _patterns[atomic.graph] = basis, cls._pattern(atomic, body, *basis, inputs)
        step = copy.copy(known[1])
        step.series = dataclasses.replace(step.series, runs=runs)
        return step

    @classmethod
    def _pattern(
        cls,
        atomic: AtomicFunction,
        body: AtomicFunction,
        drawing: Drawing | None,
        variables: Variables,
        inputs: Inputs,
    ) -> FunctionStep:
        """All that recordings share."""
        imported = FunctionGraph(atomic, body, drawing, variables)
        graph, arguments = imported.translation.graph, imported.arguments
        results = {n: t for n, t in imported.results.items() if t.dtype not in _OPAQUE}
        own = variables.keys() | imported.idle_inputs.keys()
        fed = {n: op.outputs[0] for n, op in enumerate(arguments) if n not in own}
        name = job.phase if (job := running_job()) else imported.name
        series = Series(graph, tuple(results.values()), imported.targets, function=name)
        step = cls(imported.translation, series, [*fed.values()])
        step.fed_inputs, step.result_numbers = fed, list(results)
        step.output_types = [each.type for each in body.cached_definition.signature.output_arg]
        step.variable_inputs = {number: arguments[number] for number in variables}
        step._idle_inputs = imported.idle_inputs
        with guard(f"Keras could not be asked about {imported.name}", admit_blind_spot):
            graph.model = step._model_spec(body.graph, drawing, inputs)
        returned = (source_of(t) for t in imported.results.values() if t.dtype is dtypes.variant)
        step.returns_containers = any(isinstance(t.op.definition, ContainerOp) for t in returned)
        step.returns_scalars = all(each.shape.rank == 0 for each in body.graph.outputs)
        step._take_tables(inputs)
        step.may_change_tables = any(op.type not in TABLE_READS for op in step.outside)
        step.replaced += [
            op
            for number, op in step.variable_inputs.items()
            if op in step.partly_replaced and _is_small(inputs[number])
        ]
        step.tapped_copies = []
        if not (drawing and drawing.is_loop):
            tapped = taps.tap_function(atomic, body, step, imported.old_names)
            step.taps, step.tapped_copies = tapped
        is_compiled = any(map(_is_compiled, internals.descendants([atomic])))
        if not is_compiled and all(map(_has_own_stream, step.outside)):  # XLA ignores the seeds
            step.seeded = step.outside
        step._function = step._repeatable(
            body, drawing.draws if drawing else (), imported.old_names
        )
        step.has_lost_count = not step.can_advance
        if is_compiled:
            for op in step.ops:
                if op.type.startswith(("StatelessRandom", "StatelessTruncated")):
                    op.attrs[UNDER_XLA] = True
        if is_compiled or tf.config.list_logical_devices("GPU"):
            series.index_feeds = _index_feeds(step)
        return step

    def _model_spec(self, body: tf.Graph, drawing: Drawing | None, inputs: Inputs) -> ModelSpec:
        job = running_job()
        variables = {id(inputs[number]): op for number, op in self.variable_inputs.items()}
        spec, fields = spec_of(job.model() if job else None, variables), []
        if drawing is not None:
            fields = [*zip(drawing.batch, drawing.fields)]
        elif body.name in BATCH_FUNCTIONS and job is not None:
            (data,), _ = body.structured_input_signature
            batches = data if BATCH_FUNCTIONS[body.name] else [data]
            fields = [*enumerate(field for batch in batches for field in fields_of(batch))]
        spec.fields = {self.fed_inputs[number]: field for number, field in fields if field}
        return spec

    def _repeatable(
        self, body: AtomicFunction, draws: Sequence[str], old_names: Mapping[str, str]
    ) -> internals.RuntimeFunction | None:
        """The function, given what it would draw or pick at random. None if it would still touch
        something other than variables."""
        handles = {t for t in self.fed_inputs.values() if t.dtype is dtypes.resource}
        handles -= {self.fed_inputs[number] for number in self.table_inputs}
        unseeded = (op for op in self.outside if op not in self.seeded)
        is_given = all(op in self.taps and _only_makes_data(op) for op in unseeded)
        is_given &= all(op in self.taps for handle in handles for op in handle.consumers())
        if not (is_given and self.has_one_device):
            return None
        given = [*draws, *(old_names.get(op.name, op.name) for op in self.taps)]
        rewritten = rewriting.with_inputs(body.cached_definition, given) if given else None
        if seeded := [old_names.get(op.name, op.name) for op in self.seeded]:
            rewritten = rewriting.with_stateless(rewritten or body.cached_definition, seeded)
        return internals.RuntimeFunction(body, rewritten)

    def _take_tables(self, inputs: Inputs) -> None:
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
        return self._function is not None

    def advance(self, call: Call, handles: Mapping[Operation, tf.Tensor]) -> list[tf.Tensor]:
        assert isinstance(call, StepCall)
        draws = call.draws
        outputs = self._outputs(call, handles, draws.offsets if draws else ())
        if draws and draws.sizes != self._sizes_among(outputs):
            raise NotKeptError(
                "A step cannot be taken again, since the data decides how many numbers its seeded "
                "random ops draw."
            )
        return [outputs[number] for number in self.result_numbers]

    def sizes_drawn(self, call: Call, handles: Mapping[Operation, tf.Tensor]) -> tuple[int, ...]:
        """By each of the `seeded` ops. It takes the step to find out."""
        return self._sizes_among(self._outputs(call, handles, [0] * len(self.seeded)))

    def _sizes_among(self, outputs: Sequence[tf.Tensor]) -> tuple[int, ...]:
        return tuple(int(as_array(shape).prod()) for shape in outputs[len(self.output_types) :])

    def _outputs(
        self, call: Call, handles: Mapping[Operation, tf.Tensor], offsets: Sequence[int]
    ) -> list[tf.Tensor]:
        assert self._function is not None
        feeds = call.request.feeds
        if any(feeds[self.fed_inputs[number]] is None for number in self.table_inputs):
            raise NotKeptError("A step cannot be taken again, since its table was not copied.")
        if len(call.outcomes) < len(self.taps):
            raise NotKeptError("A step cannot be taken again, since what it drew was not kept.")
        inputs = self._idle_inputs | {n: feeds[tensor] for n, tensor in self.fed_inputs.items()}
        inputs |= {number: handles[op] for number, op in self.variable_inputs.items()}
        drawn = (x for _, outputs in call.outcomes if isinstance(outputs, list) for x in outputs)
        values = [*(inputs[number] for number in sorted(inputs)), *drawn]
        for op, offset in zip(self.seeded, offsets):
            words = np.array([op.attrs["seed"], offset, op.attrs["seed2"]]).astype(np.uint64)
            values += words[:1], words[1:], np.array(PHILOX, np.int32)
        return self._function(*(_unused_handle() if x is None else as_tensor(x) for x in values))


def _has_own_stream(op: Operation) -> bool:
    """One in a branch, a loop or a nested function may draw any number of times in a call."""
    is_known = op.type in rewriting.STATELESS_TWINS and op.origin is None
    return is_known and bool(op.attrs["seed"] or op.attrs["seed2"])


def _only_makes_data(op: Operation) -> bool:
    return op.type == "IteratorGetNext" or reach_of(op) is Reach.RANDOM_STATE


def _unused_handle() -> tf.Tensor:
    return internals.new_variable(tf.float32.as_datatype_enum, None)


# Translating takes a tenth of a second or more, so it is not done again for each recording.
_patterns: weakref.WeakKeyDictionary[Any, tuple[Any, FunctionStep]] = weakref.WeakKeyDictionary()


def _is_small(variable: tf.Tensor) -> bool:
    """A step that sets a few rows of a large one must not pay for reading all of it."""
    _, shape = internals.variable_type(variable) or (None, None)
    size = tf.TensorShape(shape).num_elements()
    return size is not None and size <= _MOST_ELEMENTS_READ


def _is_compiled(atomic: AtomicFunction) -> bool:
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


def _variables_among(function: tf.Graph, body: tf.Graph, inputs: Inputs) -> Variables:
    """The inputs that are variables, and not iterators or tables."""
    copies = (getattr(variable, "values", [variable]) for variable in function.variables)
    names = {id(each.handle): each.name.partition(":")[0] for group in copies for each in group}
    return {
        number: (names.get(id(handle), placeholder.op.name), kind[0])
        for number, (placeholder, handle) in enumerate(zip(body.inputs, inputs))
        if handle is not None and placeholder.dtype == tf.resource
        if (kind := internals.variable_type(handle))
        if id(handle) in names or internals.is_initialized_variable(handle)
    }
