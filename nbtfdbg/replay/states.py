"""All variables as one run found them, although on TensorFlow a run has only those that it uses."""

from __future__ import annotations

import functools
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from nbtfdbg.graph.operation import Operation
from nbtfdbg.graph.walks import upstream
from nbtfdbg.ops.state.variables import DECLARATION_TYPES
from nbtfdbg.runs.calls import Keyframe
from nbtfdbg.runs.errors import NotKeptError
from nbtfdbg.runs.run import Series, StoredRun
from nbtfdbg.runs.spans import ReplayedRun


class Use(NamedTuple):
    """A variable, as one run has it."""

    run: ReplayedRun
    op: Operation


def variables_in(run: StoredRun) -> list[Operation]:
    """Those that its keyframe is sure to have, if they had a value."""
    series = run.series
    ops: Iterable[Operation] = series.graph.get_operations()
    if run.is_recomputed:
        needed = upstream([*(tensor.op for tensor in series.fetches), *series.targets], True)
        ops = (op for op in ops if op in needed or run.identity(op) is not op)
    return [op for op in ops if op.type in DECLARATION_TYPES]


class StartingState:
    """`runs` are `run`, and then of each other step that shares a variable with it, the nearest
    runs before and after. Between those and `run`, that step changed nothing.

    It raises `NotKeptError` if `run` has no values.
    """

    def __init__(self, run: ReplayedRun, recent: Sequence[StoredRun]) -> None:
        self.run = run
        self.keyframe = run.starting_state()
        self.runs = [run, *(_neighbours(run, recent) if run.is_recomputed else ())]
        self._keyframes: dict[ReplayedRun, Keyframe] = {run: self.keyframe}

    @functools.cached_property
    def uses(self) -> list[Use]:
        return [Use(run, op) for run in self.runs for op in variables_in(run)]

    def named(self, name: str) -> list[Use]:
        return self._by_name.get(name, [])

    @functools.cached_property
    def _by_name(self) -> dict[str, list[Use]]:
        found: dict[str, list[Use]] = {}
        for use in self.uses:
            found.setdefault(use.op.name, []).append(use)
        return found

    def value(self, uses: Iterable[Use]) -> np.ndarray | None:
        """That of one variable, from the first of its uses that tells. None if it had none."""
        refusal = None
        for run, op in uses:
            key = run.identity(op)
            try:
                keyframe = self.keyframe if key in self.keyframe.variables else self._next_to(run)
            except NotKeptError as error:
                refusal = NotKeptError(f"Run {self.run.index} does not use {op.name}. {error}")
                continue
            return keyframe.variables.get(key)
        if refusal is not None:
            raise refusal
        return None

    def _next_to(self, run: ReplayedRun) -> Keyframe:
        if run not in self._keyframes:
            is_earlier = run.index < self.run.index
            self._keyframes[run] = run.taken_again()[0] if is_earlier else run.starting_state()
        return self._keyframes[run]


def _neighbours(run: ReplayedRun, recent: Sequence[StoredRun]) -> Iterator[ReplayedRun]:
    own = _keys_of(run)
    earlier = [each for each in reversed(recent) if each.index < run.index]
    later = [each for each in recent if each.index > run.index]
    for side in earlier, later:
        nearest: dict[Series, StoredRun] = {run.series: run}
        for each in side:
            if each.error is None:
                nearest.setdefault(each.series, each)
        for each in list(nearest.values())[1:]:
            if isinstance(each, ReplayedRun) and not own.isdisjoint(_keys_of(each)):
                yield each


def _keys_of(run: StoredRun) -> set[Hashable]:
    """In a file, only its name ties a variable to the same one in another graph."""
    keys = (run.identity(op) for op in variables_in(run))
    return {key.name if isinstance(key, Operation) else key for key in keys}
