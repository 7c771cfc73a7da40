"""`Recording.restore`: chooses the run, and the engine that the target belongs to."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any, SupportsIndex

from nbtfdbg.diagnosis.analysis import Analysis
from nbtfdbg.diagnosis.report import Effort
from nbtfdbg.diagnosis.soundness import first_fault, has_training_to_undo, last_sound_run
from nbtfdbg.engines.embedded import restoring as embedded
from nbtfdbg.engines.restoring import Assignment, SessionVariables, into_session, refusal
from nbtfdbg.graph import slots
from nbtfdbg.graph.interrupts import despite_interrupts, keeping_settings
from nbtfdbg.graph.operation import Operation
from nbtfdbg.hooks.delegate import innermost_session
from nbtfdbg.replay.states import StartingState, Use, variables_in
from nbtfdbg.runs.errors import NotKeptError
from nbtfdbg.runs.handles import held
from nbtfdbg.runs.run import StoredRun
from nbtfdbg.runs.spans import ReplayedRun
from nbtfdbg.runtime.engines import is_imported, tools_for
from nbtfdbg.runtime.session import Session

# The engines' modules for TensorFlow import it, so they are imported only for a target of its own.


def restore(recording: Analysis, target: object, run: SupportsIndex | None) -> StoredRun:
    return _restore(recording, run, lambda state: _into(state, target))


def restore_in_place(recording: Analysis) -> StoredRun:
    """Into the session or the variables that were recorded."""
    return _restore(recording, None, _into_recorded)


def can_restore_in_place(recording: Analysis) -> bool:
    """Whether a NaN or Inf came about in variables that are still there. It costs no replay."""
    fault = first_fault(findings := recording.findings)
    run = (
        fault.run if fault and has_training_to_undo(findings, recording.store.runs.recent) else None
    )
    if not isinstance(run, ReplayedRun) or not (variables := variables_in(run)):
        return False
    if _recorded_session(run) is not None:
        return True
    if not (run.is_recomputed and is_imported("tensorflow")):
        return False
    from nbtfdbg.engines.tensorflow.restoring import live_handle

    return any(live_handle(Use(run, op)) is not None for op in variables)


@keeping_settings
def _restore(
    recording: Analysis, given: SupportsIndex | None, plan: Callable[[StartingState], Assignment]
) -> StoredRun:
    with recording.store.lock:
        recording.store.finalize()
        run = _sound_run(recording) if given is None else _own_run(recording, given)
        if not isinstance(run, ReplayedRun):
            raise NotKeptError("A dump does not have the state that its runs began with.")
        assign = plan(StartingState(run, recording.store.runs.recent))
    despite_interrupts(assign)
    return run


def _sound_run(recording: Analysis) -> StoredRun:
    loud = recording.with_effort(Effort.LOUD, lambda: recording.findings)
    if (fault := first_fault(findings := loud or recording.findings)) is None:
        raise refusal("there is no fault to go back before. Give a run, such as recording.runs[0]")
    if not isinstance(fault.run, ReplayedRun):
        return fault.run
    return last_sound_run(findings, recording.store.runs.recent)


def _own_run(recording: Analysis, given: SupportsIndex) -> StoredRun:
    if not isinstance(given, SupportsIndex):
        raise TypeError(f"run must be one of recording.runs, or its index, not {given!r:.80}.")
    index, runs = operator.index(given), recording.runs
    if isinstance(held(given), StoredRun) and not any(x is held(given) for x in runs[index:][:1]):
        raise refusal(f"{given!r} is not a run of this recording")
    return runs[index]


def _into(state: StartingState, target: object) -> Assignment:
    if callable(getattr(target, "run", None)) and hasattr(target, "graph"):
        return into_session(state, _variables_of(target))
    things = list(target) if isinstance(target, list | tuple) else [target]
    if things and all(isinstance(getattr(each, "op", None), Operation) for each in things):
        return _into_graph_variables(state, things, slots.sessions.top())
    if not (things and all(map(tools_for, things))):
        raise TypeError(
            f"Expected a Keras model, a session or a list of variables, not {target!r:.80}."
        )
    from nbtfdbg.engines.keras.restoring import into_objects
    from nbtfdbg.engines.tensorflow.restoring import default_session, is_in_graph

    if all(map(is_in_graph, things)):
        return _into_graph_variables(state, things, default_session())
    return into_objects(state, things)


def _into_graph_variables(
    state: StartingState, variables: Sequence[Any], default: Any
) -> Assignment:
    """Their values are in a session: the default one, or else the one that was recorded."""
    session = _recorded_session(state.run) if default is None else _variables_of(default)
    if session is None or any(each.graph is not session.graph for each in variables):
        raise refusal(
            "these variables have their values in a session. Pass that, or call restore within "
            "`with session.as_default():`"
        )
    return into_session(state, session, [each.op.name for each in variables])


def _into_recorded(state: StartingState) -> Assignment:
    if (session := _recorded_session(state.run)) is not None:
        return into_session(state, session)
    if not state.run.is_recomputed or state.run.series.function is None:
        raise refusal("the session is closed")
    from nbtfdbg.engines.keras.restoring import into_recorded

    return into_recorded(state)


def _variables_of(session: object) -> SessionVariables:
    if isinstance(raw := innermost_session(session), Session):
        return embedded.EmbeddedVariables(raw.open_executor())
    if tools_for(raw) is None:
        raise TypeError(f"Expected a session, not {session!r:.80}.")
    from nbtfdbg.engines.tensorflow.restoring import TensorFlowVariables

    return TensorFlowVariables(raw)


def _recorded_session(run: StoredRun) -> SessionVariables | None:
    if not (run.is_recomputed and is_imported("tensorflow")):
        return embedded.recorded_session(run)
    from nbtfdbg.engines.tensorflow.restoring import recorded_session

    return recorded_session(run)
