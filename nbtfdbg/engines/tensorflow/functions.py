"""What a recording knows of eager TensorFlow's functions, variables and tables."""

from __future__ import annotations

import functools
import math
import weakref
from collections.abc import Collection, Sequence
from typing import Any

import tensorflow as tf

from nbtfdbg.engines.activation import Watch
from nbtfdbg.engines.tensorflow import internals
from nbtfdbg.engines.tensorflow.drawing import Drawing
from nbtfdbg.engines.tensorflow.function_steps import FunctionStep, Inputs
from nbtfdbg.engines.tensorflow.internals import AtomicFunction
from nbtfdbg.engines.tensorflow.kernels import value_of
from nbtfdbg.engines.tensorflow.mirror import listener_for
from nbtfdbg.engines.tensorflow.steps import admit_gaps, lose_count
from nbtfdbg.engines.tensorflow.tables import TableCopy
from nbtfdbg.engines.tensorflow.transfers import array_for
from nbtfdbg.graph import dtypes
from nbtfdbg.graph.operation import Operation
from nbtfdbg.runs.calls import Values
from nbtfdbg.runs.sequence import Runs
from nbtfdbg.runs.spans import ReplayedRun
from nbtfdbg.runtime.guard import guard

# A table that is larger than this is copied only so many times, since it may change on every step.
_SMALL_TABLE, _MOST_COPIES = 2**20, 4


class Resource:
    """Stands for a variable or table of TensorFlow's in all functions, and does not keep it alive.

    `first_assigned` is the number of runs that were made before it was first set outside them.
    While an eager step writes it, a replay of the run it was `left_by` gives its earlier value.
    """

    dtype: int
    shape: internals.Shape
    device: str

    def __init__(self, handle: weakref.ref[Any]) -> None:
        self.handle = handle
        self.is_variable = False
        self.first_assigned = math.inf
        self.table: TableCopy | None = None
        self.large_copies = 0
        self.left_by: ReplayedRun | None = None
        self.was_missed = False  # that replay was needed once, so its earlier values are now kept


def functions_of(watch: Watch) -> Functions:
    return watch.part(Functions, lambda: Functions(watch))


class Functions:
    """What one recording knows of eager TensorFlow."""

    def __init__(self, watch: Watch) -> None:
        self.listener = listener_for(watch, _read, lambda: watch.is_active)
        self._store, self._is_mirrored = watch.store, watch.observers is not None
        # By the graph of a trace. A function's traces share their runs, and so their step numbers.
        self._steps = weakref.WeakKeyDictionary[Any, dict[bool, FunctionStep | None]]()
        self._runs = weakref.WeakKeyDictionary[Any, Runs]()
        self._bindings = weakref.WeakKeyDictionary[FunctionStep, dict[Operation, Resource]]()
        self._resources: dict[int, Resource] = {}  # by the identity of their handles

    def step_for(
        self, atomic: AtomicFunction, drawing: Drawing | None, owner: object, inputs: Inputs
    ) -> FunctionStep | None:
        graph, step, is_whole = atomic.graph, None, drawing is None
        steps = self._steps.get(graph) or self._steps.setdefault(graph, {})
        if is_whole not in steps:
            with guard(f"The function {graph.name} could not be followed", self._store.admit):
                runs = self._runs.setdefault(owner, Runs())
                made = FunctionStep.of(atomic, drawing, inputs, runs)
                made.has_lost_count |= self._is_mirrored  # only a journal keeps count
                admit_gaps(self._store, made, made.series.names[0])
                with self._store.lock:
                    self._store.add_series(made, made.series)
                step = made
            steps[is_whole] = step
        return steps[is_whole]

    def lose_count(self, step: FunctionStep) -> None:
        lose_count(self._store, step)

    def variables_of(self, step: FunctionStep, inputs: Inputs) -> dict[Operation, Resource]:
        """Runs share the result for as long as they have the same variables."""
        known = self._bindings.get(step)
        pairs = step.variable_inputs.items()
        if known is None or any(known[op].handle() is not inputs[n] for n, op in pairs):
            known = self._bindings[step] = {op: self.variable(inputs[n]) for n, op in pairs}
        return known

    def feed_of(self, step: FunctionStep, number: int, value: tf.Tensor) -> Any:
        """An iterator or a dataset is not kept, since it may hold any amount of data."""
        dtype = step.fed_inputs[number].dtype
        if dtype is dtypes.variant:
            return value if step.can_advance and step.writes else None
        if dtype is not dtypes.resource:
            return array_for(value)
        if number in step.table_inputs:
            return self._copy_of_table(value, *step.table_inputs[number])
        if step.may_change_tables:
            self._resource(value).table = None
        return None

    def _copy_of_table(self, handle: tf.Tensor, keys: int, values: int) -> TableCopy | None:
        resource = self._resource(handle)
        if resource.table is None and resource.large_copies < _MOST_COPIES:
            resource.table = TableCopy(handle, keys, values)
            resource.large_copies += resource.table.nbytes > _SMALL_TABLE
        elif resource.table is None:
            self._store.admit(
                "A large lookup table changed too often to be copied, so the later steps that "
                "read it cannot be replayed. Their outputs and variables were checked."
            )
        return resource.table

    def before_writes(self, inputs: Sequence[tf.Tensor]) -> None:
        """Any variable or table among `inputs` is about to be changed outside a recorded call."""
        for value in inputs:
            if value.dtype == tf.resource:
                resource = self._resource(value)
                if resource.is_variable:
                    self.listener.before_write(resource)
                self._note_write(resource)

    def after_writes(self, inputs: Sequence[tf.Tensor]) -> None:
        for value in inputs:
            if resource := self._resources.get(id(value)):
                self.listener.after_write(resource)
                self._note_write(resource)

    def can_do_without(self, handle: tf.Tensor) -> bool:
        """Whether an eager step need not keep the value of a variable that it is about to write.
        If that is kept, TensorFlow has to copy it."""
        variable = self._resources.get(id(handle))
        if variable is None or variable.was_missed:
            return False
        variable.left_by = self.listener.run_that_left(variable)
        return variable.left_by is not None

    def _note_write(self, resource: Resource) -> None:
        resource.table = None
        resource.first_assigned = min(resource.first_assigned, len(self._store.runs))

    def _resource(self, handle: tf.Tensor) -> Resource:
        resources, key = self._resources, id(handle)
        known = resources.get(key)
        if known is None or known.handle() is not handle:
            known = resources[key] = Resource(weakref.ref(handle, lambda _: resources.pop(key, 0)))
        return known

    def variable(self, handle: tf.Tensor) -> Resource:
        variable = self._resource(handle)
        if not variable.is_variable and (kind := internals.variable_type(handle)):
            variable.dtype, variable.shape = kind
            variable.device, variable.is_variable = handle.device, True
        return variable


# By the uid of its handle, the value of each variable before the eager step that is writing it.
# Until that step ends, the journals see these. It is None if they could all do without it.
unpublished: dict[int, tf.Tensor | None] = {}


def _read(variables: Collection[Resource]) -> Values:
    values: Values = {}
    replayed = functools.cache(_left_by)
    for variable in variables:
        if not variable.is_variable or (handle := variable.handle()) is None:
            continue
        if (earlier := unpublished.get(internals.uid_of(handle), handle)) is handle:
            try:
                values[variable] = value_of(handle, variable.dtype, array_for)
            except (tf.errors.FailedPreconditionError, tf.errors.NotFoundError):
                values[variable] = None  # it has no value
        elif earlier is not None:
            values[variable] = array_for(earlier)
        elif variable.left_by is not None:
            variable.was_missed = True
            values[variable] = replayed(variable.left_by)[variable]
    return values


def _left_by(run: ReplayedRun) -> Values:
    span, _ = run.kept_place()
    state, _ = run.taken_again()
    span.replayer.forget(span.calls)  # or it would hold its copy of the variables
    return state.variables
