"""The executor's observation point. Recording, replay and tracing all look on from here."""

from __future__ import annotations

import contextlib
import contextvars
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from nbtfdbg.graph.operation import Operation, Tensor
from nbtfdbg.runtime.guard import guard, warn

if TYPE_CHECKING:
    from nbtfdbg.runtime.executor import Executor

# The pass through each enclosing loop, outermost first. Outside loops it is empty.
Iteration = tuple[int, ...]


class Dead:
    """The value of a tensor on a branch that was not taken."""

    def __repr__(self) -> str:
        return "DEAD"


DEAD = Dead()


@dataclass(slots=True)
class Request:
    """What one run is asked for. If its feeds were unusable, `refusal` is the error to raise.

    If hooks added to it, `callers` has the fetches and targets that the program itself asked for.
    """

    fetches: tuple[Tensor, ...]
    targets: tuple[Operation, ...]
    feeds: Mapping[Tensor, Any]
    refusal: Exception | None = None
    callers: frozenset[Tensor | Operation] | None = None


@dataclass(eq=False, slots=True)
class Ending:
    """How a run ended. Whoever makes the run fills this in with bare assignments, which Ctrl-C
    cannot come between, so that what an interrupt cut short can be finished later."""

    is_over: bool = False
    error: BaseException | None = None
    results: Sequence[Any] | None = None
    objection: Exception | None = None  # an observer's, which is raised although the run went well


@dataclass(eq=False, slots=True, weakref_slot=True)
class TableLayout:
    """What the rows of a statistics table describe. Many runs share one layout.

    A row holds `kernels.statistics.FIELDS`. `variables` gives the rows of the variables that the
    table's ops touched, as those ops left them. Tensors that are the same in every run have
    their rows in `fixed`.
    """

    rows: dict[Tensor, int] = field(default_factory=dict)
    variables: dict[Operation, int] = field(default_factory=dict)
    fixed: dict[Tensor, np.ndarray] = field(default_factory=dict)
    shapes: dict[Tensor, tuple[int, ...]] = field(default_factory=dict)

    def part(self, done: Container[Operation]) -> TableLayout:
        """For a table that only some of its ops got to fill."""
        return TableLayout(
            rows={tensor: row for tensor, row in self.rows.items() if tensor.op in done},
            fixed={tensor: row for tensor, row in self.fixed.items() if tensor.op in done},
            shapes={tensor: shape for tensor, shape in self.shapes.items() if tensor.op in done},
        )


class Table(NamedTuple):
    """The statistics of some of a run's tensors."""

    layout: TableLayout
    iteration: Iteration
    rows: np.ndarray

    def row_of(self, tensor: Tensor) -> np.ndarray:
        layout = self.layout
        return self.rows[layout.rows[tensor]] if tensor in layout.rows else layout.fixed[tensor]


class Observer:
    """Looks on during one run. It must change nothing, and copy any array that it keeps.

    Statistics are gathered inside the compiled program and cost little. Asking for values makes
    the executor stop after each op, though it runs the same kernels on the same memory.
    """

    wants_statistics = False
    wants_values = False
    # If statistics of only some tensors are wanted, these. Tables may have others all the same.
    # None asks for all but those inside loops that only carry values made elsewhere.
    measured_tensors: frozenset[Tensor] | None = None

    def admit(self, sentence: str) -> None:
        """Tells the user that this observer failed."""
        warn(sentence)

    def run_started(self, executor: Executor, request: Request) -> None:
        """Nothing has run yet, and no other thread can touch the executor's state."""

    def statistics(self, tables: Sequence[Table]) -> None:
        """Some ops are done. The tables are the observer's to keep."""

    def before_op(self, op: Operation, iteration: Iteration, inputs: Sequence[Any]) -> None:
        """An op is about to run. A variable that it may write is a `VariableBuffer`."""

    def after_op(self, op: Operation, iteration: Iteration, outputs: Sequence[Any]) -> None:
        """The op ran. The untaken output of a `Switch` is `DEAD`."""

    def called_outside(self, op: Operation, outcome: list[Any] | BaseException) -> None:
        """An op did something that a replay must not repeat."""

    def run_ended(self, results: Sequence[Any] | None, error: BaseException | None) -> None:
        """The run gave `results`, one for each fetch, or raised `error`."""


class Guarded(Observer):
    """An observer of the user's own run. If it fails, it sees no more, and the run goes on."""

    def __init__(self, watcher: Callable[[], Observer]) -> None:
        self.observer = _BYSTANDER
        with guard(_UNSEEN, warn):
            self.observer = watcher()

    @property
    def measured_tensors(self) -> frozenset[Tensor] | None:  # type: ignore[override]
        return self.observer.measured_tensors

    def _give_up(self, sentence: str) -> None:
        failed, self.observer = self.observer, _BYSTANDER
        failed.admit(sentence)

    def run_started(self, executor: Executor, request: Request) -> None:
        with guard(_UNSEEN, self._give_up):
            self.observer.run_started(executor, request)
        self.wants_statistics = self.observer.wants_statistics
        self.wants_values = self.observer.wants_values

    def statistics(self, tables: Sequence[Table]) -> None:
        try:
            self.observer.statistics(tables)
        except Exception:  # a loop calls this on every pass, so the guard is made only when needed
            with guard(_UNSEEN, self._give_up):
                raise

    def before_op(self, op: Operation, iteration: Iteration, inputs: Sequence[Any]) -> None:
        with guard(_UNSEEN, self._give_up):
            self.observer.before_op(op, iteration, inputs)

    def after_op(self, op: Operation, iteration: Iteration, outputs: Sequence[Any]) -> None:
        with guard(_UNSEEN, self._give_up):
            self.observer.after_op(op, iteration, outputs)

    def called_outside(self, op: Operation, outcome: list[Any] | BaseException) -> None:
        with guard(_UNSEEN, self._give_up):
            self.observer.called_outside(op, outcome)

    def run_ended(self, results: Sequence[Any] | None, error: BaseException | None) -> None:
        with guard(_UNSEEN, self._give_up):
            self.observer.run_ended(results, error)


_BYSTANDER = Observer()
_UNSEEN = "A run was not seen whole"

# Each of these is asked for an observer at the start of every session's every run.
watchers: list[Callable[[], Observer]] = []
# The graph collection of those that are asked only about that graph's runs.
GRAPH_WATCHERS = ("watchers",)
is_watched = contextvars.ContextVar("is_watched", default=True)


@contextlib.contextmanager
def unwatched() -> Iterator[None]:
    """Hides from both kinds this thread's bookkeeping, such as a hook's read of the step."""
    token = is_watched.set(False)
    try:
        yield
    finally:
        is_watched.reset(token)
