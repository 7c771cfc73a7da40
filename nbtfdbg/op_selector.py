"""Walks and selections over a graph, under the name of TensorFlow's module."""

from nbtfdbg.graph.elements import (
    check_graphs,
    concatenate_unique,
    get_tensors,
    get_unique_graph,
    is_iterable,
    make_list_of_op,
    make_list_of_t,
    select_ops,
)
from nbtfdbg.graph.lifting import UnliftableError, map_subgraph, show_path
from nbtfdbg.graph.walks import (
    get_backward_walk_ops,
    get_consuming_ops,
    get_forward_walk_ops,
    get_generating_ops,
    get_ops_between,
    graph_inputs,
    is_differentiable,
)

__all__ = [
    "UnliftableError",
    "check_graphs",
    "concatenate_unique",
    "get_backward_walk_ops",
    "get_consuming_ops",
    "get_forward_walk_ops",
    "get_generating_ops",
    "get_ops_between",
    "get_tensors",
    "get_unique_graph",
    "graph_inputs",
    "is_differentiable",
    "is_iterable",
    "make_list_of_op",
    "make_list_of_t",
    "map_subgraph",
    "select_ops",
    "show_path",
]
