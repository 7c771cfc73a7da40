"""Lets observers, such as the dumper and the tracer, look on at TensorFlow's steps.

TensorFlow takes each step untouched. The step is then computed again op by op, on copies of the
variables that it began with, and that is what the observers see.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

from nbtfdbg.bridge.activation import Watch
from nbtfdbg.bridge.journal import Journal
from nbtfdbg.bridge.replay import Call, Snapshot, Values, recompute
from nbtfdbg.bridge.steps import Step, translating
from nbtfdbg.graph import errors
from nbtfdbg.graph.operation import Operation, Tensor
from nbtfdbg.runtime.observer import Request

Reader = Callable[[Collection[Any]], Values]


def journal_for(watch: Watch, read: Reader) -> Journal | Mirror:
    return Journal(watch.recording, read) if watch.observers is None else Mirror(watch, read)


class Mirror:
    """Stands where a `Journal` does, and keeps nothing."""

    def __init__(self, watch: Watch, read: Reader) -> None:
        self._watch = watch
        self._read = read

    def note_write(self, variable: Any) -> None:
        """Variables are read anew for each call."""

    @contextlib.contextmanager
    def recording_call(
        self, step: Step, feeds: Mapping[Tensor, Any], variables: dict[Operation, Any]
    ) -> Iterator[tuple[Call, list[Any]]]:
        start = Snapshot(self._read(list(variables.values())))
        request = Request(step.series.fetches, step.series.targets, feeds, callers=step.callers)
        call = Call(step, request, variables, {})
        try:
            yield call, []
        except Exception as error:
            self._show(call, start, _as_our_error(error))
            raise
        self._show(call, start, None)
        if request.refusal is not None:  # an observer was asked for what cannot be had
            raise request.refusal

    def _show(self, call: Call, start: Snapshot, failure: errors.OpError | None) -> None:
        assert self._watch.observers is not None
        recording = self._watch.recording
        subject = f"The replay of {', '.join(call.step.series.names):.80}"
        with translating(recording, subject):
            error = recompute(call, start.as_state(call), self._watch.observers(), failure)
            if (error is None) != (failure is None) and call.request.refusal is None:
                ending = f"stopped ({error.message})" if error else "lacks TensorFlow's error"
                recording._blind_spots[f"{subject} {ending}."] = None


def _as_our_error(error: Exception) -> errors.OpError:
    kind = getattr(errors, type(error).__name__, errors.UnknownError)
    return kind(None, None, getattr(error, "message", str(error)))
