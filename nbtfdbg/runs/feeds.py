"""Copies of what steps were fed, since the user may fill the same array again."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from nbtfdbg.graph.operation import Tensor
from nbtfdbg.runs.blocks import PreparedBlocks
from nbtfdbg.runs.memory import WORTH_COMPARING, can_share, size_of

_WORTH_REMEMBERING = 2**20  # bytes
_BLOCKS_IN_BUDGET = 32  # a run that outlasts its span keeps the block that its feeds are in


class FeedCopier:
    """`is_copy` tells the arrays that need no further one."""

    def __init__(self, budget: int, is_copy: Callable[[np.ndarray], bool] | None = None) -> None:
        self._is_copy = is_copy
        self._blocks = PreparedBlocks(budget // _BLOCKS_IN_BUDGET)
        self._latest: dict[Tensor, weakref.ref[np.ndarray]] = {}
        self._by_uid = weakref.WeakValueDictionary[int, np.ndarray]()

    def make_lasting(self, feeds: dict[Tensor, Any], uids: Mapping[Tensor, int] = {}) -> int:
        """Puts copies in the place of the arrays. Gives about the bytes that are new."""
        nbytes = 0
        for tensor, value in feeds.items():
            if not isinstance(value, np.ndarray):
                continue
            if self._is_copy and self._is_copy(value):
                nbytes += value.nbytes
            elif value.nbytes < WORTH_COMPARING:
                feeds[tensor] = value.copy()
                nbytes += size_of(value) if value.dtype.hasobject else value.nbytes
            else:
                feeds[tensor], is_new = self._copy(tensor, value, uids)
                nbytes += size_of(value) if is_new else 0
        return nbytes

    def _copy(
        self, tensor: Tensor, value: np.ndarray, uids: Mapping[Tensor, int]
    ) -> tuple[np.ndarray, bool]:
        """A tensor that comes again, such as a whole data set, is not even compared."""
        uid = uids.get(tensor) if value.nbytes > _WORTH_REMEMBERING else None
        if uid and (kept := self._by_uid.get(uid)) is not None:
            return kept, False
        kept = earlier = self._latest[tensor]() if tensor in self._latest else None
        if kept is None or not can_share(value, kept):
            kept = self._blocks.copy(value)
            self._latest[tensor] = weakref.ref(kept)
        if uid:
            self._by_uid[uid] = kept
        return kept, kept is not earlier
