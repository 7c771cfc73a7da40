"""Small things that kernels need and Numba lacks: pointer arithmetic, atomics, indirect calls."""

import numpy as np
from llvmlite import ir

from nbtfdbg.kernels import denormals, target
from nbtfdbg.kernels.argument_kinds import LIKE_FIRST_ARGUMENT
from nbtfdbg.kernels.compiler import intrinsic
from nbtfdbg.kernels.machine_code import WORD


@intrinsic(returns=LIKE_FIRST_ARGUMENT)
def advance(builder: ir.IRBuilder, pointer: ir.Value, elements: ir.Value) -> ir.Value:
    """The pointer that lies `elements` further on."""
    return builder.gep(pointer, [elements])


@intrinsic(returns=np.int64)
def address_of(builder: ir.IRBuilder, pointer: ir.Value, index: ir.Value) -> ir.Value:
    """The address of `pointer[index]`."""
    return builder.ptrtoint(builder.gep(pointer, [index]), WORD)


@intrinsic(returns=LIKE_FIRST_ARGUMENT)
def pointer_at(builder: ir.IRBuilder, like: ir.Value, address: ir.Value) -> ir.Value:
    """An address as a pointer of the same type as `like`."""
    return builder.inttoptr(address, like.type)


@intrinsic(returns=np.int64)
def call(builder: ir.IRBuilder, function: ir.Value, *words: ir.Value) -> ir.Value:
    """Calls the C function at an address with integer arguments."""
    signature = ir.FunctionType(WORD, [WORD] * len(words))
    return builder.call(builder.inttoptr(function, signature.as_pointer()), words)


@intrinsic(returns=np.int64)
def switch_denormals(builder: ir.IRBuilder, mode: ir.Value) -> ir.Value:
    """Sets this thread's mode to `denormals.FLUSH`, `KEEP` or an earlier result of this call."""
    return denormals.emit_switch(builder, mode)


@intrinsic(returns=np.int64)
def atomic_load(builder: ir.IRBuilder, words: ir.Value, index: ir.Value) -> ir.Value:
    """Reads `words[index]`, and sees all that its writer wrote before it."""
    return builder.load_atomic(builder.gep(words, [index]), "acquire", 8)


@intrinsic()
def atomic_store(builder: ir.IRBuilder, words: ir.Value, index: ir.Value, value: ir.Value) -> None:
    """Writes `words[index]` after all earlier writes."""
    builder.store_atomic(value, builder.gep(words, [index]), "release", 8)


@intrinsic()
def atomic_add(builder: ir.IRBuilder, words: ir.Value, index: ir.Value, value: ir.Value) -> None:
    """Adds to `words[index]` after all earlier writes."""
    builder.atomic_rmw("add", builder.gep(words, [index]), value, "acq_rel")


@intrinsic(returns=np.bool_)
def compare_and_swap(
    builder: ir.IRBuilder, words: ir.Value, index: ir.Value, old: ir.Value, new: ir.Value
) -> ir.Value:
    """Sets `words[index]` to `new` if it is `old`, and tells whether it was."""
    outcome = builder.cmpxchg(builder.gep(words, [index]), old, new, "acq_rel", "acquire")
    return builder.extract_value(outcome, 1)


@intrinsic()
def pause(builder: ir.IRBuilder) -> None:
    """Idles for some tens of cycles inside a loop that waits for another thread."""
    instruction = "pause" if target.IS_X86 else "isb"
    builder.asm(ir.FunctionType(ir.VoidType(), []), instruction, "", [], side_effect=True)
