"""A tensor of which only some entries are stored."""

from __future__ import annotations

from typing import Any, NamedTuple, Self

from nbtfdbg.graph import dtypes, slots
from nbtfdbg.graph.operation import Tensor
from nbtfdbg.graph.shapes import TensorShape
from nbtfdbg.ops.arrays.sparse_layout import entries_and_rank
from nbtfdbg.ops.builder.build import apply, constant_shape, convert, name_scope
from nbtfdbg.ops.builder.slices import Composite


class SparseTensorValue(NamedTuple):
    """What a `SparseTensor` is fed and fetched as."""

    indices: Any
    values: Any
    dense_shape: Any


class SparseTensor(Composite):
    """Stands for zeros of `dense_shape`, with `values[i]` at the position `indices[i]`."""

    def __init__(self, indices: Any, values: Any, dense_shape: Any) -> None:
        with name_scope(None, "SparseTensor", [indices, values, dense_shape]):
            self.indices = convert(indices, dtypes.int64, "indices")
            self.values = convert(values, name="values")
            self.dense_shape = convert(dense_shape, dtypes.int64, "dense_shape")
        try:
            entries_and_rank(*(part.dims for part in self.parts))
        except ValueError as error:
            raise ValueError(
                "A SparseTensor needs indices of shape [entries, rank], values of shape [entries] "
                f"and a dense_shape of shape [rank]: {error}."
            ) from None
        self.shape = TensorShape(constant_shape(self.dense_shape))

    @classmethod
    def from_value(cls, sparse_tensor_value: Any) -> Self:
        value = sparse_tensor_value
        return cls(value.indices, value.values, value.dense_shape)

    @property
    def parts(self) -> tuple[Tensor, Tensor, Tensor]:
        return self.indices, self.values, self.dense_shape

    def get_shape(self) -> TensorShape:
        return self.shape

    def set_shape(self, shape: Any) -> None:
        self.shape = self.shape.merge_with(TensorShape(shape))

    def with_values(self, new_values: Any) -> SparseTensor:
        other = SparseTensor(self.indices, new_values, self.dense_shape)
        other.set_shape(self.shape)
        return other

    def eval(self, feed_dict: Any = None, session: Any = None) -> SparseTensorValue:
        return slots.session_for(self.values.name, session).run(self, feed_dict)

    def _entries_of(self, dense: Any) -> Tensor:
        """The elements of `dense`, which broadcasts to this, at the stored positions."""
        dense = convert(dense, self.dtype)
        sizes = apply("Shape", dense, out_type=dtypes.int64)
        own = self.indices[:, apply("Size", self.dense_shape) - apply("Size", sizes) :]
        return apply("GatherNd", dense, apply("SelectV2", apply("Equal", sizes, 1), 0, own))

    def __mul__(self, dense: Any) -> SparseTensor:
        return self.with_values(self.values * self._entries_of(dense))

    def __truediv__(self, dense: Any) -> SparseTensor:
        return self.with_values(self.values / self._entries_of(dense))

    def __repr__(self) -> str:
        return f"<tf.SparseTensor {self.values.name!r} shape={self.shape} dtype={self.dtype.name}>"
