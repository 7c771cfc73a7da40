"""A copy of a step's graph that can be rewritten, and that touches nothing but its variables."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

import numpy as np

from nbtfdbg.experiments.trials.tasks import Readout
from nbtfdbg.graph import dtypes
from nbtfdbg.graph.graph import Graph
from nbtfdbg.graph.operation import Operation, Tensor
from nbtfdbg.graph.shapes import TensorShape
from nbtfdbg.graph.walks import oldest_first
from nbtfdbg.ops.builder.build import apply, constant
from nbtfdbg.ops.state.random import Random
from nbtfdbg.ops.state.variables import Declaration

# What a check was written for may no longer hold, and nothing may be printed twice.
_SILENCED = {"Assert": "NoOp", "CheckNumerics": "Identity", "Print": "Identity"}


class StepCopy:
    """`copy[tensor]` is its own tensor for one of the original's. Rewrite it as the default graph.

    `inputs` has a placeholder for each `given` tensor, and `variables` the copy of each variable.
    `new_values` are those of the variables that were added.
    """

    def __init__(
        self, targets: Sequence[Operation], readouts: Sequence[Readout], given: Collection[Tensor]
    ) -> None:
        self.graph = Graph()
        self.inputs: dict[Tensor, Tensor] = {}
        self.new_values: dict[Operation, np.ndarray] = {}
        self._given = given
        self._ops: dict[Operation, Operation] = {}
        read = [tensor for each in readouts for tensor in (each.predictions, each.labels)]
        self._copy([*targets, *(tensor.op for tensor in read if tensor not in given)])
        self.targets = [self._ops[op] for op in targets]
        self.readouts = [
            each._replace(predictions=self[each.predictions], labels=self[each.labels])
            for each in readouts
        ]
        self.step = self._placeholder("step", dtypes.float32)  # from 1, and 0 for no training

    def _copy(self, roots: Iterable[Operation]) -> None:
        outside = {tensor.op for tensor in self._given}
        found = list(dict.fromkeys(roots))
        seen = set(found)
        for op in found:
            sources = [tensor.op for tensor in _inputs_of(op) if tensor not in self._given]
            fresh = {*sources, *(x for x in op.control_inputs if x not in outside)} - seen
            seen |= fresh
            found += fresh
        for op in oldest_first(found):
            types = [tensor.dtype for tensor in op.outputs]
            kind = _SILENCED.get(op.type, op.type)
            self._ops[op] = self.graph.add_op(op.name, kind, (), (), _attrs_of(op), types)
        for op, copy in self._ops.items():
            copy.set_inputs([self[tensor] for tensor in _inputs_of(op)])
            copy.control_inputs = [self._ops[x] for x in op.control_inputs if x in self._ops]
            for theirs, ours in zip(op.outputs, copy.outputs):
                ours.dims = theirs.dims

    def _placeholder(self, name: str, dtype: dtypes.DType) -> Tensor:
        attrs = {"dtype": dtype, "shape": TensorShape(None)}
        name = self.graph.unique_name(f"trial/{name}")
        return self.graph.add_op(name, "Placeholder", (), (), attrs, [dtype]).outputs[0]

    def __contains__(self, tensor: Tensor) -> bool:
        return tensor in self._given or tensor.op in self._ops

    def __getitem__(self, tensor: Tensor) -> Tensor:
        if tensor not in self._given:
            return self._ops[tensor.op].outputs[tensor.value_index]
        if tensor not in self.inputs:
            self.inputs[tensor] = self._placeholder("input", tensor.dtype.base_dtype)
            self.inputs[tensor].dims = tensor.dims
        return self.inputs[tensor]

    @property
    def variables(self) -> Mapping[Operation, Operation]:
        return {op: x for op, x in self._ops.items() if isinstance(op.definition, Declaration)}

    def reroute(self, tensor: Tensor, build: Callable[[Tensor], Tensor]) -> Tensor:
        """Whatever took the tensor, a readout's predictions included, takes what is built from it.
        Labels stay as they were given, so that all copies are judged alike."""
        old = self[tensor]
        users, new = old.consumers(), build(old)
        for op in users:
            op.set_inputs([new if each is old else each for each in op.inputs])
        self.readouts = [
            each._replace(predictions=new) if each.predictions is old else each
            for each in self.readouts
        ]
        return new

    def set_number(self, tensor: Tensor, number: float) -> None:
        array = np.array(number, tensor.dtype.base_dtype.numpy)
        if tensor.op.type == "Const" and tensor not in self._given:  # which may be in a loop
            self[tensor].op.attrs["value"] = np.full_like(tensor.op.attrs["value"], array)
        else:
            self.reroute(tensor, lambda _: constant(array))

    def while_training(self, tensor: Tensor, otherwise: Tensor) -> None:
        is_training, other = apply("Greater", self.step, 0.0), self[otherwise]
        self.reroute(tensor, lambda old: apply("SelectV2", is_training, old, other))

    def new_variable(self, like: Operation, value: np.ndarray) -> Tensor:
        name, attrs = self.graph.unique_name("trial/slot"), like.attrs | {"shared_name": ""}
        op = self.graph.add_op(name, like.type, (), (), attrs, [like.outputs[0].dtype])
        self.new_values[op] = value
        return op.outputs[0]


def _inputs_of(op: Operation) -> Sequence[Tensor]:
    if op.type not in _SILENCED:
        return op.inputs
    return op.inputs[:1] if op.outputs else ()


def _attrs_of(op: Operation) -> dict[str, object]:
    """A verdict must be the same each time, so every random op has a seed."""
    is_seedless = isinstance(op.definition, Random) and not op.attrs.get("seed")
    return op.attrs | ({"seed": 1, "seed2": op.id + 1} if is_seedless else {})
