"""The `tfdbg_events.*` files that TensorFlow 2's `enable_dump_debug_info` writes."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from google.protobuf.message import DecodeError
from tensorboard.compat.proto import tensor_pb2

from nbtfdbg.formats.events import RecordReader
from nbtfdbg.formats.messages import declare

PREFIX = "tfdbg_events."
NO_TENSOR, CURT_HEALTH, CONCISE_HEALTH, FULL_HEALTH, SHAPE, FULL_TENSOR = 1, 2, 3, 4, 5, 7

*_, DebugEvent = declare(
    "debug_events",
    {
        "SourceFile": {1: "string file_path", 3: "repeated bytes lines"},
        "Place": {1: "int32 file_index", 2: "int32 line", 4: "string func"},
        "StackFrame": {1: "string id", 2: "Place file_line_col"},
        "CodeLocation": {2: "repeated string stack_frame_ids"},
        "Op": {
            1: "string op_type",
            2: "string op_name",
            3: "string graph_name",
            4: "string graph_id",
            6: "repeated string input_names",
            7: "int32 num_outputs",
            8: "CodeLocation code_location",
        },
        "Execution": {
            1: "string op_type",
            2: "int32 num_outputs",
            3: "string graph_id",
            4: "repeated int64 input_tensor_ids",
            5: "repeated int64 output_tensor_ids",
            6: "int32 tensor_debug_mode",
            7: "repeated tensorboard.TensorProto tensor_protos",
            8: "CodeLocation code_location",
        },
        "Trace": {
            1: "string tfdbg_context_id",
            2: "string op_name",
            3: "int32 output_slot",
            4: "int32 tensor_debug_mode",
            5: "tensorboard.TensorProto tensor_proto",
        },
        "DebugEvent": {
            1: "double wall_time",
            4: "SourceFile source_file",
            6: "StackFrame stack_frame_with_id",
            7: "Op graph_op_creation",
            9: "Execution execution",
            10: "Trace graph_execution_trace",
        },
    },
    tensor_pb2,
)


class Bookmark(NamedTuple):
    """Where an event is, so that its tensors need not stay in memory."""

    reader: RecordReader
    offset: int

    def read(self) -> Any:
        return DebugEvent.FromString(self.reader.read_at(self.offset))


class FileSet:
    """The six files of one writer. `problems` says in sentences what could not be read."""

    def __init__(self, stem: Path) -> None:
        self.stem = stem
        self.problems: list[str] = []

    def events(self, suffix: str) -> Iterator[tuple[Any, Bookmark]]:
        reader = RecordReader(f"{self.stem}.{suffix}")
        try:
            for offset, payload in reader:
                yield DebugEvent.FromString(payload), Bookmark(reader, offset)
            problem = reader.problem
        except FileNotFoundError:
            problem = "is missing"
        except DecodeError:
            problem = "holds something other than debug events"
        if problem:
            self.problems.append(f"{reader.path.name} {problem}, so the dump is incomplete.")


def file_sets(path: Path) -> list[FileSet]:
    """Those in a folder, oldest first, or the one that a file belongs to."""
    if path.is_dir():
        files = list(path.glob(f"{PREFIX}*"))
    else:
        files = [path] if path.name.startswith(PREFIX) else []
    return [FileSet(stem) for stem in sorted({file.with_suffix("") for file in files})]
