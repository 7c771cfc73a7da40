"""Keeps count of how far a function's seeded random ops are in their streams.

The place is in the op's kernel, and cannot be read. But each call moves it on by a multiple of the
output's size, and a stateless op draws the same numbers there. Calls may have gone unseen, so the
count is put to the test: a step is taken again with it, and must end as the program's did.
"""

from __future__ import annotations

import time
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from nbtfdbg.engines.tensorflow import transfers
from nbtfdbg.engines.tensorflow.function_steps import FunctionStep
from nbtfdbg.engines.tensorflow.replay import Draws, StepCall, TensorFlowFork
from nbtfdbg.engines.tensorflow.runs import as_numbers
from nbtfdbg.graph.errors import OpError
from nbtfdbg.runs.calls import Keyframe, Values
from nbtfdbg.runs.errors import NotKeptError
from nbtfdbg.runs.spans import Span

Offsets = tuple[int, ...]
_BLOCKS_PER_VALUE = 256
_FIRST_TRIALS = 3  # in a row, which also shows whether the sizes depend on the data
_ELSEWHERE = 2**40  # blocks from the count, for numbers that must be the wrong ones
_CLEARLY_NEARER = 1000  # on a GPU, even the right numbers do not give the same bits
# By a function's graph, where the last recording left it.
_left_at: weakref.WeakKeyDictionary[Any, Offsets] = weakref.WeakKeyDictionary()
_restarts = 0


def note_restart(*_: object, **__: object) -> None:
    """TensorFlow has dropped its kernels, as it does when the global seed is set."""
    global _restarts
    _restarts += 1


class Count(NamedTuple):
    """Where the next call may begin, the likeliest first, and how often that has held."""

    guesses: tuple[Offsets, ...]
    trials: int
    restarts: int


class Streams:
    """Those of one step in one recording."""

    def __init__(self, step: FunctionStep) -> None:
        self._seconds = 0.0
        self._step, self._zeros = step, (0,) * len(step.seeded)
        self.count = Count((_left_at.get(step.series.graph, self._zeros),), 0, _restarts)
        self._sizes: dict[Hashable, tuple[int, ...]] = {}  # by the shapes of the feeds
        self._tried_in: Callable[[], Span | None] = lambda: None

    def take_seconds(self) -> float:
        """What the last trial took, if there was one since this was last asked."""
        seconds, self._seconds = self._seconds, 0.0
        return seconds

    def is_trial_due(self, span: Span) -> bool:
        """Later calls in a span need none, since rolling forward checks the sizes."""
        guesses, trials, restarts = self.count
        is_unsure = len(guesses) > 1 or trials < _FIRST_TRIALS or restarts != _restarts
        return is_unsure or self._tried_in() is not span

    def follow(
        self, count: Count, calls: Sequence[StepCall], read: Callable[[], Values], has_failed: bool
    ) -> bool:
        """Gives the calls their `draws`, from the `count` before them. False if it cannot."""
        if not count.trials or len(count.guesses) > 1 or count.restarts != _restarts:
            return False
        if (ends := self._place(count.guesses[0], calls, read)) is None:
            return False
        # A call that was cut short may not have got to its random ops.
        self._go_to(count._replace(guesses=(ends[-1], ends[-2]) if has_failed else (ends[-1],)))
        return True

    def try_out(
        self,
        count: Count,
        calls: Sequence[StepCall],
        span: Span,
        start: Values,
        outcome: Sequence[Any],
    ) -> bool:
        """Like `follow`, for calls that went from `start` to the `outcome`: their last results,
        and then the variables that they write."""
        started, theirs = time.perf_counter(), list(map(as_numbers, outcome))
        transfers.finish()
        for guess in dict.fromkeys([*count.guesses, self._zeros]):
            if self._is_right(guess, calls, start, theirs, count.trials):
                ends = self._place(guess, calls, lambda: start)
                assert ends is not None
                self._go_to(Count((ends[-1],), count.trials + 1, _restarts))
                self._tried_in, self._seconds = weakref.ref(span), time.perf_counter() - started
                return True
        return False

    def _go_to(self, count: Count) -> None:
        self.count, _left_at[self._step.series.graph] = count, count.guesses[0]

    def _place(
        self, offsets: Offsets, calls: Sequence[StepCall], read: Callable[[], Values]
    ) -> list[Offsets] | None:
        """Gives the offsets before each call, and after the last."""
        ends = [offsets]
        for call in calls:
            if not call.is_kept or (sizes := self._sizes_in(call, read)) is None:
                return None
            call.draws = Draws(ends[-1], sizes)
            ends.append(tuple(x + n * _BLOCKS_PER_VALUE for x, n in zip(ends[-1], sizes)))
        return ends

    def _sizes_in(self, call: StepCall, read: Callable[[], Values]) -> tuple[int, ...] | None:
        feeds = call.request.feeds.values()
        shapes = tuple(x.shape for x in feeds if isinstance(x, np.ndarray))
        if shapes not in self._sizes:
            fork = _fork_at(read())
            transfers.finish()
            try:
                self._sizes[shapes] = self._step.sizes_drawn(call, fork.handles_for(call))
            except (tf.errors.OpError, NotKeptError):
                return None
        return self._sizes[shapes]

    def _is_right(
        self,
        guess: Offsets,
        calls: Sequence[StepCall],
        start: Values,
        theirs: Sequence[np.ndarray],
        trials: int,
    ) -> bool:
        """Agreement proves nothing unless other numbers would have made a difference."""
        if (errors := self._errors(guess, calls, start, theirs)) is None:
            return False
        if trials and not any(errors):
            return True
        wrong = self._errors(tuple(x + _ELSEWHERE for x in guess), calls, start, theirs) or ()
        votes = [x * _CLEARLY_NEARER < other for x, other in zip(errors, wrong) if x or other]
        return 2 * sum(votes) > len(votes)

    def _errors(
        self, guess: Offsets, calls: Sequence[StepCall], start: Values, theirs: Sequence[np.ndarray]
    ) -> list[float] | None:
        if self._place(guess, calls, lambda: start) is None:
            return None
        fork = _fork_at(start)
        try:
            for call in calls:
                results = fork.advance(call, with_results=True) or ()
        except (OpError, NotKeptError):
            return None
        left = fork.keyframe().variables
        ours = [*results, *(left[calls[0].variables[op]] for op in self._step.written)]
        return list(map(_distance, map(as_numbers, ours), theirs))


def _fork_at(variables: Values) -> TensorFlowFork:
    fork = TensorFlowFork()
    fork.restore(Keyframe(variables))
    return fork


def _distance(ours: np.ndarray, theirs: np.ndarray) -> float:
    if ours.shape != theirs.shape or ours.dtype.kind in "Ob":
        return 0.0 if np.array_equal(ours, theirs) else np.inf
    differs = (ours != theirs) & ((ours == ours) | (theirs == theirs))  # NaN agrees with NaN
    with np.errstate(all="ignore"):
        wide = complex if ours.dtype.kind == "c" else float
        total = np.abs(ours[differs].astype(wide) - theirs[differs].astype(wide)).sum()
    return np.inf if np.isnan(total) else float(total)
