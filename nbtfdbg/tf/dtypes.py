"""`tf.dtypes`."""

from nbtfdbg.graph.dtypes import (
    DType,
    as_dtype,
    bfloat16,
    bool,
    complex64,
    complex128,
    float16,
    float32,
    float64,
    int8,
    int16,
    int32,
    int64,
    resource,
    string,
    uint8,
    uint16,
    uint32,
    uint64,
    variant,
)
from nbtfdbg.tf._api.math.elementwise import cast, saturate_cast
from nbtfdbg.tf._api.namespaces import namespace

__all__ = [
    "DType", "as_dtype", "bfloat16", "bool", "cast", "complex64", "complex128", "float16",
    "float32", "float64", "int8", "int16", "int32", "int64", "resource", "saturate_cast", "string",
    "uint8", "uint16", "uint32", "uint64", "variant",
]  # fmt: skip
__getattr__, __dir__ = namespace(__name__)
