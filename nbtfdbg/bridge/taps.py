"""Keeps the results that a replay could not compute again, by making them outputs of the step."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from nbtfdbg.bridge import internals
from nbtfdbg.bridge.kernels import Reach, as_array, describe, reach_of
from nbtfdbg.bridge.steps import Step
from nbtfdbg.graph import dtypes, signature
from nbtfdbg.graph.operation import Operation
from nbtfdbg.ops.optionals import Optional

_OPTIONALS = ("IteratorGetNextAsOptional",)


def can_tap(op: Operation) -> bool:
    """Only what runs once in a call, and has a value outside TensorFlow."""
    is_opaque = any(t.dtype in (dtypes.variant, dtypes.resource) for t in op.outputs)
    return op.origin is None and (not is_opaque or op.type in _OPTIONALS)


def tap_function(concrete: Any, step: Step) -> tuple[list[Operation], bytes | None]:
    """The ops that a copy of the function also returns, and that copy's name.

    A copy has random streams of its own, and XLA might compile it differently. So there is none
    where that would change the program's results.
    """
    definition = type(concrete.function_def)()
    definition.CopyFrom(concrete.function_def)
    draws = (op for op in step.outside if reach_of(op.type) is Reach.RANDOM_STATE)
    is_seeded = any(op.attrs.get("seed") or op.attrs.get("seed2") for op in draws)
    nodes = {node.name for node in definition.node_def}
    taps = [op for op in step.worth_tapping() if can_tap(op) and op.name in nodes]
    if not taps or is_seeded or internals.is_compiled(definition):
        return [], None
    definition.signature.name += "_tapped"
    for op in taps:
        described = describe(op.type)
        assert described is not None
        declared = signature.spread(described.arguments.outputs, op.attrs)
        names = [argument.name for argument, _ in declared]
        for index, (name, tensor) in enumerate(zip(names, op.outputs)):
            result = f"tapped_{len(definition.signature.output_arg)}"
            definition.signature.output_arg.add(name=result, type=tensor.dtype.as_datatype_enum)
            definition.ret[result] = f"{op.name}:{name}:{index - names.index(name)}"
    internals.register_function(definition)
    return taps, definition.signature.name.encode()


def by_op(taps: Sequence[Operation], values: Sequence[Any]) -> dict[Operation, list[Any]]:
    """The extra results of a call, as the outputs that our executor expects of each op."""
    remaining = iter(values)
    return {op: [_lasting(op, next(remaining)) for _ in op.outputs] for op in taps}


def _lasting(op: Operation, value: Any) -> Any:
    if op.type not in _OPTIONALS:
        array = as_array(value) if isinstance(value, tf.Tensor) else value
        return np.array(array, op.outputs[0].dtype.numpy if isinstance(array, bytes) else None)
    types = [dtype.as_datatype_enum for dtype in op.attrs["output_types"]]
    with internals.our_own_work():
        if not tf.raw_ops.OptionalHasValue(optional=value):
            return Optional(None)
        parts = tf.raw_ops.OptionalGetValue(
            optional=value, output_types=types, output_shapes=[None] * len(types)
        )
        return Optional.of([np.array(as_array(part)) for part in parts])
