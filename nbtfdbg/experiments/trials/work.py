"""What trials may spend. Work is counted, so that a slow machine gives the same verdict.

The unit is about a second of one core.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from nbtfdbg.runs.trace import Event

LEAST, MOST = 10.0, 60.0
_CALL, _OP, _ELEMENT, _MULTIPLICATION = 3e-4, 2e-6, 1e-9, 5e-11
_COPY, _COPIED_OP = 0.05, 5e-4


class OutOfWorkError(Exception):
    pass


class Work:
    def __init__(self, amount: float) -> None:
        self.left = amount

    def spend(self, amount: float) -> None:
        if amount > self.left:
            raise OutOfWorkError
        self.left -= amount


def allowance(training: float) -> float:
    """As much as the training took, within bounds."""
    return min(max(training, LEAST), MOST)


def of_copy(op_count: int) -> float:
    return _COPY + _COPIED_OP * op_count


def of_step(events: Sequence[Event]) -> float:
    return _CALL + sum(map(_of_event, events))


def _of_event(event: Event) -> float:
    given, made = (
        [value.array.size for value in values if isinstance(value.array, np.ndarray)]
        for values in (event.inputs, event.outputs)
    )
    if not given or event.handles or (event.definition and event.definition.is_view):
        return _OP
    work = _OP + _ELEMENT * sum(made)
    kind = event.op.type
    if len(given) > 1 and made and ("MatMul" in kind or kind == "Einsum"):
        work += _MULTIPLICATION * float(np.prod([*given[:2], made[0]], dtype=float)) ** 0.5
    elif len(given) > 1 and made and kind.startswith(("Conv", "Depthwise")):
        *images, result = (x.array for x in (*event.inputs, event.outputs[0]) if x.is_floating)
        images, kernel = (images, result) if "Filter" in kind else ([result], event.inputs[1].array)
        work += _MULTIPLICATION * kernel.size * min(x.size / x.shape[-1] for x in images)
    return work
