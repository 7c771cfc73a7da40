"""TensorFlow's numbers of eight bits or fewer that NumPy lacks. Each is stored in one byte."""

import ml_dtypes
import numpy as np


def _available(*names: str) -> tuple[np.dtype, ...]:
    """Older versions of `ml_dtypes` lack some, as do the versions of TensorFlow that use them."""
    return tuple(np.dtype(getattr(ml_dtypes, name)) for name in names if hasattr(ml_dtypes, name))


BYTE_FLOATS = _available(
    "float8_e5m2",
    "float8_e4m3fn",
    "float8_e4m3fnuz",
    "float8_e4m3b11fnuz",
    "float8_e5m2fnuz",
    "float4_e2m1fn",
)
BYTE_INTEGERS = _available("int4", "uint4", "int2", "uint2")


def code_of(value: float, dtype: np.dtype) -> int:
    """The byte that stands for `value`, or for what the type makes of one that it lacks."""
    with np.errstate(all="ignore"):
        return int(np.float32(value).astype(dtype).view(np.uint8))


def value_of(code: int, dtype: np.dtype) -> float:
    return float(np.array(code, np.uint8).view(dtype))
