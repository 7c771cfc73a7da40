"""Records each run of a `tf.compat.v1.Session`, in this process or on a cluster.

A session has no second set of variables to roll forward on, and other clients may share its own.
So its variables are read again after every run that writes some.
"""

from __future__ import annotations

import functools
import threading
import weakref
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from nbtfdbg.engines.activation import MirrorWatch, Watch, admit_blind_spot, watches
from nbtfdbg.engines.embedded.recorder import RunRecorder
from nbtfdbg.engines.tensorflow import internals, taps
from nbtfdbg.engines.tensorflow.calls import Listener, Plan, Taken, listened_to
from nbtfdbg.engines.tensorflow.mirror import listener_for
from nbtfdbg.engines.tensorflow.steps import Step, Translation, admit_gaps, definition_of
from nbtfdbg.graph import dtypes
from nbtfdbg.graph.keys import GraphKeys
from nbtfdbg.graph.operation import Operation
from nbtfdbg.graph.shapes import TensorShape
from nbtfdbg.graph.values import as_strings
from nbtfdbg.runs.calls import Values
from nbtfdbg.runs.run import Series
from nbtfdbg.runs.sequence import Runs
from nbtfdbg.runtime.guard import guard, warn
from nbtfdbg.runtime.observer import GRAPH_WATCHERS, Ending, Guarded, Observer, is_watched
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
    is_ours = False  # a reading of the variables, which is not to be recorded


_this_run = _ThisRun()


class Described(NamedTuple):
    """One run: its names, its feeds by name, and the watchers in its options."""

    asked: Asked
    fed: dict[str, np.ndarray]
    watchers: Sequence[Watcher] = ()


def follow(
    session: internals.BaseSession,
    describe: Callable[[], Described],
    execute: Callable[[Sequence[Any]], Any],
) -> Any:
    """Gives the results of `execute(more fetches)`, and shows the run to all who watch it."""
    run = None
    with guard("A session's run was not recorded", admit_blind_spot if watches() else warn):
        run = None if _this_run.is_ours else _Run(session, *describe())
    if run is None:
        return execute(())
    outer = _this_run.observers
    try:
        _this_run.observers = run.observers
        results = listened_to(run.listeners, functools.partial(execute, run.tapped))
    finally:
        _this_run.observers = outer
    if mirror := vars(session).get(_GUESTS, {}).get(MirrorWatch):
        mirror.warn_of_blind_spots()
    return results[: run.count]


class _Run:
    """Who is to hear of a run, and what it must fetch for them beside its own `count` tensors."""

    def __init__(
        self,
        session: internals.BaseSession,
        asked: Asked,
        fed: dict[str, np.ndarray],
        watchers: Sequence[Watcher],
    ) -> None:
        active: list[Watch] = []
        if is_watched.get():
            active = [*watches()]
            watchers = [*session.graph.get_collection(GRAPH_WATCHERS), *watchers]
        guarded = list(map(Guarded, watchers))
        self.observers = [each for each in guarded if not isinstance(each.observer, RunRecorder)]
        active += dict.fromkeys(_guest_for(session, each.observer) for each in guarded)
        parts = [each.part(session, functools.partial(_Session, each, session)) for each in active]
        steps = {each: step for each in parts if (step := each.step_for(asked))}
        for each in _parts_of(session).difference(steps):
            each.miss(asked)
        names = [t.name for step in [*steps.values()][:1] for op in step.taps for t in op.outputs]
        self.count = len(asked.fetches)
        self.tapped = list(map(session.graph.get_tensor_by_name, names))
        self.listeners: list[tuple[Listener, Plan]] = [
            (each.listener, each.plan(step, fed, functools.partial(_taken, step, self.count)))
            for each, step in steps.items()
        ]


def _taken(step: Step, count: int, ending: Ending) -> list[Taken]:
    if ending.results is None:
        return [Taken(None)]
    results = list(map(np.array, ending.results[:count]))  # the caller may change its own
    return [Taken(results, taps.by_op(step.taps, ending.results[count:]))]


def finalize(session: internals.BaseSession) -> None:
    for each in _parts_of(session):
        each.store.finalize()


def expect_unseen_writes(session: internals.BaseSession) -> None:
    for each in _parts_of(session):
        each.forget_variables()


def _guest_for(session: internals.BaseSession, observer: Observer) -> Watch:
    """A recorder gets a journal, which costs far less than recomputing each step for it."""
    guests = vars(session).setdefault(_GUESTS, {})
    if isinstance(observer, RunRecorder):
        return guests.setdefault(observer.store, Watch(observer.store))
    if MirrorWatch not in guests:
        guests[MirrorWatch] = MirrorWatch(lambda: list(_this_run.observers))
    return guests[MirrorWatch]


def _parts_of(session: internals.BaseSession) -> set[_Session]:
    known = (*watches(), *vars(session).get(_GUESTS, {}).values())
    return {watch.parts[session] for watch in known if session in watch.parts}


class _GlobalStep(NamedTuple):
    """What the tracer asks of the variable in a graph's collection."""

    op: Operation
    dtype: dtypes.DType = dtypes.int64
    shape: TensorShape = TensorShape([])


class _Graph:
    """What one recording knows of one graph. Its sessions share their step numbers."""

    def __init__(self) -> None:
        self.translation: Translation | None = None
        self.runs: dict[frozenset[str], Runs] = {}


class _Session:
    """What one recording knows of one session, which it does not keep alive. A variable goes by
    this object and its name."""

    def __init__(self, watch: Watch, session: internals.BaseSession) -> None:
        self.store = watch.store
        self.listener = listener_for(watch, self._read, lambda: True)
        self._is_mirrored = isinstance(watch, MirrorWatch)
        self._session, self.session = weakref.proxy(session), weakref.ref(session)
        self._graph: _Graph = watch.part(session.graph, _Graph)
        self._steps: dict[Asked, Step | None] = {}
        self._variables: dict[Step, dict[Operation, tuple[Any, str]]] = {}
        self._writes: dict[Asked, bool] = {}  # of the runs that are not recorded

    def step_for(self, asked: Asked) -> Step | None:
        if asked not in self._steps:
            step, wanted = None, ", ".join(asked.fetches + asked.targets)[:80]
            with guard(f"The run of {wanted} could not be followed", self.store.admit):
                made = self._new_step(asked)
                self._variables[made] = {op: (self, op.name) for op in made.variables}
                admit_gaps(self.store, made, wanted)
                with self.store.lock:
                    self.store.add_series(made, made.series)
                step = made
            self._steps[asked] = step
        return self._steps[asked]

    def miss(self, asked: Asked) -> None:
        """A run is about to be made that this recording will not have."""
        if asked not in self._writes:
            self._writes[asked] = True  # what cannot be followed may write anything
            with guard("A run that was not recorded could not be followed", self.store.admit):
                self._writes[asked] = self._new_step(asked).writes
        if self._writes[asked]:
            self.forget_variables()

    def forget_variables(self) -> None:
        for variables in self._variables.values():
            for variable in variables.values():
                self.listener.before_write(variable)

    def _new_step(self, asked: Asked) -> Step:
        theirs, (fetches, targets, fed, callers) = self._session.graph, asked
        translation = self._translation([*fetches, *targets, *fed])
        graph = translation.graph
        runs = self._graph.runs.setdefault(callers, Runs())
        tensors = tuple(map(graph.get_tensor_by_name, fetches))
        series = Series(graph, tensors, tuple(map(graph.get_operation_by_name, targets)), runs)
        step = Step(translation, series, [graph.get_tensor_by_name(name) for name in fed])
        step.callers = frozenset(map(graph.as_graph_element, callers))
        if self._is_mirrored:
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
        theirs, latest = self._session.graph, self._graph.translation
        known = {op.name for op in latest.graph.get_operations()} if latest else ()
        if latest is None or not all(name.partition(":")[0] in known for name in names):
            latest = Translation(theirs, definition_of(theirs), {})
            counters = theirs.get_collection(GraphKeys.GLOBAL_STEP) if self._is_mirrored else []
            for counter in counters[:1]:
                op = latest.graph.get_operation_by_name(counter.op.name)
                latest.graph.add_to_collection(GraphKeys.GLOBAL_STEP, _GlobalStep(op))
            self._graph.translation = latest
        return latest

    def plan(
        self, step: Step, fed: dict[str, np.ndarray], taken: Callable[[Ending], list[Taken]]
    ) -> Plan:
        graph = step.series.graph
        feeds = {
            graph.get_tensor_by_name(name): as_strings(value)
            if value.dtype.kind in "OSU"
            else value
            for name, value in fed.items()
        }
        return Plan(step, feeds, self._variables[step], taken)

    def _read(self, variables: Collection[tuple[Any, str]]) -> Values:
        values: Values = {}
        try:
            _this_run.is_ours, graph = True, self._session.graph
            reads = {key: _read_of(graph.get_operation_by_name(key[1])) for key in variables}
            # One uninitialised variable fails the whole run, so a failed group is halved.
            groups = [[key for key, read in reads.items() if read is not None]]
            for group in groups:
                try:
                    arrays = self._session.run([reads[key] for key in group]) if group else []
                    values.update(zip(group, map(np.array, arrays)))
                except tf.errors.FailedPreconditionError:
                    groups += [group[::2], group[1::2]] if len(group) > 1 else []
                    values.update(dict.fromkeys(group))
        except (tf.errors.OpError, RuntimeError, ReferenceError):
            pass  # the session is closed or gone, or a worker is
        finally:
            _this_run.is_ours = False
        return values


def _read_of(variable: tf.Operation) -> tf.Tensor | None:
    """A tensor with the variable's value. Adding an op for it would shift later ops' seeds."""
    handle = variable.outputs[0]
    if handle.dtype != tf.resource:
        return handle
    reads = (op for op in handle.consumers() if op.type == "ReadVariableOp")
    plain = (op for op in reads if not op.control_inputs and internals.always_runs(op))
    return next((op.outputs[0] for op in plain), None)
