"""Which runs keep their values once the budget is full.

In the order in which they give way: spans that only carry on an earlier NaN; the oldest spans,
each of which leaves a survivor; the survivors; and the lead-up to the first fault. A survivor is a
keyframe with its first call. They are thinned evenly, so that they cover a run of any length.
"""

from __future__ import annotations

import itertools
from collections.abc import Container, Iterator

from nbtfdbg.runs.calls import Call, Keyframe
from nbtfdbg.runs.jobs import TRAINING
from nbtfdbg.runs.memory import Memory, size_of
from nbtfdbg.runs.run import StoredRun
from nbtfdbg.runs.screening import Screen
from nbtfdbg.runs.spans import ReplayedRun, Span
from nbtfdbg.runtime.guard import Admit, guard

_PINNED_WHATEVER_THE_BUDGET = 3
# Survivors are too many if they pass both a count and its share of the room for values. The latest
# steps have the rest.
_SURVIVOR_LIMITS = {0: 0.5, 16: 0.25, 128: 0.0}
_MOST_CALLS_IN_SURVIVOR = 4
_LEAD_UP = 40  # runs


def first_fault(screen: Screen) -> StoredRun | None:
    """The first run that failed, or spoilt a result or a variable."""
    return next((each.run for each in screen.suspects if not each.feeds), None)


class Retention:
    """Its steps can be taken twice, and `repair` finishes one that an interrupt cut short."""

    def __init__(self, memory: Memory, admit: Admit) -> None:
        self._memory = memory
        self._admit = admit
        self._new: dict[Span, None] = {}
        self._old: dict[Span, None] = {}  # screened, and oldest first
        self._aftermath: dict[Span, None] = {}
        self._survivors: dict[Span, int] = {}  # each with the bytes that it adds
        self._pinned: dict[Span, None] = {}  # of one run each

    def __iter__(self) -> Iterator[Span]:
        groups = self._pinned, self._survivors, self._aftermath, self._old, self._new
        return itertools.chain(*groups)

    def add(self, run: ReplayedRun, span: Span, call: Call) -> None:
        if not span.is_closed:
            if not span.calls:
                self._new[span] = None
            span.add(run, call)

    def is_over_budget(self, spare: int) -> bool:
        """The newest span stays, however large it is."""
        can_drop = any((self._old, self._aftermath, self._survivors)) or len(self._new) > 1
        return can_drop and self._memory.value_bytes + spare > self._memory.room_for_values

    def make_room(self, screen: Screen, spare: int) -> None:
        for span in list(self._new)[:-1]:
            if span.runs[-1].index < screen.count:
                is_aftermath = all(run.is_aftermath for run in span.runs)
                (self._aftermath if is_aftermath else self._old)[span] = None
                del self._new[span]
        wanted, fault = screen.wanted(), first_fault(screen)
        for span in [each for each in self._pinned if not any(each.pinned(wanted))]:
            self._drop(span, self._pinned, ())
        while self.is_over_budget(spare):
            ordinary = next((span for span in self._old if not _leads_to(span, fault)), None)
            if self._aftermath:
                self._drop(next(iter(self._aftermath)), self._aftermath, wanted)
            elif self._survivors and (ordinary is None or self._has_too_many_survivors()):
                self._drop(self._most_crowded(), self._survivors, wanted)
            elif ordinary is not None:
                self._retire(ordinary, wanted)
            elif self._old:
                self._drop(next(iter(self._old)), self._old, wanted)
            else:
                return

    def _has_too_many_survivors(self) -> bool:
        count, nbytes = len(self._survivors), sum(self._survivors.values())
        room = self._memory.room_for_values
        return any(
            count > most and nbytes >= share * room for most, share in _SURVIVOR_LIMITS.items()
        )

    def _most_crowded(self) -> Span:
        """The survivor that leaves the smallest gap. The first and the latest go last."""
        spans = list(self._survivors)
        starts = [span.runs[0].index for span in spans]
        gaps = [after - before for before, after in zip(starts, starts[2:])]
        return spans[1 + gaps.index(min(gaps))] if gaps else spans[-1]

    def _retire(self, span: Span, wanted: Container[StoredRun]) -> None:
        if not (count := _calls_to_keep(span)):
            self._drop(span, self._old, wanted)
            return
        self._pin_all(span, set(span.pinned(wanted)).difference(span.runs[:count]))
        span.cut(count)
        earlier = next((each for each in reversed(self._survivors) if each is not span), None)
        shared = set(map(id, earlier.arrays())) if earlier else set()
        own = {id(x): size_of(x) for x in span.arrays() if id(x) not in shared}
        self._survivors[span] = sum(own.values())
        del self._old[span]

    def _drop(
        self, span: Span, group: dict[Span, None] | dict[Span, int], wanted: Container[StoredRun]
    ) -> None:
        self._pin_all(span, wanted)
        span.drop()
        del group[span]

    def _pin_all(self, span: Span, wanted: Container[StoredRun]) -> None:
        for run in span.pinned(wanted):
            with guard(f"The values of run {run.index} could not be kept", self._admit):
                self.pin(run)

    def pin(self, run: ReplayedRun, start: Keyframe | None = None) -> None:
        """Moves a run to a span of its own, which begins where the run did, or with `start`."""
        if self._can_pin_more():
            span, number = run.kept_place()
            own = Span(span.replayer, start or run.starting_state(), self._memory)
            self._pinned[own] = None
            own.add(run, span.calls[number])

    def _can_pin_more(self) -> bool:
        """A sweep may have a fault in each of its models, and a keyframe for each fault."""
        held = {id(x): x for span in self._pinned for x in span.keyframe.holdings()}
        has_room = sum(map(size_of, held.values())) <= self._memory.budget
        return has_room or len(self._pinned) < _PINNED_WHATEVER_THE_BUDGET

    def repair(self) -> None:
        """Also counts the bytes of all values again."""
        for span in self:
            span.finish_closing()
        seen: set[Span] = set()  # one that was on its way between two groups stays in the later
        for group in self._pinned, self._survivors, self._aftermath, self._old, self._new:
            for span in list(group):
                if span in seen or span.is_dropped or (group is self._pinned and not span.runs):
                    del group[span]
                seen.add(span)
        self._memory.release_all()
        for span in self:
            span.count_again()


def _leads_to(span: Span, fault: StoredRun | None) -> bool:
    first, last = span.runs[0].index, span.runs[-1].index
    return fault is not None and first <= fault.index <= last + _LEAD_UP


def _calls_to_keep(span: Span) -> int:
    """One, unless calls take turns, as a step does with a look at its loss: then one of each."""
    firsts: dict[object, int] = {}
    for number, run in enumerate(span.runs[:_MOST_CALLS_IN_SURVIVOR]):
        if run.phase in (None, TRAINING) and not run.is_aftermath:
            firsts.setdefault(run.series.runs, number)
    return max(firsts.values(), default=-1) + 1
