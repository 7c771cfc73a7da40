"""A `GraphDef`'s nodes as ops of our graph, whether or not we can run them."""

from __future__ import annotations

import contextlib
import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tensorboard.compat.proto.graph_pb2 import GraphDef

from nbtfdbg.formats.attributes import decode_attr
from nbtfdbg.graph import dtypes, registry, signature
from nbtfdbg.graph.errors import OpError
from nbtfdbg.graph.graph import Graph, infer_outputs
from nbtfdbg.graph.operation import Operation, Tensor
from nbtfdbg.graph.shapes import TensorShape

MOST_OUTPUTS = 100_000  # of one node
_LAST_VERSION_WITHOUT_SCALAR_SHAPES = 21  # until then, an empty shape meant any shape
_GRADIENT_SCOPE = re.compile(r"(?:^|/)gradients(?:_\d+)?/")
_GRADIENT_SUFFIX = re.compile(r"_grad(?:_\d+)?/")

Endpoint = tuple[str, int]


@dataclass
class _Node:
    name: str
    type: str
    device: str
    attrs: dict[str, Any]
    inputs: list[Endpoint]
    controls: list[str]


def split_tensor_name(name: str) -> Endpoint:
    node, colon, index = name.rpartition(":")
    return (node, int(index)) if colon and index.isdecimal() else (name, 0)


def import_graph(
    graph: Graph,
    graph_def: GraphDef,
    prefix: str = "",
    input_map: Mapping[str, Tensor] | None = None,
) -> None:
    """Adds the nodes under `prefix`. Inputs named in `input_map` come from its tensors instead."""
    nodes = _read_nodes(graph_def)
    mapped = {split_tensor_name(name): tensor for name, tensor in (input_map or {}).items()}
    if absent := [name for name, _ in mapped if name not in nodes]:
        raise ValueError(f"input_map names {absent}, which the graph does not have")
    expected = _types_expected_by_consumers(nodes)
    ops: dict[str, Operation] = {}

    def tensor_at(endpoint: Endpoint) -> Tensor:
        name, index = endpoint
        if index >= len(ops[name].outputs):
            raise ValueError(f"{name}:{index} is used, but node {name} has no such output")
        return mapped[endpoint] if endpoint in mapped else ops[name].outputs[index]

    open_loops = []
    for node in _producers_first(nodes):
        # A back edge's producer does not exist yet; the loop's first value holds its place.
        made = [endpoint for endpoint in node.inputs if endpoint[0] in ops]
        if len(made) < len(node.inputs):
            if not made:
                raise ValueError(f"node {node.name} is in a loop that nothing enters")
            open_loops.append(node)
        inputs = [tensor_at(e if e[0] in ops else made[0]) for e in node.inputs]
        if "frame_name" in node.attrs:
            node.attrs["frame_name"] = prefix + node.attrs["frame_name"]
        if node.attrs.get("shared_name"):
            node.attrs["shared_name"] = prefix + node.attrs["shared_name"]
        controls = [ops[name] for name in node.controls]
        output_types = _output_types(node, expected[node.name])
        op = graph.add_op(prefix + node.name, node.type, inputs, controls, node.attrs, output_types)
        op.device = node.device
        ops[node.name] = op
        _infer_what_is_sure(op, closes_loop=len(made) < len(node.inputs))
    for node in open_loops:
        for index, endpoint in enumerate(node.inputs):
            ops[node.name].replace_input(index, tensor_at(endpoint))
    for name, op in ops.items():
        op.forward = _forward_op(name, ops)
    if graph_def.library.function:
        graph.library = graph.library or type(graph_def.library)()
        graph.library.MergeFrom(graph_def.library)


def _read_nodes(graph_def: GraphDef) -> dict[str, _Node]:
    nodes: dict[str, _Node] = {}
    is_legacy = graph_def.versions.producer <= _LAST_VERSION_WITHOUT_SCALAR_SHAPES
    for proto in graph_def.node:
        if proto.name in nodes:
            raise ValueError(f"two nodes are named {proto.name}")
        definition = registry.lookup(proto.op)
        attrs = dict(definition.defaults) if definition else {}
        try:
            attrs.update((name, decode_attr(value)) for name, value in proto.attr.items())
        except ValueError as error:
            raise ValueError(f"in node {proto.name}, {error}") from None
        attrs.pop("_output_shapes", None)  # often stale
        if is_legacy and proto.op == "Placeholder" and attrs["shape"] == []:
            attrs["shape"] = TensorShape(None)
        inputs = [split_tensor_name(name) for name in proto.input if not name.startswith("^")]
        controls = [name[1:] for name in proto.input if name.startswith("^")]
        node = nodes[proto.name] = _Node(
            proto.name, proto.op, proto.device, attrs, inputs, controls
        )
        if definition is not None:
            _check_arguments(node, definition)
    return nodes


def _check_arguments(node: _Node, definition: registry.OpDef) -> None:
    for argument in (*definition.arguments.inputs, *definition.arguments.outputs):
        length = node.attrs.get(argument.length_attr) if argument.length_attr else 1
        if not isinstance(length, int) or not 0 <= length <= MOST_OUTPUTS:
            raise ValueError(f"node {node.name} has no usable attribute {argument.length_attr}")
        stated = node.attrs.get(argument.type_attr or "", argument.fixed_type)
        types = stated if argument.has_type_list and isinstance(stated, list) else [stated]
        if not all(isinstance(dtype, dtypes.DType) for dtype in types):
            raise ValueError(f"node {node.name} has no usable attribute {argument.type_attr}")
    for name, default in definition.defaults.items():
        if type(node.attrs[name]) is not type(default):
            raise ValueError(f"node {node.name} has no usable attribute {name}")
    count = len(signature.spread(definition.arguments.inputs, node.attrs))
    if count != len(node.inputs):
        raise ValueError(
            f"node {node.name} has {len(node.inputs)} inputs, where {node.type} takes {count}"
        )


def _producers_first(nodes: dict[str, _Node]) -> list[_Node]:
    """The file's order, except that no node comes before an input other than a back edge."""

    def producers(node: _Node) -> list[_Node]:
        names = [*(name for name, _ in node.inputs), *node.controls]
        if absent := [name for name in names if name not in nodes]:
            raise ValueError(f"node {node.name} takes its input from {absent[0]}, which is missing")
        found = [nodes[name] for name in names]
        if node.type.endswith("Merge"):
            return [producer for producer in found if not producer.type.endswith("NextIteration")]
        return found

    order: list[_Node] = []
    finished: dict[str, bool] = {}
    path: list[tuple[_Node | None, Any]] = [(None, iter(nodes.values()))]
    while path:
        node = next(path[-1][1], None)
        if node is None:
            if (done := path.pop()[0]) is not None:
                finished[done.name] = True
                order.append(done)
        elif node.name not in finished:
            finished[node.name] = False
            path.append((node, iter(producers(node))))
        elif not finished[node.name]:
            raise ValueError(f"node {node.name} depends on its own output")
    return order


def _types_expected_by_consumers(nodes: dict[str, _Node]) -> dict[str, dict[int, dtypes.DType]]:
    expected: dict[str, dict[int, dtypes.DType]] = defaultdict(dict)
    for node in nodes.values():
        definition = registry.lookup(node.type)
        types = [dtypes.unknown] * len(node.inputs)
        if definition is not None:
            types = [t for _, t in signature.spread(definition.arguments.inputs, node.attrs)]
        for (name, index), dtype in zip(node.inputs, types):
            if expected[name].get(index, dtypes.unknown) is dtypes.unknown:
                expected[name][index] = dtype
    return expected


def _output_types(node: _Node, expected: dict[int, dtypes.DType]) -> list[dtypes.DType]:
    """An op that we lack is taken to have the outputs that other nodes use, so they can be fed."""
    definition = registry.lookup(node.type)
    if definition is None:
        count = min(max(expected, default=0) + 1, MOST_OUTPUTS)
        return [expected.get(index, dtypes.unknown) for index in range(count)]
    return [dtype for _, dtype in signature.spread(definition.arguments.outputs, node.attrs)]


def _infer_what_is_sure(op: Operation, closes_loop: bool) -> None:
    definition = op.definition
    if definition is None:
        return
    for tensor, (_, dtype) in zip(
        op.inputs, signature.spread(definition.arguments.inputs, op.attrs)
    ):
        if tensor.dtype.base_dtype is not dtype.base_dtype:
            raise ValueError(
                f"node {op.name} takes {dtype.name}, but {tensor.name} is {tensor.dtype.name}"
            )
    # A loop's value may change shape between passes. A node whose shapes do not fit fails only
    # if a run needs it.
    if not closes_loop:
        try:
            with contextlib.suppress(ValueError, LookupError, OpError):
                infer_outputs(op, definition)
        except (AttributeError, TypeError) as error:
            raise ValueError(f"node {op.name} has an attribute of the wrong kind") from error


def _forward_op(name: str, ops: dict[str, Operation]) -> Operation | None:
    """A file does not tie a gradient to its forward op, but TensorFlow's names do."""
    for scope in _GRADIENT_SCOPE.finditer(name):
        for suffix in reversed(list(_GRADIENT_SUFFIX.finditer(name, scope.end()))):
            if forward := ops.get(name[scope.end() : suffix.start()]):
                return forward
    return None
