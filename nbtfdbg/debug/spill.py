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
_ALIGNMENT = 64


class Spill:
    def __init__(self) -> None:
        self.nbytes = 0
        self._regions: list[mmap.mmap] = []
        self._used = 0

    @property
    def has_spilled(self) -> bool:
        return bool(self._regions)

    def copy(self, array: np.ndarray) -> np.ndarray:
        self.nbytes += array.nbytes
        is_small = self.nbytes <= _MOST_IN_MEMORY or array.nbytes < _SMALLEST_SPILLED
        if is_small or array.dtype.hasobject:
            return array.copy()
        if not self._regions or self._used + array.nbytes > len(self._regions[-1]):
            self._open_region(max(_REGION, array.nbytes))
        # Written through the file, so that the pages count as this process's only once read.
        self._file.seek(self._used)
        self._file.write(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
        self._file.flush()
        copy = np.ndarray(array.shape, array.dtype, self._regions[-1], self._used)
        self._used += -(-array.nbytes // _ALIGNMENT) * _ALIGNMENT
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
