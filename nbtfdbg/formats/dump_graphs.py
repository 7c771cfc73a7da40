"""The graph in a tfdbg dump: the ops that one run needed, with `_Arg` nodes for its feeds."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from tensorboard.compat.proto.graph_pb2 import GraphDef
from tensorboard.compat.proto.node_def_pb2 import NodeDef

from nbtfdbg.formats.attributes import encode_attr
from nbtfdbg.formats.dump_files import DEVICE, escape_name, unescape_name
from nbtfdbg.formats.graph_export import export_graph, export_node
from nbtfdbg.formats.graph_import import import_graph, split_tensor_name
from nbtfdbg.graph import dtypes
from nbtfdbg.graph.disclosure import Disclosure
from nbtfdbg.graph.graph import Graph
from nbtfdbg.graph.operation import Operation, Tensor
from nbtfdbg.graph.shapes import TensorShape
from nbtfdbg.graph.source import SourceLine, lines_of
from nbtfdbg.graph.source_files import SourceFile

_COPY, _WATCH = "__copy_", "__dbg_"
# A file's text is a trace with a frame for each line, under a name that no node can have.
_TEXT = "source:"


def argument_names(fed: Iterable[str]) -> dict[str, str]:
    """The node that stands for each fed tensor."""
    endpoints = ((name, *split_tensor_name(name)) for name in sorted(fed))
    return {name: f"_arg_{node}_{slot}_{i}" for i, (name, node, slot) in enumerate(endpoints)}


def partition_graph(
    ops: Sequence[Operation], fed: Sequence[Tensor], disclosure: Disclosure
) -> GraphDef:
    """Nodes are named as their files are, and `debug_info` has the lines that made them."""
    graph_def = export_graph(Graph())
    arguments = argument_names(tensor.name for tensor in fed)
    stacks = {}
    for index, tensor in enumerate(sorted(fed, key=lambda tensor: tensor.name)):
        attrs = {"T": encode_attr(tensor.dtype.base_dtype), "index": encode_attr(index)}
        graph_def.node.add(name=arguments[tensor.name], op="_Arg", attr=attrs)
        stacks[arguments[tensor.name]] = tensor.op.original.stack
    stacks.update((op.name, op.original.stack) for op in ops)
    _add_stacks(graph_def.debug_info, stacks, disclosure)
    for op in ops:
        node = export_node(op)
        for index, tensor in enumerate(op.inputs):
            node.input[index] = arguments.get(tensor.name, node.input[index])
        for name, value in disclosure.attrs(op).items():
            if value is not op.attrs[name]:
                node.attr[name].CopyFrom(encode_attr(value))
        graph_def.node.append(node)
    for node in graph_def.node:
        node.device = DEVICE
        _rename(node, escape_name)
    return graph_def


def _add_stacks(
    info: Any, stacks: dict[str, tuple[SourceLine, ...]], disclosure: Disclosure
) -> None:
    disclosure.add(line for stack in stacks.values() for line in stack)
    files: dict[str, int] = {}
    for name, stack in stacks.items():
        for file, lineno, function in map(disclosure.line, stack):
            index = files.setdefault(file, len(files))
            info.traces[name].file_line_cols.add(file_index=index, line=lineno, func=function)
    for file, index in files.items():
        info.files.append(_encodable(file))
        text = info.traces[f"{_TEXT}{index}"].file_line_cols
        for line in lines_of(file) or [""]:
            text.add(code=_encodable(line))


def _encodable(text: str) -> str:
    return text.encode(errors="replace").decode()


def _rename(node: NodeDef, rename: Callable[[str], str]) -> None:
    node.name = rename(node.name)
    for index, reference in enumerate(node.input):
        name, slot = split_tensor_name(reference.removeprefix("^"))
        renamed = f"{rename(name)}:{slot}" if slot > 0 else rename(name)
        node.input[index] = f"^{renamed}" if reference.startswith("^") else renamed


def without_debug_nodes(graph_def: GraphDef) -> GraphDef:
    """The graph as it was before TensorFlow put in its copy and watch nodes."""
    copied = {n.name: n.input[0] for n in graph_def.node if n.name.startswith(_COPY) and n.input}
    plain = GraphDef(
        versions=graph_def.versions, library=graph_def.library, debug_info=graph_def.debug_info
    )
    for original in graph_def.node:
        if not original.name.startswith((_COPY, _WATCH)):
            plain.node.append(original)
            node = plain.node[-1]
            kept = [name for name in node.input if not name.startswith(("^" + _WATCH, "^" + _COPY))]
            node.input[:] = [copied.get(name, name) for name in kept]
            _rename(node, unescape_name)
    return plain


def client_graph(
    partitions: Iterable[GraphDef], fed: Iterable[str], dumped: Iterable[tuple[str, int]]
) -> tuple[Graph, dict[str, str]]:
    """One graph with placeholders for the feeds, and the new name of each node that has one.

    A node that is dumped or used but not in `partitions` is there, with the type "Unknown".
    """
    merged, stacks = GraphDef(), {}
    for partition in partitions:
        merged.versions.CopyFrom(partition.versions)
        merged.node.extend(partition.node)
        stacks.update(_stacks(partition))
    nodes = {node.name: node for node in merged.node}
    renamed = {}
    for tensor, argument in argument_names(fed).items():
        name, slot = split_tensor_name(tensor)
        if slot == 0 and name not in nodes:
            renamed[argument] = name
    for node in nodes.values():
        _rename(node, lambda name: renamed.get(name, name))
        if node.op == "_Arg":
            dtype = dtypes.from_wire(node.attr["T"].type)
            node.op = "Placeholder"
            node.attr["dtype"].CopyFrom(encode_attr(dtype))
            node.attr["shape"].CopyFrom(encode_attr(TensorShape(None)))
    _join_devices(list(nodes.values()))
    # An op of unknown type has the outputs that are used, so a node is added that uses them all.
    uses = [f"{renamed.get(name, name)}:{slot}" for name, slot in dumped]
    kept = [node for node in nodes.values() if node.op != "_Retval"]
    kept.append(NodeDef(name="_dumped", op="_Dumped", input=uses))
    used = {split_tensor_name(name.removeprefix("^"))[0] for node in kept for name in node.input}
    kept += [NodeDef(name=name, op="Unknown") for name in sorted(used - {n.name for n in kept})]
    graph = Graph()
    import_graph(graph, GraphDef(node=kept, versions=merged.versions))
    graph.remove_op(graph.get_operation_by_name("_dumped"))
    originals = {name: argument for argument, name in renamed.items()}
    for op in graph.get_operations():
        op.stack = stacks.get(originals.get(op.name, op.name), ())
    return graph, renamed


def _join_devices(nodes: Sequence[NodeDef]) -> None:
    """Gives each node that receives from another device the sent tensor as its input."""
    sent = {
        node.attr["tensor_name"].s: node.input[0]
        for node in nodes
        if node.op in ("_Send", "_HostSend") and node.input
    }
    for node in nodes:
        if node.op in ("_Recv", "_HostRecv") and node.attr["tensor_name"].s in sent:
            node.input.insert(0, sent[node.attr["tensor_name"].s])


def _stacks(graph_def: GraphDef) -> dict[str, tuple[SourceLine, ...]]:
    info = graph_def.debug_info
    # These messages give bytes for a text that is not UTF-8.
    files = list(map(os.fsdecode, info.files))
    for index, name in enumerate(files):
        if (text := info.traces.get(f"{_TEXT}{index}")) is not None:  # or it is read from disk
            files[index] = SourceFile(
                name, (os.fsdecode(x.code) for x in text.file_line_cols), name
            )
    return {
        name: tuple(
            SourceLine(files[frame.file_index], frame.line, os.fsdecode(frame.func))
            for frame in trace.file_line_cols
            if 0 <= frame.file_index < len(files)
        )
        for name, trace in info.traces.items()
        if not name.startswith(_TEXT)
    }
