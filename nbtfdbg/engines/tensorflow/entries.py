"""One call into TensorFlow while a journal holds it, and the runs that it becomes."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from nbtfdbg.engines.activation import this_thread
from nbtfdbg.engines.keras.training import running_job
from nbtfdbg.engines.tensorflow import internals, transfers
from nbtfdbg.engines.tensorflow.calls import Plan, Reader, Results, Taken
from nbtfdbg.engines.tensorflow.function_steps import FunctionStep
from nbtfdbg.engines.tensorflow.replay import StepCall, TensorFlowFork
from nbtfdbg.engines.tensorflow.runs import TensorFlowRun, Unchecked
from nbtfdbg.engines.tensorflow.steps import Step, lose_count
from nbtfdbg.engines.tensorflow.streams import Count, Streams
from nbtfdbg.graph.operation import Operation, Tensor
from nbtfdbg.replay.replayer import Replayer
from nbtfdbg.runs.calls import Values
from nbtfdbg.runs.errors import NotKeptError
from nbtfdbg.runs.feeds import FeedCopier
from nbtfdbg.runs.jobs import Job
from nbtfdbg.runs.memory import size_of
from nbtfdbg.runs.spans import Span
from nbtfdbg.runs.store import RunStore
from nbtfdbg.runtime.observer import Ending, Request


@dataclass(eq=False, slots=True)
class Entry:
    """A call from its start until the store has its `runs`. Once it has ended, `take` gives way to
    what it gave, which holds none of TensorFlow's batches."""

    step: Step
    variables: dict[Operation, Any]
    feeds: dict[Tensor, Any]
    uids: Mapping[Tensor, int]
    take: Callable[[Ending], Sequence[Taken]] | None
    is_loop: bool
    ending: Ending
    span: Span
    fresh_reads: Values
    position: Mapping[str, int] | None
    job: Job | None
    started: float
    nbytes: int  # of its feeds, roughly
    taken: Sequence[Taken] = ()
    count: Count | None = None  # of the step's seeded ops
    trial_start: Values | None = None  # the variables, if it is to put that count to the test
    runs: list[Unchecked] | None = None


class RunMaker:
    """For one journal. Hold the store's lock around each use."""

    def __init__(self, store: RunStore, read: Reader) -> None:
        self.replayer = Replayer(TensorFlowFork)
        self._copier = FeedCopier(store.memory.budget, transfers.is_copy)
        self._store, self._read = store, read
        self._finalize_all = store.finalize
        self._streams: dict[Step, Streams] = {}

    def take_trial_seconds(self) -> float:
        """What it took to test the counts of seeded ops, since this was last asked."""
        return sum(each.take_seconds() for each in self._streams.values())

    def entry_for(
        self, plan: Plan, ending: Ending, span: Span, fresh_reads: Values, running: Sequence[Entry]
    ) -> Entry:
        entry = Entry(
            plan.step,
            plan.variables,
            plan.feeds,
            plan.uids,
            plan.taken,
            plan.is_loop,
            ending,
            span,
            fresh_reads,
            this_thread.position,
            plan.job or running_job(),
            time.perf_counter() - plan.seconds,
            self._copier.make_lasting(plan.feeds, plan.uids),
        )
        if plan.step.seeded and not plan.step.has_lost_count:
            self._note_count(entry, running)
        return entry

    def take(self, entry: Entry) -> None:
        if entry.take is not None:
            entry.span.seconds += time.perf_counter() - entry.started
            taken = entry.take(entry.ending)
            for each in taken:
                if each.feeds is not None:
                    entry.nbytes += self._copier.make_lasting(each.feeds)
            entry.taken, entry.take = taken, None

    def runs_of(self, entry: Entry, leads_on: bool) -> list[Unchecked]:
        """It `leads_on` if the next call may follow it in its span."""
        self.take(entry)
        step, variables, span, taken = entry.step, entry.variables, entry.span, entry.taken
        fetches, targets, calls = step.series.fetches, step.series.targets, list[StepCall]()
        for _, tapped, feeds, is_kept, made in taken:
            calls.append(
                StepCall(
                    Request(fetches, targets, entry.feeds if feeds is None else feeds),
                    tapped,
                    step=step,
                    variables=variables,
                    fresh_reads={} if calls else entry.fresh_reads,
                    is_kept=is_kept,
                    uids=entry.uids,
                    made=made,
                )
            )
        if calls and entry.count:
            self._count_draws(entry, calls, taken[-1].results)
        error = entry.ending.error
        if isinstance(error, Exception) and taken and entry.is_loop:
            failing = self._first_to_fail(span, calls)
            calls, error = (calls, None) if failing is None else (calls[: failing + 1], error)
        runs = []
        for number, (call, each) in enumerate(zip(calls, taken)):
            call.has_failed = error is not None and call is calls[-1]
            position = entry.position
            if number and position:
                position = {**position, "batch": position["batch"] + number}
            run = TensorFlowRun(
                call, error if call.has_failed else None, position, entry.job, self._finalize_all
            )
            runs.append(Unchecked(run, call, each.results, {}))
        if runs and not step.is_routine:
            self._read_after(entry, runs, leads_on)
        self._store.memory.dropped_runs += sum(not call.is_kept for call in calls)
        return runs

    def _read_after(self, entry: Entry, runs: Sequence[Unchecked], leads_on: bool) -> None:
        """Reads the variables that could not be had again, or checked, when the span ends."""
        step, variables, last = entry.step, entry.variables, runs[-1]
        held = [] if step.returns_scalars else [*(last.results or ())]
        is_alone = leads_on and not step.shares_variables
        if is_alone and step.writes and not last.call.can_advance and entry.ending.error is None:
            last.call.left = self._read([variables[op] for op in step.written])
            last.after = entry.fresh_reads | last.call.left
        elif step.replaced:
            last.after = self._read([variables[op] for op in step.replaced])
            held += last.after.values()
        # They are let go when the span ends, so they bring that nearer.
        entry.span.call_bytes += sum(map(_size_of, held))

    def _first_to_fail(self, span: Span, more: Sequence[StepCall]) -> int | None:
        """Of the steps whose batches one call drew. None if it was the drawing that failed."""
        transfers.finish()
        calls = [*span.calls, *more]
        for number, call in enumerate(more):
            if not call.is_kept:
                return len(more) - 1  # whose batch, or the one after it, was drawn last
            try:
                self.replayer.after(span.keyframe, calls, len(span.calls) + number)
            except NotKeptError:
                return number
        self.replayer.forget(calls)
        return None

    def _note_count(self, entry: Entry, running: Sequence[Entry]) -> None:
        step = entry.step
        assert isinstance(step, FunctionStep)
        if any(each.step is step for each in running):  # either may draw first
            lose_count(self._store, step)
        streams = self._streams.get(step) or self._streams.setdefault(step, Streams(step))
        entry.count = streams.count
        if streams.is_trial_due(entry.span):
            entry.trial_start = self._read(list(entry.variables.values()))

    def _count_draws(self, entry: Entry, calls: Sequence[StepCall], results: Results) -> None:
        step, variables, count = entry.step, entry.variables, entry.count
        if count is None or step.has_lost_count:
            return
        streams, has_failed = self._streams[step], entry.ending.error is not None
        if entry.trial_start is None or results is None:
            read = functools.partial(self._read, variables.values())
            is_known = streams.follow(count, calls, read, has_failed)
        else:
            written = [variables[op] for op in step.written]
            outcome = [*results, *map(self._read(written).get, written)]
            is_known = streams.try_out(count, calls, entry.span, entry.trial_start, outcome)
        if not is_known:
            for call in calls:
                call.draws = None
            lose_count(self._store, step)


def _size_of(value: Any) -> int:
    return internals.size_of(value) if isinstance(value, internals.EagerTensor) else size_of(value)
