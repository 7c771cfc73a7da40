"""What is in the folder of one dumped run. Nothing is read before it is asked for."""

from __future__ import annotations

import contextlib
import functools
import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError
from tensorboard.compat.proto.graph_pb2 import GraphDef

from nbtfdbg.formats import dump_files


class DebugTensorDatum:
    """One dumped value: its file, and what the file's name says."""

    def __init__(self, dump_root: str | os.PathLike[str], debug_dump_rel_path: str) -> None:
        device, _, below = debug_dump_rel_path.replace(os.sep, "/").partition("/")
        parts = dump_files.parse_tensor_path(below)
        self.node_name, self.output_slot, self.debug_op, self.extended_timestamp = parts
        self.timestamp = int(self.extended_timestamp.partition("-")[0])
        self.device_name = _device_of(device)
        self.file_path = os.path.join(dump_root, debug_dump_rel_path)
        self.tensor_name = f"{self.node_name}:{self.output_slot}"
        self.watch_key = f"{self.tensor_name}:{self.debug_op}"

    @property
    def dump_size_bytes(self) -> int:
        return os.path.getsize(self.file_path)

    def get_tensor(self) -> Any:
        """An array, or an `InconvertibleTensorProto`."""
        value, _ = dump_files.read_tensor(self.file_path)
        return value.copy() if isinstance(value, np.ndarray) else value

    def __repr__(self) -> str:
        return f"<DebugTensorDatum {self.watch_key} at {self.extended_timestamp}>"


@functools.lru_cache(maxsize=64)
def _device_of(folder: str) -> str:
    is_ours = folder in (dump_files.BEFORE_UPDATES, dump_files.AFTER_UPDATES)
    return folder if is_ours else dump_files.device_of(folder)


def _time_of(datum: DebugTensorDatum) -> list[int]:
    return [*map(int, datum.extended_timestamp.split("-"))]


class RunFolder:
    """Each of `problems` completes a sentence about the folder. `strays` are whole sentences."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.problems: list[str] = []
        self._names = sorted(os.listdir(path))
        self.devices = {
            _device_of(name): name
            for name in self._names
            if name.startswith(dump_files.DEVICE_PREFIX)
        }
        self.status = self._read_status()

    def note(self, problem: str) -> None:
        if problem not in self.problems:
            self.problems.append(problem)

    @functools.cached_property
    def core_metadata(self) -> list[dump_files.CoreMetadata]:
        return self._read_each(dump_files.CORE_PREFIX, dump_files.read_core_metadata)

    def messages(self, prefix: str) -> list[str]:
        events = self._read_each(prefix, lambda path: dump_files.read_event(path, "log_message"))
        return [event.log_message.message for event in events]

    @property
    def data(self) -> list[DebugTensorDatum]:
        """In time order."""
        return self._listing[0]

    @property
    def data_and_updates(self) -> list[DebugTensorDatum]:
        """With the variables around each update that spoiled one. `device_name` tells those."""
        names = {dump_files.BEFORE_UPDATES, dump_files.AFTER_UPDATES}.intersection(self._names)
        files = (path for name in names for path in (self.path / name).rglob("*"))
        updates = []
        for path in filter(Path.is_file, files):
            with contextlib.suppress(ValueError):  # a stray
                updates.append(DebugTensorDatum(self.path, str(path.relative_to(self.path))))
        return sorted([*self.data, *updates], key=_time_of) if updates else self.data

    @property
    def strays(self) -> list[str]:
        return self._listing[2]

    def load(self, datum: DebugTensorDatum) -> tuple[Any, tuple[int, ...] | None] | None:
        """The value and its iteration, or None with a note if the file cannot be read."""
        try:
            return dump_files.read_tensor(datum.file_path)
        except (OSError, ValueError):
            self.note("has tensor files that are cut short, damaged or gone, which are left out")
            return None

    def graphs(self) -> dict[str, GraphDef]:
        graphs = {}
        for device, path in self._listing[1].items():
            try:
                graphs[device] = GraphDef.FromString(
                    dump_files.read_event(path, "graph_def").graph_def
                )
            except (DecodeError, OSError, ValueError):
                self.note("has a graph file that is cut short or damaged")
        return graphs

    def forget_listing(self) -> None:
        """Frees the memory; a long dump has millions of files."""
        vars(self).pop("_listing", None)

    @functools.cached_property
    def _listing(self) -> tuple[list[DebugTensorDatum], dict[str, str], list[str]]:
        data, graphs, strays = [], {}, []
        root = str(self.path)
        for device, name in self.devices.items():
            for folder, _, files in os.walk(os.path.join(root, name)):
                below = os.path.relpath(folder, root)
                for file in sorted(files):
                    if file.startswith(dump_files.GRAPH_PREFIX):
                        graphs[device] = os.path.join(folder, file)
                    elif file != ".DS_Store":
                        try:
                            data.append(DebugTensorDatum(root, os.path.join(below, file)))
                        except ValueError as error:
                            strays.append(f"In {self.path}, {error}")
        data.sort(key=_time_of)
        # Files are written in this order, so only the last can be unfinished.
        if data and self.load(data[-1]) is None:
            data.pop()
        return data, graphs, strays

    def _read_each(self, prefix: str, read: Callable[[Path], Any]) -> list[Any]:
        found = []
        for name in self._names:
            if name.startswith(prefix):
                try:
                    found.append(read(self.path / name))
                except (OSError, ValueError):
                    self.note("has a metadata file that is cut short or damaged")
        return found

    def _read_status(self) -> dict[str, Any]:
        if dump_files.STATUS_FILE not in self._names:
            return {}
        try:
            status = dict(json.loads((self.path / dump_files.STATUS_FILE).read_bytes()))
        except (OSError, RecursionError, TypeError, ValueError):
            status = {}
        if "stopped" in status:
            self.note(f"was cut short, since {status['stopped']}")
        elif not status:
            self.note("is unfinished: it is still being written, or its writer was stopped")
        return status
