"""A NaN or Inf that one run makes, and the program hands to another."""

from __future__ import annotations

import dataclasses
from typing import NamedTuple

import numpy as np

from nbtfdbg.diagnosis.findings import Finding
from nbtfdbg.replay.causes import TracedElement, element_at
from nbtfdbg.runs.run import StoredRun
from nbtfdbg.runs.screening import Sink
from nbtfdbg.runs.trace import Trace

_LATER = "Later, "


def element_like(trace: Trace, array: np.ndarray) -> TracedElement | None:
    """The first bad element of the last value that an op made, and that is equal to `array`."""
    for event in reversed(trace.events):
        for value in event.outputs:
            is_alike = value.has_nonfinite and value.array.shape == array.shape
            if is_alike and np.array_equal(value.array, array, equal_nan=True):
                is_nan = np.isnan(array)
                return element_at(value, (is_nan if is_nan.any() else np.isinf(array)).argmax())
    return None


class Returned(NamedTuple):
    """A bad result that the program was given, and may keep in an array or a replay buffer."""

    op: str  # that its finding blames
    badness: str
    shape: tuple[int, ...]

    def may_be(self, fed: TracedElement) -> bool:
        """Stacking and sampling keep the last axis, unless that is the only one."""
        is_like = len(self.shape) < 2 or self.shape[-1:] == fed.value.array.shape[-1:]
        return is_like and self.badness == fed.badness


def with_use(
    finding: Finding, run: StoredRun, fed: TracedElement, sink: Sink, is_sure: bool
) -> Finding:
    """Tells where the finding's NaN or Inf went, the first time."""
    if any(each.startswith(_LATER) for each in finding.details):
        return finding
    line = f" ({fed.op.source})" if fed.op.source else ""
    subject = "it" if is_sure else f"{fed.badness} that may well be this one"
    told = (
        f"{_LATER}{subject} went into step {run.step} of {run.series.names[0]} as "
        f"{fed.value.name}{line}, and reached {sink.holder.name}."
    )
    return dataclasses.replace(finding, details=(*finding.details, told))
