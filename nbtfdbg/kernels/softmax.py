"""Softmax along the last axis, and the loss of rows that are labelled with a class number."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir

from nbtfdbg.kernels import functions, target
from nbtfdbg.kernels.argument_kinds import LIKE_FIRST_ARGUMENT
from nbtfdbg.kernels.compiler import intrinsic, kernel
from nbtfdbg.kernels.formula_code import evaluate
from nbtfdbg.kernels.program import ErrorFactory, Program
from nbtfdbg.kernels.simd import LANE_INDEX, Simd, word

_NANOSECONDS_PER_ROW = 8
_NANOSECONDS_PER_ELEMENT = 0.25


class Softmax(NamedTuple):
    """`probabilities` is `exp(logits - peaks) / sums`. The last axis of the others has size 1."""

    probabilities: np.ndarray
    peaks: np.ndarray
    sums: np.ndarray


def softmax(program: Program, logits: np.ndarray) -> Softmax:
    """Takes contiguous float32 or float64. A row with NaN, +Inf or nothing but -Inf is all NaN."""
    *batch, width = logits.shape
    shapes = logits.shape, (*batch, 1), (*batch, 1)
    result = Softmax(*(program.empty(shape, logits.dtype) for shape in shapes))
    rows = math.prod(batch) if width else 0
    cost = rows * _NANOSECONDS_PER_ROW + logits.size * _NANOSECONDS_PER_ELEMENT
    program.add(_softmax, rows, logits, *result, width, cost=cost)
    return result


def sparse_cross_entropy(
    program: Program, logits: np.ndarray, labels: np.ndarray, bad_label: ErrorFactory
) -> tuple[np.ndarray, np.ndarray]:
    """The loss of each row of a matrix, and its derivative by the row's logits."""
    rows, width = logits.shape
    slopes, peaks, sums = softmax(program, logits)
    losses = program.empty((rows,), logits.dtype)
    arguments = logits, labels, peaks, sums, losses, slopes, width
    program.add(_score_labels, rows, *arguments, cost=rows * _NANOSECONDS_PER_ROW, error=bad_label)
    return losses, slopes


def _across_lanes(simd: Simd, combine: Callable[..., ir.Value], vector: ir.Value) -> ir.Value:
    """Combines all lanes in a fixed order, and leaves the result in every lane."""
    distance = simd.lanes // 2
    while distance:
        partners = [lane ^ distance for lane in range(simd.lanes)]
        vector = combine(vector, simd.shuffle(vector, vector, partners))
        distance //= 2
    return vector


@intrinsic()
def _softmax_rows(builder: ir.IRBuilder, *arguments: ir.Value) -> None:
    """The last vector of a row stays in a register, so a short row is read and written once."""
    start, stop, logits, out, peaks, sums, width = arguments
    simd = Simd(builder, logits, target.VECTOR_BYTES)
    lowest, ones = (simd.splat(simd.element(value)) for value in (-math.inf, 1.0))
    body = builder.and_(builder.sub(width, word(1)), word(-simd.lanes))
    mask = simd.mask(builder.sub(width, body))

    def larger(a: ir.Value, b: ir.Value) -> ir.Value:
        # This may drop a NaN, which spoils its row through the sum all the same.
        return builder.select(builder.fcmp_ordered(">", a, b), a, b)

    def exponential(x: ir.Value, peak: ir.Value) -> ir.Value:
        return evaluate(builder, functions.exp, builder.fsub(x, peak))

    with simd.loop(start, stop) as row:
        source, result = simd.at(logits, row, width), simd.at(out, row, width)
        tail = builder.select(mask, simd.load(simd.at(source, body), mask), lowest)
        running = simd.variable(tail)
        with simd.loop(0, body, simd.lanes) as column:
            x = simd.load(simd.at(source, column))
            builder.store(larger(x, builder.load(running)), running)
        peak = _across_lanes(simd, larger, builder.load(running))
        # Lanes must agree, which they may not after meeting a NaN or zeros of both signs.
        peak = simd.shuffle(peak, peak, [0] * simd.lanes)

        tail = exponential(tail, peak)
        builder.store(tail, running)
        with simd.loop(0, body, simd.lanes) as column:
            term = exponential(simd.load(simd.at(source, column)), peak)
            simd.store(term, simd.at(result, column))
            builder.store(builder.fadd(builder.load(running), term), running)
        total = _across_lanes(simd, builder.fadd, builder.load(running))

        scale = builder.fdiv(ones, total)
        with simd.loop(0, body, simd.lanes) as column:
            place = simd.at(result, column)
            simd.store(builder.fmul(simd.load(place), scale), place)
        simd.store(builder.fmul(tail, scale), simd.at(result, body), mask)
        for vector, column_of in ((peak, peaks), (total, sums)):
            builder.store(builder.extract_element(vector, LANE_INDEX(0)), simd.at(column_of, row))


@kernel
def _softmax(
    start: int, stop: int, logits: Any, out: Any, peaks: Any, sums: Any, width: int
) -> None:
    _softmax_rows(start, stop, logits, out, peaks, sums, width)


@intrinsic(returns=LIKE_FIRST_ARGUMENT)
def _log(builder: ir.IRBuilder, x: ir.Value) -> ir.Value:
    return evaluate(builder, functions.log, x)


@kernel
def _score_labels(
    start: int,
    stop: int,
    logits: Any,
    labels: Any,
    peaks: Any,
    sums: Any,
    losses: Any,
    slopes: Any,
    width: int,
) -> int:
    for row in range(start, stop):
        label = labels[row]
        if label < 0 or label >= width:
            return 1
        place = row * width + label
        losses[row] = _log(sums[row]) - (logits[place] - peaks[row])
        slopes[place] -= np.float32(1)
    return 0
