"""The gradient of each weight as a tape would give it: dense, unclipped and unscaled."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from nbtfdbg.diagnosis.training.op_types import LOOKUPS
from nbtfdbg.diagnosis.training.sample import Sample, gradient_terms, is_gradient
from nbtfdbg.diagnosis.training.values import numbers, size_of, source_of
from nbtfdbg.graph.layer_names import TAPE_SCOPE
from nbtfdbg.graph.operation import Operation
from nbtfdbg.runs.trace import Event, Value


class Gradients:
    def __init__(self, sample: Sample) -> None:
        self._sample = sample
        self._scale = _loss_scale(sample)
        self._terms: dict[Operation, list[Value]] = {}
        self._lookups: dict[Operation | None, list[Event]] = defaultdict(list)
        for event in sample.events:
            if event.op.type in LOOKUPS and event.outputs and not is_gradient(event):
                self._lookups[source_of(event.inputs[0]).variable].append(event)

    def of(self, weight: Operation) -> np.ndarray | None:
        shape, lookups = self._sample.variables[weight].array.shape, list(self._lookups[weight])
        total = None
        for term in self.terms(weight):
            part = numbers(term)
            if lookup := _lookup_behind(term, shape, lookups):
                lookups.remove(lookup)
                part = _scattered(part, lookup.inputs[1].array.reshape(-1), shape)
            if part.size == np.prod(shape):
                total = part.reshape(shape) if total is None else total + part.reshape(shape)
        return total if total is None or self._scale == 1 else total / total.dtype.type(self._scale)

    def terms(self, weight: Operation) -> Sequence[Value]:
        """What the backward pass gave towards the weight's update. A lookup gives only its rows."""
        if weight not in self._terms:
            after = self._sample.trace.variables[weight]
            found = list(gradient_terms(after, bool(self._lookups[weight])))
            # A single number is like the norm that all gradients may be clipped by.
            self._terms[weight] = found[:1] if size_of(after) == 1 else found
        return self._terms[weight]


def _lookup_behind(term: Value, shape: tuple[int, ...], lookups: Sequence[Event]) -> Event | None:
    """Of those that took as much, it is the one that the term is tied to or named after."""
    op = term.tensor.op
    if term.array.shape == shape and op.type != "Reshape":
        return None
    scope = op.name.replace(TAPE_SCOPE, "").rpartition("/")[0]
    return max(
        (each for each in reversed(lookups) if size_of(each.outputs[0]) == size_of(term)),
        key=lambda x: (x.op is op.forward, scope in (x.op.name, x.op.name.rpartition("/")[0])),
        default=None,
    )


def _scattered(rows: np.ndarray, indices: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    dense = np.zeros(shape, rows.dtype)
    if rows.size == indices.size * np.prod(shape[1:]):  # or it gathered along another axis
        is_valid = (indices >= 0) & (indices < shape[0])
        np.add.at(dense, indices[is_valid], rows.reshape(-1, *shape[1:])[is_valid])
        return dense
    return np.zeros(0)


def _loss_scale(sample: Sample) -> float:
    """Mixed precision multiplies the loss by this variable before its gradient is taken."""
    for variable, value in sample.variables.items():
        is_named = "loss_scale" in variable.name and "scale" in variable.name.rpartition("/")[2]
        if is_named and value.is_floating and size_of(value) == 1:
            return numbers(value).item()
    return 1
