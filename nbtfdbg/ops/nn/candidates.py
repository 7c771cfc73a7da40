"""Samples of classes, for losses over a vocabulary that is too large to score in full."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from nbtfdbg.graph import shapes
from nbtfdbg.graph.operation import Operation
from nbtfdbg.graph.registry import register
from nbtfdbg.graph.shapes import Shape
from nbtfdbg.kernels.random import Stream, words
from nbtfdbg.ops.common.checks import check_indices
from nbtfdbg.ops.state.random import Random, Reserve, as_fractions

_BLOCKS_PER_CANDIDATE = 512  # reserved, whether or not they are used


@register
class UniformCandidateSampler(Random):
    """Also gives how often each true and each sampled class is expected in such a sample."""

    signature = (
        "true_classes: int64 -> sampled_candidates: int64, true_expected_count: float32, "
        "sampled_expected_count: float32"
    )

    def classes(self, stream: Stream, count: int, limit: int) -> np.ndarray:
        return (words(stream, 2 * count).view(np.uint64) % limit).astype(np.int64)

    def probabilities(self, classes: np.ndarray, limit: int) -> np.ndarray:
        return np.full(classes.shape, 1 / limit)

    def shapes(self, op: Operation) -> list[Shape]:
        count, limit = op.attrs["num_sampled"], op.attrs["range_max"]
        if min(count, limit) < 1 or (op.attrs["unique"] and count > limit):
            raise ValueError(f"cannot sample {count} of {limit} classes")
        return [(count,), shapes.merge(op.inputs[0].dims, (None, op.attrs["num_true"])), (count,)]

    def draw(self, op: Operation, reserve: Reserve, true_classes: np.ndarray) -> Any:
        count, limit = op.attrs["num_sampled"], op.attrs["range_max"]
        self.shapes(op)
        shapes.merge(true_classes.shape, (None, op.attrs["num_true"]))
        check_indices(op, 0, true_classes, limit, "classes")
        stream = reserve(count * _BLOCKS_PER_CANDIDATE)
        drawn, kept = self.classes(stream, count, limit), np.arange(count)
        if op.attrs["unique"]:
            while len(kept := np.unique(drawn, return_index=True)[1]) < count:
                drawn = self.classes(stream, 2 * len(drawn), limit)
            kept = np.sort(kept)[:count]
        tries = kept[-1] + 1

        def expected(classes: np.ndarray) -> np.ndarray:
            chance = self.probabilities(classes, limit)
            times = chance * count if tries == count else -np.expm1(tries * np.log1p(-chance))
            return times.astype(np.float32)

        return drawn[kept], expected(true_classes), expected(drawn[kept])


@register
class LogUniformCandidateSampler(UniformCandidateSampler):
    """Suits classes that are numbered from the most frequent down, as words are."""

    def classes(self, stream: Stream, count: int, limit: int) -> np.ndarray:
        uniform = as_fractions(words(stream, 2 * count), np.float64)
        return (np.exp(uniform * math.log1p(limit)).astype(np.int64) - 1) % limit

    def probabilities(self, classes: np.ndarray, limit: int) -> np.ndarray:
        return np.log1p(1 / (classes + 1)) / math.log1p(limit)
