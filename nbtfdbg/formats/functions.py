"""A graph's function library. A function is read only if the graph can reach it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from tensorboard.compat.proto.attr_value_pb2 import NameAttrList
from tensorboard.compat.proto.function_pb2 import FunctionDef, FunctionDefLibrary

from nbtfdbg.formats.node_records import Endpoint, Node, NodeReader, split_tensor_name
from nbtfdbg.graph import dtypes, signature
from nbtfdbg.graph.dtypes import DType

# A few functions that each call the next one twice describe a graph of any size.
MOST_INLINED_NODES = 1_000_000
MOST_INLINED_NAME_LENGTH = 250_000_000  # of all their names together
_INPUTS_PER_NODE = 10  # a node with more counts as several

ARGUMENT = ""  # stands for the node in an endpoint that is one of the function's arguments

# For each op that runs functions: the attributes that name them.
_FUNCTION_ATTRS = {
    "PartitionedCall": ("f",),
    "If": ("then_branch", "else_branch"),
    "Case": ("branches",),
    "While": ("cond", "body"),
}


def construct_of(node: Node) -> str:
    """The node's type without the prefix that says whether it has side effects."""
    return node.type.removeprefix("Stateful").removeprefix("Stateless")


@dataclass
class Function:
    name: str
    argument_names: list[str]
    argument_types: list[DType]
    result_types: list[DType]
    nodes: dict[str, Node]
    results: list[Endpoint]
    effects: list[str]  # the nodes that run whether or not a result needs them

    def returns_argument(self, index: int) -> bool:
        """Whether result number `index` is argument number `index`, unchanged."""
        name, position = self.results[index]
        for _ in self.nodes:  # a damaged file may hold a cycle
            node = self.nodes.get(name)
            if node is None or node.type != "Identity":
                break
            name, position = node.inputs[0]
        return (name, position) == (ARGUMENT, index)


class _Size(NamedTuple):
    nodes: int
    name_length: int


class Library:
    def __init__(self, proto: FunctionDefLibrary, reader: NodeReader) -> None:
        self._protos = {function.signature.name: function for function in proto.function}
        self._reader = reader
        self._functions: dict[str, Function] = {}

    def __getitem__(self, name: str) -> Function:
        if name not in self._functions:
            try:
                self._functions[name] = self._read(self._protos[name])
            except ValueError as error:
                raise ValueError(f"in function {name}, {error}") from None
        return self._functions[name]

    def callees(self, node: Node) -> list[str]:
        """The functions that a node runs, or nothing if it is not a node that can be inlined."""
        if node.type in self._protos and construct_of(node) not in _FUNCTION_ATTRS:
            return [node.type]
        stated: list[Any] = [
            node.attrs.get(key) for key in _FUNCTION_ATTRS.get(construct_of(node), ())
        ]
        listed = [f for value in stated for f in (value if isinstance(value, list) else [value])]
        if not all(isinstance(f, NameAttrList) and f.name in self._protos for f in listed):
            return []
        if construct_of(node) != "Case" and len(listed) != len(stated):
            return []
        return [function.name for function in listed]

    def check_expansion(self, nodes: Iterable[Node]) -> None:
        """Refuses recursion, and calls that would expand beyond the limits, before any is made."""
        calls = [node for node in nodes if self.callees(node)]
        sizes: dict[str, _Size | None] = {}  # None while a function's callees are being measured
        path: list[tuple[str | None, Iterator[str]]] = [(None, self._all_callees(calls))]
        while path:
            name = next(path[-1][1], None)
            if name is None:
                done = path.pop()[0]
                size = self._size(calls if done is None else self[done].nodes.values(), sizes)
                if done is not None:
                    sizes[done] = size
            elif name not in sizes:
                sizes[name] = None
                path.append((name, self._all_callees(self[name].nodes.values())))
            elif sizes[name] is None:
                raise ValueError(f"function {name} calls itself, and recursion is not supported")

    def _all_callees(self, nodes: Iterable[Node]) -> Iterator[str]:
        return (name for node in nodes for name in self.callees(node))

    def _size(self, nodes: Iterable[Node], sizes: dict[str, _Size | None]) -> _Size:
        count = length = 0
        for node in nodes:
            count += max(1, (len(node.inputs) + len(node.controls)) // _INPUTS_PER_NODE)
            length += len(node.name)
            for name in self.callees(node):
                inner, function = sizes[name], self[name]
                assert inner is not None
                routing = 2 * len(function.argument_names) + len(function.results)
                count += inner.nodes + routing
                length += inner.name_length + (inner.nodes + routing) * (len(node.name) + 1)
                length += 2 * sum(map(len, function.argument_names))
        if count > MOST_INLINED_NODES or length > MOST_INLINED_NAME_LENGTH:
            raise ValueError(
                f"its function calls expand beyond the limit of {MOST_INLINED_NODES:,} nodes, "
                f"with {MOST_INLINED_NAME_LENGTH:,} characters of names"
            )
        return _Size(count, length)

    def _read(self, proto: FunctionDef) -> Function:
        declared = proto.signature
        nodes = self._reader.read(proto.node_def)
        if ARGUMENT in nodes:
            raise ValueError("a node has no name")
        arguments = {argument.name: index for index, argument in enumerate(declared.input_arg)}
        guessed: dict[str, dict[Endpoint, int]] = {}

        def resolve(reference: Endpoint) -> Endpoint:
            """A function spells a tensor `argument`, or `node:output_name:index`."""
            name, _, output = reference[0].partition(":")
            if not output and name in arguments:
                return ARGUMENT, arguments[name]
            if name not in nodes or not output:
                raise ValueError(f"{reference[0]} is used, which is missing")
            names = self._output_names(nodes[name])
            if names is None:  # an op that we lack: its outputs are numbered as they are met
                known = guessed.setdefault(name, {})
                return name, known.setdefault((output, reference[1]), len(known))
            if reference[1] >= names.count(output):
                raise ValueError(f"node {name} has no output {output}:{reference[1]}")
            return name, names.index(output) + reference[1]

        for node in nodes.values():
            node.inputs = [resolve(reference) for reference in node.inputs]
            node.controls = [name for name in node.controls if name not in arguments]
        for result in declared.output_arg:  # TensorFlow renames a node whose name a result took
            if result.name not in nodes and (renamed := nodes.get(f"{result.name}_0")):
                renamed.name = result.name
        returned = (proto.ret.get(argument.name, "a result") for argument in declared.output_arg)
        effects = sorted(proto.control_ret.values()) or [
            name for name, node in nodes.items() if self._is_effect(node)
        ]
        controls = (name for node in nodes.values() for name in node.controls)
        if absent := [name for name in (*effects, *controls) if name not in nodes]:
            raise ValueError(f"{absent[0]} is waited for, which is missing")
        return Function(
            declared.name,
            [argument.name for argument in declared.input_arg],
            [dtypes.from_wire(argument.type) for argument in declared.input_arg],
            [dtypes.from_wire(argument.type) for argument in declared.output_arg],
            nodes,
            [resolve(split_tensor_name(reference)) for reference in returned],
            effects,
        )

    def _is_effect(self, node: Node) -> bool:
        """Functions from before TensorFlow 1.14 do not list their side effects."""
        definition = self._reader.lookup(node.type)
        if definition is None:
            return False
        return definition.stateful and bool(definition.updates or not definition.arguments.outputs)

    def _output_names(self, node: Node) -> list[str] | None:
        """For each output of a node, the name of the argument that it belongs to."""
        if node.type in self._protos:
            return [argument.name for argument in self._protos[node.type].signature.output_arg]
        if callees := self.callees(node):
            return ["output"] * len(self._protos[callees[-1]].signature.output_arg)
        if definition := self._reader.lookup(node.type):
            return [a.name for a, _ in signature.spread(definition.arguments.outputs, node.attrs)]
        return None
