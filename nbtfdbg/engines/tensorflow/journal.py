"""The calls that share some variables: a session's, or all of eager TensorFlow's.

A call only has its inputs and results kept. They are checked, with the variables, when its span
ends. Keras's calls do not even become runs until then, or until someone asks for them: that work is
several times quicker in bulk. As in the store, a step that Ctrl-C cut short is taken again by
whoever comes next.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

import numpy as np

from nbtfdbg.engines.tensorflow import checking, transfers
from nbtfdbg.engines.tensorflow.calls import Plan, Reader
from nbtfdbg.engines.tensorflow.checking import Checker
from nbtfdbg.engines.tensorflow.entries import Entry, RunMaker
from nbtfdbg.engines.tensorflow.replay import StepCall
from nbtfdbg.engines.tensorflow.runs import Badness, TensorFlowRun, Unchecked, as_numbers
from nbtfdbg.graph.collector import pausing_collection
from nbtfdbg.graph.interrupts import keeping_settings
from nbtfdbg.graph.operation import Tensor
from nbtfdbg.runs.calls import Keyframe, Values
from nbtfdbg.runs.memory import can_share
from nbtfdbg.runs.spans import BUDGET_SHARE, ReplayedRun, Span
from nbtfdbg.runs.store import RunStore
from nbtfdbg.runtime.guard import Admit, guard
from nbtfdbg.runtime.observer import Ending

# Opening a step takes about this long anyway, so rolling forward to it may too.
_SHORTEST_SPAN = 0.5
_KEYFRAME_SHARE = 0.03  # of the time, at most
# TensorFlow copies each variable that a keyframe holds to fresh memory, within the next step.
_COPIED_BYTES_PER_SECOND = 1e9
_BACKLOG_SHARE = 1 / 128  # of the budget, which does not count it


class Journal:
    """`sees_writes()` tells whether it is still told of the changes that calls do not make."""

    def __init__(self, store: RunStore, read: Reader, sees_writes: Callable[[], bool]) -> None:
        self.admit: Admit = store.admit
        self._store = store
        self._read = read
        self._sees_writes = sees_writes
        self._maker = RunMaker(store, read)
        self._checker = Checker(store)
        self._span: Span | None = None  # the one that the next call can follow on in
        self._longest = _SHORTEST_SPAN
        self._reading_seconds = 0.0  # what it last took to read and check the variables
        self._entries: list[Entry] = []
        self._backlog: list[Entry] = []  # of the open span, and before those
        self._backlog_bytes, self._most_backlog_bytes = 0, _BACKLOG_SHARE * store.memory.budget
        self._unchecked: dict[TensorFlowRun, Unchecked] = {}
        self._badness: Badness = {}
        self._implied: set[Any] = set()  # the variables whose values a replay of the span gives
        self._latest: Values = {}  # those read after the last call, if unchanged since
        self._unread: set[Any] = set()  # those that calls have written since they were read
        self._are_some_lost = False  # one of those was overwritten
        self._names: dict[Any, str] = {}  # of the variables that checked calls have used
        self._assigned: set[Any] = set()  # those set from outside, and not used since

    def _read_now(self, variables: Collection[Any]) -> Values:
        values = self._read(variables)
        if values:
            transfers.finish()
        return values

    def before_write(self, variable: Any) -> None:
        with self._store.lock:
            self.flush()
            self._look_at([variable])
            self.after_write(variable)

    def after_write(self, variable: Any) -> None:
        if self._backlog:
            with self._store.lock:
                self._publish_backlog()
        self._are_some_lost |= variable in self._unread
        self._implied.discard(variable)
        self._latest.pop(variable, None)
        self._assigned.add(variable)
        self._store.journals[self] = None

    def run_that_left(self, variable: Any) -> ReplayedRun | None:
        with self._store.lock:
            self._publish_backlog()
            span = self._span
            if span is None or self._entries or span.is_over(self._longest):
                return None
            return span.runs[-1] if variable in self._implied else None

    def _look_at(self, variables: Iterable[Any]) -> None:
        """Checks what calls have left in some variables, which is about to be overwritten."""
        self._publish_backlog()
        if unread := self._unread.intersection(variables):
            values = self._read_now(unread).items()
            if any(checking.has_changed(self._badness, *each) for each in values):
                self.finalize()
            self._unread -= unread

    def begin(self, plan: Plan, ending: Ending) -> None:
        with self._store.lock:
            if self._entries:
                self.flush()
            elif self._backlog_bytes > self._most_backlog_bytes:
                self._publish_backlog()
            if self._assigned:
                self._assigned.difference_update(plan.variables.values())
            if plan.step.replaced:
                self._look_at(map(plan.variables.__getitem__, plan.step.replaced))
            # Until the entry is made, the call that follows may go unrecorded.
            span, self._span = self._span, None
            if span is None or self._entries or span.is_over(self._longest):
                self.finalize()
                span, self._implied = None, set(self._latest)
            latest, self._latest = self._latest, {}
            if span is None:
                self._store.make_room(int(BUDGET_SHARE * self._store.memory.budget))
            fresh_reads: Values = {}
            if not self._implied.issuperset(plan.variables.values()):
                wanted = [key for key in plan.variables.values() if key not in self._implied]
                fresh_reads = dict.fromkeys(wanted) | self._read(wanted)
                self._implied.update(wanted)
            if span is None:
                span = self._new_span(latest | fresh_reads)
            entry = self._maker.entry_for(plan, ending, span, fresh_reads, self._entries)
            self._store.journals[self] = None
            self._entries.append(entry)
            # What overlaps another call cannot be reached by rolling the span forward.
            self._span = span if len(self._entries) == 1 else None

    def _new_span(self, values: Values) -> Span:
        keyframe = Keyframe(values)
        cost = self._reading_seconds + keyframe.nbytes / _COPIED_BYTES_PER_SECOND
        cost += self._maker.take_trial_seconds()
        self._longest = max(_SHORTEST_SPAN, cost / _KEYFRAME_SHARE)
        return Span(self._maker.replayer, keyframe, self._store.memory)

    def end(self) -> Exception | None:
        with self._store.lock:
            if not self._put_off():
                self.flush()
            if self._span is None:  # now, before anything else can change the variables
                self.finalize()
            return self._store.after_step(self._last_results) if self._store.lookouts else None

    def _put_off(self) -> bool:
        """Moves the one call to the backlog, if nothing needs to be read or tried before the next.
        Outside Keras's loops the program may look into any result, which must have its run."""
        entry = self._entries[0] if len(self._entries) == 1 else None
        if entry is None or not entry.ending.is_over or entry.ending.error is not None:
            return False
        is_routine = entry.step.is_routine and entry.position and entry.job
        if not is_routine or entry.span is not self._span or entry.runs is not None:
            return False
        self._maker.take(entry)
        if not all(each.is_kept for each in entry.taken):
            return False
        self._store.put_off(self._publish_backlog, len(entry.taken))
        self._backlog_bytes += entry.nbytes + len(entry.taken) * StepCall.object_bytes
        self._backlog += self._entries  # no interrupt can come between these two lines
        self._entries = []
        return True

    def _last_results(self) -> dict[Tensor, np.ndarray]:
        self._publish_backlog()
        if (last := next(reversed(self._unchecked.values()), None)) is None:
            return {}
        return dict(zip(last.call.request.fetches, map(as_numbers, last.results or ())))

    def _publish_backlog(self) -> None:
        if not self._backlog:
            return
        self._store.publish_backlog()  # which is ours, and comes back here once
        is_reachable = True  # by a replay of its span, which cannot skip a call
        for entry in self._backlog:
            if not self._publish(entry, is_reachable):
                self._span, is_reachable = None, False
        self._backlog, self._backlog_bytes = [], 0

    def _publish(self, entry: Entry, is_reachable: bool = True) -> bool:
        """False if it failed."""
        with guard("A step was not recorded", self.admit) as attempt:
            if entry.runs is None:
                entry.runs = self._maker.runs_of(entry, leads_on=entry.span is self._span)
            for each in entry.runs:
                self._unchecked[each.run] = each
                span = entry.span if is_reachable and each.call.is_kept else None
                self._store.add(each.run, span, each.call)
                if each.call.made:
                    self._store.lineage.add(each.run.index, each.call.made)
        if entry.runs:
            self._unread.update(map(entry.variables.__getitem__, entry.step.written))
            self._unread.difference_update(entry.runs[-1].after)
        return not attempt.has_failed

    def flush(self) -> None:
        self._publish_backlog()
        for entry in [each for each in self._entries if each.ending.is_over]:
            is_whole = self._publish(entry)
            last = entry.runs[-1].call if entry.runs and entry.ending.error is None else None
            if last and last.leads_on and is_whole and entry.span is self._span:
                self._latest = dict(last.left or {})
            else:
                self._span, self._latest = None, {}
            self._entries.remove(entry)

    @keeping_settings
    @pausing_collection()  # objects that outlive a young collection bring a full one nearer
    def finalize(self) -> None:
        """Ends the span, and gives its runs their statistics."""
        self.flush()
        if runs := list(self._unchecked.values()):
            self._span, last = None, runs[-1]
            if last.badness is None:
                with guard("Some steps were not checked", self.admit):
                    last.badness = self._check(runs)
            self._store.mark_final([each.run for each in runs])
            self._badness = self._badness if last.badness is None else last.badness
            self._unchecked, self._unread, self._are_some_lost = {}, set(), False
        with guard("Some variables that were set between steps were not checked", self.admit):
            self._check_assigned()
        if not self._entries:
            self._store.journals.pop(self, None)

    def _check_assigned(self) -> None:
        """There is no run to blame for these. Inf is passed over: it is how a minimum starts."""
        assigned = set(self._assigned)
        for key, value in self._read_now(assigned.intersection(self._names)).items():
            if checking.has_new_nan(self._badness, key, value):
                self.admit(
                    f"The variable {self._names[key]} was set to NaN outside any step, after the "
                    "last one that used it. What set it was not recorded."
                )
        self._assigned -= assigned

    def _check(self, runs: Sequence[Unchecked]) -> Badness:
        started, last_user = time.perf_counter(), dict[Any, Unchecked]()
        for each in {id(each.call.variables): each for each in runs}.values():
            for op, key in each.call.variables.items():
                self._names[key] = op.name
                if key not in last_user or last_user[key].run.index < each.run.index:
                    last_user[key] = each
        now = {key: value for key, value in self._latest.items() if key in last_user}
        now |= self._read(last_user.keys() - now.keys())
        transfers.finish()
        # A change in one that a running call writes may be that call's doing.
        for entry in self._entries:
            for key in map(entry.variables.__getitem__, entry.step.written):
                if checking.has_changed(self._badness, key, now.get(key)):
                    del now[key]
        # One that was written after the last call says nothing about that call.
        for key in self._implied.intersection(now):
            last_user[key].after.setdefault(key, now[key])
        are_some_lost = self._are_some_lost or not self._unread.issubset(now)
        place = runs[-1].run.place
        before = place[0].keyframe.variables if place else {}
        if not self._entries:
            self._latest = {key: _shared(value, before.get(key)) for key, value in now.items()}
        self._reading_seconds = 2 * (time.perf_counter() - started)  # checking takes as long again
        are_some_lost |= bool(self._unread) and not self._sees_writes()
        badness = self._checker.check(runs, self._badness, are_some_lost)
        if are_some_lost and not all(each.run.is_checked for each in runs):
            self.admit("Some variables were overwritten, or freed, before they could be read.")
        return badness


def _shared(value: Any, earlier: Any) -> Any:
    are_arrays = isinstance(value, np.ndarray) and isinstance(earlier, np.ndarray)
    return earlier if are_arrays and can_share(value, earlier) else value
