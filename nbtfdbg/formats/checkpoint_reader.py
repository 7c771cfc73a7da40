"""Reading checkpoints: sharded, sliced or compressed, with every checksum verified.

No size that a file declares is allocated before the bytes for it are known to be there.
"""

from __future__ import annotations

import contextlib
import glob
import io
import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from nbtfdbg.formats import checkpoint_layout as layout
from nbtfdbg.formats.checksums import masked_crc32c
from nbtfdbg.formats.files import check_has_content
from nbtfdbg.formats.sorted_table import read_table, read_varint
from nbtfdbg.formats.tensors import listed_values
from nbtfdbg.graph import dtypes
from nbtfdbg.graph.dtypes import DType
from nbtfdbg.graph.errors import DataLossError, InvalidArgumentError, NotFoundError
from nbtfdbg.graph.fixes import Fix


def table_files(prefix: Path) -> list[Path]:
    """A bundle's index, or the shards of a checkpoint in the old format, or nothing."""
    for path in (layout.index_path(prefix), prefix):
        if path.is_file():
            return [path]
    pattern = glob.escape(str(prefix).partition("-?????-of-")[0])
    return sorted(map(Path, glob.glob(f"{pattern}-{'[0-9]' * 5}-of-{'[0-9]' * 5}")))


@contextlib.contextmanager
def _blaming(path: Path) -> Iterator[None]:
    try:
        yield
    except (ValueError, DecodeError, OSError) as error:
        kind = DataLossError if path.exists() else NotFoundError
        cause = "it is damaged" if isinstance(error, DecodeError) else error
        raise kind(None, None, f"Cannot read {path}: {cause}.") from None


class CheckpointReader:
    """The tensors of one checkpoint by name. The public methods are TensorFlow's."""

    def __init__(self, filepattern: str | bytes | os.PathLike[str]) -> None:
        self._prefix = prefix = Path(os.fsdecode(filepattern))
        self._files = table_files(prefix)
        if not self._files:
            index = layout.index_path(prefix)
            raise NotFoundError(None, None, f"There is no checkpoint {prefix}: {index} is missing.")
        self._records: dict[bytes, bytes] = {}
        self._entries: dict[str, Any] = {}
        self._header: Any = None  # None in the old format
        for path in self._files:
            with _blaming(path):
                check_has_content(path)
                with path.open("rb") as file:
                    self._add_table(read_table(file), is_bundle=path.suffix == ".index")

    def _add_table(self, records: dict[bytes, bytes], is_bundle: bool) -> None:
        if layout.HEADER_KEY not in records:
            raise ValueError("it is not a checkpoint")
        header = records.pop(layout.HEADER_KEY)
        self._records.update(records)
        if is_bundle:
            self._header = layout.BundleHeader.FromString(header)
            if self._header.endianness:
                raise ValueError("it was written on a big-endian machine")
            for key, record in records.items():
                if not key.startswith(b"\0"):  # which marks a slice
                    self._entries[key.decode()] = layout.BundleEntry.FromString(record)
            return
        for entry in layout.OldRecord.FromString(header).header.tensors:
            if self._entries.setdefault(entry.name, entry) is not entry:
                self._entries[entry.name].slices.extend(entry.slices)

    def has_tensor(self, tensor_str: str) -> bool:
        return tensor_str in self._entries

    def get_variable_to_shape_map(self) -> dict[str, list[int]]:
        return {name: list(_shape(entry)) for name, entry in self._entries.items()}

    def get_variable_to_dtype_map(self) -> dict[str, DType]:
        return {name: dtypes.from_wire(entry.dtype) for name, entry in self._entries.items()}

    def debug_string(self) -> bytes:
        types, shapes = self.get_variable_to_dtype_map(), self.get_variable_to_shape_map()
        return "".join(f"{name} ({types[name].name}) {shapes[name]}\n" for name in types).encode()

    def get_tensor(self, tensor_str: str) -> Any:
        array = self.read(tensor_str)
        return array.copy() if array.ndim else array[()]

    def read(self, name: str, part: str = "", dtype: DType | None = None) -> np.ndarray:
        """A tensor, or the `part` of it that a text such as "10 4 0,5:-" names. Do not write it."""
        if name not in self._entries:
            message = f"The checkpoint {self._prefix} has no tensor named {name}."
            fix = Fix("compare_checkpoint")
            raise NotFoundError(None, None, message, fix=fix)
        entry = self._entries[name]
        shape, held = _shape(entry), dtypes.from_wire(entry.dtype)
        full, extents = layout.parse_slice(part) if part else (shape, None)
        if full != shape or dtype not in (None, held):
            raise InvalidArgumentError(
                None,
                None,
                f"In {self._prefix}, {name} is {held.name} {list(shape)}, "
                f"not {(dtype or held).name} {list(full)}.",
            )
        whole = [range(size) for size in shape]
        wanted = whole if extents is None else layout.ranges_of(extents, shape)
        with _blaming(self._files[0]):
            if held.numpy == object and held is not dtypes.string:
                raise ValueError(f"{name} holds {held.name} values, which only TensorFlow reads")
            if entry.slices:
                return self._assemble(name, entry, wanted)
            return self._stored(name, entry)[_within(wanted, whole)]

    def _assemble(self, name: str, entry: Any, wanted: list[range]) -> np.ndarray:
        pieces, budget = [], self._stored_bytes()
        for extents in map(layout.extents_of, entry.slices):
            held = layout.ranges_of(extents, _shape(entry))
            common = [
                range(max(a.start, b.start), min(a.stop, b.stop)) for a, b in zip(held, wanted)
            ]
            if all(common):
                piece = self._slice(name, extents, entry.dtype).reshape([len(r) for r in held])
                pieces.append((_within(common, wanted), piece[_within(common, held)]))
                if (budget := budget - piece.size) < 0:
                    raise ValueError(f"the slices of {name} are larger than the checkpoint")
        shape = [len(each) for each in wanted]
        if sum(piece.size for _, piece in pieces) >= math.prod(shape):
            array = np.empty(shape, dtypes.from_wire(entry.dtype).numpy)
            filled = np.zeros(shape, bool)
            for place, piece in pieces:
                array[place], filled[place] = piece, True
            if filled.all():
                return array
        raise ValueError(f"some slices of {name} are missing")

    def _stored_bytes(self) -> int:
        if self._header is None:
            return sum(map(len, self._records.values()))
        shards = self._prefix.parent.glob(f"{glob.escape(self._prefix.name)}.data-*")
        return (
            sum(path.stat().st_size for path in shards) or 2**63
        )  # a read will say what is missing

    def _slice(self, name: str, extents: layout.Extents, dtype: int) -> np.ndarray:
        record = self._records.get(layout.slice_key(name, extents))
        if record is None:
            raise ValueError(f"a slice of {name} is missing")
        if self._header is None:
            values = layout.OldRecord.FromString(record).part.values
            return listed_values(values, dtypes.from_wire(dtype))
        entry = layout.BundleEntry.FromString(record)
        if entry.dtype != dtype:
            raise ValueError(f"a slice of {name} has another dtype than the whole")
        return self._stored(name, entry)

    def _stored(self, name: str, entry: Any) -> np.ndarray:
        if self._header is None:
            raise ValueError(f"it has no values for {name}")
        dtype, shape = dtypes.from_wire(entry.dtype), _shape(entry)
        path = layout.data_path(self._prefix, entry.shard_id, self._header.num_shards)
        with _blaming(path):
            if not 0 <= entry.offset <= entry.offset + entry.size <= _size_of(path):
                check_has_content(path)
                raise ValueError(f"it is cut short, and ends before {name} does")
            with path.open("rb") as file:
                file.seek(entry.offset)
                data = file.read(entry.size)
            if dtype is dtypes.string:
                values, checksum = _strings(data, math.prod(shape))
            else:
                values, checksum = np.frombuffer(data, dtype.numpy), masked_crc32c(data)
            if checksum != entry.crc32c or values.size != math.prod(shape):
                check_has_content(path)
                raise ValueError(f"it is damaged: {name} fails its checksum")
            return values.reshape(shape)


def _size_of(path: Path) -> int:
    return path.stat().st_size if path.is_file() else -1


def _shape(entry: Any) -> tuple[int, ...]:
    return tuple(dim.size for dim in entry.shape.dim)


def _within(inner: list[range], outer: list[range]) -> Any:
    """The index of `inner` in an array of `outer`. It gives an array even for a scalar."""
    return (*(slice(a.start - b.start, a.stop - b.start) for a, b in zip(inner, outer)), ...)


def _strings(data: bytes, count: int) -> tuple[np.ndarray, int | None]:
    """The strings and the checksum that they should have, which is None if they are malformed."""
    stream = io.BytesIO(data)
    lengths = [read_varint(stream) for _ in range(min(count, len(data)))]
    stated, start = stream.read(4), stream.tell()
    if sum(lengths) != len(data) - start or max(lengths, default=0) >= 2**32:
        return np.empty(0, object), None
    expected, checksum = layout.string_checksums(lengths, data[start:])
    strings = np.array([stream.read(length) for length in lengths], object)
    return strings, checksum if stated == expected else None
