"""FarmHash's Fingerprint64 (Geoff Pike, Google), with which saved models put strings in buckets.

Python's integers do not wrap, so a value is cut to 64 bits wherever its high bits would matter.
"""

import struct

_MASK = 2**64 - 1
_K0, _K1, _K2 = 0xC3A5C85C97CB3127, 0xB492B66FBE98F273, 0x9AE16A3B2F90404F


def _word(data: bytes, offset: int, size: int = 8) -> int:
    return int.from_bytes(data[offset:][:size], "little")


def _rotate(value: int, bits: int) -> int:
    value &= _MASK
    return (value >> bits | value << (64 - bits)) & _MASK


def _fold(value: int) -> int:
    value &= _MASK
    return value ^ value >> 47


def _mix(first: int, second: int, factor: int) -> int:
    return _fold((second ^ _fold((first ^ second) * factor)) * factor) * factor & _MASK


def _stir(a: int, b: int, c: int, d: int, extra: int) -> tuple[int, int]:
    return _rotate(a + b, 43) + _rotate(c, 30) + d, a + _rotate(b + extra, 18) + c


def _short(data: bytes) -> int:
    length = len(data)
    factor = _K2 + 2 * length
    if length == 0:
        return _K2
    if length < 4:
        low, high = data[0] + (data[length // 2] << 8), length + (data[-1] << 2)
        return _fold(low * _K2 ^ high * _K0) * _K2 & _MASK
    if length < 8:
        return _mix(length + (_word(data, 0, 4) << 3), _word(data, -4), factor)
    head, tail = _word(data, 0), _word(data, -8)
    if length <= 16:
        head += _K2
        return _mix(_rotate(tail, 37) * factor + head, (_rotate(head, 25) + tail) * factor, factor)
    head *= _K1 if length <= 32 else _K2
    first, second = _stir(head, _word(data, 8), tail * factor, _word(data, -16) * _K2, _K2)
    mixed = _mix(first, second, factor)
    if length <= 32:
        return mixed
    ends = (first + _word(data, -32)) * factor, (mixed + _word(data, -24)) * factor
    return _mix(*_stir(_word(data, 16) * factor, _word(data, 24), *ends, head), factor)


def _absorb(words: tuple[int, ...], a: int, b: int) -> tuple[int, int]:
    a += words[0]
    total = a + words[1] + words[2]
    return (total + words[3]) & _MASK, _rotate(b + a + words[3], 21) + _rotate(total, 44) + a


def _round(state: tuple[int, ...], block: bytes, factor: int, weight: int) -> tuple[int, ...]:
    x, y, z, v0, v1, w0, w1 = state
    words = struct.unpack("<8Q", block)
    x = _rotate(x + y + v0 + words[1], 37) * factor ^ w1 * weight
    y = _rotate(y + v1 + words[6], 42) * factor + v0 * weight + words[5]
    z = _rotate(z + w0, 33) * factor
    halves = *_absorb(words[:4], v1 * factor, x + w0), *_absorb(words[4:], z + w1, y + words[2])
    return tuple(value & _MASK for value in (z, y, x, *halves))


def fingerprint(data: bytes) -> int:
    if len(data) <= 64:
        return _short(data)
    seed = 81 * _K1 + 113
    state: tuple[int, ...] = (81 * _K2 + _word(data, 0), seed, _fold(seed * _K2 + 113) * _K2)
    state += (0, 0, 0, 0)
    for start in range(0, len(data) - 64, 64):
        state = _round(state, data[start : start + 64], _K1, 1)
    x, y, z, v0, v1, w0, w1 = state
    factor = _K1 + 2 * (z & 0xFF)
    w0 += (len(data) - 1) % 64
    v0 += w0
    x, y, z, v0, v1, w0, w1 = _round((x, y, z, v0, v1, w0 + v0, w1), data[-64:], factor, 9)
    return _mix(_mix(v0, w0, factor) + _fold(y) * _K0 + z, _mix(v1, w1, factor) + x, factor)
