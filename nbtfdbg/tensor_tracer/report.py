"""The report of a selection, as text and as a `TensorTracerReport` message."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable
from typing import Any

from nbtfdbg.formats.tracer_report import TensorTracerReport
from nbtfdbg.graph.operation import Operation, Tensor
from nbtfdbg.tensor_tracer.flags import SIGNATURE_PREFIX
from nbtfdbg.tensor_tracer.selection import Selection

LINE_START = " [>>>TT>>>] "
PROTO_FILE_PREFIX = "tensor_tracer_report.report_pb."
_VERSION = "use-outside-compilation"


def report_text(selection: Selection) -> str:
    flags, device = selection.flags, selection.device
    ops, tensors, traced = selection.ops, selection.tensors, selection.traced
    index = {op.name: i for i, op in enumerate(ops)} | {t.name: i for i, t in enumerate(tensors)}

    def row(start: str, elements: Iterable[Operation | Tensor]) -> str:
        return " ".join([start, *(str(index[each.name]) for each in elements)])

    def users(tensor: Tensor) -> list[Operation]:
        return sorted((op for op in tensor.consumers() if op.name in index), key=lambda op: op.name)

    settings = {
        "version": _VERSION,
        "device": device.type,
        "trace-mode": flags.trace_mode,
        "submode": flags.submode,
        "num-replicas": device.replicas,
        "num-replicas-per-host": device.replicas_per_host,
        "num-hosts": device.hosts,
    }
    op_rows = [row(f'{i} "{op.name}" {op.type}', op.outputs) for i, op in enumerate(ops)]
    tensor_rows = [row(f'{i} "{t.name}"', users(t)) for i, t in enumerate(tensors)]
    cache_rows = [row(str(i), [tensor]) for i, tensor in enumerate(traced)]
    order = [f'{i} "{op.name}"' for i, op in enumerate(selection.unsorted or ops)]
    sections = {
        "configuration": [f"{name}: {value}" for name, value in settings.items()],
        "op-list": [f"number-of-ops: {len(ops)}", *op_rows],
        "tensor-list": [f"number-of-tensors: {len(tensors)}", *tensor_rows],
        "tensor_tracer_checkpoint": [f"{t.name} {name}" for t, name in selection.tracepoints],
        "cache-index-map": [f"number-of-indices: {len(traced)}", *cache_rows],
        "reason": [f'"{name}" {reason}' for name, reason in sorted(selection.reasons.items())],
        "graph": [f"topological-sort-succeed: {not selection.unsorted}", *order],
    }
    lines = []
    for name, body in sections.items():
        lines += [f"!!!!!!! section-begin: {name}", *body, f"!!!!!!! section-end: {name}"]
    return "".join(f"{LINE_START}{line}\n" for line in lines)


def report_proto(selection: Selection) -> Any:
    flags, device, reasons = selection.flags, selection.device, selection.reasons
    report = TensorTracerReport(
        config={
            "version": _VERSION,
            "device": device.type,
            "trace_mode": flags.trace_mode,
            "submode": flags.submode,
            "num_cores": device.replicas,
            "num_cores_per_host": device.replicas_per_host,
            "num_hosts": device.hosts,
            "signatures": [SIGNATURE_PREFIX + name for name in flags.columns],
        }
    )
    cache_indices = {tensor.name: index for index, tensor in enumerate(selection.traced)}
    marks = {tensor.name: name for tensor, name in selection.tracepoints}
    for tensor in selection.tensors:
        name = tensor.name
        # A folder named by the fingerprint should not change with ops that are not traced.
        if name in cache_indices or not flags.use_fingerprint_subdirectory:
            entry = report.tensordef[name]
            entry.name, entry.is_traced = name, name in cache_indices
            entry.cache_index = cache_indices.get(name, 0)
            entry.trace_point_name = marks.get(name, "")
            entry.explanation = reasons.get(name) or reasons.get(tensor.op.name, "")
    report.fingerprint = hashlib.sha256(report.SerializeToString(deterministic=True)).hexdigest()
    report.graphdef.ParseFromString(selection.graph.as_graph_def().SerializeToString())
    return report
