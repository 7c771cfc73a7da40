"""The observer that writes one run's tensors in tfdbg's format."""

from __future__ import annotations

import contextlib
import functools
import itertools
import json
import os
import posixpath
import threading
import time
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from tensorboard.compat.proto.event_pb2 import Event

from nbtfdbg.advice.dialects import Dialect
from nbtfdbg.advice.wordings import worded
from nbtfdbg.diagnosis.nonfinite.harmless import starts_infinite
from nbtfdbg.dumping.disk import Disk, SessionRoot, write_whole
from nbtfdbg.dumping.watches import IDENTITY, DebugOp, Watch, WatchOptions
from nbtfdbg.formats import dump_files, dump_graphs
from nbtfdbg.formats.tensors import MOST_TENSOR_BYTES, encode_tensor
from nbtfdbg.graph import dtypes
from nbtfdbg.graph.disclosure import Disclosure
from nbtfdbg.graph.errors import OpError
from nbtfdbg.graph.operation import Operation, Tensor
from nbtfdbg.graph.state import VariableBuffer
from nbtfdbg.graph.walks import get_backward_walk_ops, oldest_first
from nbtfdbg.ops.state.variables import DECLARATION_TYPES
from nbtfdbg.runs.trace import has_nonfinite
from nbtfdbg.runtime.engines import watching_every_run
from nbtfdbg.runtime.executor import Executor
from nbtfdbg.runtime.observer import DEAD, Iteration, Observer, Request
from nbtfdbg.runtime.options import Watcher

_MOST_PLANS = 16
_LARGEST = MOST_TENSOR_BYTES - 2**16  # leaves room for the rest of the message


class _Output:
    """The files of one tensor and one debug op."""

    def __init__(self, node: str, slot: int, dtype: dtypes.DType, debug_op: DebugOp) -> None:
        escaped = dump_files.escape_name(node)
        self.slot = slot
        self.stem = f"{escaped}_{slot}_{debug_op.name}_"
        self.scope = escaped.rpartition("/")[0]
        self._key = (escaped, slot, debug_op.name)
        self._dtype = dtype.base_dtype
        self._debug_op = debug_op
        self._head: tuple[Any, bytes] = (None, b"")

    def encode(self, value: Any) -> tuple[bytes, Any] | None:
        """The head and content of the event, or None if there is nothing to write."""
        is_whole = self._debug_op.name == IDENTITY
        if self._dtype is dtypes.resource:
            return self._handle if is_whole else None
        if isinstance(value, VariableBuffer):
            if value.array is None and is_whole:
                return self._without_content(dump_files.bare_tensor(self._dtype, ()))
            value = value.array
        elif not isinstance(value, np.ndarray) or self._dtype is dtypes.variant:
            return None
        if not is_whole:
            value = self._debug_op.count_or_summary(value, self._dtype)
        if value is None or value.nbytes > _LARGEST:
            return None
        if value.dtype.hasobject:
            return self._without_content(encode_tensor(value))
        shape, head = self._head
        if shape != value.shape:
            proto = dump_files.bare_tensor(dtypes.as_dtype(value.dtype), value.shape)
            head = dump_files.tensor_event_head(*self._key, proto, value.nbytes)
            self._head = value.shape, head
        return head, value.ravel().view(np.uint8)

    @functools.cached_property
    def _handle(self) -> tuple[bytes, Any]:
        """Without content, a reader would take it for a variable that has no value."""
        proto = dump_files.bare_tensor(self._dtype, ())
        proto.tensor_content = self._key[0].encode()
        return self._without_content(proto)

    def _without_content(self, proto: Any) -> tuple[bytes, Any]:
        return dump_files.tensor_event_head(*self._key, proto, 0), b""


class _Plan:
    """What is the same in every run with the same fetches, fed tensors and watch."""

    def __init__(self, request: Request, watch: Watch, disclosure: Disclosure) -> None:
        fed = list(request.feeds)
        ops = _needed_ops(request)
        self.outputs = {
            op: [
                _Output(op.name, tensor.value_index, tensor.dtype, debug_op)
                for tensor in op.outputs
                if tensor not in request.feeds
                for debug_op in watch.debug_ops_for(op.name, op.type, tensor.dtype)
            ]
            for op in ops
        }
        self.updates = {
            op
            for op in ops
            if op.definition and op.definition.updates and not op.outputs
            for debug_op in watch.debug_ops_for(op.name, op.type, dtypes.resource)
            if debug_op.name == IDENTITY
        }
        self.feeds: list[tuple[Tensor, _Output]] = []
        arguments = dump_graphs.argument_names(tensor.name for tensor in fed)
        for tensor in () if any(watch.patterns) else fed:
            name, dtype = arguments[tensor.name], tensor.dtype
            debug_ops = watch.debug_ops_for(name, "_Arg", dtype)
            self.feeds += [(tensor, _Output(name, 0, dtype, debug_op)) for debug_op in debug_ops]
        graph = dump_graphs.partition_graph(_with_infinite_initializers(ops), fed, disclosure)
        self.graph = graph.SerializeToString(deterministic=True)
        self.graph_stem = f"{dump_files.GRAPH_PREFIX}hash{zlib.crc32(self.graph)}_"
        self.names = (
            sorted(tensor.name for tensor in fed),
            sorted(tensor.name for tensor in request.fetches),
            sorted(op.name for op in request.targets),
        )


def _needed_ops(request: Request) -> list[Operation]:
    seeds = [t.op for t in request.fetches if t not in request.feeds] + list(request.targets)
    ops = get_backward_walk_ops(seeds, stop_at_ts=list(request.feeds), control_inputs=True)
    return oldest_first(ops)


def _with_infinite_initializers(ops: list[Operation]) -> list[Operation]:
    """They tell a reader that the Inf in a variable, such as a best loss so far, is meant."""
    seeds = [
        user
        for op in ops
        if op.type in DECLARATION_TYPES and starts_infinite(op)
        for user in op.outputs[0].consumers()
        if user.name == f"{op.name}/Assign"
    ]
    return list(dict.fromkeys([*ops, *get_backward_walk_ops(seeds)]))


class Dumper:
    """Gives the observers for the runs that share a disk budget."""

    def __init__(self, disk: Disk, whole_sources: bool) -> None:
        self.disk = disk
        self.run_count = 0
        self.has_watched = False
        self._plans: dict[Any, _Plan] = {}
        self._disclosure = Disclosure(whole_sources)  # one, so a file has one name in all runs
        self._disclosing = threading.Lock()

    def watcher(self, place: str | SessionRoot, watch: Watch) -> Watcher:
        """`place` is a run's folder, or the root in which each run is to get a new one."""
        return lambda: Observer() if self.disk.stopped else _RunWriter(self, place, watch)

    def plan_for(self, executor: Executor, request: Request, watch: Watch) -> _Plan:
        key = (executor.graph.edits, request.fetches, request.targets, tuple(request.feeds), watch)
        plan = self._plans.get(key)
        if plan is None:
            if len(self._plans) >= _MOST_PLANS:
                self._plans.clear()
            with self._disclosing:
                plan = self._plans[key] = _Plan(request, watch, self._disclosure)
            self.has_watched |= any(plan.outputs.values())
        return plan

    def disclosed(self, message: str) -> str:
        with self._disclosing:
            return self._disclosure.text(message)


class _RunWriter(Observer):
    wants_values = True

    def __init__(self, dumper: Dumper, place: str | SessionRoot, watch: Watch) -> None:
        self._dumper, self._disk = dumper, dumper.disk
        self._place = place
        self._watch = watch
        self._outputs: dict[Operation, list[_Output]] = {}
        self._updates: set[Operation] = set()
        self._before: dict[int, tuple[VariableBuffer, np.ndarray]] = {}  # by the input's number
        self._folders: set[str] = set()
        self._time = 0
        self._folder: str | None = None  # until the run has begun

    def run_started(self, executor: Executor, request: Request) -> None:
        place = self._place
        folder = place if isinstance(place, str) else _new_folder(place, request)
        if folder is None or request.refusal is not None:
            return
        try:
            plan = self._dumper.plan_for(executor, request, self._watch)
        except OpError as error:
            request.refusal = error  # a watch that cannot be had stops the run before it starts
            return
        self._folder, self._outputs, self._updates = folder, plan.outputs, plan.updates
        self._device = dump_files.device_folder(dump_files.DEVICE)
        self._dumper.run_count += 1
        index, disk, now = self._dumper.run_count, self._disk, self._next_time()
        disk.write(f"{folder}/{dump_files.STATUS_FILE}", b"{}")
        core = json.dumps(dump_files.CoreMetadata(-1, index, 0, *plan.names)._asdict())
        core_path = f"{folder}/{dump_files.CORE_PREFIX}sessionrun{index:014}_{now}"
        disk.write(core_path, dump_files.message_event(core, now))
        self._make_folders(self._device)
        graph = Event(wall_time=now, graph_def=plan.graph).SerializeToString()
        disk.write(f"{folder}/{self._device}/{plan.graph_stem}{now}", graph)
        for tensor, output in plan.feeds:
            self._write(self._device, output, (), request.feeds[tensor])

    def before_op(self, op: Operation, iteration: Iteration, inputs: Sequence[Any]) -> None:
        if op in self._updates and not self._disk.stopped:
            self._before = {
                number: (given, given.array.copy())
                for number, given in enumerate(inputs)
                if isinstance(given, VariableBuffer) and given.array is not None
            }

    def after_op(self, op: Operation, iteration: Iteration, outputs: Sequence[Any]) -> None:
        for output in self._outputs.get(op, ()):
            if outputs[output.slot] is not DEAD:
                self._write(self._device, output, iteration, outputs[output.slot])
        if self._before:
            self._write_if_spoiled(op, iteration)

    def _write_if_spoiled(self, op: Operation, iteration: Iteration) -> None:
        before, self._before = self._before, {}
        if any(has_nonfinite(x.array) and not has_nonfinite(old) for x, old in before.values()):
            for part, folder in (1, dump_files.BEFORE_UPDATES), (0, dump_files.AFTER_UPDATES):
                for number, pair in before.items():
                    dtype = dtypes.as_dtype(pair[1].dtype)
                    output = _Output(op.name, number, dtype, DebugOp(IDENTITY))
                    self._write(folder, output, iteration, pair[part])

    def run_ended(self, results: Sequence[Any] | None, error: BaseException | None) -> None:
        if self._folder is None:
            return
        path = f"{self._folder}/{dump_files.STATUS_FILE}"
        status: dict[str, Any] = {"stopped": self._disk.stopped} if self._disk.stopped else {}
        disclosed = self._dumper.disclosed
        if error is not None:
            message = error.message if isinstance(error, OpError) else str(error)
            status.update(error=type(error).__name__, message=disclosed(message))
        if isinstance(error, OpError):
            fix = error.fix and disclosed(worded(error.fix, Dialect.TF1))
            status.update(op=error.op and error.op.name, fix=fix)
        with contextlib.suppress(OSError):  # the status that is there says "unfinished"
            if status:
                write_whole(f"{path}~", json.dumps(status).encode())
                os.replace(f"{path}~", path)
            else:
                os.unlink(path)
                self._disk.give_back_block()
        self._disk.warn_if_stopped(self._folder)

    def _write(self, device: str, output: _Output, iteration: Iteration, value: Any) -> None:
        if self._disk.stopped or (encoded := output.encode(value)) is None:
            return
        if (scope := f"{device}/{output.scope}") not in self._folders:
            self._make_folders(scope)
        now = self._next_time()
        head = dump_files.time_field(now) + dump_files.iteration_field(iteration) + encoded[0]
        self._disk.write(f"{self._folder}/{device}/{output.stem}{now}", head, encoded[1])

    def _make_folders(self, path: str) -> None:
        for each in itertools.accumulate(filter(None, path.split("/")), posixpath.join):
            if each not in self._folders:
                self._folders.add(each)
                self._disk.make_folder(f"{self._folder}/{each}")
        self._folders.add(path)

    def _next_time(self) -> int:
        """Readers order files by time, so it rises even if the clock stands still or goes back."""
        self._time = max(time.time_ns() // 1000, self._time + 1)
        return self._time


def _new_folder(root: SessionRoot, request: Request) -> str | None:
    """For a run that went through no wrapper, which would have made its folder."""
    wanted = [*request.fetches, *request.targets]
    wanted = [each for each in wanted if each in (request.callers or wanted)]
    return root.new_run(wanted, request.feeds) if wanted else None


@contextlib.contextmanager
def dumping_every_run(
    root: SessionRoot, options: WatchOptions, whole_sources: bool = False
) -> Iterator[Dumper]:
    """Dumps the runs of all sessions, as `record()` records them."""
    dumper = Dumper(root.disk, whole_sources)
    with watching_every_run(dumper.watcher(root, Watch.of(options))):
        yield dumper
