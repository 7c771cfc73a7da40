"""TensorFlow's messages that TensorBoard does not ship, declared from their field numbers."""

from __future__ import annotations

from collections.abc import Mapping
from types import ModuleType
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

_Field = descriptor_pb2.FieldDescriptorProto


def declare(
    family: str, messages: Mapping[str, Mapping[int, str]], *imports: ModuleType
) -> list[Any]:
    """A class for each message, whose fields are written as in a .proto file, by number.

        declare("shop", {"Order": {1: "repeated string items", 2: "optional int64 price"}})

    A type may be an earlier message of the family, or one of an imported `_pb2` module.
    The label `map` makes a map from strings to a message type, and `oneof NAME` puts the field in
    that group.
    """
    file = descriptor_pb2.FileDescriptorProto(
        name=f"nbtfdbg/{family}.proto",
        package=f"nbtfdbg.{family}",
        syntax="proto3",
        dependency=[module.DESCRIPTOR.name for module in imports],
    )
    for name, fields in messages.items():
        message = file.message_type.add(name=name)
        for number, text in fields.items():
            *label, kind, field_name = text.split()
            field = message.field.add(name=field_name, number=number)
            field.label = _Field.LABEL_REPEATED if label == ["repeated"] else _Field.LABEL_OPTIONAL
            if kind.islower():
                field.type = _Field.Type.Value(f"TYPE_{kind.upper()}")
            else:
                field.type, field.type_name = _Field.TYPE_MESSAGE, kind
            if label == ["map"]:
                entry = message.nested_type.add(name=f"{field_name.title().replace('_', '')}Entry")
                entry.options.map_entry = True
                entry.field.add(name="key", number=1, type=_Field.TYPE_STRING)
                entry.field.add(name="value", number=2, type_name=kind)
                field.label, field.type_name = _Field.LABEL_REPEATED, entry.name
            if label == ["optional"]:  # which is a group of one field
                field.proto3_optional, label = True, ["oneof", f"_{field_name}"]
            if label[:1] == ["oneof"]:
                if label[1] not in (group.name for group in message.oneof_decl):
                    message.oneof_decl.add(name=label[1])
                field.oneof_index = [group.name for group in message.oneof_decl].index(label[1])
    pool = descriptor_pool.Default()
    pool.AddSerializedFile(file.SerializeToString())
    descriptors = (pool.FindMessageTypeByName(f"{file.package}.{name}") for name in messages)
    return [message_factory.GetMessageClass(descriptor) for descriptor in descriptors]
