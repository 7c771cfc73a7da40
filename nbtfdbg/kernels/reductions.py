"""Sums, products, extremes and their positions over any axes, and running totals along one.

Each run of adjacent axes is reduced as the middle axis of `[outer, length, inner]`. A long axis is
cut into blocks of a fixed size, whose results a further pass reduces. That keeps rounding errors
small, lets threads share one sum, and makes the bits depend on the shape alone.
"""

import functools
import itertools
import math
from collections.abc import Collection
from typing import Any, Literal

import numpy as np
from llvmlite import ir

from nbtfdbg.kernels.compiler import Kernel, intrinsic, kernel
from nbtfdbg.kernels.intrinsics import advance
from nbtfdbg.kernels.program import Program
from nbtfdbg.kernels.simd import LANE_INDEX, Simd
from nbtfdbg.kernels.target import VECTOR_BYTES

Kind = Literal["sum", "mean", "prod", "max", "min", "any", "all"]

_CHAINS = 4  # independent vector accumulators, which hide the latency of an addition
_BLOCK_OF_ADJACENT = 8192  # elements; each lane of each chain takes only a small share of them
_BLOCK_OF_STRIDED = 256
_STRIP = 1024  # the columns in one task

_NANOSECONDS_PER_VECTOR = 1.0
_NANOSECONDS_PER_TASK = 4.0


def reduce(program: Program, kind: Kind, x: np.ndarray, axes: Collection[int]) -> np.ndarray:
    """Reduces the contiguous `x` over `axes`, which count from 0 and are dropped from the shape.

    `x` holds float32, float64, integers (not for a mean) or bools. NaN wins a max or min.
    The result is a view of `x` if there is nothing to combine.
    """
    _require_native(x)
    if not all(0 <= axis < x.ndim for axis in axes):
        raise ValueError(f"Axes {list(axes)} are not all among those of shape {x.shape}.")
    if kind == "mean" and x.dtype.kind != "f":
        raise TypeError(f"Cannot take a mean in {x.dtype}.")
    shape = [size for axis, size in enumerate(x.shape) if axis not in axes]
    count = math.prod(size for axis, size in enumerate(x.shape) if axis in axes)
    marked = [(axis in axes, size) for axis, size in enumerate(x.shape) if size != 1]
    runs = [
        (is_reduced, math.prod(size for _, size in run))
        for is_reduced, run in itertools.groupby(marked, key=lambda pair: pair[0])
    ]
    combine = {"mean": "sum", "any": "max", "all": "min"}.get(kind, kind)
    sizes = [size for _, size in runs]
    # The longest run goes first, since it leaves the least for the others to read.
    pending = sorted((i for i, run in enumerate(runs) if run[0]), key=sizes.__getitem__)
    while pending:
        run = pending[-1]
        outer, length, inner = _split(sizes, run)
        block = _BLOCK_OF_ADJACENT if inner == 1 else _BLOCK_OF_STRIDED
        sizes[run] = blocks = max(-(-length // block), 1)
        if blocks == 1:
            pending.pop()
        divisor = float(count if kind == "mean" and not pending else 1)
        out = program.empty(sizes, x.dtype)
        tasks = outer * blocks * -(-inner // _STRIP)
        vectors = outer * length * -(-inner * x.itemsize // VECTOR_BYTES)
        if inner == 1:
            vectors = x.nbytes // VECTOR_BYTES
        cost = vectors * _NANOSECONDS_PER_VECTOR + tasks * _NANOSECONDS_PER_TASK
        launch = _reducer(combine, x.dtype, inner == 1)
        program.add(launch, tasks, x, out, length, inner, block, blocks, divisor, cost=cost)
        x = out
    return x.reshape(shape)


def _require_native(x: np.ndarray) -> None:
    if x.dtype.kind not in "biu" and x.dtype not in (np.float32, np.float64):
        raise TypeError(f"Cannot reduce an array of {x.dtype}; widen it first.")
    if not x.flags.c_contiguous:
        raise ValueError("Cannot reduce an array with gaps; copy it first.")


def _split(shape: Any, axis: int) -> tuple[int, int, int]:
    return math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])


def _identity(combine: str, dtype: np.dtype) -> float:
    """The result for no elements."""
    if combine in ("sum", "prod"):
        return int(combine == "prod")
    if dtype.kind == "f":
        return -math.inf if combine == "max" else math.inf
    if dtype.kind == "b":
        return int(combine == "min")
    return np.iinfo(dtype).min if combine == "max" else np.iinfo(dtype).max


class _Accumulators(Simd):
    """Emits code that folds vectors together."""

    def __init__(self, builder: ir.IRBuilder, x: ir.Value, combine: str, dtype: np.dtype) -> None:
        super().__init__(builder, x, VECTOR_BYTES)
        self._combine, self._is_signed = combine, dtype.kind == "i"
        self.identity = self.splat(self.element(_identity(combine, dtype)))

    def combined(self, left: ir.Value, right: ir.Value) -> ir.Value:
        builder = self.builder
        if self._combine == "sum":
            return self.add(left, right)
        if self._combine == "prod":
            return builder.fmul(left, right) if self.is_float else builder.mul(left, right)
        order = ">" if self._combine == "max" else "<"
        if not self.is_float:
            compare = builder.icmp_signed if self._is_signed else builder.icmp_unsigned
            return builder.select(compare(order, left, right), left, right)
        best = builder.select(builder.fcmp_ordered(order, left, right), left, right)
        return builder.select(builder.fcmp_unordered("uno", left, left), left, best)

    def fold(self, total: ir.Value, vector: ir.Value) -> None:
        self.builder.store(self.combined(self.builder.load(total), vector), total)

    def divided(self, value: ir.Value, divisor: ir.Value) -> ir.Value:
        if not self.is_float or self._combine != "sum":
            return value
        if divisor.type != self.element:
            divisor = self.builder.fptrunc(divisor, self.element)
        is_vector = isinstance(value.type, ir.VectorType)
        return self.builder.fdiv(value, self.splat(divisor) if is_vector else divisor)

    def whole_part(self, count: ir.Value) -> ir.Value:
        """How many of `count` elements fill all the chains."""
        return self.builder.and_(count, count.type(-_CHAINS * self.lanes))

    def row(self, x: ir.Value, out: ir.Value, count: ir.Value, divisor: ir.Value) -> None:
        """Reduces `count` adjacent elements to one."""
        builder, whole = self.builder, self.whole_part(count)
        first, *others = totals = [self.variable(self.identity) for _ in range(_CHAINS)]
        with builder.if_then(self.less(0, whole)):
            with self.loop(0, whole, _CHAINS * self.lanes) as index:
                for chain, total in enumerate(totals):
                    self.fold(total, self.load(self.at(self.at(x, index), chain * self.lanes)))
            for total in others:
                self.fold(first, builder.load(total))
        with self.loop(whole, count, self.lanes) as index:
            mask = self.mask(builder.sub(count, index))
            self.fold(
                first, builder.select(mask, self.load(self.at(x, index), mask), self.identity)
            )
        vector, width = builder.load(first), self.lanes
        while width := width // 2:
            halves = (list(range(start, start + width)) for start in (0, width))
            vector = self.combined(*(self.shuffle(vector, vector, half) for half in halves))
        result = builder.extract_element(vector, LANE_INDEX(0))
        builder.store(self.divided(result, divisor), out, align=1)

    def columns(self, x: Any, out: Any, count: Any, divisor: Any, width: Any, stride: Any) -> None:
        """Reduces `count` rows of `width` elements, which start `stride` apart, to one row."""

        def emit(column: ir.Value, chains: int, mask: ir.Value | None) -> None:
            totals = [self.variable(self.identity) for _ in range(chains)]
            with self.loop(0, count) as row:
                source = self.at(self.at(x, column), row, stride)
                for chain, total in enumerate(totals):
                    self.fold(total, self.load(self.at(source, chain * self.lanes), mask))
            for chain, total in enumerate(totals):
                result = self.divided(self.builder.load(total), divisor)
                self.store(result, self.at(self.at(out, column), chain * self.lanes), mask)

        whole = self.whole_part(width)
        with self.loop(0, whole, _CHAINS * self.lanes) as column:
            emit(column, _CHAINS, None)
        with self.loop(whole, width, self.lanes) as column:
            emit(column, 1, self.mask(self.builder.sub(width, column)))


@functools.cache
def _reducer(combine: str, dtype: np.dtype, is_adjacent: bool) -> Kernel:
    @intrinsic()
    def reduce_block(builder: ir.IRBuilder, x: ir.Value, *values: ir.Value) -> None:
        accumulators = _Accumulators(builder, x, combine, dtype)
        if is_adjacent:
            accumulators.row(x, *values[:3])
        else:
            accumulators.columns(x, *values)

    @kernel(key=(combine, dtype, is_adjacent))
    def reduce_blocks(
        start: int,
        stop: int,
        x: Any,
        out: Any,
        length: int,
        inner: int,
        block: int,
        blocks: int,
        divisor: float,
    ) -> None:
        # Short rows take a few cycles each, so positions are stepped rather than divided out.
        result, column = divmod(start, (inner + _STRIP - 1) // _STRIP)
        item, first = divmod(result, blocks)
        column *= _STRIP
        first *= block
        for _ in range(start, stop):
            source = advance(x, (item * length + first) * inner + column)
            target = advance(out, result * inner + column)
            count, width = min(block, length - first), min(_STRIP, inner - column)
            reduce_block(source, target, count, divisor, width, inner)
            column += _STRIP
            if column >= inner:
                column, first, result = 0, first + block, result + 1
                if first >= length:
                    first, item = 0, item + 1

    return reduce_blocks


def position_of_extreme(
    program: Program, kind: Literal["max", "min"], x: np.ndarray, axis: int, dtype: np.dtype
) -> np.ndarray:
    """The index of the first largest or smallest element along `axis`. NaN is passed over."""
    _require_native(x)
    _, length, inner = _split(x.shape, axis)
    out = program.empty(x.shape[:axis] + x.shape[axis + 1 :], dtype)
    worst = np.nan_to_num(np.array(_identity(kind, x.dtype), x.dtype))
    program.add(_find, out.size, x, out, np.array(worst), length, inner, kind == "max", cost=x.size)
    return out


@kernel
def _find(
    start: int, stop: int, x: Any, out: Any, worst: Any, length: int, inner: int, largest: int
) -> None:
    for task in range(start, stop):
        item, column = divmod(task, inner)
        line = advance(x, item * length * inner + column)
        best, position = worst[0], 0
        for index in range(length):
            value = line[index * inner]
            if value > best if largest else value < best:
                best, position = value, index
        out[task] = position


def accumulate(
    program: Program,
    x: np.ndarray,
    axis: int,
    kind: Literal["sum", "prod"],
    exclusive: bool = False,
    reverse: bool = False,
) -> np.ndarray:
    """The running sum or product along `axis`. An `exclusive` one leaves out its own element."""
    _require_native(x)
    outer, length, inner = _split(x.shape, axis)
    out = program.empty(x.shape, x.dtype)
    tasks = outer * -(-inner // _STRIP) if x.size else 0
    flags = kind == "prod", exclusive, reverse
    program.add(_scan, tasks, x, out, length, inner, *flags, cost=x.size)
    return out


@kernel
def _scan(
    start: int,
    stop: int,
    x: Any,
    out: Any,
    length: int,
    inner: int,
    multiplies: int,
    exclusive: int,
    reverse: int,
) -> None:
    step = -inner if reverse else inner
    for task in range(start, stop):
        item, strip = divmod(task, (inner + _STRIP - 1) // _STRIP)
        width = min(_STRIP, inner - strip * _STRIP)
        first = (item * length + reverse * (length - 1)) * inner + strip * _STRIP
        for at in range(first, first + width):
            if exclusive:
                out[at] = multiplies
            else:
                out[at] = x[at]
        for index in range(1, length):
            for at in range(first + index * step, first + index * step + width):
                before, term = out[at - step], x[at - exclusive * step]
                out[at] = before * term if multiplies else before + term
