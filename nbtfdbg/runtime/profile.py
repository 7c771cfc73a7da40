"""The time and memory that each op of one run took."""

from __future__ import annotations

import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from tensorboard.compat.proto.step_stats_pb2 import StepStats

from nbtfdbg.formats.dump_files import DEVICE
from nbtfdbg.formats.tensors import encode_shape
from nbtfdbg.graph.operation import Operation, Tensor
from nbtfdbg.kernels.compiler import compile_listeners
from nbtfdbg.runtime.observer import Iteration, Observer, Request

if TYPE_CHECKING:
    from nbtfdbg.runtime.executor import Executor


class Output(NamedTuple):
    tensor: Tensor
    shape: tuple[int, ...]
    nbytes: int


class OpCall(NamedTuple):
    """One execution of an op. `start_ns` counts from the start of the run."""

    op: Operation
    iteration: Iteration
    start_ns: int
    duration_ns: int
    outputs: tuple[Output, ...]

    @property
    def nbytes(self) -> int:
        return sum(output.nbytes for output in self.outputs)


class OpCost(NamedTuple):
    """`seconds` is the sum over an op's calls, and `nbytes` its outputs' size in the largest."""

    calls: int
    seconds: float
    nbytes: int


@dataclass
class Profile:
    """`seconds` is the whole run. No op's time includes any compiling."""

    calls: list[OpCall] = field(default_factory=list)
    started_at_ns: int = 0  # since the epoch
    seconds: float = 0.0
    compile_seconds: float = 0.0

    def by_op(self) -> dict[Operation, OpCost]:
        costs: dict[Operation, OpCost] = {}
        for call in self.calls:
            calls, seconds, nbytes = costs.get(call.op, (0, 0.0, 0))
            seconds += call.duration_ns / 1e9
            costs[call.op] = OpCost(calls + 1, seconds, max(nbytes, call.nbytes))
        return costs

    def step_stats(self) -> StepStats:
        """The form that `RunMetadata` has, for TensorBoard and timelines."""
        stats = StepStats()
        nodes = stats.dev_stats.add(device=DEVICE).node_stats
        for call in self.calls:
            op, start = call.op, self.started_at_ns + call.start_ns
            inputs = [tensor.name.removesuffix(":0") for tensor in op.inputs]
            inputs += [f"^{control.name}" for control in op.control_inputs]
            micros = (start + call.duration_ns) // 1000 - start // 1000
            nodes.add(
                node_name=op.name,
                timeline_label=f"{op.name} = {op.type}({', '.join(inputs)})",
                all_start_micros=start // 1000,
                op_end_rel_micros=micros,
                all_end_rel_micros=micros,
                all_start_nanos=start,
                op_end_rel_nanos=call.duration_ns,
                all_end_rel_nanos=call.duration_ns,
                memory=[{"allocator_name": "cpu", "total_bytes": call.nbytes}],
                output=list(map(_describe, call.outputs)),
            )
        return stats


def _describe(output: Output) -> dict[str, Any]:
    description = {
        "dtype": output.tensor.dtype.base_dtype.as_datatype_enum,
        "shape": encode_shape(output.shape),
        "allocation_description": {"allocator_name": "cpu", "requested_bytes": output.nbytes},
    }
    return {"slot": output.tensor.value_index, "tensor_description": description}


class Profiler(Observer):
    """Fills `profile`, and at the end of the run the `step_stats` of `run_metadata`."""

    wants_values = True

    def __init__(self, run_metadata: Any = None) -> None:
        self.profile = Profile()
        self._run_metadata = run_metadata
        self._compiling_since: int | None = None

    def run_started(self, executor: Executor, request: Request) -> None:
        self._thread = threading.get_ident()
        compile_listeners.append(self._compile_started)
        self.profile.started_at_ns, self._origin = time.time_ns(), time.perf_counter_ns()

    def before_op(self, op: Operation, iteration: Iteration, inputs: Sequence[Any]) -> None:
        self._stop_clock()
        self._op_started = time.perf_counter_ns()

    def after_op(self, op: Operation, iteration: Iteration, outputs: Sequence[Any]) -> None:
        duration = self._stop_clock() - self._op_started
        arrays = tuple(
            Output(tensor, value.shape, _size(value))
            for tensor, value in zip(op.outputs, outputs)
            if isinstance(value, np.ndarray)
        )
        start = self._op_started - self._origin
        self.profile.calls.append(OpCall(op, iteration, start, duration, arrays))

    def run_ended(self, results: Sequence[Any] | None, error: BaseException | None) -> None:
        compile_listeners.remove(self._compile_started)
        self._stop_clock()
        self.profile.seconds = (time.perf_counter_ns() - self._origin) / 1e9
        if self._run_metadata is not None:
            # By its bytes, since the message may be TensorFlow's own class.
            stats = self.profile.step_stats().SerializeToString()
            self._run_metadata.step_stats.ParseFromString(stats)

    def _compile_started(self, kernel_name: str) -> None:
        if self._compiling_since is None and threading.get_ident() == self._thread:
            self._compiling_since = time.perf_counter_ns()

    def _stop_clock(self) -> int:
        """When work last went on. From a compilation's start until now counts as compiling."""
        now = time.perf_counter_ns()
        since, self._compiling_since = self._compiling_since or now, None
        self.profile.compile_seconds += (now - since) / 1e9
        return since


def _size(value: np.ndarray) -> int:
    if value.dtype != object:
        return value.nbytes
    return sum(len(item) for item in value.flat if isinstance(item, bytes))
