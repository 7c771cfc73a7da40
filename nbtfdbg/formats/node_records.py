"""A file's nodes as plain records, checked against their ops' definitions."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from tensorboard.compat.proto.attr_value_pb2 import AttrValue
from tensorboard.compat.proto.node_def_pb2 import NodeDef

from nbtfdbg.formats.attributes import decode_attr
from nbtfdbg.formats.tensors import declared_bytes
from nbtfdbg.graph import dtypes, signature
from nbtfdbg.graph.operation import Origin
from nbtfdbg.graph.registry import OpDef
from nbtfdbg.graph.shapes import TensorShape

MOST_OUTPUTS = 100_000  # of one node
MOST_CONSTANT_BYTES = 4 * 2**30  # a few bytes of a file can declare a constant of any size
# The `shared_name` with which TensorFlow marks a resource that is shared with no other.
_ANONYMOUS = "cd2c89b7-88b7-44c8-ad83-06c2a9158347"
# Attributes with no default that planning or restoring reads. A kernel reports its own.
READ_BEFORE_A_RUN: dict[str, dict[str, type]] = {
    "Enter": {"frame_name": str},
    "RefEnter": {"frame_name": str},
    "VarHandleOp": {"dtype": dtypes.DType, "shape": TensorShape},
    "VariableV2": {"shape": TensorShape},
}

Endpoint = tuple[str, int]  # a node's name and one of its outputs
Lookup = Callable[[str], OpDef | None]


@dataclass(slots=True)
class Node:
    name: str
    type: str
    attrs: dict[str, Any]
    inputs: list[Endpoint]
    controls: list[str]
    device: str = ""
    origin: Origin | None = None


def split_tensor_name(name: str) -> Endpoint:
    node, colon, index = name.rpartition(":")
    is_output = colon and index.isdecimal() and len(index) <= len(str(MOST_OUTPUTS))
    return (node, int(index)) if is_output else (name, 0)


class NodeReader:
    """Reads one file's nodes. In a legacy graph, a placeholder's empty shape means any shape."""

    def __init__(self, lookup: Lookup, is_legacy: bool) -> None:
        self.lookup = lookup
        self._is_legacy = is_legacy
        self._constant_bytes = 0

    def read(self, protos: Iterable[NodeDef]) -> dict[str, Node]:
        nodes: dict[str, Node] = {}
        for proto in protos:
            if proto.name in nodes:
                raise ValueError(f"two nodes are named {proto.name}")
            if ":" in proto.name:
                raise ValueError(f"node {proto.name!r} has a ':', which only a tensor's name may")
            nodes[proto.name] = self._node(proto)
        return nodes

    def _node(self, proto: NodeDef) -> Node:
        definition = self.lookup(proto.op)
        attrs = dict(definition.defaults) if definition else {}
        try:
            # `_output_shapes` is often stale.
            stated = ((key, v) for key, v in proto.attr.items() if key != "_output_shapes")
            attrs.update((key, self._attribute(value)) for key, value in stated)
        except ValueError as error:
            raise ValueError(f"in node {proto.name}, {error}") from None
        if self._is_legacy and proto.op == "Placeholder" and attrs["shape"] == []:
            attrs["shape"] = TensorShape(None)
        if str(attrs.get("shared_name")) == _ANONYMOUS:
            attrs["shared_name"] = ""
        inputs = [split_tensor_name(name) for name in proto.input if not name.startswith("^")]
        controls = [name[1:] for name in proto.input if name.startswith("^")]
        node = Node(proto.name, proto.op, attrs, inputs, controls, proto.device)
        if definition is not None:
            _check_arguments(node, definition)
        return node

    def _attribute(self, proto: AttrValue) -> Any:
        for tensor in [proto.tensor] if proto.HasField("tensor") else proto.list.tensor:
            self._constant_bytes += max(declared_bytes(tensor), 0)
        if self._constant_bytes > MOST_CONSTANT_BYTES:
            raise ValueError("the graph's constants pass the limit of 4 GiB in all")
        return decode_attr(proto)


def check_attributes(node: str, attrs: dict[str, Any], kinds: dict[str, type]) -> None:
    for name, kind in kinds.items():
        if type(attrs.get(name)) is not kind:
            raise ValueError(f"node {node} has no usable attribute {name}")


def _check_arguments(node: Node, definition: OpDef) -> None:
    for argument in (*definition.arguments.inputs, *definition.arguments.outputs):
        length = node.attrs.get(argument.length_attr) if argument.length_attr else 1
        if not isinstance(length, int) or not 0 <= length <= MOST_OUTPUTS:
            raise ValueError(f"node {node.name} has no usable attribute {argument.length_attr}")
        stated = node.attrs.get(argument.type_attr or "", argument.fixed_type)
        types = stated if argument.has_type_list else [stated]
        if not isinstance(types, list) or not all(
            isinstance(dtype, dtypes.DType) for dtype in types
        ):
            raise ValueError(f"node {node.name} has no usable attribute {argument.type_attr}")
    kinds = {name: type(default) for name, default in definition.defaults.items()}
    check_attributes(node.name, node.attrs, kinds | READ_BEFORE_A_RUN.get(node.type, {}))
    count = len(signature.spread(definition.arguments.inputs, node.attrs))
    if count != len(node.inputs):
        raise ValueError(
            f"node {node.name} has {len(node.inputs)} inputs, where {node.type} takes {count}"
        )
