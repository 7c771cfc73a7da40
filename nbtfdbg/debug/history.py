"""The runs of one session, as spans: a keyframe, and the calls that follow on from it."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from nbtfdbg.debug.memory import Memory, lasting_copy
from nbtfdbg.debug.replay import Call, Keyframe, Replayer
from nbtfdbg.debug.run import NotKeptError, Run, Series, Table
from nbtfdbg.debug.trace import Trace
from nbtfdbg.graph.operation import Operation, Tensor
from nbtfdbg.graph.state import State
from nbtfdbg.runtime.observer import Request
from nbtfdbg.runtime.profile import Profile

# A span ends when replaying it would take this long, unless keyframes would then cost more than
# the given share of the running time. It also ends when its feeds fill a share of the budget.
_SPAN_SECONDS = 0.1
_KEYFRAME_SHARE = 0.03
_OWN_KEYFRAME_SHARE = 0.1  # our own runtime has time to spare, which buys quicker browsing
_BUDGET_SHARE = 0.125


def longest_span(keyframe_seconds: float, share: float = _KEYFRAME_SHARE) -> float:
    return max(_SPAN_SECONDS, keyframe_seconds / share)


class ReplayedRun(Run):
    """A run of the embedded runtime. Its values are recomputed when someone asks."""

    __slots__ = ("_is_pinned", "_place")

    def __init__(self, series: Series, tables: list[Table], error: BaseException | None) -> None:
        super().__init__(series, tables, error)
        self._place: tuple[Span, int] | None = None
        self._is_pinned = False

    @property
    def _has_values(self) -> bool:
        return self._place is not None

    def _feeds(self) -> Mapping[Tensor, Any]:
        span, number = self._kept_place()
        return span.calls[number].request.feeds

    def _pin(self) -> None:
        self._is_pinned = True

    def _kept_place(self) -> tuple[Span, int]:
        if self._place is None and self._was_interrupted:
            raise NotKeptError(
                f"Run {self.index} (step {self.step}) was interrupted, and has only statistics."
            )
        if self._place is None:
            raise NotKeptError(
                f"The values of run {self.index} (step {self.step}) were dropped to stay within "
                f"the memory budget; {'its fetches' if self._is_thinned else 'its tensors'} still "
                "have statistics. Record with a larger memory_budget to keep more."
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

    The replayer, keyframe and calls are those of one engine: `debug.replay` or `bridge.replay`.
    """

    def __init__(self, replayer: Any, keyframe: Any, memory: Memory) -> None:
        self.replayer = replayer
        self.keyframe = keyframe
        self.calls: list[Any] = []
        self.seconds = 0.0
        self.feed_bytes = 0
        self.is_dropped = False
        self._runs: list[ReplayedRun] = []
        self._memory = memory
        memory.hold(keyframe.holdings())

    def add(self, run: ReplayedRun, call: Any) -> None:
        before = self._memory.value_bytes
        self._memory.hold(call.arrays())
        self.feed_bytes += self._memory.value_bytes - before
        self.calls.append(call)
        self._runs.append(run)
        run._place = self, len(self.calls) - 1

    def is_over(self, longest: float) -> bool:
        is_full = self.feed_bytes > _BUDGET_SHARE * self._memory.budget
        return self.is_dropped or self.seconds > longest or is_full

    def drop(self) -> None:
        for number, run in enumerate(self._runs):
            if run._is_pinned:
                keyframe = self.replayer.keyframe_before(self.keyframe, self.calls, number)
                Span(self.replayer, keyframe, self._memory).add(run, self.calls[number])
            else:
                run._place = None
                self._memory.dropped_runs += 1
        self._memory.release(self._arrays())
        self.is_dropped = True

    def _arrays(self) -> Iterator[Any]:
        yield from self.keyframe.holdings()
        for call in self.calls:
            yield from call.arrays()


class History:
    """Decides where a session's spans begin."""

    def __init__(self, replayer: Replayer, memory: Memory) -> None:
        self._replayer = replayer
        self._memory = memory
        self._span: Span | None = None
        self._longest = _SPAN_SECONDS
        self._version: int | None = None  # of the state, if the span's calls alone led to it
        self._running = 0
        self._overlapped = False
        self._feeds: dict[Tensor, np.ndarray] = {}
        # Runs share these, since every full garbage collection walks all that each run holds.
        self._wanted: dict[Any, tuple[tuple[Tensor, ...], tuple[Operation, ...]]] = {}

    def begin(self, state: State, request: Request) -> tuple[Span, Call]:
        span = self._span
        if span is None or state.version != self._version or span.is_over(self._longest):
            started = time.perf_counter()
            keyframe = Keyframe.of(state, span.keyframe if span else None)
            self._longest = longest_span(time.perf_counter() - started, _OWN_KEYFRAME_SHARE)
            span = self._span = Span(self._replayer, keyframe, self._memory)
        # A second run can begin while the first waits for the user's code.
        self._overlapped = self._running > 0
        self._running += 1
        self._version = None
        feeds = {t: lasting_copy(array, self._feeds.get(t)) for t, array in request.feeds.items()}
        self._feeds.update(feeds)
        wanted = request.fetches, request.targets
        return span, Call(Request(*self._wanted.setdefault(wanted, wanted), feeds, request.refusal))

    def end(self, state: State, span: Span, run: ReplayedRun, call: Call | None) -> None:
        """With no `call`, the run is never replayed, and the next one begins a span."""
        self._running -= 1
        if call and run.error is None and not self._overlapped:
            self._version = state.version
        if not span.calls:
            self._memory.spans.append(span)
        if call and not span.is_dropped:
            span.add(run, call)
