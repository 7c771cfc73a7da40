"""A run of real TensorFlow."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from nbtfdbg.engines.tensorflow.kernels import UNDER_XLA, as_array
from nbtfdbg.engines.tensorflow.replay import Call
from nbtfdbg.engines.tensorflow.tables import TABLE_READS
from nbtfdbg.graph.graph import Graph
from nbtfdbg.graph.operation import Operation, Tensor
from nbtfdbg.kernels.statistics import TensorStats, statistics_row
from nbtfdbg.ops.control.optionals import Optional
from nbtfdbg.replay import replayer as replay
from nbtfdbg.runs.run import IterationChoice, Table
from nbtfdbg.runs.spans import ReplayedRun
from nbtfdbg.runtime.observer import DEAD, Request, TableLayout


class TensorFlowRun(ReplayedRun):
    """It has statistics of its inputs and outputs, once `settle` is called. All else is
    recomputed."""

    __slots__ = ("_is_measured", "_is_settled", "_position", "_settle", "_step", "_variables")
    _is_recomputed = True

    def __init__(
        self,
        call: Call,
        error: BaseException | None,
        position: Mapping[str, int] | None,
        settle: Callable[[], None],
    ) -> None:
        super().__init__(call.step.series, [], error)
        self._is_thinned, self._is_settled, self._is_measured = True, False, False
        self._position = position
        self._step, self._variables, self._settle = call.step, call.variables, settle

    @property
    def graph(self) -> Graph:
        return self._step.translation.annotated

    def stats(self, name: Any, iteration: IterationChoice = None) -> TensorStats:
        if not self._is_settled:
            self._settle()
        if self._resolve(name) in self._series.fetches:
            self._measure_results()
        return super().stats(name, iteration)

    def _measure_results(self) -> None:
        """A call that takes several steps returns the results of its last only."""
        fetches = self._series.fetches
        if self.error or not self._place or any(any(self._rows_of(each)) for each in fetches):
            return
        span, number = self._place
        results = span.replayer.after(span.keyframe, span.calls, number + 1)[1]
        if results:
            arrays = dict(zip(fetches, map(as_numbers, results)))
            rows = np.array(list(map(statistics_row, arrays.values())))
            self._tables = [*self._tables, Table(layout_of(arrays), (), rows)]

    @property
    def _is_checked(self) -> bool:
        return super()._is_checked and self._is_measured

    def _identity(self, variable: Operation) -> Any:
        return self._variables.get(variable, variable)

    def _variables_used(self) -> Collection[Any]:
        return self._variables.values()

    def _was_assigned(self, variable: Operation) -> bool:
        return getattr(self._identity(variable), "first_assigned", np.inf) <= self.index

    def _portable(self) -> tuple[replay.Keyframe, replay.Call]:
        """An op that we lack or cannot repeat has its results kept. Opaque ones become None."""
        start: Any = super()._portable()[0]
        values = ((op, start.variables.get(key)) for op, key in self._variables.items())
        variables = {op: value for op, value in values if isinstance(value, np.ndarray)}
        outside = set(self._step.outside)
        outcomes = [
            (event.op, [x if isinstance(x, np.ndarray | Optional) else None for x in results])
            for event in self._trace().events
            if event.op in outside or event.op.definition is None or _needs_tensorflow(event.op)
            for results in [[value.array for value in event.outputs]]
            if len(results) == len(event.op.outputs) and not any(x is DEAD for x in results)
        ]
        request = Request(self._series.fetches, self._series.targets, self._feeds())
        return replay.Keyframe(variables, {}, {}, 0), replay.Call(request, outcomes)


def _needs_tensorflow(op: Operation) -> bool:
    """Our own kernel for it would give another result."""
    return op.type in TABLE_READS or UNDER_XLA in op.attrs


def layout_of(arrays: Mapping[Tensor, np.ndarray]) -> TableLayout:
    numbers = {tensor: number for number, tensor in enumerate(arrays)}
    return TableLayout(rows=numbers, shapes={tensor: x.shape for tensor, x in arrays.items()})


def as_numbers(result: Any) -> Any:
    return as_array(result) if isinstance(result, tf.Tensor) else np.asarray(result)
