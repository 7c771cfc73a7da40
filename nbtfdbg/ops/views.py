"""Bases for ops that only move elements. NumPy indexing, stated once, is their whole kernel.

The same statement serves compiled copies, strings, and shapes that are partly known.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from nbtfdbg.graph.operation import Operation
from nbtfdbg.graph.registry import OpDef
from nbtfdbg.kernels.copying import copy
from nbtfdbg.kernels.program import Program
from nbtfdbg.ops.build import constant_value

_LARGEST_KNOWN_VALUE = 64  # elements; known values exist for shapes and axes, not for data


class Movement(OpDef):
    """An op whose outputs are made of its inputs' elements, unchanged."""

    moves_elements = True

    def known_values(self, op: Operation) -> Sequence[np.ndarray | None] | None:
        if not all(t.dtype.is_integer and _is_small(t.dims) for t in op.outputs):
            return None
        inputs = []
        for tensor, argument in zip(op.inputs, op.input_arguments()):
            value = tensor.known_value
            if argument.name in self.static_inputs:
                value = constant_value(tensor)
            elif _is_small(tensor.dims):
                value = (
                    np.full(tensor.shape.as_list(), None) if value is None else value.astype(object)
                )
            if value is None:
                return None
            inputs.append(value)
        outputs = self.compute(op, *inputs)
        outputs = outputs if isinstance(outputs, list | tuple) else [outputs]
        return [np.asarray(output, dtype=object) for output in outputs]


def _is_small(dims: Any) -> bool:
    return dims is not None and None not in dims and np.prod(dims) <= _LARGEST_KNOWN_VALUE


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

    def output_shape(self, op: Operation, /, *inputs: Any, **_: Any) -> Sequence[int]:
        raise NotImplementedError

    def pieces(
        self, op: Operation, output: np.ndarray, /, *inputs: Any, **_: Any
    ) -> Sequence[tuple[np.ndarray, np.ndarray]]:
        """Pairs of views, (part of `output`, what broadcasts into it), written in order."""
        raise NotImplementedError

    def bind(self, op: Operation, program: Program, /, *inputs: Any, **_: Any) -> np.ndarray:
        output = program.empty(tuple(self.output_shape(op, *inputs)), op.outputs[0].dtype.numpy)
        for target, source in self.pieces(op, output, *inputs):
            copy(program, source, out=target)
        return output

    def compute(self, op: Operation, /, *inputs: Any, **_: Any) -> np.ndarray:
        # The inputs' dtype, not the op's: they may be partly known values, or traced indices.
        arguments = op.input_arguments()
        data = [x for x, arg in zip(inputs, arguments) if arg.name not in self.static_inputs]
        output = np.empty(tuple(self.output_shape(op, *inputs)), np.result_type(*data))
        for target, source in self.pieces(op, output, *inputs):
            target[...] = source
        return output
