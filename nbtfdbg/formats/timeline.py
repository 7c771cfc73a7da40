"""A run's step statistics as a trace for `chrome://tracing` and Perfetto."""

from __future__ import annotations

import itertools
import json
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

_LABEL = re.compile(r".* = (\w+)\((.*)\)")

TraceEvent = dict[str, Any]


class _Slice(NamedTuple):
    """One execution of an op. Times are in microseconds, from the start of the first."""

    name: str
    op_type: str
    inputs: list[str]
    output_bytes: dict[str, int]
    start: float
    end: float
    place: dict[str, int]  # the trace's process and thread


class Timeline:
    """Takes `run_metadata.step_stats`, from either engine."""

    def __init__(self, step_stats: Any, graph: Any = None) -> None:
        self._devices = [device.device for device in step_stats.dev_stats]
        nodes = [(i, n) for i, device in enumerate(step_stats.dev_stats) for n in device.node_stats]
        nodes.sort(key=lambda pair: _start_nanos(pair[1]))
        origin = _start_nanos(nodes[0][1]) if nodes else 0
        self._slices = [_slice(node, device, origin) for device, node in nodes]

    def generate_chrome_trace_format(
        self, show_dataflow: bool = True, show_memory: bool = False, pretty: bool = False
    ) -> str:
        """JSON text. `show_dataflow` adds arrows, and `show_memory` the bytes in live tensors."""
        events: list[TraceEvent] = [
            {"ph": "M", "name": "process_name", "pid": number, "args": {"name": device}}
            for number, device in enumerate(self._devices)
        ]
        events += map(_op_event, self._slices)
        if show_dataflow:
            events += _arrows(self._slices)
        if show_memory:
            events += _memory_counter(self._slices)
        return json.dumps({"traceEvents": events}, indent=2 if pretty else None)


def _start_nanos(node: Any) -> int:
    return node.all_start_nanos or node.all_start_micros * 1000


def _slice(node: Any, device: int, origin: int) -> _Slice:
    label = _LABEL.fullmatch(node.timeline_label)
    op_type, inputs = label.groups() if label else (node.node_name, "")
    output_bytes = {
        f"{node.node_name}:{output.slot}".removesuffix(":0"): (
            output.tensor_description.allocation_description.requested_bytes
        )
        for output in node.output
    }
    start = _start_nanos(node) - origin
    end = start + (node.all_end_rel_nanos or node.all_end_rel_micros * 1000)
    names, place = list(filter(None, inputs.split(", "))), {"pid": device, "tid": node.thread_id}
    return _Slice(node.node_name, op_type, names, output_bytes, start / 1000, end / 1000, place)


def _op_event(op: _Slice) -> TraceEvent:
    args = {"name": op.name, "op": op.op_type, "bytes": sum(op.output_bytes.values())}
    args |= {f"input{index}": name for index, name in enumerate(op.inputs)}
    times = {"ts": op.start, "dur": round(op.end - op.start, 3)}
    return {"ph": "X", "cat": "Op", "name": op.op_type, "args": args} | times | op.place


def _uses(slices: Sequence[_Slice]) -> Iterator[tuple[str, int, int]]:
    """Each tensor that was read, with the numbers of the slices that made it and read it."""
    makers: dict[str, int] = {}
    for number, op in enumerate(slices):
        yield from ((name, makers[name], number) for name in op.inputs if name in makers)
        makers.update(dict.fromkeys(op.output_bytes, number))


def _arrows(slices: Sequence[_Slice]) -> Iterator[TraceEvent]:
    for number, (name, maker, reader) in enumerate(_uses(slices)):
        arrow = {"cat": "DataFlow", "name": name, "id": number}
        yield arrow | {"ph": "s", "ts": slices[maker].start} | slices[maker].place
        yield arrow | {"ph": "f", "bp": "e", "ts": slices[reader].start} | slices[reader].place


def _memory_counter(slices: Sequence[_Slice]) -> Iterator[TraceEvent]:
    """A tensor counts from the start of the op that makes it to the end of its last reader."""
    last_readers = {(name, maker): reader for name, maker, reader in _uses(slices)}
    changes = []
    for number, op in enumerate(slices):
        for name, size in op.output_bytes.items():
            changes += [
                (op.start, size),
                (slices[last_readers.get((name, number), number)].end, -size),
            ]
    changes.sort(key=lambda change: change[0])
    for (time, _), live in zip(changes, itertools.accumulate(size for _, size in changes)):
        yield {"ph": "C", "name": "Live tensors", "pid": 0, "ts": time, "args": {"bytes": live}}
