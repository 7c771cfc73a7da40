"""The file itself: a zip of a version mark, one JSON document and the arrays that it refers to."""

from __future__ import annotations

import functools
import io
import json
import math
import os
import zipfile
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np
from google.protobuf.message import DecodeError

from nbtfdbg.formats.files import replacing
from nbtfdbg.formats.tensors import MOST_TENSOR_BYTES
from nbtfdbg.graph import dtypes
from nbtfdbg.kernels.memory import require_room

VERSION = 1
MOST_DOCUMENT_BYTES = 2**29

_MARK, _DOCUMENT, _ARRAYS = "nbtfdbg.json", "recording.json", "arrays.bin"
_MOST_MARK_BYTES = 4096
_MOST_JSON_GROWTH = 24  # bytes of objects for one of text, as in "{},"
_NAME_OFFSET = 30  # of the first member's name, in any zip
_ALIGNMENT = 16
_SMALL = 4096  # bytes; a recording copies such arrays for each run, so equal ones are looked for
_CHUNK = 2**22
_LENGTH = np.dtype("<i8")

# What a document raises if its parts are of the wrong kinds or do not fit together.
MALFORMED = (
    ArithmeticError,
    AttributeError,
    DecodeError,
    LookupError,
    RuntimeError,
    TypeError,
    ValueError,
)


class UnreadableError(ValueError):
    """Its message says why a file cannot be opened."""


class UnsavableError(TypeError):
    """A value is of a kind that the format has no place for."""


class ArrayWriter:
    """Streams arrays into the file, each once, and numbers them."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = io.BufferedWriter(stream, _CHUNK)
        self._size = 0
        self._forms: dict[tuple[Any, ...], int] = {}
        self._form_of: list[int] = []
        self._offsets: list[int] = []
        self._numbers: dict[Any, int] = {}
        self.written: list[np.ndarray] = []  # kept alive, so no other array takes their identity

    def add(self, array: np.ndarray) -> int:
        is_small = array.nbytes < _SMALL and not array.dtype.hasobject
        key = (array.dtype, array.shape, array.tobytes()) if is_small else id(array)
        number = self._numbers.get(key)
        if number is None:
            if not is_storable(array):
                raise UnsavableError(f"an array of {array.dtype} cannot be stored")
            is_repeated = not is_small and array.size > 1 and not any(array.strides)
            content = _content(array.flat[:1] if is_repeated else array)
            form = array.dtype, array.shape, is_repeated
            number = self._numbers[key] = len(self._offsets)
            self._form_of.append(self._forms.setdefault(form, len(self._forms)))
            self._offsets.append(self._size)
            self._size += self._stream.write(content)
            self._size += self._stream.write(bytes(-self._size % _ALIGNMENT))
            self.written.append(array)
        return number

    def finish(self) -> dict[str, Any]:
        """The index by which `ArrayReader` finds them."""
        self._stream.flush()
        forms = [
            {"dtype": dtypes.as_dtype(dtype).name, "shape": shape, "repeated": is_repeated}
            for dtype, shape, is_repeated in self._forms
        ]
        return {"forms": forms, "form": self._form_of, "offset": self._offsets}


def is_storable(value: Any) -> bool:
    """Whether it is an array of numbers or strings. Handles, and types that we lack, are not."""
    if not (isinstance(value, np.ndarray) and _has_name(value.dtype)):
        return False
    return not value.dtype.hasobject or all(isinstance(item, bytes) for item in value.flat)


@functools.cache
def _has_name(dtype: np.dtype) -> bool:
    """Whether its name stands for the same bytes when it is read."""
    try:
        return dtypes.as_dtype(dtype).numpy == dtype
    except TypeError:
        return False


def _content(array: np.ndarray) -> bytes | memoryview:
    if not array.dtype.hasobject:
        return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
    items = list(array.flat)
    return np.array(list(map(len, items)), _LENGTH).tobytes() + b"".join(items)


class ArrayReader:
    """Gives the same read-only array for the same number. Those in `known` need no `data`."""

    def __init__(
        self, index: dict[str, Any], data: np.ndarray, known: Sequence[np.ndarray] = ()
    ) -> None:
        self._forms = list(map(_form, index["forms"]))
        self._form_of, self._offsets = index["form"], index["offset"]
        self._data = data
        self._made = dict(enumerate(known))
        self._string_bytes = 0

    def __getitem__(self, number: int) -> np.ndarray:
        array = self._made.get(number)
        if array is None:
            dtype, shape, is_repeated = self._forms[self._form_of[number]]
            offset, stored = self._offsets[number], () if is_repeated else shape
            if offset < 0 or offset % _ALIGNMENT:
                raise ValueError(f"array {number} is said to start at byte {offset}")
            if dtype.hasobject:
                array = self._strings(offset, stored)
            else:
                array = np.ndarray(stored, dtype, self._data, offset)
            array = self._made[number] = np.broadcast_to(array, shape) if is_repeated else array
        return array

    def _strings(self, offset: int, shape: tuple[int, ...]) -> np.ndarray:
        lengths = np.ndarray(math.prod(shape), _LENGTH, self._data, offset).tolist()
        start = offset + len(lengths) * _LENGTH.itemsize
        self._string_bytes += start - offset + sum(lengths)  # these are copied, so none may overlap
        end = max(start + sum(lengths), self._string_bytes)
        if min(lengths, default=0) < 0 or end > len(self._data):
            raise ValueError("its strings are longer than the file")
        array = np.empty(len(lengths), object)
        for place, length in enumerate(lengths):
            array[place] = self._data[start : start + length].tobytes()
            start += length
        return array.reshape(shape)


def _form(form: dict[str, Any]) -> tuple[np.dtype, tuple[int, ...], bool]:
    dtype, shape = dtypes.as_dtype(form["dtype"]).numpy, tuple(form["shape"])
    if not all(type(size) is int and size >= 0 for size in shape):
        raise ValueError(f"an array has the shape {shape!r:.80}")
    if form["repeated"]:
        check_limit("a constant", math.prod(shape) * dtype.itemsize, MOST_TENSOR_BYTES)
    return dtype, shape, form["repeated"]


def check_limit(what: str, size: int, limit: int) -> None:
    if size > limit:
        raise UnreadableError(f"{what} would take {size:,} bytes, and the limit is {limit:,}")


def write(
    path: Path,
    fill: Callable[[ArrayWriter], dict[str, Any]],
    check: Callable[[dict[str, Any], ArrayReader], object],
) -> None:
    """`fill` gives the document, and `check` reads it back as from the file, or raises.

    The file takes the place of `path` only once that has passed and it is on disk.
    """
    with replacing(path) as file:
        with zipfile.ZipFile(file, "w") as archive:
            archive.writestr(zipfile.ZipInfo(_MARK), json.dumps({"version": VERSION}))
            with archive.open(zipfile.ZipInfo(_ARRAYS), "w", force_zip64=True) as stream:
                arrays = ArrayWriter(stream)
                text = _text(fill(arrays) | {"arrays": arrays.finish()})
            check_limit("its description", len(text), MOST_DOCUMENT_BYTES)
            try:
                document = json.loads(text)
                check(document, ArrayReader(document["arrays"], np.empty(0), arrays.written))
            except MALFORMED as error:
                raise UnsavableError(f"it could not be opened again ({error!r:.200})") from None
            archive.writestr(zipfile.ZipInfo(_DOCUMENT), text, zipfile.ZIP_DEFLATED, 3)
        file.flush()
        os.fsync(file.fileno())


def _text(document: dict[str, Any]) -> str:
    return json.dumps(document, allow_nan=False, separators=(",", ":"), default=_plain)


def _plain(value: Any) -> Any:
    if not isinstance(value, np.generic):
        raise UnsavableError(f"a {type(value).__name__} cannot be stored")
    return value.item()


def is_recording(path: Path) -> bool:
    """Goes by the start of the file, so that one which is cut short is still known."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        start = file.read(_NAME_OFFSET + len(_MARK))
    return start.startswith(b"PK") and start.endswith(_MARK.encode())


def read(path: Path) -> tuple[dict[str, Any], ArrayReader]:
    """Reads and checks all of the file, so that it may be replaced or removed afterwards."""
    with path.open("rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                _check_version(_json(archive, _MARK, _MOST_MARK_BYTES)["version"])
                document = _json(archive, _DOCUMENT, MOST_DOCUMENT_BYTES)
                data = _bytes(archive, _ARRAYS, os.fstat(file.fileno()).st_size)
        except (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError) as error:
            raise UnreadableError(f"it is damaged or cut short ({error})") from None
    return document, ArrayReader(document["arrays"], data)


def _check_version(version: int) -> None:
    if version > VERSION:
        raise UnreadableError(
            f"it is in version {version} of the format, and this nbtfdbg reads versions up to "
            f"{VERSION}. Install a newer nbtfdbg"
        )


def _json(archive: zipfile.ZipFile, name: str, limit: int) -> Any:
    data = _bytes(archive, name, limit)
    require_room(len(data) * _MOST_JSON_GROWTH)
    return json.loads(str(data.data, "utf-8"))


def _bytes(archive: zipfile.ZipFile, name: str, limit: int) -> np.ndarray:
    member = archive.getinfo(name)
    check_limit(name, member.file_size, limit)
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ValueError(f"{name} is compressed in an unknown way")
    data = np.empty(member.file_size, np.uint8)
    with archive.open(member) as stream:  # checks the checksum at the end
        for start in range(0, len(data), _CHUNK):
            data[start : start + _CHUNK] = np.frombuffer(stream.read(_CHUNK), np.uint8)
    data.flags.writeable = False
    return data
