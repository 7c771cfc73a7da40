"""A function's body as a graph of ours, under the names that its author would look for."""

from __future__ import annotations

import re

import numpy as np
import tensorflow as tf
from tensorboard.compat.proto.graph_pb2 import GraphDef
from tensorboard.compat.proto.node_def_pb2 import NodeDef

from nbtfdbg.engines.keras.scopes import LAST_ACTIVATIONS
from nbtfdbg.engines.tensorflow.drawing import Drawing
from nbtfdbg.engines.tensorflow.internals import AtomicFunction
from nbtfdbg.engines.tensorflow.steps import Translation, definition_of
from nbtfdbg.graph.operation import Operation

# The name and the dtype's wire number of each input that is a variable.
Variables = dict[int, tuple[str, int]]
_LOOP_SCOPE = re.compile(r"^(gradient_tape/)?while/")


class FunctionGraph:
    """`arguments` has an op for each input of `body`, and `results` its outputs by number.

    The `idle_inputs` of a loop's body serve only the loop. They are zeros, or an unused handle.
    A `scope` goes before every name.
    """

    def __init__(
        self,
        function: AtomicFunction,
        body: AtomicFunction,
        drawing: Drawing | None,
        variables: Variables,
        scope: str = "",
    ) -> None:
        theirs, signature = body.graph, body.cached_definition.signature
        # A gradient tape adds inputs and outputs to the graph, for another variant of the function.
        inputs = theirs.inputs[: len(signature.input_arg)]
        numbers = drawing.results if drawing else range(len(signature.output_arg))
        outputs = {number: theirs.outputs[number] for number in numbers}
        named = function.graph if drawing and drawing.draws else theirs
        self.name: str = named.name
        self.idle_inputs = _idle_inputs(inputs, drawing) if drawing and drawing.draws else {}
        graph_def, arguments = definition_of(theirs), [tensor.op.name for tensor in inputs]
        nodes = {node.name: node for node in graph_def.node}
        wishes = {}
        if drawing and drawing.draws:
            arguments += _feed_instead(graph_def, theirs, drawing)
            wishes = {n: _LOOP_SCOPE.sub(r"\1", n) for n in nodes if _LOOP_SCOPE.match(n)}
        for number, zeros in self.idle_inputs.items():
            if zeros is not None:
                _declare_constant(nodes[arguments[number]], zeros)
        for number, (name, dtype) in variables.items():
            declare_variable(nodes[arguments[number]], dtype)
            wishes[arguments[number]] = name
        wishes |= _result_names(named.structured_outputs, list(outputs.values()))
        if scope:
            wishes = {name: f"{scope}/{wishes.get(name, name)}" for name in nodes}
        names = rename(graph_def, wishes)
        self.old_names = {new: old for old, new in names.items()}
        self.translation = Translation(theirs, graph_def, self.old_names)

        def ours(name: str) -> Operation:
            return self.translation.graph.get_operation_by_name(names.get(name, name))

        self.arguments = list(map(ours, arguments))
        self.results = {n: ours(t.op.name).outputs[t.value_index] for n, t in outputs.items()}
        unused = (op for op in theirs.get_operations() if op.type in LAST_ACTIVATIONS)
        targets = [*theirs.control_outputs, *(op for op in unused if not op.outputs[0].consumers())]
        self.targets = tuple(ours(op.name) for op in targets)


def _idle_inputs(inputs: list[tf.Tensor], drawing: Drawing) -> dict[int, np.ndarray | None]:
    return {
        number: None
        if tensor.dtype == tf.resource
        else np.zeros([size or 0 for size in tensor.shape], tensor.dtype.as_numpy_dtype)
        for number, tensor in enumerate(inputs)
        if drawing.sources[number] is None
    }


def _feed_instead(graph_def: GraphDef, theirs: tf.Graph, drawing: Drawing) -> list[str]:
    """Makes the ops that draw a batch pass on new placeholders, named as Keras 3 names them."""
    nodes, arguments = {node.name: node for node in graph_def.node}, []
    numbers = map(drawing.batch.index, sorted(drawing.batch))
    for draw in map(nodes.__getitem__, drawing.draws):
        outputs = theirs.get_operation_by_name(draw.name).outputs
        draw.op, draw.input[:] = "IdentityN", []
        draw.ClearField("attr")
        for tensor in outputs:
            if tensor.dtype == tf.variant:  # nothing takes it any longer
                name = f"{draw.name}/packed_{tensor.value_index}"
                graph_def.node.add(name=name, op="OptionalNone")
            else:
                name = f"data_{number}" if (number := next(numbers)) else "data"
                arguments.append(name := f"{name}_drawn" if name in nodes else name)
                placeholder = graph_def.node.add(name=name, op="Placeholder").attr
                placeholder["dtype"].type = tensor.dtype.as_datatype_enum
                shape = tensor.shape.as_proto().SerializeToString()
                placeholder["shape"].shape.SetInParent()
                placeholder["shape"].shape.MergeFromString(shape)
            draw.input.append(name)
            draw.attr["T"].list.type.append(tensor.dtype.as_datatype_enum)
    return arguments


def _result_names(results: object, outputs: list[tf.Tensor]) -> dict[str, str]:
    """A function that returns a dict, as Keras's do, has its results named by their keys."""
    if not isinstance(results, dict):
        return {}
    flat = [each for each in tf.nest.flatten(results, expand_composites=True) if each is not None]
    by_identity = {id(value): output for value, output in zip(flat, outputs)}
    found = ((key, by_identity.get(id(value))) for key, value in results.items())
    return {output.op.name: str(key) for key, output in found if output is not None}


def rename(graph_def: GraphDef, wishes: dict[str, str]) -> dict[str, str]:
    """Gives nodes the names wished for, with a number where one is taken. Tells what each got."""
    taken = {node.name for node in graph_def.node} - set(wishes)
    names: dict[str, str] = {}
    for old, wish in wishes.items():
        name = stem = re.sub(r"[^\w./-]", "_", wish)
        while name in taken:
            name = f"{stem}_{len(taken)}" if name == stem else f"{name}_"
        taken.add(names.setdefault(old, name))
    for node in graph_def.node:
        node.name = names.get(node.name, node.name)
        for index, reference in enumerate(node.input):
            source = reference.lstrip("^").partition(":")[0]
            node.input[index] = reference.replace(source, names.get(source, source), 1)
    return names


def declare_variable(placeholder: NodeDef, dtype: int, shape: tf.TensorShape | None = None) -> None:
    placeholder.op = "VarHandleOp"
    placeholder.ClearField("attr")
    placeholder.attr["dtype"].type = dtype
    placeholder.attr["shape"].shape.ParseFromString(
        tf.TensorShape(shape).as_proto().SerializeToString()
    )


def _declare_constant(placeholder: NodeDef, value: np.ndarray) -> None:
    tensor = tf.make_tensor_proto(value)
    placeholder.op = "Const"
    placeholder.ClearField("attr")
    placeholder.attr["dtype"].type = tensor.dtype
    placeholder.attr["value"].tensor.ParseFromString(tensor.SerializeToString())
