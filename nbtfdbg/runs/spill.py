"""Copies of a trace's arrays. Past a limit they go to a temporary file, and are mapped from it."""

from __future__ import annotations

import ctypes
import errno
import mmap
import os
import tempfile
import weakref
from collections.abc import Callable

import numpy as np

from nbtfdbg.runs.blocks import Blocks, padded, stays_apart
from nbtfdbg.runs.errors import NotKeptError

_MOST_IN_MEMORY = 128 * 2**20
_MOST_READ = 32 * 2**20
_REGION = 2**30  # mapped at a time; each mapping takes a file descriptor
_TRIMMED_EVERY = 2**28  # bytes spilled
# Failures that another folder may not cure, and the limit of the process behind each.
_LIMITS: dict[int | None, str] = {
    errno.EFBIG: "ulimit -f",
    errno.EMFILE: "ulimit -n",
    errno.ENOMEM: "ulimit -v",
}


class SpillError(NotKeptError):
    """The temporary file could not be made, grown, written or mapped."""


def trim_heap() -> None:
    """A trace's small objects settle between the tensors that its ops free, and glibc can then
    neither reuse those holes nor give them back unasked. No other C library has this call."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


_read_lately = weakref.WeakKeyDictionary[mmap.mmap, int]()  # bytes


def about_to_read(array: np.ndarray) -> None:
    """Keeps whoever goes through many spilled arrays from having them all in memory at once."""
    if isinstance(region := array.base, mmap.mmap):
        if sum(_read_lately.values()) > _MOST_READ:
            for each in list(_read_lately):
                each.madvise(mmap.MADV_DONTNEED)
            _read_lately.clear()
        _read_lately[region] = _read_lately.get(region, 0) + array.nbytes


class Spill:
    """If the `expected` bytes are past the limit already, the file is used from the start."""

    def __init__(self, expected: int = 0) -> None:
        self.nbytes = 0
        self._most_in_memory = 0 if expected > _MOST_IN_MEMORY else _MOST_IN_MEMORY
        self._blocks = Blocks()
        self._next_trim = 0
        self._regions: list[mmap.mmap] = []
        self._used = 0
        # By their one element, the size and place of arrays that have no other.
        self._uniform: dict[tuple[np.dtype, bytes], tuple[int, mmap.mmap, int]] = {}
        self._close_file: Callable[[], object] = lambda: None

    @property
    def has_spilled(self) -> bool:
        return bool(self._regions)

    def copy(self, array: np.ndarray) -> np.ndarray:
        self.nbytes += array.nbytes
        if self.nbytes <= self._most_in_memory or stays_apart(array):
            return self._blocks.copy(array)
        if self.nbytes >= self._next_trim:
            self._next_trim = self.nbytes + _TRIMMED_EVERY
            trim_heap()
        try:
            return self._share(array) if _is_uniform(array) else self._write(array)
        except OSError as error:
            self._close_file()
            self._regions, self._uniform = [], {}  # each lasts as long as the arrays in it
            raise SpillError(_account_of(error)) from None

    def unload(self) -> None:
        """Gives back the memory of what has been read. The arrays stay as they are."""
        for region in self._regions:
            region.madvise(mmap.MADV_DONTNEED)

    def _share(self, array: np.ndarray) -> np.ndarray:
        """After a fault, most of a step's tensors are all NaN. The largest serves for the rest."""
        key = array.dtype, array.flat[:1].tobytes()
        if key not in self._uniform or self._uniform[key][0] < array.size:
            self._write(array)
            self._uniform[key] = array.size, self._regions[-1], self._used - padded(array)
        _, region, offset = self._uniform[key]
        return np.ndarray(array.shape, array.dtype, region, offset)

    def _write(self, array: np.ndarray) -> np.ndarray:
        if not self._regions or self._used + array.nbytes > len(self._regions[-1]):
            self._open_region(max(_REGION, array.nbytes))
        # Written through the file: the pages then count as this process's only once read, and a
        # full disk is an error here, where a write to the mapping would be a SIGBUS.
        data, offset = np.ascontiguousarray(array).reshape(-1).view(np.uint8).data, self._used
        while data:
            written = os.pwrite(self._file.fileno(), data, offset)
            data, offset = data[written:], offset + written
        copy = np.ndarray(array.shape, array.dtype, self._regions[-1], self._used)
        self._used += padded(array)
        return copy

    def _open_region(self, size: int) -> None:
        self._close_file()  # its mapping keeps it
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self._close_file = weakref.finalize(self, self._file.close)
        os.ftruncate(self._file.fileno(), size)
        self._regions.append(mmap.mmap(self._file.fileno(), size, prot=mmap.PROT_READ))
        self._used = 0


def _is_uniform(array: np.ndarray) -> bool:
    """Bit for bit."""
    if array.itemsize not in (2, 4, 8) or not array.flags.c_contiguous:
        return False
    bits = array.reshape(-1).view(f"u{array.itemsize}")
    return bool((bits[:: bits.size // 16] == bits[0]).all() and bits.min() == bits.max())


def _account_of(error: OSError) -> str:
    """It names no path, since it becomes a caveat, which is saved and shared."""
    reason = os.strerror(error.errno) if error.errno else str(error)
    remedy = "Start Python with TMPDIR set to a folder that has room"
    if limit := _LIMITS.get(error.errno):
        remedy += f", and with a higher `{limit}`"
    return f"The run's tensors need a temporary file, which could not be kept ({reason}). {remedy}."
