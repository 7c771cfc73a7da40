"""Records each run of a `tf.compat.v1.Session`, in this process or on a cluster.

A session has no second set of variables to roll forward on, and other clients may share its own.
So its variables are read again after every run that writes some.
"""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from nbtfdbg.bridge import internals, taps
from nbtfdbg.bridge.activation import Onlooker, Watch, this_thread, watches
from nbtfdbg.bridge.mirror import journal_for
from nbtfdbg.bridge.replay import Values
from nbtfdbg.bridge.steps import Step, Translation, admit_inexact, definition_of, translating
from nbtfdbg.debug.recorder import RunRecorder
from nbtfdbg.debug.run import Run, Series
from nbtfdbg.graph import dtypes
from nbtfdbg.graph.keys import GraphKeys
from nbtfdbg.graph.operation import Operation
from nbtfdbg.graph.shapes import TensorShape
from nbtfdbg.graph.values import as_strings
from nbtfdbg.runtime.observer import GRAPH_WATCHERS, Observer, is_watched
from nbtfdbg.runtime.options import Watcher

# A session's attribute for the watches that came with its runs' options or graph. They last as
# long as it does.
_GUESTS = "_nbtfdbg_watches"


class Asked(NamedTuple):
    """The names in one run. `callers` are the fetches and targets that no hook added."""

    fetches: tuple[str, ...]
    targets: tuple[str, ...]
    fed: tuple[str, ...]
    callers: frozenset[str]

    @classmethod
    def of(cls, fetches: Iterable[str], targets: Iterable[str], fed: Iterable[str]) -> Asked:
        fetches, targets = tuple(fetches), tuple(targets)
        return cls(fetches, targets, tuple(fed), frozenset(fetches + targets))


class _ThisRun(threading.local):
    observers: Sequence[Observer] = ()


_this_run = _ThisRun()


def follow(
    session: Any,
    asked: Asked,
    fed: dict[str, np.ndarray],
    watchers: Sequence[Watcher],
    execute: Callable[[Sequence[Any]], Any],
) -> Any:
    """Gives the results of `execute(more fetches)`, and shows the run to all who watch it."""
    if this_thread.is_ours:
        return execute(())
    active: list[Watch] = []
    if is_watched.get():
        active, watchers = [*watches()], [*session.graph.get_collection(GRAPH_WATCHERS), *watchers]
    observers = [watcher() for watcher in watchers]
    active += dict.fromkeys(_guest_for(session, observer) for observer in observers)
    parts = [watch.part(session, functools.partial(_Session, watch, session)) for watch in active]
    recorders = [(each, step) for each in parts if (step := each.step_for(asked))]
    for each in _parts_of(session) - {each for each, _ in recorders}:
        each.miss(asked)
    tapped = [t.name for _, step in recorders[:1] for op in step.taps for t in op.outputs]
    count, outer_observers = len(asked.fetches), _this_run.observers
    with contextlib.ExitStack() as stack:
        _this_run.observers = [each for each in observers if not isinstance(each, RunRecorder)]
        stack.callback(setattr, _this_run, "observers", outer_observers)
        calls = [stack.enter_context(each.recording_call(step, fed)) for each, step in recorders]
        results = execute([session.graph.get_tensor_by_name(name) for name in tapped])
        for (call, outputs), (_, step) in zip(calls, recorders):
            outputs += map(np.array, results[:count])  # the caller may change its own
            call.tapped = taps.by_op(step.taps, results[count:])
    if onlooker := vars(session).get(_GUESTS, {}).get(Onlooker):
        onlooker.warn_of_blind_spots()
    return results[:count]


def settle(session: Any) -> None:
    for each in _parts_of(session):
        each.watch.recording._settle()


def expect_unseen_writes(session: Any) -> None:
    for each in _parts_of(session):
        each.forget_variables()


def _guest_for(session: Any, observer: Observer) -> Watch:
    """A recorder gets a journal, which costs far less than recomputing each step for it."""
    guests = vars(session).setdefault(_GUESTS, {})
    if isinstance(observer, RunRecorder):
        return guests.setdefault(observer.recording, Watch(observer.recording))
    if Onlooker not in guests:
        guests[Onlooker] = Onlooker(lambda: list(_this_run.observers))
    return guests[Onlooker]


def _parts_of(session: Any) -> set[_Session]:
    known = (*watches(), *vars(session).get(_GUESTS, {}).values())
    return {watch.parts[session] for watch in known if session in watch.parts}


class _GlobalStep(NamedTuple):
    """What the tracer asks of the variable in a graph's collection."""

    op: Operation
    dtype: dtypes.DType = dtypes.int64
    shape: TensorShape = TensorShape([])


class _Session:
    """What one recording knows of one session. A variable goes by the session and its name."""

    def __init__(self, watch: Watch, session: Any) -> None:
        self.watch = watch
        self._session = session
        self._journal = journal_for(watch, self._read)
        self._steps: dict[Asked, Step | None] = {}
        self._writes: dict[Asked, bool] = {}  # of the runs that are not recorded
        self._used: set[tuple[Any, str]] = set()

    def step_for(self, asked: Asked) -> Step | None:
        if asked not in self._steps:
            self._steps[asked] = None
            recording, wanted = self.watch.recording, ", ".join(asked.fetches + asked.targets)[:80]
            with translating(recording, f"The run of {wanted}"):
                step = self._steps[asked] = self._new_step(asked)
                recording._series[step] = step.series
                admit_inexact(recording, step, wanted)
        return self._steps[asked]

    def miss(self, asked: Asked) -> None:
        """A run is about to be made that this recording will not have."""
        if asked not in self._writes:
            self._writes[asked] = True
            with contextlib.suppress(Exception):  # what cannot be followed may write anything
                self._writes[asked] = self._new_step(asked).writes
        if self._writes[asked]:
            self.forget_variables()

    def forget_variables(self) -> None:
        with self.watch.recording._lock:
            self.watch.recording._settle()  # while they are as the last recorded run left them
            for variable in self._used:
                self._journal.note_write(variable)

    def _new_step(self, asked: Asked) -> Step:
        theirs, (fetches, targets, fed, callers) = self._session.graph, asked
        translation = self._translation([*fetches, *targets, *fed])
        graph = translation.graph
        runs: list[Run] = self.watch.part((theirs, callers), list)
        tensors = tuple(map(graph.get_tensor_by_name, fetches))
        series = Series(graph, tensors, tuple(map(graph.get_operation_by_name, targets)), runs)
        step = Step(translation, series, [graph.get_tensor_by_name(name) for name in fed])
        step.callers = frozenset(map(graph.as_graph_element, callers))
        if isinstance(self.watch, Onlooker):
            step.variables += [each.op for each in graph.get_collection(GraphKeys.GLOBAL_STEP)]
        step.taps = [
            op
            for op in step.worth_tapping()
            if taps.can_tap(op) and op.outputs[0].dtype.name != "variant"
            if internals.always_runs(theirs.get_operation_by_name(op.name))
        ]
        return step

    def _translation(self, names: Sequence[str]) -> Translation:
        """The latest serves until a run needs an op that was added since."""
        theirs, parts = self._session.graph, self.watch.parts
        known = {op.name for op in parts[theirs].graph.get_operations()} if theirs in parts else ()
        if not all(name.partition(":")[0] in known for name in names):
            parts[theirs] = Translation(theirs, definition_of(theirs), {})
            if isinstance(self.watch, Onlooker):
                graph = parts[theirs].graph
                for counter in theirs.get_collection(GraphKeys.GLOBAL_STEP)[:1]:
                    op = graph.get_operation_by_name(counter.op.name)
                    graph.add_to_collection(GraphKeys.GLOBAL_STEP, _GlobalStep(op))
        return parts[theirs]

    def recording_call(self, step: Step, fed: dict[str, np.ndarray]) -> Any:
        graph = step.series.graph
        feeds = {
            graph.get_tensor_by_name(name): as_strings(value)
            if value.dtype.kind in "OSU"
            else value
            for name, value in fed.items()
        }
        variables = {op: (self, op.name) for op in step.variables}
        self._used.update(variables.values())
        return self._journal.recording_call(step, feeds, variables)

    def _read(self, variables: Collection[tuple[Any, str]]) -> Values:
        graph = self._session.graph
        reads = {key: _read_of(graph.get_operation_by_name(key[1])) for key in variables}
        values: Values = dict.fromkeys(variables)
        # One uninitialised variable fails the whole run, so a failed group is halved.
        groups = [[key for key, read in reads.items() if read is not None]]
        for group in groups:
            try:
                with internals.unrecorded():
                    arrays = self._session.run([reads[key] for key in group]) if group else []
                values.update(zip(group, map(np.array, arrays)))
            except tf.errors.FailedPreconditionError:
                groups += [group[::2], group[1::2]] if len(group) > 1 else []
            except (tf.errors.OpError, RuntimeError):
                break  # the session is closed, or a worker is gone
        return values


def _read_of(variable: Any) -> Any:
    """A tensor with the variable's value. Adding an op for it would shift later ops' seeds."""
    handle = variable.outputs[0]
    if handle.dtype != tf.resource:
        return handle
    reads = (op for op in handle.consumers() if op.type == "ReadVariableOp")
    plain = (op for op in reads if not op.control_inputs and internals.always_runs(op))
    return next((op.outputs[0] for op in plain), None)
