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
    needed_until: float = -1


class Arena:
    """Hands out buffers op by op. One is free again after its op, unless `hold` says otherwise."""

    def __init__(self) -> None:
        self.nbytes = 0
        self._position = 0
        self._starts: list[int] = []
        self._blocks: list[_Block] = []
        self._free: dict[int, list[_Block]] = defaultdict(list)
        self._expiring: dict[float, list[_Block]] = defaultdict(list)

    def allocate(self, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        size = _size_class(math.prod(shape) * dtype.itemsize)
        block = self._free[size].pop() if self._free[size] else self._new_block(size)
        self._extend(block, self._position)
        return np.ndarray(shape, dtype, block.memory)

    def hold(self, array: np.ndarray, until: float) -> None:
        """Keeps the buffer that `array` is part of, if it is ours, through op number `until`."""
        address = data_address(array)
        index = bisect.bisect(self._starts, address) - 1
        if (
            array.size
            and index >= 0
            and address < self._starts[index] + self._blocks[index].memory.size
        ):
            self._extend(self._blocks[index], until)

    def next_op(self) -> None:
        for block in self._expiring.pop(self._position, ()):
            if block.needed_until == self._position:
                self._free[block.memory.size].append(block)
        self._position += 1

    def _extend(self, block: _Block, until: float) -> None:
        if until > block.needed_until:
            block.needed_until = until
            self._expiring[until].append(block)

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
