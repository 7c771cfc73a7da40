"""A graph function of a pipeline, called aside on one element."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from nbtfdbg.engines.tensorflow import internals, kernels
from nbtfdbg.engines.tensorflow.function_graphs import FunctionGraph
from nbtfdbg.engines.tensorflow.kernels import (
    Reach,
    as_array,
    as_our_error,
    as_tensor,
    reach_of,
    reach_of_type,
)
from nbtfdbg.engines.tensorflow.pipelines.python_calls import PYTHON_OPS, PythonCalls
from nbtfdbg.engines.tensorflow.steps import Step
from nbtfdbg.engines.tensorflow.tables import TABLE_READS, TableCopy
from nbtfdbg.graph.errors import AbortedError, OpError
from nbtfdbg.graph.operation import Operation, Tensor
from nbtfdbg.graph.registry import OpDef
from nbtfdbg.graph.state import RunContext
from nbtfdbg.replay.fork import ExecutorFork
from nbtfdbg.runs.calls import Call, Keyframe
from nbtfdbg.runs.pipelines import NotFollowedError, SearchWork
from nbtfdbg.runs.run import Series, StoredRun
from nbtfdbg.runs.sequence import Runs
from nbtfdbg.runs.trace import Trace, Tracer
from nbtfdbg.runtime.observer import Request

CPU = "/device:CPU:0"
CALL_WORK = 20  # of one call into TensorFlow
_OP_WORK = 10  # of an op that our executor runs
_BYTES_PER_WORK = 2**13
_READ_FILE = "ReadFile"
_ONLY_READ = (_READ_FILE, *TABLE_READS)
# What the function of a `flat_map` may hold, besides arithmetic. Other datasets write, or call out.
_HARMLESS = re.compile(
    r"(?!.*(Cache|Snapshot|Save|Generator|Service|Sql|Remote))\w+Dataset(V\d)?"
    r"|DummySeedGenerator|(Stateful)?PartitionedCall|If|While|Case|ReadFile|MatchingFiles"
)


def graphs_in(function: internals.ConcreteFunction) -> list[tf.Graph]:
    return [each.graph for each in internals.descendants([internals.atomic_of(function)])]


def work_for(parts: Iterable[Any]) -> int:
    return sum(getattr(each, "nbytes", 0) for each in parts) // _BYTES_PER_WORK


def check_files(parts: Iterable[Any]) -> None:
    """Reading a pipe would take from the program, and a bucket costs money."""
    for part in parts:
        is_text = isinstance(part, np.ndarray) and part.dtype.hasobject
        for path in part.flat if is_text else ():
            if re.match(rb"\w+://", path) or (os.path.exists(path) and not os.path.isfile(path)):
                raise NotFollowedError("the pipeline reads something other than local files")


def _check_joined(parts: Sequence[Any]) -> None:
    """A batch lacks the parts whose rows could not be stacked."""
    if any(part is None for part in parts):
        raise NotFollowedError("the pipeline has batches of ragged or sparse tensors")


def _as_part(result: Any) -> Any:
    return np.array(result, object) if isinstance(result, bytes) else result


class MapRun(StoredRun):
    """A call that was made aside. It is in no recording, and has a series to itself."""

    __slots__ = ("_trace",)
    is_recomputed = True

    def __init__(self, series: Series, trace: Trace) -> None:
        super().__init__(dataclasses.replace(series, runs=Runs()), [], None)
        self.step = 0
        self.series.runs.put(0, self)
        self._trace = trace

    def trace(self) -> Trace:
        return self._trace


class _AsideCall(Call):
    def without_outcome(self, op: Operation, function: Callable[[], list[Any]]) -> list[Any]:
        """Here `function` is ours: it draws our own random numbers, or looks up a kept call."""
        return function()


class MapFunction:
    """`python` has the calls of the Python functions in it, by token. Nothing is translated until
    there is a fault."""

    def __init__(
        self, function: internals.ConcreteFunction, name: str, python: Mapping[str, PythonCalls]
    ) -> None:
        self.name, self.python = name, python
        self._function = function
        # An op that fails is logged, so it is tried only where the results' shapes are known.
        self._can_join = all(
            each.dtype != tf.variant and each.shape.is_fully_defined() for each in function.outputs
        )

    @functools.cached_property
    def _imported(self) -> FunctionGraph:
        atomic, scope = internals.atomic_of(self._function), self.name.strip("<>_") or "map"
        variables = {n: ("variable", kind) for n, kind in self._variables.items()}
        return FunctionGraph(atomic, atomic, None, variables, scope)

    @functools.cached_property
    def _captures(self) -> dict[int, tf.Tensor]:
        captured = self._function.captured_inputs
        return dict(enumerate(captured, len(self._function.inputs) - len(captured)))

    @functools.cached_property
    def _variables(self) -> dict[int, int]:
        """The dtype of each input that is one."""
        handles = {n: x for n, x in self._captures.items() if x.dtype == tf.resource}
        own = {id(each.handle) for each in self._function.variables}
        kinds = {n: internals.variable_type(x) for n, x in handles.items() if id(x) in own}
        return {number: kind[0] for number, kind in kinds.items() if kind}

    @functools.cached_property
    def _step(self) -> Step:
        imported = self._imported
        results, graph = tuple(imported.results.values()), imported.translation.annotated
        series = Series(graph, results, imported.targets, function=self.name)
        fed = [op.outputs[0] for n, op in enumerate(imported.arguments) if n not in self._variables]
        return Step(imported.translation, series, fed)

    @functools.cached_property
    def is_direct(self) -> bool:
        """Whether TensorFlow can call it with no effect. Otherwise it is run op by op, on copies
        of its variables and with random numbers of our own, which is far slower."""
        only_reads = all(op.type in _ONLY_READ for op in self._step.outside)
        return only_reads and not self._step.writes and self._path_arguments is not None

    @property
    def is_exact(self) -> bool:
        """Whether it gives for an element what it gave the program."""
        is_random = any(reach_of(op) is Reach.RANDOM_STATE for op in self._step.outside)
        return not (is_random or self._variables)

    def _paths_among(self, parts: Sequence[Any]) -> list[Any]:
        return [parts[number] for number in self._path_arguments or ()]

    @functools.cached_property
    def _path_arguments(self) -> list[int] | None:
        """Those that name the files which it reads. None if it works out a path itself."""
        reads = (op for op in self._step.ops if op.type == _READ_FILE)
        paths = [kernels.source_of(op.inputs[0]) for op in reads]
        found = [self.argument_number(each) if each in self._step.fed else None for each in paths]
        return None if None in found else [number for number in found if number is not None]

    def argument_number(self, tensor: Tensor) -> int | None:
        """None for one that it captured."""
        number = self._imported.arguments.index(tensor.op)
        return None if number in self._captures else number

    def __call__(self, parts: Sequence[Any], seed: int, work: SearchWork) -> list[Any]:
        """Raises our `OpError` if the function does, or if a Python result was not kept."""
        _check_joined(parts)
        work.spend(CALL_WORK + work_for(parts))
        if self.is_direct:
            check_files(self._paths_among(parts))
            work.spend(len(self._step.ops) // 4)
            results = self.called(parts)
        else:
            work.spend(_OP_WORK * len(self._step.ops))
            results = self._run(parts, seed, [])
        work.spend(work_for(results))
        return results

    def on_each(
        self, elements: Mapping[int, Sequence[Any]], work: SearchWork
    ) -> dict[int, list[Any]]:
        """Each one's number is its seed. One that fails is left out, as it was before."""
        if len(elements) > 1 and (joined := self._on_all(list(elements.values()), work)):
            return {n: [each[row, ...] for each in joined] for row, n in enumerate(elements)}
        results = {}
        for number, parts in elements.items():
            with contextlib.suppress(OpError):
                if not work.is_spent or len(elements) == 1:
                    results[number] = self(parts, number, work)
        return results

    def _on_all(
        self, elements: Sequence[Sequence[Any]], work: SearchWork
    ) -> list[np.ndarray] | None:
        """One call into TensorFlow for many, if their shapes agree."""
        columns, outputs = list(zip(*elements)), self._function.outputs
        shapes = [
            {x.shape if isinstance(x, np.ndarray) else None for x in each} for each in columns
        ]
        if any(len(each) > 1 or None in each for each in shapes) or not self._can_join:
            return None
        inputs = list(map(np.stack, columns))
        check_files(self._paths_among(inputs))
        attrs = {
            "Targuments": [x.dtype.as_datatype_enum for x in self._function.inputs[: len(inputs)]],
            "Tcaptured": [each.dtype.as_datatype_enum for each in self._captures.values()],
            "output_types": [each.dtype.as_datatype_enum for each in outputs],
            "output_shapes": [None] * len(outputs),
            "f": internals.atomic_of(self._function).name,
        }
        tensors = [*map(as_tensor, inputs), *self._captures.values()]
        try:
            joined = internals.execute_op("MapDefun", len(outputs), tensors, attrs, CPU)
        except tf.errors.OpError:
            self._can_join = False
            return None
        results = list(map(as_array, joined))
        work.spend(len(elements) * (2 + len(self._step.ops) // 4) + work_for([*inputs, *results]))
        return results

    def called(self, parts: Sequence[Any]) -> list[Any]:
        _check_joined(parts)
        atomic = internals.atomic_of(self._function)
        inputs = [*map(as_tensor, parts), *self._captures.values()]
        count = len(self._function.outputs)
        try:
            outputs = internals.execute_op(atomic.name.decode(), count, inputs, {}, CPU)
        except tf.errors.OpError as error:
            raise as_our_error(error) from None
        return list(map(as_array, outputs or ()))

    def traced(self, parts: Sequence[Any], seed: int) -> MapRun:
        tracer = Tracer()
        try:
            self._run(parts, seed, [tracer])
        except OpError:
            raise NotFollowedError(f"{self.name} cannot be run op by op") from None
        return MapRun(self._step.series, tracer.trace)

    def _run(self, parts: Sequence[Any], seed: int, observers: list[Tracer]) -> list[Any]:
        series, arguments = self._step.series, self._imported.arguments
        feeds = {op.outputs[0]: part for op, part in zip(arguments, parts)} | self._captured_feeds
        self._fork.restore(Keyframe(self._starting_values, entropy=seed))
        call = _AsideCall(Request(series.fetches, series.targets, feeds))
        return [
            np.array(x) if isinstance(x, np.ndarray | np.generic) else _as_part(x)
            for x in self._fork.run(call, observers)
        ]

    @functools.cached_property
    def _fork(self) -> ExecutorFork:
        return ExecutorFork(self._step.series.graph, functools.cache(self._kernel_for))

    @functools.cached_property
    def _starting_values(self) -> dict[Operation, Any]:
        return {
            self._imported.arguments[number]: kernels.value_of(self._captures[number], dtype)
            for number, dtype in self._variables.items()
        }

    @functools.cached_property
    def _captured_feeds(self) -> dict[Tensor, Any]:
        handles = {self._imported.arguments[n].outputs[0]: x for n, x in self._captures.items()}
        feeds = {
            tensor: as_array(handles[tensor]) for tensor in self._step.fed if tensor in handles
        }
        for op in self._step.outside:
            if op.type == "LookupTableFindV2" and (fed := kernels.source_of(op.inputs[0])) in feeds:
                types = (op.attrs[name].as_datatype_enum for name in ("Tin", "Tout"))
                feeds[fed] = TableCopy(handles[fed], *types)
        return feeds

    def _kernel_for(self, op: Operation) -> OpDef | None:
        definition = kernels.provider(op)
        if definition is None or op.type not in (_READ_FILE, *PYTHON_OPS):
            return definition
        outcome = self._contents if op.type == _READ_FILE else self._kept_results

        def execute(op: Operation, context: RunContext, *inputs: Any) -> list[Any]:
            return context.call_outside(op, lambda: outcome(op, inputs))

        return definition.variant(op.type, execute=execute, stateful=True)

    def _contents(self, op: Operation, inputs: Sequence[Any]) -> list[Any]:
        check_files(inputs)
        try:
            return [as_array(internals.execute_op(op.type, 1, [as_tensor(inputs[0])], {}, CPU)[0])]
        except tf.errors.OpError as error:
            raise as_our_error(error) from None

    def calls_of(self, op: Operation) -> PythonCalls:
        return self.python[tf.compat.as_str(op.attrs["token"])]

    def _kept_results(self, op: Operation, inputs: Sequence[Any]) -> list[Any]:
        if (results := self.calls_of(op).results_for(inputs)) is None:
            raise AbortedError(None, op, f"what {op.name} gave was not kept")
        return results

    def check_nested(self, parts: Sequence[Any]) -> None:
        """Raises unless the dataset that it makes of these can be drawn from with no effect."""
        types = self._nested_types
        opaque = [x for x in self._captures.values() if x.dtype in (tf.resource, tf.variant)]
        if opaque or not all(map(_HARMLESS.fullmatch, types)):
            raise NotFollowedError(f"the datasets that {self.name} makes cannot be run aside")
        if any(re.search("File|Record|TextLine|CSV", each) for each in types):
            check_files([*parts, *map(as_array, self._captures.values())])

    @functools.cached_property
    def _nested_types(self) -> set[str]:
        types = {op.type for graph in graphs_in(self._function) for op in graph.get_operations()}
        return {x for x in types if reach_of_type(x) is not Reach.NOTHING or "Dataset" in x}
