"""A `GraphDef`'s nodes as ops of our graph, whether or not we can run them."""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from tensorboard.compat.proto.graph_pb2 import GraphDef

from nbtfdbg.formats.forward_ops import link_gradients
from nbtfdbg.formats.functions import Library
from nbtfdbg.formats.inlining import inline_functions
from nbtfdbg.formats.node_records import (
    MOST_OUTPUTS,
    Endpoint,
    Lookup,
    Node,
    NodeReader,
    split_tensor_name,
)
from nbtfdbg.graph import dtypes, registry, signature
from nbtfdbg.graph.errors import OpError
from nbtfdbg.graph.graph import Graph, infer_outputs
from nbtfdbg.graph.operation import Operation, Tensor

MOST_TENSORS = 2_000_000
_LAST_VERSION_WITHOUT_SCALAR_SHAPES = 21  # until then, an empty shape meant any shape


def import_graph(
    graph: Graph,
    graph_def: GraphDef,
    prefix: str = "",
    input_map: Mapping[str, Tensor] | None = None,
    lookup: Lookup = registry.lookup,
) -> None:
    """Adds the nodes under `prefix`. Inputs named in `input_map` come from its tensors instead.

    Function calls are inlined. `lookup` gives each op type's signature and defaults, so another
    engine can describe the ops that we lack.
    """
    is_legacy = graph_def.versions.producer <= _LAST_VERSION_WITHOUT_SCALAR_SHAPES
    reader = NodeReader(lookup, is_legacy)
    nodes = reader.read(graph_def.node)
    inline_functions(nodes, Library(graph_def.library, reader))
    mapped = {split_tensor_name(name): tensor for name, tensor in (input_map or {}).items()}
    if absent := [name for name, _ in mapped if name not in nodes]:
        raise ValueError(f"input_map names {absent}, which the graph does not have")
    expected = _types_expected_by_consumers(nodes, lookup)
    ops: dict[str, Operation] = {}

    def tensor_at(endpoint: Endpoint) -> Tensor:
        name, index = endpoint
        if index >= len(ops[name].outputs):
            raise ValueError(f"{name}:{index} is used, but node {name} has no such output")
        return mapped[endpoint] if endpoint in mapped else ops[name].outputs[index]

    open_loops, tensor_count = [], 0
    for node in _producers_first(nodes):
        # A back edge's producer does not exist yet; the loop's first value holds its place.
        made = [endpoint for endpoint in node.inputs if endpoint[0] in ops]
        if len(made) < len(node.inputs):
            if not made:
                raise ValueError(f"node {node.name} is in a loop that nothing enters")
            open_loops.append(node)
        inputs = [tensor_at(e if e[0] in ops else made[0]) for e in node.inputs]
        for key in ("frame_name", "shared_name"):
            if isinstance(node.attrs.get(key), str) and node.attrs[key]:
                node.attrs[key] = prefix + node.attrs[key]
        controls = [ops[name] for name in node.controls]
        output_types = _output_types(node, expected[node.name], lookup)
        if (tensor_count := tensor_count + len(output_types)) > MOST_TENSORS:
            raise ValueError(f"its nodes have more outputs than the limit of {MOST_TENSORS:,}")
        op = graph.add_op(prefix + node.name, node.type, inputs, controls, node.attrs, output_types)
        op.device, op.origin = node.device, node.origin
        if op.definition is None and (described := lookup(node.type)):
            # Or the executor could not tell which inputs are variables that the op writes.
            op.describe_inputs(described)
        ops[node.name] = op
        _infer_what_is_sure(op, closes_loop=len(made) < len(node.inputs))
    for node in open_loops:
        for index, endpoint in enumerate(node.inputs):
            ops[node.name].replace_input(index, tensor_at(endpoint))
    link_gradients(ops)
    if graph_def.library.function:
        graph.library = graph.library or type(graph_def.library)()
        graph.library.MergeFrom(graph_def.library)


def _producers_first(nodes: dict[str, Node]) -> list[Node]:
    """The file's order, except that no node comes before an input other than a back edge."""

    def producers(node: Node) -> list[Node]:
        names = [*(name for name, _ in node.inputs), *node.controls]
        if absent := [name for name in names if name not in nodes]:
            raise ValueError(f"node {node.name} takes its input from {absent[0]}, which is missing")
        found = [nodes[name] for name in names]
        if node.type.endswith("Merge"):
            return [producer for producer in found if not producer.type.endswith("NextIteration")]
        return found

    order: list[Node] = []
    finished: dict[str, bool] = {}
    path: list[tuple[Node | None, Any]] = [(None, iter(nodes.values()))]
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


def _types_expected_by_consumers(
    nodes: dict[str, Node], lookup: Lookup
) -> dict[str, dict[int, dtypes.DType]]:
    expected: dict[str, dict[int, dtypes.DType]] = defaultdict(dict)
    for node in nodes.values():
        definition = lookup(node.type)
        types = [dtypes.unknown] * len(node.inputs)
        if definition is not None:
            types = [t for _, t in signature.spread(definition.arguments.inputs, node.attrs)]
        for (name, index), dtype in zip(node.inputs, types):
            if expected[name].get(index, dtypes.unknown) is dtypes.unknown:
                expected[name][index] = dtype
    return expected


def _output_types(
    node: Node, expected: dict[int, dtypes.DType], lookup: Lookup
) -> list[dtypes.DType]:
    """An op that we lack is taken to have the outputs that other nodes use, so they can be fed."""
    definition = lookup(node.type)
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
            with contextlib.suppress(
                ValueError, LookupError, ArithmeticError, MemoryError, OpError
            ):
                infer_outputs(op, definition)
        except (AttributeError, TypeError) as error:
            raise ValueError(f"node {op.name} has an attribute of the wrong kind") from error
