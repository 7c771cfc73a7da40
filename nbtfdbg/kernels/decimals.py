"""float32 as decimal text. Python's formatting of a step's trace can cost more than the step."""

import math
from typing import Any

import numpy as np

from nbtfdbg.kernels.compiler import helper, kernel
from nbtfdbg.kernels.program import Program

_SHORT, _FULL = 6, 9  # significant digits; the second always reads back as the same float32
_WIDEST = len("-0.000123456789 ")
_POWERS = np.array([float(10**exponent) for exponent in range(64)])
_SPACE, _MINUS, _PLUS, _POINT, _ZERO, _A, _E, _F, _I, _N = b" -+.0aefin"


@helper
def _shifted(x: float, places: int, powers: Any) -> float:
    """Dividing is exact where it can be, and multiplying by a negative power of ten is not."""
    return x * powers[places] if places >= 0 else x / powers[-places]


@helper
def _write_digits(out: Any, at: int, digits: int, count: int, before_point: int) -> int:
    """Writes `count` digits, with zeros in front if need be, and gives the place after them."""
    end = at + count + (before_point < count)
    left, ten = np.uint64(digits), np.uint64(10)  # signed division has to round towards -inf
    for place in range(end - 1, at - 1, -1):
        if place == at + before_point:
            out[place] = _POINT
        else:
            out[place] = np.uint64(_ZERO) + left % ten
            left //= ten
    return end


@helper
def _write_positive(out: Any, at: int, x: float, powers: Any) -> int:
    exponent = math.floor(math.log10(x))
    shift = _SHORT - 1 - exponent
    reads_back = np.float32(_shifted(np.rint(_shifted(x, shift, powers)), -shift, powers)) == x
    count = precision = _SHORT if reads_back else _FULL
    digits = np.int64(np.rint(_shifted(x, precision - 1 - exponent, powers)))
    if digits >= powers[precision]:  # rounding carried into a new digit
        digits, exponent = digits // 10, exponent + 1
    is_plain = -4 <= exponent < precision
    whole = exponent + 1 if is_plain and exponent >= 0 else 1
    while count > whole and digits % 10 == 0:
        digits, count = digits // 10, count - 1
    leading_zeros = -exponent if is_plain and exponent < 0 else 0
    at = _write_digits(out, at, digits, count + leading_zeros, whole)
    if is_plain:
        return at
    out[at], out[at + 1] = _E, _MINUS if exponent < 0 else _PLUS
    return _write_digits(out, at + 2, abs(exponent), 2, 2)


@kernel
def _write_all(
    start: int, stop: int, x: Any, size: int, powers: Any, out: Any, length: Any
) -> None:
    at = 0
    for index in range(size):
        value = np.float64(x[index])
        if value < 0:
            out[at], at, value = _MINUS, at + 1, -value
        if value != value:
            out[at], out[at + 1], out[at + 2] = _N, _A, _N
            at += 3
        elif value == math.inf:
            out[at], out[at + 1], out[at + 2] = _I, _N, _F
            at += 3
        elif value == 0:
            out[at] = _ZERO
            at += 1
        else:
            at = _write_positive(out, at, value, powers)
        out[at] = _SPACE
        at += 1
    length[0] = at - 1 if size else 0


class DecimalText:
    """Calling it gives what a contiguous float32 buffer then holds, with spaces between.

    A number is spelled as by `%.6g` if that reads back the same, and else as by `%.9g`.
    """

    def __init__(self, values: np.ndarray) -> None:
        self._text = np.empty(_WIDEST * values.size + 1, np.uint8)
        self._length = np.zeros(1, np.int64)
        self._program = Program()
        self._program.add(_write_all, 1, values, values.size, _POWERS, self._text, self._length)

    def __call__(self) -> str:
        self._program.run()
        return str(self._text.data[: self._length.item()], "ascii")
