"""One call into TensorFlow, shown to all who watch it. Functions and sessions both come here."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from nbtfdbg.engines.tensorflow.steps import Step
from nbtfdbg.graph.operation import Operation, Tensor
from nbtfdbg.runs.calls import Outcome, Values
from nbtfdbg.runs.jobs import Job
from nbtfdbg.runs.spans import ReplayedRun
from nbtfdbg.runtime.guard import Admit, guard
from nbtfdbg.runtime.observer import Ending

# Gives the present values of variables, and leaves out those that it cannot read. Like the
# arrays of feeds and taps, they may be waiting for `transfers.finish`.
Reader = Callable[[Collection[Any]], Values]
Results = Sequence[Any] | None


class Taken(NamedTuple):
    """One step that a call took. Most calls take one, and are given its feeds beforehand.

    `results` has a value for each fetch, or is None if they were not seen. Unless `is_kept`, there
    was no room for the feeds.
    """

    results: Results
    tapped: Sequence[Outcome] = ()
    feeds: dict[Tensor, Any] | None = None
    is_kept: bool = True
    made: range = range(0)  # the uids of the tensors that it made


class Plan(NamedTuple):
    """A call that is about to be made. `taken` says what it did, and may be asked twice. The feeds
    in both are the listener's to keep and change."""

    step: Step
    feeds: dict[Tensor, Any]
    variables: dict[Operation, Any]
    taken: Callable[[Ending], Sequence[Taken]]
    is_loop: bool = False  # its error may come from any of its steps, or from drawing a batch
    seconds: float = 0  # that it has already taken, as an eager step has
    job: Job | None = None  # if it is not the one that is running
    uids: Mapping[Tensor, int] = {}  # of the eager tensors among the feeds


class Listener(Protocol):
    """A recording's `Journal`, or the `Mirror` of a dump or a trace."""

    admit: Admit

    def begin(self, plan: Plan, ending: Ending) -> None: ...

    def end(self) -> Exception | None:
        """Gives an error for the program: it is to stop, or a dump's watch cannot be had."""

    def before_write(self, variable: Any) -> None:
        """Something other than a recorded call is about to change a variable."""

    def after_write(self, variable: Any) -> None:
        """It has, with or without that warning."""

    def run_that_left(self, variable: Any) -> ReplayedRun | None:
        """One whose replay leaves the variable as it is now, unless the next call must read it."""


def listened_to(
    listeners: Sequence[tuple[Listener, Plan]],
    execute: Callable[[], Any],
    late_error: Callable[[], Exception | None] | None = None,
) -> Any:
    """Gives what `execute` does. `late_error` has an error that the program will only get later."""
    ending, refusal = Ending(), None
    try:
        for listener, plan in listeners:
            with guard("A step was not recorded", listener.admit):
                listener.begin(plan, ending)
        results = execute()
        ending.results = results or ()
        ending.error = late_error() if late_error else None
    except BaseException as error:
        ending.error = error
        raise
    finally:
        ending.is_over = True
        for listener, _ in listeners:
            with guard("A step was not recorded", listener.admit):
                refusal = listener.end() or refusal
        ending.error = None  # whose traceback holds this frame
    if refusal is not None:
        raise refusal
    return results
