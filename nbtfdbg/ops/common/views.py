"""Bases for ops that only move elements. NumPy indexing, stated once, is their whole kernel.

The same statement serves compiled copies, strings, and shapes that are partly known.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from nbtfdbg.graph import dtypes
from nbtfdbg.graph.errors import OpError
from nbtfdbg.graph.operation import Operation
from nbtfdbg.kernels.copying import copy
from nbtfdbg.kernels.program import Program
from nbtfdbg.ops.builder.build import constant_value
from nbtfdbg.ops.common.shape_rules import ShapeRule, as_list, is_small, partial_value

Pieces = Iterable[tuple[np.ndarray, np.ndarray]]


class Movement(ShapeRule):
    """An op whose outputs are made of its inputs' elements, unchanged.

    `compute` follows the dtype of the arrays that it is given, not the op's: they may be partly
    known values, or the element numbers with which a diagnosis traces a NaN.
    """

    moves_elements = True

    def known_values(self, op: Operation) -> Sequence[np.ndarray | None] | None:
        if not all(t.dtype.is_integer and is_small(t.dims) for t in op.outputs):
            return None
        inputs = []
        for tensor, is_moved in zip(op.inputs, self.moved_flags(op)):
            value = partial_value(tensor) if is_moved else constant_value(tensor)
            if value is None or not is_small(value.shape):
                return None
            inputs.append(value.astype(object) if is_moved else value)
        try:
            return [np.array(output, dtype=object) for output in as_list(self.compute(op, *inputs))]
        except OpError:
            return None  # a bad index is an error only in a run that needs this op

    def moved_flags(self, op: Operation) -> list[bool]:
        """Which inputs supply the elements, as against saying where they go."""
        moved_type = self.arguments.outputs[0].type_attr
        return [argument.type_attr == moved_type for argument in op.input_arguments()]


def zero_like(op: Operation, array: np.ndarray) -> np.ndarray:
    """What fills the gaps in `array`, which holds elements of the op's output."""
    is_text = array.dtype == object and op.outputs[0].dtype is dtypes.string
    return np.array(b"" if is_text else 0, array.dtype)


def along(array: np.ndarray, axis: int, index: Any) -> np.ndarray:
    """Indexes one axis. The result is a view even where it has no dimensions."""
    return array[(slice(None),) * axis + (index, ...)]


class View(Movement):
    """An op whose outputs are NumPy views of one input. The executor copies those with gaps."""

    is_view = True

    def view(self, op: Operation, /, *inputs: Any, **_: Any) -> Any:
        """The view, or a list of them. It must never copy: the input has no data yet."""
        raise NotImplementedError

    def bind(self, op: Operation, program: Program, /, *inputs: Any, **_: Any) -> Any:
        return self.view(op, *inputs)

    def compute(self, op: Operation, /, *inputs: Any, **_: Any) -> Any:
        return self.view(op, *inputs)


class Assembly(Movement):
    """An op whose output is put together from pieces of its inputs."""

    def pieces(self, op: Operation, output: np.ndarray, /, *inputs: Any, **_: Any) -> Pieces:
        """Pairs of views, (part of `output`, what broadcasts into it), written in order."""
        raise NotImplementedError

    def bind(self, op: Operation, program: Program, /, *inputs: Any, **_: Any) -> np.ndarray:
        output = program.empty(self.output_shape(op, *inputs), op.outputs[0].dtype.numpy)
        for target, source in self.pieces(op, output, *inputs):
            if target.size:
                copy(program, source, out=target)
        return output

    def compute(self, op: Operation, /, *inputs: Any, **_: Any) -> np.ndarray:
        moved = inputs[self.moved_flags(op).index(True)]
        output = np.empty(self.output_shape(op, *inputs), moved.dtype)
        for target, source in self.pieces(op, output, *inputs):
            target[...] = source
        return output
