"""Gives the runs of a span their statistics, all at once.

Checking every variable on every step would cost a third of the step. But a NaN or Inf stays in a
variable that is only ever added to. So those are looked at when the span ends, and only if
something has changed is the span gone through again to find the step.
"""

from __future__ import annotations

import functools
import itertools
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from nbtfdbg.engines.tensorflow.replay import StepCall
from nbtfdbg.engines.tensorflow.retaking import Retaken, retake
from nbtfdbg.engines.tensorflow.runs import Badness, Unchecked, as_numbers, layout_of, rows_of
from nbtfdbg.graph.operation import Tensor
from nbtfdbg.kernels.statistics import NAN, NEG_INF, POS_INF, statistics_row, statistics_rows
from nbtfdbg.runs.screening import NONFINITE
from nbtfdbg.runs.store import RunStore
from nbtfdbg.runs.trace import has_nonfinite
from nbtfdbg.runtime.guard import guard
from nbtfdbg.runtime.observer import Table, TableLayout

_LARGE = 2**20  # bytes
_NOTHING = np.zeros(0, np.float32)
_FINITE = (False, False)
_NOT_CHECKED = "The variables were not checked after each step"


class Checker:
    """`check` changes only the runs, and gives them the same when it is called again."""

    def __init__(self, store: RunStore) -> None:
        self._store = store
        self._rows: dict[int, tuple[np.ndarray, object]] = {}
        self._layouts: weakref.WeakValueDictionary[Any, TableLayout] = weakref.WeakValueDictionary()

    def check(self, runs: Sequence[Unchecked], before: Badness, are_some_lost: bool) -> Badness:
        """Gives the badness after the runs. `are_some_lost` says that a variable which they wrote
        was overwritten, or freed, before it could be read."""
        badness = dict(before)
        is_news = self._give_tables(runs, (), badness) or any(map(_may_hide_a_fault, runs))
        measured = len(runs)
        if is_news or are_some_lost:
            measured = 0
            with guard(_NOT_CHECKED, self._store.admit):
                badness, measured = self._check_each(runs, before)
        for number, each in enumerate(runs):
            each.run.is_measured = number < measured
        return badness

    def _check_each(self, runs: Sequence[Unchecked], before: Badness) -> tuple[Badness, int]:
        """Takes the steps again, to see the variables after each. Also tells how far it came."""
        retaken, error = retake(runs, before)
        unseen = (n for n, each in enumerate(runs) if n >= len(retaken) and not each.is_whole)
        if (measured := next(unseen, len(runs))) < len(runs):
            self._store.admit(f"{_NOT_CHECKED}. {error}")
        self._give_tables(runs, retaken, badness := dict(before))
        for each, again in zip(runs, retaken):
            if again.start is not None:  # since another replay might not come by the same fault
                each.call.drift = again.drift
                self._store.pin(each.run, again.start)
        return badness, measured

    def _give_tables(
        self, runs: Sequence[Unchecked], retaken: Sequence[Retaken], badness: Badness
    ) -> bool:
        """Those of each run's inputs and results, and of the variables that it left bad, or good
        again. Tells whether that changed `badness`."""
        steps = list(zip(runs, itertools.chain(retaken, itertools.repeat(Retaken()))))
        measured = [_arrays_of(each, each.results or again.results) for each, again in steps]
        rows = self._rows_of([x for arrays in measured for x in arrays.values()])
        is_odd = rows[:, NONFINITE].any() or any(each != _FINITE for each in badness.values())
        key: object = ()
        layout, is_changed, start, given = TableLayout(), False, 0, []
        for (each, again), arrays in zip(steps, measured):
            own, start = rows[start : start + len(arrays)], start + len(arrays)
            if key != (shapes := tuple([(t, x.shape) for t, x in arrays.items()])):
                key, layout = shapes, self._layouts.get(shapes) or layout_of(arrays)
                self._layouts[key] = layout
            given.append(tables := [Table(layout, (), own)] if arrays else [])
            each.run.reset = _take_resets(each.call, badness) if each.call.fresh_reads else ()
            for tensor in each.call.request.fetches if is_odd else ():
                if tensor in arrays and (each.results or again.results):
                    is_changed |= _update(badness, tensor, own[layout.rows[tensor]])
            if (each.after or again.rows) and (changed := _changed_by(each, again, badness)):
                tables.append(changed)
                is_changed = True
        for each, tables in zip(runs, given):
            each.run.tables = tables
        return is_changed

    def _rows_of(self, arrays: Sequence[np.ndarray]) -> np.ndarray:
        """Runs share a large feed that has not changed, and so its statistics."""
        rows = statistics_rows([x if x.nbytes < _LARGE else _NOTHING for x in arrays])
        known = self._rows
        for number, array in enumerate(arrays):
            if array.nbytes >= _LARGE:
                if (key := id(array)) not in known:
                    forget = functools.partial(known.pop, key)
                    known[key] = statistics_row(array), weakref.ref(array, forget)
                rows[number] = known[key][0]
        return rows


def _arrays_of(each: Unchecked, results: Sequence[Any] | None) -> dict[Tensor, np.ndarray]:
    request = each.call.request
    arrays = {t: x for t, x in request.feeds.items() if isinstance(x, np.ndarray)}
    for tensor, result in zip(request.fetches, results or ()):
        if isinstance(array := as_numbers(result), np.ndarray):
            arrays[tensor] = array
    return arrays


def _changed_by(each: Unchecked, again: Retaken, badness: Badness) -> Table | None:
    known = again.rows | rows_of(each.after)
    measured = ((op, key, known[key]) for op, key in each.call.variables.items() if key in known)
    changed = {op: row for op, key, row in measured if _update(badness, key, row)}
    layout = TableLayout(variables={op: number for number, op in enumerate(changed)})
    return Table(layout, (), np.array(list(changed.values()))) if changed else None


def _may_hide_a_fault(each: Unchecked) -> bool:
    """Of the steps that one call takes, only the last shows its results and what it replaces."""
    step = each.call.step
    is_unseen = each.results is None and not each.call.has_failed
    return is_unseen and not step.leaves_faults_in_variables and not step.inexact()


def _take_resets(call: StepCall, badness: Badness) -> Sequence[Any]:
    """The bad variables that were set to finite values, so that the call begins with none. While
    others stay bad, as weights do when Keras resets its metrics, nothing new can be learnt."""
    bad = [key for key in call.variables.values() if badness.get(key, _FINITE) != _FINITE]
    if not all(_is_array(x := call.fresh_reads.get(key)) and not has_nonfinite(x) for key in bad):
        return ()
    badness.update(dict.fromkeys(bad, _FINITE))
    return bad or ()


def has_changed(badness: Badness, key: Any, value: Any) -> bool:
    return _is_array(value) and _badness_of(statistics_row(value)) != badness.get(key, _FINITE)


def has_new_nan(badness: Badness, key: Any, value: Any) -> bool:
    had_nan = badness.get(key, _FINITE)[0]
    return not had_nan and _is_array(value) and bool(statistics_row(value)[NAN])


def _update(badness: Badness, key: Any, row: np.ndarray) -> bool:
    now = _badness_of(row)
    if now == badness.get(key, _FINITE):
        return False
    badness[key] = now
    return True


def _badness_of(row: np.ndarray) -> tuple[bool, bool]:
    return bool(row[NAN]), bool(row[POS_INF] or row[NEG_INF])


def _is_array(value: Any) -> bool:
    return isinstance(value, np.ndarray)
