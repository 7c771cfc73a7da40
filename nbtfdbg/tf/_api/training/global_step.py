"""The variable that counts training steps."""

from __future__ import annotations

from typing import Any

from nbtfdbg.graph import dtypes
from nbtfdbg.graph.graph import Graph, get_default_graph
from nbtfdbg.graph.keys import GraphKeys
from nbtfdbg.tf._api.state.initializers import Zeros
from nbtfdbg.tf._api.state.variable_scopes import get_variable
from nbtfdbg.tf._api.state.variables import Variable


def get_global_step(graph: Graph | None = None) -> Any:
    """The step counter: the one in its collection, or else the variable of its name, or None."""
    graph = graph or get_default_graph()
    found = graph.get_collection(GraphKeys.GLOBAL_STEP) or graph.get_collection(
        GraphKeys.GLOBAL_VARIABLES, f"{GraphKeys.GLOBAL_STEP}:0$"
    )
    if len(found) > 1:
        raise ValueError(f"The graph has several global steps: {[step.name for step in found]}.")
    if found and not (found[0].dtype.is_integer and found[0].shape.is_compatible_with([])):
        raise TypeError(f"The global step must be an integer scalar, but is {found[0]!r}.")
    return found[0] if found else None


def create_global_step(graph: Graph | None = None) -> Variable:
    graph = graph or get_default_graph()
    if get_global_step(graph) is not None:
        raise ValueError("The global step already exists. Use tf.train.get_or_create_global_step.")
    collections = [GraphKeys.GLOBAL_VARIABLES, GraphKeys.GLOBAL_STEP]
    with graph.as_default():
        return get_variable(
            GraphKeys.GLOBAL_STEP, [], dtypes.int64, Zeros, trainable=False, collections=collections
        )


def get_or_create_global_step(graph: Graph | None = None) -> Any:
    step = get_global_step(graph)
    return create_global_step(graph) if step is None else step


def global_step(sess: Any, global_step_tensor: Any) -> int:
    return int(sess.run(global_step_tensor))
