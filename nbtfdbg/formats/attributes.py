"""A node's attributes: `AttrValue` messages to and from plain Python values."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from tensorboard.compat.proto.attr_value_pb2 import AttrValue, NameAttrList

from nbtfdbg.formats.tensors import decode_shape, decode_tensor, encode_shape, encode_tensor
from nbtfdbg.graph import dtypes
from nbtfdbg.graph.operation import encoded
from nbtfdbg.graph.shapes import TensorShape


class _Kind(NamedTuple):
    python_type: Any
    decode: Callable[[Any], Any]
    encode: Callable[[Any], Any]


# By field name. `bool` stands before `int`, of which it is a subclass.
_KINDS = {
    "b": _Kind(bool | np.bool_, bool, bool),
    "i": _Kind(int | np.integer, int, int),
    "f": _Kind(float | np.floating, float, float),
    "s": _Kind(str | bytes, lambda data: data.decode(errors="surrogateescape"), encoded),
    "type": _Kind(dtypes.DType, dtypes.from_wire, lambda dtype: dtype.as_datatype_enum),
    "shape": _Kind(
        TensorShape,
        lambda proto: TensorShape(decode_shape(proto)),
        lambda shape: encode_shape(shape.sizes),
    ),
    "tensor": _Kind(np.ndarray, decode_tensor, encode_tensor),
    "func": _Kind(NameAttrList, lambda proto: proto, lambda proto: proto),
}


def decode_attr(proto: AttrValue) -> Any:
    field = proto.WhichOneof("value")
    if field in _KINDS:
        return _KINDS[field].decode(getattr(proto, field))
    return [_KINDS[f.name].decode(item) for f, items in proto.list.ListFields() for item in items]


def encode_attr(value: Any) -> AttrValue:
    if not isinstance(value, list | tuple):
        field = _field_for(value)
        return AttrValue(**{field: _KINDS[field].encode(value)})
    if not value:
        return AttrValue(list={})
    field = _field_for(value[0])
    return AttrValue(list={field: [_KINDS[field].encode(item) for item in value]})


def _field_for(value: Any) -> str:
    for field, kind in _KINDS.items():
        if isinstance(value, kind.python_type):
            return field
    raise TypeError(f"An attribute cannot hold {value!r:.80}.")
