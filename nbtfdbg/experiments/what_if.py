"""`Run.what_if`: a step as it would have gone with some tensors replaced."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from nbtfdbg.experiments.summaries import Summary, doubts
from nbtfdbg.graph.graph import Graph
from nbtfdbg.graph.operation import Tensor
from nbtfdbg.graph.values import as_strings, require_in_range
from nbtfdbg.graph.wording import some_of, summary_of
from nbtfdbg.kernels.statistics import tensor_stats
from nbtfdbg.replay.rerun import ArrayFunction, Rerun
from nbtfdbg.runs.run import StoredRun
from nbtfdbg.runs.trace import Event, Trace, Value
from nbtfdbg.runtime.execution import holds_array


class WhatIf(StoredRun):
    """A run that never happened. It is in no recording, and has the original's `step`.

    `nonfinite` names the fetches and variables that end with NaN or Inf. `fault_is_gone` is true
    if the original had such a value or an error, and this has neither.
    """

    def __init__(
        self, original: StoredRun, replacements: Mapping[Any, Any], only_fetches: bool = False
    ) -> None:
        if not isinstance(replacements, Mapping):
            raise TypeError(f"Expected a dict from tensors to values, not {replacements!r:.80}.")
        trace = original.trace()
        rerun = Rerun.of(original, trace)
        if only_fetches:
            rerun.request = dataclasses.replace(rerun.request, targets=())
        changes = {}
        for name, replacement in replacements.items():
            tensor = rerun.graph.namesake(original.resolve(name))
            _check_replaceable(tensor, trace, rerun, original)
            changes[tensor] = _as_change(tensor, replacement)
        outcome = rerun.run(changes)
        super().__init__(original.series, [], outcome.error)
        self.index, self.step = original.index, original.step
        self.has_partial_statistics = True  # so statistics come from the values
        self.is_recomputed, self.job = original.is_recomputed, original.job
        self.has_our_kernels = original.has_our_kernels
        self._graph, self._fetches, self._changed = rerun.graph, rerun.request.fetches, [*changes]
        self._traced = outcome.trace
        self._before = _results(trace, self._fetches)
        self._after = _results(outcome.trace, self._fetches)
        self.nonfinite = _nonfinite(self._after)
        had_fault = bool(original.error or _nonfinite(self._before))
        self.fault_is_gone = had_fault and not (self.error or self.nonfinite)
        self.caveats = doubts(trace)
        if only_fetches:
            self.caveats.append("Only the fetches were computed, and not the step's updates.")
        stale = [
            op.name
            for op in outcome.recalled
            if any(tensor.consumers() for tensor in op.outputs)
            if _was_given_other_arrays(rerun.events[op.name], outcome.trace)
        ]
        if stale:
            self.caveats.append(
                f"The inputs of {some_of(sorted(stale))} changed, but such an op cannot be run "
                "again, so its recorded outputs were used."
            )

    @property
    def graph(self) -> Graph:
        return self._graph

    def trace(self) -> Trace:
        return self._traced

    def outcomes(self) -> Sequence[Tensor]:
        return self._fetches

    def spoiled(self) -> list[Value]:
        """The fetches and variables that have NaN or Inf only with the change."""
        already = _nonfinite(self._before)
        return [self._after[name] for name in self.nonfinite if name not in already]

    def summary(self) -> Summary:
        names = some_of([tensor.name for tensor in self._changed]) or "nothing"
        if self.error is not None:
            ending = f"raises {type(self.error).__name__}: {self.error}"
        elif self.nonfinite:
            still = "still " if _nonfinite(self._before) else ""
            ending = f"{still}has NaN or Inf in {some_of(self.nonfinite)}."
        elif self.fault_is_gone:
            ending = "has no NaN, Inf or error: the fault is gone."
        else:
            ending = "has no NaN, Inf or error, and it had none before."
        rows = [
            [name, *(_summary(side.get(name)) for side in (self._before, self._after))]
            for name in self._before | self._after
        ]
        summary = f"With {names} replaced, step {self.step} {ending}"
        columns = ["Fetch or variable", "As recorded", "With the change"]
        return Summary(summary, bool(self.error or self.nonfinite), columns, rows, self.caveats)


def _was_given_other_arrays(recorded: Sequence[Event], trace: Trace) -> bool:
    again = (event for event in trace.events if event.op.name == recorded[0].op.name)
    return any(
        isinstance(a.array, np.ndarray) and not np.array_equal(a.array, b.array, a.is_floating)
        for one, other in zip(recorded, again)
        for a, b in zip(one.inputs, other.inputs)
    )


def _results(trace: Trace, fetches: Sequence[Tensor]) -> dict[str, Value]:
    fetched = {t.name: trace.values[t][()] for t in fetches if () in trace.values.get(t, ())}
    return fetched | {value.name: value for value in trace.variables.values()}


def _nonfinite(results: Mapping[str, Value]) -> list[str]:
    return [name for name, value in results.items() if value.has_nonfinite]


def _summary(value: Value | None) -> str:
    is_numeric = value and isinstance(value.array, np.ndarray) and value.array.dtype != object
    return summary_of(tensor_stats(value.array)) if value and is_numeric else "-"


def _check_replaceable(tensor: Tensor, trace: Trace, rerun: Rerun, run: StoredRun) -> None:
    if tensor not in trace.values and tensor.op not in rerun.variables and run.error is None:
        raise KeyError(f"{tensor.name} has no value in run {run.index}, so none can be replaced.")
    if not holds_array(tensor) and tensor.op not in rerun.variables:
        raise ValueError(f"{tensor.name} is a handle. Replace the variable or a tensor instead.")


def _as_change(tensor: Tensor, replacement: Any) -> ArrayFunction:
    def change(old: np.ndarray) -> np.ndarray:
        given = replacement(old.copy()) if callable(replacement) else replacement
        try:
            if given is None:
                raise TypeError("it is None")
            require_in_range(given, old.dtype)
            new = (
                as_strings(given) if old.dtype == object else np.array(given, old.dtype, order="C")
            )
        except (OverflowError, TypeError, ValueError) as error:
            raise TypeError(f"The value for {tensor.name} is not {old.dtype}: {error}.") from None
        if not new.ndim:
            return np.full(old.shape, new, old.dtype)
        if new.ndim != old.ndim:
            raise TypeError(
                f"The value for {tensor.name} has shape {list(new.shape)}, where a number or "
                f"something like {list(old.shape)} is needed."
            )
        return new

    return change
