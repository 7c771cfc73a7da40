"""`Example` messages, declared here from their field numbers since TensorBoard ships none."""

from __future__ import annotations

import functools
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

_Field = descriptor_pb2.FieldDescriptorProto
_LISTS = {
    "BytesList": ("bytes_list", _Field.TYPE_BYTES),
    "FloatList": ("float_list", _Field.TYPE_FLOAT),
    "Int64List": ("int64_list", _Field.TYPE_INT64),
}


@functools.cache
def message_class(name: str) -> Any:
    """Example, Features, Feature, BytesList, FloatList or Int64List."""
    return message_factory.GetMessageClass(_pool().FindMessageTypeByName(f"tensorflow.{name}"))


@functools.cache
def _pool() -> Any:
    """A pool of our own, so that real TensorFlow can declare the same names in the default one."""
    file = descriptor_pb2.FileDescriptorProto(name="example", package="tensorflow", syntax="proto3")
    feature = file.message_type.add(name="Feature", oneof_decl=[{"name": "kind"}])
    for number, (name, (field, kind)) in enumerate(_LISTS.items(), 1):
        values = file.message_type.add(name=name)
        values.field.add(name="value", number=1, type=kind, label=_Field.LABEL_REPEATED)
        feature.field.add(name=field, number=number, type_name=name, oneof_index=0)
    features = file.message_type.add(name="Features")
    entry = features.nested_type.add(name="FeatureEntry", options={"map_entry": True})
    entry.field.add(name="key", number=1, type=_Field.TYPE_STRING)
    entry.field.add(name="value", number=2, type_name="Feature")
    features.field.add(name="feature", number=1, type_name=entry.name, label=_Field.LABEL_REPEATED)
    file.message_type.add(name="Example").field.add(name="features", number=1, type_name="Features")
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(file.SerializeToString())
    return pool


def read_features(serialized: bytes) -> Any:
    """The map from names to `Feature` messages. Raises `ValueError` if this is no `Example`."""
    try:
        return message_class("Example").FromString(serialized).features.feature
    except DecodeError:
        raise ValueError("is not a serialized Example") from None
