"""Recomputes a run from a keyframe and the feeds since, on state that no session has."""

from __future__ import annotations

import collections
import contextlib
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nbtfdbg.graph.errors import AbortedError, OpError
from nbtfdbg.graph.graph import Graph
from nbtfdbg.graph.operation import Operation, Tensor
from nbtfdbg.graph.state import LookupTable, RunContext, State
from nbtfdbg.kernels.statistics import MAX, MEAN, MIN, NAN, NEG_INF, statistics_row
from nbtfdbg.runs.memory import lasting_copy
from nbtfdbg.runs.run import Table
from nbtfdbg.runs.trace import Trace, Tracer
from nbtfdbg.runtime.executor import Executor
from nbtfdbg.runtime.nodes import KernelProvider
from nbtfdbg.runtime.observer import Iteration, Observer, Request, TableLayout
from nbtfdbg.runtime.profile import Profile, Profiler

Outcome = tuple[Operation, list[Any] | BaseException]
_TOLERANCE = 0.02  # of a result's range; float16 under XLA needs this much


@dataclass(frozen=True, eq=False)
class Keyframe:
    """A copy of a `State`."""

    variables: dict[Operation, np.ndarray]
    tables: dict[str, LookupTable]
    random_counters: dict[str, int]
    entropy: int

    @classmethod
    def of(cls, state: State, earlier: Keyframe | None = None) -> Keyframe:
        """Shares with `earlier` the variables that have not changed."""
        before = earlier.variables if earlier else {}
        variables = {
            buffer.op: lasting_copy(buffer.array, before.get(buffer.op))
            for buffer in state.variables.values()
            if buffer.array is not None
        }
        return cls(variables, state.share_tables(), dict(state.random_counters), state.entropy)

    def holdings(self) -> list[Any]:
        """What takes up its memory."""
        return [*self.variables.values(), *self.tables.values()]

    def restore(self, state: State) -> None:
        for buffer in state.variables.values():
            if buffer.op not in self.variables:
                buffer.clear()
        for op, array in self.variables.items():
            state.variable(op).assign(array)
        state.tables = dict(self.tables)
        state.random_counters, state.entropy = dict(self.random_counters), self.entropy


@dataclass(eq=False, slots=True)
class Call:
    """What a run took from outside: its feeds, and what each call of the user's code gave."""

    request: Request
    outcomes: Sequence[Outcome] = ()
    changed_state: bool = True

    def arrays(self) -> Iterator[Any]:
        yield from self.request.feeds.values()
        for _, outcome in self.outcomes:
            yield from outcome if isinstance(outcome, list) else ()


class TracingContext(RunContext):
    """Tells a tracer what goes into containers and comes out."""

    def __init__(self, state: State, tracer: Tracer | None) -> None:
        super().__init__(state)
        self._tracer = tracer

    def keep(self, value: np.ndarray, input: int, offset: int = 0) -> np.ndarray:
        kept = super().keep(value, input, offset)
        if self._tracer:
            self._tracer.keep(kept, input, offset)
        return kept

    def recall(self, kept: np.ndarray, offset: int = 0) -> np.ndarray:
        if self._tracer:
            self._tracer.recall(kept, offset)
        return kept


class _ReplayContext(TracingContext):
    def __init__(self, state: State, call: Call, tracer: Tracer | None = None) -> None:
        super().__init__(state, tracer)
        # By op, since a saved recording may be replayed in another order of ops.
        self._outcomes: dict[Operation, list[Any]] = collections.defaultdict(list)
        for op, outcome in reversed(call.outcomes):
            self._outcomes[op].append(outcome)

    def call_outside(self, op: Operation, function: Callable[[], list[Any]]) -> list[Any]:
        outcome = self._outcomes[op].pop() if self._outcomes[op] else None
        if not isinstance(outcome, list):
            raise AbortedError(None, op, "The recorded run got no result here.")
        return outcome


class _Checker(Observer):
    """Compares a replay's statistics with the recorded ones, bit for bit."""

    wants_statistics = True

    def __init__(self, recorded: Sequence[Table]) -> None:
        self.differing: str | None = None
        self._rows = {
            (tensor, iteration): rows[row]
            for layout, iteration, rows in recorded
            for tensor, row in layout.rows.items()
        }

    def statistics(self, layout: TableLayout, iteration: Iteration, table: np.ndarray) -> None:
        for tensor, row in layout.rows.items():
            recorded = self._rows.get((tensor, iteration))
            if recorded is not None and recorded.tobytes() != table[row].tobytes():
                self.differing = self.differing or tensor.name


def first_difference(
    trace: Trace, fetches: Sequence[Tensor], recorded: Sequence[Table]
) -> str | None:
    """The fetch that other kernels than the program's got wrong by more than rounding."""
    rows = {t: rows[row] for layout, _, rows in recorded for t, row in layout.rows.items()}
    for tensor in fetches:
        value = trace.values.get(tensor, {}).get(())
        if tensor in rows and value is not None and value.is_floating:
            ours, theirs = statistics_row(value.array), rows[tensor]
            counts = slice(NAN, NEG_INF + 1)
            allowed = _TOLERANCE * max(-theirs[MIN], theirs[MAX]) + 1e-6
            if (
                ours[counts].any() != theirs[counts].any()
                or abs(ours[MEAN] - theirs[MEAN]) > allowed
            ):
                return tensor.name
    return None


class Replayer:
    """Replays runs of one graph. It remembers where it stands, so stepping forward is quick."""

    def __init__(self, graph: Graph, provider: KernelProvider) -> None:
        self._executor = Executor(graph, State(), provider)
        self._lock = threading.RLock()
        self._calls: Sequence[Call] | None = None
        self._done = 0

    def forget(self, calls: Sequence[Call]) -> None:
        """These will not be replayed again."""
        with self._lock:
            if self._calls is calls:
                self._calls = None

    def keyframe_before(self, keyframe: Keyframe, calls: Sequence[Call], number: int) -> Keyframe:
        """The state in which `calls[number]` began, given the one in which `calls[0]` did."""
        with self._lock:
            self._roll_forward(keyframe, calls, number)
            return Keyframe.of(self._executor.state, keyframe)

    def trace(
        self, keyframe: Keyframe, calls: Sequence[Call], number: int, recorded: Sequence[Table]
    ) -> Trace:
        call = calls[number]
        with self._lock:
            self._roll_forward(keyframe, calls, number)
            tracer, checker = Tracer(), _Checker(recorded)
            self._calls = None
            try:
                self._replay(call, [tracer, checker], tracer)
                self._calls, self._done = calls, number + 1
            except OpError as error:  # the trace of a failed run ends where it did
                tracer.trace.stopped_by = error.with_traceback(None)
            if checker.differing:
                tracer.trace.doubt = f"its replay gave another value for {checker.differing}"
            return tracer.trace

    def profile(self, keyframe: Keyframe, calls: Sequence[Call], number: int) -> Profile:
        """Times a replay. The user's functions are not called, so their ops take no time."""
        call, profiles = calls[number], []
        with self._lock:
            start = self.keyframe_before(keyframe, calls, number)
            self._calls = None
            for profiler in Profiler(), Profiler():  # the first finds its memory cold
                start.restore(self._executor.state)
                with contextlib.suppress(OpError):
                    self._replay(call, [profiler])
                profiles.append(profiler.profile)
        cold, warm = profiles
        warm.compile_seconds += cold.compile_seconds
        return warm

    def _replay(self, call: Call, observers: list[Observer], tracer: Tracer | None = None) -> None:
        context = _ReplayContext(self._executor.state, call, tracer)
        self._executor.run(call.request, observers, context)

    def _roll_forward(self, keyframe: Keyframe, calls: Sequence[Call], number: int) -> None:
        start = self._done if self._calls is calls and self._done <= number else None
        self._calls = None  # in case of an interrupt
        if start is None:
            keyframe.restore(self._executor.state)
        for call in calls[start:number]:
            if call.changed_state:
                # Measured like a traced run, so that the two share a plan and its buffers.
                self._replay(call, [_Checker(())])
        self._calls, self._done = calls, number
