"""Files of checksummed records (TFRecord), and the event files that are made of them."""

from __future__ import annotations

import itertools
import os
import socket
import struct
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

from google.protobuf.message import DecodeError
from tensorboard.compat.proto.event_pb2 import Event

from nbtfdbg.formats.checksums import masked_crc32c

_HEADER = struct.Struct("<QI")  # the payload's length, and the checksum of that length
_FOOTER = struct.Struct("<I")
_file_numbers = itertools.count()


def frame_record(payload: bytes) -> bytes:
    size = len(payload)
    header = _HEADER.pack(size, masked_crc32c(size.to_bytes(8, "little")))
    return b"".join((header, payload, _FOOTER.pack(masked_crc32c(payload))))


class Record(NamedTuple):
    offset: int
    payload: bytes


class _Unreadable(ValueError):
    """Says, as the end of a sentence about a file, why there is no record at an offset."""


class RecordReader:
    """Iterating gives the whole records not given yet, so a growing file can be followed.

    Afterwards `problem` is None if the file ended at the end of a record. Otherwise it completes
    a sentence about the file: "is cut short at byte 120" or "is damaged at byte 120".
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        self.problem: str | None = None
        self._offset = 0

    def __iter__(self) -> Iterator[Record]:
        self.problem = None
        with self.path.open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            file.seek(self._offset)
            while self._offset < size:
                try:
                    record = Record(self._offset, _read_payload(file, size))
                except _Unreadable as error:
                    self.problem = str(error)
                    return
                self._offset = file.tell()
                yield record

    def read_at(self, offset: int) -> bytes:
        """The payload of a record that was given earlier."""
        with self.path.open("rb") as file:
            file.seek(offset)
            try:
                return _read_payload(file, os.fstat(file.fileno()).st_size)
            except _Unreadable as error:
                raise ValueError(f"{self.path} {error}.") from None


def _read_payload(file: BinaryIO, file_size: int) -> bytes:
    start = file.tell()
    header = file.read(_HEADER.size)
    if len(header) < _HEADER.size:
        raise _Unreadable(f"is cut short at byte {start:,}")
    size, size_checksum = _HEADER.unpack(header)
    if size_checksum != masked_crc32c(header[:8]):
        raise _Unreadable(f"is damaged at byte {start:,}")
    if start + _HEADER.size + size + _FOOTER.size > file_size:
        raise _Unreadable(f"is cut short at byte {start:,}")
    payload = file.read(size)
    if file.read(_FOOTER.size) != _FOOTER.pack(masked_crc32c(payload)):
        raise _Unreadable(f"is damaged at byte {start:,}")
    return payload


def read_events(path: str | os.PathLike[str]) -> Iterator[Event]:
    """The whole events of an event file, up to where it is cut short or damaged."""
    for offset, payload in RecordReader(path):
        try:
            yield Event.FromString(payload)
        except DecodeError:
            raise ValueError(f"{path} has a record at byte {offset:,} that is no event.") from None


class EventFileWriter:
    """A new event file in `directory`, as TensorBoard reads them. Each event is written at once."""

    def __init__(self, directory: str | os.PathLike[str], filename_suffix: str = "") -> None:
        folder = Path(directory).expanduser()
        folder.mkdir(parents=True, exist_ok=True)
        origin = f"{socket.gethostname()}.{os.getpid()}.{next(_file_numbers)}"
        self.path = folder / f"events.out.tfevents.{int(time.time())}.{origin}{filename_suffix}"
        self._lock = threading.Lock()
        self.path.touch(exist_ok=False)
        self.write(Event(file_version="brain.Event:2"))

    def write(self, event: Event) -> None:
        """Gives the event the present time if it has none. No file is left open to be closed."""
        event.wall_time = event.wall_time or time.time()
        with self._lock, self.path.open("ab") as file:
            file.write(frame_record(event.SerializeToString()))
