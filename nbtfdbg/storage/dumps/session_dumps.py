"""Opens the folders that `DumpingDebugWrapperSession` writes, ours or TensorFlow's."""

from __future__ import annotations

import collections
import functools
import hashlib
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from tensorboard.compat.proto.graph_pb2 import GraphDef

from nbtfdbg.formats import dump_files, dump_graphs
from nbtfdbg.formats.dump_files import IDENTITY, NAN_COUNT, SUMMARY
from nbtfdbg.formats.node_records import Endpoint
from nbtfdbg.graph import errors
from nbtfdbg.graph.graph import Graph
from nbtfdbg.graph.operation import Operation, Tensor
from nbtfdbg.graph.walks import graph_inputs
from nbtfdbg.ops.control.control_flow import role_of
from nbtfdbg.storage.dumps.entries import Entry, partial_row, variable_behind
from nbtfdbg.storage.dumps.folder import DebugTensorDatum, RunFolder
from nbtfdbg.storage.dumps.runs import DumpAnalysis, DumpedRun

_MOST_TELLING_FIRST = (IDENTITY, SUMMARY, NAN_COUNT)
_SUMMARY_LENGTH = 14


class _RunGraph(NamedTuple):
    graph: Graph
    renamed: dict[str, str]
    depths: dict[Operation, int]  # how many loops each op's outputs are in
    problem: str | None

    def tensor(self, node: str, slot: int) -> Tensor | None:
        """Goes by the node's name in the dump."""
        try:
            return self.graph.get_tensor_by_name(f"{self.renamed.get(node, node)}:{slot}")
        except (KeyError, ValueError):
            return None


class _Folder(NamedTuple):
    microseconds: int
    number: int  # which each wrapper counts from 0
    path: Path


def open_session_dump(path: Path, wanted: int | None = None) -> DumpAnalysis | None:
    names = os.listdir(path) if path.is_dir() else []
    matches = filter(None, map(dump_files.RUN_FOLDER.fullmatch, names))
    found = [_Folder(int(m[1]), int(m[2]), path / m[0]) for m in matches if (path / m[0]).is_dir()]
    if any(name.startswith("_tfdbg_") for name in names):
        found = [_Folder(0, 0, path)]
    if not found:
        return None
    recording, dumps = DumpAnalysis(), _dumps_among(sorted(found))
    graphs: dict[int, dict[Any, _RunGraph]] = collections.defaultdict(dict)
    keys: dict[str, frozenset[str]] = {}
    for dump in recording.chosen(dumps, [_described(each) for each in dumps], wanted):
        for folder, episode in dump:
            run = _SessionRun(RunFolder(folder.path), graphs[episode])
            key = frozenset((*run.fetch_names, *run.target_names))
            # The info file has what the program asked for, without what hooks added to this step.
            asked = "".join(run.folder.messages(dump_files.FETCHES_FILE))
            if key and asked not in ("", "None"):
                key = keys.setdefault(asked, key)
            recording.add(run, episode, key)
    return recording


def _dumps_among(folders: list[_Folder]) -> list[list[tuple[_Folder, int]]]:
    """Each folder with the number of its wrapper. Wrappers that took turns made one dump."""
    counts: list[int] = []  # by wrapper, its latest number
    numbered = []
    for folder in folders:
        behind = [wrapper for wrapper, count in enumerate(counts) if count < folder.number]
        following = [wrapper for wrapper in behind if counts[wrapper] + 1 == folder.number]
        wrapper = (following or behind or [len(counts)])[-1]
        counts[wrapper : wrapper + 1] = [folder.number]
        numbered.append((folder, wrapper))
    lasts = {wrapper: place for place, (_, wrapper) in enumerate(numbered)}
    dumps: list[list[tuple[_Folder, int]]] = []
    end = -1
    for place, (folder, wrapper) in enumerate(numbered):
        if place > end:
            dumps.append([])
        dumps[-1].append((folder, wrapper))
        end = max(end, lasts[wrapper])
    return dumps


def _described(dump: list[tuple[_Folder, int]]) -> str:
    runs = "1 run" if len(dump) == 1 else f"{len(dump):,} runs"
    try:
        return f"{runs} from {time.strftime('%d %b %X', time.localtime(dump[0][0][0] // 10**6))}"
    except (OSError, OverflowError):  # A folder may have any number in its name.
        return runs


class _SessionRun(DumpedRun):
    def __init__(self, folder: RunFolder, graphs: dict[Any, _RunGraph]) -> None:
        self.folder, self._graphs = folder, graphs
        core = folder.core_metadata[-1] if folder.core_metadata else None
        self._fed = tuple(core.input_names) if core else ()
        fetches, targets = (core.output_names, core.target_nodes) if core else ((), ())
        super().__init__(fetches, targets, folder.problems)
        self._counts_passes = False  # for want of iterations in the files
        if core is None:
            folder.note("does not say what it fetched: it was refused, or is cut short")
        self.error = self._stated_error()

    @property
    def graph(self) -> Graph:
        return self._run_graph.graph

    @functools.cached_property
    def _run_graph(self) -> _RunGraph:
        partitions = list(self.folder.graphs().values())
        plain = [dump_graphs.without_debug_nodes(graph) for graph in partitions]
        named = {node.name for graph in plain for node in graph.node}
        dumped = {(datum.node_name, datum.output_slot) for datum in self.folder.data}
        if self.folder.strays:
            self.note("has files that are not tfdbg's, which are left out")
        self._note_unwritten_fetches(partitions, dumped)
        # Steps that took other branches, or were cut short, still share their graph.
        extra = sorted((name, slot) for name, slot in dumped if slot or name not in named)
        content = b"".join(graph.SerializeToString(deterministic=True) for graph in plain)
        key = hashlib.sha256(content).digest(), self._fed
        known = self._graphs.get(key)
        if known is None or any(known.tensor(*endpoint) is None for endpoint in extra):
            known = self._graphs[key] = _import(plain, self._fed, sorted(dumped))
        if known.problem and dumped:
            self.note(known.problem)
        return known

    def _note_unwritten_fetches(self, partitions: list[GraphDef], dumped: set[Endpoint]) -> None:
        """TensorFlow leaves no mark of an unfinished run, but its graph lists what it watched."""
        watched = {
            node.attr["tensor_name"].s.decode(errors="replace")
            for graph in partitions
            for node in graph.node
            if node.op == IDENTITY
        }
        if watched.intersection(self.fetch_names) - {f"{name}:{slot}" for name, slot in dumped}:
            self.note("ends before its fetches: the run failed, or the dump is cut short")

    def _stated_error(self) -> BaseException | None:
        status = self.folder.status
        if "error" not in status:
            return None
        name, message = str(status["error"]), str(status.get("message"))
        kind = getattr(errors, name, None)
        if isinstance(kind, type) and issubclass(kind, errors.OpError):
            op = self._find(str(status.get("op")))
            fix = status.get("fix") and str(status["fix"])
            return kind(None, op if isinstance(op, Operation) else None, message, fix=fix)
        if name == "KeyboardInterrupt":
            return KeyboardInterrupt()
        return RuntimeError(f"{name}: {message}")

    def _entries(self, only: Tensor | None = None) -> Iterator[Entry]:
        run_graph, data = self._run_graph, self.folder.data_and_updates
        self.folder.forget_listing()
        repeats = collections.Counter(datum.watch_key for datum in data)
        counts: collections.Counter[Operation | Tensor] = collections.Counter()
        for datum in data:
            if datum.device_name in (dump_files.BEFORE_UPDATES, dump_files.AFTER_UPDATES):
                yield from self._around_update(datum, only)
                continue
            best = next(
                (op for op in _MOST_TELLING_FIRST if repeats[f"{datum.tensor_name}:{op}"]), ""
            )
            tensor = run_graph.tensor(datum.node_name, datum.output_slot)
            if datum.debug_op != best or tensor is None:
                continue
            counted = tensor.op if role_of(tensor.op) == "Switch" else tensor
            counts[counted] += 1
            if only in (None, tensor) and (loaded := self.folder.load(datum)):
                value, iteration = loaded
                if iteration is None:
                    is_in_loop = run_graph.depths[tensor.op] or (
                        run_graph.problem and repeats[datum.watch_key] > 1
                    )
                    iteration = (counts[counted] - 1,) if is_in_loop else ()
                    self._counts_passes |= bool(iteration)
                if entry := self._entry(tensor, iteration, datum, value):
                    yield entry

    def _around_update(self, datum: DebugTensorDatum, only: Tensor | None) -> Iterator[Entry]:
        op, number = self._find(datum.node_name), datum.output_slot
        is_input = isinstance(op, Operation) and number < len(op.inputs)
        variable = variable_behind(op.inputs[number]) if is_input else None
        is_after = datum.device_name == dump_files.AFTER_UPDATES
        if variable is None or (only is not None and (is_after or only.op is not variable)):
            return
        value, iteration = self.folder.load(datum) or (None, None)
        if isinstance(value, np.ndarray) and is_after:
            yield Entry(variable.outputs[0], iteration or (), value, update=(op, number))
        elif isinstance(value, np.ndarray):
            yield Entry(variable.outputs[0], (), value)

    def _entry(
        self, tensor: Tensor, iteration: tuple[int, ...], datum: DebugTensorDatum, value: Any
    ) -> Entry | None:
        if not isinstance(value, np.ndarray):
            return None
        if datum.debug_op == IDENTITY:
            return Entry(tensor, iteration, value)
        numbers = value.ravel().tolist() if value.dtype.kind in "fi" else []
        if datum.debug_op == NAN_COUNT and numbers:
            self.note("has only the NaN counts of some tensors, so an Inf in them is not seen")
            return Entry(tensor, iteration, None, partial_row(nan=numbers[0]))
        if len(numbers) < _SUMMARY_LENGTH or not numbers[0]:
            return None
        _, size, nan, neg_inf, _, zeros, _, pos_inf, low, high, mean, variance, *_ = numbers
        counts = {"size": size, "nan": nan, "neg_inf": neg_inf, "pos_inf": pos_inf, "zeros": zeros}
        moments = {"min": low, "max": high, "mean": mean, "std": abs(variance) ** 0.5}
        row = partial_row(**counts, **(moments if low <= high else {}))
        shape = tuple(int(n) for n in np.nan_to_num(numbers[_SUMMARY_LENGTH:]))
        return Entry(tensor, iteration, None, row, shape)

    def _doubt(self) -> str | None:
        depths = self._run_graph.depths
        is_tangled = any(
            depth > 1 or (depth and role_of(op) == "Switch" and not _is_loop_switch(op))
            for op, depth in depths.items()
        )
        if is_tangled and self._counts_passes:
            return (
                "TensorFlow's dump does not say which pass of a nested loop or branch a value is of"
            )
        return None


def _is_loop_switch(op: Operation) -> bool:
    return op.inputs[1].op.type == "LoopCond"


def _import(partitions: list[GraphDef], fed: tuple[str, ...], dumped: list[Endpoint]) -> _RunGraph:
    problem = None if partitions else "has no graph, so a NaN cannot be followed to its origin"
    try:
        graph, renamed = dump_graphs.client_graph(partitions, fed, dumped)
    except ValueError as error:
        graph, renamed = dump_graphs.client_graph([], fed, dumped)
        problem = f"has a graph that cannot be used ({error}), so no NaN is followed to its origin"
    depths: dict[Operation, int] = {}
    for op in graph.get_operations():
        around = max((depths.get(producer, 0) for producer in graph_inputs(op)), default=0)
        depths[op] = max(around + {"Enter": 1, "Exit": -1}.get(role_of(op), 0), 0)
    return _RunGraph(graph, renamed, depths, problem)
