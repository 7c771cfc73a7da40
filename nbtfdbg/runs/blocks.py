"""Cuts copies from large blocks, which get huge pages: page faults are most of a copy's cost."""

from __future__ import annotations

import contextlib
import mmap
import threading
from collections import Counter
from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np

Key = TypeVar("Key")
_SMALLEST_COPY = 2**15
_ALIGNMENT = 64
_BLOCK = 2**25
_SMALLEST_PREPARED = 2**23
_COPIES_IN_PREPARED = 8  # at least, since the end that none fits in takes up memory too


def padded(array: np.ndarray) -> int:
    return -(-array.nbytes // _ALIGNMENT) * _ALIGNMENT


def stays_apart(array: np.ndarray) -> bool:
    return array.nbytes < _SMALLEST_COPY or array.dtype.hasobject


def without_waste(arrays: Mapping[Key, Any]) -> dict[Key, Any]:
    """For those that outlast the rest of their blocks. Any that would keep a block which they do
    not half fill is copied."""
    blocks = {k: x.base for k, x in arrays.items() if isinstance(getattr(x, "base", 0), np.ndarray)}
    used = Counter[int]()
    for key, block in blocks.items():
        used[id(block)] += arrays[key].nbytes
    sparse = [key for key, block in blocks.items() if 2 * used[id(block)] < block.nbytes]
    return {**arrays, **{key: arrays[key].copy() for key in sparse}}


class Blocks:
    """A block lasts as long as any copy in it."""

    def __init__(self, size: int = _BLOCK) -> None:
        self._size = self._largest_copy = size
        self._free = np.empty(0, np.uint8)

    def copy(self, array: np.ndarray) -> np.ndarray:
        if stays_apart(array) or array.nbytes > self._largest_copy:
            return array.copy()
        if array.nbytes > self._free.size:
            self._free = self._block_for(array)
        copy = np.ndarray(array.shape, array.dtype, self._free)
        copy[...] = array
        self._free = self._free[padded(array) :]
        return copy

    def _block_for(self, array: np.ndarray) -> np.ndarray:
        return np.empty(self._size, np.uint8)


class PreparedBlocks(Blocks):
    """For a steady stream of copies: another thread takes the next block's page faults."""

    def __init__(self, largest_block: int) -> None:
        largest_block = min(largest_block, _BLOCK)
        super().__init__(min(largest_block, _SMALLEST_PREPARED))
        self._largest_copy = largest_block // _COPIES_IN_PREPARED
        self._ready: np.ndarray | None = None

    def _block_for(self, array: np.ndarray) -> np.ndarray:
        """Never waits for the thread, which a forked process would not have."""
        self._size = max(self._size, _COPIES_IN_PREPARED * padded(array))
        block, self._ready = self._ready, None
        if block is None or block.size < self._size:
            block = np.empty(self._size, np.uint8)
        with contextlib.suppress(RuntimeError):  # no thread starts once Python is exiting
            threading.Thread(target=self._prepare, name="nbtfdbg-blocks").start()
        return block

    def _prepare(self) -> None:
        block = np.empty(self._size, np.uint8)
        block[:: mmap.PAGESIZE] = 0
        self._ready = block
