"""Our graphs as `GraphDef` messages that TensorFlow can import."""

from __future__ import annotations

from tensorboard.compat.proto.graph_pb2 import GraphDef
from tensorboard.compat.proto.node_def_pb2 import NodeDef

from nbtfdbg.formats.attributes import encode_attr
from nbtfdbg.graph import slots
from nbtfdbg.graph.graph import Graph
from nbtfdbg.graph.operation import Operation

# TensorFlow 1.15's. Anything below 22 would make a scalar placeholder read as one of any shape.
_PRODUCER_VERSION = 134


def export_node(op: Operation) -> NodeDef:
    data = [tensor.name if tensor.value_index else tensor.op.name for tensor in op.inputs]
    return NodeDef(
        name=op.name,
        op=op.type,
        input=data + [f"^{control.name}" for control in op.control_inputs],
        device=op.device,
        attr={name: encode_attr(value) for name, value in op.attrs.items()},
    )


def export_graph(graph: Graph, from_version: int = 0, add_shapes: bool = False) -> GraphDef:
    graph_def = GraphDef(versions={"producer": _PRODUCER_VERSION}, library=graph.library)
    for op in graph.get_operations()[from_version:]:
        node = export_node(op)
        if add_shapes and op.outputs:
            node.attr["_output_shapes"].CopyFrom(encode_attr([t.shape for t in op.outputs]))
        graph_def.node.append(node)
    return graph_def


slots.exporters.update(graph=export_graph, node=export_node)
