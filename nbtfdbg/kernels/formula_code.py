"""Emits LLVM IR for a traced formula, on scalars or on vectors."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from llvmlite import ir

from nbtfdbg.kernels.formula import BOOL, FLOAT32, FLOAT64, Formula, Instruction, Trace, trace

_LANE_INDEX = ir.IntType(32)
_FLOAT_TYPES = {FLOAT32: ir.FloatType(), FLOAT64: ir.DoubleType()}
_COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")
# The builder's method for floats, for signed integers, and for unsigned ones and bools.
_INSTRUCTIONS = {
    "add": ("fadd", "add", "add"),
    "sub": ("fsub", "sub", "sub"),
    "mul": ("fmul", "mul", "mul"),
    "div": ("fdiv", "sdiv", "udiv"),
    "and": ("", "and_", "and_"),
    "or": ("", "or_", "or_"),
    "xor": ("", "xor", "xor"),
    "shift_left": ("", "shl", "shl"),
    "shift_right": ("", "ashr", "lshr"),
}


def stored_type(dtype: np.dtype) -> ir.Type:
    """The type of an element in memory. In registers a bool has one bit."""
    return _FLOAT_TYPES.get(dtype) or ir.IntType(8 * dtype.itemsize)


def evaluate(builder: ir.IRBuilder, formula: Formula, *values: ir.Value) -> Any:
    """`formula` of LLVM values, which are all scalars or all vectors of one length."""
    types = [getattr(value.type, "element", value.type) for value in values]
    traced, is_tuple = trace(formula, tuple(map(_dtype_of, types)))
    results = emit(builder, traced, values, getattr(values[0].type, "count", None))
    return tuple(results) if is_tuple else results[0]


def _dtype_of(type: ir.Type) -> np.dtype:
    if isinstance(type, ir.IntType):
        return BOOL if type.width == 1 else np.dtype(f"i{type.width // 8}")
    return FLOAT32 if type == ir.FloatType() else FLOAT64


def emit(
    builder: ir.IRBuilder, traced: Trace, inputs: Sequence[ir.Value], lanes: int | None
) -> list[ir.Value]:
    """The results of a trace. `lanes` is the vectors' length, or None for scalars."""
    emitter = _Emitter(builder, lanes)
    values: list[ir.Value] = []
    for step in traced.steps:
        if step.operation == "input":
            values.append(inputs[step.detail])
        elif step.operation == "constant":
            values.append(emitter.constant(step.dtype, step.detail))
        else:
            source = traced.steps[step.operands[0]].dtype
            values.append(emitter.operation(step, source, [values[i] for i in step.operands]))
    return [values[number] for number in traced.results]


class _Emitter:
    def __init__(self, builder: ir.IRBuilder, lanes: int | None) -> None:
        self._builder = builder
        self._lanes = lanes

    def _type(self, dtype: np.dtype) -> ir.Type:
        element = ir.IntType(1) if dtype == BOOL else stored_type(dtype)
        return element if self._lanes is None else ir.VectorType(element, self._lanes)

    def constant(self, dtype: np.dtype, bits: int) -> ir.Value:
        type = self._type(dtype if dtype == BOOL else np.dtype(f"u{dtype.itemsize}"))
        value = type(bits if self._lanes is None else [bits] * self._lanes)
        return self._builder.bitcast(value, self._type(dtype))

    def operation(self, step: Instruction, source: np.dtype, operands: list[ir.Value]) -> ir.Value:
        builder, name, first = self._builder, step.operation, operands[0]
        is_float = source.kind == "f"
        if name in _INSTRUCTIONS:
            method = _INSTRUCTIONS[name][0 if is_float else 1 if source.kind == "i" else 2]
            return getattr(builder, method)(*operands)
        if name in _COMPARISONS:
            return self._comparison(name, source)(name, *operands)
        match name:
            case "select":
                return builder.select(*operands)
            case "view":
                return builder.bitcast(first, self._type(step.dtype))
            case "convert":
                return self._conversion(source, step.dtype)(first, self._type(step.dtype))
            case "not":
                ones = 1 if source == BOOL else (1 << 8 * source.itemsize) - 1
                return builder.xor(first, self.constant(source, ones))
            case "neg":
                return builder.fneg(first) if is_float else builder.sub(first.type(None), first)
            case "abs" if is_float:
                return self._intrinsic("fabs", operands)
            case "abs":
                negated = builder.sub(first.type(None), first)
                return self._intrinsic("smax", [first, negated]) if source.kind == "i" else first
            case "llvm":
                return self._intrinsic(step.detail, operands)
            case "library":
                return self._library(step.detail + ("f" if source == FLOAT32 else ""), operands)
        raise ValueError(f"A formula has the unknown operation {name!r}.")

    def _comparison(self, name: str, source: np.dtype) -> Any:
        builder = self._builder
        if source.kind == "f":
            return builder.fcmp_unordered if name == "!=" else builder.fcmp_ordered
        return builder.icmp_signed if source.kind == "i" else builder.icmp_unsigned

    def _conversion(self, source: np.dtype, target: np.dtype) -> Any:
        builder = self._builder
        grows = source == BOOL or target.itemsize > source.itemsize
        if source.kind == target.kind == "f":
            return builder.fpext if grows else builder.fptrunc
        if source.kind == "f":
            return builder.fptosi if target.kind == "i" else builder.fptoui
        if target.kind == "f":
            return builder.sitofp if source.kind == "i" else builder.uitofp
        if grows:
            return builder.sext if source.kind == "i" else builder.zext
        return builder.trunc

    def _call(self, name: str, operands: list[ir.Value]) -> ir.Value:
        module = self._builder.module
        signature = ir.FunctionType(operands[0].type, [operand.type for operand in operands])
        function = module.globals.get(name) or ir.Function(module, signature, name)
        return self._builder.call(function, operands)

    def _intrinsic(self, name: str, operands: list[ir.Value]) -> ir.Value:
        type = operands[0].type
        suffix = (
            f"v{self._lanes}{type.element.intrinsic_name}" if self._lanes else type.intrinsic_name
        )
        return self._call(f"llvm.{name}.{suffix}", operands)

    def _library(self, name: str, operands: list[ir.Value]) -> ir.Value:
        """Calls a function of the C library on one lane after another."""
        if self._lanes is None:
            return self._call(name, operands)
        builder, result = self._builder, operands[0]
        for lane in map(_LANE_INDEX, range(self._lanes)):
            value = self._call(name, [builder.extract_element(each, lane) for each in operands])
            result = builder.insert_element(result, value, lane)
        return result
