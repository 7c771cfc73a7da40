"""`TensorProto` and `TensorShapeProto`."""

from __future__ import annotations

import math

import numpy as np
from tensorboard.compat.proto.tensor_pb2 import TensorProto
from tensorboard.compat.proto.tensor_shape_pb2 import TensorShapeProto

from nbtfdbg.graph import dtypes
from nbtfdbg.graph.shapes import Shape, describe
from nbtfdbg.kernels.byte_types import BYTE_FLOATS

# A message cannot hold more, so a larger tensor is a few values and an order to repeat them.
MOST_TENSOR_BYTES = 2 * 2**30
_MOST_BYTES_FOR_ONE = 8  # a listed int64 may take a single byte

# The field that lists a dtype's values, and the type of that list. `int_val` serves the rest.
_VALUE_FIELDS = {
    dtypes.float32: ("float_val", np.float32),
    dtypes.float64: ("double_val", np.float64),
    dtypes.float16: ("half_val", np.uint16),
    dtypes.bfloat16: ("half_val", np.uint16),
    dtypes.complex64: ("scomplex_val", np.float32),
    dtypes.complex128: ("dcomplex_val", np.float64),
    dtypes.int64: ("int64_val", np.int64),
    dtypes.uint32: ("uint32_val", np.uint32),
    dtypes.uint64: ("uint64_val", np.uint64),
    dtypes.bool: ("bool_val", np.bool_),
}


def decode_shape(proto: TensorShapeProto) -> Shape:
    return None if proto.unknown_rank else tuple(d.size if d.size >= 0 else None for d in proto.dim)


def encode_shape(shape: Shape) -> TensorShapeProto:
    if shape is None:
        return TensorShapeProto(unknown_rank=True)
    return TensorShapeProto(dim=[{"size": -1 if size is None else size} for size in shape])


def declared_bytes(proto: TensorProto) -> int:
    count = math.prod(dim.size for dim in proto.tensor_shape.dim)
    return count * dtypes.from_wire(proto.dtype).size


def decode_tensor(proto: TensorProto) -> np.ndarray:
    """A read-only array. Where fewer values are listed than the shape holds, the last repeats."""
    dtype = dtypes.from_wire(proto.dtype).base_dtype
    shape = tuple(dim.size for dim in proto.tensor_shape.dim)
    size = math.prod(shape)
    if min(shape, default=0) < 0 or declared_bytes(proto) > MOST_TENSOR_BYTES:
        raise ValueError(f"a tensor of shape {describe(shape)} is malformed or over 2 GiB")
    values = listed_values(proto, dtype)
    if values.size > size or (proto.tensor_content and values.size < size):
        raise ValueError(f"a tensor of shape {describe(shape)} holds {values.size} values")
    if values.size == 0:
        values = np.full(min(size, 1), b"" if dtype is dtypes.string else 0, dtype.numpy)
    if values.size == 1:
        return np.broadcast_to(values.reshape(()), shape)
    array = np.pad(values, (0, size - values.size), "edge") if values.size < size else values
    array = array.reshape(shape)
    array.flags.writeable = False
    return array


def decode_whole_tensor(proto: TensorProto) -> np.ndarray:
    """For dumps and traces, whose writers list every value: a few bytes cannot stand for many."""
    if declared_bytes(proto) > _MOST_BYTES_FOR_ONE * proto.ByteSize():
        shape = describe(decode_shape(proto.tensor_shape))
        raise ValueError(f"a tensor of shape {shape} lacks most of its values")
    return decode_tensor(proto)


def listed_values(proto: TensorProto, dtype: dtypes.DType) -> np.ndarray:
    if dtype.numpy == object:
        return np.array(list(proto.string_val), dtype=object)
    if content := proto.tensor_content:
        return np.frombuffer(content, dtype.numpy, len(content) // dtype.size)
    if dtype.numpy in BYTE_FLOATS:
        return np.frombuffer(proto.float8_val, dtype.numpy)
    if dtype not in _VALUE_FIELDS:
        return np.array(proto.int_val, np.int64).astype(dtype.numpy)
    field, listed_type = _VALUE_FIELDS[dtype]
    return np.array(getattr(proto, field)).astype(listed_type).view(dtype.numpy)


def encode_tensor(array: np.ndarray) -> TensorProto:
    dtype = dtypes.as_dtype(array.dtype)
    proto = TensorProto(dtype=dtype.as_datatype_enum, tensor_shape=encode_shape(array.shape))
    if dtype is dtypes.string:
        proto.string_val.extend(array.flat)
    else:
        proto.tensor_content = array.tobytes()
    return proto


def encode_listed(array: np.ndarray) -> TensorProto:
    """Only the values, in their dtype's own list, as the old checkpoint format has them."""
    dtype = dtypes.as_dtype(array.dtype)
    if dtype is dtypes.string:
        return TensorProto(string_val=array.flat)
    if dtype.numpy in BYTE_FLOATS:
        return TensorProto(float8_val=array.tobytes())
    field, listed_type = _VALUE_FIELDS.get(dtype, ("int_val", dtype.numpy))
    return TensorProto(**{field: array.ravel().view(listed_type).tolist()})
