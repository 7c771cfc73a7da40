"""Walks back from a NaN or Inf, element by element, to where it began."""

from __future__ import annotations

import enum
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from nbtfdbg.replay.causes import TracedElement, bad_causes, direct_sources, element_at, sources_of
from nbtfdbg.runs.trace import Trace, Value


class Start(enum.Enum):
    """What a path begins with."""

    OP = enum.auto()
    FEED = enum.auto()
    VARIABLE = enum.auto()  # bad before the recording began
    ASSIGNED = enum.auto()  # a variable that was set to it between the recorded runs
    KNOWN_FAULT = enum.auto()  # a variable spoiled by a fault that is already reported
    ON_PURPOSE = enum.auto()  # an infinity that the program wrote, such as a mask


@dataclass(eq=False, slots=True)
class Path:
    """A bad element, and the path that led to it. `rank` is lower for a likelier culprit."""

    element: TracedElement
    before: Path | None
    start: Start
    rank: float

    def elements(self) -> list[TracedElement]:
        """From the beginning on."""
        elements, path = [], self
        while path.before is not None:
            elements.append(path.element)
            path = path.before
        return [path.element, *reversed(elements)]


@dataclass(eq=False, slots=True)
class _Visit:
    element: TracedElement
    causes: Iterator[TracedElement]
    best: Path | None = None

    def offer(self, path: Path) -> None:
        if self.best is None or path.rank < self.best.rank:
            self.best = path


class Search:
    """Finds the earliest origin of each bad element that it is given, in one trace.

    Each value is examined once for its NaNs and once for its Infs, so the work is linear.
    """

    def __init__(self, trace: Trace, start_of: Callable[[TracedElement], Start]) -> None:
        self._start_of = start_of
        self._spill, self._events = trace.spill, trace.events
        self._paths: dict[tuple[Value, str], Path] = {}
        # For each event, a rank that no path through it can beat.
        self._bounds: list[float] = []
        for event in trace.events:
            inherited = [self.bound(value) for value in sources_of(event) if value.has_nonfinite]
            self._bounds.append(min(inherited, default=event.number))

    def bound(self, value: Value) -> float:
        """The first event from which a NaN or Inf may have come to it. The data is before all."""
        return -1 if value.event is None else self._bounds[value.event.number]

    def path_to(self, element: TracedElement) -> Path:
        visits = [self._visit(element)]
        while True:
            visit = visits[-1]
            cause = next(visit.causes, None)
            if cause is None or (visit.best and visit.best.rank <= self.bound(cause.value)):
                path = self._finish(visits.pop())
                self._paths[path.element.value, path.element.badness] = path
                if not visits:
                    return path
                visits[-1].offer(path)
            elif known := self._paths.get((cause.value, cause.badness)):
                visit.offer(known)
            else:
                visits.append(self._visit(cause))

    def _visit(self, element: TracedElement) -> _Visit:
        causes = (
            [] if element.value.event is None else bad_causes(element) or self._earlier(element)
        )
        self._spill.unload()
        return _Visit(element, iter(sorted(causes, key=lambda cause: self.bound(cause.value))))

    def _earlier(self, element: TracedElement) -> list[TracedElement]:
        """A recurrence overflows one row after another. The op is then blamed for the pass in
        which it began to, whose result it has been given back."""
        event = element.value.event
        assert event is not None
        if not event.iteration or event.has_gaps or direct_sources(element) is not None:
            return []
        bad = [(x, int(self.bound(x))) for x in event.inputs if x.has_nonfinite]
        own = [value for value, first in bad if first >= 0 and self._events[first].op is event.op]
        return [element_at(value, np.argmin(np.isfinite(value.array))) for value in own]

    def _finish(self, visit: _Visit) -> Path:
        element, best, event = visit.element, visit.best, visit.element.value.event
        if best is None:
            start = self._start_of(element)
            rank = math.inf if start is Start.ON_PURPOSE else -1 if event is None else event.number
            return Path(element, None, start, rank)
        # An infinity written on purpose is at fault only from where it turns into NaN.
        if best.rank == math.inf and element.badness == "NaN" and event is not None:
            return Path(element, best, best.start, event.number)
        return Path(element, best, best.start, best.rank)
