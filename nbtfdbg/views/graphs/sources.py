"""From whatever the user has at hand to a graph of ours."""

from __future__ import annotations

from typing import Any

from tensorboard.compat.proto.graph_pb2 import GraphDef

from nbtfdbg.engines.keras.versions import is_layer
from nbtfdbg.formats.graph_import import import_graph
from nbtfdbg.graph.graph import Graph
from nbtfdbg.graph.operation import Operation, Tensor
from nbtfdbg.graph.walks import get_backward_walk_ops
from nbtfdbg.runtime.model import Model

_ACCEPTED = "a graph, tensors or ops, a function, a model or its path, a layer, or a recording"


def graph_and_ops(source: Any) -> tuple[Graph, list[Operation]]:
    """The ops are those that `source` points at, if any. TensorFlow's graphs are copied."""
    if isinstance(source, Model):  # Much of a SavedModel's graph only saves and restores it.
        return source.graph, next(iter(served_by(source).values()), [])
    if is_layer(source):
        from nbtfdbg.engines.keras.tracing import graph_of  # which imports TensorFlow

        return graph_of(source), []
    if hasattr(source, "get_concrete_function"):
        source = _traced(source)
    if hasattr(source, "SerializeToString") and hasattr(source, "node"):
        return _imported(source), []
    if hasattr(source, "as_graph_def"):
        return _ours(source), []
    parts = list(source) if isinstance(source, list | tuple | set) else [source]
    if not parts:
        raise ValueError(f"There is nothing to show in {source!r}.")
    graphs = [*map(_graph_of, parts)]
    if any(graph is not graphs[0] for graph in graphs):
        raise ValueError("These tensors and ops belong to different graphs.")
    graph = _ours(graphs[0])
    return graph, ops_in(graph, [p for p in parts if hasattr(p, "op") or hasattr(p, "node_def")])


def ops_in(graph: Graph, elements: Any) -> list[Operation]:
    """The ops of `graph` that have the names of these ops, tensors, variables or names."""
    elements = [elements] if isinstance(elements, str) or hasattr(elements, "name") else elements
    names = [getattr(element, "name", element) for element in elements]
    if strays := [name for name in names if not isinstance(name, str)]:
        raise TypeError(f"Expected ops, tensors or their names, but got {strays[0]!r:.80}.")
    return [graph.get_operation_by_name(name.partition(":")[0]) for name in names]


def served_by(model: Model) -> dict[str, list[Operation]]:
    """The ops of each signature, with the main one first."""
    names = sorted(model.signatures, key=lambda name: name != "serving_default")
    outputs = {name: model.signatures[name].outputs.values() for name in names}
    return {
        name: get_backward_walk_ops([each for each in tensors if isinstance(each, Tensor)])
        for name, tensors in outputs.items()
    }


def _graph_of(part: Any) -> Any:
    graph = getattr(part, "graph", None)
    if hasattr(graph, "as_graph_def"):
        return graph
    if hasattr(part, "numpy"):
        raise TypeError("An eager tensor is in no graph. Give the tf.function that computes it.")
    raise TypeError(f"Expected {_ACCEPTED}, but got {part!r:.80}.")


def _traced(function: Any) -> Any:
    """A `tf.function`'s latest trace, or the one that its signature allows."""
    traces: list[Any] = getattr(function, "_list_all_concrete_functions", list)()
    if traces:
        return traces[-1]
    try:
        return function.get_concrete_function()
    except TypeError:
        raise ValueError(
            "This function has no graph yet. Call it once, or give its get_concrete_function(...)."
        ) from None


def _ours(graph: Any) -> Graph:
    return graph if isinstance(graph, Graph) else _imported(graph.as_graph_def())


def _imported(graph_def: Any) -> Graph:
    graph = Graph()
    import_graph(graph, GraphDef.FromString(graph_def.SerializeToString()))
    return graph
