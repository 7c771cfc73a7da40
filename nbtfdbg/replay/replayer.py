"""The one way from a span's keyframe to the values of its runs, whichever engine made them."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nbtfdbg.graph.collector import pausing_collection
from nbtfdbg.graph.errors import OpError, ResourceExhaustedError
from nbtfdbg.graph.graph import Graph
from nbtfdbg.graph.interrupts import keeping_settings
from nbtfdbg.graph.operation import Tensor
from nbtfdbg.kernels.statistics import MAX, MEAN, MIN, NAN, NEG_INF, statistics_row
from nbtfdbg.replay.fork import Fork, Measured
from nbtfdbg.replay.sandbox import Feeds, Sandbox
from nbtfdbg.runs.calls import Call, Keyframe
from nbtfdbg.runs.errors import NotKeptError
from nbtfdbg.runs.trace import Trace, Tracer
from nbtfdbg.runtime.observer import Table
from nbtfdbg.runtime.profile import Profile, Profiler

_TOLERANCE = 0.02  # of a result's range; float16 under XLA needs this much
INEXACT = "replays of these steps are not exact to the bit, as is usual on a GPU"


class Replayer:
    """Each method takes a span, as its keyframe and calls, and the number of one of those. Each may
    raise `NotKeptError`. It remembers where its fork stands, so stepping forward is quick."""

    def __init__(self, new_fork: Callable[[], Fork]) -> None:
        self._new_fork = new_fork
        self._fork = new_fork()
        self._lock = threading.RLock()
        self._calls: Sequence[Call] | None = None  # None while the fork moves: Ctrl-C may come
        self._done = 0

    def keyframe_before(self, keyframe: Keyframe, calls: Sequence[Call], number: int) -> Keyframe:
        with self._lock:
            self._roll_forward(keyframe, calls, number)
            start = self._fork.keyframe(calls[number])
            if not self._fork.is_exact:  # it holds a copy of the variables on the program's device
                self.forget(calls)
            return start

    def after(
        self, keyframe: Keyframe, calls: Sequence[Call], number: int
    ) -> tuple[Keyframe, Sequence[Any] | None]:
        """The state that a call left, and its results."""
        with self._lock:
            self._roll_forward(keyframe, calls, number)
            self._calls = None
            results = self._advance(calls[number], with_results=True)
            self._calls, self._done = calls, number + 1
            return self._fork.keyframe(), results

    def fork(self, keyframe: Keyframe, calls: Sequence[Call], number: int) -> Fork:
        """One for the caller to keep, in the state that a call began with."""
        fork = self._new_fork()
        fork.restore(self.keyframe_before(keyframe, calls, number))
        return fork

    def sandbox(self, graph: Graph, keyframe: Keyframe, feeds: Feeds) -> Sandbox:
        return self._fork.sandbox(graph, keyframe, feeds)

    @keeping_settings
    @pausing_collection()
    def trace(
        self, keyframe: Keyframe, calls: Sequence[Call], number: int, recorded: Sequence[Table]
    ) -> Trace:
        """Its `doubt` says if it does not agree with the `recorded` statistics."""
        call, fork, tracer, checker = calls[number], self._fork, Tracer(), _Checker(recorded)
        with self._lock:
            self._roll_forward(keyframe, calls, number)
            self._calls = None
            error = fork.recompute(call, [tracer, checker] if fork.is_exact else [tracer])
            trace = tracer.trace
            trace.stopped_by = error
            if fork.is_exact and trace.stopped_by is None:
                self._calls, self._done = calls, number + 1
        if checker.differing:
            trace.doubt = f"its replay gave another value for {checker.differing}"
        is_comparable = not (fork.is_exact or trace.stopped_by)
        differences = _differences(trace, call.request.fetches, recorded) if is_comparable else []
        if differences and not trace.drift and self._varies(keyframe, calls, number):
            trace.drift = INEXACT
        # Rounding that builds up changes the numbers, but should not change which are finite.
        if name := next((n for n, in_kind in differences if in_kind or not trace.drift), None):
            trace.doubt = f"recomputed op by op, {name} is not what TensorFlow gave"
        return trace

    def _varies(self, keyframe: Keyframe, calls: Sequence[Call], number: int) -> bool:
        """Whether two replays leave different variables, as a GPU's do."""
        try:
            one, other = (self.after(keyframe, calls, number)[0].variables for _ in range(2))
        except NotKeptError:
            return False
        finally:
            self.forget(calls)
        numbers = (k for k, x in one.items() if isinstance(x, np.ndarray) and not x.dtype.hasobject)
        return any(one[key].tobytes() != other[key].tobytes() for key in numbers)

    def profile(self, keyframe: Keyframe, calls: Sequence[Call], number: int) -> Profile:
        """Times a replay. The user's functions are not called, so their ops take no time."""
        cold, warm = Profiler(), Profiler()  # the first finds its memory cold
        with self._lock:
            start = self.keyframe_before(keyframe, calls, number)
            self._calls = None
            for profiler in cold, warm:
                self._fork.restore(start)
                self._fork.recompute(calls[number], [profiler])
        warm.profile.compile_seconds += cold.profile.compile_seconds
        return warm.profile

    def forget(self, calls: Sequence[Call]) -> None:
        """Frees what it holds for these calls."""
        with self._lock:
            if self._calls is calls:
                self._calls = None
                self._fork.release()

    def _roll_forward(self, keyframe: Keyframe, calls: Sequence[Call], number: int) -> None:
        start = self._done if self._calls is calls and self._done <= number else None
        self._calls = None
        if start is None:
            self._fork.restore(keyframe)
        for call in calls[start:number]:
            self._advance(call)
        self._calls, self._done = calls, number

    def _advance(self, call: Call, with_results: bool = False) -> Sequence[Any] | None:
        try:
            return self._fork.advance(call, with_results)
        except OpError as error:
            self._fork.release()
            raise not_taken_again(error) from None


def not_taken_again(error: OpError) -> NotKeptError:
    return NotKeptError(f"A run cannot be taken again, since {reason(error)}.")


def reason(error: OpError) -> str:
    """Why a replay stopped, to follow "since"."""
    if isinstance(error, ResourceExhaustedError):
        return "there is not enough memory for a replay"
    return error.message.strip().partition("\n")[0].rstrip(".")


class _Checker(Measured):
    """Compares a replay's statistics with the recorded ones, bit for bit."""

    def __init__(self, recorded: Sequence[Table]) -> None:
        self.differing: str | None = None
        self._rows = {
            (tensor, iteration): rows[row]
            for layout, iteration, rows in recorded
            for tensor, row in layout.rows.items()
        }

    def statistics(self, tables: Sequence[Table]) -> None:
        for layout, iteration, rows in tables:
            for tensor, row in layout.rows.items():
                recorded = self._rows.get((tensor, iteration))
                if recorded is not None and recorded.tobytes() != rows[row].tobytes():
                    self.differing = self.differing or tensor.name


def _differences(
    trace: Trace, fetches: Sequence[Tensor], recorded: Sequence[Table]
) -> list[tuple[str, bool]]:
    """The fetches that other kernels than the program's got wrong by more than rounding. For each,
    whether only one of the two is finite."""
    rows = {t: rows[row] for layout, _, rows in recorded for t, row in layout.rows.items()}
    found, counts = [], slice(NAN, NEG_INF + 1)
    for tensor in fetches:
        value = trace.values.get(tensor, {}).get(())
        if tensor in rows and value is not None and value.is_floating:
            ours, theirs = statistics_row(value.array), rows[tensor]
            allowed = _TOLERANCE * max(-theirs[MIN], theirs[MAX]) + 1e-6
            in_kind = bool(ours[counts].any() != theirs[counts].any())
            if in_kind or abs(ours[MEAN] - theirs[MEAN]) > allowed:
                found.append((tensor.name, in_kind))
    return found
