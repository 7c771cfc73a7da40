"""Copies of a function with more outputs, or with inputs in place of some of its ops.

A copy has kernels of its own, so a seeded op in it starts its sequence again.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence

import tensorflow as tf

from nbtfdbg.engines.tensorflow.internals import FunctionDef, NodeDef, op_def_registry

# An output of a node, as a function's body refers to it, and its dtype's wire number.
Endpoint = tuple[str, int]
STATELESS_TWINS = {
    "RandomStandardNormal": "StatelessRandomNormalV2",
    "RandomUniform": "StatelessRandomUniformV2",
    "RandomUniformInt": "StatelessRandomUniformIntV2",
    "TruncatedNormal": "StatelessTruncatedNormalV2",
}


def with_outputs(function: FunctionDef, ops: Sequence[str]) -> FunctionDef:
    """It also returns the outputs of these ops, after its own."""
    nodes = {node.name: node for node in function.node_def}
    return _returning(function, [each for op in ops for each in _endpoints(nodes[op])])


def calling_instead(function: FunctionDef, old: FunctionDef, new: FunctionDef) -> FunctionDef:
    """It calls `new`, which has more outputs than `old`, and returns those after its own."""
    count = len(old.signature.output_arg)
    more = [argument.type for argument in new.signature.output_arg[count:]]
    (call,) = (node.name for node in function.node_def if _calls(node, old))
    copy = _returning(function, [(f"{call}:output:{n}", t) for n, t in enumerate(more, count)])
    (node,) = (each for each in copy.node_def if each.name == call)
    node.attr["f"].func.name = new.signature.name
    node.attr["Tout"].list.type.extend(more)
    node.attr.pop("_output_shapes", None)
    return copy


def with_inputs(function: FunctionDef, ops: Sequence[str]) -> FunctionDef:
    """It lacks these ops, and takes their outputs as inputs, after its own. A variant among
    them must go to one of the ops, and to no other."""
    copy, nodes = _copy(function, f"given_{len(ops)}"), {n.name: n for n in function.node_def}
    arguments, inputs = {}, copy.signature.input_arg
    for node in map(nodes.__getitem__, ops):
        shapes = node.attr["output_shapes"].list.shape if "output_shapes" in node.attr else ()
        for number, (reference, dtype) in enumerate(_endpoints(node)):
            if dtype == tf.variant.as_datatype_enum:
                continue
            if shapes:  # so that TensorFlow's optimiser does as it did
                copy.arg_attr[len(inputs)].attr["_output_shapes"].list.shape.append(shapes[number])
            arguments[reference] = inputs.add(name=f"given_{len(inputs)}", type=dtype).name
    copy.attr.pop("_input_shapes", None)
    _remove(copy, ops)
    for node in copy.node_def:
        node.input[:] = [arguments.get(reference, reference) for reference in node.input]
    return copy


def with_stateless(function: FunctionDef, ops: Sequence[str]) -> FunctionDef:
    """For each of these random ops it takes a key, a counter and an algorithm, after its own
    inputs, and returns the shape that was drawn, after its own outputs."""
    nodes = {node.name: node for node in function.node_def}
    shapes = [(nodes[op].input[0], nodes[op].attr["T"].type) for op in ops]
    copy = _returning(_copy(function, "stateless"), shapes)
    inputs, nodes = copy.signature.input_arg, {node.name: node for node in copy.node_def}
    copy.attr.pop("_input_shapes", None)
    for node, (_, shape_type) in zip(map(nodes.__getitem__, ops), shapes):
        types = (dtype.as_datatype_enum for dtype in (tf.uint64, tf.uint64, tf.int32))
        stream = [inputs.add(name=f"given_{len(inputs)}", type=dtype).name for dtype in types]
        ((_, dtype),) = _endpoints(node)
        node.op, node.input[:] = STATELESS_TWINS[node.op], [node.input[0], *stream, *node.input[1:]]
        node.ClearField("attr")
        node.attr["dtype"].type, node.attr["Tshape"].type = dtype, shape_type
    return copy


def _remove(function: FunctionDef, ops: Collection[str]) -> None:
    gone = {f"^{op}" for op in ops}
    for number in reversed(range(len(function.node_def))):
        node = function.node_def[number]
        node.input[:] = [reference for reference in node.input if reference not in gone]
        if node.name in ops:
            del function.node_def[number]
    for key in [key for key, op in function.control_ret.items() if op in ops]:
        del function.control_ret[key]
        function.signature.control_output.remove(key)


def _calls(node: NodeDef, function: FunctionDef) -> bool:
    return "f" in node.attr and node.attr["f"].func.name == function.signature.name


def _copy(function: FunctionDef, suffix: str) -> FunctionDef:
    copy = FunctionDef()
    copy.CopyFrom(function)
    copy.signature.name += f"_{suffix}"
    return copy


def _returning(function: FunctionDef, endpoints: Iterable[Endpoint]) -> FunctionDef:
    copy = _copy(function, "tapped")
    for reference, dtype in endpoints:
        outputs = copy.signature.output_arg
        copy.ret[outputs.add(name=f"tapped_{len(outputs)}", type=dtype).name] = reference
    return copy


def _endpoints(node: NodeDef) -> list[Endpoint]:
    declared = op_def_registry.get(node.op)
    attrs = {attr.name: attr.default_value for attr in declared.attr} | dict(node.attr)
    found = []
    for argument in declared.output_arg:
        if argument.type_list_attr:
            types = list(attrs[argument.type_list_attr].list.type)
        else:
            types = [attrs[argument.type_attr].type if argument.type_attr else argument.type]
            types *= attrs[argument.number_attr].i if argument.number_attr else 1
        found += [(f"{node.name}:{argument.name}:{n}", dtype) for n, dtype in enumerate(types)]
    return found
