"""Tensor Tracer's report message, declared from its field numbers."""

from __future__ import annotations

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from tensorboard.compat.proto.graph_pb2 import GraphDef

_Field = descriptor_pb2.FieldDescriptorProto
_STRING, _INT, _BOOL = _Field.TYPE_STRING, _Field.TYPE_INT32, _Field.TYPE_BOOL


def _add_fields(message: Any, **kinds: Any) -> None:
    """Numbers them from 1. A string names a message, and a list makes the field repeated."""
    for number, (name, kind) in enumerate(kinds.items(), 1):
        field = message.field.add(name=name, number=number)
        if isinstance(kind, list):
            field.label, kind = _Field.LABEL_REPEATED, kind[0]
        setattr(field, "type_name" if isinstance(kind, str) else "type", kind)


def _declare() -> Any:
    file = descriptor_pb2.FileDescriptorProto(
        name="nbtfdbg/tracer_report.proto",
        package="nbtfdbg",
        syntax="proto3",
        dependency=[GraphDef.DESCRIPTOR.file.name],
    )
    report = file.message_type.add(name="TensorTracerReport")
    _add_fields(
        report.nested_type.add(name="TensorTracerConfig"),
        version=_STRING,
        device=_STRING,
        trace_mode=_STRING,
        num_cores=_INT,
        num_hosts=_INT,
        submode=_STRING,
        num_cores_per_host=_INT,
        included_cores=[_INT],
        signatures=[_STRING],
    )
    _add_fields(
        report.nested_type.add(name="TracedTensorDef"),
        name=_STRING,
        cache_index=_INT,
        trace_point_name=_STRING,
        is_traced=_BOOL,
        explanation=_STRING,
    )
    entry = report.nested_type.add(name="TensordefEntry", options={"map_entry": True})
    _add_fields(entry, key=_STRING, value="TracedTensorDef")
    _add_fields(
        report,
        config="TensorTracerConfig",
        graphdef=f".{GraphDef.DESCRIPTOR.full_name}",
        tensordef=[entry.name],
        fingerprint=_STRING,
    )
    declared = descriptor_pool.Default().AddSerializedFile(file.SerializeToString())
    return message_factory.GetMessageClass(declared.message_types_by_name[report.name])


TensorTracerReport = _declare()
