"""A gradient that touches only some rows of its tensor."""

from __future__ import annotations

from typing import Any

from nbtfdbg.graph.dtypes import DType
from nbtfdbg.graph.graph import Graph
from nbtfdbg.graph.operation import Operand, Operation, Tensor
from nbtfdbg.graph.shapes import TensorShape
from nbtfdbg.ops.builder.build import apply, constant_shape


class Composite:
    """Several tensors that stand for one. `values` speaks for them all."""

    values: Any

    @property
    def op(self) -> Operation:
        return self.values.op

    @property
    def dtype(self) -> DType:
        return self.values.dtype

    @property
    def graph(self) -> Graph:
        return self.values.graph


class IndexedSlices(Composite, Operand):
    """Stands for zeros of `dense_shape`, with `values[i]` added to row `indices[i]`."""

    def __init__(self, values: Any, indices: Any, dense_shape: Any = None) -> None:
        self.values = values
        self.indices = indices
        self.dense_shape = dense_shape

    @property
    def name(self) -> str:
        return self.values.name

    @property
    def shape(self) -> TensorShape:
        return TensorShape(None if self.dense_shape is None else constant_shape(self.dense_shape))

    def as_tensor(self) -> Tensor:
        if self.dense_shape is None:
            raise ValueError(f"{self!r} has no dense_shape, so it cannot become a tensor.")
        return apply("UnsortedSegmentSum", self.values, self.indices, self.dense_shape[0])

    def __repr__(self) -> str:
        return f"IndexedSlices(values={self.values!r}, indices={self.indices!r})"
