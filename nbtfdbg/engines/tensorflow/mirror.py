"""Lets observers, such as the dumper and the tracer, look on at TensorFlow's steps.

TensorFlow takes each step untouched. The step is then computed again op by op, on copies of the
variables that it began with, and that is what the observers see.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from nbtfdbg.engines.activation import Watch
from nbtfdbg.engines.tensorflow import transfers
from nbtfdbg.engines.tensorflow.calls import Listener, Plan, Reader
from nbtfdbg.engines.tensorflow.journal import Journal
from nbtfdbg.engines.tensorflow.kernels import as_our_error
from nbtfdbg.engines.tensorflow.replay import StepCall
from nbtfdbg.runs.calls import Values
from nbtfdbg.runtime.guard import Admit
from nbtfdbg.runtime.observer import Ending, Observer, Request


def listener_for(watch: Watch, read: Reader, sees_writes: Callable[[], bool]) -> Listener:
    if watch.observers is None:
        return Journal(watch.store, read, sees_writes)
    return Mirror(watch.observers, read, watch.store.admit)


class Mirror:
    """A `Listener` that keeps nothing, and reads the variables anew for each call."""

    def __init__(self, observers: Callable[[], list[Observer]], read: Reader, admit: Admit) -> None:
        self.admit = admit
        self._observers = observers
        self._read = read
        self._open: dict[Ending, tuple[Plan, Values]] = {}

    def before_write(self, variable: Any) -> None:
        pass

    def after_write(self, variable: Any) -> None:
        pass

    def run_that_left(self, variable: Any) -> None:
        return None

    def begin(self, plan: Plan, ending: Ending) -> None:
        self._open[ending] = plan, self._read(list(plan.variables.values()))

    def end(self) -> Exception | None:
        refusal = None
        for ending in [each for each in list(self._open) if each.is_over]:
            opened = self._open.pop(ending, None)
            if opened and isinstance(ending.error, Exception | None):
                refusal = self._show(*opened, ending)
        return refusal

    def _show(self, plan: Plan, start: Values, ending: Ending) -> Exception | None:
        step, fork, error = plan.step, None, None
        failure = as_our_error(ending.error) if ending.error else None
        steps = plan.taken(ending)
        transfers.finish()
        for taken in steps:
            if not taken.is_kept:
                self.admit("Some steps were left out, since their batches did not fit in memory.")
                return None
            feeds = plan.feeds if taken.feeds is None else taken.feeds
            request = Request(step.series.fetches, step.series.targets, feeds, callers=step.callers)
            call = StepCall(
                request, taken.tapped, step=step, variables=plan.variables, failure=failure
            )
            fork = fork or call.on_executor(dict(start))
            error = fork.recompute(call, self._observers())
            if request.refusal is not None:
                return request.refusal
            if error is not None:
                break
        if (error is None) != (failure is None):
            how = f"stopped ({error.message})" if error else "lacks TensorFlow's error"
            self.admit(f"The replay of {', '.join(step.series.names):.80} {how}.")
        return None
