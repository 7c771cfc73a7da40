"""Records each run of a `tf.compat.v1.Session`, in this process or on a cluster.

A session has no second set of variables to roll forward on, and other clients may share its own.
So its variables are read again after every run that writes some.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from nbtfdbg.bridge import internals, taps
from nbtfdbg.bridge.activation import Patches, Watch, watches
from nbtfdbg.bridge.journal import Journal
from nbtfdbg.bridge.replay import Values
from nbtfdbg.bridge.steps import Step, Translation, admit_inexact, definition_of, translating
from nbtfdbg.debug.run import Run, Series
from nbtfdbg.graph.values import as_strings


def install(patches: Patches) -> None:
    patches.wrap(internals.BaseSession, "_do_run", _do_run)
    patches.wrap(internals.BaseSession, "close", _close)


def _do_run(
    original: Callable[..., Any],
    session: Any,
    partial_run: Any,
    targets: list[Any],
    fetches: list[Any],
    feeds: dict[Any, Any],
    *options: Any,
) -> Any:
    fed = {key.deref().name: value for key, value in feeds.items()}
    active = [_session_of(watch, session) for watch in watches() if partial_run is None]
    found = [(each, each.step_for(fetches, targets, fed)) for each in active]
    recorders = [(each, step) for each, step in found if step is not None]
    if not recorders:
        return original(session, partial_run, targets, fetches, feeds, *options)
    tapped = [tensor.name for op in recorders[0][1].taps for tensor in op.outputs]
    extra = [session.graph.get_tensor_by_name(name) for name in tapped]
    with contextlib.ExitStack() as stack:
        calls = [stack.enter_context(each.recording_call(step, fed)) for each, step in recorders]
        results = original(session, None, targets, [*fetches, *extra], feeds, *options)
        for (call, outputs), (_, step) in zip(calls, recorders):
            outputs += map(np.array, results[: len(fetches)])  # the caller may change its own
            call.tapped = taps.by_op(step.taps, results[len(fetches) :])
    return results[: len(fetches)]


def _close(original: Callable[..., Any], session: Any) -> None:
    for watch in watches():
        if session in watch.parts:
            watch.recording._settle()
    original(session)


def _session_of(watch: Watch, session: Any) -> _Session:
    return watch.part(session, lambda: _Session(watch, session))


class _Session:
    """What one recording knows of one session. A variable goes by the session and its name."""

    def __init__(self, watch: Watch, session: Any) -> None:
        self._watch = watch
        self._session = session
        self._journal = Journal(watch.recording, self._read)
        self._steps: dict[tuple[Any, ...], Step | None] = {}

    def step_for(
        self, fetches: Sequence[Any], targets: Sequence[Any], fed: Collection[str]
    ) -> Step | None:
        key = tuple(t.name for t in fetches), tuple(op.name for op in targets), tuple(fed)
        if key not in self._steps:
            self._steps[key] = None
            recording, wanted = self._watch.recording, ", ".join((*key[0], *key[1]))[:80]
            with translating(recording, f"The run of {wanted}"):
                step = self._steps[key] = self._new_step(*key)
                recording._series[step] = step.series
                admit_inexact(recording, step, wanted)
        return self._steps[key]

    def _new_step(self, fetches: Sequence[str], targets: Sequence[str], fed: Sequence[str]) -> Step:
        theirs = self._session.graph
        translation = self._translation([*fetches, *targets, *fed])
        graph = translation.graph
        runs: list[Run] = self._watch.part((theirs, frozenset([*fetches, *targets])), list)
        tensors = tuple(map(graph.get_tensor_by_name, fetches))
        series = Series(graph, tensors, tuple(map(graph.get_operation_by_name, targets)), runs)
        step = Step(translation, series, [graph.get_tensor_by_name(name) for name in fed])
        step.taps = [
            op
            for op in step.worth_tapping()
            if taps.can_tap(op) and op.outputs[0].dtype.name != "variant"
            if internals.always_runs(theirs.get_operation_by_name(op.name))
        ]
        return step

    def _translation(self, names: Sequence[str]) -> Translation:
        """The latest serves until a run needs an op that was added since."""
        theirs, parts = self._session.graph, self._watch.parts
        known = {op.name for op in parts[theirs].graph.get_operations()} if theirs in parts else ()
        if not all(name.partition(":")[0] in known for name in names):
            parts[theirs] = Translation(theirs, definition_of(theirs), {})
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
