"""Keeps the results that a replay could not compute again, by making them outputs of the step."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from tensorboard.compat.proto.attr_value_pb2 import NameAttrList

from nbtfdbg.engines.tensorflow import internals, rewriting, transfers
from nbtfdbg.engines.tensorflow.internals import AtomicFunction
from nbtfdbg.engines.tensorflow.kernels import as_array
from nbtfdbg.engines.tensorflow.steps import Step
from nbtfdbg.graph import dtypes
from nbtfdbg.graph.operation import Operation
from nbtfdbg.ops.control.optionals import Optional
from nbtfdbg.runs.calls import Outcome

_OPTIONALS = ("IteratorGetNextAsOptional",)
_STATE_IS_ELSEWHERE = ("PyFunc", "EagerPyFunc", "Print", "Timestamp", "ReadFile", "WriteFile")


def can_tap(op: Operation) -> bool:
    """Only what runs once in a call, and has a value outside TensorFlow."""
    is_opaque = any(t.dtype in (dtypes.variant, dtypes.resource) for t in op.outputs)
    return op.origin is None and (not is_opaque or op.type in _OPTIONALS)


def tap_function(
    function: AtomicFunction, body: AtomicFunction, step: Step, old_names: Mapping[str, str]
) -> tuple[list[Operation], list[AtomicFunction]]:
    """The ops of `body` that a copy of `function`, which is or calls it, also returns. Then that
    copy, and what it needs.

    A copy has kernels of its own, and XLA might compile it differently. So there is none where
    that would change the program's results.
    """
    definition = body.cached_definition
    nodes = {node.name for node in definition.node_def}
    names = {op: old_names.get(op.name, op.name) for op in step.worth_tapping() if can_tap(op)}
    taps = [op for op, name in names.items() if name in nodes]
    if not taps or not all(map(_can_be_copied, step.outside)) or internals.is_compiled(definition):
        return [], []
    copies = [rewriting.with_outputs(definition, [names[op] for op in taps])]
    if function is not body:
        copies.append(rewriting.calling_instead(function.cached_definition, definition, copies[0]))
    return taps, [*map(internals.register_function, copies)][::-1]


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
    if not isinstance(value, tf.Tensor):  # a session's
        return np.array(value, op.outputs[0].dtype.numpy if isinstance(value, bytes) else None)
    if op.type not in _OPTIONALS:
        return _copy_of(value)
    types = [dtype.as_datatype_enum for dtype in op.attrs["output_types"]]
    parts = contents_of(value, types)
    return Optional(None) if parts is None else Optional.of(list(map(_copy_of, parts)))


def _copy_of(tensor: tf.Tensor) -> np.ndarray:
    array = transfers.array_for(tensor)
    return array if transfers.is_copy(array) else np.array(array)


def contents_of(optional: tf.Tensor, types: Sequence[int]) -> list[tf.Tensor] | None:
    """The tensors in one of TensorFlow's optionals, or None if it is empty."""
    if not as_array(internals.execute_op("OptionalHasValue", 1, [optional], {})[0]):
        return None
    return value_in(optional, types)


class Contents(Sequence[tf.Tensor]):
    """The `wanted` among the tensors in an optional. The op that takes them out is put off, since
    it is several times quicker among others of its kind than after a step."""

    def __init__(self, optional: tf.Tensor, types: Sequence[int], wanted: Sequence[int]) -> None:
        self._optional, self._types, self._wanted = optional, types, wanted

    @functools.cached_property
    def _tensors(self) -> list[tf.Tensor]:
        tensors = value_in(self._optional, self._types) if self._wanted else []
        return [tensors[position] for position in self._wanted]

    def __len__(self) -> int:
        return len(self._wanted)

    def __getitem__(self, position: Any) -> Any:
        return self._tensors[position]


def value_in(optional: tf.Tensor, types: Sequence[int]) -> list[tf.Tensor]:
    attrs = {"output_types": list(types), "output_shapes": [None] * len(types)}
    return internals.execute_op("OptionalGetValue", len(types), [optional], attrs)
