"""Variables that no program has, on which recorded calls are taken again."""

from __future__ import annotations

import collections
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol, TypeVar

import numpy as np

from nbtfdbg.graph.errors import AbortedError, OpError
from nbtfdbg.graph.graph import Graph
from nbtfdbg.graph.operation import Operation, Tensor
from nbtfdbg.graph.state import RunContext, State
from nbtfdbg.replay.sandbox import Feeds, Sandbox
from nbtfdbg.runs.calls import Call, Keyframe
from nbtfdbg.runs.trace import Tracer
from nbtfdbg.runtime.executor import Executor
from nbtfdbg.runtime.nodes import KernelProvider
from nbtfdbg.runtime.observer import Observer, Request

OwnCall = TypeVar("OwnCall", bound=Call, contravariant=True)


class Fork(Protocol[OwnCall]):
    """All that an engine supplies for replay. Each takes the `Call`s that its own journal made.

    If it `is_exact`, `recompute` gives the very bits that the program had, and so also advances.
    """

    is_exact: bool

    def restore(self, keyframe: Keyframe) -> None: ...

    def advance(self, call: OwnCall, with_results: bool = False) -> Sequence[Any] | None:
        """Takes a call in the way that the program did. Raises our `OpError`, whoever runs it."""

    def keyframe(self, call: OwnCall | None = None) -> Keyframe:
        """The present state, or with a call, the one that it would begin with."""

    def recompute(self, call: OwnCall, observers: Sequence[Observer]) -> OpError | None:
        """Shows a call to the observers, op by op. Gives the error that ended it, if one did."""

    def sandbox(self, graph: Graph, start: Keyframe, feeds: Feeds) -> Sandbox:
        """For another graph, with the lookup tables that are in `start` or among the `feeds`."""

    def release(self) -> None:
        """Frees what it can. It is restored before its next use."""


class Measured(Observer):
    """Makes a run share its plan and its buffers with a traced one, which is measured too."""

    wants_statistics = True


class ExecutorFork:
    """On our executor. `provider` says whose kernels that runs."""

    is_exact = True

    def __init__(self, graph: Graph, provider: KernelProvider) -> None:
        self.state = State(entropy=0)
        self.recalled: set[Operation] = set()  # the ops whose recorded outcomes were used
        self._executor = Executor(graph, self.state, provider)
        self._start: Keyframe | None = None

    def restore(self, keyframe: Keyframe) -> None:
        keyframe.restore(self.state)
        self._start = keyframe

    def advance(self, call: Call, with_results: bool = False) -> Sequence[Any] | None:
        return self.run(call, [Measured()]) if call.changed_state or with_results else None

    def keyframe(self, call: Call | None = None) -> Keyframe:
        return Keyframe.of(self.state, self._start)

    def recompute(self, call: Call, observers: Sequence[Observer]) -> OpError | None:
        try:
            self.run(call, observers)
        except OpError as error:
            return error.with_traceback(None)
        return None

    def sandbox(self, graph: Graph, start: Keyframe, feeds: Feeds) -> Sandbox:
        fork = ExecutorFork(graph, self._executor.provider)
        fork.restore(Keyframe({}, start.tables))
        return _ExecutorSandbox(fork)

    def release(self) -> None:
        self._start = None

    def run(self, call: Call, observers: Sequence[Observer]) -> list[Any]:
        tracer = next((each for each in observers if isinstance(each, Tracer)), None)
        context = _ReplayContext(self.state, call, tracer, self.recalled)
        return self._executor.run(call.request, observers, context)


class _ExecutorSandbox:
    def __init__(self, fork: ExecutorFork) -> None:
        self._fork = fork

    def assign(self, values: Mapping[Operation, np.ndarray]) -> None:
        for op, value in values.items():
            self._fork.state.variable(op).assign(value)

    def read(self, variables: Sequence[Operation]) -> list[np.ndarray]:
        return [self._fork.state.variable(op).read().copy() for op in variables]

    def run(
        self, fetches: Sequence[Tensor], targets: Sequence[Operation], feeds: Feeds
    ) -> Sequence[np.ndarray]:
        return self._fork.run(Call(Request(tuple(fetches), tuple(targets), feeds)), ())

    def close(self) -> None:
        self._fork.release()


def as_recorded(op: Operation, context: RunContext, *_: object) -> list[Any]:
    """The kernel of an op that a replay does not run."""
    return context.call_outside(op, list)


class _ReplayContext(RunContext):
    """Stands in for the world, which a step must not touch twice. It also tells a tracer what goes
    into containers and comes out."""

    def __init__(
        self, state: State, call: Call, tracer: Tracer | None, recalled: set[Operation]
    ) -> None:
        super().__init__(state)
        self._call, self._tracer, self._recalled = call, tracer, recalled
        # By name, since a replay may take the ops in another order, or on a copy of the graph.
        self._outcomes: dict[str, list[Any]] = collections.defaultdict(list)
        for op, outcome in reversed(call.outcomes):
            self._outcomes[op.name].append(outcome)

    def call_outside(self, op: Operation, function: Callable[[], list[Any]]) -> list[Any]:
        self._recalled.add(op)
        if not self._outcomes[op.name]:
            return self._call.without_outcome(op, function)
        if not isinstance(outcome := self._outcomes[op.name].pop(), list):
            raise AbortedError(None, op, "The recorded run got no result here.")
        return outcome

    def keep(self, value: np.ndarray, input: int, offset: int = 0) -> np.ndarray:
        kept = super().keep(value, input, offset)
        if self._tracer:
            self._tracer.keep(kept, input, offset)
        return kept

    def recall(self, kept: np.ndarray, offset: int = 0) -> np.ndarray:
        if self._tracer:
            self._tracer.recall(kept, offset)
        return kept
