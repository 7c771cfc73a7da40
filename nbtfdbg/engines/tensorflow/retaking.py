"""Takes the steps of a span again, so that each NaN or Inf comes in the step that had it.

A GPU's replay is off in the last place, and training can blow that up until a fault comes some
steps earlier or later. So a step that goes wrong too soon is left out, and if one fails to go
wrong, the last few are taken once more. The state that then gives the fault is kept.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from nbtfdbg.engines.tensorflow.runs import Badness, Rows, Unchecked, rows_of
from nbtfdbg.graph.errors import OpError
from nbtfdbg.kernels.statistics import NAN, NEG_INF, POS_INF
from nbtfdbg.replay.replayer import INEXACT, not_taken_again
from nbtfdbg.runs.calls import Keyframe
from nbtfdbg.runs.errors import NotKeptError

# A result or a variable, and whether it has NaN (True) or Inf (False).
Faults = frozenset[tuple[Any, bool]]
_SPARE_STEPS, _SPARE_SPANS = 64, 2  # the work that may go into moving faults
_UNDATED = f"{INEXACT}, so the program may have had the fault some steps earlier or later"
_MOST_STARTS = 4  # each is a copy of the variables


class Retaken(NamedTuple):
    """`rows` are of the variables that a step left. If it made a fault, it has its `start`."""

    results: Sequence[Any] | None = None
    rows: Rows = {}
    start: Keyframe | None = None
    drift: str | None = None


def retake(runs: Sequence[Unchecked], before: Badness) -> tuple[list[Retaken], str | None]:
    """If it does not get through them all, it also says why."""
    known = frozenset((k, is_nan) for k, has in before.items() for is_nan in _kinds(*has))
    seen, done = list(_seen_in(runs, known)), list[Retaken]()
    for _, group in itertools.groupby(seen, lambda each: (each.of.run.place or [None])[0]):
        steps, taken = list(group), list[Retaken]()
        try:
            if not _Pass(steps, taken, _SPARE_STEPS + _SPARE_SPANS * len(steps)).take_all():
                _Pass(steps, taken, 0).take_all()
        except (NotKeptError, OpError) as error:
            reason = not_taken_again(error) if isinstance(error, OpError) else error
            return done + taken, str(reason)
        done += taken
    return done, None


class _Seen(NamedTuple):
    """What the program showed of a step. The `known` faults were there before it."""

    of: Unchecked
    rows: Rows
    known: Faults


def _seen_in(runs: Sequence[Unchecked], known: Faults) -> Iterator[_Seen]:
    for each in runs:
        known = _updated(known, rows_of(each.call.fresh_reads))
        rows = each.rows_for(each.results) | rows_of(each.after)
        yield _Seen(each, rows, known)
        known = _updated(known, rows)


class _State(NamedTuple):
    """The variables after `age` steps, and the faults in them."""

    keyframe: Keyframe
    age: int
    faults: Faults


class _Pass:
    """Fills `taken`, for the runs of one span. It may take `spare` more steps than there are."""

    def __init__(self, steps: Sequence[_Seen], taken: list[Retaken], spare: int) -> None:
        self._steps, self._taken, self._spare = steps, taken, spare
        self._agreed = 0  # steps, up to the last fault on which replay and program agree
        self._dated = 0  # and to the last that showed in a result, which tells its step
        self._rewinds = 0
        # Where variables last began to go bad, unseen by the program, and where that went on to.
        self._onset: tuple[int, _State] | None = None
        self._onset_end = -1
        self._has_drifted = False

    def take_all(self) -> bool:
        """False if it gave up before it had put the first fault in its place."""
        steps, taken = self._steps, self._taken
        wanted = [number for number, each in enumerate(steps) if _is_worth_taking(each.of)]
        taken[:] = [Retaken()] * min(wanted, default=len(steps))
        if not wanted:
            return True
        self._agreed, first = len(taken), steps[len(taken)]
        self._fork = first.of.run.fork()
        self._state = _State(self._fork.keyframe(), len(taken), first.known)
        while len(taken) <= wanted[-1] and not self._is_only_aftermath_left():
            if not self._take_next() and self._agreed == wanted[0]:
                return False
        for number, each in enumerate(taken):
            if each.start is not None and not each.drift and self._has_drifted:
                taken[number] = each._replace(drift=INEXACT if number < self._dated else _UNDATED)
        taken += [Retaken()] * (len(steps) - len(taken))
        return True

    def _is_only_aftermath_left(self) -> bool:
        """Whether a result is NaN, and the replay has just the faults that the span ended with."""
        (end, rows, _), faults = self._steps[-1], self._state.faults
        if not (self._dated and end.is_whole and faults == _faults_in(rows)):
            return False
        return any((fetch, True) in faults for fetch in end.call.request.fetches) and all(
            each.call.variables is end.call.variables
            and not each.call.fresh_reads
            and _faults_in(seen) <= faults
            for each, seen, _ in self._steps[len(self._taken) :]
        )

    def _take_next(self) -> bool:
        """False if that used up the spare steps, to no avail."""
        number, start = len(self._taken), self._state
        each, seen, known = self._steps[number]
        results = self._fork.advance(each.call, with_results=_is_worth_taking(each))
        keyframe = self._fork.keyframe()
        rows = rows_of({key: keyframe.variables.get(key) for key in each.call.variables.values()})
        had = _updated(start.faults, rows_of(each.call.fresh_reads))
        replayed = each.rows_for(results) | rows
        self._state = _State(keyframe, start.age + 1, _updated(had, replayed))
        if _faults_in(rows) - had:
            if self._onset is None or self._onset_end != number - 1:
                self._onset = number, start
            self._onset_end = number
        both = seen.keys() & replayed.keys() if each.call.can_advance else set()
        self._has_drifted |= any(seen[key].tobytes() != replayed[key].tobytes() for key in both)
        theirs, ours = (_faults_in({k: x[k] for k in both}) - known for x in (seen, replayed))
        if bool(theirs) != bool(ours) and self._spare > 0:
            self._leave_out(number, start) if ours else self._rewind(number)
            return self._spare > 0
        if theirs:
            self._agreed, self._onset, self._rewinds = number + 1, None, 0
            if any(key in each.call.request.fetches for key, _ in theirs):
                self._dated = number + 1
        is_fault = bool(theirs or self._state.faults - had)
        self._taken.append(self._retaken(results, rows, start if is_fault else None))
        return True

    def _retaken(self, results: Sequence[Any] | None, rows: Rows, start: _State | None) -> Retaken:
        number = len(self._taken)
        if start is None or start.age == self._steps[number].of.run.kept_place()[1] == 0:
            return Retaken(results, rows)
        if sum(each.start is not None for each in self._taken) >= _MOST_STARTS:
            return Retaken(results, rows)
        drift = None
        if shift := start.age - number:
            steps = "1 step" if abs(shift) == 1 else f"{abs(shift)} steps"
            when = "later" if shift > 0 else "earlier"
            drift = f"{INEXACT}, and in the replay the fault came {steps} {when}"
        return Retaken(results, rows, start.keyframe, drift)

    def _leave_out(self, number: int, start: _State) -> None:
        blamed, state = self._onset or (number, start)
        self._taken[blamed:] = [Retaken()]
        self._go_on_from(blamed, state, number + 1 - blamed)

    def _rewind(self, number: int) -> None:
        """By one step more each time, so that it does not train on one batch alone."""
        self._rewinds += 1
        back = max(number + 1 - self._rewinds, self._agreed)
        del self._taken[back:]
        self._go_on_from(*(self._onset or (number + 1, self._state)), number + 1 - back)

    def _go_on_from(self, number: int, state: _State, cost: int) -> None:
        """`state` is from before step `number`. What the program has set since then still holds."""
        variables = dict(state.keyframe.variables)
        for each in self._steps[number : len(self._taken)]:
            variables |= each.of.call.fresh_reads
        self._state = state._replace(keyframe=Keyframe(variables))
        self._fork.restore(self._state.keyframe)
        self._onset, self._spare = None, self._spare - cost


def _is_worth_taking(each: Unchecked) -> bool:
    """A step that was seen whole is taken only to find the state that gives its fault."""
    place, call = each.run.place, each.call
    is_rolled_to = place is not None and place[1] > 0
    return not each.is_whole or (is_rolled_to and call.can_advance and not call.has_failed)


def _faults_in(rows: Rows) -> Faults:
    kinds = ((k, _kinds(row[NAN], row[POS_INF] or row[NEG_INF])) for k, row in rows.items())
    return frozenset((key, is_nan) for key, each in kinds for is_nan in each)


def _kinds(has_nan: bool, has_inf: bool) -> list[bool]:
    return [is_nan for is_nan, has in ((True, has_nan), (False, has_inf)) if has]


def _updated(faults: Faults, rows: Rows) -> Faults:
    return frozenset(each for each in faults if each[0] not in rows) | _faults_in(rows)
