"""`TensorTracer`, and the functions that set its flags and mark tensors for it."""

from __future__ import annotations

import contextlib
import functools
import logging
import os
import uuid
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from nbtfdbg import tf
from nbtfdbg.graph import walks
from nbtfdbg.graph.graph import Graph
from nbtfdbg.graph.nesting import pack_like
from nbtfdbg.graph.operation import Operation, Tensor
from nbtfdbg.runtime.engines import let_watchers_in, tools_for, watching_every_run
from nbtfdbg.runtime.observer import GRAPH_WATCHERS
from nbtfdbg.tensor_tracer import op_kinds
from nbtfdbg.tensor_tracer.collecting import Collector
from nbtfdbg.tensor_tracer.flags import (
    ENVIRONMENT_VARIABLE,
    EVENT_MODES,
    Flags,
    flag_text,
    read_flags,
    warn,
)
from nbtfdbg.tensor_tracer.host_call import host_call
from nbtfdbg.tensor_tracer.measuring import Probe, RunTracer
from nbtfdbg.tensor_tracer.outputs import EventOutput, TextOutput
from nbtfdbg.tensor_tracer.reading import TensorTrace, read_trace_file
from nbtfdbg.tensor_tracer.report import PROTO_FILE_PREFIX, report_proto, report_text
from nbtfdbg.tensor_tracer.selection import TRACEPOINTS, Device, Selection, reason

_TRACED = ("traced by a TensorTracer",)  # a graph collection that is empty until then
_REPLICAS_PER_HOST = 8
_log = logging.getLogger("nbtfdbg.tensor_tracer")


class TensorTracer:
    """Writes a few numbers, or the values, of chosen tensors in every run.

    Settings come from `TENSOR_TRACER_FLAGS`, and keywords of the same names override them.
    """

    loop_cond_op = staticmethod(op_kinds.loop_cond_op)
    while_loop_op = staticmethod(op_kinds.while_loop_op)
    control_flow_op = staticmethod(op_kinds.control_flow_op)
    unsafe_op = staticmethod(op_kinds.unsafe_op)
    unsafe_scalar_trace = staticmethod(op_kinds.unsafe_scalar_trace)
    device_mismatch = staticmethod(op_kinds.device_mismatch)
    reason = staticmethod(reason)

    def __init__(self, **flags: Any) -> None:
        read_flags(flags)  # a mistake should show here
        self._keywords = flags
        self._probe: Probe | None = None
        self._output: TextOutput | EventOutput | None = None
        self._report: Any = None
        self._report_path: Path | None = None
        self._host_calls: dict[str, Any] = {}

    @staticmethod
    def is_enabled() -> bool:
        """Whether `--enable` is set. Bad flags count as set, so that tracing goes on to refuse."""
        try:
            return read_flags({}).enable
        except ValueError as error:
            warn(str(error))
            return True

    @staticmethod
    def check_device_type(device_type: str) -> None:
        if device_type not in ("cpu", "tpu"):
            raise ValueError(f"The device type is 'cpu' or 'tpu', not {device_type!r}.")

    @staticmethod
    def check_trace_mode(device_type: str, trace_mode: str) -> None:
        """Refuses nothing: here every mode works for both types of device."""

    def trace_cpu(self, graph: Graph, tensor_fetches: Any, op_fetches: Any = None) -> Any:
        """Writes the report, and gives fetches with the same values whose runs are traced."""
        return self._trace(graph, tensor_fetches, op_fetches, Device())

    def trace_tpu(
        self,
        graph: Graph,
        tensor_fetches: Any,
        op_fetches: Any = None,
        num_replicas: int | None = None,
        num_replicas_per_host: int | None = None,
        num_hosts: int | None = None,
    ) -> Any:
        """`trace_cpu` with a TPU's selection and report. The graph runs on the CPU, once."""
        counts = [each for each in (num_replicas, num_replicas_per_host) if each is not None]
        if min(counts, default=1) < 1:
            raise ValueError(f"A number of replicas must be at least 1, not {min(counts)}.")
        if num_replicas is not None:
            num_replicas_per_host = num_replicas_per_host or _REPLICAS_PER_HOST
            if num_hosts is None:
                num_hosts = -(-num_replicas // num_replicas_per_host)
        device = Device("tpu", num_replicas, num_replicas_per_host, num_hosts)
        return self._trace(graph, tensor_fetches, op_fetches, device)

    @contextlib.contextmanager
    def collect(self) -> Iterator[list[TensorTrace]]:
        """Traces every run in the block into memory, whatever it fetches, and changes no graph.

        When the block ends, the list has one trace for each set of fetches that had any tensors
        to trace. Memory is bounded, and a trace's `cuts` says what that left out.
        """
        collector, traces = Collector(read_flags(self._keywords)), list[TensorTrace]()
        try:
            with watching_every_run(collector.observer):
                yield traces
        finally:
            traces += collector.traces()

    def read_trace(self) -> TensorTrace:
        """What this tracer's latest `trace_cpu` or `trace_tpu` has written so far, as arrays."""
        probe, output = self._probe, self._output
        if probe is None or output is None or output.path is None:
            raise ValueError("There is no trace to read: call trace_cpu first, with a trace_dir.")
        names = [tensor.name for tensor in probe.tensors]
        return read_trace_file(output.path, names, tuple(probe.columns), output.start)

    def host_call_deps_and_fn(self) -> dict[str, Any]:
        """After `trace_tpu` in a summary mode, a function that writes events, and its keywords."""
        return self._host_calls

    def report_proto(self) -> Any:
        if self._report is None:
            raise ValueError(
                f"A report message exists after tracing in {' or '.join(EVENT_MODES)}."
            )
        return self._report

    def report_proto_path(self) -> str | None:
        return None if self._report_path is None else str(self._report_path)

    def get_traced_op_names(self) -> set[str]:
        return {tensor.op.name for tensor in self._probe.tensors} if self._probe else set()

    def _trace(self, graph: Graph, tensor_fetches: Any, op_fetches: Any, device: Device) -> Any:
        engine = tools_for(graph)
        api = engine.api if engine else tf
        if engine and (hasattr(graph, "structured_outputs") or hasattr(graph, "python_function")):
            raise TypeError("Trace a tf.function by calling it inside `with tracer.collect()`.")
        if not isinstance(graph, api.Graph):
            raise TypeError(f"graph must be a tf.Graph, not {graph!r:.60}.")
        if graph.get_collection(_TRACED):
            warn("This graph is traced already, so the call changes nothing.")
            return tensor_fetches
        flags = read_flags(self._keywords)
        if flags.trace_mode in EVENT_MODES and flags.trace_dir is None:
            raise ValueError(f"The mode {flags.trace_mode} writes events, so it needs a trace_dir.")
        fetches, targets = _tensors(api, graph, tensor_fetches), _targets(graph, op_fetches)
        if graph.finalized:
            raise RuntimeError("Tracing adds its fetches to the graph, so do it before finalize().")
        _dump_graph(graph, flags, "graph_before_tt.pbtxt")
        with graph.as_default():
            if device.type == "tpu" and device.replicas is not None:
                with graph.control_dependencies(None), graph.name_scope(None):
                    api.constant(0, name="tt_replica_id")
            selection = _selection(graph, fetches, targets, flags, device)
            self._probe = probe = Probe(selection, flags.columns)
            self._report, self._report_path, self._host_calls = None, None, {}
            start = self._start_events if flags.trace_mode in EVENT_MODES else self._start_text
            probe.output = self._output = output = start(selection)
            with graph.name_scope("tensor_tracer"):
                results = [api.identity(tensor) for tensor in fetches]
                markers = [tensor.op for tensor in results]
                if isinstance(output, EventOutput) and device.type == "tpu" and not engine:
                    call = host_call(probe, output, [*markers, *targets])
                    self._host_calls = {"tensor_tracer_host_call": call}
        _attach(graph, probe, {op.name for op in markers})
        _dump_graph(graph, flags, "graph_after_tt.pbtxt")
        return pack_like(tensor_fetches, results)

    def _start_text(self, selection: Selection) -> TextOutput:
        flags = selection.flags
        if flags.writes_report and flags.report_file:
            _write(flags.report_file, report_text(selection).encode())
        elif flags.writes_report and _log.isEnabledFor(logging.INFO):
            _log.info("%s", report_text(selection))
        return TextOutput(flags, "unknown" if selection.device.replicas is None else "0")

    def _start_events(self, selection: Selection) -> EventOutput:
        flags = selection.flags
        assert flags.trace_dir is not None
        self._report, folder = report_proto(selection), flags.trace_dir
        if flags.use_fingerprint_subdirectory:
            folder /= self._report.fingerprint
        graph_tag = uuid.uuid4().hex
        self._report_path = folder / (PROTO_FILE_PREFIX + graph_tag)
        if flags.writes_report:
            _write(self._report_path, self._report.SerializeToString())
        return EventOutput(folder, graph_tag)


def set_parameters(tensor_tracer_params: Mapping[str, Any] | None = None) -> None:
    """Replaces `TENSOR_TRACER_FLAGS` with `--enable=1` and these flags."""
    flags = {"enable": 1, **(tensor_tracer_params or {})}
    os.environ[ENVIRONMENT_VARIABLE] = " ".join(flag_text(*flag) for flag in flags.items())


def trace_tensor(tensor: Tensor, tracepoint_name: str | None = None) -> Tensor:
    """Marks a tensor and returns it. Once a graph has marks, only marked ops are considered."""
    name = tensor.name if tracepoint_name is None else tracepoint_name
    tensor.graph.add_to_collection(TRACEPOINTS, (tensor, name))
    return tensor


def tensor_tracepoint(tensor: Tensor, checkpoint_name: str) -> Tensor:
    """`trace_tensor`, as TensorFlow 1.15 spells it."""
    return trace_tensor(tensor, checkpoint_name)


def _selection(
    graph: Graph, fetches: list[Tensor], targets: list[Operation], flags: Flags, device: Device
) -> Selection:
    """Of another engine's graph, it is made in our copy."""
    if engine := tools_for(graph):
        marks, graph = graph.get_collection(TRACEPOINTS), engine.translate(graph)
        for tensor, name in marks:
            trace_tensor(graph.get_tensor_by_name(tensor.name), name)
        fetches = [graph.get_tensor_by_name(tensor.name) for tensor in fetches]
        targets = [graph.get_operation_by_name(op.name) for op in targets]
    return Selection(graph, fetches, targets, flags, device)


def _is_operand(item: Any) -> bool:
    """A tensor or a variable, of any engine."""
    return hasattr(item, "dtype") and hasattr(item, "op")


def _tensors(api: ModuleType, graph: Graph, fetches: Any) -> list[Tensor]:
    items = fetches if isinstance(fetches, list | tuple) else [fetches]
    if not items or not all(map(_is_operand, items)):
        raise RuntimeError(
            f"tensor_fetches must be a tensor, or a list or tuple of some, not {fetches!r:.80}. "
            "Give ops as op_fetches."
        )
    with graph.as_default():
        return [graph.as_graph_element(api.convert_to_tensor(item)) for item in items]


def _targets(graph: Graph, fetches: Any) -> list[Operation]:
    targets = []
    for item in fetches if isinstance(fetches, list | tuple) else [fetches]:
        if _is_operand(item) or hasattr(item, "control_inputs"):
            element = graph.as_graph_element(item)
            targets.append(element.op if _is_operand(element) else element)
        elif item is not None:
            warn(f"op_fetches takes ops and tensors, so {item!r:.60} is ignored.")
    return targets


def _attach(graph: Graph, probe: Probe, markers: set[str]) -> None:
    """Has each run of the graph traced that needs one of the ops named in `markers`."""

    @functools.lru_cache(maxsize=256)
    def probe_for(fetches: tuple[Tensor, ...], targets: tuple[Operation, ...]) -> Probe | None:
        roots = [*(tensor.op for tensor in fetches), *targets]
        needed = walks.get_backward_walk_ops(roots, control_inputs=True)
        return None if markers.isdisjoint(op.name for op in needed) else probe

    let_watchers_in(graph)
    graph.add_to_collection(_TRACED, True)
    graph.add_to_collection(GRAPH_WATCHERS, functools.partial(RunTracer, probe_for))


def _dump_graph(graph: Graph, flags: Flags, name: str) -> None:
    if flags.dump_graphs:
        _write(flags.dump_graphs / name, str(graph.as_graph_def()).encode())


def _write(path: Path, data: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
