"""Cutting a `GraphDef` down to what some outputs need, and freezing its variables."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
from tensorboard.compat.proto.graph_pb2 import GraphDef
from tensorboard.compat.proto.node_def_pb2 import NodeDef

from nbtfdbg.formats.attributes import encode_attr
from nbtfdbg.graph import dtypes
from nbtfdbg.ops.builder.build import apply
from nbtfdbg.ops.state.variables import DECLARATION_TYPES

_CARRIERS = ("Identity", "Enter", "Switch", "RefIdentity", "RefEnter", "RefSwitch")


def _node_name(reference: str) -> str:
    return reference.lstrip("^").partition(":")[0]


def extract_sub_graph(graph_def: Any, dest_nodes: Iterable[str]) -> Any:
    """The nodes on which `dest_nodes` depend, in their old order."""
    if isinstance(dest_nodes, str):
        raise TypeError(f"The outputs must be a list of names, such as [{dest_nodes!r}].")
    nodes = {node.name: node for node in graph_def.node}
    pending, needed = list(dest_nodes), set()
    while pending:
        name = pending.pop()
        if name not in nodes:
            hint = " Leave out the ':0': ops are named, not tensors." if ":" in name else ""
            raise ValueError(f"The graph has no op named {name!r}.{hint}")
        if name not in needed:
            needed.add(name)
            pending += map(_node_name, nodes[name].input)
    kept = [node for node in graph_def.node if node.name in needed]
    return GraphDef(node=kept, versions=graph_def.versions, library=graph_def.library)


def convert_variables_to_constants(
    sess: Any,
    input_graph_def: Any,
    output_node_names: Iterable[str],
    variable_names_whitelist: Iterable[str] | None = None,
    variable_names_blacklist: Iterable[str] | None = None,
) -> Any:
    """What the outputs need, with the values that the variables have in `sess` as constants."""
    frozen = extract_sub_graph(input_graph_def, output_node_names)
    names = {node.name for node in frozen.node if node.op in DECLARATION_TYPES}
    if variable_names_whitelist is not None:
        names &= set(variable_names_whitelist)
    names -= set(variable_names_blacklist or ())
    values = sess.run({name: _read(sess.graph.get_operation_by_name(name)) for name in names})
    readers: dict[str, list[Any]] = {}
    for node in frozen.node:
        if node.name in values:
            node.CopyFrom(_constant(node.name, np.asarray(values[node.name])))
        elif node.input and not node.input[0].startswith("^"):
            readers.setdefault(_node_name(node.input[0]), []).append(node)
    pending = [(node.name, node.attr["dtype"]) for node in frozen.node if node.name in values]
    while pending:
        name, dtype = pending.pop()
        for node in readers.get(name, ()):
            if node.op in _CARRIERS:
                pending.append((node.name, dtype))
            _take_value(frozen, node, dtype)
    return frozen


def _read(op: Any) -> Any:
    if op.type != "VarHandleOp":
        return op.outputs[0]
    reads = [reader for reader in op.outputs[0].consumers() if reader.type == "ReadVariableOp"]
    if reads and reads[0].context is None and not reads[0].control_inputs:
        return reads[0].outputs[0]
    return apply("ReadVariableOp", op.outputs[0], dtype=op.attrs["dtype"])


def _constant(name: str, value: np.ndarray) -> Any:
    attrs = {"dtype": encode_attr(dtypes.as_dtype(value.dtype)), "value": encode_attr(value)}
    return NodeDef(name=name, op="Const", attr=attrs)


def _take_value(graph_def: Any, node: Any, dtype: Any) -> None:
    """Changes a node that takes a variable into one that takes its value."""
    if node.op in (*_CARRIERS, "ReadVariableOp"):
        node.op = "Identity" if node.op == "ReadVariableOp" else node.op.removeprefix("Ref")
        node.attr.pop("dtype", None)
        node.attr["T"].CopyFrom(dtype)
    elif node.op == "ResourceGather":
        batch_dims = node.attr["batch_dims"].i
        axis = graph_def.node.add()
        axis.CopyFrom(_constant(f"{node.name}/frozen_axis", np.array(batch_dims, np.int32)))
        axis.input.append(f"^{_node_name(node.input[1])}")  # puts it in the same loop
        node.op = "GatherV2"
        node.input.insert(2, axis.name)
        for key in "dtype", "validate_indices":
            node.attr.pop(key, None)
        node.attr["Tparams"].CopyFrom(dtype)
        node.attr["Taxis"].CopyFrom(axis.attr["dtype"])
    elif node.op.startswith(("Assign", "Apply", "Scatter", "Resource")) and node.op != "ScatterNd":
        raise ValueError(
            f"The outputs depend on {node.name} ({node.op}), which needs a variable, so the graph "
            "cannot be frozen. Build it for inference, or pass variable_names_blacklist."
        )
