"""The vector loops under `statistics`. Each writes float64 results at a pointer."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir

from nbtfdbg.kernels import target
from nbtfdbg.kernels.compiler import intrinsic
from nbtfdbg.kernels.formula import FLOAT64, Expr, Formula
from nbtfdbg.kernels.formula_code import evaluate
from nbtfdbg.kernels.functions import isfinite, multiply_add, where
from nbtfdbg.kernels.machine_code import WORD
from nbtfdbg.kernels.simd import LANE_INDEX, Simd

_DOUBLE = ir.DoubleType()
_UNROLL = 4  # sums in flight, enough to hide the latency of a multiply-add


def _sum(x: Expr, y: Expr) -> Expr:
    return x + y


def _lower(x: Expr, y: Expr) -> Expr:
    return where(x < y, x, y)


def _higher(x: Expr, y: Expr) -> Expr:
    return where(x > y, x, y)


def _as_double(x: Expr) -> Expr:
    return x.astype(FLOAT64)


def _take_in(x: Expr, zeros: Expr, low: Expr, high: Expr, total: Expr, squares: Expr) -> Any:
    zeros = zeros + (x == 0).astype(zeros.dtype)
    return zeros, _lower(x, low), _higher(x, high), total + x, multiply_add(x, x, squares)


def _take_in_shifted(x: Expr, scale: Expr, pivot: Expr, total: Expr, squares: Expr) -> Any:
    shifted = where(isfinite(x), multiply_add(x, scale, -pivot), 0)
    return total + shifted, multiply_add(shifted, shifted, squares)


def _fold(
    simd: Simd,
    x: ir.Value,
    size: ir.Value,
    take_in: Formula,
    settings: Sequence[ir.Value],
    initial: Sequence[tuple[ir.Value, Callable[..., Expr], int]],
    out: ir.Value,
) -> None:
    """Emits `totals = take_in(x[i], *settings, *totals)` for all i.

    Each total has its starting value, the formula that joins two, and a number of registers.
    """
    builder, stride = simd.builder, _UNROLL * simd.lanes

    def update(element: ir.Value, given: Sequence[ir.Value], places: Sequence[ir.Value]) -> None:
        results = evaluate(builder, take_in, element, *given, *map(builder.load, places))
        for result, place in zip(results, places):
            builder.store(result, place)

    registers = [[simd.variable(simd.splat(v)) for _ in range(count)] for v, _, count in initial]
    whole = builder.and_(size, WORD(-stride))
    with simd.loop(0, whole, stride) as index:
        for part in range(_UNROLL):
            vector = simd.load(simd.at(simd.at(x, index), part * simd.lanes))
            places = [each[part % len(each)] for each in registers]
            update(vector, [simd.splat(setting) for setting in settings], places)
    totals = []
    for (_, join, _), each in zip(initial, registers):
        vector = builder.load(each[0])
        for other in each[1:]:
            vector = evaluate(builder, join, vector, builder.load(other))
        while (half := vector.type.count // 2) > 0:
            halves = (simd.shuffle(vector, vector, [*range(i, i + half)]) for i in (0, half))
            vector = evaluate(builder, join, *halves)
        totals.append(simd.variable(builder.extract_element(vector, LANE_INDEX(0))))
    with simd.loop(whole, size) as index:
        update(simd.read(x, index), settings, totals)
    for number, total in enumerate(totals):
        builder.store(evaluate(builder, _as_double, builder.load(total)), simd.at(out, number))


@intrinsic()
def scan(builder: ir.IRBuilder, x: ir.Value, size: ir.Value, out: ir.Value) -> None:
    """The number of zeros, the minimum and maximum but for NaN, the sum and the sum of squares."""
    simd = Simd(builder, x, target.VECTOR_BYTES)
    number = simd.element
    initial = [
        (ir.IntType(8 * simd.itemsize)(0), _sum, 1),
        (number(math.inf), _lower, 2),
        (number(-math.inf), _higher, 2),
        (number(0), _sum, _UNROLL),
        (number(0), _sum, _UNROLL),
    ]
    _fold(simd, x, size, _take_in, [], initial, out)


@intrinsic(returns=np.float64)
def shifted_sums(
    builder: ir.IRBuilder, x: ir.Value, size: ir.Value, scale: Any, pivot: Any, out: ir.Value
) -> ir.Value:
    """The sum and the sum of squares of the finite `x * scale - pivot`. Gives the pivot as used."""
    simd = Simd(builder, x, target.VECTOR_BYTES)
    settings = [builder.fptrunc(value, simd.element) for value in (scale, pivot)]
    _fold(simd, x, size, _take_in_shifted, settings, [(simd.element(0), _sum, _UNROLL)] * 2, out)
    return builder.fpext(settings[1], _DOUBLE)


def _power_of_two_below(x: Expr, limit: Expr) -> Expr:
    power = (x.view(np.int64) & (0x7FF << 52)).view(FLOAT64)
    return _lower(_higher(power, 1 / limit), limit)


@intrinsic(returns=np.float64)
def power_of_two_below(builder: ir.IRBuilder, value: ir.Value, like: ir.Value) -> ir.Value:
    """Kept in the range in which it and its reciprocal have the type that `like` points at."""
    limit = 2.0**1020 if like.type.pointee == _DOUBLE else 2.0**124
    return evaluate(builder, _power_of_two_below, value, _DOUBLE(limit))
