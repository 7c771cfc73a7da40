"""Copies of a trace's arrays. Past a limit they go to a temporary file, and are mapped from it."""

from __future__ import annotations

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


def _padded(array: np.ndarray) -> int:
    return -(-array.nbytes // _ALIGNMENT) * _ALIGNMENT


class Spill:
    def __init__(self) -> None:
        self.nbytes = 0
        self._regions: list[mmap.mmap] = []
        self._used = 0
        self._free = np.empty(0, np.uint8)

    @property
    def has_spilled(self) -> bool:
        return bool(self._regions)

    def copy(self, array: np.ndarray) -> np.ndarray:
        self.nbytes += array.nbytes
        if array.nbytes < _SMALLEST_SPILLED or array.dtype.hasobject:
            return array.copy()
        if self.nbytes <= _MOST_IN_MEMORY:
            return self._copy_in_memory(array)
        if not self._regions or self._used + array.nbytes > len(self._regions[-1]):
            self._open_region(max(_REGION, array.nbytes))
        # Written through the file, so that the pages count as this process's only once read.
        self._file.seek(self._used)
        self._file.write(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
        self._file.flush()
        copy = np.ndarray(array.shape, array.dtype, self._regions[-1], self._used)
        self._used += _padded(array)
        return copy

    def _copy_in_memory(self, array: np.ndarray) -> np.ndarray:
        """A large block gets huge pages, and page faults are most of a copy's cost."""
        if array.nbytes > self._free.size:
            self._free = np.empty(max(_BLOCK, array.nbytes), np.uint8)
        copy = np.ndarray(array.shape, array.dtype, self._free)
        copy[...] = array
        self._free = self._free[_padded(array) :]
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
