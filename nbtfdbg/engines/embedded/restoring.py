"""Puts a recorded state back into an embedded session."""

from __future__ import annotations

from collections.abc import Collection

import numpy as np

from nbtfdbg.engines.embedded.journal import EmbeddedRun
from nbtfdbg.engines.restoring import Assignment, Declared
from nbtfdbg.graph.keys import GraphKeys
from nbtfdbg.ops.state.variables import DECLARATION_TYPES
from nbtfdbg.replay.states import StartingState
from nbtfdbg.runs.run import StoredRun
from nbtfdbg.runtime.executor import Executor


def recorded_session(run: StoredRun) -> EmbeddedVariables | None:
    """None once it is closed."""
    executor = run.executor() if isinstance(run, EmbeddedRun) else None
    return None if executor is None else EmbeddedVariables(executor)


class EmbeddedVariables:
    def __init__(self, executor: Executor) -> None:
        self._executor, graph = executor, executor.graph
        self.graph: object = graph
        self.declared = {
            op.name: Declared(op.name, op.attrs["dtype"].base_dtype.numpy, op.attrs["shape"])
            for op in graph.get_operations()
            if op.type in DECLARATION_TYPES
        }
        variables = graph.get_collection(GraphKeys.TRAINABLE_VARIABLES)
        self.trainable: Collection[str] = [variable.op.name for variable in variables]

    def made(self, state: StartingState) -> bool:
        return isinstance(state.run, EmbeddedRun) and state.run.executor() is self._executor

    def assignment(self, values: dict[str, np.ndarray]) -> Assignment:
        executor = self._executor

        def assign() -> None:
            with executor.turn:
                for name, value in values.items():
                    executor.state.variable(executor.graph.get_operation_by_name(name)).assign(
                        value
                    )

        return assign

    def assignment_of_the_rest(self, state: StartingState) -> Assignment:
        """With its random streams, the run gives the same bits again."""
        own, keyframe = self._executor.state, state.keyframe

        def assign() -> None:
            with self._executor.turn:
                if not state.run.is_recomputed:
                    own.version += 1
                    own.tables |= keyframe.tables
                    own.random_counters = dict(keyframe.random_counters)
                    own.entropy = keyframe.entropy

        return assign
