"""Writing checkpoints that TensorFlow restores."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nbtfdbg.formats import checkpoint_layout as layout
from nbtfdbg.formats.checksums import masked_crc32c
from nbtfdbg.formats.files import replacing
from nbtfdbg.formats.sorted_table import read_table, varints, write_table
from nbtfdbg.formats.tensors import encode_listed, encode_shape
from nbtfdbg.graph import dtypes

_VERSION = {"producer": 1}


class Saved(NamedTuple):
    """A tensor, or the `part` of it that a text such as "10 4 0,5:-" names."""

    name: str
    part: str
    value: np.ndarray


def _described(
    tensors: Iterable[Saved], entries: dict[str, Any]
) -> Iterator[tuple[Saved, layout.Extents, bool]]:
    """Each tensor with its extents and whether they are whole. Notes its full form in `entries`."""
    for saved in tensors:
        name, part, value = saved
        whole = [(0, layout.WHOLE)] * value.ndim
        shape, extents = layout.parse_slice(part) if part else (value.shape, whole)
        if tuple(map(len, layout.ranges_of(extents, shape))) != value.shape:
            raise ValueError(f"{name} has shape {list(value.shape)}, unlike the slice {part!r}")
        if not name or (name in entries and extents == whole):
            raise ValueError(f"the name {name!r} is empty or is given twice")
        dtype = dtypes.as_dtype(value.dtype).as_datatype_enum
        entries.setdefault(name, {"dtype": dtype, "shape": encode_shape(shape), "slices": []})
        entries[name]["slices"].append(layout.slice_message(extents))
        yield saved, extents, extents == whole


def write_bundle(prefix: Path, tensors: Iterable[Saved]) -> None:
    entries: dict[str, Any] = {}
    index = {}
    with replacing(layout.data_path(prefix, 0, 1)) as file:
        for (name, _, value), extents, is_whole in _described(tensors, entries):
            data, checksum = _encoded(value)
            key = name.encode() if is_whole else layout.slice_key(name, extents)
            index[key] = layout.BundleEntry(
                dtype=entries[name]["dtype"],
                shape=encode_shape(value.shape),
                offset=file.tell(),
                size=len(data),
                crc32c=checksum,
            )
            file.write(data)
    for name, entry in entries.items():
        index.setdefault(name.encode(), layout.BundleEntry(**entry))
    _write_index(prefix, index, 1)


def _encoded(value: np.ndarray) -> tuple[bytes, int]:
    if value.dtype != object:
        data = value.tobytes()
        return data, masked_crc32c(data)
    lengths, content = [len(item) for item in value.flat], b"".join(value.flat)
    of_lengths, checksum = layout.string_checksums(lengths, content)
    return varints(lengths) + of_lengths + content, checksum


def _write_index(prefix: Path, entries: dict[bytes, Any], shard_count: int) -> None:
    header = layout.BundleHeader(num_shards=shard_count, version=_VERSION)
    _write_messages(layout.index_path(prefix), {layout.HEADER_KEY: header, **entries})


def _write_messages(path: Path, messages: dict[bytes, Any]) -> None:
    with replacing(path) as file:
        write_table(file, {key: each.SerializeToString() for key, each in messages.items()})


def merge_bundles(sources: Sequence[Path], prefix: Path, removes_folders: bool) -> None:
    """Makes the sources' data files the shards of one checkpoint, and removes their indexes."""
    merged: dict[bytes, Any] = {}
    shards: list[Path] = []
    for source in sources:
        with layout.index_path(source).open("rb") as file:
            records = read_table(file)
        count = layout.BundleHeader.FromString(records.pop(layout.HEADER_KEY, b"")).num_shards
        for key, record in records.items():
            entry = layout.BundleEntry.FromString(record)
            entry.shard_id += len(shards)
            if merged.setdefault(key, entry) is not entry:
                if not entry.slices:
                    raise ValueError(f"{key!r} is in two of the checkpoints")
                merged[key].slices.extend(entry.slices)
        for shard in range(count):
            shards.append(layout.data_path(source, shard, count).resolve(strict=True))
    prefix.parent.mkdir(parents=True, exist_ok=True)
    for number, path in enumerate(shards):
        path.replace(layout.data_path(prefix, number, len(shards)))
    _write_index(prefix, merged, len(shards))
    for source in set(sources) - {prefix}:
        layout.index_path(source).unlink()
        if removes_folders:
            with contextlib.suppress(OSError):  # it stays while anything else is in it
                source.parent.rmdir()


def write_old_checkpoint(path: Path, tensors: Iterable[Saved]) -> None:
    entries: dict[str, Any] = {}
    records = {}
    for (name, _, value), extents, _ in _described(tensors, entries):
        part = {
            "name": name,
            "slice": layout.slice_message(extents),
            "values": encode_listed(value),
        }
        records[layout.slice_key(name, extents)] = layout.OldRecord(part=part)
    listed = [{"name": name, **entry} for name, entry in entries.items()]
    records[layout.HEADER_KEY] = layout.OldRecord(header={"tensors": listed, "version": _VERSION})
    _write_messages(path, records)
