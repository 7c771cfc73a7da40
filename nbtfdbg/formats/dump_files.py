"""The names and contents of the files in a tfdbg dump. Each file is one bare `Event`."""

from __future__ import annotations

import functools
import hashlib
import json
import re
import struct
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

import numpy as np
from google.protobuf.message import DecodeError
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.compat.proto.tensor_pb2 import TensorProto

from nbtfdbg.formats.tensors import decode_whole_tensor, encode_shape
from nbtfdbg.graph import dtypes

IDENTITY, NAN_COUNT, SUMMARY = "DebugIdentity", "DebugNanCount", "DebugNumericSummary"
DEVICE = "/job:localhost/replica:0/task:0/device:CPU:0"
FETCHES_FILE = "_tfdbg_fetches_info_"
FEED_KEYS_FILE = "_tfdbg_feed_keys_info_"
CORE_PREFIX = "_tfdbg_core_metadata_"
DEVICE_PREFIX = "_tfdbg_device_"
GRAPH_PREFIX = "_tfdbg_graph_"
# Ours alone, and only in a run that is under way, failed or was cut short.
STATUS_FILE = "_nbtfdbg_status"
# Ours alone, and laid out as a device's folder is, with an input's number for the slot. They have
# the resource variables of each op that spoiled one, for which tfdbg has no place.
BEFORE_UPDATES, AFTER_UPDATES = "_nbtfdbg_before_updates", "_nbtfdbg_after_updates"
RUN_FOLDER = re.compile(r"run_(\d+)_(\d+)")

_TENSOR_FILE = re.compile(r"(?s)(.+)_(\d{1,5})_([^_/]+)_(\d+(?:-\d+)?)")
_ITERATION = "nbtfdbg iteration "
_EMPTY_PART = "%_"
_LONGEST_PART, _LONGEST_PATH = 200, 1000
_WALL_TIME = struct.Struct("<Bd")


class CoreMetadata(NamedTuple):
    global_step: int
    session_run_index: int
    executor_step_index: int
    input_names: list[str]
    output_names: list[str]
    target_nodes: list[str]


class InconvertibleTensorProto:
    """Stands for a dumped tensor that is no array: a handle, or a variable without a value."""

    def __init__(self, tensor_proto: TensorProto, initialized: bool = True) -> None:
        self._proto = tensor_proto
        self.initialized = initialized

    def __str__(self) -> str:
        return ("" if self.initialized else "Uninitialized tensor:\n") + str(self._proto)


def device_folder(device: str) -> str:
    return DEVICE_PREFIX + device.replace("/", ",").replace(":", "_")


def device_of(folder: str) -> str:
    parts = folder.removeprefix(DEVICE_PREFIX).split(",")
    return "/".join(re.sub(r"^(device:.+)_", r"\1:", p.replace("_", ":", 1)) for p in parts)


def escape_name(name: str) -> str:
    """A node's name as a relative path that stays inside its folder. Usual names do not change."""
    path = "/".join(map(_escape_part, name.split("/")))
    return path if len(path) <= _LONGEST_PATH else _shortened(path.replace("/", "%2F"))


def unescape_name(name: str) -> str:
    return unquote(name.replace(_EMPTY_PART, "")) if "%" in name else name


def _escape_part(part: str) -> str:
    part = quote(part, safe=">", errors="surrogatepass")
    if part in (".", "..") or part.startswith("_tfdbg_"):
        part = f"%{ord(part[0]):02X}{part[1:]}"
    return _shortened(part) if len(part) > _LONGEST_PART else part or _EMPTY_PART


def _shortened(text: str) -> str:
    return f"{text[:100].rstrip('%')}-{hashlib.sha256(text.encode()).hexdigest()[:16]}"


def parse_tensor_path(path: str) -> tuple[str, int, str, str]:
    """The node, slot, debug op and timestamp in a path below a device's folder."""
    match = _TENSOR_FILE.fullmatch(path)
    if match is None:
        raise ValueError(f"{path!r} is not named like a dumped tensor: NODE_SLOT_DEBUGOP_TIME.")
    return unescape_name(match[1]), int(match[2]), match[3], match[4]


def message_event(message: str, wall_time: float = 0.0) -> bytes:
    text = message.encode(errors="backslashreplace").decode()
    return Event(wall_time=wall_time, log_message={"message": text}).SerializeToString()


def tensor_event_head(node: str, slot: int, debug_op: str, proto: TensorProto, size: int) -> bytes:
    """A tensor's event up to `size` bytes of content, which can so be written from where it is."""
    about = {"device": DEVICE, "outputSlot": slot, "numChunks": 1, "chunkIndex": 0}
    value = Summary.Value(
        tag=node,
        node_name=f"{node}:{slot}:{debug_op}",
        metadata={
            "plugin_data": {"plugin_name": "debugger", "content": json.dumps(about).encode()}
        },
    )
    head = proto.SerializeToString() + (_field_head(4, size) if size else b"")
    head = value.SerializeToString() + _field_head(8, len(head) + size) + head
    head = _field_head(1, len(head) + size) + head
    return _field_head(5, len(head) + size) + head


def bare_tensor(dtype: dtypes.DType, shape: Any) -> TensorProto:
    return TensorProto(dtype=dtype.base_dtype.as_datatype_enum, tensor_shape=encode_shape(shape))


def time_field(microseconds: int) -> bytes:
    return _WALL_TIME.pack(9, microseconds)


@functools.lru_cache(maxsize=4096)
def iteration_field(iteration: tuple[int, ...]) -> bytes:
    """tfdbg has no place for the pass through a loop, so it goes where its reader does not look."""
    writer = _ITERATION + ",".join(map(str, iteration))
    return Event(source_metadata={"writer": writer}).SerializeToString() if iteration else b""


def _field_head(number: int, size: int) -> bytes:
    head = bytearray([number << 3 | 2])
    while size > 0x7F:
        head.append(size & 0x7F | 0x80)
        size >>= 7
    return bytes([*head, size])


def read_event(path: str | Path, field: str) -> Event:
    """Raises `ValueError` unless the file is a whole event whose payload is `field`."""
    try:
        event = Event.FromString(Path(path).read_bytes())
    except DecodeError:
        event = Event()
    if event.WhichOneof("what") != field or (field == "summary" and not event.summary.value):
        raise ValueError(f"{path} is cut short, damaged or still being written.")
    return event


def read_core_metadata(path: Path) -> CoreMetadata:
    message = read_event(path, "log_message").log_message.message
    try:
        fields = json.loads(message)
        core = CoreMetadata(*(fields[name] for name in CoreMetadata._fields))
        if all(isinstance(name, str) for names in core[3:] for name in names):
            return core
    except (KeyError, RecursionError, TypeError, ValueError):
        pass
    raise ValueError(f"{path} does not hold a run's core metadata.")


def read_tensor(path: str | Path) -> tuple[Any, tuple[int, ...] | None]:
    """The value, and the pass through the loops around it if the writer noted that."""
    event = read_event(path, "summary")
    writer = event.source_metadata.writer
    passes = writer.removeprefix(_ITERATION).split(",") if writer.startswith(_ITERATION) else None
    return value_of(event.summary.value[0].tensor), passes and tuple(map(int, passes))


def value_of(proto: TensorProto) -> np.ndarray | InconvertibleTensorProto:
    dtype = dtypes.from_wire(proto.dtype).base_dtype
    has_values = bool(proto.tensor_content) or any(
        field.name.endswith("_val") for field, _ in proto.ListFields()
    )
    is_empty = any(dim.size == 0 for dim in proto.tensor_shape.dim)
    if not (has_values or is_empty) or dtype is dtypes.unknown:
        return InconvertibleTensorProto(proto, initialized=False)
    if dtype.numpy == object and dtype is not dtypes.string:
        return InconvertibleTensorProto(proto)
    return decode_whole_tensor(proto)
