"""Runs that can be replayed, in spans: a keyframe, and the calls that follow on from it."""

from __future__ import annotations

from collections.abc import Container, Iterator, Mapping
from typing import Any

from nbtfdbg.graph.operation import Tensor
from nbtfdbg.replay.replayer import Call, Keyframe
from nbtfdbg.runs.errors import NotKeptError
from nbtfdbg.runs.memory import Memory
from nbtfdbg.runs.run import Run, Series, Table
from nbtfdbg.runs.trace import Trace
from nbtfdbg.runtime.profile import Profile

# A span ends when replaying it would take this long, unless keyframes would then cost more than
# the given share of the running time. It also ends when its calls fill a share of the budget.
_SPAN_SECONDS = 0.1
_KEYFRAME_SHARE = 0.03
BUDGET_SHARE = 0.125
_CALL_BYTES = 500  # of Python objects around each call


def longest_span(keyframe_seconds: float, share: float = _KEYFRAME_SHARE) -> float:
    return max(_SPAN_SECONDS, keyframe_seconds / share)


class ReplayedRun(Run):
    """Its values are recomputed when someone asks."""

    __slots__ = ("_place",)

    def __init__(self, series: Series, tables: list[Table], error: BaseException | None) -> None:
        super().__init__(series, tables, error)
        self._place: tuple[Span, int] | None = None

    @property
    def _has_values(self) -> bool:
        return self._place is not None

    def _feeds(self) -> Mapping[Tensor, Any]:
        span, number = self._kept_place()
        return span.calls[number].request.feeds

    def _kept_place(self) -> tuple[Span, int]:
        if self._place is None and self._was_interrupted:
            raise NotKeptError(
                f"Run {self.index} (step {self.step}) was interrupted, and has only statistics."
            )
        if self._place is None:
            which = "fetches" if self._is_thinned else "tensors"
            kept = (
                f"its {which} still have statistics" if self._tables else "so were its statistics"
            )
            raise NotKeptError(
                f"The values of run {self.index} (step {self.step}) were dropped to stay within "
                f"the memory budget; {kept}. Record with a larger memory_budget to keep more."
            )
        return self._place

    def _portable(self) -> tuple[Keyframe, Call]:
        """What our own kernels need to repeat this run alone, whichever engine made it."""
        span, number = self._kept_place()
        return span.replayer.keyframe_before(span.keyframe, span.calls, number), span.calls[number]

    def _profile(self) -> Profile:
        span, number = self._kept_place()
        if span.calls[number].request.refusal is not None:
            return Profile()
        return span.replayer.profile(span.keyframe, span.calls, number)

    def _trace(self) -> Trace:
        span, number = self._kept_place()
        if span.calls[number].request.refusal is not None:
            return Trace()
        trace = span.replayer.trace(span.keyframe, span.calls, number, self._tables)
        self._series.trace_bytes = trace.spill.nbytes
        return trace


class Span:
    """Consecutive runs, with no change to the state between them.

    The replayer, keyframe and calls are those of one engine: `replay.replayer` or `engines.tensorflow.replay`.
    """

    def __init__(self, replayer: Any, keyframe: Any, memory: Memory) -> None:
        self.replayer = replayer
        self.keyframe = keyframe
        self.calls: list[Any] = []
        self.runs: list[ReplayedRun] = []
        self.seconds = 0.0
        self.call_bytes = 0
        self.is_dropped = False
        self._memory = memory

    def add(self, run: ReplayedRun, call: Any) -> None:
        """Appends the run, or finishes doing so. The keyframe counts from the first on."""
        memory = self._memory
        if not self.calls:
            memory.hold(self.keyframe.holdings())
        if not self.calls or self.calls[-1] is not call:
            self.calls.append(call)
        if len(self.runs) < len(self.calls):
            self.runs.append(run)
        run._place = self, len(self.calls) - 1
        self.call_bytes += memory.hold(call.arrays(), _CALL_BYTES)

    def is_over(self, longest: float) -> bool:
        is_full = self.call_bytes > BUDGET_SHARE * self._memory.budget
        return self.is_dropped or self.seconds > longest or is_full

    def pinned(self, wanted: Container[Run]) -> Iterator[ReplayedRun]:
        return (run for run in self.runs if run in wanted and run._place and run._place[0] is self)

    def start_of(self, run: ReplayedRun) -> tuple[Span, Any]:
        """An empty span that begins where one of its runs did, and that run's call."""
        number = run._kept_place()[1]
        keyframe = self.replayer.keyframe_before(self.keyframe, self.calls, number)
        return Span(self.replayer, keyframe, self._memory), self.calls[number]

    def drop(self) -> None:
        """Its runs lose their values, unless they have moved to another span."""
        self.is_dropped = True
        for run in self.runs:
            if run._place and run._place[0] is self:
                self._memory.dropped_runs, run._place = self._memory.dropped_runs + 1, None
        self._memory.release(self._arrays(), _CALL_BYTES * len(self.calls))
        self.replayer.forget(self.calls)

    def count_again(self) -> None:
        self._memory.hold(self._arrays(), _CALL_BYTES * len(self.calls))

    def _arrays(self) -> Iterator[Any]:
        yield from self.keyframe.holdings()
        for call in self.calls:
            yield from call.arrays()
