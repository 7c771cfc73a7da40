"""One recorded call, whichever engine ran it and wherever its values are kept."""

from __future__ import annotations

import operator
import weakref
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar

import numpy as np

from nbtfdbg.graph.graph import Graph
from nbtfdbg.graph.operation import Operation, Tensor
from nbtfdbg.kernels.statistics import TensorStats, stats_from_row, tensor_stats
from nbtfdbg.runs.errors import NotKeptError
from nbtfdbg.runs.jobs import Batch, Job
from nbtfdbg.runs.sequence import Runs
from nbtfdbg.runs.trace import Trace
from nbtfdbg.runtime.nodes import only_carries
from nbtfdbg.runtime.observer import Iteration, Table
from nbtfdbg.runtime.profile import Profile

_LARGE_TRACE = 2**30  # bytes
Item = TypeVar("Item")
IterationChoice = int | tuple[int, ...] | None


class Named(Protocol):
    """A tensor, op or variable of any engine, or a Keras layer."""

    @property
    def name(self) -> str: ...


TensorName = str | Named


@dataclass(eq=False)
class Series:
    """The runs that were asked for the same things."""

    graph: Graph
    fetches: tuple[Tensor, ...]
    targets: tuple[Operation, ...]
    runs: Runs = field(default_factory=Runs)
    function: str | None = None  # on real TensorFlow, what was called
    # The feeds that become indices which the engine does not check, as XLA does not. With
    # each, whether its columns go to different places.
    index_feeds: Mapping[Tensor, bool] = field(default_factory=dict)
    # Gives `graph` the ops and lines that are slow to add. Until then it has what tables refer to.
    finish: Callable[[], Graph] | None = None
    trace_bytes = 0  # the size of all of a run's tensors, once one was replayed

    @property
    def is_large(self) -> bool:
        """Whether a trace is known to take many seconds, so that only few should be made."""
        return self.trace_bytes > _LARGE_TRACE

    @property
    def program(self) -> object:
        """Within this, a name means one op: a graph, or all of a function's traces."""
        return self.graph if self.function is None else self.runs

    @property
    def names(self) -> list[str]:
        if self.function is not None:
            return [self.function]
        return [tensor.name for tensor in self.fetches] + [op.name for op in self.targets]


class StoredRun:
    """One call. `index` counts all runs, and `step` those with the same fetches, both from 0.

    `error` is what the call raised, if anything. An engine's subclass supplies `trace`.
    """

    __slots__ = (
        "__weakref__",
        "_raised",
        "has_partial_statistics",
        "index",
        "is_aftermath",
        "lasting_error",
        "series",
        "step",
        "tables",
    )
    is_recomputed = False  # its values come from other kernels than those that the program ran
    has_our_kernels = True  # for its replay, as a saved run has, whatever engine ran it
    is_final = True  # its tables are complete
    position: Mapping[str, int] | None = None  # Keras's "epoch" and "batch"
    job: Job | None = None
    has_every_tensor = True  # which the rules for silent faults rely on
    counts_are_exact = True  # some dumps say only whether a tensor has any NaN or Inf

    def __init__(self, series: Series, tables: list[Table], error: BaseException | None) -> None:
        self.index = self.step = -1  # until a recording takes it
        self.error = error
        self.series = series
        self.tables = tables
        self.has_partial_statistics = False
        self.is_aftermath = False  # it has NaN from a fault in an earlier run

    @property
    def error(self) -> BaseException | None:
        raised = self._raised() if self._raised else None
        return self.lasting_error if raised is None else raised

    @error.setter
    def error(self, error: BaseException | None) -> None:
        """An error's traceback holds the program's frames, and with them its models. So once the
        program lets go of the error, a copy stands for it."""
        self.lasting_error = None if error is None else without_traceback(error)
        self._raised = weakref.ref(error) if type(error).__weakrefoffset__ else None

    @property
    def graph(self) -> Graph:
        return self.series.finish() if self.series.finish else self.series.graph

    @property
    def phase(self) -> str | None:
        return self.job.phase if self.job else None

    def batch(self) -> Batch:
        """Keras's inputs, targets and sample weights. A run may have several batches, as that of
        `predict` with `steps_per_execution` has, which are joined."""
        model, fed = self.series.graph.model, self.fed_values()
        parts = defaultdict(list)
        for tensor, data_field in model.fields.items() if model else ():
            if np.ndim(fed[tensor]):
                parts[data_field].append(fed[tensor])
        return {
            key: np.concatenate(own) if len(own) > 1 else own[0]
            for key, own in parts.items()
            if len({each.shape[1:] for each in own}) == 1
        }

    def tensor(self, name: TensorName, iteration: IterationChoice = None) -> np.ndarray:
        """The value that a tensor had. A variable's is the one that the run began with.

        In a loop, `iteration` says which pass; in nested loops it is a tuple, outermost first.
        Negative numbers count from the end.
        """
        tensor = self.resolve(name)
        value = self._choose(tensor, self.trace().values.get(tensor, {}), iteration)
        if not isinstance(value.array, np.ndarray):
            raise KeyError(f"{tensor.name} held no array in run {self.index}.")
        return value.array.copy()

    def stats(self, name: TensorName, iteration: IterationChoice = None) -> TensorStats:
        """The statistics that a tensor had. They need no replay, unless it only carries a value
        inside a loop, as a `Switch` or a read of a `TensorArray` does."""
        tensor = self.resolve(name)
        rows = dict(self.rows_of(tensor))
        if not rows and (self.has_partial_statistics or only_carries(tensor.op)):
            return tensor_stats(self.tensor(tensor, iteration))
        return stats_from_row(self._choose(tensor, rows, iteration))

    def __repr__(self) -> str:
        wanted = ", ".join(self.series.names)
        raised = f", raised {type(self.error).__name__}" if self.error else ""
        return f"<Run {self.index}: step {self.step} of {wanted:.80}{raised}>"

    def trace(self) -> Trace:
        """Every op's inputs and outputs. Raises `NotKeptError` if they cannot be had."""
        raise NotImplementedError

    def profile(self) -> Profile:
        """Each op's time and memory, in a replay. Raises `NotKeptError` if they cannot be had."""
        raise NotKeptError("This step cannot be replayed, so it cannot be timed.")

    @property
    def has_values(self) -> bool:
        """False if `trace` is known to be of no use. Asking costs no replay."""
        return True

    @property
    def was_interrupted(self) -> bool:
        return not isinstance(self.lasting_error, Exception | None)

    @property
    def is_checked(self) -> bool:
        """Whether a NaN or Inf in any of its fetches and variables would show in its tables."""
        return not self.was_interrupted

    def fed_values(self) -> Mapping[Tensor, Any]:
        return {tensor: value.array for tensor, value in self.trace().feeds.items()}

    def feed_numbers(self) -> Mapping[Tensor, int]:
        """Those of the fed tensors that another run may have made. See `Lineage`."""
        return {}

    def identity(self, variable: Operation) -> Hashable:
        """What is the same for one variable in all graphs that use it."""
        return variable

    def variables_used(self) -> Collection[Hashable]:
        """The identity of each."""
        return [variable for table in self.tables for variable in table.layout.variables]

    def variables_reset(self) -> Collection[Hashable]:
        """The identities of those that were bad, and were set to finite values before it."""
        return ()

    def was_assigned(self, variable: Operation) -> bool:
        """Whether the program is known to have set a variable, outside any run, before this one."""
        return False

    def outcomes(self) -> Sequence[Tensor]:
        """The tensors in which a NaN or Inf is a fault, as it is in a variable."""
        return self.series.fetches

    def own_tensor(self, tensor: Tensor) -> Tensor:
        """Or its namesake, if a function was traced again or a graph optimised anew."""
        graph = self.series.graph if self.series.finish else self.graph
        return tensor if tensor.graph is graph else graph.namesake(tensor)

    def rows_of(self, tensor: Tensor) -> Iterator[tuple[Iteration, np.ndarray]]:
        tensor = self.own_tensor(tensor)
        for table in self.tables:
            if tensor in table.layout.rows or tensor in table.layout.fixed:
                yield table.iteration, table.row_of(tensor)

    def variable_rows(self) -> dict[Operation, np.ndarray]:
        """The statistics of each variable that the run touched, as it left them."""
        return {
            variable: rows[row]
            for layout, _, rows in self.tables
            for variable, row in layout.variables.items()
        }

    def resolve(self, name: TensorName) -> Tensor:
        """A layer stands for its output, unless an op has its name."""
        graph = self.graph
        is_op = isinstance(name, str) and graph.has_op(name.partition(":")[0])
        if graph.model and not is_op and (tensor := graph.model.tensor_for(name)) is not None:
            return tensor
        if hasattr(name, "trainable_weights"):
            raise KeyError(f"The layer {getattr(name, 'name', '')} is not in run {self.index}.")
        return graph.get_tensor_by_name(_tensor_name(name))

    def _choose(
        self, tensor: Tensor, found: Mapping[Iteration, Item], choice: IterationChoice
    ) -> Item:
        passes = list(found)
        if not passes:
            raise KeyError(
                f"{tensor.name} has no value in run {self.index}: the run's fetches did not need "
                "it, its branch was not taken, or the run stopped before it."
            )
        depth = len(passes[0])
        if choice is None and len(passes) == 1:
            return found[passes[0]]
        wanted = () if choice is None else choice if isinstance(choice, tuple) else (choice,)
        if len(wanted) != depth:
            needs = "a number" if depth == 1 else f"a tuple of {depth} numbers"
            raise ValueError(
                f"{tensor.name} is in a loop and had {len(passes)} values: give iteration= {needs}."
                if depth
                else f"{tensor.name} is not in a loop, so it takes no iteration."
            )
        for level, number in enumerate(map(operator.index, wanted)):
            first, last = passes[0][level], passes[-1][level]
            passes = [
                p for p in passes if p[level] == (last + 1 + number if number < 0 else number)
            ]
            if not passes:
                gaps = "" if self.has_values else " A long loop's middle passes are not kept."
                raise KeyError(
                    f"{tensor.name} has no iteration {choice}; it ran in {first} to {last}.{gaps}"
                )
        return found[passes[0]]


def without_traceback(error: BaseException) -> BaseException:
    """A copy. The class's own constructor, which may take any arguments, is not called."""
    copy = type(error).__new__(type(error), *error.args)
    copy.args = error.args
    vars(copy).update(vars(error))
    return copy


def _tensor_name(given: TensorName) -> str:
    """An op's name stands for its first output, and a tensor or a variable for its name."""
    name = getattr(given, "path", None) or getattr(given, "name", given)
    if not isinstance(name, str):
        raise TypeError(f"Expected a tensor or its name, such as 'loss:0', but got {given!r:.80}.")
    return name if ":" in name else f"{name}:0"
