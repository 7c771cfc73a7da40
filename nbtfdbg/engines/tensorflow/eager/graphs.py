"""An eager step as a graph. Steps may all differ, so at first it has only what runs refer to."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import tensorflow as tf
from tensorboard.compat.proto.graph_pb2 import GraphDef

from nbtfdbg.engines.tensorflow import internals, kernels, provenance
from nbtfdbg.engines.tensorflow.eager.kinds import Kind
from nbtfdbg.engines.tensorflow.eager.naming import Names
from nbtfdbg.engines.tensorflow.eager.nodes import Constant, Node
from nbtfdbg.formats.graph_import import import_graph
from nbtfdbg.graph import dtypes
from nbtfdbg.graph.dtypes import DType
from nbtfdbg.graph.graph import Graph
from nbtfdbg.graph.libraries import is_users
from nbtfdbg.graph.operation import Operation
from nbtfdbg.graph.source import SourceLine, users_files

_RESOURCE = tf.resource.as_datatype_enum


class Result(NamedTuple):
    slot: int
    name: str
    dtype: int


class _Outline(Graph):
    """An import takes over the ops that it already has, and gives them their inputs."""

    _early: Mapping[str, Operation] = {}

    def fill(self, graph_def: GraphDef, early: Mapping[str, Operation]) -> None:
        self._early, self._ops = early, {}
        for op in early.values():
            op.inputs = ()
            for tensor in op.outputs:
                tensor.used_by.clear()
        try:
            import_graph(self, graph_def, lookup=kernels.describe)
        finally:
            self._ops |= early

    def add_op(
        self,
        name: str,
        op_type: str,
        inputs: Sequence[Any],
        control_inputs: Sequence[Operation],
        attrs: dict[str, Any],
        output_types: Sequence[DType],
    ) -> Operation:
        if (op := self._early.get(name)) is None:
            return super().add_op(name, op_type, inputs, control_inputs, attrs, output_types)
        op.id, op.control_inputs, op.attrs = self.version, list(control_inputs), attrs
        op.set_inputs(inputs)
        return self._ops.setdefault(name, op)


class EagerGraph:
    """`feeds` and `variables` go by slot, and `random` by the number of the op.

    `batch` are the slots of Keras's batch, which are named as in its functions.
    """

    def __init__(
        self, path: Sequence[Node], results: Sequence[Result], batch: Sequence[int]
    ) -> None:
        self.graph = _Outline()
        self.feeds: dict[int, Operation] = {}
        self.variables: dict[int, Operation] = {}
        self.random: dict[int, Operation] = {}
        self._path, self._results, self._names = path, results, Names()
        self._early: dict[str, Operation] = {}
        self._files = users_files() if any(node.callee for node in path) else {}
        self.results = [self._add(each.name, "Identity", [each.dtype]) for each in results]
        self.end = self._add("end_of_step", "NoOp", [])
        names = {slot: self._names.fresh("data") for slot in batch}
        for number, node in enumerate(path):
            for position, variable in node.variables:
                op = self._add(variable.name, "VarHandleOp", [_RESOURCE])
                self.variables[node.slot_of(position)] = op
            for position, feed in node.feeds:
                slot = node.slot_of(position)
                name = names.get(slot) or self._names.fresh("input")
                self.feeds[slot] = self._add_named(name, "Placeholder", [feed.dtype])
            if node.kind is Kind.RANDOM:
                self.random[number] = self._add(node.name, node.type_name, node.output_types)

    def _add(self, wish: str, op_type: str, types: Sequence[int]) -> Operation:
        return self._add_named(self._names.fresh(wish), op_type, types)

    def _add_named(self, name: str, op_type: str, types: Sequence[int]) -> Operation:
        op = self.graph.add_op(name, op_type, (), (), {}, list(map(dtypes.from_wire, types)))
        return self._early.setdefault(name, op)

    @functools.cached_property
    def annotated(self) -> Graph:
        """With all of its ops, and their lines, layers and gradients' ties."""
        writer = _Writer(self, Names(self._early))
        for number, node in enumerate(self._path):
            writer.add(number, node)
        writer.finish(self._results)
        self.graph.fill(GraphDef.FromString(writer.graph_def.SerializeToString()), self._early)
        named = self.graph.get_operation_by_name
        frames = {named(name): node.frames for name, node in writer.owners.items()}
        ties: dict[Operation, Operation | None] = dict.fromkeys(frames)
        for name, node in writer.owners.items():
            is_input = named(name).type in ("Placeholder", "VarHandleOp")
            if node.forward is not None and not is_input:
                ties[named(name)] = named(writer.op_names[node.forward])
            if named(name).type == "Placeholder":
                frames[named(name)] = _from_the_loop(node.frames, self._path[-1].frames)
        for callee in {node.callee for node in self._path if node.callee}:
            frames = provenance.frames_in(self.graph, callee.tracebacks, {}, self._files) | frames
        provenance.place_ops(self.graph, frames, ties)
        return self.graph


def _from_the_loop(
    first_use: Sequence[SourceLine], last: Sequence[SourceLine]
) -> Sequence[SourceLine]:
    """A batch comes in where the step hands it to the model, and not at an op inside that."""
    functions = {(each.filename, each.function) for each in last if is_users(each.filename)}
    shared = (n for n, each in enumerate(first_use) if (each.filename, each.function) in functions)
    return first_use[next(shared, 0) :]


class _Writer:
    """Writes the ops in TensorFlow's form. Edges keep each variable's uses in their order."""

    def __init__(self, outline: EagerGraph, names: Names) -> None:
        self.graph_def = tf.compat.v1.GraphDef(versions={"producer": tf.version.GRAPH_DEF_VERSION})
        self.op_names: list[str] = []
        self.owners: dict[str, Node] = {}  # for each op written, the node that it is of or for
        self._outline, self._names = outline, names
        self._tensors: dict[int, str] = {}
        self._last_write: dict[int, list[str]] = {}
        self._uses: dict[int, list[str]] = {}  # since that write
        self._functions: set[str] = set()

    def add(self, number: int, node: Node) -> None:
        outline, random = self._outline, self._outline.random.get(number)
        name = random.name if random else self._names.fresh(node.name)
        for position, variable in node.variables:
            slot = node.slot_of(position)
            self._tensors[slot] = outline.variables[slot].name
            self._write(
                self._tensors[slot], "VarHandleOp", [], node, dtype=variable.dtype, shape=None
            )
        for position, feed in node.feeds:
            slot = node.slot_of(position)
            self._tensors[slot] = outline.feeds[slot].name
            self._write(self._tensors[slot], "Placeholder", [], node, dtype=feed.dtype)
        inputs = [self._input(name, node, source) for source in node.sources]
        inputs += (f"^{each}" for each in dict.fromkeys(self._order(name, node)))
        if node.callee is None:
            self._write(name, node.type_name, inputs, node, **node.attr_values())
        else:
            self._write_call(name, inputs, node)
        for index in range(len(node.output_types)):
            self._tensors[node.first_output + index] = f"{name}:{index}"
        self.op_names.append(name)

    def finish(self, results: Sequence[Result]) -> None:
        for op, result in zip(self._outline.results, results):
            source = self._tensors[result.slot]
            maker = self.owners[source.partition(":")[0]]
            self._write(op.name, "Identity", [source], maker, T=result.dtype)
        self._write(self._outline.end.name, "NoOp", [f"^{name}" for name in self.op_names], Node())

    def _input(self, user: str, node: Node, source: int | Constant) -> str:
        if isinstance(source, int):
            return self._tensors[source]
        name, value = self._names.fresh(f"{user}/Const"), tf.make_tensor_proto(source.array)
        self._write(name, "Const", [], node, dtype=value.dtype, value=value)
        return name

    def _order(self, name: str, node: Node) -> list[str]:
        before: list[str] = []
        for slot in filter(self._outline.variables.__contains__, node.sources):
            assert isinstance(slot, int)
            before += self._last_write.get(slot, ())
            if slot in node.written:
                before += self._uses.pop(slot, ())
                self._last_write[slot] = [name]
            else:
                self._uses.setdefault(slot, []).append(name)
        return [each for each in before if each != name]

    def _write_call(self, name: str, inputs: list[str], node: Node) -> None:
        assert node.callee is not None
        for definition in node.callee.definitions:
            if definition.signature.name not in self._functions:
                self._functions.add(definition.signature.name)
                self.graph_def.library.function.append(definition)
        given = [each.type for each in node.callee.definitions[0].signature.input_arg]
        types = {"Tin": given, "Tout": list(node.output_types)}
        self._write(name, "StatefulPartitionedCall", inputs, node, f=node.callee.name, **types)

    def _write(
        self, name: str, op_type: str, inputs: list[str], node: Node, /, **attrs: Any
    ) -> None:
        written = self.graph_def.node.add(name=name, op=op_type, input=inputs)
        for attr in internals.op_def_registry.get(op_type).attr:
            if attr.name in attrs:
                written.attr[attr.name].CopyFrom(internals.attr_value(attrs[attr.name], attr))
        self.owners[name] = node
