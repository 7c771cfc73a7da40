"""Puts recorded values back into TensorFlow's variables: a session's, or eager ones."""

from __future__ import annotations

from collections.abc import Collection, Iterable

import numpy as np
import tensorflow as tf

from nbtfdbg.engines.restoring import Assignment, Declared, refusal
from nbtfdbg.engines.tensorflow import internals
from nbtfdbg.engines.tensorflow.functions import Resource
from nbtfdbg.graph.shapes import TensorShape
from nbtfdbg.ops.state.variables import DECLARATION_TYPES
from nbtfdbg.replay.states import StartingState, Use
from nbtfdbg.runs.run import StoredRun
from nbtfdbg.runtime.observer import unwatched


def _declared(name: str, dtype: tf.DType, sizes: Iterable[int | None] | None) -> Declared:
    return Declared(name, np.dtype(dtype.as_numpy_dtype), TensorShape(sizes))


def is_in_graph(variable: object) -> bool:
    return isinstance(getattr(variable, "initializer", None), tf.Operation)


def default_session() -> internals.BaseSession | None:
    return tf.compat.v1.get_default_session()


def _session_of(run: StoredRun) -> internals.BaseSession | None:
    keys = (key for key in run.variables_used() if isinstance(key, tuple))
    return next((owner.session() for owner, _ in keys), None)


def recorded_session(run: StoredRun) -> TensorFlowVariables | None:
    """None once it is closed."""
    session = _session_of(run)
    return None if session is None or internals.is_closed(session) else TensorFlowVariables(session)


class TensorFlowVariables:
    """New ops would shift later seeds, and a graph may be finalized. So each value is fed to an
    assignment that the graph has already, which is the variable's initializer."""

    def __init__(self, session: internals.BaseSession) -> None:
        if internals.is_closed(session):
            raise refusal("the session is closed")
        self._session, self.declared = session, dict[str, Declared]()
        self.graph: object = session.graph
        for op in session.graph.get_operations():
            if op.type in DECLARATION_TYPES:
                shape = tf.TensorShape(op.get_attr("shape"))
                sizes = None if shape.rank is None else shape.as_list()
                self.declared[op.name] = _declared(op.name, op.get_attr("dtype"), sizes)
        variables = session.graph.get_collection(tf.compat.v1.GraphKeys.TRAINABLE_VARIABLES)
        self.trainable: Collection[str] = [variable.op.name for variable in variables]

    def made(self, state: StartingState) -> bool:
        return _session_of(state.run) is self._session

    def assignment(self, values: dict[str, np.ndarray]) -> Assignment:
        # Variables may share the tensor that they start from, and a run can feed it only once.
        rounds: list[tuple[list[tf.Operation], dict[str, np.ndarray]]] = []
        for name, value in values.items():
            op = self._initializer(name)
            fed = op.inputs[1].name
            if not (free := [each for each in rounds if fed not in each[1]]):
                rounds += (free := [([], {})])
            free[0][0].append(op)
            free[0][1][fed] = value.copy()

        def assign() -> None:
            with unwatched():
                for ops, feeds in rounds:
                    self._session.run(ops, feeds)

        return assign

    def _initializer(self, name: str) -> tf.Operation:
        graph = self._session.graph
        for op in graph.get_operation_by_name(name).outputs[0].consumers():
            is_plain = op.type in ("Assign", "AssignVariableOp") and not op.control_inputs
            is_plain = is_plain and op.inputs[0].op.name == name and internals.always_runs(op)
            if is_plain and graph.is_feedable(op.inputs[1]):
                return op
        raise refusal(f"the graph has no assignment to {name} that can be fed")

    def assignment_of_the_rest(self, state: StartingState) -> Assignment:
        """TensorFlow keeps the streams of its random ops out of reach."""
        return lambda: None


class EagerVariables:
    """Gathers values for handles. `uses` has the recorded variables that are still alive."""

    def __init__(self, state: StartingState) -> None:
        self.state = state
        self.uses: dict[int, list[Use]] = {}
        self._handles: dict[int, tf.Tensor] = {}
        self._values: dict[int, np.ndarray] = {}
        for use in state.uses:
            if (handle := live_handle(use)) is not None:
                self._handles[id(handle)] = handle
                self.uses.setdefault(id(handle), []).append(use)

    @staticmethod
    def declared(name: str, handle: tf.Tensor) -> Declared:
        if tf.is_symbolic_tensor(handle) or not (kind := internals.variable_type(handle)):
            raise refusal(f"{name} is in a graph, so pass the session that has its value")
        return _declared(name, tf.as_dtype(kind[0]), kind[1])

    def put(self, name: str, handle: tf.Tensor, value: np.ndarray) -> None:
        self._handles[id(handle)] = handle
        self._values[id(handle)] = self.declared(name, handle).checked(value)

    def put_recorded(self, keys: Iterable[int]) -> None:
        """The handles with these identities get their own values, if they are known."""
        for key in keys:
            if (value := self.state.value(uses := self.uses.get(key, []))) is not None:
                self.put(uses[0].op.name, self._handles[key], value)

    def assignment(self) -> Assignment:
        if not self._values:
            raise refusal(f"no variable was given that run {self.state.run.index} has a value for")

        def assign() -> None:
            with tf.init_scope():
                for key, value in self._values.items():
                    tensor = internals.new_tensor(value.copy())
                    tf.raw_ops.AssignVariableOp(resource=self._handles[key], value=tensor)

        return assign


def live_handle(use: Use) -> tf.Tensor | None:
    variable = use.run.identity(use.op)
    return variable.handle() if isinstance(variable, Resource) else None
