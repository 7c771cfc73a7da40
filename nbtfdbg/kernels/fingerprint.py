"""FarmHash's Fingerprint64 (Geoff Pike, Google), with which saved models put strings in buckets.

All arithmetic is on uint64, which wraps. Mixed with a signed integer it would become a float.
"""

from typing import Any

import numpy as np
from llvmlite import ir

from nbtfdbg.kernels.compiler import helper, intrinsic, kernel
from nbtfdbg.kernels.intrinsics import advance
from nbtfdbg.kernels.machine_code import WORD
from nbtfdbg.kernels.memory import require_room
from nbtfdbg.kernels.program import Program

_K0, _K1, _K2 = map(np.uint64, (0xC3A5C85C97CB3127, 0xB492B66FBE98F273, 0x9AE16A3B2F90404F))
_BLOCK = 64  # bytes


@intrinsic(returns=np.uint64)
def _word(builder: ir.IRBuilder, data: ir.Value, offset: ir.Value) -> ir.Value:
    """The eight bytes from `offset` on, the first as the lowest."""
    return builder.load(builder.bitcast(builder.gep(data, [offset]), WORD.as_pointer()), align=1)


@intrinsic(returns=np.uint64)
def _half_word(builder: ir.IRBuilder, data: ir.Value, offset: ir.Value) -> ir.Value:
    pointer = builder.bitcast(builder.gep(data, [offset]), ir.IntType(32).as_pointer())
    return builder.zext(builder.load(pointer, align=1), WORD)


@intrinsic(returns=np.uint64)
def _rotate(builder: ir.IRBuilder, value: ir.Value, bits: ir.Value) -> ir.Value:
    return builder.or_(builder.lshr(value, bits), builder.shl(value, builder.sub(WORD(64), bits)))


@helper
def _fold(value: Any) -> Any:
    return value ^ value >> np.uint64(47)


@helper
def _mix(first: Any, second: Any, factor: Any) -> Any:
    return _fold((second ^ _fold((first ^ second) * factor)) * factor) * factor


@helper
def _stir(a: Any, b: Any, c: Any, d: Any, extra: Any) -> Any:
    return _rotate(a + b, 43) + _rotate(c, 30) + d, a + _rotate(b + extra, 18) + c


@helper
def _of_short(data: Any, length: int) -> Any:
    factor = _K2 + np.uint64(2 * length)
    if length == 0:
        return _K2
    if length < 4:
        low = np.int64(data[0]) + (np.int64(data[length >> 1]) << 8)
        high = length + (np.int64(data[length - 1]) << 2)
        return _fold(np.uint64(low) * _K2 ^ np.uint64(high) * _K0) * _K2
    if length < 8:
        head = np.uint64(length) + (_half_word(data, 0) << np.uint64(3))
        return _mix(head, _half_word(data, length - 4), factor)
    head, tail = _word(data, 0), _word(data, length - 8)
    if length <= 16:
        head += _K2
        return _mix(_rotate(tail, 37) * factor + head, (_rotate(head, 25) + tail) * factor, factor)
    head *= _K1 if length <= 32 else _K2
    a, b = _stir(head, _word(data, 8), tail * factor, _word(data, length - 16) * _K2, _K2)
    mixed = _mix(a, b, factor)
    if length <= 32:
        return mixed
    c = (a + _word(data, length - 32)) * factor
    d = (mixed + _word(data, length - 24)) * factor
    a, b = _stir(_word(data, 16) * factor, _word(data, 24), c, d, head)
    return _mix(a, b, factor)


@helper
def _absorb(data: Any, a: Any, b: Any) -> Any:
    a += _word(data, 0)
    total, last = a + _word(data, 8) + _word(data, 16), _word(data, 24)
    return total + last, _rotate(b + a + last, 21) + _rotate(total, 44) + a


@helper
def _of_long(data: Any, length: int) -> Any:
    x = np.uint64(81) * _K2 + _word(data, 0)
    y = np.uint64(81) * _K1 + np.uint64(113)
    z = _fold(y * _K2 + np.uint64(113)) * _K2
    v0 = v1 = w0 = w1 = np.uint64(0)
    factor, weight = _K1, np.uint64(1)
    for start in range(0, length, _BLOCK):
        block = advance(data, min(start, length - _BLOCK))
        if start + _BLOCK >= length:  # the last block overlaps the one before
            factor, weight = _K1 + np.uint64(2) * (z & np.uint64(0xFF)), np.uint64(9)
            w0 += np.uint64(length - 1 - start)
            v0 += w0
            w0 += v0
        x = _rotate(x + y + v0 + _word(block, 8), 37) * factor ^ w1 * weight
        y = _rotate(y + v1 + _word(block, 48), 42) * factor + v0 * weight + _word(block, 40)
        z = _rotate(z + w0, 33) * factor
        v0, v1 = _absorb(block, v1 * factor, x + w0)
        w0, w1 = _absorb(advance(block, 32), z + w1, y + _word(block, 16))
        x, z = z, x
    return _mix(_mix(v0, w0, factor) + _fold(y) * _K0 + z, _mix(v1, w1, factor) + x, factor)


@kernel
def _fingerprints(start: int, stop: int, out: Any, data: Any, lengths: Any, count: int) -> None:
    """One task does all the strings, since each starts where the one before ends."""
    for i in range(count):
        length = lengths[i]
        out[i] = _of_short(data, length) if length <= _BLOCK else _of_long(data, length)
        data = advance(data, length)


def fingerprints(strings: np.ndarray) -> np.ndarray:
    """The uint64 hash of each element of an object array of `bytes`."""
    texts = strings.ravel().tolist()
    lengths = np.fromiter(map(len, texts), np.int64, len(texts))
    require_room(int(lengths.sum()))
    out, program = np.empty(strings.shape, np.uint64), Program()
    program.add(_fingerprints, 1, out, np.frombuffer(b"".join(texts), np.uint8), lengths, out.size)
    program.run()
    return out
