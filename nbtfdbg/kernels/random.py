"""The Philox4x32-10 generator of Salmon, Moraes, Dror and Shaw (SC 2011).

It maps a key and a counter straight to a block of four random words, so any part of a stream can
be made on any thread, and a replay needs to remember nothing but a position.
"""

from typing import Any, NamedTuple

import numpy as np

from nbtfdbg.kernels.compiler import helper, kernel
from nbtfdbg.kernels.program import Program

WORDS_PER_BLOCK = 4

_LOW, _HALF = np.uint64(0xFFFFFFFF), np.uint64(32)
_MULTIPLIERS = np.uint64(0xD2511F53), np.uint64(0xCD9E8D57)
_KEY_STEPS = np.uint64(0x9E3779B9), np.uint64(0xBB67AE85)
_MANTISSA, _MANTISSA_UNIT = np.uint64(2**23 - 1), np.float32(2.0**-23)
_BLOCK_COST = 2.0  # nanoseconds


class Stream(NamedTuple):
    """A place in a random sequence. `key` and `lane`, both signed 64-bit, choose the sequence."""

    key: int
    lane: int
    block: int


@helper
def _block(key: Any, lane: Any, block: Any) -> Any:
    # Words are held in 64 bits, where the vector units have their widening multiply.
    key, lane, block = np.uint64(key), np.uint64(lane), np.uint64(block)
    key_low, key_high = key & _LOW, key >> _HALF
    a, b, c, d = block & _LOW, block >> _HALF, lane & _LOW, lane >> _HALF
    for _ in range(10):
        left, right = (a & _LOW) * _MULTIPLIERS[0], (c & _LOW) * _MULTIPLIERS[1]
        a, b, c, d = (right >> _HALF) ^ b ^ key_low, right, (left >> _HALF) ^ d ^ key_high, left
        key_low, key_high = key_low + _KEY_STEPS[0], key_high + _KEY_STEPS[1]
    return a & _LOW, b & _LOW, c & _LOW, d & _LOW


@kernel
def _words(start: int, stop: int, out: Any, key: int, lane: int, first: int, step: int) -> None:
    for i in range(start, stop):
        block = _block(key, lane, first + i * step)
        out[4 * i], out[4 * i + 1], out[4 * i + 2], out[4 * i + 3] = block


@helper
def _fraction(word: Any) -> Any:
    return np.float32(np.int32(word & _MANTISSA)) * _MANTISSA_UNIT


@kernel
def _fractions(start: int, stop: int, out: Any, key: int, lane: int, first: int) -> None:
    for i in range(start, stop):
        a, b, c, d = _block(key, lane, first + i)
        out[4 * i], out[4 * i + 1] = _fraction(a), _fraction(b)
        out[4 * i + 2], out[4 * i + 3] = _fraction(c), _fraction(d)


def _generate(fill: Any, dtype: type, count: int, *arguments: int) -> np.ndarray:
    blocks = -(-count // WORDS_PER_BLOCK)
    out: np.ndarray = np.empty(blocks * WORDS_PER_BLOCK, dtype)
    program = Program()
    program.add(fill, blocks, out, *arguments, cost=blocks * _BLOCK_COST)
    program.run()
    return out[:count]


def words(stream: Stream, count: int, step: int = 1) -> np.ndarray:
    """`count` uint32 words, from every `step`-th block."""
    return _generate(_words, np.uint32, count, *stream, step)


def fractions(stream: Stream, count: int) -> np.ndarray:
    """`count` float32 values in [0, 1), each made of the low 23 bits of a word."""
    return _generate(_fractions, np.float32, count, *stream)
