"""Graphs to and from `GraphDef` messages."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from tensorboard.compat.proto.graph_pb2 import GraphDef
from tensorboard.compat.proto.meta_graph_pb2 import MetaGraphDef
from tensorboard.compat.proto.node_def_pb2 import NodeDef

from nbtfdbg.formats import graph_export  # noqa: F401 (makes `Graph.as_graph_def` work)
from nbtfdbg.formats.graph_import import import_graph
from nbtfdbg.formats.tensors import decode_tensor, encode_tensor
from nbtfdbg.graph.graph import Graph, get_default_graph
from nbtfdbg.ops.builder.build import convert
from nbtfdbg.tf._api.framework import constant

__all__ = [
    "GraphDef",
    "MetaGraphDef",
    "NodeDef",
    "import_graph_def",
    "make_ndarray",
    "make_tensor_proto",
]


def make_tensor_proto(values: Any, dtype: Any = None, shape: Any = None) -> Any:
    with Graph().as_default():
        return encode_tensor(constant(values, dtype, shape).op.attrs["value"])


def make_ndarray(tensor: Any) -> Any:
    return decode_tensor(tensor).copy()


def import_graph_def(
    graph_def: Any,
    input_map: Mapping[str, Any] | None = None,
    return_elements: Iterable[str] | None = None,
    name: str | None = None,
) -> list[Any] | None:
    """Adds a `GraphDef`, ours or TensorFlow's, to the default graph under the scope `name`."""
    if not isinstance(graph_def, GraphDef):
        graph_def = GraphDef.FromString(graph_def.SerializeToString())
    graph = get_default_graph()
    with graph.name_scope("import" if name is None else name) as prefix:
        inputs = {key: convert(value) for key, value in (input_map or {}).items()}
    try:
        import_graph(graph, graph_def, prefix, inputs)
    except ValueError as error:
        raise ValueError(f"Cannot import the graph: {error}.") from None
    if return_elements is None:
        return None
    return [graph.as_graph_element(prefix + element) for element in return_elements]
