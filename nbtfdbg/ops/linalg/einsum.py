"""Einstein summation of one or two operands, as views, sums and one batched matrix product."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from nbtfdbg.graph import shapes
from nbtfdbg.graph.faults import Explanation, Fault
from nbtfdbg.graph.operation import Operation, Tensor
from nbtfdbg.graph.registry import register
from nbtfdbg.graph.shapes import Dims, Shape
from nbtfdbg.kernels.copying import contiguous, copy
from nbtfdbg.kernels.matmul import matmul
from nbtfdbg.kernels.program import Program
from nbtfdbg.kernels.reductions import reduce
from nbtfdbg.ops.builder import build
from nbtfdbg.ops.builder.build import apply
from nbtfdbg.ops.common.elementwise import NUMBERS
from nbtfdbg.ops.common.precision import converted, widened
from nbtfdbg.ops.common.shape_rules import ShapeRule
from nbtfdbg.ops.linalg.products import explain_infinite_term

ELLIPSIS = "..."
_TERM = re.compile(r"[A-Za-z]*(\.\.\.)?[A-Za-z]*")

# An axis is named by its letter or, within an ellipsis, by its place from the ellipsis's end.
Label = str | int


def _terms(op: Operation) -> list[str]:
    """The subscripts of each operand, and then those of the output."""
    equation = op.attrs["equation"]
    left, arrow, output = equation.partition("->")
    terms = [*left.split(","), output]
    if not arrow or len(terms) > 3 or not all(map(_TERM.fullmatch, terms)):
        raise ValueError(f"{equation!r} is not an equation such as 'ij,jk->ik' or '...ij->...ji'")
    if len(terms) - 1 != len(op.inputs):
        raise ValueError(f"{equation!r} does not have {len(op.inputs)} operands")
    if unknown := set(_letters(output)) - set(left):
        raise ValueError(f"output axis {min(unknown)!r} of {equation!r} is in no operand")
    return terms


def _letters(term: str) -> str:
    """Each letter once, in order."""
    return "".join(dict.fromkeys(term.replace(ELLIPSIS, "")))


def _labels(term: str, unnamed: int) -> list[Label]:
    before, _, after = term.partition(ELLIPSIS)
    return [*before, *range(-unnamed, 0), *after]


class _Axes(NamedTuple):
    operands: list[list[Label]]
    output: list[Label]
    sizes: dict[Label, Any]


def _axes(op: Operation, operand_shapes: Sequence[Dims]) -> _Axes:
    *terms, output = _terms(op)
    axes = _Axes([], [], {})
    for term, shape in zip(terms, operand_shapes):
        unnamed = len(shape) - len(term.replace(ELLIPSIS, ""))
        if unnamed < 0 or (unnamed and ELLIPSIS not in term):
            raise ValueError(f"subscripts {term!r} do not fit shape {shapes.describe(shape)}")
        axes.operands.append(_labels(term, unnamed))
        for label, size in zip(axes.operands[-1], shape):
            other = axes.sizes.get(label, size)
            if isinstance(label, str) and not shapes.are_compatible((size,), (other,)):
                raise ValueError(f"axis {label!r} has size {other} in one place, {size} in another")
            join = shapes.merge if isinstance(label, str) else shapes.broadcast
            (axes.sizes[label],) = shapes.with_rank(join((size,), (other,)), 1)
    unnamed = sum(isinstance(label, int) for label in axes.sizes)
    if unnamed and ELLIPSIS not in output:
        raise ValueError(f"the output {output!r} needs '...' for the axes that have no letter")
    return axes._replace(output=_labels(output, unnamed))


class _Labelled(NamedTuple):
    """An array with a different label on each axis."""

    array: np.ndarray
    labels: list[Label]

    def ordered(self, labels: Sequence[Label]) -> np.ndarray:
        return self.array.transpose([self.labels.index(label) for label in labels])


def _diagonal(array: np.ndarray, labels: list[Label]) -> _Labelled:
    """The view in which axes with the same label move together."""
    distinct = list(dict.fromkeys(labels))
    if distinct == labels:
        return _Labelled(array, labels)
    shape = [array.shape[labels.index(label)] for label in distinct]
    strides = [sum(s for s, x in zip(array.strides, labels) if x == label) for label in distinct]
    return _Labelled(as_strided(array, shape, strides), distinct)


def _keeping(program: Program, x: _Labelled, wanted: list[Label]) -> _Labelled:
    """Sums over the axes that are not `wanted`."""
    dropped = tuple(axis for axis, label in enumerate(x.labels) if label not in wanted)
    if not dropped:
        return x
    kept = [label for label in x.labels if label in wanted]
    return _Labelled(reduce(program, "sum", contiguous(program, x.array), dropped), kept)


def _multiply(program: Program, a: _Labelled, b: _Labelled, axes: _Axes) -> _Labelled:
    batch = [label for label in axes.sizes if label in a.labels and label in b.labels]
    steps = [label for label in batch if label not in axes.output]
    rows, columns = ([label for label in x.labels if label not in batch] for x in (a, b))
    batch = [label for label in batch if label not in steps]

    def matrices(x: _Labelled, *groups: list[Label]) -> np.ndarray:
        ordered = x.ordered(batch + groups[0] + groups[1])
        if all(len(group) == 1 for group in groups):
            return ordered
        sizes = [math.prod(axes.sizes[label] for label in group) for group in groups]
        return contiguous(program, ordered).reshape(*ordered.shape[: len(batch)], *sizes)

    product = matmul(program, matrices(a, rows, steps), matrices(b, steps, columns))
    labels = batch + rows + columns
    return _Labelled(product.reshape([axes.sizes[label] for label in labels]), labels)


def _einsum(terms: Sequence[str], operands: Sequence[Tensor], output: str) -> Tensor:
    if list(terms) == [output] and _letters(output) == output.replace(ELLIPSIS, ""):
        return operands[0]
    return apply("Einsum", operands, equation=f"{','.join(terms)}->{output}")


@register
class Einsum(ShapeRule):
    """A letter that is repeated in the output puts the values on a diagonal, among zeros."""

    signature = "inputs: N*T -> output: T"
    allowed_types = NUMBERS

    def shape_rule(self, op: Operation, *operands: Any) -> Shape:
        terms = _terms(op)
        if any(shape is None and ELLIPSIS in term for shape, term in zip(operands, terms)):
            return None
        ranked = [(None,) * len(term) if x is None else x for x, term in zip(operands, terms)]
        axes = _axes(op, ranked)
        return tuple(axes.sizes[label] for label in axes.output)

    def bind(self, op: Operation, program: Program, *operands: np.ndarray) -> np.ndarray:
        axes, dtype = _axes(op, [x.shape for x in operands]), operands[0].dtype
        factors = []
        for index, (x, labels) in enumerate(zip(operands, axes.operands)):
            wanted = axes.output + (axes.operands[1 - index] if len(operands) == 2 else [])
            factors.append(_keeping(program, _diagonal(widened(program, x), labels), wanted))
        result = _multiply(program, factors[0], factors[1], axes) if factors[1:] else factors[0]
        values = converted(program, result.ordered(list(dict.fromkeys(axes.output))), dtype)
        if values.ndim == len(axes.output):
            return contiguous(program, values) if factors[1:] else copy(program, values)
        shape = [axes.sizes[label] for label in axes.output]
        out = copy(program, np.broadcast_to(np.zeros((), dtype), shape))
        copy(program, values, out=_diagonal(out, axes.output).array)
        return out

    def gradient(self, op: Operation, grad: Tensor) -> list[Tensor]:
        return [self._gradient_of(op, index, grad) for index in range(len(op.inputs))]

    def _gradient_of(self, op: Operation, index: int, grad: Tensor) -> Tensor:
        terms, factors = _terms(op), [*op.inputs, grad]
        own, x = terms.pop(index), factors.pop(index)
        letters = _letters(own)
        reached = "".join(letter for letter in letters if letter in "".join(terms))
        may_broadcast = len(terms) == 2 and ELLIPSIS in terms[0]
        if reached == letters and not may_broadcast:
            return _einsum(terms, factors, own)
        # With the ellipsis in front, the usual rules of broadcasting apply to it.
        plain = ELLIPSIS * (ELLIPSIS in own) + letters
        model = _einsum([own], [x], plain)
        result = _einsum(terms, factors, ELLIPSIS + reached)
        if reached != letters:
            ones = apply("OnesLike", model)
            result = _einsum([ELLIPSIS + reached, plain], [result, ones], ELLIPSIS + letters)
        if may_broadcast:
            result = build.sum_to_shape_of(model, result)
        return _einsum([plain], [result], own)

    def explain(self, fault: Fault) -> Explanation | None:
        if len(fault.inputs) != 2:
            return None
        axes = _axes(fault.op, [np.shape(x) for x in fault.inputs])
        fixed = dict(zip(axes.output, fault.position))
        steps = [label for label in axes.sizes if label not in fixed]
        places = fixed | dict(zip(steps, np.indices([axes.sizes[label] for label in steps])))
        # The remainder maps every place on an axis of size 1 to its only element.
        indices = [
            [places[label] % size for label, size in zip(labels, np.shape(x))]
            for labels, x in zip(axes.operands, fault.inputs)
        ]
        return explain_infinite_term(fault, indices)
