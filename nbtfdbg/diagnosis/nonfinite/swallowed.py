"""NaN in the data that reaches no result: is it masked on purpose, or lost by accident?"""

from __future__ import annotations

import functools

import numpy as np

from nbtfdbg.replay.causes import sources_of
from nbtfdbg.replay.rerun import Rerun
from nbtfdbg.runs.run import StoredRun
from nbtfdbg.runs.screening import NONFINITE
from nbtfdbg.runs.trace import Event, Trace, Value

# Ops that look for NaN, and ops that give a number for it without being asked to.
_TESTS = ("IsNan", "IsFinite")
_COMPARISONS = ("Equal", "NotEqual")
_SWALLOWERS = ("Relu", "LeakyRelu", "Max", "Min", "ClipByValue", "Sign", "Bucketize", "ArgM")
_FUSABLE = ("Relu", "Relu6", "Elu", "LeakyRelu", "Tanh", "Sigmoid")
_STAND_INS = (0.5, -3.0)
FUSED = (
    "The loss stayed finite only because TensorFlow fused a layer with its activation, which turns "
    "NaN into a number."
)


def was_fused_away(run: StoredRun, trace: Trace) -> bool:
    """Whether NaN in the data went through an activation to a result of the replay, although the
    program's own result had none."""
    if not (trace.doubt and any(each.has_nonfinite for each in trace.feeds.values())):
        return False
    finite = (t for t in run.outcomes() for _, row in run.rows_of(t) if not row[NONFINITE].any())
    results = (value for tensor in finite for value in trace.values.get(tensor, {}).values())
    inputs = (event.inputs[0] for event in trace.events if event.op.type in _FUSABLE)
    return all(any(value.has_nonfinite for value in each) for each in (results, inputs))


def how_it_was_lost(run: StoredRun, trace: Trace, feed: Value) -> str | None:
    """A sentence, or None if the NaN in `feed` is masked."""
    carriers, swallowers, tests = {feed}, [], []
    for event in trace.events:
        if event.op.forward or carriers.isdisjoint(sources_of(event)):
            continue
        if _looks_for_nan(event):
            tests += event.outputs
        spoiled = [x for x in (*event.outputs, *event.written.values()) if x.has_nonfinite]
        carriers.update(spoiled)
        if not spoiled and _can_swallow(event):
            swallowers.append(event.op)
    results = (x for tensor in run.outcomes() for x in trace.values.get(tensor, {}).values())
    if not carriers.isdisjoint((*results, *trace.variables.values())):
        return f"{FUSED} So the results for that example mean nothing."
    if swallowers and not trace.is_partial and _matters(run, trace, feed, tests):
        return (
            f"{swallowers[0].name} ({swallowers[0].type}) turns it into a number, so nothing "
            "fails, but the results for that example mean nothing."
        )
    return None


def _looks_for_nan(event: Event) -> bool:
    is_self_comparison = event.op.type in _COMPARISONS and event.inputs[0] is event.inputs[1]
    return event.op.type in _TESTS or is_self_comparison


def _can_swallow(event: Event) -> bool:
    is_to_integer = event.op.type == "Cast" and event.op.outputs[0].dtype.is_integer
    return is_to_integer or event.op.type.startswith(_SWALLOWERS)


def _matters(run: StoredRun, trace: Trace, feed: Value, tests: list[Value]) -> bool:
    """Whether what stands in its place changes a result. Further on, a mask may remove it, so the
    `tests` for NaN give what they gave."""
    rerun = Rerun.of(run, trace)
    masks = {each.tensor: functools.partial(_given, each.array) for each in tests}

    def results_with(number: float) -> list[np.ndarray]:
        def change(array: np.ndarray) -> np.ndarray:
            return np.where(np.isnan(array), array.dtype.type(number), array)

        return [*rerun.run({feed.tensor: change} | masks, is_traced=False).results.values()]

    return not all(map(np.array_equal, *map(results_with, _STAND_INS)))


def _given(recorded: np.ndarray, computed: np.ndarray) -> np.ndarray:
    return recorded if recorded.shape == computed.shape else computed
