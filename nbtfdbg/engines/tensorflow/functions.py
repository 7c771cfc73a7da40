"""Records each call of a `tf.function` that is made from eager code."""

from __future__ import annotations

import functools
import math
import threading
import weakref
from collections.abc import Callable, Collection, Sequence
from types import ModuleType
from typing import Any

import tensorflow as tf

from nbtfdbg.engines.activation import Watch, admit_blind_spot, this_thread, watches
from nbtfdbg.engines.keras.training import running_job
from nbtfdbg.engines.patches import Patches
from nbtfdbg.engines.tensorflow import internals, streams, taps
from nbtfdbg.engines.tensorflow.calls import Listener, Plan, Results, Taken, listened_to
from nbtfdbg.engines.tensorflow.drawing import Drawing, drawing_of
from nbtfdbg.engines.tensorflow.function_steps import FunctionStep, Inputs
from nbtfdbg.engines.tensorflow.internals import AtomicFunction
from nbtfdbg.engines.tensorflow.kernels import value_of
from nbtfdbg.engines.tensorflow.mirror import listener_for
from nbtfdbg.engines.tensorflow.relay import NOT_KEPT, Drawn, relay_for
from nbtfdbg.engines.tensorflow.steps import admit_gaps, lose_count
from nbtfdbg.engines.tensorflow.tables import TableCopy
from nbtfdbg.engines.tensorflow.transfers import array_for
from nbtfdbg.graph import dtypes
from nbtfdbg.graph.operation import Operation, Tensor
from nbtfdbg.runs.calls import Values
from nbtfdbg.runs.memory import DEFAULT_BUDGET
from nbtfdbg.runs.sequence import Runs
from nbtfdbg.runs.spans import ReplayedRun
from nbtfdbg.runtime.guard import guard
from nbtfdbg.runtime.observer import Ending

_NOT_RECORDED = "A call of a function was not recorded"
# A table that is larger than this is copied only so many times, since it may change on every step.
_SMALL_TABLE, _MOST_COPIES = 2**20, 4
# Of the budget, for the batches of one call of Keras's loop, which are held twice for a moment.
_BATCHES_SHARE, _LEAST_FOR_BATCHES = 0.25, 2**24


class _Calling(threading.local):
    """The `tf.function` that this thread is in, and the trace of it that was chosen, each with
    its arguments."""

    function: tuple[Any, Sequence[Any]] = None, ()
    concrete: tuple[Any, Sequence[Any]] = None, ()


_calling = _Calling()


def install(patches: Patches, library: ModuleType) -> None:
    patches.wrap(internals.Function, "_call", _noting("function"))
    patches.wrap(internals.ConcreteFunction, "_call_flat", _noting("concrete"))
    patches.wrap(internals.Context, "call_function", _call_function)
    for name in ("_set_global_seed", "clear_kernel_cache"):
        patches.observe(internals.Context, name, after=streams.note_restart)


def _noting(role: str) -> Callable[..., Any]:
    def call(original: Callable[..., Any], callee: Any, /, *arguments: Any, **keywords: Any) -> Any:
        state = _calling.__dict__
        before = state.get(role, (None, ()))
        try:
            state[role] = callee, arguments
            return original(callee, *arguments, **keywords)
        finally:
            state[role] = before

    return call


def _call_function(
    original: Callable[..., Any],
    context: internals.Context,
    name: bytes,
    tensor_inputs: list[tf.Tensor],
    num_outputs: int,
) -> Any:
    if this_thread.is_in_eager_step:
        return original(context, name, tensor_inputs, num_outputs)
    call = None
    with guard(_NOT_RECORDED, admit_blind_spot):
        call = _Call(name, tensor_inputs, num_outputs) if watches() else None
    if call is None:
        with guard(_NOT_RECORDED, admit_blind_spot):
            for watch in watches():
                functions_of(watch).after_writes(tensor_inputs)
        return original(context, name, tensor_inputs, num_outputs)

    def execute() -> Sequence[Any]:
        return original(context, call.name, call.inputs, num_outputs + call.tap_count) or []

    return listened_to(call.listeners, execute, call.late_error)[:num_outputs] or None


class _Call:
    """What to call in place of what the program asked for, and who is to hear of it."""

    def __init__(self, name: bytes, inputs: list[tf.Tensor], output_count: int) -> None:
        self.name, self.inputs, self.tap_count = name, inputs, 0
        self.listeners: list[tuple[Listener, Plan]] = []
        self._output_count = output_count
        self._drawing: Drawing | None = None
        concrete, (owner, arguments) = _calling.concrete[0], _calling.function
        # In async mode, a call after an error that the program has yet to get does nothing.
        is_step = concrete is not None and concrete.graph.name != internals.INITIALIZER_NAME
        self._is_async = internals.is_async()
        is_step = is_step and self.late_error() is None
        if is_step:
            self._atomic, self._owner = internals.atomic_of(concrete), owner or concrete
            self._values: Inputs = inputs
            # Under a gradient tape TensorFlow calls a variant with more outputs.
            self._is_plain = name == self._atomic.name
            if self._is_plain:
                with guard(NOT_KEPT, admit_blind_spot):
                    self._relay_batches(arguments)
        for functions in map(functions_of, watches()):
            plan = self._plan_for(functions) if is_step else None
            if plan is None:
                functions.before_writes(inputs)
            else:
                self.listeners.append((functions.listener, plan))

    def late_error(self) -> Exception | None:
        return internals.async_error() if self._is_async else None

    def _relay_batches(self, arguments: Sequence[Any]) -> None:
        """Makes a run of each batch that the function draws."""
        drawing, inputs = drawing_of(self._atomic, arguments, self.inputs), self.inputs
        if drawing is None:
            return
        if relay := relay_for(arguments[0]):
            self._drawn: Drawn = relay.start(_room_for_batches() if drawing.is_loop else 0)
            self._values = [None if n is None else inputs[n] for n in drawing.sources]
            self._drawing, self.inputs = drawing, [relay.handle, *inputs[1:]]

    def _plan_for(self, functions: Functions) -> Plan | None:
        step = functions.step_for(self._atomic, self._drawing, self._owner, self._values)
        if step is None:
            return None
        feeds = functions.feeds_of(step, self._values)
        variables = functions.variables_of(step, self._values)
        if step.seeded and not self._is_plain:  # the variant has streams of its own
            functions.lose_count(step)
        if step.tapped_copies and self._is_plain:
            self.name = step.tapped_copies[0].name
            self.tap_count = sum(len(op.outputs) for op in step.taps)
        if self._drawing is not None:
            taken = functools.partial(self._drawn_steps, step, feeds)
            return Plan(step, {}, variables, taken, self._drawing.is_loop)
        given = ((tensor, self.inputs[number]) for number, tensor in step.fed_inputs.items())
        uids = {tensor: internals.uid_of(value) for tensor, value in given}
        return Plan(step, feeds, variables, functools.partial(self._one_step, step), uids=uids)

    def _one_step(self, step: FunctionStep, ending: Ending) -> list[Taken]:
        if ending.results is None or isinstance(ending.error, Exception):
            return [Taken(None)]
        outputs, extra = ending.results[: self._output_count], ending.results[self._output_count :]
        tapped = taps.by_op(step.taps, extra) if self.tap_count else ()
        made = range(0)
        if outputs and running_job() is None:  # in which nothing is handed from step to step
            made = range(internals.uid_of(outputs[0]), internals.uid_of(outputs[-1]) + 1)
        return [Taken(self._results_among(outputs, step), tapped, made=made)]

    def _results_among(self, outputs: Sequence[tf.Tensor], step: FunctionStep) -> Results:
        if (drawing := self._drawing) is None:
            return [outputs[number] for number in step.result_numbers]
        if drawing.merges_results:
            return None
        positions = {number: position for position, number in enumerate(drawing.results)}
        wanted = [positions[number] for number in step.result_numbers]
        if drawing.is_optional:
            return taps.Contents(outputs[0], step.output_types, wanted)
        return [outputs[position] for position in wanted]

    def _drawn_steps(
        self, step: FunctionStep, captures: dict[Tensor, Any], ending: Ending
    ) -> list[Taken]:
        """The function returns the results of its last step only."""
        assert self._drawing is not None
        fed = [step.fed_inputs[number] for number in self._drawing.batch]
        steps = [
            Taken(None, (), captures | dict(zip(fed, batch or ())), bool(batch))
            for batch in self._drawn.batches
        ]
        if steps:
            (last,) = self._one_step(step, ending)
            steps[-1] = steps[-1]._replace(results=last.results, tapped=last.tapped)
        return steps


def _room_for_batches() -> int:
    budgets = [watch.store.memory.budget for watch in watches() if watch.observers is None]
    return max(int(min(budgets, default=DEFAULT_BUDGET) * _BATCHES_SHARE), _LEAST_FOR_BATCHES)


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

    def feeds_of(self, step: FunctionStep, inputs: Inputs) -> dict[Tensor, Any]:
        """An iterator or a dataset is not kept, since it may hold any amount of data."""
        feeds: dict[Tensor, Any] = {}
        for number, tensor in step.fed_inputs.items():
            if (value := inputs[number]) is None:
                feeds[tensor] = None
            elif number in step.table_inputs:
                feeds[tensor] = self._copy_of_table(value, *step.table_inputs[number])
            elif tensor.dtype is dtypes.resource:
                feeds[tensor] = None
                if step.may_change_tables:
                    self._resource(value).table = None
            elif tensor.dtype is dtypes.variant:
                feeds[tensor] = value if step.can_advance and step.writes else None
            else:
                feeds[tensor] = array_for(value)
        return feeds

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
