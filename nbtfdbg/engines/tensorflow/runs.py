"""A run of real TensorFlow."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from nbtfdbg.engines.tensorflow import transfers
from nbtfdbg.engines.tensorflow.kernels import UNDER_XLA, as_array
from nbtfdbg.engines.tensorflow.replay import StepCall
from nbtfdbg.engines.tensorflow.tables import TABLE_READS
from nbtfdbg.graph.operation import Operation, Tensor
from nbtfdbg.kernels.statistics import TensorStats, statistics_row
from nbtfdbg.ops.control.optionals import Optional
from nbtfdbg.runs.calls import Call, Keyframe, Values
from nbtfdbg.runs.jobs import Job
from nbtfdbg.runs.run import IterationChoice, TensorName
from nbtfdbg.runs.spans import LateRun, Span
from nbtfdbg.runtime.observer import DEAD, Table, TableLayout

# For each result and variable that is not finite, whether it has NaN and whether it has Inf.
Badness = dict[Any, tuple[bool, bool]]
Rows = dict[Any, np.ndarray]  # the statistics of some results or variables


class TensorFlowRun(LateRun):
    """It has statistics of its inputs and outputs, once `finalize` is called. All else is
    recomputed."""

    __slots__ = (
        "_finalize",
        "_step",
        "_variables",
        "is_measured",
        "job",
        "position",
        "reset",
    )
    is_recomputed = True
    has_our_kernels = False

    def __init__(
        self,
        call: StepCall,
        error: BaseException | None,
        position: Mapping[str, int] | None,
        job: Job | None,
        finalize: Callable[[], None],
    ) -> None:
        super().__init__(call.step.series, [], error)
        self.has_partial_statistics, self.is_final, self.is_measured = True, False, False
        self.position, self.job = position, job
        self.reset: Collection[Any] = ()
        self._step, self._variables, self._finalize = call.step, call.variables, finalize

    def kept_place(self) -> tuple[Span, int]:
        transfers.finish()
        return super().kept_place()

    def stats(self, name: TensorName, iteration: IterationChoice = None) -> TensorStats:
        if not self.is_final:
            self._finalize()
        if self.resolve(name) in self.series.fetches:
            self._measure_results()
        return super().stats(name, iteration)

    def _measure_results(self) -> None:
        """A call that takes several steps returns the results of its last only."""
        fetches = self.series.fetches
        if self.error or not self.place or any(any(self.rows_of(each)) for each in fetches):
            return
        if results := self.taken_again()[1]:
            arrays = dict(zip(fetches, map(as_numbers, results)))
            rows = np.array(list(map(statistics_row, arrays.values())))
            self.tables = [*self.tables, Table(layout_of(arrays), (), rows)]

    @property
    def is_checked(self) -> bool:
        return super().is_checked and self.is_measured

    def feed_numbers(self) -> Mapping[Tensor, int]:
        call = self.place and self.place[0].calls[self.place[1]]
        return call.uids if isinstance(call, StepCall) else {}

    def identity(self, variable: Operation) -> Any:
        return self._variables.get(variable, variable)

    def variables_used(self) -> Collection[Any]:
        return self._variables.values()

    def variables_reset(self) -> Collection[Any]:
        return self.reset

    def was_assigned(self, variable: Operation) -> bool:
        return getattr(self.identity(variable), "first_assigned", np.inf) <= self.index

    def portable(self) -> tuple[Keyframe, Call]:
        """An op that we lack or cannot repeat has its results kept. Opaque ones become None."""
        start, call = super().portable()
        assert isinstance(call, StepCall)
        outside = set(self._step.outside)
        outcomes = [
            (event.op, [x if isinstance(x, np.ndarray | Optional) else None for x in results])
            for event in self.trace().events
            if event.op in outside or event.op.definition is None or _needs_tensorflow(event.op)
            for results in [[value.array for value in event.outputs]]
            if len(results) == len(event.op.outputs) and not any(x is DEAD for x in results)
        ]
        return call.by_op(start.variables), Call(call.request, outcomes)


@dataclass(eq=False, slots=True)
class Unchecked:
    """`after` has those variables that were read as this run left them. The last run of a
    span gets the `badness` after it, once all are checked."""

    run: TensorFlowRun
    call: StepCall
    results: Sequence[Any] | None
    after: Values
    badness: Badness | None = None

    @property
    def is_whole(self) -> bool:
        """Whether there is nothing that a replay would add."""
        call = self.call
        is_read = call.left is not None or all(k in self.after for k in call.variables.values())
        return call.has_failed or (self.results is not None and is_read)

    def rows_for(self, results: Sequence[Any] | None) -> Rows:
        return rows_of(dict(zip(self.call.request.fetches, map(as_numbers, results or ()))))


def rows_of(values: Mapping[Any, Any]) -> Rows:
    return {key: statistics_row(x) for key, x in values.items() if isinstance(x, np.ndarray)}


def _needs_tensorflow(op: Operation) -> bool:
    """Our own kernel for it would give another result."""
    return op.type in TABLE_READS or UNDER_XLA in op.attrs


def layout_of(arrays: Mapping[Tensor, np.ndarray]) -> TableLayout:
    numbers = {tensor: number for number, tensor in enumerate(arrays)}
    return TableLayout(rows=numbers, shapes={tensor: x.shape for tensor, x in arrays.items()})


def as_numbers(result: Any) -> Any:
    return as_array(result) if isinstance(result, tf.Tensor) else np.asarray(result)
