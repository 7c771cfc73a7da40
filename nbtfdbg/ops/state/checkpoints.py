"""Ops that save and restore. A replay takes their recorded outcome and touches no file."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from nbtfdbg.formats import checkpoint_layout as layout
from nbtfdbg.formats.checkpoint_reader import CheckpointReader
from nbtfdbg.formats.checkpoint_writer import (
    Saved,
    merge_bundles,
    write_bundle,
    write_old_checkpoint,
)
from nbtfdbg.graph import dtypes, errors
from nbtfdbg.graph.faults import Explanation, Fault, format_number
from nbtfdbg.graph.fixes import Fix
from nbtfdbg.graph.operation import Operation
from nbtfdbg.graph.registry import OpDef, register
from nbtfdbg.graph.shapes import Shape
from nbtfdbg.graph.state import RunContext
from nbtfdbg.ops.arrays.sources import NoOp

_ERROR_CLASSES = {
    FileNotFoundError: errors.NotFoundError,
    PermissionError: errors.PermissionDeniedError,
}


def _texts(strings: np.ndarray) -> list[str]:
    return [os.fsdecode(item) for item in strings.flat]


def _path(string: np.ndarray) -> Path:
    if string.size != 1:
        raise ValueError(f"one path is needed, not {string.size}")
    return Path(_texts(string)[0])


def _on_disk(op: Operation, context: RunContext, work: Callable[[], Any]) -> list[Any]:
    def attempt() -> list[Any]:
        try:
            return work() or []
        except errors.OpError as error:
            raise type(error)(None, op, error.message, fix=error.fix) from None
        except OSError as error:
            kind = _ERROR_CLASSES.get(type(error), errors.FailedPreconditionError)
            raise kind(None, op, f"Cannot use {error.filename}: {error.strerror}.") from None

    return context.call_outside(op, attempt)


@register
class SaveV2(OpDef):
    signature = (
        "prefix: string, tensor_names: string, shape_and_slices: string, tensors: dtypes... ->"
    )
    stateful = True
    write = staticmethod(write_bundle)

    def execute(self, op: Operation, context: RunContext, *inputs: np.ndarray) -> list[Any]:
        first = len(self.arguments.inputs) - 1
        names, values = _texts(inputs[1]), inputs[first:]
        parts = _texts(inputs[2]) if first == 3 else [""] * len(names)
        if not len(names) == len(parts) == len(values):
            raise ValueError("each tensor needs one name and one slice")
        if any(t.dtype.base_dtype in (dtypes.resource, dtypes.variant) for t in op.inputs):
            raise ValueError("handles and variants cannot be saved")
        # Another thread may update the variables while this one writes.
        tensors = list(map(Saved, names, parts, map(np.copy, values)))
        return _on_disk(op, context, lambda: self.write(_path(inputs[0]), tensors))


for _type, _slices in {"Save": "", "SaveSlices": "shapes_and_slices: string,"}.items():
    _signature = f"filename: string, tensor_names: string, {_slices} data: T... ->"
    register(SaveV2().variant(_type, signature=_signature, write=write_old_checkpoint))


@register
class RestoreV2(OpDef):
    signature = (
        "prefix: string, tensor_names: string, shape_and_slices: string -> tensors: dtypes..."
    )
    stateful = True

    def shapes(self, op: Operation) -> list[Shape]:
        found: list[Shape] = [None] * len(op.outputs)
        parts = op.inputs[2].known_value if len(op.inputs) == 3 else None
        for index, part in zip(range(len(found)), [] if parts is None else parts.flat):
            with contextlib.suppress(ValueError):  # a whole tensor's slice is an empty text
                shape, extents = layout.parse_slice(part.decode())
                found[index] = tuple(map(len, layout.ranges_of(extents, shape)))
        return found

    def execute(
        self, op: Operation, context: RunContext, prefix: np.ndarray, *wanted: np.ndarray
    ) -> list[Any]:
        return _on_disk(op, context, lambda: self.read(op, CheckpointReader(_path(prefix)), wanted))

    def read(
        self, op: Operation, reader: CheckpointReader, wanted: Sequence[np.ndarray]
    ) -> list[np.ndarray]:
        """The outputs, given the values of the inputs after the first."""
        if any(strings.size != len(op.outputs) for strings in wanted):
            raise ValueError("each tensor needs one name and one slice")
        names = _texts(wanted[0])
        parts = _texts(wanted[1]) if wanted[1:] else [""] * len(names)
        return [
            np.asarray(reader.read(name, part, tensor.dtype), order="C")
            for name, part, tensor in zip(names, parts, op.outputs)
        ]

    def explain(self, fault: Fault) -> Explanation:
        return Explanation(
            f"the checkpoint already holds {format_number(fault.value)}",
            Fix("earlier_checkpoint"),
        )


for _type, _slices in {"Restore": "", "RestoreSlice": ", shape_and_slice: string"}.items():
    _signature = f"file_pattern: string, tensor_name: string{_slices} -> tensor: dt"
    register(RestoreV2().variant(_type, signature=_signature, defaults={"preferred_shard": -1}))


@register
class MergeV2Checkpoints(OpDef):
    signature = "checkpoint_prefixes: string, destination_prefix: string ->"
    defaults = {"delete_old_dirs": True, "allow_missing_files": False}
    stateful = True

    def execute(
        self, op: Operation, context: RunContext, prefixes: np.ndarray, destination: np.ndarray
    ) -> list[Any]:
        def merge() -> None:
            sources = list(map(Path, _texts(prefixes)))
            if op.attrs["allow_missing_files"]:
                sources = [each for each in sources if layout.index_path(each).exists()] or sources
            merge_bundles(sources, _path(destination), op.attrs["delete_old_dirs"])

        return _on_disk(op, context, merge)


@register
class ShardedFilename(OpDef):
    signature = "basename: string, shard: int32, num_shards: int32 -> filename: string"

    def shapes(self, op: Operation) -> list[Shape]:
        return [()]

    def compute(self, op: Operation, name: np.ndarray, *numbers: np.ndarray) -> bytes:
        *shard, count = (number.item() for number in numbers)
        return name.item() + (b"-%05d" % shard[0] if shard else b"-?????") + b"-of-%05d" % count


register(
    ShardedFilename().variant(
        "ShardedFilespec", signature="basename: string, num_shards: int32 -> filename: string"
    )
)

# TensorFlow 2 puts this hint about memory before it saves a variable. Ours are never copied so.
register(NoOp().variant("DisableCopyOnRead", signature="resource: resource ->", stateful=True))
