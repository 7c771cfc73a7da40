"""The calling thread's flush-to-zero mode.

TensorFlow treats denormal numbers as zero, so `log(1e-20 * 1e-20)` is -inf there. A user's NaN
only reproduces if kernels, and NumPy code that stands in for a kernel, do the same.
"""

import functools
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager

import ml_dtypes
import numpy as np
from llvmlite import ir

from nbtfdbg.kernels import machine_code, target
from nbtfdbg.kernels.machine_code import WORD

_X86_FLUSH_BITS = 0x8040  # MXCSR: flush-to-zero and denormals-are-zero
_ARM_FLUSH_BITS = 1 << 24  # FPCR.FZ covers both inputs and results
FLUSH = _X86_FLUSH_BITS if target.IS_X86 else _ARM_FLUSH_BITS
KEEP = 0

# A type's limits are worked out on first use and kept for the whole process. Within a run, its
# smallest denormal would come out as zero.
for _type in (ml_dtypes.bfloat16, np.float32, np.float64):
    ml_dtypes.finfo(_type)


def emit_switch(builder: ir.IRBuilder, mode: ir.Value) -> ir.Value:
    """Emits code that sets the mode (FLUSH, KEEP or an earlier result) and gives the old one."""

    def assembly(text: str, constraints: str, result: ir.Type, *operands: ir.Value) -> ir.Value:
        signature = ir.FunctionType(result, [operand.type for operand in operands])
        return builder.asm(signature, text, constraints + ",~{memory}", operands, side_effect=True)

    def with_mode(register: ir.Value) -> ir.Value:
        return builder.or_(builder.and_(register, WORD(~FLUSH)), mode)

    if target.IS_X86:
        with builder.goto_entry_block():
            slot = builder.alloca(WORD)
        builder.store(WORD(0), slot)
        assembly("stmxcsr ($0)", "r", ir.VoidType(), slot)
        register = builder.load(slot)
        builder.store(with_mode(register), slot)
        assembly("ldmxcsr ($0)", "r", ir.VoidType(), slot)
    elif target.IS_ARM:
        register = assembly("mrs $0, fpcr", "=r", WORD)
        assembly("msr fpcr, $0", "r", ir.VoidType(), with_mode(register))
    else:
        raise NotImplementedError(f"Kernels run on x86-64 and 64-bit Arm, not on {target.TRIPLE}.")
    return builder.and_(register, WORD(FLUSH))


@functools.cache
def _switch() -> Callable[[None, int, int], int]:
    # Built without Numba, because compiling with Numba itself needs this switch.
    module = ir.Module()
    function = ir.Function(module, machine_code.ENTRY_TYPE, "nbtfdbg_switch_denormals")
    builder = ir.IRBuilder(function.append_basic_block())
    builder.ret(emit_switch(builder, function.args[1]))
    with machine_code.lock:
        object_file = machine_code.emit_object(machine_code.parse(module))
        return machine_code.holding_gil(machine_code.load(object_file, function.name))


class _Mode:
    __slots__ = ("_mode", "_previous")

    def __init__(self, mode: int) -> None:
        self._mode = mode

    def __enter__(self) -> None:
        self._previous = _switch()(None, self._mode, 0)

    def __exit__(self, *exception: object) -> None:
        _switch()(None, self._previous, 0)


def is_flushing() -> bool:
    return sys.float_info.min / 2 == 0


def set_flushing(flushes: bool) -> None:
    _switch()(None, FLUSH if flushes else KEEP, 0)


def flushing_denormals() -> AbstractContextManager[None, None]:
    """Within this block the calling thread treats denormal numbers as zero."""
    return _Mode(FLUSH)


def keeping_denormals() -> AbstractContextManager[None, None]:
    """Within this block the calling thread computes with denormal numbers, as IEEE 754 asks."""
    return _Mode(KEEP)
