"""Runs that can be replayed, in spans: a keyframe, and the calls that follow on from it."""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from typing import Any, Protocol, TypeVar

from nbtfdbg.graph.operation import Tensor
from nbtfdbg.runs.errors import NotKeptError
from nbtfdbg.runs.memory import Memory
from nbtfdbg.runs.run import Series, StoredRun, Table
from nbtfdbg.runs.trace import Trace
from nbtfdbg.runtime.observer import Request
from nbtfdbg.runtime.profile import Profile

# A span ends when replaying it would take this long, unless keyframes would then cost more than
# the given share of the running time. It also ends when its calls fill a share of the budget.
_SPAN_SECONDS = 0.1
_KEYFRAME_SHARE = 0.03
BUDGET_SHARE = 0.125
_CALL_BYTES = 500  # of Python objects around each call


def longest_span(keyframe_seconds: float, share: float = _KEYFRAME_SHARE) -> float:
    return max(_SPAN_SECONDS, keyframe_seconds / share)


class StartingState(Protocol):
    """A keyframe: the state that a span begins with."""

    def holdings(self) -> Iterable[object]:
        """What takes up its memory."""


class RecordedCall(Protocol):
    """All that a run took from outside."""

    request: Request

    def arrays(self) -> Iterable[object]:
        """What takes up its memory."""


State = TypeVar("State", bound=StartingState)
Call = TypeVar("Call", bound=RecordedCall, contravariant=True)


class Replayer(Protocol[State, Call]):
    """One engine's way from a span to the values of its run `number`. Each method may raise
    `NotKeptError`."""

    def keyframe_before(self, keyframe: State, calls: Sequence[Call], number: int) -> State: ...

    def trace(
        self, keyframe: State, calls: Sequence[Call], number: int, recorded: Sequence[Table]
    ) -> Trace:
        """Its `doubt` says if it does not agree with the `recorded` statistics."""

    def profile(self, keyframe: State, calls: Sequence[Call], number: int) -> Profile: ...

    def forget(self, calls: Sequence[Call]) -> None:
        """Frees what it holds for these calls."""


class ReplayedRun(StoredRun):
    """Its values are recomputed when someone asks."""

    __slots__ = ("place",)

    def __init__(self, series: Series, tables: list[Table], error: BaseException | None) -> None:
        super().__init__(series, tables, error)
        self.place: tuple[Span, int] | None = None

    @property
    def has_values(self) -> bool:
        return self.place is not None

    def fed_values(self) -> Mapping[Tensor, Any]:
        span, number = self.kept_place()
        return span.calls[number].request.feeds

    def kept_place(self) -> tuple[Span, int]:
        if self.place is None and self.was_interrupted:
            raise NotKeptError(
                f"Run {self.index} (step {self.step}) was interrupted, and has only statistics."
            )
        if self.place is None:
            which = "fetches" if self.has_partial_statistics else "tensors"
            kept = f"its {which} still have statistics" if self.tables else "so were its statistics"
            raise NotKeptError(
                f"The values of run {self.index} (step {self.step}) were dropped to stay within "
                f"the memory budget; {kept}. Record with a larger memory_budget to keep more."
            )
        return self.place

    def portable(self) -> tuple[Any, Any]:
        """What our own kernels need to repeat this run alone, whichever engine made it."""
        span, number = self.kept_place()
        return span.replayer.keyframe_before(span.keyframe, span.calls, number), span.calls[number]

    def profile(self) -> Profile:
        span, number = self.kept_place()
        if span.calls[number].request.refusal is not None:
            return Profile()
        return span.replayer.profile(span.keyframe, span.calls, number)

    def trace(self) -> Trace:
        span, number = self.kept_place()
        if span.calls[number].request.refusal is not None:
            return Trace()
        trace = span.trace(number, self.tables)
        self.series.trace_bytes = trace.spill.nbytes
        return trace


class Span:
    """Consecutive runs of one engine, with no change to the state between them."""

    def __init__(
        self, replayer: Replayer[Any, Any], keyframe: StartingState, memory: Memory
    ) -> None:
        self.replayer = replayer
        self.keyframe: Any = keyframe
        self.calls: list[Any] = []
        self.runs: list[ReplayedRun] = []
        self.seconds = 0.0
        self.call_bytes = 0
        self.is_dropped = False
        self._memory = memory

    def add(self, run: ReplayedRun, call: RecordedCall) -> None:
        """Appends the run, or finishes doing so. The keyframe counts from the first on."""
        memory = self._memory
        if not self.calls:
            memory.hold(self.keyframe.holdings())
        if not self.calls or self.calls[-1] is not call:
            self.calls.append(call)
        if len(self.runs) < len(self.calls):
            self.runs.append(run)
        run.place = self, len(self.calls) - 1
        self.call_bytes += memory.hold(call.arrays(), _CALL_BYTES)

    def trace(self, number: int, recorded: Sequence[Table]) -> Trace:
        """A store keeps the latest trace, and no other."""
        memory, call = self._memory, self.calls[number]
        if memory.traced is not None and memory.traced[0] is call:
            return memory.traced[1]
        memory.traced = None  # frees it before the next is made
        trace = self.replayer.trace(self.keyframe, self.calls, number, recorded)
        memory.traced = call, trace
        return trace

    def is_over(self, longest: float) -> bool:
        is_full = self.call_bytes > BUDGET_SHARE * self._memory.budget
        return self.is_dropped or self.seconds > longest or is_full

    def pinned(self, wanted: Container[StoredRun]) -> Iterator[ReplayedRun]:
        return (run for run in self.runs if run in wanted and run.place and run.place[0] is self)

    def start_of(self, run: ReplayedRun) -> tuple[Span, RecordedCall]:
        """An empty span that begins where one of its runs did, and that run's call."""
        number = run.kept_place()[1]
        keyframe = self.replayer.keyframe_before(self.keyframe, self.calls, number)
        return Span(self.replayer, keyframe, self._memory), self.calls[number]

    def drop(self) -> None:
        """Its runs lose their values, unless they have moved to another span."""
        self.is_dropped = True
        for run in self.runs:
            if run.place and run.place[0] is self:
                self._memory.dropped_runs, run.place = self._memory.dropped_runs + 1, None
        self._memory.release(self._arrays(), _CALL_BYTES * len(self.calls))
        self.replayer.forget(self.calls)

    def count_again(self) -> None:
        self._memory.hold(self._arrays(), _CALL_BYTES * len(self.calls))

    def _arrays(self) -> Iterator[object]:
        yield from self.keyframe.holdings()
        for call in self.calls:
            yield from call.arrays()
