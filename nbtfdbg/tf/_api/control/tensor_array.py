"""`tf.TensorArray`: a sequence of tensors that a loop can fill, and gradients can go through."""

from __future__ import annotations

import copy
from dataclasses import dataclass
from typing import Any

from nbtfdbg.graph import dtypes, shapes
from nbtfdbg.graph.operation import Operation, Tensor
from nbtfdbg.graph.shapes import Shape, TensorShape
from nbtfdbg.ops.builder.build import (
    apply,
    cast,
    constant,
    constant_value,
    convert,
    name_scope,
    shape_of,
)
from nbtfdbg.ops.control.containers import row_shape, with_rows

__all__ = ["TensorArray"]


@dataclass
class _Elements:
    """Shared by all versions of an array, so that a write in a loop informs a read after it."""

    shape: Shape


class TensorArray:
    """Each element is written once. A write returns a new array, which later ops must use."""

    def __init__(
        self,
        dtype: Any,
        size: Any = None,
        dynamic_size: bool | None = None,
        clear_after_read: bool | None = None,
        tensor_array_name: str | None = None,
        handle: Tensor | None = None,
        flow: Tensor | None = None,
        infer_shape: bool = True,
        element_shape: Any = None,
        colocate_with_first_write_call: bool = True,
        name: str | None = None,
    ) -> None:
        if (size is None) == (handle is None) or (handle is None) != (flow is None):
            raise ValueError("A TensorArray needs either a size, or a handle and a flow.")
        self.dtype = dtypes.as_dtype(dtype).base_dtype
        self.dynamic_size = bool(dynamic_size)
        self._infers_shape = infer_shape
        self._elements = _Elements(TensorShape(element_shape).sizes)
        self._fixed_size: int | None = None
        if size is not None:
            with name_scope(name, "TensorArray", [size]) as scope:
                size = convert(size, dtypes.int32, "size")
                handle, flow = apply(
                    "TensorArrayV3",
                    size,
                    dtype=self.dtype,
                    element_shape=self.element_shape,
                    dynamic_size=dynamic_size,
                    clear_after_read=clear_after_read,
                    identical_element_shapes=infer_shape,
                    tensor_array_name=tensor_array_name,
                    name=scope,
                )
            known = None if dynamic_size else constant_value(size)
            self._fixed_size = None if known is None else known.item()
        self.handle: Any = handle
        self.flow: Any = flow

    @property
    def element_shape(self) -> TensorShape:
        return TensorShape(self._elements.shape)

    def with_flow(self, flow: Tensor) -> TensorArray:
        later = copy.copy(self)
        later.flow = flow
        return later

    def _note_shape(self, shape: Shape) -> None:
        if not shapes.are_compatible(self._elements.shape, shape):
            raise ValueError(
                f"An element of shape {shapes.describe(shape)} does not fit a TensorArray of "
                f"{shapes.describe(self._elements.shape)}. If its elements differ in shape, "
                "create it with infer_shape=False."
            )
        if self._infers_shape:
            self._elements.shape = shapes.merge(self._elements.shape, shape)

    def identity(self) -> TensorArray:
        """The same array, after the current control dependencies."""
        return self.with_flow(apply("Identity", self.flow))

    def size(self, name: str | None = None) -> Tensor:
        if self._fixed_size is None:
            return apply("TensorArraySizeV3", self.handle, self.flow, name=name)
        with self.flow.graph.as_default():
            return constant(self._fixed_size, name=name)

    def read(self, index: Any, name: str | None = None) -> Tensor:
        value = apply(
            "TensorArrayReadV3", self.handle, index, self.flow, dtype=self.dtype, name=name
        )
        value.set_shape(self.element_shape)
        return value

    def write(self, index: Any, value: Any, name: str | None = None) -> TensorArray:
        with name_scope(name, "TensorArrayWrite", [self.flow]):
            value = convert(value, self.dtype, "value")
            self._note_shape(value.dims)
            return self.with_flow(apply("TensorArrayWriteV3", self.handle, index, value, self.flow))

    def gather(self, indices: Any, name: str | None = None) -> Tensor:
        attrs = {"dtype": self.dtype, "element_shape": self.element_shape}
        return apply("TensorArrayGatherV3", self.handle, indices, self.flow, name=name, **attrs)

    def scatter(self, indices: Any, value: Any, name: str | None = None) -> TensorArray:
        with name_scope(name, "TensorArrayScatter", [self.flow]):
            value = convert(value, self.dtype, "value")
            self._note_shape(row_shape(value.dims))
            flow = apply("TensorArrayScatterV3", self.handle, indices, value, self.flow)
            return self.with_flow(flow)

    def stack(self, name: str | None = None) -> Tensor:
        with name_scope(name, "TensorArrayStack", [self.flow]):
            return self.gather(apply("Range", 0, self.size(), 1, name="range"))

    def unstack(self, value: Any, name: str | None = None) -> TensorArray:
        with name_scope(name, "TensorArrayUnstack", [self.flow]):
            value = convert(value, self.dtype, "value")
            row_shape(value.dims)
            return self.scatter(apply("Range", 0, shape_of(value)[0], 1, name="range"), value)

    def concat(self, name: str | None = None) -> Tensor:
        attrs = {"dtype": self.dtype, "element_shape_except0": self.element_shape[1:]}
        return apply("TensorArrayConcatV3", self.handle, self.flow, name=name, **attrs)[0]

    def split(self, value: Any, lengths: Any, name: str | None = None) -> TensorArray:
        with name_scope(name, "TensorArraySplit", [self.flow]):
            value = convert(value, self.dtype, "value")
            lengths = convert(lengths, name="lengths")
            known = constant_value(lengths)
            if known is not None and len(set(known.flat)) == 1:
                self._note_shape(with_rows(int(known.flat[0]), row_shape(value.dims)))
            lengths = cast(lengths, dtypes.int64)
            return self.with_flow(
                apply("TensorArraySplitV3", self.handle, value, lengths, self.flow)
            )

    def grad(self, source: str, flow: Tensor | None = None, name: str | None = None) -> TensorArray:
        """The array that holds this one's gradients, in which writes to one index add up."""
        twin = self.with_flow(self.flow if flow is None else flow)
        twin.handle, _ = apply(
            "TensorArrayGradV3", self.handle, twin.flow, source=source, name=name
        )
        return twin

    def close(self, name: str | None = None) -> Operation:
        return apply("TensorArrayCloseV3", self.handle, name=name)

    def __repr__(self) -> str:
        return f"<tf.TensorArray {self.handle.op.name!r} dtype={self.dtype.name}>"
