"""Max and average pooling in two and three dimensions, and their gradients."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import ml_dtypes
import numpy as np

from nbtfdbg.graph import dtypes, shapes
from nbtfdbg.graph.faults import Explanation, Fault
from nbtfdbg.graph.operation import Operation, Tensor
from nbtfdbg.graph.registry import register
from nbtfdbg.graph.shapes import Dims
from nbtfdbg.kernels import pooling as kernels
from nbtfdbg.kernels.program import Program
from nbtfdbg.ops.builder import build
from nbtfdbg.ops.builder.build import apply
from nbtfdbg.ops.common.precision import FLOATS, converted, run_widened
from nbtfdbg.ops.common.shape_rules import ShapeRule, sizes
from nbtfdbg.ops.nn import sliding
from nbtfdbg.ops.nn.sliding import Sliding

_INTEGERS = (dtypes.int8, dtypes.int16, dtypes.int32, dtypes.int64, dtypes.uint8, dtypes.uint16)


class _Pooling(ShapeRule):
    """The first input is the images, or their shape. The V2 ops end with `ksize` and `strides`."""

    rank = 2
    static_inputs = ("orig_input_shape", "ksize", "strides")
    allowed_types: Sequence[Any] = FLOATS
    defaults: dict[str, Any] = {"data_format": "NHWC"}
    # The types of the forward op, of its gradient and, for a maximum, of that one's gradient.
    family: Sequence[str]

    def _geometry(self, op: Operation, inputs: Sequence[Any]) -> tuple[Sliding, Any]:
        """The layout and the window's size. If a run has yet to give them, sizes are None."""
        attrs = op.attrs
        if self.type.endswith("V2"):
            ksize, strides = (np.array(value).tolist() for value in inputs[-2:])
            if any(value is None or None in np.ravel(value) for value in (ksize, strides)):
                return Sliding({**attrs, "strides": [1] * 4}, self.rank), None
            attrs = {**attrs, "ksize": ksize, "strides": strides}
        layout = Sliding(attrs, self.rank)
        return layout, layout.spatial("ksize", attrs["ksize"])

    def pooled_shape(self, op: Operation, images: Any, inputs: Sequence[Any]) -> Dims:
        layout, size = self._geometry(op, inputs)
        dims = layout.channels_last(images)
        if size is None:
            return layout.own_shape((dims[0], *[None] * self.rank, dims[-1]))
        return layout.own_shape(layout.output_shape(dims, size, dims[-1]))

    def launch(
        self,
        op: Operation,
        program: Program,
        inputs: Sequence[np.ndarray],
        kernel: Callable[..., np.ndarray],
        operands: Sequence[Any],
        *options: Any,
    ) -> np.ndarray:
        """Binds `kernel(program, *operands, window, *options)`. An operand may be a shape."""
        self.output_shape(op, *inputs)
        layout, size = self._geometry(op, inputs)
        moved = [
            layout.channels_last(x) if isinstance(x, tuple) else layout.channels_last_view(x)
            for x in operands
        ]
        window = layout.window(getattr(moved[0], "shape", moved[0]), size)
        return layout.own_view(run_widened(program, kernel, *moved, window, *options))

    def relative(self, op: Operation, order: int, *inputs: Tensor) -> Tensor:
        """Adds another op of the family, with the same window."""
        window = op.inputs[-2:] if self.type.endswith("V2") else ()
        attrs = sliding.passed_on(op)
        if order == 2 and attrs.pop("explicit_paddings", None):
            raise ValueError(f"{op.type} has no gradient with explicit padding; use tf.pad.")
        return apply(self.family[order], *inputs, *window, **attrs)


class MaxPool(_Pooling):
    is_monotone = True
    allowed_types = (*FLOATS, *_INTEGERS)

    def shape_rule(self, op: Operation, *inputs: Any) -> Dims:
        return self.pooled_shape(op, inputs[0], inputs)

    def bind(self, op: Operation, program: Program, *inputs: np.ndarray) -> np.ndarray:
        dtype = inputs[0].dtype
        lowest = np.iinfo(dtype).min if dtype.kind in "iu" else float(ml_dtypes.finfo(dtype).min)
        return self.launch(op, program, inputs, kernels.max_pool, inputs[:1], lowest)

    def gradient(self, op: Operation, grad: Tensor) -> list[Tensor]:
        return [self.relative(op, 1, op.inputs[0], op.outputs[0], grad)]


@register
class MaxPoolWithArgmax(MaxPool):
    """Also gives the flat index of each maximum, within its image or within the batch."""

    signature = "input: T -> output: T, argmax: Targmax"
    defaults = {"Targmax": dtypes.int64, "include_batch_in_index": False}
    family = ("MaxPool", "MaxPoolGrad")

    def shape_rule(self, op: Operation, *inputs: Any) -> Any:
        return [super().shape_rule(op, *inputs)] * 2

    def bind(self, op: Operation, program: Program, *inputs: np.ndarray) -> Any:
        maxima, shape = super().bind(op, program, *inputs), inputs[0].shape
        numbered = shape if op.attrs["include_batch_in_index"] else shape[1:]
        indices = np.arange(math.prod(numbered), dtype=np.float64).reshape(numbered)
        operands = converted(program, inputs[0], np.float64), np.broadcast_to(indices, shape)
        chosen = self.launch(op, program, inputs, kernels.take_at_maxima, operands)
        return maxima, converted(program, chosen, op.attrs["Targmax"].numpy)

    def gradient(self, op: Operation, grad: Tensor, *_: Any) -> list[Tensor]:
        return super().gradient(op, grad)


class MaxPoolGrad(_Pooling):
    allowed_types = MaxPool.allowed_types

    def shape_rule(self, op: Operation, *inputs: Any) -> Dims:
        pooled = self.pooled_shape(op, inputs[0], inputs)
        shapes.merge(inputs[1], pooled)
        sliding.require_gradient_shape(inputs[2], pooled)
        return shapes.with_rank(inputs[0], self.rank + 2)

    def bind(self, op: Operation, program: Program, *inputs: np.ndarray) -> np.ndarray:
        operands = converted(program, inputs[0], inputs[2].dtype), inputs[2]
        return self.launch(op, program, inputs, kernels.max_pool_gradient, operands)

    def gradient(self, op: Operation, grad: Tensor) -> list[Tensor]:
        forward = op.inputs[:2]
        return [*map(build.zeros_like, forward), self.relative(op, 2, *forward, grad)]


class MaxPoolGradGrad(_Pooling):
    allowed_types = MaxPool.allowed_types

    def shape_rule(self, op: Operation, *inputs: Any) -> Any:
        images = shapes.merge(inputs[0], inputs[2])
        return shapes.merge(self.pooled_shape(op, images, inputs), inputs[1])

    def bind(self, op: Operation, program: Program, *inputs: np.ndarray) -> np.ndarray:
        return self.launch(op, program, inputs, kernels.take_at_maxima, (inputs[0], inputs[2]))

    def gradient(self, op: Operation, grad: Tensor) -> list[Tensor]:
        forward = op.inputs[:2]
        return [*map(build.zeros_like, forward), self.relative(op, 1, *forward, grad)]


class AvgPool(_Pooling):
    is_monotone = True

    def shape_rule(self, op: Operation, images: Any) -> Dims:
        return self.pooled_shape(op, images, ())

    def bind(self, op: Operation, program: Program, images: np.ndarray) -> np.ndarray:
        return self.launch(op, program, [images], kernels.average_pool, [images])

    def gradient(self, op: Operation, grad: Tensor) -> list[Tensor]:
        result = self.relative(op, 1, build.shape_of(op.inputs[0]), grad)
        result.set_shape(op.inputs[0].dims)
        return [result]

    def explain(self, fault: Fault) -> Explanation | None:
        program, operands = Program(), (fault.inputs[0].shape, sliding.marking(fault))
        kernel = kernels.average_pool_gradient
        weights = self.launch(fault.op, program, fault.inputs, kernel, operands)
        program.run()
        return sliding.explain_infinite_term(fault, 0, weights)


class AvgPoolGrad(_Pooling):
    def shape_rule(self, op: Operation, stated: Any, grad: Any) -> Dims:
        images = sizes(stated, "orig_input_shape", self.rank + 2)
        sliding.require_gradient_shape(grad, self.pooled_shape(op, images, ()))
        return images

    def bind(self, op: Operation, program: Program, *inputs: np.ndarray) -> np.ndarray:
        operands = self.output_shape(op, *inputs), inputs[1]
        return self.launch(op, program, inputs, kernels.average_pool_gradient, operands)

    def gradient(self, op: Operation, grad: Tensor) -> list[Tensor | None]:
        return [None, self.relative(op, 0, grad)]


def _register(rank: int, *members: tuple[type[_Pooling], str, str, dict[str, Any]]) -> None:
    """Registers a family, given each op's class, type, inputs and further defaults."""
    family = [op_type for _, op_type, _, _ in members]
    layout = {"data_format": sliding.DATA_FORMATS[rank][0]}
    for definition, op_type, inputs, defaults in members:
        fields = {"signature": f"{inputs} -> output: T", "defaults": layout | defaults}
        register(definition().variant(op_type, rank=rank, family=family, **fields))


_FLOAT = {"T": dtypes.float32}
_PADDED = {"explicit_paddings": [], **_FLOAT}
_FORWARD_AND_GRAD = "orig_input: T, orig_output: T, grad: T"
_SHAPE_AND_GRAD = "orig_input_shape: int32, grad: T"
_WINDOW = ", ksize: int32, strides: int32"

_register(
    2,
    (MaxPool, "MaxPool", "input: T", _PADDED),
    (MaxPoolGrad, "MaxPoolGrad", _FORWARD_AND_GRAD, _PADDED),
    (MaxPoolGradGrad, "MaxPoolGradGrad", _FORWARD_AND_GRAD, {}),
)
_register(
    2,
    (MaxPool, "MaxPoolV2", "input: T" + _WINDOW, _FLOAT),
    (MaxPoolGrad, "MaxPoolGradV2", _FORWARD_AND_GRAD + _WINDOW, _FLOAT),
    (MaxPoolGradGrad, "MaxPoolGradGradV2", _FORWARD_AND_GRAD + _WINDOW, {}),
)
_register(
    3,
    (MaxPool, "MaxPool3D", "input: T", {}),
    (
        MaxPoolGrad,
        "MaxPool3DGrad",
        "orig_input: TInput, orig_output: TInput, grad: T",
        {"TInput": dtypes.float32, **_FLOAT},
    ),
    (MaxPoolGradGrad, "MaxPool3DGradGrad", _FORWARD_AND_GRAD, {}),
)
_register(
    2, (AvgPool, "AvgPool", "value: T", {}), (AvgPoolGrad, "AvgPoolGrad", _SHAPE_AND_GRAD, {})
)
_register(
    3, (AvgPool, "AvgPool3D", "input: T", {}), (AvgPoolGrad, "AvgPool3DGrad", _SHAPE_AND_GRAD, {})
)
