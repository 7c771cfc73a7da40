"""Copies of a trace's arrays. Past a limit they go to a temporary file, and are mapped from it."""

from __future__ import annotations

import ctypes
import mmap
import os
import tempfile
import weakref

import numpy as np

from nbtfdbg.debug.blocks import Blocks, padded, stays_apart

_MOST_IN_MEMORY = 128 * 2**20
_REGION = 2**30  # mapped at a time; each mapping takes a file descriptor
_TRIMMED_EVERY = 2**28  # bytes spilled


def _trim_heap() -> None:
    """A trace's small objects settle between the tensors that its ops free, and glibc can then
    neither reuse those holes nor give them back unasked. No other C library has this call."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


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
        if self.nbytes <= self._most_in_memory or stays_apart(array):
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
        self._used += padded(array)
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
