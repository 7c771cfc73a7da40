"""Graphs and the user's source, to and from JSON.

A `GraphDef` would not do: it rounds a float attribute to 32 bits, and lacks the types of the
outputs of an op that the reader does not know.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from nbtfdbg.formats.node_records import READ_BEFORE_A_RUN, check_attributes
from nbtfdbg.graph import dtypes, registry, signature
from nbtfdbg.graph.disclosure import Disclosure
from nbtfdbg.graph.graph import Graph
from nbtfdbg.graph.keys import GraphKeys
from nbtfdbg.graph.operation import Operation, Origin
from nbtfdbg.graph.shapes import TensorShape
from nbtfdbg.graph.source import SourceLine, lines_of
from nbtfdbg.graph.source_files import SourceFile
from nbtfdbg.storage.container import ArrayReader, ArrayWriter
from nbtfdbg.storage.models import decode_model, encode_model
from nbtfdbg.storage.values import decode, encode, optional

_COLLECTIONS = (GraphKeys.GLOBAL_VARIABLES, GraphKeys.TRAINABLE_VARIABLES)


class SourceWriter:
    """Numbers the files of lines that a `Disclosure` gave, and so have different names."""

    def __init__(self) -> None:
        self._numbers: dict[str, int] = {}

    def line(self, line: SourceLine) -> list[Any]:
        number = self._numbers.setdefault(line.filename, len(self._numbers))
        return [number, line.lineno, line.function]

    def files(self) -> list[dict[str, Any]]:
        return [{"name": name, "label": name, "lines": lines_of(name)} for name in self._numbers]


class SourceReader:
    def __init__(self, files: Iterable[dict[str, Any]]) -> None:
        self._files = [SourceFile(f["name"], f["lines"], str(f["label"])) for f in files]

    def line(self, encoded: list[Any]) -> SourceLine:
        number, lineno, function = encoded
        return SourceLine(self._files[number], int(lineno), str(function))


def encode_graph(
    graph: Graph, arrays: ArrayWriter, sources: SourceWriter, disclosure: Disclosure
) -> dict[str, Any]:
    ops = [
        {
            "name": op.name,
            "type": op.type,
            "inputs": [tensor.name for tensor in op.inputs],
            "controls": [control.name for control in op.control_inputs],
            "attrs": {name: encode(x, arrays) for name, x in disclosure.attrs(op).items()},
            "outputs": [[tensor.dtype.as_datatype_enum, tensor.dims] for tensor in op.outputs],
            "device": op.device,
            "stack": [sources.line(disclosure.line(line)) for line in op.stack],
            "forward": op.forward and op.forward.name,
            "origin": op.origin and [op.origin.function, op.origin.node, op.origin.call],
            "layer": op.layer,
            "replica": op.replica,
        }
        for op in graph.get_operations()
    ]
    collections = {}
    for key in _COLLECTIONS:
        members = (getattr(item, "op", item) for item in graph.get_collection(key))
        collections[key] = [
            x.name for x in members if isinstance(x, Operation) and x.graph is graph
        ]
    return {
        "ops": ops,
        "collections": collections,
        "model": graph.model and encode_model(graph.model),
    }


def decode_graph(encoded: dict[str, Any], arrays: ArrayReader, sources: SourceReader) -> Graph:
    graph = Graph()
    made = [(_new_op(graph, each, arrays, sources), each) for each in encoded["ops"]]
    op_named = graph.get_operation_by_name
    for op, each in made:  # a loop's ops refer to later ones
        op.set_inputs(map(graph.get_tensor_by_name, each["inputs"]))
        _check_arity(op)
        if op.type == "Const":
            op.outputs[0].known_value = op.attrs["value"]
        op.control_inputs = list(map(op_named, each["controls"]))
        if each["forward"] is not None:
            if op_named(each["forward"]).original is op:
                raise ValueError(f"{op.name} is said to be its own gradient")
            op.forward = op_named(each["forward"])
    for key in _COLLECTIONS:
        graph.get_collection_ref(key).extend(map(op_named, encoded["collections"][key]))
    if encoded.get("model") is not None:
        graph.model = decode_model(encoded["model"], graph)
    return graph


def _check_arity(op: Operation) -> None:
    """Planning and diagnosis take an op to have the inputs and outputs of its type."""
    for side, tensors in zip(
        op.definition.arguments if op.definition else (), (op.inputs, op.outputs)
    ):
        lengths = (op.attrs[each.length_attr] for each in side if each.length_attr)
        is_modest = all(0 <= length <= len(tensors) for length in lengths)
        if not is_modest or len(signature.spread(side, op.attrs)) != len(tensors):
            raise ValueError(f"{op.name} lacks the inputs or outputs that {op.type} has")


def _new_op(
    graph: Graph, encoded: dict[str, Any], arrays: ArrayReader, sources: SourceReader
) -> Operation:
    definition = registry.lookup(encoded["type"])
    attrs = dict(definition.defaults) if definition else {}  # it may have gained some since
    attrs.update((name, decode(value, arrays)) for name, value in encoded["attrs"].items())
    check_attributes(encoded["name"], attrs, READ_BEFORE_A_RUN.get(encoded["type"], {}))
    types = [dtypes.from_wire(number) for number, _ in encoded["outputs"]]
    op = graph.add_op(encoded["name"], str(encoded["type"]), (), (), attrs, types)
    for tensor, (_, dims) in zip(op.outputs, encoded["outputs"]):
        tensor.dims = TensorShape(dims).sizes
    op.device = str(encoded["device"])
    op.layer, op.replica = optional(str, encoded["layer"]), optional(str, encoded["replica"])
    op.stack = tuple(map(sources.line, encoded["stack"]))
    op.origin = Origin(*map(str, encoded["origin"])) if encoded["origin"] else None
    return op
