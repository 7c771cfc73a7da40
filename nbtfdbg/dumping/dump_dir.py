"""`DebugDumpDir`: tfdbg's queries on the folder of one run."""

from __future__ import annotations

import collections
import os
import re
import warnings
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
from tensorboard.compat.proto.graph_pb2 import GraphDef

from nbtfdbg.dumping.graph_queries import GraphQueries, only_device
from nbtfdbg.formats import dump_files
from nbtfdbg.runs.trace import has_nonfinite
from nbtfdbg.storage.dumps.folder import DebugTensorDatum, RunFolder

Predicate = Callable[[DebugTensorDatum, Any], Any]


class WatchKeyDoesNotExistInDebugDumpDirError(ValueError):
    """The dump has nothing from that node, slot and debug op."""


def has_inf_or_nan(datum: DebugTensorDatum, tensor: object) -> bool:
    """A predicate for `DebugDumpDir.find`."""
    return isinstance(tensor, np.ndarray | np.generic) and has_nonfinite(np.asarray(tensor))


class DebugDumpDir(GraphQueries):
    """The dump of one run. `partition_graphs` take the place of the graphs in the folder.

    `validate` checks that each dumped node is in its graph, and was dumped after its inputs.
    If the dump is cut short or still growing, it has what can be read, and a warning says so.
    """

    def __init__(
        self,
        dump_root: str | os.PathLike[str],
        partition_graphs: Iterable[GraphDef] | None = None,
        validate: bool = True,
    ) -> None:
        path = Path(dump_root).expanduser()
        if not path.is_dir():
            raise FileNotFoundError(f"There is no folder {path} to read a dump from.")
        self._folder = folder = RunFolder(path)
        if folder.strays:
            raise ValueError(folder.strays[0])
        self.dumped_tensor_data = folder.data
        self._by_key: dict[str, dict[str, list[DebugTensorDatum]]] = {}
        self._keys: dict[str, dict[str, dict[str, None]]] = collections.defaultdict(dict)
        for datum in folder.data:
            key, device = datum.watch_key, datum.device_name
            self._by_key.setdefault(key, {}).setdefault(device, []).append(datum)
            self._keys[datum.node_name].setdefault(device, {})[key] = None
        given = {_device_of(graph, folder): graph for graph in partition_graphs or ()}
        try:
            super().__init__(given or folder.graphs())
            if validate and self.loaded_partition_graphs():
                self._validate(folder.data)
        except ValueError as error:
            raise ValueError(f"In {path}, {error}") from None
        if not folder.devices and any(map(dump_files.RUN_FOLDER.fullmatch, os.listdir(path))):
            folder.note("holds whole runs: give one of them, or use nbtfdbg.open")
        self._warn()

    @property
    def size(self) -> int:
        return len(self.dumped_tensor_data)

    @property
    def t0(self) -> int | None:
        """The time of the first dump, in microseconds."""
        return self.dumped_tensor_data[0].timestamp if self.dumped_tensor_data else None

    @property
    def core_metadata(self) -> Any:
        return _one_or_list(self._folder.core_metadata)

    @property
    def run_fetches_info(self) -> Any:
        return _one_or_list(self._folder.messages(dump_files.FETCHES_FILE))

    @property
    def run_feed_keys_info(self) -> Any:
        return _one_or_list(self._folder.messages(dump_files.FEED_KEYS_FILE))

    def devices(self) -> list[str]:
        return list(self._folder.devices)

    def find(
        self,
        predicate: Predicate,
        first_n: int = 0,
        device_name: str | None = None,
        exclude_node_names: str | None = None,
    ) -> list[DebugTensorDatum]:
        """The first `first_n` data, or all, for which `predicate(datum, tensor)` holds."""
        found = []
        for datum in self.dumped_tensor_data:
            if device_name not in (None, datum.device_name) or (
                exclude_node_names and re.match(exclude_node_names, datum.node_name)
            ):
                continue
            loaded = self._folder.load(datum)
            if loaded is not None and predicate(datum, loaded[0]):
                found.append(datum)
                if len(found) == first_n:
                    break
        self._warn()
        return found

    def debug_watch_keys(self, node_name: str, device_name: str | None = None) -> list[str]:
        return list(only_device(self._keys.get(node_name, {}), node_name, device_name) or ())

    def watch_key_to_data(
        self, debug_watch_key: str, device_name: str | None = None
    ) -> list[DebugTensorDatum]:
        by_device = self._by_key.get(debug_watch_key, {})
        return list(only_device(by_device, debug_watch_key, device_name) or ())

    def get_tensors(
        self, node_name: str, output_slot: int, debug_op: str, device_name: str | None = None
    ) -> list[Any]:
        """One value for each time that the node ran. So too for the next three methods."""
        return [d.get_tensor() for d in self._data(node_name, output_slot, debug_op, device_name)]

    def get_tensor_file_paths(
        self, node_name: str, output_slot: int, debug_op: str, device_name: str | None = None
    ) -> list[str]:
        return [d.file_path for d in self._data(node_name, output_slot, debug_op, device_name)]

    def get_rel_timestamps(
        self, node_name: str, output_slot: int, debug_op: str, device_name: str | None = None
    ) -> list[int]:
        data = self._data(node_name, output_slot, debug_op, device_name)
        return [datum.timestamp - self.dumped_tensor_data[0].timestamp for datum in data]

    def get_dump_sizes_bytes(
        self, node_name: str, output_slot: int, debug_op: str, device_name: str | None = None
    ) -> list[int]:
        data = self._data(node_name, output_slot, debug_op, device_name)
        return [datum.dump_size_bytes for datum in data]

    def _data(self, node: str, slot: int, op: str, device: str | None) -> list[DebugTensorDatum]:
        if data := self.watch_key_to_data(f"{node}:{slot}:{op}", device):
            return data
        raise WatchKeyDoesNotExistInDebugDumpDirError(f"The dump has no {node}:{slot}:{op}.")

    def _warn(self) -> None:
        while self._folder.problems:
            problem = self._folder.problems.pop()
            warnings.warn(f"{self._folder.path} {problem}.", RuntimeWarning, stacklevel=3)


def _one_or_list(items: list[Any]) -> Any:
    return items[0] if len(items) == 1 else items


def _device_of(graph: GraphDef, folder: RunFolder) -> str:
    stated = (node.device for node in graph.node if node.device in folder.devices)
    return next(stated, None) or next(iter(folder.devices), dump_files.DEVICE)
