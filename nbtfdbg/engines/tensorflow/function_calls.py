"""Records each call of a `tf.function` that is made from eager code.

The step before has just emptied the processor's caches, so each Python call here takes a few
microseconds. All that a trace's calls have in common is therefore worked out once, as a `_Callee`.
"""

from __future__ import annotations

import functools
import threading
import weakref
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any, NamedTuple

import tensorflow as tf

from nbtfdbg.engines.activation import admit_blind_spot, boundaries, this_thread, watches
from nbtfdbg.engines.keras.training import running_job
from nbtfdbg.engines.patches import Patches
from nbtfdbg.engines.tensorflow import internals, streams, taps
from nbtfdbg.engines.tensorflow.calls import Listener, Plan, Results, Taken, listened_to
from nbtfdbg.engines.tensorflow.drawing import Drawing, drawing_of
from nbtfdbg.engines.tensorflow.function_steps import FunctionStep, Inputs
from nbtfdbg.engines.tensorflow.functions import Functions, Resource, functions_of
from nbtfdbg.engines.tensorflow.internals import uid_of
from nbtfdbg.engines.tensorflow.relay import NOT_KEPT, Drawn, Relay, relay_for
from nbtfdbg.graph.operation import Operation, Tensor
from nbtfdbg.runs.memory import DEFAULT_BUDGET
from nbtfdbg.runtime.execution import picker
from nbtfdbg.runtime.guard import guard
from nbtfdbg.runtime.observer import Ending

Method = Callable[..., Any]
_NOT_RECORDED = "A call of a function was not recorded"
# Of the budget, for the batches of one call of Keras's loop, which are held twice for a moment.
_BATCHES_SHARE, _LEAST_FOR_BATCHES = 0.25, 2**24


class _Calling(threading.local):
    """The `tf.function` that this thread is in, and the trace of it that was chosen, each with
    its arguments."""

    function: tuple[Any, Sequence[Any]] = None, ()
    concrete: tuple[Any, Sequence[Any]] = None, ()


_calling = _Calling()
_callees: dict[bytes, _Callee] = {}  # by the name that TensorFlow calls


def install(patches: Patches, library: ModuleType) -> None:
    patches.on_undo(_callees.clear)
    boundaries.append(_callees.clear)
    patches.replace(internals.Function, "_call", functools.partial(_noting, "function"))
    patches.replace(
        internals.ConcreteFunction, "_call_flat", functools.partial(_noting, "concrete")
    )
    patches.replace(internals.Context, "call_function", _around_calls)
    for name in ("_set_global_seed", "clear_kernel_cache"):
        patches.observe(internals.Context, name, after=streams.note_restart)


def _noting(role: str, original: Method) -> Method:
    def call(callee: Any, /, *arguments: Any, **keywords: Any) -> Any:
        state = _calling.__dict__
        before = state.get(role, (None, ()))
        try:
            state[role] = callee, arguments
            return original(callee, *arguments, **keywords)
        finally:
            state[role] = before

    return call


def _around_calls(original: Method) -> Method:
    def call_function(
        context: internals.Context, name: bytes, tensor_inputs: list[tf.Tensor], num_outputs: int
    ) -> Any:
        if this_thread.is_in_eager_step:
            return original(context, name, tensor_inputs, num_outputs)
        call = None
        with guard(_NOT_RECORDED, admit_blind_spot):
            call = _call_for(name, tensor_inputs, num_outputs)
        if call is None:
            with guard(_NOT_RECORDED, admit_blind_spot):
                for watch in watches():
                    functions_of(watch).after_writes(tensor_inputs)
            return original(context, name, tensor_inputs, num_outputs)
        execute = functools.partial(original, context, call.name, call.inputs, call.output_count)
        outputs = listened_to(call.listeners, execute, call.late_error)
        return (outputs and outputs[:num_outputs]) or None

    return call_function


class _Call(NamedTuple):
    """What to call in place of what the program asked for, and who is to hear of it."""

    name: bytes
    inputs: list[tf.Tensor]
    output_count: int
    listeners: Sequence[tuple[Listener, Plan]]
    late_error: Callable[[], Exception | None] | None


def _call_for(name: bytes, inputs: list[tf.Tensor], output_count: int) -> _Call | None:
    if not (watching := watches()):
        return None
    late_error = internals.async_error if internals.is_async() else None
    concrete, callee = _calling.concrete[0], _callees.get(name)
    # In async mode, a call after an error that the program has yet to get does nothing.
    is_step = concrete is not None and not (late_error and late_error())
    if is_step and (callee is None or not callee.serves(watching, inputs)):
        is_step = concrete.graph.name != internals.INITIALIZER_NAME
        if is_step:
            callee = _callees[name] = _Callee(concrete, name, inputs, output_count)
    if is_step and callee is not None:
        return callee.call(inputs, late_error)
    for watch in watching:
        functions_of(watch).before_writes(inputs)
    return _Call(name, inputs, output_count, (), late_error)


class _Follower(NamedTuple):
    """One recording's view of a trace. `fed` has the input of the function that gives each of the
    step's own, if any does."""

    functions: Functions
    step: FunctionStep
    variables: dict[Operation, Resource]
    fed: Sequence[tuple[int, Tensor, int | None]]


class _Callee:
    """A trace, for as long as it has the same variables and iterator. It keeps neither alive."""

    def __init__(
        self, concrete: Any, name: bytes, inputs: list[tf.Tensor], output_count: int
    ) -> None:
        atomic, (owner, arguments) = internals.atomic_of(concrete), _calling.function
        self._watches, self._name, self._output_count = watches(), name, output_count
        self._tap_count, self._room = 0, 0
        self._drawing: Drawing | None = None
        self._relay: Callable[[], Relay | None] = lambda: None
        # Under a gradient tape TensorFlow calls a variant with more outputs.
        is_plain = name == atomic.name
        if is_plain:
            with guard(NOT_KEPT, admit_blind_spot):
                self._relay_batches(drawing_of(atomic, arguments, inputs), arguments)
        sources = self._drawing.sources if self._drawing else list(range(len(inputs)))
        values: Inputs = [None if number is None else inputs[number] for number in sources]
        self._followers: list[_Follower] = []
        self._others: list[Functions] = []  # which could not follow it
        lasting: set[int] = {0} if self._drawing else set()
        for functions in map(functions_of, self._watches):
            step = functions.step_for(atomic, self._drawing, owner or concrete, values)
            if step is None:
                self._others.append(functions)
                continue
            fed = [(number, tensor, sources[number]) for number, tensor in step.fed_inputs.items()]
            self._followers.append(
                _Follower(functions, step, functions.variables_of(step, values), fed)
            )
            lasting.update(n for own in step.variable_inputs if (n := sources[own]) is not None)
            if step.seeded and not is_plain:  # the variant has streams of its own
                functions.lose_count(step)
            if step.tapped_copies and is_plain:
                self._name = step.tapped_copies[0].name
                self._tap_count = sum(len(op.outputs) for op in step.taps)
        self._lasting = picker(sorted(lasting))
        self._uids = list(map(uid_of, self._lasting(inputs)))

    def _relay_batches(self, drawing: Drawing | None, arguments: Sequence[Any]) -> None:
        """Makes a run of each batch that the function draws."""
        if drawing is not None and (relay := relay_for(arguments[0])):
            self._room = _room_for_batches() if drawing.is_loop else 0
            self._drawing, self._relay = drawing, weakref.ref(relay)

    def serves(self, watching: object, inputs: list[tf.Tensor]) -> bool:
        return watching is self._watches and [*map(uid_of, self._lasting(inputs))] == self._uids

    def call(self, inputs: list[tf.Tensor], late_error: Callable[[], Any] | None) -> _Call:
        for functions in self._others:
            functions.before_writes(inputs)
        relay, listeners = self._relay(), []
        drawn = relay and relay.start(self._room)
        for functions, step, variables, fed in self._followers:
            feeds: dict[Tensor, Any] = {}
            uids = {}
            for number, tensor, source in fed:
                if source is None:
                    feeds[tensor] = None
                else:
                    feeds[tensor] = functions.feed_of(step, number, inputs[source])
                    uids[tensor] = uid_of(inputs[source])
            if drawn and self._drawing:
                taken = functools.partial(self._drawn_steps, step, feeds, drawn)
                plan = Plan(step, {}, variables, taken, self._drawing.is_loop)
            else:
                taken = functools.partial(self._one_step, step)
                plan = Plan(step, feeds, variables, taken, uids=uids)
            listeners.append((functions.listener, plan))
        inputs = [relay.handle, *inputs[1:]] if relay else inputs
        return _Call(
            self._name, inputs, self._output_count + self._tap_count, listeners, late_error
        )

    def _one_step(self, step: FunctionStep, ending: Ending) -> list[Taken]:
        if ending.results is None or isinstance(ending.error, Exception):
            return [Taken(None)]
        outputs, made = ending.results[: self._output_count], range(0)
        tapped = taps.by_op(step.taps, ending.results[len(outputs) :]) if self._tap_count else ()
        if outputs and running_job() is None:  # in which nothing is handed from step to step
            made = range(uid_of(outputs[0]), uid_of(outputs[-1]) + 1)
        return [Taken(self._results_among(outputs, step), tapped, None, True, made)]

    def _results_among(self, outputs: Sequence[tf.Tensor], step: FunctionStep) -> Results:
        if (drawing := self._drawing) is None:
            return [*map(outputs.__getitem__, step.result_numbers)]
        if drawing.merges_results:
            return None
        wanted = [*map(drawing.results.index, step.result_numbers)]
        if drawing.is_optional:
            return taps.Contents(outputs[0], step.output_types, wanted)
        return [*map(outputs.__getitem__, wanted)]

    def _drawn_steps(
        self, step: FunctionStep, captures: dict[Tensor, Any], drawn: Drawn, ending: Ending
    ) -> list[Taken]:
        """The function returns the results of its last step only."""
        assert self._drawing is not None
        fed = [*map(step.fed_inputs.__getitem__, self._drawing.batch)]
        steps = [
            Taken(None, (), captures | dict(zip(fed, batch or ())), bool(batch))
            for batch in drawn.batches
        ]
        if steps:
            (last,) = self._one_step(step, ending)
            steps[-1] = Taken(last.results, last.tapped, steps[-1].feeds, steps[-1].is_kept)
        return steps


def _room_for_batches() -> int:
    budgets = [watch.store.memory.budget for watch in watches() if watch.observers is None]
    return max(int(min(budgets, default=DEFAULT_BUDGET) * _BATCHES_SHARE), _LEAST_FOR_BATCHES)
