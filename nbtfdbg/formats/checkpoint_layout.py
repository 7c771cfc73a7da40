"""A checkpoint's messages, file names and keys, and the slices of a partitioned tensor.

The present format is a bundle: `PREFIX.index` says where each tensor lies in the files
`PREFIX.data-*`. The format from before TensorFlow 0.12 is one table that holds the values too.
"""

from __future__ import annotations

import struct
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tensorboard.compat.proto import tensor_pb2, tensor_shape_pb2, versions_pb2

from nbtfdbg.formats.checksums import masked_crc32c
from nbtfdbg.formats.messages import declare

_, _, BundleHeader, BundleEntry, _, _, _, OldRecord = declare(
    "checkpoint",
    {
        "Extent": {1: "int64 start", 2: "optional int64 length"},
        "Slice": {1: "repeated Extent extent"},
        "BundleHeader": {
            1: "int32 num_shards",
            2: "int32 endianness",
            3: "tensorboard.VersionDef version",
        },
        "BundleEntry": {
            1: "int32 dtype",
            2: "tensorboard.TensorShapeProto shape",
            3: "int32 shard_id",
            4: "int64 offset",
            5: "int64 size",
            6: "fixed32 crc32c",
            7: "repeated Slice slices",
        },
        "OldEntry": {
            1: "string name",
            2: "tensorboard.TensorShapeProto shape",
            3: "int32 dtype",
            4: "repeated Slice slices",
        },
        "OldHeader": {1: "repeated OldEntry tensors", 2: "tensorboard.VersionDef version"},
        "OldPart": {1: "string name", 2: "Slice slice", 3: "tensorboard.TensorProto values"},
        "OldRecord": {1: "OldHeader header", 2: "OldPart part"},
    },
    tensor_pb2,
    tensor_shape_pb2,
    versions_pb2,
)

HEADER_KEY = b""
WHOLE = -1  # the length of an extent that spans its dimension

Extents = Sequence[tuple[int, int]]  # a start and a length for each dimension


def index_path(prefix: Path) -> Path:
    return Path(f"{prefix}.index")


def data_path(prefix: Path, shard: int, count: int) -> Path:
    return Path(f"{prefix}.data-{shard:05}-of-{count:05}")


def extents_of(message: Any) -> Extents:
    return [(e.start, e.length) if e.HasField("length") else (0, WHOLE) for e in message.extent]


def slice_message(extents: Extents) -> dict[str, Any]:
    return {"extent": [{} if n == WHOLE else {"start": i, "length": n} for i, n in extents]}


def ranges_of(extents: Extents, shape: tuple[int, ...]) -> list[range]:
    ranges = [
        range(size) if length == WHOLE else range(start, start + length)
        for (start, length), size in zip(extents, shape)
    ]
    fits = all(0 <= r.start <= r.stop <= size for r, size in zip(ranges, shape))
    if len(extents) != len(shape) or not fits:
        raise ValueError(f"a slice lies outside a tensor of shape {list(shape)}")
    return ranges


def parse_slice(text: str) -> tuple[tuple[int, ...], Extents]:
    """The full shape and the extents in a text such as "10 4 0,5:-"."""
    *sizes, spans = text.split()
    extents = []
    for span in spans.split(":"):
        start, _, length = span.partition(",")
        extents.append((0, WHOLE) if span == "-" else (int(start), int(length)))
    return tuple(map(int, sizes)), extents


def slice_key(name: str, extents: Extents) -> bytes:
    """The key of one slice, in a code under which keys sort as their parts do."""
    rank = bytes([1, len(extents)]) if extents else b"\0"
    numbers = b"".join(_ordered(number) for extent in extents for number in extent)
    return b"\0" + name.encode().replace(b"\0", b"\0\xff") + b"\0\1" + rank + numbers


def _ordered(number: int) -> bytes:
    """Two's complement, with as many leading bits flipped as there are bytes."""
    count = max(number, ~number).bit_length() // 7 + 1
    flipped = number ^ (2**count - 1) << 7 * count
    return (flipped % 256**count).to_bytes(count, "big")


def string_checksums(lengths: Sequence[int], content: bytes) -> tuple[bytes, int]:
    """What a string tensor stores between its lengths and its content, and its own checksum."""
    packed = struct.pack(f"<{len(lengths)}I", *lengths)
    of_lengths = struct.pack("<I", masked_crc32c(packed))
    return of_lengths, masked_crc32c(packed + of_lengths + content)
