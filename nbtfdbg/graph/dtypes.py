"""Element types, with TensorFlow's names and wire numbers."""

from __future__ import annotations

import builtins
from typing import Any

import ml_dtypes
import numpy as np

from nbtfdbg.kernels.byte_types import BYTE_FLOATS, BYTE_INTEGERS

_REF_OFFSET = 100  # TensorFlow numbers the reference form of a type 100 above the type
_EXTRA_FLOATS = frozenset((np.dtype(ml_dtypes.bfloat16), *BYTE_FLOATS))


def is_floating(numpy_type: np.dtype) -> builtins.bool:
    """NumPy gives most of the floats of `ml_dtypes` no kind."""
    return numpy_type.kind == "f" or numpy_type in _EXTRA_FLOATS


class DType:
    """The type of a tensor's elements. There is one object for each type."""

    def __init__(self, name: str, number: int, numpy_type: Any, base: DType | None = None) -> None:
        self.name = name
        self.as_datatype_enum = number
        self.as_numpy_dtype = numpy_type
        self.numpy: np.dtype = np.dtype(numpy_type)
        self.base_dtype: DType = base or self
        self.is_ref = base is not None
        self.is_floating = is_floating(self.numpy)
        self.is_integer = self.numpy.kind in "iu" or self.numpy in BYTE_INTEGERS
        self.is_unsigned = self.is_integer and self.numpy.name.startswith("u")
        self.is_complex = self.numpy.kind == "c"
        self.is_inexact = self.is_floating or self.is_complex
        self.is_bool = self.numpy.kind == "b"
        self.is_numeric = self.is_floating or self.is_integer or self.is_complex
        self.size = self.numpy.itemsize
        _BY_KEY[name] = _BY_KEY[number] = self
        self.as_ref: DType = (
            self if base else DType(f"{name}_ref", number + _REF_OFFSET, numpy_type, self)
        )

    @property
    def real_dtype(self) -> DType:
        return as_dtype(np.finfo(self.numpy).dtype) if self.is_complex else self

    @property
    def min(self) -> Any:
        return self._limits().min

    @property
    def max(self) -> Any:
        return self._limits().max

    def _limits(self) -> Any:
        if self.is_floating:
            return ml_dtypes.finfo(self.numpy)
        if self.is_integer:
            return ml_dtypes.iinfo(self.numpy)
        raise TypeError(f"{self.name} has no smallest or largest value.")

    def is_compatible_with(self, other: Any) -> builtins.bool:
        return as_dtype(other) in (self, self.base_dtype) or as_dtype(other).base_dtype is self

    def __eq__(self, other: object) -> builtins.bool:
        if isinstance(other, DType) or other is None:
            return self is other
        try:
            return self is as_dtype(other)
        except TypeError:
            return False

    def __hash__(self) -> int:
        return self.as_datatype_enum

    def __deepcopy__(self, memo: object) -> DType:
        return self

    def __repr__(self) -> str:
        return f"tf.{self.name}"

    def __str__(self) -> str:
        return f"<dtype: {self.name!r}>"


_BY_KEY: dict[str | int, DType] = {}

unknown = DType("unknown", 0, np.object_)  # an output of an op that has no definition here
float32 = DType("float32", 1, np.float32)
float64 = DType("float64", 2, np.float64)
int32 = DType("int32", 3, np.int32)
uint8 = DType("uint8", 4, np.uint8)
int16 = DType("int16", 5, np.int16)
int8 = DType("int8", 6, np.int8)
string = DType("string", 7, np.object_)
complex64 = DType("complex64", 8, np.complex64)
int64 = DType("int64", 9, np.int64)
bool = DType("bool", 10, np.bool_)
bfloat16 = DType("bfloat16", 14, ml_dtypes.bfloat16)
uint16 = DType("uint16", 17, np.uint16)
complex128 = DType("complex128", 18, np.complex128)
float16 = DType("float16", 19, np.float16)
resource = DType("resource", 20, np.object_)
variant = DType("variant", 21, np.object_)
uint32 = DType("uint32", 22, np.uint32)
uint64 = DType("uint64", 23, np.uint64)

# Real TensorFlow's programs and files may have these; `nbtfdbg.tf` has no names for them.
_BYTE_NUMBERS = {
    "float8_e5m2": 24,
    "float8_e4m3fn": 25,
    "float8_e4m3fnuz": 26,
    "float8_e4m3b11fnuz": 27,
    "float8_e5m2fnuz": 28,
    "int4": 29,
    "uint4": 30,
    "int2": 31,
    "uint2": 32,
    "float4_e2m1fn": 33,
}
for _type in (*BYTE_FLOATS, *BYTE_INTEGERS):
    DType(_type.name, _BYTE_NUMBERS[_type.name], _type.type)

_BY_KEY.update(half=float16, float=float32, double=float64)
_BY_NUMPY = {t.numpy: t for t in _BY_KEY.values() if not t.is_ref and (t.is_numeric or t.is_bool)}
_BY_PYTHON_TYPE = {float: float32, int: int64, str: string, bytes: string}


def as_dtype(value: Any) -> DType:
    """The `DType` meant by a name, a wire number, or a NumPy or Python type."""
    if isinstance(value, DType):
        return value
    if isinstance(value, str | int) and value in _BY_KEY:
        return _BY_KEY[value]
    if isinstance(value, type) and value in _BY_PYTHON_TYPE:
        return _BY_PYTHON_TYPE[value]
    if isinstance(value, np.dtype | type | str):
        try:
            numpy_type = np.dtype(value)
        except SyntaxError:  # NumPy reads parts of a name as Python
            raise TypeError(f"{value!r:.80} is not the name of an element type.") from None
        if numpy_type.kind in "OSU":
            return string
        if (found := _BY_NUMPY.get(numpy_type.newbyteorder("="))) is not None:
            return found
    raise TypeError(f"{value!r} is not an element type that tensors can have.")


def from_wire(number: int) -> DType:
    """Like `as_dtype`, but a type that we lack (a quantized one) does not stop a file opening."""
    return _BY_KEY.get(number) or DType(f"dtype{number}", number, np.object_)
