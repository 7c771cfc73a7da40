"""Memory for one compiled program. Reusing a dead tensor's buffer keeps a step in the cache."""

from __future__ import annotations

import bisect
import math
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from nbtfdbg.kernels.buffers import aligned_empty, data_address


@dataclass(eq=False, slots=True)
class _Block:
    memory: np.ndarray
    holds: int = 0


class Arena:
    """Hands out buffers op by op. One is free again after its op, unless something holds it."""

    def __init__(self) -> None:
        self.nbytes = 0
        self._starts: list[int] = []
        self._blocks: list[_Block] = []
        self._free: dict[int, list[_Block]] = defaultdict(list)
        self._loose: dict[_Block, None] = {}  # given out or released by this op

    def allocate(self, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        size = _size_class(math.prod(shape) * dtype.itemsize)
        block = self._free[size].pop() if self._free[size] else self._new_block(size)
        self._loose[block] = None
        return np.ndarray(shape, dtype, block.memory)

    def owns(self, array: np.ndarray) -> bool:
        return self._block_of(array) is not None

    def hold(self, array: np.ndarray) -> None:
        """Keeps the buffer that `array` is part of, if it is ours, until it is released."""
        if block := self._block_of(array):
            block.holds += 1

    def release(self, array: np.ndarray) -> None:
        if block := self._block_of(array):
            block.holds -= 1
            self._loose[block] = None

    def next_op(self) -> None:
        for block in self._loose:
            if not block.holds:
                self._free[block.memory.size].append(block)
        self._loose.clear()

    def _block_of(self, array: np.ndarray) -> _Block | None:
        address = data_address(array)
        index = bisect.bisect(self._starts, address) - 1
        if array.size and index >= 0:
            block = self._blocks[index]
            return block if address < self._starts[index] + block.memory.size else None
        return None

    def _new_block(self, size: int) -> _Block:
        block = _Block(aligned_empty((size,), np.dtype(np.uint8)))
        address = data_address(block.memory)
        index = bisect.bisect(self._starts, address)
        self._starts.insert(index, address)
        self._blocks.insert(index, block)
        self.nbytes += size
        return block


def _size_class(nbytes: int) -> int:
    """Rounds up by at most a quarter, so that tensors of similar sizes share buffers."""
    step = max(64, 1 << max(nbytes.bit_length() - 3, 0))
    return max(step, -(-nbytes // step) * step)
