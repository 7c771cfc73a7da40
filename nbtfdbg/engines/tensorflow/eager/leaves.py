"""Which of a step's unused results are faults. A leaf is one that no op has taken in whole."""

from __future__ import annotations

import sys

import numpy as np
import tensorflow as tf

from nbtfdbg.engines.tensorflow.eager.kinds import Use
from nbtfdbg.engines.tensorflow.eager.open_step import OpenStep
from nbtfdbg.engines.tensorflow.internals import view_of
from nbtfdbg.runs.trace import has_nonfinite

_MOST_KEPT = 4  # bad leaves that only we hold


def sweep(step: OpenStep, is_training: bool) -> None:
    """Frees those that the program has let go of. In training, what is not read is no fault."""
    kept = 0
    for slot in [each for each in list(step.leaves)[:-1] if _is_dropped(step, each)]:
        if is_training or kept == _MOST_KEPT or not _is_bad(step, slot):
            del step.leaves[slot]
        else:
            kept += 1


def bad_leaves(step: OpenStep) -> dict[int, tf.Tensor]:
    return {slot: step.leaves[slot] for slot in step.leaves if _is_bad(step, slot)}


def final_results(step: OpenStep) -> dict[int, tf.Tensor]:
    """The bad leaves, or else the last, so that the run has something to show."""
    last = [(slot, step.leaves[slot]) for slot in list(step.leaves)[-1:]]
    return bad_leaves(step) or {n: x for n, x in last if not has_nonfinite(view_of(x))}


def _is_dropped(step: OpenStep, slot: int) -> bool:
    return sys.getrefcount(step.leaves[slot]) <= 2  # the dict's, and the argument's


def _is_bad(step: OpenStep, slot: int) -> bool:
    """An Inf is a fair input to an `argmax` or a comparison. A slice of what is then let go of is
    a mask."""
    array = view_of(step.leaves[slot])
    if not has_nonfinite(array):
        return False
    uses = {node.use for node in step.path if slot in node.sources} - {Use.SHAPE}
    is_looked_at = Use.DECISION in uses or not _is_dropped(step, slot)
    return not uses or (is_looked_at and bool(np.isnan(array).any()))
