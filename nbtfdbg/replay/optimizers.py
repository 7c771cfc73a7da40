"""Which optimizer made an update, and at what rate: as Keras says, or else as its op shows."""

from __future__ import annotations

import numpy as np

from nbtfdbg.graph.model_spec import Component, FitSpec, OptimizerSpec
from nbtfdbg.graph.operation import Tensor
from nbtfdbg.runs.trace import Event, Trace

_RATE_ARGUMENTS = ("lr", "alpha")


def optimizer_of(update: Event) -> OptimizerSpec | None:
    """Of several, it is the one whose own variables are the nearest behind the update."""
    model = update.op.graph.model
    if model is None or len(model.optimizers) < 2:
        return model.optimizers[0] if model and model.optimizers else None
    owners = {variable: each for each in model.optimizers for variable in each.variables}
    behind, seen = list(update.inputs), {update}
    for value in behind:
        if value.variable in owners:
            return owners[value.variable]
        if (event := value.event) and event not in seen and not event.op.forward:
            seen.add(event)
            behind += event.inputs
    return None


def rate_setter(
    optimizer: OptimizerSpec | None, fit: FitSpec | None, has_risen: bool
) -> Component | None:
    """The callback or the schedule that can have raised an optimizer's rate, or else lowered it."""
    kinds = ["LearningRateScheduler"] + ([] if has_risen else ["ReduceLROnPlateau"])
    callbacks = (each for each in (fit.callbacks if fit else ()) if each.kind in kinds)
    return next(callbacks, optimizer.schedule if optimizer else None)


def rate_tensor(trace: Trace, update: Event | None = None) -> Tensor | None:
    """That of one update, or else of the step's first that has one."""
    for event in [update] if update else (each for each in trace.events if each.written):
        if (optimizer := optimizer_of(event)) and optimizer.rate in trace.values:
            return optimizer.rate
        for tensor, argument in zip(event.op.inputs, event.op.input_arguments()):
            if argument.name in _RATE_ARGUMENTS:
                return tensor
    return None


def rate_in(trace: Trace, update: Event | None = None) -> float | None:
    if (tensor := rate_tensor(trace, update)) is None:
        return None
    return rate_at(trace, tensor)


def rate_tensors(trace: Trace) -> list[Tensor]:
    """One for each of the step's optimizers that Keras knows of, or else its first update's."""
    model = trace.events[0].op.graph.model if trace.events else None
    known = [each.rate for each in model.optimizers] if model else []
    found = known if any(each in trace.values for each in known) else [rate_tensor(trace)]
    return [each for each in found if each is not None and each in trace.values]


def rate_at(trace: Trace, tensor: Tensor) -> float | None:
    """A variable's is the one that the step left, since Keras 2 first sets it from a schedule."""
    left = trace.variables.get(tensor.op)
    arrays = (each.array for each in ([left] if left else trace.values.get(tensor, {}).values()))
    real = (x for x in arrays if isinstance(x, np.ndarray) and x.dtype.kind not in "Oc")
    return next((float(x.item()) for x in real if x.size == 1), None)
