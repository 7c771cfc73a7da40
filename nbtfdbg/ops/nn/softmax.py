"""Softmax, log-softmax and the cross-entropies that are computed from logits."""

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
from nbtfdbg.kernels.copying import contiguous
from nbtfdbg.kernels.elementwise import elementwise
from nbtfdbg.kernels.program import Program
from nbtfdbg.kernels.reductions import reduce
from nbtfdbg.kernels.softmax import softmax, sparse_cross_entropy
from nbtfdbg.ops.builder import build
from nbtfdbg.ops.builder.build import apply
from nbtfdbg.ops.common.checks import index_error
from nbtfdbg.ops.common.precision import FLOATS, converted, run_widened, widened
from nbtfdbg.ops.common.shape_rules import ShapeRule, require_rank_at_least


def _finite_mask(dtype: np.dtype) -> str:
    return "-1e4" if dtype == np.float16 else "-1e9"


def _quoted(fault: Fault, element: Element) -> str:
    return f"{fault.quote(element)} = {format_number(fault.at(element))}"


def _row(fault: Fault, input: int, row: tuple[int, ...]) -> tuple[tuple[int, ...], np.ndarray]:
    """The position and the values of the input row that broadcasts to `row`."""
    *batch, _ = np.shape(fault.inputs[input])
    own = tuple(0 if size == 1 else i for i, size in zip(row[len(row) - len(batch) :], batch))
    return own, np.asarray(fault.inputs[input][own], np.float64)


def _explain_logits(fault: Fault, row: tuple[int, ...]) -> Explanation | None:
    """The two kinds of row that have no softmax."""
    row, logits = _row(fault, 0, row)
    peak = Element(0, (*row, int(logits.argmax())))
    if logits.max() == np.inf:
        return Explanation(
            f"{_quoted(fault, peak)}, and subtracting a row's largest logit from itself gives "
            "Inf - Inf",
            Fix("mask_sign"),
            [peak],
        )
    if logits.max() == -np.inf:
        name = f"{fault.op.inputs[0].name}[{','.join([*map(str, row), ':'])}]"
        return Explanation(
            f"all {logits.size} logits of the row {name} are -Inf: everything in it is masked, "
            "so each probability is 0 / 0",
            Fix("row_masked_whole", mask=_finite_mask(fault.inputs[0].dtype)),
            [peak],
        )
    return None


def _explain_gap(fault: Fault, logit: Element) -> Explanation | None:
    """A finite logit whose distance from the largest in its row does not fit the dtype."""
    row, logits = _row(fault, 0, logit.position[:-1])
    peak = Element(0, (*row, int(logits.argmax())))
    if logits.max() - fault.at(logit) <= float(dtypes.as_dtype(fault.result.dtype).max):
        return None
    return Explanation(
        f"{_quoted(fault, logit)} lies further below {_quoted(fault, peak)} than "
        f"{fault.result.dtype} can hold",
        Fix("logits_far_apart", mask=_finite_mask(fault.result.dtype)),
        [logit, peak],
        overflow=True,
    )


def _row_sums(x: Tensor) -> Tensor:
    return apply("Sum", x, -1, keep_dims=True)


def _through_softmax(grad: Tensor, probabilities: Tensor) -> Tensor:
    return (grad - _row_sums(grad * probabilities)) * probabilities


def _probabilities(program: Program, logits: np.ndarray) -> np.ndarray:
    return softmax(program, logits).probabilities


def _log_probability(logit: Any, peak: Any, log_sum: Any) -> Any:
    return (logit - peak) - log_sum


def _log_probabilities(program: Program, logits: np.ndarray) -> np.ndarray:
    _, peaks, sums = softmax(program, logits)
    log_sums = elementwise(program, functions.log, sums)
    return elementwise(program, _log_probability, logits, peaks, log_sums)


@register
class Softmax(ShapeRule):
    signature = "logits: T -> softmax: T"
    allowed_types = FLOATS
    kernel = staticmethod(_probabilities)
    output_range = (0.0, 1.0)

    def shape_rule(self, op: Operation, logits: Shape) -> Shape:
        require_rank_at_least(logits, 1)
        return logits

    def bind(self, op: Operation, program: Program, logits: np.ndarray) -> np.ndarray:
        self.output_shape(op, logits)
        return run_widened(program, self.kernel, logits)

    def gradient(self, op: Operation, grad: Tensor) -> Tensor:
        return _through_softmax(grad, op.outputs[0])

    def explain(self, fault: Fault) -> Explanation | None:
        return _explain_logits(fault, fault.position[:-1])


@register
class LogSoftmax(Softmax):
    signature = "logits: T -> logsoftmax: T"
    kernel = staticmethod(_log_probabilities)
    output_range = (-np.inf, 0.0)

    def gradient(self, op: Operation, grad: Tensor) -> Tensor:
        return grad - _row_sums(grad) * apply("Exp", op.outputs[0])

    def explain(self, fault: Fault) -> Explanation | None:
        logit = Element(0, fault.position)
        if whole_row := super().explain(fault):
            return whole_row
        if fault.at(logit) != -np.inf:
            return _explain_gap(fault, logit)
        return Explanation(
            f"{_quoted(fault, logit)} is masked, so its probability is 0 and has no logarithm",
            Fix("masked_log_probability", mask=_finite_mask(fault.result.dtype)),
            [logit],
        )


class _CrossEntropy(ShapeRule):
    """The second output is the derivative of each row's loss by its logits."""

    allowed_types = FLOATS

    def logits_gradient(self, op: Operation, for_loss: Tensor, for_slopes: Tensor) -> Tensor:
        grad = apply("ExpandDims", for_loss, -1) * op.outputs[1]
        if for_slopes.op.type == "ZerosLike":  # as always, except in a second derivative
            return grad
        return grad + _through_softmax(for_slopes, apply("Softmax", op.inputs[0]))

    def explain_masked_label(self, fault: Fault, logit: Element, label: Element) -> Explanation:
        return Explanation(
            f"{_quoted(fault, label)} asks for a class that is masked out: "
            f"{_quoted(fault, logit)} gives it probability 0, and -log(0) is +Inf",
            Fix("masked_label"),
            [logit, label],
        )


def _loss_and_slope(logit: Any, label: Any, probability: Any, peak: Any, log_sum: Any) -> Any:
    return label * (log_sum - (logit - peak)), probability - label


@register
class SoftmaxCrossEntropyWithLogits(_CrossEntropy):
    signature = "features: T, labels: T -> loss: T, backprop: T"

    def shape_rule(self, op: Operation, logits: Shape, labels: Shape) -> list[Shape]:
        both = shapes.with_rank(shapes.broadcast(logits, labels), 2)
        return [both[:1], both]

    def bind(self, op: Operation, program: Program, logits: np.ndarray, labels: np.ndarray) -> Any:
        _, shape = self.output_shape(op, logits, labels)
        wide = contiguous(program, np.broadcast_to(widened(program, logits), shape))
        probabilities, peaks, sums = softmax(program, wide)
        log_sums = elementwise(program, functions.log, sums)
        inputs = wide, widened(program, labels), probabilities, peaks, log_sums
        terms, slopes = elementwise(program, _loss_and_slope, *inputs)
        losses = reduce(program, "sum", terms, [1])
        return [converted(program, x, logits.dtype) for x in (losses, slopes)]

    def gradient(self, op: Operation, for_loss: Tensor, for_slopes: Tensor) -> list[Any]:
        for_logits = self.logits_gradient(op, for_loss, for_slopes)
        for_labels = apply("ExpandDims", for_loss, -1) * -apply("LogSoftmax", op.inputs[0])
        return build.unbroadcast(op.inputs, [for_logits, for_labels])

    def explain(self, fault: Fault) -> Explanation | None:
        if whole_row := _explain_logits(fault, fault.position[:1]):
            return whole_row
        (logit_row, logits), (label_row, labels) = (
            _row(fault, input, fault.position[:1]) for input in (0, 1)
        )
        is_masked, is_unwanted = np.broadcast_arrays(logits == -np.inf, labels == 0)
        if not is_masked.any():
            return _explain_gap(fault, Element(0, (*logit_row, int(logits.argmin()))))
        makes_nan = is_masked & is_unwanted
        column = int((makes_nan if makes_nan.any() else is_masked).argmax())
        logit = Element(0, (*logit_row, column))
        label = Element(1, (*label_row, column % labels.size))
        if not makes_nan.any():
            return self.explain_masked_label(fault, logit, label)
        return Explanation(
            f"it multiplies the label {_quoted(fault, label)} by the log-probability of "
            f"{_quoted(fault, logit)}, and 0 * -Inf is NaN",
            Fix("masked_dense_labels", mask=_finite_mask(fault.result.dtype)),
            [logit, label],
        )


@register
class SparseSoftmaxCrossEntropyWithLogits(_CrossEntropy):
    signature = "features: T, labels: Tlabels -> loss: T, backprop: T"
    defaults = {"Tlabels": dtypes.int64}

    def shape_rule(self, op: Operation, logits: Shape, labels: Shape) -> list[Shape]:
        if op.attrs["Tlabels"] not in (dtypes.int32, dtypes.int64):
            raise TypeError(f"Labels must be int32 or int64, not {op.attrs['Tlabels'].name}.")
        rows, classes = shapes.with_rank(logits, 2)
        if not shapes.are_compatible(labels, (rows,)):
            raise ValueError(
                f"labels of shape {shapes.describe(labels)} are not one class number for each "
                f"row of logits of shape {shapes.describe(logits)}"
            )
        (rows,) = shapes.with_rank(shapes.merge(labels, (rows,)), 1)
        return [(rows,), (rows, classes)]

    def bind(self, op: Operation, program: Program, logits: np.ndarray, labels: np.ndarray) -> Any:
        _, (_, classes) = self.output_shape(op, logits, labels)
        if not classes:
            raise ValueError("the logits have no classes")
        outputs = sparse_cross_entropy(
            program,
            widened(program, logits),
            labels,
            lambda: index_error(op, 1, labels, classes, "classes"),
        )
        return [converted(program, x, logits.dtype) for x in outputs]

    def gradient(self, op: Operation, for_loss: Tensor, for_slopes: Tensor) -> list[Any]:
        return [self.logits_gradient(op, for_loss, for_slopes), None]

    def explain(self, fault: Fault) -> Explanation | None:
        row = fault.position[:1]
        if whole_row := _explain_logits(fault, row):
            return whole_row
        logit = Element(0, (*row, int(fault.inputs[1][row])))
        if fault.at(logit) == -np.inf:
            return self.explain_masked_label(fault, logit, Element(1, row))
        return _explain_gap(fault, logit)
