"""Tests a finding: with the values that it blames made harmless, does the fault go?"""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from nbtfdbg.diagnosis.findings import ElementValue, Finding
from nbtfdbg.diagnosis.nonfinite import guarding
from nbtfdbg.graph.errors import ResourceExhaustedError
from nbtfdbg.graph.faults import format_number
from nbtfdbg.graph.operation import Tensor
from nbtfdbg.graph.wording import some_of
from nbtfdbg.ops.control.control_flow import role_of
from nbtfdbg.replay.rerun import ArrayFunction, Outcome, Rerun
from nbtfdbg.runs.trace import Event, Trace, Value

_STAND_IN = 0.5  # in the domain of nearly every op
_MOST_TRIALS = 3
# Executions of ops in a step, beyond which its replays would hold up the verdict.
_MOST_EVENTS, _MOST_RECOMPUTED_EVENTS = 50_000, 5_000


class _Trial(NamedTuple):
    tensor: Tensor
    change: ArrayFunction
    words: str


def confirmed(finding: Finding, trace: Trace) -> Finding:
    """The finding, with the outcome of its test if there can be one, and the edit if that passed.

    A dump is not tested, since that would compile the kernels of a step that never ran here.
    """
    most = _MOST_RECOMPUTED_EVENTS if finding.run.is_recomputed else _MOST_EVENTS
    if trace.is_partial or trace.doubt or not 0 < len(trace.events) <= most:
        return finding
    rerun = Rerun.of(finding.run, trace)
    for link in (
        finding.chain[-1:] if finding.run.series.function and finding.kind != "error" else ()
    ):
        # What an eager step hands on, or Python reads later, is none of its results.
        end, fetches = rerun.graph.get_tensor_by_name(link.tensor), rerun.request.fetches
        if end.op.inputs and end not in fetches and () in trace.values.get(end, {}):
            rerun.request = dataclasses.replace(rerun.request, fetches=(*fetches, end))
    trials = list(itertools.islice(_trials(finding, trace, rerun), _MOST_TRIALS))
    # Unless the unchanged step goes wrong, a cure would prove nothing.
    if not trials or not (fault := _fault(finding, rerun.run({}, is_traced=False))):
        return finding
    for cure, outcome in guarding.tried(finding, rerun):
        if not _fault(finding, outcome):
            return guarding.told(finding, cure, fault)
    for trial in trials:
        changes = dict.fromkeys(_with_twins(trial.tensor), trial.change)
        outcome = rerun.run(changes, is_traced=False)
        if isinstance(outcome.error, ResourceExhaustedError):
            return finding  # the change kept a loop from ending, which says nothing of the cause
        if not _fault(finding, outcome):
            gone = "the error is gone" if finding.kind == "error" else f"there is no {fault}"
            told = f"Confirmed by a replay: with {trial.words}, {gone}."
            return dataclasses.replace(finding, is_confirmed=True, confirmation=told)
    told = (
        f"Not confirmed: a replay with {trials[0].words} still goes wrong, so this may not be "
        "the only cause."
    )
    return dataclasses.replace(finding, is_confirmed=False, confirmation=told)


def _with_twins(tensor: Tensor) -> list[Tensor]:
    """An optimizer casts its settings once for each variable."""
    if tensor.op.type != "Cast":
        return [tensor]
    casts = (op.outputs[0] for op in tensor.op.inputs[0].consumers() if op.type == "Cast")
    return [cast for cast in casts if cast.dtype is tensor.dtype]


def _fault(finding: Finding, outcome: Outcome) -> str:
    """What is wrong with a step, if anything. An Inf off the finding's path may be meant."""
    if outcome.error is not None:
        return "error"
    reached = {link.tensor for link in finding.chain}
    bad = [n for n in outcome.nonfinite if n in reached or np.isnan(outcome.results[n]).any()]
    return f"NaN or Inf in {some_of(bad, 3)}" if bad and finding.kind != "error" else ""


def _trials(finding: Finding, trace: Trace, rerun: Rerun) -> Iterator[_Trial]:
    events = (e for e in rerun.events.get(finding.op, ()) if e.iteration == finding.iteration)
    event = next(events, None)
    if finding.kind == "error":
        for element in finding.inputs[:1]:
            tensor = rerun.graph.get_tensor_by_name(element.tensor)
            if tensor.dtype.is_integer and not role_of(tensor.op):
                yield _replacing(tensor, element, 0)
    elif not finding.inputs or event is None:
        # It came in bad, or out of an op that names no input.
        for element in finding.elements[:1]:
            tensor = rerun.graph.get_tensor_by_name(element.tensor)
            yield _Trial(tensor, _made_finite, f"{_STAND_IN} for each NaN or Inf in {tensor.name}")
    else:
        yield from _trials_of_inputs(finding, event)


def _trials_of_inputs(finding: Finding, event: Event) -> Iterator[_Trial]:
    blamed = {
        _maker(value): (value, element)
        for element in finding.inputs
        for value in event.inputs
        if value.name == element.tensor and value.is_floating and not role_of(_maker(value).op)
    }
    # A zero or an infinity is a likelier culprit than the ordinary number that it meets.
    for tensor, (_, element) in sorted(blamed.items(), key=lambda item: _rank(*item[1])):
        is_finite, size = np.isfinite(element.value), abs(element.value)
        if is_finite and size > 1:
            yield _Trial(tensor, _bounded, f"{tensor.name} clipped to [-1, 1]")
        is_weight = finding.growth and 0 < size <= 1  # by which something grows
        if is_weight:
            yield _Trial(tensor, lambda array: array / 10, f"a tenth of {tensor.name}")
        if is_finite and element.value < 0:
            yield _Trial(tensor, _made_positive, f"{_STAND_IN} for all up to 0 in {tensor.name}")
        elif not is_weight and (not is_finite or size <= 1):
            yield _replacing(tensor, element, _STAND_IN)


def _rank(value: Value, element: ElementValue) -> tuple[bool, bool, int, float]:
    is_ordinary = bool(element.value != 0 and np.isfinite(element.value))
    is_constant = value.tensor.op.type == "Const"
    return is_ordinary, is_ordinary and is_constant, value.array.size, -abs(element.value)


def _maker(value: Value) -> Tensor:
    """The tensor behind those that only route a value into a cond or loop."""
    while value.event is not None and role_of(value.event.op):
        value = next(each for each in value.event.inputs if isinstance(each.array, np.ndarray))
    return value.tensor


def _replacing(tensor: Tensor, element: ElementValue, stand_in: float) -> _Trial:
    def change(array: np.ndarray) -> np.ndarray:
        is_same = np.isnan(array) if np.isnan(element.value) else array == element.value
        return np.where(is_same, array.dtype.type(stand_in), array)

    words = f"{stand_in} for each {format_number(element.value)} in {tensor.name}"
    return _Trial(tensor, change, words)


def _made_finite(array: np.ndarray) -> np.ndarray:
    return np.where(np.isfinite(array), array, array.dtype.type(_STAND_IN))


def _made_positive(array: np.ndarray) -> np.ndarray:
    return np.where(array.real <= 0, array.dtype.type(_STAND_IN), array)


def _bounded(array: np.ndarray) -> np.ndarray:
    """NaN and Inf stay, or else this would hide a fault that began earlier."""
    return np.where(np.isfinite(array), np.clip(array, -1, 1), array).astype(array.dtype)
