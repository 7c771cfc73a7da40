"""Keeps the results that a replay could not compute again, by making them outputs of the step."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from tensorboard.compat.proto.attr_value_pb2 import NameAttrList

from nbtfdbg.engines.tensorflow import internals
from nbtfdbg.engines.tensorflow.kernels import as_array, describe
from nbtfdbg.engines.tensorflow.steps import Step
from nbtfdbg.graph import dtypes, signature
from nbtfdbg.graph.operation import Operation
from nbtfdbg.ops.control.optionals import Optional
from nbtfdbg.runs.calls import Outcome

_OPTIONALS = ("IteratorGetNextAsOptional",)
_STATE_IS_ELSEWHERE = ("PyFunc", "EagerPyFunc", "Print", "Timestamp", "ReadFile", "WriteFile")


def can_tap(op: Operation) -> bool:
    """Only what runs once in a call, and has a value outside TensorFlow."""
    is_opaque = any(t.dtype in (dtypes.variant, dtypes.resource) for t in op.outputs)
    return op.origin is None and (not is_opaque or op.type in _OPTIONALS)


def tap_function(atomic: Any, step: Step) -> tuple[list[Operation], Any]:
    """The ops that a copy of the function also returns, and that copy.

    A copy has kernels of its own, and XLA might compile it differently. So there is none where
    that would change the program's results.
    """
    definition = type(atomic.cached_definition)()
    definition.CopyFrom(atomic.cached_definition)
    nodes = {node.name for node in definition.node_def}
    taps = [op for op in step.worth_tapping() if can_tap(op) and op.name in nodes]
    if not taps or not all(map(_can_be_copied, step.outside)) or internals.is_compiled(definition):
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
    return taps, internals.register_function(definition)


def _can_be_copied(op: Operation) -> bool:
    """Whether a second kernel for the op would go on where the first one stopped.

    A seeded op's place in its sequence is in the kernel. So may be any state of an op that is
    given no resource to keep it in, unless we know better.
    """
    if "seed" in op.attrs:
        return not (op.attrs["seed"] or op.attrs.get("seed2"))
    takes_resource = any(tensor.dtype is dtypes.resource for tensor in op.inputs)
    takes_function = any(isinstance(value, NameAttrList) for value in op.attrs.values())
    return (takes_resource and not takes_function) or op.type.startswith(_STATE_IS_ELSEWHERE)


def by_op(taps: Sequence[Operation], values: Sequence[Any]) -> list[Outcome]:
    """The extra results of a call, as the outputs that our executor expects of each op."""
    remaining = iter(values)
    return [(op, [_lasting(op, next(remaining)) for _ in op.outputs]) for op in taps]


def _lasting(op: Operation, value: Any) -> Any:
    if op.type not in _OPTIONALS:
        array = as_array(value) if isinstance(value, tf.Tensor) else value
        return np.array(array, op.outputs[0].dtype.numpy if isinstance(array, bytes) else None)
    types = [dtype.as_datatype_enum for dtype in op.attrs["output_types"]]
    parts = contents_of(value, types)
    return Optional(None) if parts is None else Optional.of([np.array(as_array(x)) for x in parts])


def contents_of(optional: Any, types: Sequence[int]) -> list[Any] | None:
    """The tensors in one of TensorFlow's optionals, or None if it is empty."""
    if not as_array(internals.execute_op("OptionalHasValue", 1, [optional], {})[0]):
        return None
    attrs = {"output_types": list(types), "output_shapes": [None] * len(types)}
    return internals.execute_op("OptionalGetValue", len(types), [optional], attrs)
