"""Lets one variable's initial value use another variable that is initialised in the same run."""

from __future__ import annotations

from typing import Any

from nbtfdbg.graph.keys import GraphKeys
from nbtfdbg.graph.operation import Operation, Tensor
from nbtfdbg.graph.walks import oldest_first, upstream


def with_safe_reads(value: Tensor, suffix: str) -> Tensor:
    """`value`, with each variable that it reads replaced by that one's `initialized_value()`.

    The ops in between are copied, with `suffix` after their names. A value that comes out of
    `cond` or `while_loop` is left as it is.
    """
    ops = oldest_first(upstream([value.op]))
    reads = {tensor for op in ops for tensor in _read_by(op)}
    if not reads or any(op.context is not None for op in ops):
        return value
    graph = value.graph
    keys = GraphKeys.GLOBAL_VARIABLES, GraphKeys.LOCAL_VARIABLES
    variables: list[Any] = [variable for key in keys for variable in graph.get_collection(key)]
    safe = {v.handle: v.initialized_value() for v in variables if v.handle in reads}
    replaced: dict[Tensor, Tensor] = {}
    for op in ops:
        substitutes = {tensor: safe[tensor] for tensor in _read_by(op) if tensor in safe}
        if substitutes and op.type == "ReadVariableOp":
            replaced[op.outputs[0]] = substitutes[op.inputs[0]]
            continue
        inputs = [substitutes.get(t, replaced.get(t, t)) for t in op.inputs]
        if tuple(inputs) != op.inputs:
            with graph.name_scope(None):
                copy = graph.create_op(op.type, inputs, op.attrs, f"{op.name}_{suffix}")
            copy.stack = op.stack
            for old, new in zip(op.outputs, copy.outputs):
                new.set_shape(old.dims)
                replaced[old] = new
    return replaced.get(value, value)


def _read_by(op: Operation) -> list[Tensor]:
    """The inputs that are variables whose values `op` takes."""
    if op.type == "ReadVariableOp":
        return list(op.inputs)
    pairs = zip(op.inputs, op.input_arguments())
    return [tensor for tensor, argument in pairs if tensor.dtype.is_ref and not argument.is_ref]
