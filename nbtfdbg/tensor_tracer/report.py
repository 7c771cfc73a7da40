"""The report of a selection, as text and as a `TensorTracerReport` message."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from typing import Any

from nbtfdbg.formats.tracer_report import TensorTracerReport
from nbtfdbg.tensor_tracer.flags import SIGNATURE_PREFIX
from nbtfdbg.tensor_tracer.selection import Selection

LINE_START = " [>>>TT>>>] "
PROTO_FILE_PREFIX = "tensor_tracer_report.report_pb."
_VERSION = "use-outside-compilation"


def report_text(selection: Selection) -> str:
    lines = []
    for name, body in _sections(selection):
        lines += [f"!!!!!!! section-begin: {name}", *body, f"!!!!!!! section-end: {name}"]
    return "".join(f"{LINE_START}{line}\n" for line in lines)


def _sections(selection: Selection) -> Iterator[tuple[str, list[str]]]:
    flags, device = selection.flags, selection.device
    ops, tensors, traced = selection.ops, selection.tensors, selection.traced
    index = {op.name: i for i, op in enumerate(ops)} | {t.name: i for i, t in enumerate(tensors)}

    def row(start: str, names: list[str]) -> str:
        return " ".join([start, *(str(index[name]) for name in names)])

    settings = {
        "version": _VERSION,
        "device": device.type,
        "trace-mode": flags.trace_mode,
        "submode": flags.submode,
        "num-replicas": device.replicas,
        "num-replicas-per-host": device.replicas_per_host,
        "num-hosts": device.hosts,
    }
    yield "configuration", [f"{name}: {value}" for name, value in settings.items()]
    rows = [
        row(f'{i} "{op.name}" {op.type}', [tensor.name for tensor in op.outputs])
        for i, op in enumerate(ops)
    ]
    yield "op-list", [f"number-of-ops: {len(ops)}", *rows]
    rows = [
        row(
            f'{i} "{tensor.name}"', sorted(op.name for op in tensor.consumers() if op.name in index)
        )
        for i, tensor in enumerate(tensors)
    ]
    yield "tensor-list", [f"number-of-tensors: {len(tensors)}", *rows]
    yield "tensor_tracer_checkpoint", [f"{t.name} {name}" for t, name in selection.tracepoints]
    rows = [row(str(i), [tensor.name]) for i, tensor in enumerate(traced)]
    yield "cache-index-map", [f"number-of-indices: {len(traced)}", *rows]
    yield "reason", [f'"{name}" {reason}' for name, reason in sorted(selection.reasons.items())]
    rows = [f'{i} "{op.name}"' for i, op in enumerate(selection.unsorted or ops)]
    yield "graph", [f"topological-sort-succeed: {not selection.unsorted}", *rows]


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
