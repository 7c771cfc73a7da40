"""Applies a formula to each element of arrays that broadcast together."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from llvmlite import ir

from nbtfdbg.kernels import formula_code, target, tiling
from nbtfdbg.kernels.buffers import data_address
from nbtfdbg.kernels.compiler import Kernel, intrinsic, kernel
from nbtfdbg.kernels.formula import BOOL, Formula, Trace, trace
from nbtfdbg.kernels.machine_code import WORD
from nbtfdbg.kernels.program import Program
from nbtfdbg.kernels.simd import LANE_INDEX, Simd
from nbtfdbg.kernels.tiling import DENSE, STILL

# Nanoseconds for each element, for guessing whether a launch is worth sharing.
_COST_OF_ARRAY, _COST_OF_STRIDED_ARRAY, _COST_OF_STEP, _COST_OF_LIBRARY_CALL = 0.04, 0.3, 0.015, 6.0

_Ints = tuple[int, ...]


def elementwise(
    program: Program,
    formula: Formula,
    *inputs: np.ndarray,
    out: np.ndarray | tuple[np.ndarray, ...] | None = None,
) -> Any:
    """Launches `formula`, a function of one `Expr` for each input, which gives one or a tuple.

    Arrays may have any strides. An input may also be an output, but may not otherwise overlap one.
    """
    traced, gives_tuple = trace(formula, tuple(x.dtype for x in inputs))
    dtypes = [traced.steps[result].dtype for result in traced.results]
    if out is None:
        shape = np.broadcast_shapes(*(x.shape for x in inputs))
        outputs = tuple(program.empty(shape, dtype) for dtype in dtypes)
    else:
        outputs = out if isinstance(out, tuple) else (out,)
        shape = outputs[0].shape
        if [(y.shape, y.dtype) for y in outputs] != [(shape, dtype) for dtype in dtypes]:
            raise ValueError(f"The formula gives {dtypes} of one shape, which `out` does not hold.")
    arrays = (*inputs, *outputs)
    strides = tuple(_broadcast_strides(x.shape, x.strides, x.itemsize, shape) for x in arrays)
    if size := math.prod(shape):
        tasks, motions, table = tiling.tile(shape, strides)
        compiled, cost = _kernel_for(formula, tuple(x.dtype for x in inputs), motions)
        program.keep(arrays)
        program.add(compiled, tasks, table, tuple(map(data_address, arrays)), cost=size * cost)
    return outputs if gives_tuple else outputs[0]


@functools.lru_cache(maxsize=4096)
def _broadcast_strides(sizes: _Ints, strides: _Ints, itemsize: int, shape: _Ints) -> _Ints:
    missing = len(shape) - len(sizes)
    if missing < 0 or any(size not in (1, full) for size, full in zip(sizes, shape[missing:])):
        raise ValueError(f"The shape {sizes} does not broadcast to {shape}.")
    own = [0 if size == 1 else stride // itemsize for size, stride in zip(sizes, strides)]
    return (0,) * missing + tuple(own)


@functools.lru_cache(maxsize=4096)
def _kernel_for(
    formula: Formula, dtypes: tuple[np.dtype, ...], motions: tuple[str, ...]
) -> tuple[Kernel, float]:
    """The kernel and its cost for each element."""
    traced, _ = trace(formula, dtypes)

    @intrinsic()
    def walk(builder: ir.IRBuilder, *arguments: ir.Value) -> None:
        _Walk(builder, traced, dtypes, motions).emit_tasks(*arguments)

    @kernel(key=(traced, dtypes, motions))
    def elementwise(start: int, stop: int, table: Any, addresses: Any) -> None:
        walk(start, stop, table, addresses)

    cost = sum({STILL: 0, DENSE: _COST_OF_ARRAY}.get(m, _COST_OF_STRIDED_ARRAY) for m in motions)
    for step in traced.steps:
        if step.operands:
            cost += _COST_OF_LIBRARY_CALL if step.operation == "library" else _COST_OF_STEP
    return elementwise, cost


class _Walk:
    """Emits the loops over tiles, rows and columns. A row's last columns are done singly."""

    def __init__(
        self,
        builder: ir.IRBuilder,
        traced: Trace,
        input_dtypes: Sequence[np.dtype],
        motions: Sequence[str],
    ) -> None:
        self._builder = builder
        self._traced = traced
        self._input_count = len(input_dtypes)
        self._dtypes = [*input_dtypes, *(traced.steps[result].dtype for result in traced.results)]
        self._motions = motions
        self._lanes = target.VECTOR_BYTES // max(step.dtype.itemsize for step in traced.steps)
        self._code = Simd(builder, WORD.as_pointer()(None), 8 * self._lanes)

    def emit_tasks(self, start: ir.Value, stop: ir.Value, table: Any, addresses: Any) -> None:
        builder, code, count = self._builder, self._code, len(self._dtypes)
        axes, columns, rows, tile_columns, tile_rows = (
            code.read(table, word) for word in range(tiling.GRID)
        )
        grid = code.at(table, tiling.GRID)
        strides = code.at(grid, axes, count + 1)
        along, down = (
            [code.read(strides, i + first) for i in range(count)] for first in (0, count)
        )
        with code.loop(start, stop) as task:
            rest = code.variable(task)
            corners = [
                code.variable(builder.inttoptr(code.read(addresses, i), self._pointer_type(i)))
                for i in range(count)
            ]

            def move_along(axis: Any) -> ir.Value:
                record = code.at(grid, axis, count + 1)
                remaining, length = builder.load(rest), code.read(record, 0)
                builder.store(builder.udiv(remaining, length), rest)
                index = builder.urem(remaining, length)
                for i, corner in enumerate(corners, 1):
                    builder.store(
                        code.at(builder.load(corner), index, code.read(record, i)), corner
                    )
                return index

            width, height = (
                code.smaller(size, builder.sub(whole, builder.mul(move_along(axis), size)))
                for axis, whole, size in ((0, columns, tile_columns), (1, rows, tile_rows))
            )
            with code.loop(2, axes) as axis:
                move_along(axis)
            with code.loop(0, height) as row:
                starts = [code.at(builder.load(c), row, step) for c, step in zip(corners, down)]
                self._emit_row(starts, along, width)

    def _pointer_type(self, array: int) -> ir.Type:
        return formula_code.stored_type(self._dtypes[array]).as_pointer()

    def _emit_row(self, starts: list[ir.Value], strides: list[ir.Value], width: ir.Value) -> None:
        builder, code = self._builder, self._code
        # Read ahead of the loop, so that what depends only on these is computed once.
        still = {
            i: builder.load(starts[i], align=1)
            for i in range(self._input_count)
            if self._motions[i] == STILL
        }
        whole = builder.and_(width, WORD(-self._lanes))
        for first, end, lanes in ((0, whole, self._lanes), (whole, width, None)):
            with code.loop(first, end, lanes or 1) as column:
                steps = [None if m == DENSE else s for m, s in zip(self._motions, strides)]
                places = [code.at(start, column, step) for start, step in zip(starts, steps)]
                inputs = []
                for i in range(self._input_count):
                    if i in still:
                        value = code.splat(still[i]) if lanes else still[i]
                    else:
                        value = self._load(places[i], steps[i], lanes)
                    if self._dtypes[i] == BOOL:
                        value = builder.icmp_unsigned("!=", value, value.type(None))
                    inputs.append(value)
                results = formula_code.emit(builder, self._traced, inputs, lanes)
                for i, result in enumerate(results, self._input_count):
                    self._store(result, places[i], steps[i], lanes)

    def _load(self, place: ir.Value, stride: ir.Value | None, lanes: int | None) -> ir.Value:
        builder = self._builder
        if lanes is None:
            return builder.load(place, align=1)
        type = ir.VectorType(place.type.pointee, lanes)
        if stride is None:
            return builder.load(builder.bitcast(place, type.as_pointer()), align=1)
        vector = type(None)
        for lane in range(lanes):
            element = builder.load(self._code.at(place, lane, stride), align=1)
            vector = builder.insert_element(vector, element, LANE_INDEX(lane))
        return vector

    def _store(
        self, value: ir.Value, place: ir.Value, stride: ir.Value | None, lanes: int | None
    ) -> None:
        builder = self._builder
        type = ir.VectorType(place.type.pointee, lanes) if lanes else place.type.pointee
        if value.type != type:
            value = builder.zext(value, type)  # a bool
        if lanes is None or stride is None:
            builder.store(value, builder.bitcast(place, type.as_pointer()), align=1)
            return
        for lane in range(lanes):
            element = builder.extract_element(value, LANE_INDEX(lane))
            builder.store(element, self._code.at(place, lane, stride), align=1)
