"""Comparisons, logic, bitwise ops, and choosing between two tensors."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from nbtfdbg.graph import dtypes, shapes
from nbtfdbg.graph.operation import Operation, Tensor
from nbtfdbg.graph.registry import register
from nbtfdbg.graph.shapes import Shape
from nbtfdbg.kernels import functions
from nbtfdbg.kernels.copying import copy
from nbtfdbg.kernels.program import Program
from nbtfdbg.ops.builder.build import apply, zeros_like
from nbtfdbg.ops.common.elementwise import (
    BINARY,
    INTEGERS,
    NUMBERS,
    UNARY,
    Elementwise,
    define,
    split_by,
)

_COMPARISON = "x: T, y: T -> z: bool"
_TEST = "x: T -> y: bool"
_CONNECTIVE = "x: bool, y: bool -> z: bool"
_CHOICE = "condition: bool, t: T, e: T -> output: T"

_function: Any
for _type, _signature, _function, _allowed in [
    ("Less", _COMPARISON, operator.lt, NUMBERS),
    ("LessEqual", _COMPARISON, operator.le, NUMBERS),
    ("Greater", _COMPARISON, operator.gt, NUMBERS),
    ("GreaterEqual", _COMPARISON, operator.ge, NUMBERS),
    ("LogicalAnd", _CONNECTIVE, operator.and_, ()),
    ("LogicalOr", _CONNECTIVE, operator.or_, ()),
    ("LogicalNot", "x: bool -> y: bool", operator.invert, ()),
    ("BitwiseAnd", BINARY, operator.and_, INTEGERS),
    ("BitwiseOr", BINARY, operator.or_, INTEGERS),
    ("BitwiseXor", BINARY, operator.xor, INTEGERS),
    ("Invert", UNARY, operator.invert, INTEGERS),
]:
    define(_type, _signature, _function, numpy=_function, allowed_types=_allowed)


def _shift(direction: Any) -> Any:
    """Counts beyond the width of the type are clamped to it."""

    def formula(x: Any, count: Any) -> Any:
        return direction(
            x, functions.minimum(functions.maximum(count, 0), 8 * x.dtype.itemsize - 1)
        )

    return formula


define("LeftShift", BINARY, _shift(operator.lshift), allowed_types=INTEGERS)
define("RightShift", BINARY, _shift(operator.rshift), allowed_types=INTEGERS)
define(
    "PopulationCount",
    "x: T -> y: uint8",
    None,
    numpy=lambda x: np.unpackbits(np.array(x[..., None], order="C").view(np.uint8), -1).sum(-1),
    allowed_types=INTEGERS,
)

define("IsNan", _TEST, functions.isnan)
define("IsInf", _TEST, functions.isinf)
define("IsFinite", _TEST, functions.isfinite)
define(
    "ApproximateEqual",
    _COMPARISON,
    lambda x, y, tolerance: abs(x - y) < tolerance,
    defaults={"tolerance": float(np.float32(1e-5))},
)


def _texts_differ(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Padding is one object many times over, so most pairs need only their addresses compared."""
    shapes.broadcast(x.shape, y.shape)
    first, second = (np.frombuffer(z.ravel(), np.intp).reshape(z.shape) for z in (x, y))
    differs = np.asarray(first != second)
    return np.not_equal(x, y, out=differs, where=differs.copy())


class Equality(Elementwise):
    """Without `incompatible_shape_error`, tensors that do not broadcast are simply unequal."""

    def shapes(self, op: Operation) -> list[Shape]:
        given = [tensor.dims for tensor in op.inputs]
        if op.attrs["incompatible_shape_error"] or () in given:
            return super().shapes(op)
        if not all(tensor.shape.is_fully_defined() for tensor in op.inputs):
            return [None]
        return [()] if self._are_unlike(op, *given) else super().shapes(op)

    def known_values(self, op: Operation) -> list[np.ndarray | None] | None:
        return super().known_values(op) if op.attrs["incompatible_shape_error"] else None

    def bind(self, op: Operation, program: Program, /, *inputs: Any, **_: Any) -> Any:
        if self._are_unlike(op, *map(np.shape, inputs)):
            return copy(program, np.array(self.type == "NotEqual"))
        return super().bind(op, program, *inputs)

    def compute(self, op: Operation, /, *inputs: Any, **_: Any) -> Any:
        if self._are_unlike(op, *map(np.shape, inputs)):
            return np.array(self.type == "NotEqual")
        if op.inputs[0].dtype.base_dtype is dtypes.string:
            differs = _texts_differ(*inputs)
            return differs if self.type == "NotEqual" else np.asarray(~differs)
        return super().compute(op, *inputs)

    def _are_unlike(self, op: Operation, *given: Any) -> bool:
        clashes = any(len(set(sizes) - {1}) > 1 for sizes in zip(*map(reversed, given)))
        return clashes and not op.attrs["incompatible_shape_error"]


for _type, _function in [("Equal", operator.eq), ("NotEqual", operator.ne)]:
    register(
        Equality(
            _type,
            _COMPARISON,
            _function,
            numpy=_function,
            allowed_types=(),
            defaults={"incompatible_shape_error": True},
        )
    )

define(
    "SelectV2",
    _CHOICE,
    functions.where,
    numpy=np.where,
    allowed_types=(),
    derivative=lambda grad, condition, t, e, output: (None, *split_by(condition, grad)),
)


def _by_rows(*inputs: np.ndarray) -> list[np.ndarray]:
    condition, t, e = inputs
    return [condition.reshape(condition.shape + (1,) * (t.ndim - condition.ndim)), t, e]


class Select(Elementwise):
    """The condition has the branches' shape, or picks whole rows, or is one bool for them all."""

    def shapes(self, op: Operation) -> list[Shape]:
        return [self._shape(*(tensor.dims for tensor in op.inputs))]

    def known_values(self, op: Operation) -> list[np.ndarray | None] | None:
        return super().known_values(op) if op.inputs[0].rank in (0, op.inputs[1].rank) else None

    def bind(self, op: Operation, program: Program, /, *inputs: Any, **_: Any) -> Any:
        self._shape(*map(np.shape, inputs))
        return super().bind(op, program, *_by_rows(*inputs))

    def compute(self, op: Operation, /, *inputs: Any, **_: Any) -> Any:
        self._shape(*map(np.shape, inputs))
        return super().compute(op, *inputs)

    def gradient(self, op: Operation, /, *grads: Any, **_: Any) -> list[Tensor | None]:
        (grad,), condition = grads, op.inputs[0]
        if condition.rank is not None and condition.rank in (0, grad.rank):
            return [None, *split_by(condition, grad)]
        zeros = zeros_like(grad)
        return [
            None,
            apply("Select", condition, grad, zeros),
            apply("Select", condition, zeros, grad),
        ]

    @property
    def is_differentiable(self) -> bool:
        return True

    def _shape(self, condition: Shape, t: Shape, e: Shape) -> Shape:
        try:
            shape = shapes.merge(t, e)
            if condition is not None and len(condition) == 1 and shape:
                return (*(shapes.merge(condition, shape[:1]) or ()), *shape[1:])
            if not condition or (len(condition) == 1 and shape is None):
                return shape
            return shapes.merge(condition, shape)
        except ValueError as error:
            raise ValueError(
                f"{error}; tf.where does not broadcast, but tf.where_v2 does"
            ) from None


register(
    Select(
        "Select",
        _CHOICE,
        functions.where,
        numpy=lambda *inputs: np.where(*_by_rows(*inputs)),
        allowed_types=(),
    )
)
