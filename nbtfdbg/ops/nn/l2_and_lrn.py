"""Ops on sums of squares: the L2 penalty, and local response normalisation."""

from __future__ import annotations

from typing import Any

import numpy as np

from nbtfdbg.graph import dtypes, shapes
from nbtfdbg.graph.errors import Element
from nbtfdbg.graph.faults import Explanation, Fault, format_number
from nbtfdbg.graph.fixes import Fix
from nbtfdbg.graph.operation import Operation, Tensor
from nbtfdbg.graph.registry import register
from nbtfdbg.graph.shapes import Shape
from nbtfdbg.kernels import functions
from nbtfdbg.kernels.copying import copy
from nbtfdbg.kernels.elementwise import elementwise
from nbtfdbg.kernels.program import Program
from nbtfdbg.kernels.reductions import reduce
from nbtfdbg.ops.builder.build import apply
from nbtfdbg.ops.common.precision import FLOATS, converted, widened
from nbtfdbg.ops.common.shape_rules import ShapeRule


def _half_square(x: Any) -> Any:
    return x * x * 0.5


@register
class L2Loss(ShapeRule):
    signature = "t: T -> output: T"
    output_range = (0, np.inf)
    allowed_types = FLOATS

    def shape_rule(self, op: Operation, x: Shape) -> Shape:
        return ()

    def bind(self, op: Operation, program: Program, x: np.ndarray) -> np.ndarray:
        terms = elementwise(program, _half_square, widened(program, x.ravel()))
        return converted(program, reduce(program, "sum", terms, [0]), x.dtype)

    def gradient(self, op: Operation, grad: Tensor) -> Tensor:
        return op.inputs[0] * grad

    def explain(self, fault: Fault) -> Explanation | None:
        if not np.isfinite(fault.inputs[0]).all():
            return None
        largest = fault.largest_of(0)
        return Explanation(
            f"it adds up {np.size(fault.inputs[0])} squares of values as large as "
            f"{fault.quote(largest)} = {format_number(fault.at(largest))}, which "
            f"{fault.result.dtype} cannot hold",
            Fix("large_l2_loss"),
            [largest],
            overflow=True,
        )


def _square(x: Any) -> Any:
    return x * x


def _add(x: Any, y: Any) -> Any:
    return x + y


def _affine(energy: Any, bias: Any, alpha: Any) -> Any:
    return bias + alpha * energy


def _damped(x: Any, norm: Any, beta: Any) -> Any:
    # A power through exp and log is vectorised.
    return x * functions.where(beta == 0, 1, functions.exp(-beta * functions.log(norm)))


def _influence(grad: Any, y: Any, norm: Any) -> Any:
    return grad * y / norm


def _input_gradient(grad: Any, x: Any, norm: Any, influence: Any, alpha: Any, beta: Any) -> Any:
    return _damped(grad, norm, beta) - 2 * alpha * beta * x * influence


class _LocalResponse(ShapeRule):
    defaults = {"depth_radius": 5, "bias": 1.0, "alpha": 1.0, "beta": 0.5, "T": dtypes.float32}
    allowed_types = (dtypes.float16, dtypes.bfloat16, dtypes.float32)

    def shape_rule(self, op: Operation, *images: Shape) -> Shape:
        if op.attrs["depth_radius"] < 0:
            raise ValueError(f"depth_radius cannot be negative, but is {op.attrs['depth_radius']}")
        shape: Shape = shapes.with_rank(images[0], 4)
        for other in images[1:]:
            shape = shapes.merge(shape, other)
        return shape

    def numbers(self, op: Operation, *names: str) -> list[np.ndarray]:
        return [np.array(op.attrs[name], np.float32) for name in names]

    def window_sums(self, op: Operation, program: Program, x: np.ndarray) -> np.ndarray:
        """For each channel, the sum over those within `depth_radius` of it."""
        sums = copy(program, x)
        for shift in range(1, min(op.attrs["depth_radius"] + 1, x.shape[-1])):
            low, high = np.s_[..., :-shift], np.s_[..., shift:]
            for own, neighbour in ((low, high), (high, low)):
                elementwise(program, _add, sums[own], x[neighbour], out=sums[own])
        return sums

    def norms(self, op: Operation, program: Program, x: np.ndarray) -> np.ndarray:
        energy = self.window_sums(op, program, elementwise(program, _square, x))
        return elementwise(program, _affine, energy, *self.numbers(op, "bias", "alpha"))


@register
class LRN(_LocalResponse):
    signature = "input: T -> output: T"

    def bind(self, op: Operation, program: Program, images: np.ndarray) -> np.ndarray:
        self.output_shape(op, images)
        x = widened(program, images)
        y = elementwise(program, _damped, x, self.norms(op, program, x), *self.numbers(op, "beta"))
        return converted(program, y, images.dtype)

    def gradient(self, op: Operation, grad: Tensor) -> Tensor:
        attrs = {name: op.attrs[name] for name in self.defaults}
        return apply("LRNGrad", grad, op.inputs[0], op.outputs[0], **attrs)

    def explain(self, fault: Fault) -> Explanation | None:
        attrs, (*pixel, channel) = fault.op.attrs, fault.position
        window = slice(max(channel - attrs["depth_radius"], 0), channel + attrs["depth_radius"] + 1)
        energy = np.square(fault.inputs[0][(*pixel, window)].astype(np.float64)).sum()
        norm = attrs["bias"] + attrs["alpha"] * energy
        if not norm < np.finfo(np.float32).smallest_normal:
            return None
        centre = Element(0, fault.position)
        return Explanation(
            f"it divides by a power of bias + alpha * (the squares around {fault.quote(centre)}), "
            f"which is {format_number(norm)}",
            Fix("positive_lrn_bias", bias=format_number(attrs["bias"])),
            [centre],
        )


@register
class LRNGrad(_LocalResponse):
    signature = "input_grads: T, input_image: T, output_image: T -> output: T"

    def bind(self, op: Operation, program: Program, *images: np.ndarray) -> np.ndarray:
        self.output_shape(op, *images)
        grad, x, y = (widened(program, x) for x in images)
        norms = self.norms(op, program, x)
        influence = self.window_sums(op, program, elementwise(program, _influence, grad, y, norms))
        inputs = grad, x, norms, influence, *self.numbers(op, "alpha", "beta")
        return converted(program, elementwise(program, _input_gradient, *inputs), images[0].dtype)
