"""The one executor. Sessions run on it, and so do replays, on state of their own."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from nbtfdbg.graph.errors import ResourceExhaustedError
from nbtfdbg.graph.graph import Graph
from nbtfdbg.graph.operation import Operation
from nbtfdbg.graph.registry import OpDef
from nbtfdbg.graph.state import RunContext, State
from nbtfdbg.kernels.denormals import keeping_denormals
from nbtfdbg.runtime.execution import Execution
from nbtfdbg.runtime.nodes import KernelProvider
from nbtfdbg.runtime.observer import Ending, Observer, Request
from nbtfdbg.runtime.plan import Plan
from nbtfdbg.runtime.settings import like_a_kernel
from nbtfdbg.runtime.tables import VariableStatistics

_MOST_PLANS = 64
_run_like_a_kernel = like_a_kernel(Plan.run)


def embedded_kernels(op: Operation) -> OpDef | None:
    return op.definition


class Executor:
    """Runs parts of one graph on one state.

    Runs take turns, as each uses every core and replay needs an order. A run gives up its turn
    while it waits for the user's code, which may itself be waiting for another run.
    """

    def __init__(
        self, graph: Graph, state: State | None = None, provider: KernelProvider = embedded_kernels
    ) -> None:
        self.graph = graph
        self.state = state or State()
        self.provider = provider
        self.turn = threading.RLock()
        self.ending = Ending()  # of the run that has just started
        self._plans: dict[tuple[Any, ...], Plan] = {}
        self._edits = graph.edits
        self._context = RunContext(self.state)  # for the runs that call nothing outside
        self._variable_statistics = VariableStatistics(self.state)

    def run(
        self,
        request: Request,
        observers: Sequence[Observer] = (),
        context: RunContext | None = None,
    ) -> list[Any]:
        """The value of each fetch. A replay passes a `context` that stands in for the world."""
        with self.turn:
            self.ending = ending = Ending()
            try:
                for observer in observers:
                    observer.run_started(self, request)
            except BaseException as error:
                ending.error, ending.is_over = error, True
                raise
            try:
                if request.refusal is not None:
                    raise request.refusal
                results = self._run(request, observers, context)
                ending.is_over = True
            except BaseException as error:
                ending.error, ending.is_over = error, True
                self.ending = Ending()  # the error's traceback holds the caller's frames
                for observer in observers:
                    observer.run_ended(None, error)
                raise
            for observer in observers:
                observer.run_ended(results, None)
            if ending.objection is not None:
                self.ending = Ending()
                raise ending.objection
            return results

    def _run(
        self, request: Request, observers: Sequence[Observer], context: RunContext | None
    ) -> list[Any]:
        if self._edits != self.graph.edits:
            self._edits = self.graph.edits
            self._plans.clear()
        wanted = [each.measured_tensors for each in observers if each.wants_statistics]
        measured, only = bool(wanted), wanted[0] if len(wanted) == 1 else None
        key = (request.fetches, request.targets, tuple(request.feeds), measured, only)
        plan = self._plans.pop(key, None) or Plan(request, self.provider)
        try:
            if measured and only is None:
                self._variable_statistics.catch_up()
            self.state.version += plan.changes_state
            values = [None] * plan.slot_count
            if context is None:
                context = self._context if plan.is_compiled else _LiveContext(self, observers)
            execution = Execution(values, context, observers, self._variable_statistics, only)
            # Changing the settings takes as long as a small model's step.
            if plan.is_compiled and only is None and not execution.value_observers:
                results = plan.run(request.feeds, execution)
            else:
                results = _run_like_a_kernel(plan, request.feeds, execution)
            if measured and only is None:
                self._variable_statistics.mark_current()
            return results
        except MemoryError as error:  # outside any op, as in copying a fetch
            message = f"The run does not fit in memory: {str(error).rstrip('.')}."
            raise ResourceExhaustedError(None, None, message) from error
        finally:
            self._plans[key] = plan  # the most recently used come last
            if len(self._plans) > _MOST_PLANS:
                del self._plans[next(iter(self._plans))]

    @contextlib.contextmanager
    def giving_way(self) -> Iterator[None]:
        self.turn.release()
        try:
            yield
        finally:
            self.turn.acquire()
            self._variable_statistics.catch_up()


class _LiveContext(RunContext):
    def __init__(self, executor: Executor, observers: Sequence[Observer]) -> None:
        super().__init__(executor.state)
        self._executor = executor
        self._observers = observers
        self._callers_errors = np.geterr()

    def call_outside(self, op: Operation, function: Callable[[], list[Any]]) -> list[Any]:
        try:
            warnings = np.errstate(**self._callers_errors)
            with self._executor.giving_way(), keeping_denormals(), warnings:
                outputs = function()
        except BaseException as error:
            for observer in self._observers:
                observer.called_outside(op, error)
            raise
        for observer in self._observers:
            observer.called_outside(op, outputs)
        return outputs
