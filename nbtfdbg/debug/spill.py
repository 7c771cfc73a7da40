"""Copies of a trace's arrays. Past a limit they go to a temporary file, and are mapped from it."""

from __future__ import annotations

import ctypes
import mmap
import os
import tempfile
import weakref

import numpy as np

_MOST_IN_MEMORY = 128 * 2**20
_SMALLEST_SPILLED = 2**15
_REGION = 2**30  # mapped at a time; each mapping takes a file descriptor
_BLOCK = 2**25
_ALIGNMENT = 64
_TRIMMED_EVERY = 2**28  # bytes spilled


def _trim_heap() -> None:
    """A trace's small objects settle between the tensors that its ops free, and glibc can then
    neither reuse those holes nor give them back unasked. No other C library has this call."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


def _padded(array: np.ndarray) -> int:
    return -(-array.nbytes // _ALIGNMENT) * _ALIGNMENT


def _stays_apart(array: np.ndarray) -> bool:
    return array.nbytes < _SMALLEST_SPILLED or array.dtype.hasobject


class Blocks:
    """Cuts copies from large blocks, which get huge pages: page faults are most of a copy's cost.

    A block lasts as long as any copy in it.
    """

    def __init__(self, largest: int = _BLOCK) -> None:
        self._size = min(largest, _BLOCK)
        self._free = np.empty(0, np.uint8)

    def copy(self, array: np.ndarray) -> np.ndarray:
        if _stays_apart(array) or array.nbytes > self._size:
            return array.copy()
        if array.nbytes > self._free.size:
            self._free = np.empty(self._size, np.uint8)
        copy = np.ndarray(array.shape, array.dtype, self._free)
        copy[...] = array
        self._free = self._free[_padded(array) :]
        return copy


class Spill:
    """If the `expected` bytes are past the limit already, the file is used from the start."""

    def __init__(self, expected: int = 0) -> None:
        self.nbytes = 0
        self._most_in_memory = 0 if expected > _MOST_IN_MEMORY else _MOST_IN_MEMORY
        self._blocks = Blocks()
        self._next_trim = 0
        self._regions: list[mmap.mmap] = []
        self._used = 0

    @property
    def has_spilled(self) -> bool:
        return bool(self._regions)

    def copy(self, array: np.ndarray) -> np.ndarray:
        self.nbytes += array.nbytes
        if self.nbytes <= self._most_in_memory or _stays_apart(array):
            return self._blocks.copy(array)
        if self.nbytes >= self._next_trim:
            self._next_trim = self.nbytes + _TRIMMED_EVERY
            _trim_heap()
        if not self._regions or self._used + array.nbytes > len(self._regions[-1]):
            self._open_region(max(_REGION, array.nbytes))
        # Written through the file, so that the pages count as this process's only once read.
        self._file.seek(self._used)
        self._file.write(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
        self._file.flush()
        copy = np.ndarray(array.shape, array.dtype, self._regions[-1], self._used)
        self._used += _padded(array)
        return copy

    def unload(self) -> None:
        """Gives back the memory of what has been read. The arrays stay as they are."""
        for region in self._regions:
            region.madvise(mmap.MADV_DONTNEED)

    def _open_region(self, size: int) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        os.ftruncate(self._file.fileno(), size)
        self._regions.append(mmap.mmap(self._file.fileno(), size, prot=mmap.PROT_READ))
        self._used = 0
