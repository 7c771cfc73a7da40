"""Runs that can be replayed, in spans: a keyframe, and the calls that follow on from it."""

from __future__ import annotations

import dataclasses
from collections.abc import Container, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from nbtfdbg.graph.operation import Tensor
from nbtfdbg.runs.blocks import without_waste
from nbtfdbg.runs.calls import Call, Keyframe
from nbtfdbg.runs.errors import NotKeptError
from nbtfdbg.runs.memory import Memory, Waypoint
from nbtfdbg.runs.run import Series, StoredRun
from nbtfdbg.runs.trace import Trace
from nbtfdbg.runtime.observer import Table
from nbtfdbg.runtime.profile import Profile

if TYPE_CHECKING:
    from nbtfdbg.replay.fork import Fork
    from nbtfdbg.replay.replayer import Replayer

# A span ends when its calls fill this share of the budget, if it has not for its time.
BUDGET_SHARE = 0.125
_FAR = 16  # calls from a keyframe, past which a replay leaves a waypoint
_OVERHEAD = 2000  # bytes of Python objects: a span's, its keyframe's, and an archived run's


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

    def starting_state(self) -> Keyframe:
        span, number = self.kept_place()
        return span.replayer.keyframe_before(span.keyframe, span.calls, number)

    def taken_again(self) -> tuple[Keyframe, Sequence[Any] | None]:
        """The state that it left, and its results, from a replay."""
        span, number = self.kept_place()
        return span.replayer.after(span.keyframe, span.calls, number)

    def fork(self) -> Fork:
        """One in the state that it began with."""
        span, number = self.kept_place()
        return span.replayer.fork(span.keyframe, span.calls, number)

    def portable(self) -> tuple[Keyframe, Call]:
        """What our own kernels need to repeat this run alone, whichever engine made it."""
        span, number = self.kept_place()
        return self.starting_state(), span.calls[number]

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


class LateRun(ReplayedRun):
    """It is added to the store before it has its statistics."""

    __slots__ = ("is_final",)


class Span:
    """Consecutive runs of one engine, with no change to the state between them."""

    def __init__(self, replayer: Replayer, keyframe: Keyframe, memory: Memory) -> None:
        self.replayer = replayer
        self.keyframe = keyframe
        self.calls: list[Call] = []
        self.runs: list[ReplayedRun] = []
        self.seconds = 0.0
        self.call_bytes = 0
        self.is_dropped = False
        self._limit: int | None = None  # the calls that it was cut down to
        self._memory = memory

    @property
    def is_closed(self) -> bool:
        return self.is_dropped or self._limit is not None

    def add(self, run: ReplayedRun, call: Call) -> None:
        """Appends the run, or finishes doing so. The keyframe counts from the first on."""
        memory = self._memory
        if not self.calls:
            memory.hold(self.keyframe.holdings(), _OVERHEAD)
        if not self.calls or self.calls[-1] is not call:
            self.calls.append(call)
        if len(self.runs) < len(self.calls):
            self.runs.append(run)
        run.place = self, len(self.calls) - 1
        self.call_bytes += memory.hold(call.arrays(), call.object_bytes)

    def trace(self, number: int, recorded: Sequence[Table]) -> Trace:
        """A store keeps the latest trace, and no other."""
        memory, call = self._memory, self.calls[number]
        if memory.traced is not None and memory.traced[0] is call:
            return memory.traced[1]
        memory.traced = None  # frees it before the next is made
        _, first, keyframe, calls = self._start_for(number)
        trace = self.replayer.trace(keyframe, calls, number - first, recorded)
        memory.traced = call, trace
        return trace

    def _start_for(self, number: int) -> Waypoint:
        """Or else opening one step after another would roll through the span each time."""
        memory, start = self._memory, Waypoint(self, 0, self.keyframe, self.calls)
        left = memory.waypoint
        if left and left.span is self and 0 <= number - left.first < len(left.calls):
            start = left
        if number - start.first > _FAR and self.keyframe.nbytes <= BUDGET_SHARE * memory.budget:
            first = number - 1  # stepping back is as common as stepping on
            state = self.replayer.keyframe_before(start.keyframe, start.calls, first - start.first)
            start = memory.waypoint = Waypoint(self, first, state, self.calls[first:])
        return start

    def is_over(self, longest: float) -> bool:
        is_full = self.call_bytes > BUDGET_SHARE * self._memory.budget
        return self.is_closed or self.seconds > longest or is_full

    def pinned(self, wanted: Container[StoredRun]) -> Iterator[ReplayedRun]:
        return (run for run in self.runs if run in wanted and run.place and run.place[0] is self)

    def drop(self) -> None:
        """Its runs lose their values, unless they have moved to another span."""
        self.is_dropped = True
        self._let_go(self.runs)

    def cut(self, count: int) -> None:
        """Drops all but its first calls, and takes no more."""
        self._limit = count
        self._let_go(self.runs[count:])
        del self.runs[count:], self.calls[count:]
        for call in self.calls:
            feeds = without_waste(call.request.feeds)
            call.request = dataclasses.replace(call.request, feeds=feeds)
        self.count_again()

    def finish_closing(self) -> None:
        """After an interrupt. The bytes must then be counted again."""
        if self.is_dropped:
            self.drop()
        elif self._limit is not None:
            self.cut(self._limit)

    def _let_go(self, runs: Sequence[ReplayedRun]) -> None:
        memory = self._memory
        for run in runs:
            if run.place and run.place[0] is self:
                memory.dropped_runs, run.place = memory.dropped_runs + 1, None
        memory.release(self.arrays(), self._object_bytes())
        self.replayer.forget(self.calls)
        if memory.waypoint and memory.waypoint.span is self:
            self.replayer.forget(memory.waypoint.calls)
            memory.waypoint = None

    def count_again(self) -> None:
        self._memory.hold(self.arrays(), self._object_bytes())

    def _object_bytes(self) -> int:
        return _OVERHEAD + sum(call.object_bytes for call in self.calls)

    def arrays(self) -> Iterator[object]:
        """What takes up its memory."""
        yield from self.keyframe.holdings()
        for call in self.calls:
            yield from call.arrays()
